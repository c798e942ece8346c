"""What RNN, GRU and LSTM share: weights by direction, activations, and the loop over time."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, Literal

import tensorlib as tl
from onnx_frontend._errors import quoted
from tensorlib import Tensor

F = tl.nn.functional

Direction = Literal["forward", "reverse", "bidirectional"]
State = tuple[Tensor, ...]  # the hidden state first; each is [1, batch, hidden]
# (direction, one step's projected input, the state, the new hidden state's dtype) -> the new state
Cell = Callable[[int, Tensor, State, tl.dtype], State]

# The text of each activation, and the defaults of the alpha and beta that it consumes.
_ACTIVATIONS: dict[str, tuple[str, tuple[float, ...]]] = {
    "relu": ("relu({x})", ()),
    "tanh": ("tanh({x})", ()),
    "sigmoid": ("sigmoid({x})", ()),
    "softsign": ("({x} / (1 + abs({x})))", ()),
    "softplus": ("softplus({x})", ()),
    "affine": ("({x} * {0} + {1})", (1.0, 0.0)),
    "leakyrelu": ("leaky_relu({x}, {0})", (0.01,)),
    "thresholdedrelu": ("where({x} > {0}, {x}, 0)", (1.0,)),
    "scaledtanh": ("({0} * tanh({1} * {x}))", (1.0, 1.0)),
    "hardsigmoid": ("clamp({x} * {0} + {1}, 0, 1)", (0.2, 0.5)),
    "elu": ("where({x} > 0, {x}, {0} * expm1({x}))", (1.0,)),
}
_IN_FLOAT64 = {
    "relu": tl.relu, "tanh": tl.tanh, "sigmoid": tl.sigmoid, "abs": tl.abs, "leaky_relu": F.leaky_relu,
    "softplus": functools.partial(F.softplus, threshold=40), "where": tl.where, "clamp": tl.clamp,
    "expm1": tl.expm1, "inf": float("inf"), "nan": float("nan"),
}  # fmt: skip


class ByDirection(tuple[Any, ...]):
    """What was made of a weight for each direction."""

    @property
    def nbytes(self) -> int:
        return sum(each.nbytes for each in self)


def activation_texts(
    names: Sequence[str] | None, alphas: Sequence[float] | None, betas: Sequence[float] | None,
    defaults: tuple[str, ...], direction: str,
) -> list[list[str]]:  # fmt: skip
    """For each direction, the activations as formula texts with `{x}` for the argument."""
    count, directions = len(defaults), 1 + (direction == "bidirectional")
    names = names or defaults * directions
    if len(names) not in (count * directions, 2 * count):  # RNN's default lists both directions
        raise ValueError(f"it needs {count * directions} activations, not {len(names)}")
    given, texts = (iter(alphas or ()), iter(betas or ())), []
    for name in names:
        if name.lower() not in _ACTIVATIONS:
            raise ValueError(f"there is no activation {quoted(name)}")
        text, fallbacks = _ACTIVATIONS[name.lower()]
        texts.append(text.format(*map(float, map(next, given, fallbacks)), x="{x}"))
    return [texts[i * count : (i + 1) * count] for i in range(directions)]


def gate(activation: str, argument: str, clip: float | None) -> str:
    if clip is None:
        return activation.format(x=f"({argument})")
    if not clip > 0:
        raise ValueError(f"clip must be positive, not {clip}")
    return activation.format(x=f"clamp({argument}, {-float(clip)}, {float(clip)})")


def compiled(text: str, inputs: str, is_float64: bool) -> Callable[..., Tensor]:
    """A Formula or, for float64, the same text as eager calls. Only numbers in it come from the model."""
    if not is_float64:
        return tl.Formula(text, *inputs.split())
    function: Callable[..., Tensor] = eval(
        f"lambda {', '.join(inputs.split())}, out_dtype: {text}", _IN_FLOAT64
    )
    return function


def _active_steps(lengths: Tensor | None, steps: int, batch: int) -> Tensor | None:
    """[steps, batch, 1], or None if every sequence is of full length."""
    if lengths is None:
        return None
    listed = lengths.tolist() if lengths.shape == (batch,) else None
    if listed is None or not all(0 <= length <= steps for length in listed):
        raise ValueError(f"sequence_lens must be {batch} lengths from 0 to {steps}")
    if all(length == steps for length in listed):
        return None
    return (tl.arange(steps).unsqueeze(1) < lengths).unsqueeze(2)


def _one_direction(
    cell: Cell, index: int, projected: Tensor, state: State, active: Tensor | None, is_reverse: bool,
    dtype: tl.dtype,
) -> State:  # fmt: skip
    """All hidden states as [steps, batch, hidden], and then the last state."""
    steps = projected.shape[0]
    if steps == 1 and active is None:
        hidden, *others = cell(index, projected, state, dtype)
        return hidden, hidden, *[each.to(dtype) for each in others]
    outputs = tl.empty((steps, *state[0].shape[1:]), dtype=dtype)
    for step in reversed(range(steps)) if is_reverse else range(steps):
        new = cell(index, projected.narrow(0, step, 1), state, projected.dtype)
        outputs.narrow(0, step, 1).copy_(new[0])
        if active is not None:
            new = tuple(tl.where(active[step], now, before) for now, before in zip(new, state, strict=True))
        state = new
    if active is not None:  # as in ONNX Runtime, an empty sequence ends in zeros
        outputs, state = tl.where(active, outputs, 0), tuple(tl.where(active[0], each, 0) for each in state)
    return outputs, *[each.to(dtype) for each in state]


def recur(
    cell: Cell, project: Callable[[int, Tensor], Tensor], x: Tensor, initial: Sequence[Tensor | None],
    lengths: Tensor | None, hidden: int, direction: str, layout: int,
) -> State:  # fmt: skip
    """Y and the final states. `project(direction, x)` gives the input's share of the gates for all steps."""
    if x.ndim != 3:
        raise ValueError(f"its input must have three dimensions, not a shape of {list(x.shape)}")
    if layout:
        initial = [each if each is None else each.transpose(0, 1) for each in initial]
        y, *finals = recur(cell, project, x.transpose(0, 1), initial, lengths, hidden, direction, 0)
        return y.permute(2, 0, 1, 3), *[each.transpose(0, 1) for each in finals]
    (steps, batch, _), dtype = x.shape, x.dtype
    shape = (1 + (direction == "bidirectional"), batch, hidden)
    state = tuple([tl.zeros(shape, dtype=dtype) if each is None else each for each in initial])
    for each in state:
        if each.shape != shape:
            raise ValueError(f"an initial state must be {list(shape)}, not {list(each.shape)}")
    active = _active_steps(lengths, steps, batch)
    if shape[0] == 1:
        y, *finals = _one_direction(cell, 0, project(0, x), state, active, direction == "reverse", dtype)
        return y.unsqueeze(1), *finals
    both = [
        _one_direction(
            cell, i, project(i, x), tuple(each[i : i + 1] for each in state), active, i == 1, dtype
        )
        for i in range(2)
    ]
    outputs, *pairs = zip(*both, strict=True)
    return tl.stack(outputs, 1), *[tl.cat(pair) for pair in pairs]
