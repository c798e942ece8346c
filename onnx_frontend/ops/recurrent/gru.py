"""The gated recurrent unit."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, Literal

import tensorlib as tl
from onnx_frontend._graph.ir import Node
from onnx_frontend._graph.operator import op
from onnx_frontend.ops._formulas import wide_dtype
from onnx_frontend.ops.products import packed_for_linear
from onnx_frontend.ops.recurrent._gates import (
    Activations,
    Formulas,
    Names,
    Numbers,
    check_activations,
    compiled,
)
from onnx_frontend.ops.recurrent._loop import Direction, State, recur, recurrent_shapes
from onnx_frontend.ops.recurrent._weights import (
    ByDirection,
    bias_halves,
    checked_weights,
    matrices_of,
    pack_input_matrices,
)
from tensorlib import Tensor

F = tl.nn.functional


class _SplitMatrix:
    """R for one direction, in two parts, where the candidate's input depends on the reset gate."""

    def __init__(self, matrix: Tensor, pack: Callable[[Tensor], Any]) -> None:
        self.shape, self.nbytes = matrix.shape, matrix.nbytes
        split = len(matrix) // 3 * 2
        self.gates, self.candidate = pack(matrix[:split]), pack(matrix[split:])


def _gru_matrices(weights: Tensor, linear_before_reset: int, pack: Callable[[Tensor], Any]) -> ByDirection:
    return ByDirection(
        pack(each) if linear_before_reset else _SplitMatrix(each, pack) for each in matrices_of(weights)
    )


def _pack_gru_matrices(weights: Tensor, node: Node) -> ByDirection:
    return _gru_matrices(weights, node.get("linear_before_reset"), packed_for_linear)


class _GruBias:
    """The bias of one direction. With `linear_before_reset`, its recurrent half stays apart."""

    def __init__(self, halves: Tensor, linear_before_reset: int) -> None:
        projected, recurrent = halves.to(wide_dtype(halves.dtype)).unbind(0)
        self.shape, self.nbytes = recurrent.shape, 2 * recurrent.nbytes
        self.projected = projected if linear_before_reset else projected + recurrent
        self.recurrent = recurrent if linear_before_reset else None


def _gru_biases(bias: Tensor, linear_before_reset: int) -> ByDirection:
    return ByDirection(_GruBias(each, linear_before_reset) for each in bias_halves(bias).unbind(0))


def _pack_gru_biases(bias: Tensor, node: Node) -> ByDirection:
    return _gru_biases(bias, node.get("linear_before_reset"))


@functools.lru_cache(maxsize=256)
def _gru_formulas(gates: Activations, is_float64: bool) -> Formulas:
    formulas: Formulas = []
    for f, g in gates.texts():
        reset, update = gates.gate(f, "xr + hr"), gates.gate(f, "xz + hz")
        blend = f"(1 - {update}) * {gates.gate(g, 'xn + hn')} + {update} * h"
        formulas.append(
            (compiled(f"{reset} * v", "xr hr v", is_float64), compiled(blend, "xz hz xn hn h", is_float64))
        )
    return formulas


@op(
    "GRU",
    since=7,
    kernel="linear",
    shape=recurrent_shapes,
    check=functools.partial(check_activations, "GRU"),
    prepack={1: pack_input_matrices, 2: _pack_gru_matrices, 3: _pack_gru_biases},
)
def gru(
    x: Tensor,
    w: Any,
    r: Any,
    b: Any = None,
    sequence_lens: Tensor | None = None,
    initial_h: Tensor | None = None,
    *,
    activation_alpha: Numbers = None,
    activation_beta: Numbers = None,
    activations: Names = None,
    clip: float | None = None,
    direction: Direction = "forward",
    hidden_size: int | None = None,
    layout: Literal[0, 1] = 0,
    linear_before_reset: int = 0,
) -> tuple[Tensor, ...]:
    r = _gru_matrices(r, linear_before_reset, lambda part: part) if isinstance(r, Tensor) else r
    b = _gru_biases(b, linear_before_reset) if isinstance(b, Tensor) else b
    w, r, b, hidden = checked_weights(w, r, b, 3, hidden_size, direction)
    wide = wide_dtype(x.dtype)
    gates = Activations("GRU", direction, activations, activation_alpha, activation_beta, clip)
    formulas = _gru_formulas(gates, wide is tl.float64)

    def cell(index: int, projected: Tensor, state: State, dtype: tl.dtype) -> State:
        reset, blend = formulas[index]
        h, matrices = state[0], r[index]
        xz, xr, xn = projected.chunk(3, 2)
        if linear_before_reset:
            hz, hr, hn = F.linear(h, matrices, b[index] and b[index].recurrent, out_dtype=wide).chunk(3, 2)
            hn = reset(xr, hr, hn, out_dtype=wide)
        else:
            hz, hr = F.linear(h, matrices.gates, out_dtype=wide).chunk(2, 2)
            hn = F.linear(reset(xr, hr, h, out_dtype=wide), matrices.candidate, out_dtype=wide)
        return (blend(xz, hz, xn, hn, h, out_dtype=dtype),)

    def project(index: int, x: Tensor) -> Tensor:
        return F.linear(x, w[index], b[index] and b[index].projected, out_dtype=wide)

    def scan(index: int, projected: Tensor, state: State, reverse: bool, dtype: tl.dtype) -> State:
        bias = b[index] and b[index].recurrent
        weight, candidate = (r[index], None) if linear_before_reset else (r[index].gates, r[index].candidate)
        return F.recurrent_scan(
            projected,
            state,
            weight,
            bias,
            gates="zrn",
            reverse=reverse,
            lengths=sequence_lens,
            candidate_weight=candidate,
            out_dtype=dtype,
        )

    is_usual = wide is tl.float32 and gates.are_usual()
    return recur(
        cell, project, x, (initial_h,), sequence_lens, hidden, direction, layout, scan if is_usual else None
    )
