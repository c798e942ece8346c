"""The LSTM with 8-bit weights."""

from __future__ import annotations

import functools
from typing import Any, Literal, NamedTuple

import tensorlib as tl
from onnx_frontend._building.builder import Builder
from onnx_frontend._graph.ir import Node, Value
from onnx_frontend._graph.operator import INTERNAL, op
from onnx_frontend.ops.contrib._declare import contrib, require_shape, width_of
from onnx_frontend.ops.recurrent._gates import Activations, Names, Numbers, check_activations
from onnx_frontend.ops.recurrent._loop import Direction, direction_count, recurrent_shapes
from onnx_frontend.ops.recurrent._weights import ByDirection, bias_sums, matrices_of
from onnx_frontend.ops.recurrent.lstm import run_lstm
from tensorlib import Tensor


class _Weight(NamedTuple):
    """W or R for one direction."""

    levels: tl.PackedWeight
    scale: Tensor
    zero_point: Tensor

    @property
    def shape(self) -> tuple[int, ...]:
        return self.levels.shape


def _packed(weights: Tensor, node: Node | None = None) -> ByDirection:
    return ByDirection(tl.pack_linear_weight(each.T) for each in matrices_of(weights))


def _by_direction(weights: Any, scales: Tensor, zero_points: Tensor) -> list[_Weight]:
    packed = _packed(weights) if isinstance(weights, Tensor) else weights
    if not scales.shape[:1] == zero_points.shape[:1] == (len(packed),):
        raise ValueError(f"it needs scales and zero points for {len(packed)} directions")
    return [_Weight(*parts) for parts in zip(packed, scales.unbind(0), zero_points.unbind(0), strict=True)]


def _product(x: Tensor, weight: _Weight, bias: Tensor | None = None, **options: Any) -> Tensor:
    levels, scale, zero_point = tl.dynamic_quantize_linear(x)
    return tl.quantized_linear(
        levels,
        weight.levels,
        bias=bias,
        input_zero_point=zero_point,
        input_scale=scale,
        weight_zero_point=weight.zero_point,
        weight_scale=weight.scale,
        **options,
    )


@op(
    "QuantizedLSTM",
    domain=INTERNAL,
    kernel="quantized_linear",
    shape=recurrent_shapes,
    check=functools.partial(check_activations, "LSTM"),
    prepack={1: _packed, 2: _packed, 7: bias_sums},
)
def quantized_lstm(
    x: Tensor,
    w: Any,
    r: Any,
    w_scale: Tensor,
    w_zero_point: Tensor,
    r_scale: Tensor,
    r_zero_point: Tensor,
    bias: Any = None,
    lengths: Tensor | None = None,
    initial_h: Tensor | None = None,
    initial_c: Tensor | None = None,
    peepholes: Tensor | None = None,
    *,
    hidden_size: int,
    direction: str,
    activations: Names,
    activation_alpha: Numbers,
    activation_beta: Numbers,
    clip: float | None,
    input_forget: int,
) -> tuple[Tensor, ...]:
    """The input is quantized as a whole, and the hidden state at each step. The state stays in float32."""
    w, r = _by_direction(w, w_scale, w_zero_point), _by_direction(r, r_scale, r_zero_point)
    gates = Activations("LSTM", direction, activations, activation_alpha, activation_beta, clip)
    initial = initial_h, initial_c
    return run_lstm(_product, x, w, r, bias, lengths, initial, peepholes, gates, hidden_size, input_forget)


@contrib("DynamicQuantizeLSTM", quantized="w r w_zero_point r_zero_point", indices="sequence_lens")
def dynamic_quantize_lstm(
    builder: Builder,
    x: Value,
    w: Value,
    r: Value,
    bias: Value | None = None,
    sequence_lens: Value | None = None,
    initial_h: Value | None = None,
    initial_c: Value | None = None,
    peepholes: Value | None = None,
    w_scale: Value | None = None,
    w_zero_point: Value | None = None,
    r_scale: Value | None = None,
    r_zero_point: Value | None = None,
    *,
    hidden_size: int,
    direction: Direction = "forward",
    activations: Names = None,
    activation_alpha: Numbers = None,
    activation_beta: Numbers = None,
    clip: float | None = None,
    input_forget: Literal[0, 1] = 0,
) -> list[Value]:
    sides = direction_count(direction)
    require_shape("input", x, None, None, None)
    require_shape("W", w, sides, width_of(x), 4 * hidden_size)
    require_shape("R", r, sides, hidden_size, 4 * hidden_size)
    require_shape("bias", bias, sides, 8 * hidden_size)
    require_shape("peepholes", peepholes, sides, 3 * hidden_size)
    for state in (initial_h, initial_c):
        require_shape("initial state", state, sides, x.shape and x.shape[1], hidden_size)
    inputs = x, w, r, w_scale, w_zero_point, r_scale, r_zero_point, bias, sequence_lens, initial_h, initial_c
    return builder.nodes(
        "QuantizedLSTM",
        3,
        *inputs,
        peepholes,
        hidden_size=hidden_size,
        direction=direction,
        activations=activations,
        activation_alpha=activation_alpha,
        activation_beta=activation_beta,
        clip=clip,
        input_forget=input_forget,
    )
