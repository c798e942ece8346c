"""Arithmetic on two or three operands, which broadcast and may be Python numbers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensorlib._core import dispatch
from tensorlib._core.arrays import Array
from tensorlib._core.dtypes import INTEGER, bool_, dtype, float32, scalar_dtype
from tensorlib._core.elementwise import (
    FLOAT_ONLY,
    NOT_BOOL,
    ColdElementwise,
    Elementwise,
    Operand,
    common_dtype,
)
from tensorlib._core.launching import Plan, launch
from tensorlib._core.layout import Layout, layout_cache
from tensorlib._core.methods import alias, method, method_and_in_place
from tensorlib._core.program import float_operand
from tensorlib._core.tensor import Tensor
from tensorlib.ops import unary
from tensorlib.ops.formula import composite

__all__ = [
    "add", "addcdiv", "addcmul", "arctan2", "atan2", "copysign", "div", "divide", "floor_divide", "fmax",
    "fmin", "fmod", "gcd", "hypot", "lcm", "lerp", "logaddexp", "maximum", "minimum", "mul", "multiply",
    "pow", "remainder", "rsub", "sub", "subtract", "true_divide", "xlogy",
]  # fmt: skip

dispatch.register("true_divide", "rsub")


def _dividing(name: str, function: Callable[[Array, Array], Array]) -> Callable[[Array, Array], Array]:
    def checked(a: Array, b: Array) -> Array:
        if b.dtype.kind != "f" and a.size and not b.all():
            raise RuntimeError(f"{name}: ZeroDivisionError: an integer was divided by zero")
        return function(a, b)

    return checked


def _truncated_quotient(a: Array, b: Array) -> Array:
    return np.trunc(a / b) if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


def _power(base: Array, exponent: Array) -> Array:
    if base.dtype.kind != "i":
        return np.power(base, exponent)
    # Under a negative exponent only 1 and -1 keep a whole part.
    inverse = exponent < 0
    return np.where(
        inverse & (np.abs(base) != 1), 0, np.power(base, np.where(inverse, exponent & 1, exponent))
    )


def _interpolated(a: Array, b: Array, weight: Array) -> Array:
    return np.where(np.abs(weight) < 0.5, a + weight * (b - a), b - (b - a) * (1 - weight))


class _Subtraction(Elementwise):
    def _dtypes(self, operands: Sequence[Layout | dtype]) -> tuple[dtype, dtype]:
        if any((each.dtype if isinstance(each, Layout) else each) is bool_ for each in operands):
            raise RuntimeError("sub: an operand is bool; invert a mask with ~, or convert it first")
        return super()._dtypes(operands)


ADD: Elementwise = Elementwise("add", np.add)
SUB: Elementwise = _Subtraction("sub", np.subtract)
MUL: Elementwise = Elementwise("mul", np.multiply)
DIV: Elementwise = Elementwise("div", np.divide, makes_float=True)
FLOOR_DIVIDE: Elementwise = ColdElementwise(
    "floor_divide", _dividing("floor_divide", np.floor_divide), kinds=NOT_BOOL
)
REMAINDER: Elementwise = Elementwise("remainder", _dividing("remainder", np.remainder), kinds=NOT_BOOL)
_fmod = Elementwise("fmod", _dividing("fmod", np.fmod), kinds=NOT_BOOL)
_truncating_div = Elementwise(
    composite("div", "trunc(a / b)", "a", "b"), _dividing("div", _truncated_quotient), kinds=NOT_BOOL
)
_DIVISIONS = {None: DIV, "trunc": _truncating_div, "floor": FLOOR_DIVIDE}
_scaled_add = Elementwise(composite("add", "a + s * b", "a", "b", "s"), lambda a, b, s: a + s * b)
_scaled_sub = _Subtraction(composite("sub", "a - s * b", "a", "b", "s"), lambda a, b, s: a - s * b)
_addcmul = Elementwise(
    composite("addcmul", "a + s * b * c", "a", "b", "c", "s"), lambda a, b, c, s: a + s * b * c
)
_addcdiv = Elementwise(
    composite("addcdiv", "a + s * b / c", "a", "b", "c", "s"),
    lambda a, b, c, s: a + s * b / c,
    kinds=FLOAT_ONLY,
)
_lerp = Elementwise(
    composite("lerp", "where(abs(w) < 0.5, a + w * (b - a), b - (b - a) * (1 - w))", "a", "b", "w"),
    _interpolated,
    kinds=FLOAT_ONLY,
)
_pow = Elementwise("pow", _power)
_atan2 = Elementwise("atan2", np.arctan2, makes_float=True)
_maximum = Elementwise("maximum", np.maximum)
_minimum = Elementwise("minimum", np.minimum)
_fmax = Elementwise(composite("fmax", "where(isnan(a), b, where(b > a, b, a))", "a", "b"), np.fmax)
_fmin = Elementwise(composite("fmin", "where(isnan(a), b, where(b < a, b, a))", "a", "b"), np.fmin)
_xlogy = Elementwise(
    composite("xlogy", "where((a == 0) * (b == b), 0, a * log(b))", "a", "b"),
    lambda a, b: np.where((a == 0) & (b == b), 0, a * np.log(b)),
    makes_float=True,
)
_copysign = ColdElementwise("copysign", np.copysign, makes_float=True)
_gcd = ColdElementwise("gcd", np.gcd, kinds=[INTEGER])
_lcm = ColdElementwise("lcm", np.lcm, kinds=[INTEGER])
_hypot = ColdElementwise("hypot", np.hypot, kinds=FLOAT_ONLY)
_logaddexp = ColdElementwise("logaddexp", np.logaddexp, kinds=FLOAT_ONLY)


def _power_by(text: str, exponent: int) -> Callable[..., Tensor]:
    return Elementwise(composite("pow", text, "x"), lambda x: np.power(x, exponent)).unary


_CHEAP_POWERS: dict[Any, Callable[..., Tensor]] = {
    1: _power_by("x", 1),
    2: unary.square,
    3: _power_by("x ** 3", 3),
    0.5: unary.sqrt,
    -0.5: unary.rsqrt,
    -1: unary.reciprocal,
    -2: _power_by("1 / x ** 2", -2),
}


@layout_cache
def _scaled_plan(operation: Elementwise, *layouts: Any) -> Plan | None:
    """The plan, if the operands are all floating-point tensors. None stands for any other operand."""
    are_floats = all(each and each.dtype.is_floating_point for each in layouts)
    return operation._quick_plan(*layouts, float32) if are_floats else None


def _scaled(operation: Elementwise, *operands: Operand, scale: float, out: Tensor | None) -> Tensor:
    if out is None and type(scale) in (int, float):
        layouts = [each._layout if isinstance(each, Tensor) else None for each in operands]
        if plan := _scaled_plan(operation, *layouts):
            return launch(plan, *operands, float_operand(float(scale)))
    common = common_dtype(operation.name, operands)
    if scalar_dtype(scale) is float32 and common._kind <= INTEGER:
        raise RuntimeError(f"{operation.name}: integer operands need an integer multiplier, not {scale}")
    if common is bool_:  # the multiplier does not promote the result
        scale = bool(scale)
    return operation(*operands, scale, out=out)


@method_and_in_place
def add(input: Operand, other: Operand, *, alpha: float = 1, out: Tensor | None = None) -> Tensor:
    """input + alpha * other."""
    if alpha == 1:
        return ADD.binary(input, other, out)
    return _scaled(_scaled_add, input, other, scale=alpha, out=out)


@method_and_in_place
def sub(input: Operand, other: Operand, *, alpha: float = 1, out: Tensor | None = None) -> Tensor:
    """input - alpha * other."""
    if alpha == 1:
        return SUB.binary(input, other, out)
    return _scaled(_scaled_sub, input, other, scale=alpha, out=out)


def rsub(input: Tensor, other: Operand, *, alpha: float = 1) -> Tensor:
    """other - alpha * input."""
    return sub(other, input, alpha=alpha)


@method_and_in_place
def div(
    input: Operand, other: Operand, *, rounding_mode: str | None = None, out: Tensor | None = None
) -> Tensor:
    """The true quotient, or a whole one with `rounding_mode` "trunc" or "floor"."""
    if rounding_mode not in _DIVISIONS:
        raise RuntimeError(f"div: rounding_mode must be None, 'trunc' or 'floor', not {rounding_mode!r}")
    return _DIVISIONS[rounding_mode].binary(input, other, out)


@method_and_in_place
def pow(input: Operand, exponent: Operand, *, out: Tensor | None = None) -> Tensor:
    """`input` to the power `exponent`."""
    if isinstance(input, Tensor) and (kind := scalar_dtype(exponent)):
        if input._layout.dtype.is_floating_point:
            if exponent in _CHEAP_POWERS and not kind.is_complex:
                return _CHEAP_POWERS[exponent](input, out=out)
        elif max(kind._kind, input.dtype._kind) <= INTEGER and exponent < 0:
            raise RuntimeError(f"pow: integers cannot be raised to the negative integer power {exponent}")
    return _pow.binary(input, exponent, out)


@method_and_in_place
def mul(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """The product."""
    return MUL.binary(input, other, out)


@method_and_in_place
def true_divide(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """The quotient, which is float32 for integers."""
    return DIV.binary(input, other, out)


@method_and_in_place
def floor_divide(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """The quotient, rounded down."""
    return FLOOR_DIVIDE.binary(input, other, out)


@method_and_in_place
def remainder(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """The remainder, with the sign of `other`."""
    return REMAINDER.binary(input, other, out)


@method_and_in_place
def fmod(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """The remainder, with the sign of `input`."""
    return _fmod.binary(input, other, out)


@method_and_in_place
def atan2(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """The angle of the point (x=other, y=input)."""
    return _atan2.binary(input, other, out)


@method
def maximum(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """The greater of the two, or NaN if either is."""
    return _maximum.binary(input, other, out)


@method
def minimum(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """The lesser of the two, or NaN if either is."""
    return _minimum.binary(input, other, out)


@method
def fmax(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """The greater of the two, ignoring a NaN."""
    return _fmax.binary(input, other, out)


@method
def fmin(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """The lesser of the two, ignoring a NaN."""
    return _fmin.binary(input, other, out)


@method_and_in_place
def xlogy(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """input * log(other), and 0 where `input` is 0."""
    return _xlogy.binary(input, other, out)


@method_and_in_place
def copysign(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """The magnitude of `input` with the sign of `other`."""
    return _copysign.binary(input, other, out)


@method_and_in_place
def hypot(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """sqrt(input² + other²), with no overflow on the way."""
    return _hypot.binary(input, other, out)


@method
def logaddexp(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """log(exp(input) + exp(other)), with no overflow on the way."""
    return _logaddexp.binary(input, other, out)


@method_and_in_place
def gcd(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """The greatest common divisor of integers."""
    return _gcd.binary(input, other, out)


@method_and_in_place
def lcm(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """The least common multiple of integers."""
    return _lcm.binary(input, other, out)


@method_and_in_place
def lerp(input: Tensor, end: Tensor, weight: Operand, *, out: Tensor | None = None) -> Tensor:
    """input + weight * (end - input), exact at both ends."""
    return _lerp(input, end, weight, out=out)


@method_and_in_place
def addcmul(
    input: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: float = 1, out: Tensor | None = None
) -> Tensor:
    """input + value * tensor1 * tensor2."""
    return _scaled(_addcmul, input, tensor1, tensor2, scale=value, out=out)


@method_and_in_place
def addcdiv(
    input: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: float = 1, out: Tensor | None = None
) -> Tensor:
    """input + value * tensor1 / tensor2."""
    return _scaled(_addcdiv, input, tensor1, tensor2, scale=value, out=out)


subtract = alias("subtract", sub)
multiply = alias("multiply", mul)
divide = alias("divide", div)
arctan2 = alias("arctan2", atan2)
