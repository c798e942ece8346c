"""Activations that have parameters, and gated ones."""

from __future__ import annotations

import math
from typing import Literal

import tensorlib as tl
from onnx_frontend._building.builder import Builder
from onnx_frontend._graph.ir import Node, Value
from onnx_frontend._graph.operator import INTERNAL, expansion, op
from onnx_frontend.ops._formulas import Step
from onnx_frontend.ops._rules import broadcast_shape, same_shape
from tensorlib import Tensor

F = tl.nn.functional


def _step(template: str, parameters: str) -> Step:
    """The Step for a formula of one input, with its attributes as further operands."""
    text = template.format("x", **{name: name for name in parameters.split()})
    return Step(text, f"x {parameters}")


def _expm1(argument: str) -> str:
    """Unlike the native expm1, this is vectorized. It does not cancel near zero."""
    return f"(tanh({argument} * 0.5) * (exp({argument}) + 1))"


_ELU_TEXT = f"where({{0}} > 0, {{0}}, {_expm1('{0}')} * {{alpha}})"
_CELU_TEXT = f"where({{0}} > 0, {{0}}, {_expm1('({0} / {alpha})')} * {{alpha}})"
_SELU_TEXT = f"({_ELU_TEXT} * {{gamma}})"
_HARD_SIGMOID_TEXT = "clamp({0} * {alpha} + {beta}, 0, 1)"
_THRESHOLDED_TEXT = "where({0} > {alpha}, {0}, 0)"
_SHRINK_TEXT = "where({0} < -{lambd}, {0} + {bias}, where({0} > {lambd}, {0} - {bias}, 0))"
# At an infinity where the gate closes, the limit is zero.
_SWISH_TEXT = "where(sigmoid({0} * {alpha}) == 0, 0, {0} * sigmoid({0} * {alpha}))"

_SELU = _step(_SELU_TEXT, "alpha gamma")
_HARD_SIGMOID = _step(_HARD_SIGMOID_TEXT, "alpha beta")
_THRESHOLDED = _step(_THRESHOLDED_TEXT, "alpha")
_SHRINK = _step(_SHRINK_TEXT, "lambd bias")
_SWISH = _step(_SWISH_TEXT, "alpha")
_PRELU = Step("leaky_relu(x, slope)", "x slope")

op(
    "Softsign",
    kernel="softsign",
    shape=same_shape,
    formula="where(isinf({0}), sign({0}), {0} / (1 + abs({0})))",
)(F.softsign)


@op(
    "Gelu",
    kernel="gelu",
    shape=same_shape,
    formula=lambda node: "gelu_tanh({0})" if node.get("approximate") == "tanh" else "gelu({0})",
)
def gelu(x: Tensor, *, approximate: Literal["none", "tanh"] = "none") -> Tensor:
    return tl.gelu(x, approximate=approximate)


@op("LeakyRelu", kernel="leaky_relu", shape=same_shape, formula="leaky_relu({0}, {alpha})")
def leaky_relu(x: Tensor, *, alpha: float = 0.01) -> Tensor:
    return F.leaky_relu(x, alpha)


@op("Elu", kernel="elu", shape=same_shape, formula=_ELU_TEXT)
def elu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return F.elu(x, alpha)


def _check_celu(node: Node) -> None:
    if node.get("alpha") == 0:
        raise ValueError("alpha cannot be 0")


@op("Celu", kernel="celu", shape=same_shape, formula=_CELU_TEXT, check=_check_celu)
def celu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return F.celu(x, alpha)


@op("Selu", since=6, kernel="selu", shape=same_shape, formula=_SELU_TEXT)
def selu(x: Tensor, *, alpha: float = 1.6732631921768188, gamma: float = 1.0507010221481323) -> Tensor:
    return _SELU(x, alpha, gamma)


def _is_torch_ramp(alpha: float, beta: float) -> bool:
    """Whether these are 1/6, as a float32 attribute holds it, and 1/2."""
    return beta == 0.5 and math.isclose(alpha, 1 / 6, rel_tol=2**-24)


def _hard_sigmoid_formula(node: Node) -> str:
    alpha, beta = node.get("alpha"), node.get("beta")
    if _is_torch_ramp(alpha, beta):
        return "hardsigmoid({0})"
    return _HARD_SIGMOID_TEXT.format("{0}", alpha=alpha, beta=beta)


@op("HardSigmoid", kernel="hardsigmoid", shape=same_shape, formula=_hard_sigmoid_formula)
def hard_sigmoid(x: Tensor, *, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    return F.hardsigmoid(x) if _is_torch_ramp(alpha, beta) else _HARD_SIGMOID(x, alpha, beta)


@op("ThresholdedRelu", kernel="where", shape=same_shape, formula=_THRESHOLDED_TEXT)
def thresholded_relu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return _THRESHOLDED(x, alpha)


@op("Shrink", kernel="where", shape=same_shape, formula=_SHRINK_TEXT)
def shrink(input: Tensor, *, bias: float = 0.0, lambd: float = 0.5) -> Tensor:
    return _SHRINK(input, lambd, bias)


@op("PRelu", since=7, kernel="prelu", shape=broadcast_shape, formula="leaky_relu({0}, {1})")
def prelu(x: Tensor, slope: Tensor) -> Tensor:
    return _PRELU(x, slope)


op("Silu", domain=INTERNAL, kernel="silu", shape=same_shape, formula="silu({0})")(F.silu)


@op("ScaledSwish", domain=INTERNAL, kernel="sigmoid", shape=same_shape, formula=_SWISH_TEXT)
def scaled_swish(x: Tensor, *, alpha: float) -> Tensor:
    return _SWISH(x, alpha)


@expansion("Swish")
def swish(builder: Builder, x: Value, *, alpha: float = 1.0) -> Value:
    return builder.node("Silu", x) if alpha == 1 else builder.node("ScaledSwish", x, alpha=alpha)


_GATE_TEXTS = {"none": "gelu({0}) * {1}", "tanh": "gelu_tanh({0}) * {1}"}
_GELU_GATES = {name: tl.Formula(text.format("a", "b"), "a", "b") for name, text in _GATE_TEXTS.items()}
_SILU_GATE = tl.Formula("silu(a) * b", "a", "b")
_SWISH_GATE = tl.Formula(_SWISH_TEXT.format("a", alpha="alpha") + " * b", "a", "b", "alpha")


def _check_gate(a: Tensor, b: Tensor) -> None:
    if a.shape != b.shape:
        raise ValueError(
            f"the gate and the value must have one shape, not {list(a.shape)} and {list(b.shape)}"
        )


def _swiglu_formula(node: Node) -> str:
    alpha = node.get("alpha")
    return ("silu({0})" if alpha == 1 else _SWISH_TEXT.format("{0}", alpha=alpha)) + " * {1}"


@op("SwiGLU", kernel="silu", shape=broadcast_shape, formula=_swiglu_formula)
def swiglu(a: Tensor, b: Tensor, *, alpha: float = 1.0) -> Tensor:
    _check_gate(a, b)
    if a.dtype is tl.float64:
        return _SWISH(a, alpha) * b
    return _SILU_GATE(a, b) if alpha == 1 else _SWISH_GATE(a, b, alpha)


@op("GeGLU", kernel="gelu", shape=broadcast_shape, formula=lambda node: _GATE_TEXTS[node.get("approximate")])
def geglu(a: Tensor, b: Tensor, *, approximate: Literal["none", "tanh"] = "none") -> Tensor:
    _check_gate(a, b)
    return F.gelu(a, approximate=approximate) * b if a.dtype is tl.float64 else _GELU_GATES[approximate](a, b)
