"""Layers that carry a state of fixed size from token to token, in place of a growing cache."""

from __future__ import annotations

import math
from typing import Literal

import tensorlib as tl
from onnx_frontend._building.builder import Builder
from onnx_frontend._graph.ir import Node, Value
from onnx_frontend._graph.operator import INTERNAL, InferredShape, op
from onnx_frontend.ops._heads import split_heads
from onnx_frontend.ops._rules import sizes_of
from onnx_frontend.ops.casts import cast
from onnx_frontend.ops.contrib._declare import contrib, require_shape
from onnx_frontend.ops.convolution import expand_conv
from tensorlib import Tensor


@contrib("CausalConvWithState")
def causal_conv(
    builder: Builder,
    x: Value,
    weight: Value,
    bias: Value | None = None,
    past: Value | None = None,
    *,
    activation: Literal["none", "silu", "swish"] = "none",
    dilation: int = 1,
    ndim: Literal[1] = 1,
    channels_last: Literal[0] = 0,
    state_window: Literal[0] = 0,
) -> list[Value]:
    channels, _, taps = sizes_of(weight)
    if not isinstance(channels, int) or not isinstance(taps, int):
        raise ValueError(f"the shape of its weight {weight} must be known before the run")
    kept = (taps - 1) * dilation
    require_shape("past_state", past, None, channels, kept)
    padding = (0, 0, kept, 0, 0, 0)
    whole = builder.node("Concat", past, x, axis=2) if past else builder.node("Pad", x, pads=padding)
    result = expand_conv(builder, whole, weight, bias, dilations=(dilation,), group=channels)
    present = builder.node("Slice", whole, starts=(-kept,), ends=(1 << 62 if kept else 0,), axes=(2,))
    return [result if activation == "none" else builder.node("Silu", result), present]


def _recurrence_shapes(node: Node) -> list[InferredShape]:
    (batch, heads, length, depth), (_, states, _, width) = sizes_of(node[0]), sizes_of(node[2])
    return [(batch, None if heads != states else heads, length, width), (batch, states, depth, width)]


@op("LinearRecurrence", domain=INTERNAL, shape=_recurrence_shapes)
def linear_recurrence(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    state: Tensor | None = None,
    decay: Tensor | None = None,
    rate: Tensor | None = None,
    *,
    scale: float,
) -> tuple[Tensor, Tensor]:
    """Each head of values has a state. With a `rate`, only what the state does not yet predict is added."""
    (batch, heads, length, width), depth = v.shape, q.shape[3]
    shape = batch, heads, depth, width
    state = v.new_zeros(shape) if state is None else state
    if state.shape != shape or any((x.shape[0], x.shape[2]) != (batch, length) for x in (q, k)):
        raise ValueError(
            f"its query, key, value and state do not agree: {[list(x.shape) for x in (q, k, v, state)]}"
        )
    q, k = (x.repeat_interleave(heads // x.shape[1], 1) if 0 < x.shape[1] < heads else x for x in (q, k))
    queries = (q * (scale or 1 / math.sqrt(depth or 1))).unflatten(1, (heads, -1))
    kept = None if decay is None else decay.exp().unflatten(2, (heads, -1, 1))
    results = q.new_empty((*queries.shape[:-1], width))
    for at in range(length):
        key, value = k[:, :, at, None], v[:, :, at, None]
        state = state if kept is None else state * kept[:, at]
        if rate is not None:
            value = (value - key @ state) * rate[:, at, :, None, None]
        state = tl.addcmul(state, key.mT, value)
        results[:, :, :, at] = queries[:, :, :, at] @ state
    return results.flatten(1, 2), state


@contrib("LinearAttention")
def linear_attention(
    builder: Builder,
    query: Value,
    key: Value,
    value: Value,
    past_state: Value | None = None,
    decay: Value | None = None,
    beta: Value | None = None,
    *,
    q_num_heads: int,
    kv_num_heads: int,
    update_rule: Literal["linear", "gated", "delta", "gated_delta"] = "gated_delta",
    scale: float = 0.0,
    chunk_size: int = 64,
    state_window: Literal[0] = 0,
) -> list[Value]:
    """Keys may have fewer heads than values."""
    is_gated, is_delta = "gated" in update_rule, "delta" in update_rule
    if (is_gated and not decay) or (is_delta and not beta):
        raise ValueError(f"the rule {update_rule} lacks its decay or its beta")
    q, v = split_heads(builder, query, q_num_heads), split_heads(builder, value, kv_num_heads)
    k = builder.node("SplitHeads", key, heads=sizes_of(key)[2] // sizes_of(q)[3])
    terms = decay if is_gated else None, beta if is_delta else None
    result, state = builder.nodes("LinearRecurrence", 2, q, k, v, past_state, *terms, scale=scale)
    return [builder.node("JoinHeads", result), state]


@contrib("LinearAttentionGate", unchecked="dt_bias decay_scale")
def linear_attention_gate(
    builder: Builder, a: Value, dt_bias: Value, decay_scale: Value, b: Value | None = None
) -> list[Value]:
    a32, shift, factor = (cast(builder, each, tl.float32) for each in (a, dt_bias, decay_scale))
    decay = builder.node("Mul", builder.node("Softplus", builder.node("Add", a32, shift)), factor)
    return [cast(builder, decay, a.dtype), *([builder.node("Sigmoid", b)] if b else [])]


@contrib("GatedRMSNorm")
def gated_rms_norm(
    builder: Builder,
    x: Value,
    scale: Value,
    gate: Value,
    *,
    activation: Literal["silu", "swish", "sigmoid"] = "silu",
    epsilon: float = 1e-5,
) -> Value:
    """Each run of as many features as `scale` has is normalized."""
    rows = builder.node("Reshape", x, shape=(-1, *sizes_of(scale)))
    normed = builder.node("RMSNormalization", rows, scale, epsilon=epsilon)
    opening = builder.node("Sigmoid" if activation == "sigmoid" else "Silu", gate)
    return builder.node("Mul", builder.node("Reshape", normed, shape=sizes_of(x), allowzero=1), opening)
