"""Elementwise operators of several inputs."""

from __future__ import annotations

import functools

import tensorlib as tl
from onnx_frontend._ir import Node
from onnx_frontend._operator import op
from onnx_frontend.ops._rules import broadcast_shape
from tensorlib import Tensor

op("Add", since=7, kernel="add", shape=broadcast_shape, formula="{0} + {1}")(tl.add)
op("Sub", since=7, kernel="sub", shape=broadcast_shape, formula="{0} - {1}")(tl.sub)
op("Mul", since=7, kernel="mul", shape=broadcast_shape, formula="{0} * {1}")(tl.mul)
op("Where", kernel="where", shape=broadcast_shape, formula="where({0}, {1}, {2})")(tl.where)


@op("Div", since=7, kernel="div", shape=broadcast_shape, formula="{0} / {1}")
def div(a: Tensor, b: Tensor) -> Tensor:
    return a / b if a.dtype.is_floating_point else tl.div(a, b, rounding_mode="trunc")


@op("Pow", since=7, kernel="pow", shape=broadcast_shape, formula="{0} ** {1}")
def power(base: Tensor, exponent: Tensor) -> Tensor:
    if base.dtype is not exponent.dtype:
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
