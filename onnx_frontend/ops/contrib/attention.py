"""Attention with a padding mask and a growing cache."""

from __future__ import annotations

from typing import Literal, NamedTuple

import tensorlib as tl
from onnx_frontend._building.builder import Builder
from onnx_frontend._graph.dims import is_zero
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
    if mask.shape == (batch,):
        return columns < mask[:, None, None]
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
    terms = tl.where(kept, 0.0, float(penalty)).unsqueeze(1)
    return (terms if bias is None else terms + bias).expand(shape)


class _Scoring(NamedTuple):
    """How a node scales and masks its scores."""

    mask: Value | None
    bias: Value | None
    penalty: float
    scale: float  # 0 for the default
    unidirectional: int


def _masked_attention(
    builder: Builder,
    q: Value,
    k: Value,
    v: Value,
    past: tuple[Value | None, Value | None],
    scoring: _Scoring,
    stage: int | None = None,
) -> list[Value]:
    """The result, the whole keys and values, and the scores if a stage is named."""
    mask, bias, penalty, scale, unidirectional = scoring
    queries, new_keys = sizes_of(q)[2], sizes_of(k)[2]
    k, v, offset = with_past(builder, k, v, *past)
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
    return [builder.node("JoinHeads", result), k, v, *scores]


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
) -> list[Value]:
    """The cache holds keys and values stacked."""
    require_shape("input", projected, None, None, None)
    require_shape("past", past, 2, None, heads, None, None)
    width = width_of(projected)
    if not sizes and isinstance(width, int) and width % 3:
        raise ValueError(f"its {width} projected features do not split into query, key and value")
    parts = builder.nodes("Split", 3, projected, axis=2, split=sizes)
    q, k, v = (split_heads(builder, part, heads) for part in parts)
    pasts = (_part(builder, past, 0, 0), _part(builder, past, 0, 1)) if past else (None, None)
    result, *present = _masked_attention(builder, q, k, v, pasts, scoring)
    if count == 1:
        return [result]
    layers = [builder.node("Unsqueeze", each, axes=(0,)) for each in present]
    return [result, builder.node("Concat", *layers, axis=0)]


@contrib("Attention", indices="mask_index", refused="past_sequence_length")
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
    past_present_share_buffer: Literal[0] = 0,
    output_count: int,
) -> list[Value]:
    require_shape("bias", bias, width_of(weights))
    projected = builder.node("Linear", x, builder.node("Transpose", weights, perm=(1, 0)), bias)
    scoring = _Scoring(mask_index, attention_bias, mask_filter_value, scale, unidirectional)
    return _self_attention(builder, projected, qkv_hidden_sizes, num_heads, past, output_count, scoring)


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


@contrib("MultiHeadAttention", indices="key_padding_mask", refused="past_sequence_length cache_indirection")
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
    stage = MASKED if output_count > 3 else None
    return _masked_attention(builder, q, k, v, (past_key, past_value), scoring, stage)
