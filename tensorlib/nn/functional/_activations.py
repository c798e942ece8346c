"""Activations. Each is one native call; the NumPy form beside it serves float64."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tensorlib._core import dispatch
from tensorlib._core.arrays import Array
from tensorlib._core.elementwise import Elementwise, Operand
from tensorlib._core.gates import gated, logistic
from tensorlib._core.layout import wrap_dim
from tensorlib._core.scalars import fill_value
from tensorlib._core.tensor import Tensor, layout_in
from tensorlib.nn.functional._checks import floating_layout, refuse_training
from tensorlib.ops import unary
from tensorlib.ops.formula import Formula
from tensorlib.ops.selection import clamp

__all__ = [
    "alpha_dropout", "celu", "dropout", "dropout1d", "dropout2d", "dropout3d", "elu", "elu_", "glu",
    "hardshrink", "hardsigmoid", "hardswish", "hardtanh", "hardtanh_", "leaky_relu", "leaky_relu_",
    "logsigmoid", "mish", "prelu", "relu", "relu6", "relu_", "selu", "silu", "softplus",
    "softshrink", "softsign", "tanhshrink", "threshold",
]  # fmt: skip

_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772, 1.0507009873554805


def _composed(name: str, text: str, inputs: str, fallback: Callable[..., Any]) -> Elementwise:
    dispatch.register(name)
    operation = Elementwise(Formula(text, *inputs.split())._program, fallback)
    operation.name = name
    return operation


def _ramp(x: Array) -> Array:
    return np.clip(x + 3, 0, 6) / 6


_SILU = Elementwise("silu", lambda x: gated(x, logistic(x)))
_MISH = Elementwise("mish", lambda x: gated(x, np.tanh(np.logaddexp(x, 0))))
_HARDSIGMOID = Elementwise("hardsigmoid", _ramp)
_HARDSWISH = Elementwise("hardswish", lambda x: gated(x, _ramp(x)))
_LOGSIGMOID = Elementwise("logsigmoid", lambda x: -np.logaddexp(-x, 0))
_LEAKY_RELU = Elementwise("leaky_relu", lambda x, slope: np.where(x < 0, x * slope, x))
_SOFTPLUS = Elementwise("softplus", lambda x: np.logaddexp(x, 0))
_SCALED_SOFTPLUS = _composed(
    "softplus",
    "where(x * beta > limit, x, softplus(x * beta) / beta)",
    "x beta limit",
    lambda x, beta, limit: np.where(x * beta > limit, x, np.logaddexp(x * beta, 0) / beta),
)
_HARDTANH = _composed("hardtanh", "clamp(x, low, high)", "x low high", np.clip)
# exp(x) - 1 = tanh(x / 2) * (exp(x) + 1), which is vectorized and does not cancel near zero.
_ELU = _composed(
    "elu",
    "y = x * rate; where(x > 0, x * scale, tanh(y * 0.5) * (exp(y) + 1) * alpha)",
    "x alpha scale rate",
    lambda x, alpha, scale, rate: np.where(x > 0, x * scale, np.expm1(x * rate) * alpha),
)
_GLU = _composed("glu", "a * sigmoid(b)", "a b", lambda a, b: a * logistic(b))
_HARDSHRINK = _composed(
    "hardshrink", "where(abs(x) <= limit, 0, x)", "x limit", lambda x, limit: np.where(abs(x) <= limit, 0, x)
)
_SOFTSHRINK = _composed(
    "softshrink", "x - clamp(x, -limit, limit)", "x limit", lambda x, limit: x - np.clip(x, -limit, limit)
)
_SOFTSIGN = _composed(
    "softsign",
    "where(isinf(x), sign(x), x / (1 + abs(x)))",
    "x",
    lambda x: np.where(np.isinf(x), np.sign(x), x / (1 + abs(x))),
)
# The difference cancels near zero, where Lambert's continued fraction takes over.
_TANHSHRINK = _composed(
    "tanhshrink",
    "s = x * x; t = s / (3 + s / (5 + s / (7 + s / (9 + s / (11 + s / 13)))));"
    "where(s < 2, x * t / (1 + t), x - tanh(x))",
    "x",
    lambda x: x - np.tanh(x),
)
_THRESHOLD = _composed(
    "threshold",
    "where(x <= limit, value, x)",
    "x limit value",
    lambda x, limit, value: np.where(x <= limit, value, x),
)
dispatch.register("celu", "prelu", "relu6", "selu")


def _activate(operation: Elementwise, input: Tensor, *parameters: Operand, inplace: bool = False) -> Tensor:
    floating_layout(operation.name, input)
    out = input if inplace else None
    if not parameters:
        return operation.unary(input, out)
    if len(parameters) == 1:
        return operation.binary(input, parameters[0], out)
    return operation(input, *parameters, out=out)


def _like_input(operation: str, input: Tensor, *numbers: float) -> list[Operand]:
    """Parameters that leave an integer input's dtype as it is. They have to fit that dtype."""
    element = layout_in(operation, input).dtype
    return [each if element.is_floating_point else fill_value(operation, each, element) for each in numbers]


def relu(input: Tensor, inplace: bool = False) -> Tensor:
    """`max(x, 0)`. NaN stays NaN."""
    return unary.relu(input, out=input if inplace else None)


def relu_(input: Tensor) -> Tensor:
    """`relu` in place."""
    return relu(input, True)


def hardtanh(input: Tensor, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False) -> Tensor:
    """Clamp between `min_val` and `max_val`."""
    if min_val > max_val:
        raise ValueError(f"hardtanh: min_val {min_val} is greater than max_val {max_val}")
    element = layout_in("hardtanh", input).dtype
    if element.is_floating_point:
        return clamp(input, min_val, max_val, out=input if inplace else None)
    if not element.is_signed and min_val < 0:
        raise RuntimeError(f"hardtanh: {input.dtype} cannot hold the limit {min_val}")
    limits = _like_input("hardtanh", input, min_val, max_val)
    return _HARDTANH(input, *limits, out=input if inplace else None)


def hardtanh_(input: Tensor, min_val: float = -1.0, max_val: float = 1.0) -> Tensor:
    """`hardtanh` in place."""
    return hardtanh(input, min_val, max_val, True)


def relu6(input: Tensor, inplace: bool = False) -> Tensor:
    """Clamp between 0 and 6."""
    return hardtanh(input, 0, 6, inplace)


def threshold(input: Tensor, threshold: float, value: float, inplace: bool = False) -> Tensor:
    """`value` wherever the input is at most `threshold`."""
    parameters = _like_input("threshold", input, threshold, value)
    return _THRESHOLD(input, *parameters, out=input if inplace else None)


def leaky_relu(input: Tensor, negative_slope: float = 0.01, inplace: bool = False) -> Tensor:
    """Multiply negative values by `negative_slope`."""
    return _activate(_LEAKY_RELU, input, negative_slope, inplace=inplace)


def leaky_relu_(input: Tensor, negative_slope: float = 0.01) -> Tensor:
    """`leaky_relu` in place."""
    return leaky_relu(input, negative_slope, True)


def prelu(input: Tensor, weight: Tensor) -> Tensor:
    """`leaky_relu` with a tensor of one slope, or of one for each channel."""
    layout, slopes = floating_layout("prelu", input), layout_in("prelu", weight)
    channels = layout.shape[1] if len(layout.shape) > 1 else 1
    if len(slopes.shape) > 1 or slopes.numel not in (1, channels):
        raise RuntimeError(f"prelu: {slopes} is neither one slope nor one for each channel of {layout}")
    shape = () if slopes.numel == 1 else (channels, *[1] * (len(layout.shape) - 2))
    return _LEAKY_RELU.binary(input, weight.reshape(shape))


def elu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """`x` if it is positive, else `alpha * (exp(x) - 1)`."""
    return _activate(_ELU, input, alpha, 1.0, 1.0, inplace=inplace)


def elu_(input: Tensor, alpha: float = 1.0) -> Tensor:
    """`elu` in place."""
    return elu(input, alpha, True)


def selu(input: Tensor, inplace: bool = False) -> Tensor:
    """`elu`, scaled to keep a mean of 0 and a variance of 1."""
    return _activate(_ELU, input, _SELU_ALPHA * _SELU_SCALE, _SELU_SCALE, 1.0, inplace=inplace)


def celu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """`x` if it is positive, else `alpha * (exp(x / alpha) - 1)`."""
    if alpha == 0:
        raise RuntimeError("celu: alpha cannot be 0")
    return _activate(_ELU, input, alpha, 1.0, 1 / alpha, inplace=inplace)


def silu(input: Tensor, inplace: bool = False) -> Tensor:
    """`x * sigmoid(x)`."""
    return _activate(_SILU, input, inplace=inplace)


def mish(input: Tensor, inplace: bool = False) -> Tensor:
    """`x * tanh(softplus(x))`."""
    return _activate(_MISH, input, inplace=inplace)


def hardsigmoid(input: Tensor, inplace: bool = False) -> Tensor:
    """`clamp(x + 3, 0, 6) / 6`."""
    return _activate(_HARDSIGMOID, input, inplace=inplace)


def hardswish(input: Tensor, inplace: bool = False) -> Tensor:
    """`x * hardsigmoid(x)`."""
    return _activate(_HARDSWISH, input, inplace=inplace)


def logsigmoid(input: Tensor) -> Tensor:
    """`log(sigmoid(x))`."""
    return _activate(_LOGSIGMOID, input)


def softplus(input: Tensor, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    """`log(1 + exp(beta * x)) / beta`, or `x` where `beta * x` is above `threshold`."""
    if beta == 1 and threshold >= 20:  # from 20 on, the function is x to float32 precision
        return _activate(_SOFTPLUS, input)
    return _activate(_SCALED_SOFTPLUS, input, beta, threshold)


def softsign(input: Tensor) -> Tensor:
    """`x / (1 + abs(x))`."""
    return _activate(_SOFTSIGN, input)


def tanhshrink(input: Tensor) -> Tensor:
    """`x - tanh(x)`."""
    return _activate(_TANHSHRINK, input)


def hardshrink(input: Tensor, lambd: float = 0.5) -> Tensor:
    """Zero the values within `lambd` of zero."""
    return _activate(_HARDSHRINK, input, lambd)


def softshrink(input: Tensor, lambd: float = 0.5) -> Tensor:
    """Move each value towards zero by at most `lambd`."""
    if lambd < 0:
        raise RuntimeError(f"softshrink: lambd cannot be negative, got {lambd}")
    return _activate(_SOFTSHRINK, input, lambd)


def glu(input: Tensor, dim: int = -1) -> Tensor:
    """The first half along `dim`, times the sigmoid of the second."""
    layout = floating_layout("glu", input)
    if not layout.shape or layout.shape[wrap_dim("glu", dim, len(layout.shape))] % 2:
        raise RuntimeError(f"glu: dimension {dim} of {layout} cannot be halved")
    half = layout.shape[dim] // 2
    return _GLU.binary(input.narrow(dim, 0, half), input.narrow(dim, half, half))


def dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """The input itself. Dropping anything, which only training does, is refused."""
    layout_in("dropout", input)
    if not 0 <= p <= 1:
        raise ValueError(f"dropout: the probability must be between 0 and 1, not {p}")
    if training and p:
        raise refuse_training("dropout")
    return input


def alpha_dropout(input: Tensor, p: float = 0.5, training: bool = False, inplace: bool = False) -> Tensor:
    """The input itself, as with `dropout`."""
    return dropout(input, p, training)


dropout1d = dropout2d = dropout3d = dropout
