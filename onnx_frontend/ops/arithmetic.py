"""Elementwise operators of several inputs."""

from __future__ import annotations

import functools
from typing import Literal

import tensorlib as tl
from onnx_frontend._building.builder import Builder
from onnx_frontend._graph.ir import MIXABLE, Node, Value
from onnx_frontend._graph.operator import INTERNAL, expansion, op
from onnx_frontend.ops._formulas import Step
from onnx_frontend.ops._rules import broadcast_shape
from tensorlib import Tensor

# Beyond this, a scalar exponent would turn even, and a negative base would lose its sign.
_LAST_ODD_IN_FLOAT32 = 2**24 - 1
_POWER = tl.Formula("x ** y", "x", "y")
_ADD = Step("x + y", "x y")
_LAST_TERM = Step("(x + y) / count", "x y count")
# A remainder of zero takes the divisor's sign too.
_MODULO_TEXT = "where(remainder({0}, {1}) == 0, 0 * sign({1}), remainder({0}, {1}))"
_MODULO = Step(_MODULO_TEXT.format("x", "y"), "x y")

op("Add", since=7, kernel="add", shape=broadcast_shape, formula="{0} + {1}")(tl.add)
op("Sub", since=7, kernel="sub", shape=broadcast_shape, formula="{0} - {1}")(tl.sub)
op("Mul", since=7, kernel="mul", shape=broadcast_shape, formula="{0} * {1}")(tl.mul)
op("Where", kernel="where", shape=broadcast_shape, formula="where({0}, {1}, {2})")(tl.where)


@op("Div", since=7, kernel="div", shape=broadcast_shape, formula="{0} / {1}")
def div(a: Tensor, b: Tensor) -> Tensor:
    return a / b if a.dtype.is_floating_point else tl.div(a, b, rounding_mode="trunc")


@op("Pow", since=7, kernel="pow", shape=broadcast_shape, formula="{0} ** {1}")
def power(base: Tensor, exponent: Tensor) -> Tensor:
    if base.dtype.is_floating_point and exponent.numel() == 1 and exponent.ndim <= base.ndim:
        number = exponent.item()
        if abs(number) <= _LAST_ODD_IN_FLOAT32:
            return tl.pow(base, number)  # squares and roots then have kernels of their own
    if base.dtype is not exponent.dtype:
        if base.dtype in MIXABLE and exponent.dtype in MIXABLE:
            return _POWER(base, exponent, out_dtype=base.dtype)
        both_integers = not (base.dtype.is_floating_point or exponent.dtype.is_floating_point)
        wide = tl.int64 if both_integers else tl.float64
        return tl.pow(base.to(wide), exponent.to(wide)).to(base.dtype)
    return tl.pow(base, exponent)


def _nested(function: str, node: Node) -> str:
    return functools.reduce(lambda text, i: f"{function}({text}, {{{i}}})", range(1, len(node.inputs)), "{0}")


@op("Max", kernel="maximum", shape=broadcast_shape, formula=functools.partial(_nested, "maximum"))
def maximum(*inputs: Tensor) -> Tensor:
    return functools.reduce(tl.maximum, inputs)


@op("Min", kernel="minimum", shape=broadcast_shape, formula=functools.partial(_nested, "minimum"))
def minimum(*inputs: Tensor) -> Tensor:
    return functools.reduce(tl.minimum, inputs)


@op(
    "Mod",
    kernel=("fmod", "remainder"),
    shape=broadcast_shape,
    formula=lambda node: "fmod({0}, {1})" if node.get("fmod") else _MODULO_TEXT,
)
def modulo(a: Tensor, b: Tensor, *, fmod: Literal[0, 1] = 0) -> Tensor:
    if fmod:
        return tl.fmod(a, b)
    return _MODULO(a, b) if a.dtype.is_floating_point else tl.remainder(a, b)


def _total_formula(node: Node) -> str:
    terms = " + ".join(f"{{{i}}}" for i in range(len(node.inputs)))
    return f"({terms})" if node.get("divisor") == 1 else f"(({terms}) / {node.get('divisor')})"


@op("Total", domain=INTERNAL, kernel="add", shape=broadcast_shape, formula=_total_formula)
def total(*inputs: Tensor, divisor: int) -> Tensor:
    """The sum of two or more inputs over `divisor`, rounded once."""
    partial = inputs[0]
    for term in inputs[1:-1]:
        partial = _ADD(partial, term, out_dtype=tl.float32)
    return _LAST_TERM(partial, inputs[-1], divisor, out_dtype=inputs[0].dtype)


@expansion("Sum")
def expand_sum(builder: Builder, first: Value, *others: Value) -> Value:
    if len(others) == 1:
        return builder.node("Add", first, *others)
    return builder.node("Total", first, *others, divisor=1) if others else first


@expansion("Mean")
def expand_mean(builder: Builder, first: Value, *others: Value) -> Value:
    return builder.node("Total", first, *others, divisor=1 + len(others)) if others else first
