"""The attention of language models: rotary positions, grouped heads and a padded cache."""

from __future__ import annotations

from typing import Literal

import tensorlib as tl
from onnx_frontend._building.builder import Builder
from onnx_frontend._graph.ir import Node, Value
from onnx_frontend._graph.operator import INTERNAL, InferredShape, op
from onnx_frontend.ops._attend import MASKED_TO_ZERO, NORMALIZED, attend
from onnx_frontend.ops._caches import claim_room
from onnx_frontend.ops._heads import rotated, split_heads
from onnx_frontend.ops._rules import sizes_of
from onnx_frontend.ops.contrib._declare import contrib, require_shape, require_together
from tensorlib import Tensor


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
    is_packed_batching: Literal[0] = 0,
) -> Value:
    if scale != 1:
        raise ValueError(f"a scale of {scale} is not supported")
    shape = sizes_of(x)
    if len(shape) == 3 and not num_heads:
        if rotary_embedding_dim:
            raise ValueError("rotary_embedding_dim needs num_heads")
        num_heads = shape[2] // (2 * sizes_of(cos_cache)[-1])  # type: ignore[assignment]
    heads = split_heads(builder, x, num_heads)
    positions = builder.node("Positions", position_ids, length=sizes_of(heads)[2], are_starts=False)
    result = rotated(builder, heads, cos_cache, sin_cache, positions, rotary_embedding_dim, interleaved)
    return result if len(shape) == 4 else builder.node("JoinHeads", result)


@op(
    "CacheSpans",
    domain=INTERNAL,
    shape=lambda node: [(node.get("batch"),)] * 2,
    dtypes=lambda node: (tl.int64, tl.int64),
)
def cache_spans(last_places: Tensor, total: Tensor, *, batch: int, length: int) -> tuple[Tensor, Tensor]:
    """For each sample, where its new keys go and how many it then has. A prompt is padded on the right."""
    ends, limit = [place + 1 for place in last_places.flatten().tolist()], int(total.item())
    starts = [0 if length == limit else end - length for end in ends]
    if len(ends) != batch or min(starts + ends, default=0) < 0 or max(ends, default=0) > limit:
        raise ValueError(
            f"seqlens_k {[end - 1 for end in ends]} does not suit {batch} samples of {length} new tokens and "
            f"a total_sequence_length of {limit}"
        )
    return tl.tensor(starts, dtype=tl.int64), tl.tensor(ends, dtype=tl.int64)


def _cache_shape(node: Node) -> InferredShape:
    batch, heads, _, depth = sizes_of(node[0])
    return batch, heads, None, depth


@op("UpdateCache", domain=INTERNAL, kernel="copy", shape=_cache_shape)
def update_cache(new: Tensor, starts: Tensor, total: Tensor, past: Tensor | None = None) -> Tensor:
    """A cache that has room keeps its size, and is zero after each sample's new entries."""
    batch, heads, length, depth = new.shape
    past = new.narrow(2, 0, 0) if past is None else past
    places, size = starts.tolist(), int(total.item())
    if (*past.shape[:2], *past.shape[3:]) != (batch, heads, depth) or max(places, default=0) > past.shape[2]:
        raise ValueError(f"a cache of shape {list(past.shape)} cannot take {list(new.shape)} at {places}")
    if size > past.shape[2] + length:
        raise ValueError(f"total_sequence_length is {size}, but there are {past.shape[2] + length} tokens")
    if all(place == past.shape[2] for place in places):
        return tl.cat([past, new], 2)
    shape = batch, heads, max(size, past.shape[2]), depth
    room = claim_room(past, shape)
    present = new.new_zeros(shape) if room is None else room
    for sample, place in enumerate(places):
        if room is None:
            present[sample, :, :place] = past[sample, :, :place]
        present[sample, :, place : place + length] = new[sample]
    return present


@contrib(
    "GroupQueryAttention",
    indices="seqlens_k total_sequence_length position_ids",
    refused="k_scale v_scale query_seqlens",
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
    sliding_window_cache: Literal[0] = 0,
    kv_cache_bit_width: Literal[0] = 0,
    k_quant_type: Literal["NONE"] = "NONE",
    v_quant_type: Literal["NONE"] = "NONE",
    output_count: int,
) -> list[Value]:
    if not (seqlens_k and total_sequence_length):
        raise ValueError("it needs seqlens_k and total_sequence_length")
    require_together(key=key, value=value)
    require_together(past_key=past_key, past_value=past_value)
    require_together(q_norm_weight=q_norm_weight, k_norm_weight=k_norm_weight)
    if local_window_size != -1 and (local_window_size < 1 or not causal):
        raise ValueError("local_window_size must be -1, or positive in causal attention")
    require_shape("query", query, None, None, None)
    require_shape("head_sink", head_sink, num_heads)
    if key and value:
        q = split_heads(builder, query, num_heads)
        k, v = (split_heads(builder, each, kv_num_heads) for each in (key, value))
    else:
        counts = num_heads, kv_num_heads, kv_num_heads
        q, k, v = builder.nodes("Split", 3, split_heads(builder, query, sum(counts)), axis=1, split=counts)
    batch, _, length, _ = sizes_of(q)
    require_shape("key, in heads,", k, batch, kv_num_heads, length, None)
    if q_norm_weight:
        q = builder.node("RMSNormalization", q, q_norm_weight, epsilon=q_norm_epsilon or qk_norm_epsilon)
        k = builder.node("RMSNormalization", k, k_norm_weight, epsilon=k_norm_epsilon or qk_norm_epsilon)
    starts, ends = builder.nodes(
        "CacheSpans", 2, seqlens_k, total_sequence_length, batch=batch, length=length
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
    k = builder.node("UpdateCache", k, starts, total_sequence_length, past_key)
    v = builder.node("UpdateCache", v, starts, total_sequence_length, past_value)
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
        stage=(None, MASKED_TO_ZERO, NORMALIZED)[qk_output] if output_count > 3 else None,
    )
    return [builder.node("JoinHeads", result), k, v, *scores]
