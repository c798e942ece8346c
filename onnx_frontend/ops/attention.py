"""Attention and rotary position embedding."""

from __future__ import annotations

from typing import Literal

import tensorlib as tl
from onnx_frontend._building.builder import Builder
from onnx_frontend._graph.element_types import ELEMENT_TYPES
from onnx_frontend._graph.ir import Value
from onnx_frontend._graph.operator import expansion
from onnx_frontend.ops._attend import attend
from onnx_frontend.ops._heads import rotated, split_heads, with_past
from onnx_frontend.ops.casts import cast


def _is_joined(x: Value, heads: int) -> bool:
    """Whether its heads lie side by side in the last dimension."""
    return x.rank == 3 if x.rank else heads > 0


@expansion("Attention", since=23)
def attention(
    builder: Builder,
    q: Value,
    k: Value,
    v: Value,
    attn_mask: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    nonpad_kv_seqlen: Value | None = None,
    *,
    is_causal: Literal[0, 1] = 0,
    scale: float | None = None,
    q_num_heads: int = 0,
    kv_num_heads: int = 0,
    softcap: float = 0.0,
    softmax_precision: Literal[1, 10, 11, 16] = 1,
    qk_matmul_output_mode: Literal[0, 1, 2, 3] = 0,
    left_window_size: int = -1,
    right_window_size: int = -1,
    output_count: int,
) -> list[Value]:
    if min(left_window_size, right_window_size) < -1:
        raise ValueError("a window size must be -1 or more")
    if nonpad_kv_seqlen and past_key:
        raise ValueError("nonpad_kv_seqlen cannot be combined with past_key")
    query = split_heads(builder, q, q_num_heads)
    key, value = (split_heads(builder, each, kv_num_heads) for each in (k, v))
    key, value, offset = with_past(builder, key, value, past_key, past_value)
    if attn_mask and attn_mask.dtype is not tl.bool and not attn_mask.dtype.is_floating_point:
        attn_mask = cast(builder, attn_mask, tl.float32)
    common = tl.promote_types(q.dtype, v.dtype)
    if softmax_precision == ELEMENT_TYPES[tl.float64]:
        common = tl.float64
    query, keys, values = (cast(builder, each, common) for each in (query, key, value))
    results = attend(
        builder,
        query,
        keys,
        values,
        attn_mask,
        scale=scale,
        offset=offset,
        left=left_window_size,
        right=0 if is_causal else right_window_size,
        lengths=nonpad_kv_seqlen,
        softcap=softcap,
        stage=qk_matmul_output_mode if output_count > 3 else None,
    )
    result, *scores = (cast(builder, each, q.dtype) for each in results)
    return [builder.node("JoinHeads", result) if _is_joined(q, q_num_heads) else result, key, value, *scores]


@expansion("RotaryEmbedding", since=23)
def rotary_embedding(
    builder: Builder,
    x: Value,
    cos_cache: Value,
    sin_cache: Value,
    position_ids: Value | None = None,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Value:
    heads = split_heads(builder, x, num_heads)
    result = rotated(builder, heads, cos_cache, sin_cache, position_ids, rotary_embedding_dim, interleaved)
    return builder.node("JoinHeads", result) if _is_joined(x, num_heads) else result
