"""The plain recurrent layer."""

from __future__ import annotations

import functools
from typing import Any, Literal

import tensorlib as tl
from onnx_frontend._graph.operator import op
from onnx_frontend.ops._formulas import wide_dtype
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
    bias_sums,
    checked_weights,
    pack_input_matrices,
    pack_state_matrices,
)
from tensorlib import Tensor

F = tl.nn.functional


@functools.lru_cache(maxsize=256)
def _rnn_formulas(gates: Activations, is_float64: bool) -> Formulas:
    return [(compiled(gates.gate(f, "x"), "x", is_float64),) for (f,) in gates.texts()]


@op(
    "RNN",
    since=7,
    kernel="linear",
    shape=recurrent_shapes,
    check=functools.partial(check_activations, "RNN"),
    prepack={1: pack_input_matrices, 2: pack_state_matrices, 3: bias_sums},
)
def rnn(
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
) -> tuple[Tensor, ...]:
    w, r, b, hidden = checked_weights(w, r, b, 1, hidden_size, direction)
    wide = wide_dtype(x.dtype)
    gates = Activations("RNN", direction, activations, activation_alpha, activation_beta, clip)
    formulas = _rnn_formulas(gates, wide is tl.float64)

    def cell(index: int, projected: Tensor, state: State, dtype: tl.dtype) -> State:
        sums = F.linear(state[0], r[index], residual=projected, out_dtype=wide)
        return (formulas[index][0](sums, out_dtype=dtype),)

    def project(index: int, x: Tensor) -> Tensor:
        return F.linear(x, w[index], b[index], out_dtype=wide)

    return recur(cell, project, x, (initial_h,), sequence_lens, hidden, direction, layout)
