"""Attention with a padding mask and a growing cache."""

from __future__ import annotations

from typing import Literal, NamedTuple

import tensorlib as tl
from onnx_frontend._building.builder import Builder
from onnx_frontend._graph.dims import Dim, is_zero
from onnx_frontend._graph.ir import Value
from onnx_frontend._graph.operator import INTERNAL, op
from onnx_frontend.ops._attend import MASKED, attend
from onnx_frontend.ops._heads import split_heads, with_past
from onnx_frontend.ops._rules import sizes_of
from onnx_frontend.ops.contrib._declare import contrib, require_shape, width_of
from onnx_frontend.ops.contrib.products import matmul_integer_to_float
from tensorlib import Tensor


def _kept_keys(mask: Tensor, batch: int, queries: int, keys: int) -> Tensor:
    columns = tl.arange(keys)
    if mask.shape in ((batch,), (3 * batch + 2,)):  # the longer one adds running totals of the lengths
        return columns < mask[:batch, None, None]
    if mask.shape == (2 * batch,):  # the ends, and then the starts
        return (columns < mask[:batch, None, None]) & (columns >= mask[batch:, None, None])
    if mask.shape == (batch, keys):
        return mask[:, None] > 0
    if mask.shape == (batch, queries, keys):
        return mask > 0
    if mask.shape in ((1, 1), (batch, 1)):  # a placeholder
        return tl.ones((1, 1, keys), dtype=tl.bool)
    raise ValueError(
        f"a mask of shape {list(mask.shape)} is not supported for {batch} samples of {queries} queries "
        f"and {keys} keys"
    )


@op(
    "PaddingMask",
    domain=INTERNAL,
    kernel="add",
    shape=lambda node: node.get("shape"),
    dtypes=lambda node: tl.float32,
)
def padding_mask(
    mask: Tensor, bias: Tensor | None = None, *, shape: tuple[int, ...], penalty: float
) -> Tensor:
    """What to add to the scores. It is float32, since the penalty is often beyond half's range."""
    kept = _kept_keys(mask, shape[0], shape[2], shape[3])
    terms = tl.where(kept, 0.0, tl.tensor(penalty, dtype=tl.float32)).unsqueeze(1)
    return (terms if bias is None else terms + bias).expand(shape)


class _Scoring(NamedTuple):
    """How a node scales and masks its scores."""

    mask: Value | None
    bias: Value | None
    penalty: float
    scale: float  # 0 for the default
    unidirectional: int


def _masked_attention(
    builder: Builder, q: Value, k: Value, v: Value, new_keys: Dim, scoring: _Scoring, stage: int | None = None
) -> list[Value]:
    """The result, and the scores if a stage is named. The keys before the `new_keys` last ones are past."""
    mask, bias, penalty, scale, unidirectional = scoring
    queries, offset = sizes_of(q)[2], sizes_of(k)[2] - new_keys
    if new_keys != queries:  # a lone query sees every key
        offset += is_zero(queries - 1) * new_keys
    shape = (*sizes_of(q)[:3], sizes_of(k)[2])
    require_shape("attention_bias", bias, None, None, *shape[2:])
    if mask:
        bias = builder.node("PaddingMask", mask, bias, shape=shape, penalty=penalty)
    right = 0 if unidirectional else -1
    result, *scores = attend(
        builder, q, k, v, bias, scale=scale or None, offset=offset, right=right, stage=stage
    )
    return [builder.node("JoinHeads", result), *scores]


def _part(builder: Builder, packed: Value, axis: int, index: int) -> Value:
    return builder.node("Gather", packed, builder.constant(tl.tensor(index)), axis=axis)


def _self_attention(
    builder: Builder,
    projected: Value,
    sizes: tuple[int, ...] | None,
    heads: int,
    past: Value | None,
    count: int,
    scoring: _Scoring,
    used: Value | None = None,
) -> list[Value]:
    """The cache holds keys and values stacked. With `used`, it has a fixed size."""
    require_shape("input", projected, None, None, None)
    require_shape("past", past, 2, None, heads, None, None)
    width = width_of(projected)
    if not sizes and isinstance(width, int) and width % 3:
        raise ValueError(f"its {width} projected features do not split into query, key and value")
    parts = builder.nodes("Split", 3, projected, axis=2, split=sizes)
    q, k, v = (split_heads(builder, part, heads) for part in parts)
    new_keys = sizes_of(k)[2]

    def stacked(*layers: Value) -> Value:
        return builder.node("Concat", *(builder.node("Unsqueeze", x, axes=(0,)) for x in layers), axis=0)

    if past and used:
        present, filled = builder.nodes("FillCache", 2, stacked(k, v), past, used)
        k, v = _part(builder, filled, 0, 0), _part(builder, filled, 0, 1)
        return [*_masked_attention(builder, q, k, v, new_keys, scoring), present]
    if past:
        k, v, _ = with_past(builder, k, v, _part(builder, past, 0, 0), _part(builder, past, 0, 1))
    return _masked_attention(builder, q, k, v, new_keys, scoring) + ([stacked(k, v)] if count > 1 else [])


@contrib("Attention", indices="mask_index past_sequence_length")
def attention(
    builder: Builder,
    x: Value,
    weights: Value,
    bias: Value | None = None,
    mask_index: Value | None = None,
    past: Value | None = None,
    attention_bias: Value | None = None,
    past_sequence_length: Value | None = None,
    *,
    num_heads: int,
    qkv_hidden_sizes: tuple[int, ...] | None = None,
    scale: float = 0.0,
    unidirectional: Literal[0, 1] = 0,
    mask_filter_value: float = -10000.0,
    do_rotary: Literal[0] = 0,
    rotary_embedding_dim: int = 0,
    past_present_share_buffer: Literal[0, 1] = 0,
    output_count: int,
) -> list[Value]:
    used = past_sequence_length if past_present_share_buffer else None
    if past_present_share_buffer and past and not used:
        raise ValueError("past_present_share_buffer needs past_sequence_length")
    require_shape("bias", bias, width_of(weights))
    projected = builder.node("Linear", x, builder.node("Transpose", weights, perm=(1, 0)), bias)
    scoring = _Scoring(mask_index, attention_bias, mask_filter_value, scale, unidirectional)
    return _self_attention(builder, projected, qkv_hidden_sizes, num_heads, past, output_count, scoring, used)


@contrib("QAttention", quantized="x weight input_zero_point weight_zero_point", indices="mask_index")
def quantized_attention(
    builder: Builder,
    x: Value,
    weight: Value,
    bias: Value,
    input_scale: Value,
    weight_scale: Value,
    mask_index: Value | None = None,
    input_zero_point: Value | None = None,
    weight_zero_point: Value | None = None,
    past: Value | None = None,
    *,
    num_heads: int,
    scale: float = 0.0,
    unidirectional: Literal[0, 1] = 0,
    mask_filter_value: float = -10000.0,
    do_rotary: Literal[0] = 0,
    past_present_share_buffer: Literal[0] = 0,
    output_count: int,
) -> list[Value]:
    projected = matmul_integer_to_float(
        builder, x, weight, input_scale, weight_scale, input_zero_point, weight_zero_point, bias
    )
    scoring = _Scoring(mask_index, None, mask_filter_value, scale, unidirectional)
    return _self_attention(builder, projected, None, num_heads, past, output_count, scoring)


def _unpacked(builder: Builder, packed: Value, heads: int, count: int) -> list[Value]:
    """From [batch, sequence, heads, count, depth] to `count` of [batch, sequence, heads * depth]."""
    require_shape("packed input", packed, None, None, heads, count, None)
    return [builder.node("Reshape", _part(builder, packed, 3, i), shape=(0, 0, -1)) for i in range(count)]


@contrib("MultiHeadAttention", indices="key_padding_mask past_sequence_length cache_indirection")
def multi_head_attention(
    builder: Builder,
    query: Value,
    key: Value | None = None,
    value: Value | None = None,
    bias: Value | None = None,
    key_padding_mask: Value | None = None,
    attention_bias: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    past_sequence_length: Value | None = None,
    cache_indirection: Value | None = None,
    *,
    num_heads: int,
    scale: float = 0.0,
    unidirectional: Literal[0, 1] = 0,
    mask_filter_value: float = -10000.0,
    output_count: int,
) -> list[Value]:
    if key:
        parts = [query, key, value] if value else [query, *_unpacked(builder, key, num_heads, 2)]
    elif value:
        raise ValueError("it has a value but no key")
    else:
        parts = _unpacked(builder, query, num_heads, 3)
    require_shape("query", parts[0], None, None, None)
    if bias:
        width = sizes_of(parts[0])[2]
        terms = builder.nodes("Split", 3, bias, split=(width, width, sizes_of(bias)[0] - 2 * width))
        # Keys and values that come in heads are from a cache, and have had their bias.
        parts = [
            part if len(sizes_of(part)) == 4 else builder.node("Add", part, term)
            for part, term in zip(parts, terms, strict=True)
        ]
    q, k, v = (split_heads(builder, part, num_heads) for part in parts)
    scoring = _Scoring(key_padding_mask, attention_bias, mask_filter_value, scale, unidirectional)
    new_keys = sizes_of(k)[2]
    if past_key and past_value and past_sequence_length:
        pairs = (k, past_key), (v, past_value)
        caches = [builder.nodes("FillCache", 2, *pair, past_sequence_length) for pair in pairs]
        present, (k, v) = zip(*caches, strict=True)
    else:
        k, v = present = with_past(builder, k, v, past_key, past_value)[:2]
    if cache_indirection and past_key:
        k, v = (builder.node("FollowBeams", each, cache_indirection, new_keys=new_keys) for each in (k, v))
    result, *scores = _masked_attention(
        builder, q, k, v, new_keys, scoring, MASKED if output_count > 3 else None
    )
    return [result, *present, *scores]


@contrib(
    "DecoderMaskedMultiHeadAttention", indices="mask_index past_sequence_length beam_width cache_indirection"
)
def decoder_masked_attention(
    builder: Builder,
    query: Value,
    key: Value | None = None,
    value: Value | None = None,
    mask_index: Value | None = None,
    attention_bias: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    past_sequence_length: Value | None = None,
    beam_width: Value | None = None,
    cache_indirection: Value | None = None,
    bias: Value | None = None,
    *,
    num_heads: int,
    scale: float = 0.0,
    mask_filter_value: float = -10000.0,
    past_present_share_buffer: Literal[0, 1] = 0,
    output_qk: Literal[0, 1] = 0,
    output_count: int,
) -> list[Value]:
    """One token's MultiHeadAttention. The shape of cache_indirection gives the beam width."""
    if not key:
        query, key, value = builder.nodes("Split", 3, query, axis=2)
    used = past_sequence_length if past_present_share_buffer else None
    inputs = (
        query,
        key,
        value,
        bias,
        mask_index,
        attention_bias,
        past_key,
        past_value,
        used,
        cache_indirection,
    )
    return multi_head_attention(
        builder,
        *inputs,
        num_heads=num_heads,
        scale=scale,
        mask_filter_value=mask_filter_value,
        output_count=output_count,
    )
