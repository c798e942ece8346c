"""Functions of one tensor. Those of a half are correctly rounded, and give their limits at the infinities."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tensorlib._core.arrays import Array
from tensorlib._core.elementwise import FLOAT_ONLY, NOT_BOOL, ColdElementwise, Elementwise
from tensorlib._core.gates import gated, logistic
from tensorlib._core.methods import alias, method, method_and_in_place
from tensorlib._core.scalars import rounded_number, value_range
from tensorlib._core.tensor import Tensor, layout_in
from tensorlib.ops.formula import composite

__all__ = [
    "abs", "absolute", "acos", "acosh", "arccos", "arccosh", "arcsin", "arcsinh", "arctan", "arctanh", "asin",
    "asinh", "atan", "atanh", "ceil", "cos", "cosh", "deg2rad", "erf", "erfc", "exp", "exp2", "expm1", "fix",
    "floor", "frac", "gelu", "log", "log10", "log1p", "log2", "logit", "nan_to_num", "neg", "negative",
    "positive", "rad2deg", "reciprocal", "relu", "round", "rsqrt", "sigmoid", "sign", "sin", "sinh", "sqrt",
    "square", "tan", "tanh", "trunc",
]  # fmt: skip


def _real(name: str, fallback: Callable[..., Any]) -> Callable[[Tensor, Tensor | None], Tensor]:
    """A native function that gives float32 for integers. `fallback` serves float64."""
    return Elementwise(name, fallback, makes_float=True).unary


def _rounding(name: str, fallback: Callable[..., Any]) -> Callable[[Tensor, Tensor | None], Tensor]:
    return Elementwise(name, lambda x: fallback(x) if x.dtype.kind == "f" else x.copy(), kinds=NOT_BOOL).unary


def _cold(name: str, function: Callable[..., Any]) -> Callable[[Tensor, Tensor | None], Tensor]:
    """A function with no native form, computed in float64 so that it too is rounded once."""
    return ColdElementwise(name, lambda x: function(x.astype(np.float64)), makes_float=True).unary


_erf_array, _erfc_array = (np.vectorize(each, otypes=[np.float64]) for each in (math.erf, math.erfc))


def _logit_array(x: Array, eps: Array | None = None) -> Array:
    x = x.astype(np.float64)
    if eps is not None:
        x = np.where(x < eps, eps, np.minimum(x, 1 - eps.astype(np.float64)))
    return np.log(x / (1 - x))


def _gelu_tanh_array(x: Array) -> Array:
    return gated(x, logistic(math.sqrt(8 / math.pi) * (x + 0.044715 * x**3)))


_abs = Elementwise("abs", np.abs, kinds=NOT_BOOL).unary
_neg = Elementwise("neg", np.negative, kinds=NOT_BOOL).unary
_sign = Elementwise("sign", lambda x: np.subtract(x > 0, x < 0, dtype=np.int8)).unary
_square = Elementwise("square", np.square).unary
_relu = Elementwise("relu", lambda x: np.maximum(x, 0), kinds=NOT_BOOL).unary
_floor = _rounding("floor", np.floor)
_ceil = _rounding("ceil", np.ceil)
_trunc = _rounding("trunc", np.trunc)
_frac = Elementwise(composite("frac", "x - trunc(x)", "x"), lambda x: x - np.trunc(x), kinds=FLOAT_ONLY).unary
_reciprocal = _real("reciprocal", np.reciprocal)
_sqrt = _real("sqrt", np.sqrt)
_rsqrt = _real("rsqrt", lambda x: 1 / np.sqrt(x))
_exp = _real("exp", np.exp)
_exp2 = _real("exp2", np.exp2)
_expm1 = _real("expm1", np.expm1)
_log = _real("log", np.log)
_log2 = _real("log2", np.log2)
_log10 = _real("log10", np.log10)
_log1p = _real("log1p", np.log1p)
_sin = _real("sin", np.sin)
_cos = _real("cos", np.cos)
_tan = _real("tan", np.tan)
_asin = _real("asin", np.arcsin)
_acos = _real("acos", np.arccos)
_atan = _real("atan", np.arctan)
_sinh = _real("sinh", np.sinh)
_cosh = _real("cosh", np.cosh)
_tanh = _real("tanh", np.tanh)
_asinh = _real("asinh", np.arcsinh)
_acosh = _real("acosh", np.arccosh)
_atanh = _real("atanh", np.arctanh)
_erf = _real("erf", _erf_array)
_erfc = _real("erfc", _erfc_array)
_sigmoid = _real("sigmoid", logistic)
_deg2rad = _cold("deg2rad", np.deg2rad)
_rad2deg = _cold("rad2deg", np.rad2deg)
_logit = ColdElementwise("logit", _logit_array, makes_float=True)
_round = _rounding("round", np.rint)
_round_to = ColdElementwise(
    "round_decimals", lambda x, n: np.round(x.astype(float), int(n)), kinds=FLOAT_ONLY
)
_GELUS = {
    "none": Elementwise("gelu", lambda x: gated(x, _erfc_array(-x / math.sqrt(2)) / 2), kinds=FLOAT_ONLY),
    "tanh": Elementwise("gelu_tanh", _gelu_tanh_array, kinds=FLOAT_ONLY),
}
_nan_to_num = Elementwise(
    composite(
        "nan_to_num", "where(isnan(x), a, where(x == inf, b, where(x == -inf, c, x)))", "x", "a", "b", "c"
    ),
    lambda x, nan, posinf, neginf: np.nan_to_num(x, nan=nan, posinf=posinf, neginf=neginf),
)


@method_and_in_place
def abs(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The absolute value."""
    return _abs(input, out)


@method_and_in_place
def neg(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The negative."""
    return _neg(input, out)


@method_and_in_place
def sign(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """-1, 0 or 1. NaN gives 0."""
    return _sign(input, out)


@method_and_in_place
def square(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The square."""
    return _square(input, out)


@method_and_in_place
def relu(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The greater of x and 0. NaN stays NaN."""
    return _relu(input, out)


@method_and_in_place
def floor(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The nearest integer below or at x."""
    return _floor(input, out)


@method_and_in_place
def ceil(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The nearest integer above or at x."""
    return _ceil(input, out)


@method_and_in_place
def trunc(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The nearest integer towards zero."""
    return _trunc(input, out)


@method_and_in_place
def frac(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The part after the point, with the sign of x."""
    return _frac(input, out)


@method_and_in_place
def reciprocal(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """1 / x."""
    return _reciprocal(input, out)


@method_and_in_place
def sqrt(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The square root."""
    return _sqrt(input, out)


@method_and_in_place
def rsqrt(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """1 / sqrt(x)."""
    return _rsqrt(input, out)


@method_and_in_place
def exp(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """e to the power x."""
    return _exp(input, out)


@method_and_in_place
def exp2(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """2 to the power x."""
    return _exp2(input, out)


@method_and_in_place
def expm1(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """exp(x) - 1, accurate near zero."""
    return _expm1(input, out)


@method_and_in_place
def log(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The natural logarithm."""
    return _log(input, out)


@method_and_in_place
def log2(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The logarithm to base 2."""
    return _log2(input, out)


@method_and_in_place
def log10(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The logarithm to base 10."""
    return _log10(input, out)


@method_and_in_place
def log1p(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """log(1 + x), accurate near zero."""
    return _log1p(input, out)


@method_and_in_place
def sin(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The sine."""
    return _sin(input, out)


@method_and_in_place
def cos(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The cosine."""
    return _cos(input, out)


@method_and_in_place
def tan(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The tangent."""
    return _tan(input, out)


@method_and_in_place
def asin(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The inverse sine."""
    return _asin(input, out)


@method_and_in_place
def acos(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The inverse cosine."""
    return _acos(input, out)


@method_and_in_place
def atan(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The inverse tangent."""
    return _atan(input, out)


@method_and_in_place
def sinh(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The hyperbolic sine."""
    return _sinh(input, out)


@method_and_in_place
def cosh(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The hyperbolic cosine."""
    return _cosh(input, out)


@method_and_in_place
def tanh(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The hyperbolic tangent."""
    return _tanh(input, out)


@method_and_in_place
def asinh(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The inverse hyperbolic sine."""
    return _asinh(input, out)


@method_and_in_place
def acosh(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The inverse hyperbolic cosine."""
    return _acosh(input, out)


@method_and_in_place
def atanh(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The inverse hyperbolic tangent."""
    return _atanh(input, out)


@method_and_in_place
def erf(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The error function."""
    return _erf(input, out)


@method_and_in_place
def erfc(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """1 - erf(x), accurate in the tail."""
    return _erfc(input, out)


@method_and_in_place
def sigmoid(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """1 / (1 + exp(-x))."""
    return _sigmoid(input, out)


@method_and_in_place
def deg2rad(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """Degrees as radians."""
    return _deg2rad(input, out)


@method_and_in_place
def rad2deg(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """Radians as degrees."""
    return _rad2deg(input, out)


@method_and_in_place
def round(input: Tensor, *, decimals: int = 0, out: Tensor | None = None) -> Tensor:
    """The nearest integer, or number with this many decimals. Ties go to the even one."""
    return _round_to.binary(input, decimals, out) if decimals else _round(input, out)


@method_and_in_place
def logit(input: Tensor, eps: float | None = None, *, out: Tensor | None = None) -> Tensor:
    """log(x / (1 - x)), the inverse of `sigmoid`. With `eps`, x is first clamped to [eps, 1 - eps]."""
    return _logit.unary(input, out) if eps is None else _logit.binary(input, float(eps), out)


def gelu(input: Tensor, approximate: str = "none", *, out: Tensor | None = None) -> Tensor:
    """x times the normal distribution function of x, or with "tanh" its usual approximation."""
    if approximate not in _GELUS:
        raise RuntimeError(f"gelu: approximate must be 'none' or 'tanh', not {approximate!r}")
    return _GELUS[approximate].unary(input, out)


@method_and_in_place
def nan_to_num(
    input: Tensor,
    nan: float | None = 0.0,
    posinf: float | None = None,
    neginf: float | None = None,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """Replace NaN and the infinities, by default with zero and the dtype's finite limits."""
    element = layout_in("nan_to_num", input).dtype
    low, high = value_range(element)
    values = (nan or 0.0, high if posinf is None else posinf, low if neginf is None else neginf)
    return _nan_to_num(input, *(rounded_number(value, element) for value in values), out=out)


@method
def positive(input: Tensor) -> Tensor:
    """The tensor itself."""
    layout_in("positive", input)
    return input


absolute = alias("absolute", abs)
negative = alias("negative", neg)
fix = alias("fix", trunc)
arcsin = alias("arcsin", asin)
arccos = alias("arccos", acos)
arctan = alias("arctan", atan)
arcsinh = alias("arcsinh", asinh)
arccosh = alias("arccosh", acosh)
arctanh = alias("arctanh", atanh)
