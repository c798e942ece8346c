"""The activations of a recurrent operator, as formulas."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import NamedTuple

import tensorlib as tl
from onnx_frontend._graph.errors import quoted
from onnx_frontend._graph.ir import Node
from onnx_frontend.ops.recurrent._loop import direction_count
from tensorlib import Tensor

F = tl.nn.functional
Names = tuple[str, ...] | None
Numbers = tuple[float, ...] | None
Formulas = list[tuple[Callable[..., Tensor], ...]]  # for each direction

_DEFAULTS = {"RNN": ("Tanh",), "GRU": ("Sigmoid", "Tanh"), "LSTM": ("Sigmoid", "Tanh", "Tanh")}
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
    "relu": tl.relu,
    "tanh": tl.tanh,
    "sigmoid": tl.sigmoid,
    "abs": tl.abs,
    "leaky_relu": F.leaky_relu,
    "softplus": functools.partial(F.softplus, threshold=40),
    "where": tl.where,
    "clamp": tl.clamp,
    "expm1": tl.expm1,
    "inf": float("inf"),
    "nan": float("nan"),
}


class Activations(NamedTuple):
    """What a node's attributes say about its gates."""

    kind: str  # RNN, GRU or LSTM
    direction: str
    names: Names
    alphas: Numbers
    betas: Numbers
    clip: float | None

    def texts(self) -> list[list[str]]:
        """For each direction, formula texts with `{x}` for the argument."""
        defaults, directions = _DEFAULTS[self.kind], direction_count(self.direction)
        count, names = len(defaults), self.names or defaults * directions
        if len(names) not in (count * directions, 2 * count):  # RNN's default lists both directions
            raise ValueError(f"it needs {count * directions} activations, not {len(names)}")
        unused = iter(self.alphas or ()), iter(self.betas or ())
        texts = []
        for name in names:
            if name.lower() not in _ACTIVATIONS:
                raise ValueError(f"there is no activation {quoted(name)}")
            text, fallbacks = _ACTIVATIONS[name.lower()]
            numbers = [float(next(given, each)) for given, each in zip(unused, fallbacks, strict=False)]
            texts.append(text.format(*numbers, x="{x}"))
        return [texts[i * count : (i + 1) * count] for i in range(directions)]

    def are_usual(self) -> bool:
        """Whether they are the sigmoids and tanh that `recurrent_scan` has."""
        usual = _DEFAULTS[self.kind]
        return self.clip is None and self.names in (None, usual, usual * 2)

    def gate(self, activation: str, argument: str) -> str:
        """One of the texts, applied to a clipped argument."""
        if self.clip is None:
            return activation.format(x=f"({argument})")
        return activation.format(x=f"clamp({argument}, {-float(self.clip)}, {float(self.clip)})")


def check_activations(kind: str, node: Node) -> None:
    given = map(node.get, ("direction", "activations", "activation_alpha", "activation_beta", "clip"))
    gates = Activations(kind, *given)
    gates.texts()
    if gates.clip is not None and not gates.clip > 0:
        raise ValueError(f"clip must be positive, not {gates.clip}")


def compiled(text: str, inputs: str, is_float64: bool) -> Callable[..., Tensor]:
    """A Formula or, for float64, the same text as eager calls. Only numbers in it come from the model."""
    if not is_float64:
        return tl.Formula(text, *inputs.split())
    parameters = ", ".join(inputs.split())
    function: Callable[..., Tensor] = eval(f"lambda {parameters}, out_dtype: {text}", _IN_FLOAT64)
    return function
