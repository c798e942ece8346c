"""Elementwise operators of one input."""

from __future__ import annotations

import math
from collections.abc import Callable

import tensorlib as tl
from onnx_frontend._graph.ir import Node
from onnx_frontend._graph.operator import Number, op
from onnx_frontend.ops._formulas import Step
from onnx_frontend.ops._rules import same_shape
from tensorlib import Tensor

F = tl.nn.functional


def unary(name: str, function: Callable[..., Tensor]) -> None:
    """An operator that is the native function of the same name."""
    op(name, kernel=function.__name__, shape=same_shape, formula=f"{function.__name__}({{0}})")(function)


unary("Abs", tl.abs)
unary("Acos", tl.acos)
unary("Acosh", tl.acosh)
unary("Asin", tl.asin)
unary("Asinh", tl.asinh)
unary("Atan", tl.atan)
unary("Atanh", tl.atanh)
unary("Ceil", tl.ceil)
unary("Cos", tl.cos)
unary("Cosh", tl.cosh)
unary("Exp", tl.exp)
unary("Expm1", tl.expm1)
unary("Floor", tl.floor)
unary("Log", tl.log)
unary("Log1p", tl.log1p)
unary("Neg", tl.neg)
unary("Reciprocal", tl.reciprocal)
unary("Relu", tl.relu)
unary("Round", tl.round)
unary("Sigmoid", tl.sigmoid)
unary("Sin", tl.sin)
unary("Sinh", tl.sinh)
unary("Sqrt", tl.sqrt)
unary("Tan", tl.tan)
unary("Tanh", tl.tanh)
unary("HardSwish", F.hardswish)
unary("Mish", F.mish)


@op("Erf", kernel="erf", shape=same_shape, formula="erf({0})")
def erf(x: Tensor) -> Tensor:
    """Before opset 13 it also takes integers."""
    return tl.erf(x) if x.dtype.is_floating_point else tl.erf(x.double()).to(x.dtype)


@op("Softplus", kernel="softplus", shape=same_shape, formula="softplus({0})")
def softplus(x: Tensor) -> Tensor:
    return F.softplus(x, threshold=40)  # from there on it is x, even in float64


_SIGN_TEXT = "where({0} != {0}, {0}, sign({0}))"
_SIGN = Step(_SIGN_TEXT.format("x"), "x")


@op("Sign", kernel="sign", shape=same_shape, formula=_SIGN_TEXT)
def sign(x: Tensor) -> Tensor:
    """Unlike PyTorch's, it keeps a NaN."""
    return _SIGN(x)


def clip_bounds(node: Node) -> tuple[float, float] | None:
    """The bounds, if they are known before the run."""
    low, high = node.get("min"), node.get("max")
    if len(node.operands) > 1 or node.leaves():
        return None
    return -math.inf if low is None else low, math.inf if high is None else high


def _clip_formula(node: Node) -> str | None:
    bounds = clip_bounds(node)
    return bounds and f"clamp({{0}}, {bounds[0]!r}, {bounds[1]!r})"


def _fill_bounds(node: Node) -> None:
    """A missing bound is the largest finite number. A half has none, as it may be computed in float32."""
    if node[0].dtype in (tl.float32, tl.float64):
        limits = tl.finfo(node[0].dtype)
        for name, default in ("min", limits.min), ("max", limits.max):
            if node.get(name) is None and not node.is_dynamic(name):
                node.attributes[name] = default


@op("Clip", kernel="clamp", shape=same_shape, formula=_clip_formula, check=_fill_bounds)
def clip(input: Tensor, min: Number | None = None, max: Number | None = None) -> Tensor:
    return input if min is None and max is None else tl.clamp(input, min, max)
