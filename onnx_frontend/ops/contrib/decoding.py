"""The attention of language models: rotary positions, grouped heads and a padded cache."""

from __future__ import annotations

from typing import Literal

import tensorlib as tl
from onnx_frontend._building.builder import Builder
from onnx_frontend._graph.ir import Value
from onnx_frontend._graph.operator import INTERNAL, op
from onnx_frontend.ops._attend import MASKED_TO_ZERO, NORMALIZED, attend
from onnx_frontend.ops._heads import rotated, split_heads
from onnx_frontend.ops._rules import sizes_of
from onnx_frontend.ops.casts import cast
from onnx_frontend.ops.contrib._declare import contrib, require_shape, require_together
from tensorlib import Tensor

_Quantization = Literal["NONE", "PER_TENSOR", "PER_CHANNEL"]


@op("Positions", domain=INTERNAL, shape=lambda node: (None, node.get("length")), dtypes=lambda node: tl.int64)
def positions_from(ids: Tensor, total: Tensor | None = None, *, length: int, are_starts: bool) -> Tensor:
    """Counts up from each start. A single id is a start too, as is the first id of a whole prompt."""
    if total is not None and total.item() == length:
        ids = ids.flatten()[:1]
    if ids.ndim == 2 and not are_starts:
        return ids.long()
    if ids.numel() != 1 and not are_starts:
        raise ValueError(f"position ids must be [batch, sequence] or one offset, not {list(ids.shape)}")
    return ids.reshape(-1, 1) + tl.arange(length)


@contrib("RotaryEmbedding", indices="position_ids")
def rotary_embedding(
    builder: Builder,
    x: Value,
    position_ids: Value,
    cos_cache: Value,
    sin_cache: Value,
    *,
    interleaved: Literal[0, 1] = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
    is_packed_batching: Literal[0, 1] = 0,
) -> Value:
    """As in ONNX Runtime, `scale` and `is_packed_batching` change no result."""
    shape = sizes_of(x)
    if len(shape) == 3 and not num_heads:
        if rotary_embedding_dim:
            raise ValueError("rotary_embedding_dim needs num_heads")
        num_heads = shape[2] // (2 * sizes_of(cos_cache)[-1])  # type: ignore[assignment]
    heads = split_heads(builder, x, num_heads)
    positions = builder.node("Positions", position_ids, length=sizes_of(heads)[2], are_starts=False)
    result = rotated(builder, heads, cos_cache, sin_cache, positions, rotary_embedding_dim, interleaved)
    return result if len(shape) == 4 else builder.node("JoinHeads", result)


def _as_stored(builder: Builder, new: Value, past: Value | None, scale: Value | None, bits: int) -> Value:
    if scale:
        new = builder.node("CacheLevels", new, scale, bits=bits)
    if past and past.dtype is not new.dtype and (scale or not past.dtype.is_floating_point):
        raise ValueError(f"its cache must be {new.dtype.name}, unlike {past}")
    return cast(builder, new, past.dtype) if past else new


@contrib(
    "GroupQueryAttention",
    indices="seqlens_k total_sequence_length position_ids query_seqlens",
    unchecked="past_key past_value k_scale v_scale",
)
def group_query_attention(
    builder: Builder,
    query: Value,
    key: Value | None = None,
    value: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    seqlens_k: Value | None = None,
    total_sequence_length: Value | None = None,
    cos_cache: Value | None = None,
    sin_cache: Value | None = None,
    position_ids: Value | None = None,
    attention_bias: Value | None = None,
    head_sink: Value | None = None,
    k_scale: Value | None = None,
    v_scale: Value | None = None,
    q_norm_weight: Value | None = None,
    k_norm_weight: Value | None = None,
    query_seqlens: Value | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    scale: float = 0.0,
    softcap: float = 0.0,
    causal: Literal[0, 1] = 1,
    local_window_size: int = -1,
    do_rotary: Literal[0, 1] = 0,
    rotary_interleaved: Literal[0, 1] = 0,
    smooth_softmax: int = -1,
    qk_output: Literal[0, 1, 2] = 0,
    qk_norm_epsilon: float = 1e-6,
    q_norm_epsilon: float | None = None,
    k_norm_epsilon: float | None = None,
    sliding_window_cache: Literal[0, 1] = 0,
    kv_cache_bit_width: Literal[0, 4, 8] = 0,
    k_quant_type: _Quantization = "NONE",
    v_quant_type: _Quantization = "NONE",
    output_count: int,
) -> list[Value]:
    if not (seqlens_k and total_sequence_length):
        raise ValueError("it needs seqlens_k and total_sequence_length")
    require_together(key=key, value=value)
    require_together(past_key=past_key, past_value=past_value)
    require_together(q_norm_weight=q_norm_weight, k_norm_weight=k_norm_weight)
    if local_window_size != -1 and (local_window_size < 1 or not causal):
        raise ValueError("local_window_size must be -1, or positive in causal attention")
    stage = (None, MASKED_TO_ZERO, NORMALIZED)[qk_output] if output_count > 3 else None
    if sliding_window_cache and (local_window_size < 1 or not past_key or stage):
        raise ValueError("sliding_window_cache needs a local_window_size and a past, and gives no scores")
    require_shape("query", query, None, None, None)
    require_shape("head_sink", head_sink, num_heads)
    if key and value:
        q = split_heads(builder, query, num_heads)
        k, v = (split_heads(builder, each, kv_num_heads) for each in (key, value))
    else:
        counts = num_heads, kv_num_heads, kv_num_heads
        q, k, v = builder.nodes("Split", 3, split_heads(builder, query, sum(counts)), axis=1, split=counts)
    batch, _, length, _ = sizes_of(q)
    require_shape("key, in heads,", k, batch, kv_num_heads, None, None)
    new_keys = sizes_of(k)[2]
    if q_norm_weight:
        q = builder.node("RMSNormalization", q, q_norm_weight, epsilon=q_norm_epsilon or qk_norm_epsilon)
        k = builder.node("RMSNormalization", k, k_norm_weight, epsilon=k_norm_epsilon or qk_norm_epsilon)
    starts, ends = builder.nodes(
        "CacheSpans",
        2,
        seqlens_k,
        total_sequence_length,
        query_seqlens,
        batch=batch,
        length=length,
        new_keys=new_keys,
    )
    if do_rotary:
        if not (cos_cache and sin_cache):
            raise ValueError("do_rotary needs cos_cache and sin_cache")
        given = (position_ids, total_sequence_length) if position_ids else (starts,)
        positions = builder.node("Positions", *given, length=length, are_starts=not position_ids)
        width = 2 * sizes_of(cos_cache)[-1]
        q, k = (
            rotated(builder, x, cos_cache, sin_cache, positions, width, rotary_interleaved) for x in (q, k)
        )
    bits = kv_cache_bit_width or 8
    scales = k_scale if k_quant_type != "NONE" else None, v_scale if v_quant_type != "NONE" else None
    if (k_quant_type != "NONE" and not k_scale) or (v_quant_type != "NONE" and not v_scale):
        raise ValueError("k_quant_type needs k_scale, and v_quant_type needs v_scale")
    pairs = [
        (_as_stored(builder, new, past, step, bits), past)
        for new, past, step in zip((k, v), (past_key, past_value), scales, strict=True)
    ]
    if sliding_window_cache and past_key:
        capacity, window, tokens = sizes_of(past_key)[2], local_window_size, ends
        starts, ends = builder.nodes("ResidentSpans", 2, starts, ends, capacity=capacity, window=window)
        k, v = (builder.node("StageCache", new, starts, past) for new, past in pairs)
        present = [
            builder.node("SlideCache", *pair, ends, window=window)
            for pair in ((k, past_key), (v, past_value))
        ]
        if attention_bias:
            attention_bias = builder.node(
                "ResidentColumns", attention_bias, tokens, ends, rows=sizes_of(k)[2]
            )
    else:
        k, v = present = [
            builder.node("UpdateCache", new, starts, total_sequence_length, past) for new, past in pairs
        ]
    k, v = (
        builder.node("CacheValues", cache, step, bits=bits, dtype=q.dtype)
        if step
        else cast(builder, cache, q.dtype)
        for cache, step in zip((k, v), scales, strict=True)
    )
    if smooth_softmax == 1 and not head_sink:
        head_sink = builder.constant(tl.zeros(1, dtype=q.dtype))
    result, *scores = attend(
        builder,
        q,
        k,
        v,
        attention_bias,
        scale=scale or None,
        left=max(local_window_size - 1, -1),
        right=0 if causal else -1,
        lengths=ends,
        starts=starts,
        softcap=softcap,
        sinks=head_sink,
        stage=stage,
    )
    scores = [
        builder.node("Slice", each, None, total_sequence_length, starts=(0,), axes=(3,)) for each in scores
    ]
    return [builder.node("JoinHeads", result), *present, *scores]
