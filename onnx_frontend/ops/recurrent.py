"""RNN, GRU and LSTM. Gates and states are float32 from step to step, and each output is rounded once."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, Literal

import tensorlib as tl
from onnx_frontend._ir import Node
from onnx_frontend._operator import InferredShape, op
from onnx_frontend.ops._formulas import wide_dtype
from onnx_frontend.ops._recurrence import (
    ByDirection,
    Direction,
    State,
    activation_texts,
    compiled,
    gate,
    recur,
)
from onnx_frontend.ops.products import packed_for_linear
from tensorlib import Tensor

F = tl.nn.functional
Names = tuple[str, ...] | None
Numbers = tuple[float, ...] | None
_Formulas = list[tuple[Callable[..., Tensor], ...]]  # for each direction

_DEFAULTS = {"RNN": ("Tanh",), "GRU": ("Sigmoid", "Tanh"), "LSTM": ("Sigmoid", "Tanh", "Tanh")}


def recurrent_shapes(node: Node) -> list[InferredShape]:
    """Y and the final states, for a node whose first input is X."""
    shape = node[0].shape if node[0].rank == 3 else None
    first, second = shape[:2] if shape else (None, None)
    directions, hidden = 1 + (node.get("direction") == "bidirectional"), node.get("hidden_size")
    if node.get("layout"):
        return [(first, second, directions, hidden), *[(first, directions, hidden)] * 2]
    return [(first, directions, second, hidden), *[(directions, second, hidden)] * 2]


def _check_activations(node: Node) -> None:
    given = map(node.get, ("activations", "activation_alpha", "activation_beta"))
    texts = activation_texts(*given, _DEFAULTS[node.kind], node.get("direction"))  # type: ignore[call-arg]
    gate(texts[0][0], "x", node.get("clip"))


def _matrices(weights: Tensor) -> tuple[Tensor, ...]:
    if weights.ndim != 3:
        raise ValueError(f"its weights must have three dimensions, not a shape of {list(weights.shape)}")
    return weights.unbind(0)


def _pack(weights: Tensor, node: Node) -> ByDirection:
    return ByDirection(map(packed_for_linear, _matrices(weights)))


def _bias_halves(bias: Tensor) -> Tensor:
    if bias.ndim != 2 or bias.shape[1] % 2:
        raise ValueError(f"its bias cannot have the shape {list(bias.shape)}")
    return bias.reshape(len(bias), 2, bias.shape[1] // 2)


def bias_sums(bias: Tensor, node: Node | None = None) -> ByDirection:
    """The input's and the recurrence's bias, added."""
    return ByDirection(tl.sum(_bias_halves(bias), 1, dtype=wide_dtype(bias.dtype)).unbind(0))


def _checked_weights(
    w: Any, r: Any, b: Any, gates: int, hidden_size: int | None, direction: str
) -> tuple[Any, Any, Any, int]:
    """W, R and the bias by direction, whether or not they were prepacked, and the hidden size."""
    w, r = _matrices(w) if isinstance(w, Tensor) else w, _matrices(r) if isinstance(r, Tensor) else r
    b = (None,) * len(w) if b is None else bias_sums(b) if isinstance(b, Tensor) else b
    if not len(w) == len(r) == len(b) == 1 + (direction == "bidirectional"):
        raise ValueError(f"its weights and bias are not for the direction {direction}")
    hidden = r[0].shape[1] if hidden_size is None else hidden_size
    rows = gates * hidden
    if r[0].shape != (rows, hidden) or w[0].shape[0] != rows or (b[0] is not None and b[0].shape != (rows,)):
        raise ValueError(f"its weights or bias do not fit a hidden size of {hidden}")
    return w, r, b, hidden


@functools.lru_cache(maxsize=256)
def _rnn_formulas(clip: float | None, is_float64: bool, *activations: Any) -> _Formulas:
    return [(compiled(gate(f, "x", clip), "x", is_float64),) for (f,) in activation_texts(*activations)]


@op(
    "RNN", since=7, kernel="linear", shape=recurrent_shapes, check=_check_activations,
    prepack={1: _pack, 2: _pack, 3: bias_sums},
)  # fmt: skip
def rnn(
    x: Tensor, w: Any, r: Any, b: Any = None, sequence_lens: Tensor | None = None,
    initial_h: Tensor | None = None, *, activation_alpha: Numbers = None, activation_beta: Numbers = None,
    activations: Names = None, clip: float | None = None, direction: Direction = "forward",
    hidden_size: int | None = None, layout: Literal[0, 1] = 0,
) -> tuple[Tensor, ...]:  # fmt: skip
    w, r, b, hidden = _checked_weights(w, r, b, 1, hidden_size, direction)
    wide = wide_dtype(x.dtype)
    formulas = _rnn_formulas(
        clip, wide is tl.float64, activations, activation_alpha, activation_beta, _DEFAULTS["RNN"], direction
    )

    def cell(index: int, projected: Tensor, state: State, dtype: tl.dtype) -> State:
        sums = F.linear(state[0], r[index], residual=projected, out_dtype=wide)
        return (formulas[index][0](sums, out_dtype=dtype),)

    def project(index: int, x: Tensor) -> Tensor:
        return F.linear(x, w[index], b[index], out_dtype=wide)

    return recur(cell, project, x, (initial_h,), sequence_lens, hidden, direction, layout)


class _GruMatrices:
    """R for one direction, in two parts, since the candidate's input may depend on the reset gate."""

    def __init__(self, matrix: Tensor, pack: Callable[[Tensor], Any] = lambda part: part) -> None:
        self.shape, self.nbytes, split = matrix.shape, matrix.nbytes, len(matrix) // 3 * 2
        self.gates, self.candidate = pack(matrix[:split]), pack(matrix[split:])


def _pack_gru_matrices(weights: Tensor, node: Node) -> ByDirection:
    return ByDirection(_GruMatrices(each, packed_for_linear) for each in _matrices(weights))


class _GruBias:
    """The bias of one direction. With `linear_before_reset`, the candidate's recurrent part stays apart."""

    def __init__(self, halves: Tensor, linear_before_reset: int) -> None:
        self.projected, recurrent = halves.to(wide_dtype(halves.dtype)).clone().unbind(0)
        self.shape, self.nbytes = recurrent.shape, 2 * recurrent.nbytes
        split = len(recurrent) // 3 * 2 if linear_before_reset else len(recurrent)
        self.projected[:split].add_(recurrent[:split])
        self.candidate = recurrent[split:] if linear_before_reset else None


def _gru_biases(bias: Tensor, linear_before_reset: int) -> ByDirection:
    return ByDirection(_GruBias(each, linear_before_reset) for each in _bias_halves(bias).unbind(0))


def _pack_gru_biases(bias: Tensor, node: Node) -> ByDirection:
    return _gru_biases(bias, node.get("linear_before_reset"))


@functools.lru_cache(maxsize=256)
def _gru_formulas(clip: float | None, is_float64: bool, *activations: Any) -> _Formulas:
    formulas: _Formulas = []
    for f, g in activation_texts(*activations):
        reset, update = gate(f, "xr + hr", clip), gate(f, "xz + hz", clip)
        blend = f"(1 - {update}) * {gate(g, 'xn + hn', clip)} + {update} * h"
        formulas.append(
            (compiled(f"{reset} * v", "xr hr v", is_float64), compiled(blend, "xz hz xn hn h", is_float64))
        )
    return formulas


@op(
    "GRU", since=7, kernel="linear", shape=recurrent_shapes, check=_check_activations,
    prepack={1: _pack, 2: _pack_gru_matrices, 3: _pack_gru_biases},
)  # fmt: skip
def gru(
    x: Tensor, w: Any, r: Any, b: Any = None, sequence_lens: Tensor | None = None,
    initial_h: Tensor | None = None, *, activation_alpha: Numbers = None, activation_beta: Numbers = None,
    activations: Names = None, clip: float | None = None, direction: Direction = "forward",
    hidden_size: int | None = None, layout: Literal[0, 1] = 0, linear_before_reset: int = 0,
) -> tuple[Tensor, ...]:  # fmt: skip
    r = [_GruMatrices(each) for each in _matrices(r)] if isinstance(r, Tensor) else r
    b = _gru_biases(b, linear_before_reset) if isinstance(b, Tensor) else b
    w, r, b, hidden = _checked_weights(w, r, b, 3, hidden_size, direction)
    wide = wide_dtype(x.dtype)
    formulas = _gru_formulas(
        clip, wide is tl.float64, activations, activation_alpha, activation_beta, _DEFAULTS["GRU"], direction
    )

    def cell(index: int, projected: Tensor, state: State, dtype: tl.dtype) -> State:
        (reset, blend), (h,), matrices = formulas[index], state, r[index]
        xz, xr, xn = projected.chunk(3, 2)
        hz, hr = F.linear(h, matrices.gates, out_dtype=wide).chunk(2, 2)
        if linear_before_reset:
            hn = F.linear(h, matrices.candidate, b[index] and b[index].candidate, out_dtype=wide)
            hn = reset(xr, hr, hn, out_dtype=wide)
        else:
            hn = F.linear(reset(xr, hr, h, out_dtype=wide), matrices.candidate, out_dtype=wide)
        return (blend(xz, hz, xn, hn, h, out_dtype=dtype),)

    def project(index: int, x: Tensor) -> Tensor:
        return F.linear(x, w[index], b[index] and b[index].projected, out_dtype=wide)

    return recur(cell, project, x, (initial_h,), sequence_lens, hidden, direction, layout)


@functools.lru_cache(maxsize=256)
def _lstm_formulas(
    clip: float | None, input_forget: int, has_peepholes: bool, is_float64: bool, *activations: Any
) -> _Formulas:
    formulas: _Formulas = []
    for f, g, h in activation_texts(*activations):
        admit, emit, keep = (
            gate(f, f"{each} + p{each} * c" if has_peepholes else each, clip) for each in "iof"
        )
        memory = f"{f'(1 - {admit})' if input_forget else keep} * c + {admit} * {gate(g, 'g', clip)}"
        formulas.append(
            (
                compiled(memory, "i f g c" + " pi pf" * has_peepholes, is_float64),
                compiled(f"{emit} * {gate(h, 'c', None)}", "o c" + " po" * has_peepholes, is_float64),
            )
        )
    return formulas


@op(
    "LSTM", since=7, kernel="linear", shape=recurrent_shapes, check=_check_activations,
    prepack={1: _pack, 2: _pack, 3: bias_sums},
)  # fmt: skip
def lstm(
    x: Tensor, w: Any, r: Any, b: Any = None, sequence_lens: Tensor | None = None,
    initial_h: Tensor | None = None, initial_c: Tensor | None = None, p: Tensor | None = None, *,
    activation_alpha: Numbers = None, activation_beta: Numbers = None, activations: Names = None,
    clip: float | None = None, direction: Direction = "forward", hidden_size: int | None = None,
    input_forget: int = 0, layout: Literal[0, 1] = 0,
) -> tuple[Tensor, ...]:  # fmt: skip
    return run_lstm(
        F.linear, x, w, r, b, sequence_lens, initial_h, initial_c, p, activation_alpha, activation_beta,
        activations, clip, direction, hidden_size, input_forget, layout,
    )  # fmt: skip


def run_lstm(
    linear: Callable[..., Tensor], x: Tensor, w: Any, r: Any, b: Any = None,
    sequence_lens: Tensor | None = None, initial_h: Tensor | None = None, initial_c: Tensor | None = None,
    p: Tensor | None = None, activation_alpha: Numbers = None, activation_beta: Numbers = None,
    activations: Names = None, clip: float | None = None, direction: str = "forward",
    hidden_size: int | None = None, input_forget: int = 0, layout: int = 0,
) -> tuple[Tensor, ...]:  # fmt: skip
    """An LSTM whose products are `linear(x, weight, bias=None, *, residual=None, out_dtype)`.

    `w` and `r` are tensors, or hold for each direction a weight whose `shape` is [4 * hidden, features].
    """
    w, r, b, hidden = _checked_weights(w, r, b, 4, hidden_size, direction)
    if p is not None and p.shape != (len(w), 3 * hidden):
        raise ValueError(f"its peepholes must be {[len(w), 3 * hidden]}, not {list(p.shape)}")
    peepholes = None if p is None else [each.chunk(3) for each in p.unbind(0)]
    wide = wide_dtype(x.dtype)
    formulas = _lstm_formulas(
        clip, input_forget, p is not None, wide is tl.float64, activations, activation_alpha, activation_beta,
        _DEFAULTS["LSTM"], direction,
    )  # fmt: skip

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

    return recur(cell, project, x, (initial_h, initial_c), sequence_lens, hidden, direction, layout)
