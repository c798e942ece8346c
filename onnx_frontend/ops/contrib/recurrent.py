"""The LSTM with 8-bit weights."""

from __future__ import annotations

import functools
import math
from typing import Any, Literal

import numpy as np

import tensorlib as tl
from onnx_frontend._builder import Builder
from onnx_frontend._ir import Node, Value
from onnx_frontend._operator import INTERNAL, InferredShape, op
from onnx_frontend.ops.contrib._declare import contrib, require_shape, width_of
from tensorlib import Tensor

_ACTIVATIONS = ("sigmoid", "tanh", "relu")


@functools.cache
def _cell(gate: str, candidate: str, output: str, input_forget: int) -> tuple[tl.Formula, tl.Formula]:
    """The next cell state, and the next hidden state. Names that start with p are peepholes."""
    forget = "1 - i" if input_forget else f"{gate}(clamp(f + pf * c, -clip, clip))"
    state = (
        f"i = {gate}(clamp(i + pi * c, -clip, clip)); ({forget}) * c + i * {candidate}(clamp(g, -clip, clip))"
    )
    hidden = f"{gate}(clamp(o + po * c, -clip, clip)) * {output}(c)"
    return tl.Formula(state, "i", "f", "g", "c", "pi", "pf", "clip"), tl.Formula(
        hidden, "o", "c", "po", "clip"
    )


def _packed(weights: Tensor, node: Node | None = None) -> list[tl.PackedWeight]:
    return [tl.pack_linear_weight(each.T) for each in weights.unbind()]


def _product(x: Tensor, weight: Any, scale: Tensor, zero_point: Tensor, **terms: Any) -> Tensor:
    levels, x_scale, x_zero_point = tl.dynamic_quantize_linear(x)
    return tl.quantized_linear(
        levels, weight, input_zero_point=x_zero_point, input_scale=x_scale, weight_zero_point=zero_point,
        weight_scale=scale, out_dtype=tl.float32, **terms,
    )  # fmt: skip


def _lstm_shapes(node: Node) -> list[InferredShape]:
    steps, batch, _ = node[0].shape or (None,) * 3
    directions, size = len(node.get("backwards")), node.get("size")
    return [(steps, directions, batch, size), (directions, batch, size), (directions, batch, size)]


@op(
    "QuantizedLSTM",
    domain=INTERNAL,
    kernel="quantized_linear",
    shape=_lstm_shapes,
    prepack={1: _packed, 2: _packed},
)
def quantized_lstm(
    x: Tensor, w: Any, r: Any, w_scale: Tensor, w_zero_point: Tensor, r_scale: Tensor, r_zero_point: Tensor,
    bias: Tensor | None = None, lengths: Tensor | None = None, initial_h: Tensor | None = None,
    initial_c: Tensor | None = None, peepholes: Tensor | None = None, *, size: int,
    backwards: tuple[bool, ...], activations: tuple[str, ...], clip: float, input_forget: int,
) -> tuple[Tensor, Tensor, Tensor]:  # fmt: skip
    """The input is quantized as a whole, and the hidden state at each step. The state stays in float32."""
    steps, batch, _ = x.shape
    ends = np.full(batch, steps) if lengths is None else lengths.numpy().astype(np.int64)
    if ends.shape != (batch,) or (ends < 0).any() or (ends > steps).any():
        raise ValueError(f"expected {batch} sequence lengths between 0 and {steps}, got {ends.tolist()}")
    w, r = (_packed(each) if isinstance(each, Tensor) else each for each in (w, r))
    y = x.new_zeros((steps, len(backwards), batch, size))
    last_h, last_c = (x.new_zeros((len(backwards), batch, size)) for _ in range(2))
    longest, samples = int(ends.max(initial=0)), np.arange(batch)
    for side, is_backward in enumerate(backwards):
        next_c, next_h = _cell(*activations[3 * side : 3 * side + 3], input_forget)
        biases = None if bias is None else bias[side].reshape(2, 4 * size).sum(0, dtype=tl.float32)
        inputs = _product(x[:longest], w[side], w_scale[side], w_zero_point[side], bias=biases)
        h, c = (tl.zeros(batch, size) if each is None else each[side] for each in (initial_h, initial_c))
        pi, po, pf = (0.0, 0.0, 0.0) if peepholes is None else peepholes[side].chunk(3)
        for step in range(longest):
            times = np.maximum(ends - 1 - step, 0) if is_backward else np.full(batch, step)
            is_level = step < ends.min() and times.min() == times.max()
            given = inputs[int(times[0])] if is_level else tl.from_numpy(inputs.numpy()[times, samples])
            i, o, f, g = _product(h, r[side], r_scale[side], r_zero_point[side], residual=given).chunk(4, 1)
            c = next_c(i, f, g, c, pi, pf, clip)
            h = next_h(o, c, po, clip)
            if is_level:
                y[int(times[0]), side] = h
            else:
                h.numpy()[ends <= step] = 0  # a finished sample must not widen the range of the others
                for sample in np.flatnonzero(ends > step).tolist():
                    y[int(times[sample]), side, sample] = h[sample]
            for sample in np.flatnonzero(ends == step + 1).tolist():
                last_h[side, sample], last_c[side, sample] = h[sample], c[sample]
    return y, last_h, last_c


@contrib("DynamicQuantizeLSTM", quantized="w r w_zero_point r_zero_point", indices="sequence_lens")
def dynamic_quantize_lstm(
    builder: Builder, x: Value, w: Value, r: Value, bias: Value | None = None,
    sequence_lens: Value | None = None, initial_h: Value | None = None, initial_c: Value | None = None,
    peepholes: Value | None = None, w_scale: Value | None = None, w_zero_point: Value | None = None,
    r_scale: Value | None = None, r_zero_point: Value | None = None, *, hidden_size: int,
    direction: Literal["forward", "reverse", "bidirectional"] = "forward", activations: tuple[str, ...] = (),
    activation_alpha: tuple[float, ...] = (), activation_beta: tuple[float, ...] = (), clip: float = math.inf,
    input_forget: Literal[0, 1] = 0,
) -> list[Value]:  # fmt: skip
    backwards = (False, True) if direction == "bidirectional" else (direction == "reverse",)
    sides = len(backwards)
    names = tuple(name.lower() for name in activations) or ("sigmoid", "tanh", "tanh") * sides
    if len(names) != 3 * sides or not set(names) <= set(_ACTIVATIONS):
        raise ValueError(f"it supports {3 * sides} activations out of {_ACTIVATIONS}, not {activations}")
    require_shape("input", x, None, None, None)
    require_shape("W", w, sides, width_of(x), 4 * hidden_size)
    require_shape("R", r, sides, hidden_size, 4 * hidden_size)
    require_shape("bias", bias, sides, 8 * hidden_size)
    require_shape("peepholes", peepholes, sides, 3 * hidden_size)
    for state in (initial_h, initial_c):
        require_shape("initial state", state, sides, x.shape and x.shape[1], hidden_size)
    return builder.nodes(
        "QuantizedLSTM", 3, x, w, r, w_scale, w_zero_point, r_scale, r_zero_point, bias, sequence_lens,
        initial_h, initial_c, peepholes, size=hidden_size, backwards=backwards, activations=names, clip=clip,
        input_forget=input_forget,
    )  # fmt: skip
