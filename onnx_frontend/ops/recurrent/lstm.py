"""Long short-term memory."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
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
def _lstm_formulas(gates: Activations, input_forget: int, has_peepholes: bool, is_float64: bool) -> Formulas:
    """The next cell state, and the next hidden state. Names that start with p are peepholes."""
    formulas: Formulas = []
    for f, g, h in gates.texts():
        admit, emit, keep = (
            gates.gate(f, f"{each} + p{each} * c" if has_peepholes else each) for each in "iof"
        )
        if input_forget:
            keep = f"(1 - {admit})"
        memory = f"{keep} * c + {admit} * {gates.gate(g, 'g')}"
        hidden = f"{emit} * {h.format(x='c')}"
        memory_inputs, hidden_inputs = ("i f g c pi pf", "o c po") if has_peepholes else ("i f g c", "o c")
        formulas.append(
            (compiled(memory, memory_inputs, is_float64), compiled(hidden, hidden_inputs, is_float64))
        )
    return formulas


@op(
    "LSTM",
    since=7,
    kernel="linear",
    shape=recurrent_shapes,
    check=functools.partial(check_activations, "LSTM"),
    prepack={1: pack_input_matrices, 2: pack_state_matrices, 3: bias_sums},
)
def lstm(
    x: Tensor,
    w: Any,
    r: Any,
    b: Any = None,
    sequence_lens: Tensor | None = None,
    initial_h: Tensor | None = None,
    initial_c: Tensor | None = None,
    p: Tensor | None = None,
    *,
    activation_alpha: Numbers = None,
    activation_beta: Numbers = None,
    activations: Names = None,
    clip: float | None = None,
    direction: Direction = "forward",
    hidden_size: int | None = None,
    input_forget: int = 0,
    layout: Literal[0, 1] = 0,
) -> tuple[Tensor, ...]:
    gates = Activations("LSTM", direction, activations, activation_alpha, activation_beta, clip)
    initial = initial_h, initial_c
    return run_lstm(F.linear, x, w, r, b, sequence_lens, initial, p, gates, hidden_size, input_forget, layout)


def run_lstm(
    linear: Callable[..., Tensor],
    x: Tensor,
    w: Any,
    r: Any,
    b: Any,
    sequence_lens: Tensor | None,
    initial: Sequence[Tensor | None],
    p: Tensor | None,
    gates: Activations,
    hidden_size: int | None,
    input_forget: int,
    layout: int = 0,
) -> tuple[Tensor, ...]:
    """An LSTM whose products are `linear(x, weight, bias=None, *, residual=None, out_dtype)`.

    `w` and `r` are tensors, or hold for each direction a weight whose `shape` is [4 * hidden, features].
    """
    w, r, b, hidden = checked_weights(w, r, b, 4, hidden_size, gates.direction)
    if p is not None and p.shape != (len(w), 3 * hidden):
        raise ValueError(f"its peepholes must be {[len(w), 3 * hidden]}, not {list(p.shape)}")
    peepholes = None if p is None else [each.chunk(3) for each in p.unbind(0)]
    wide = wide_dtype(x.dtype)
    formulas = _lstm_formulas(gates, input_forget, p is not None, wide is tl.float64)

    def cell(index: int, projected: Tensor, state: State, dtype: tl.dtype) -> State:
        remember, emit = formulas[index]
        i, o, f, g = linear(state[0], r[index], residual=projected, out_dtype=wide).chunk(4, 2)
        if peepholes is None:
            c = remember(i, f, g, state[1], out_dtype=wide)
            return emit(o, c, out_dtype=dtype), c
        into, out, forget = peepholes[index]
        c = remember(i, f, g, state[1], into, forget, out_dtype=wide)
        return emit(o, c, out, out_dtype=dtype), c

    def project(index: int, x: Tensor) -> Tensor:
        return linear(x, w[index], b[index], out_dtype=wide)

    def scan(index: int, projected: Tensor, state: State, reverse: bool, dtype: tl.dtype) -> State:
        return F.recurrent_scan(
            projected, state, r[index], gates="iofg", reverse=reverse, lengths=sequence_lens, out_dtype=dtype
        )

    is_usual = (
        linear is F.linear and wide is tl.float32 and gates.are_usual() and p is None and not input_forget
    )
    return recur(
        cell, project, x, initial, sequence_lens, hidden, gates.direction, layout, scan if is_usual else None
    )
