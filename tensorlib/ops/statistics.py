"""Variances, log-sum-exp and norms: several native calls in float32, and one rounding."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tensorlib._core import dispatch, dtypes
from tensorlib._core.arrays import through_numpy
from tensorlib._core.copying import cast, deliver
from tensorlib._core.dtypes import bfloat16, float32, float64, wide_dtype
from tensorlib._core.layout import Shape
from tensorlib._core.methods import method
from tensorlib._core.reducing import Dims, reduce_any_dtype, reduced_dims
from tensorlib._core.spelling import accepts_axis
from tensorlib._core.tensor import Tensor, layout_in
from tensorlib.ops.formula import Formula
from tensorlib.ops.views import squeeze

__all__ = ["dist", "logsumexp", "norm", "std", "std_mean", "var", "var_mean"]

dispatch.register(*__all__, "vector_norm")


class _Step:
    """A function of two operands: a Formula, and the same in NumPy for float64."""

    def __init__(self, text: str, in_float64: Callable[..., Any]) -> None:
        self.formula, self.in_float64 = Formula(text, "x", "y"), in_float64

    def __call__(self, x: Tensor, y: Tensor | float, element: dtypes.dtype) -> Tensor:
        if x.dtype is float64 or element is float64:
            return through_numpy(self.in_float64, cast(x, float64), y, result=element)
        return self.formula(x, y, out_dtype=element)


_DIFFERENCE = _Step("x - y", np.subtract)
_RATIO = _Step("x / y", np.divide)
_ROOT_OF_RATIO = _Step("sqrt(x / y)", lambda x, y: np.sqrt(x / y))
_POWER = _Step("abs(x) ** y", lambda x, y: np.abs(x) ** y)
_MAGNITUDE = _Step("abs(x)", lambda x, y: np.abs(x))
_DIFFERS = _Step("x != y", np.not_equal)
# An infinite maximum cannot be subtracted.
_SHIFTED_EXP = _Step("exp(x - where(isinf(y), 0, y))", lambda x, y: np.exp(x - np.where(np.isinf(y), 0, y)))
_SHIFTED_LOG = _Step("log(x) + where(isinf(y), 0, y)", lambda x, y: np.log(x) + np.where(np.isinf(y), 0, y))
# A power of two that brings a row, by the sum of its magnitudes, to where float32 holds its squares.
_SCALE = Formula(
    f"where(x > {2.0**96}, {2.0**-96}, where(x > {2.0**40}, {2.0**-48}, "
    f"where(x < {2.0**-64}, {2.0**100}, where(x < {2.0**-16}, {2.0**48}, 1))))",
    "x",
)
_SCALED = Formula("x * scale", "x", "scale")
_UNSCALED = Formula("x / scale", "x", "scale")
_UNSCALED_TWICE = Formula("x / scale / scale", "x", "scale")


def _float_dtype(operation: str, input: Tensor, requested: dtypes.dtype | None = None) -> dtypes.dtype:
    element = layout_in(operation, input).dtype
    element = element if requested is None else dtypes.checked_dtype(operation, requested)
    if not element.is_floating_point:
        raise RuntimeError(f"{operation}: expected a floating-point dtype, got {element}")
    return element


def _spread(
    name: str, input: Tensor, dim: Dims, unbiased: bool | None, keepdim: bool, correction: float | None
) -> tuple[Tensor, Tensor]:
    """The variance or the deviation, and the mean. Two passes, so that a large mean does not cancel."""
    if isinstance(dim, bool):  # var(input, unbiased)
        dim, unbiased = None, dim
    if correction is None:
        correction = 1 if unbiased is None else int(unbiased)
    element, dims = _float_dtype(name, input), reduced_dims(name, input, dim)
    wide, is_root, scale = wide_dtype(element), name.startswith("std"), None
    if element is float32 or element is bfloat16:  # a half's square always fits
        scale = _SCALE(reduce_any_dtype("sum_abs", input, dims, True, wide))
        input = _SCALED(input, scale, out_dtype=wide)
    mean = reduce_any_dtype("mean", input, dims, True, wide)
    squares = reduce_any_dtype("sum_squares", _DIFFERENCE(input, mean, wide), dims, True, wide)
    freedom = max(math.prod(input.shape[each] for each in dims) - correction, 0)
    spread = (_ROOT_OF_RATIO if is_root else _RATIO)(squares, freedom, input.dtype)
    if scale is not None:
        spread = (_UNSCALED if is_root else _UNSCALED_TWICE)(spread, scale, out_dtype=element)
        mean = _UNSCALED(mean, scale)
    if not keepdim:
        spread, mean = squeeze(spread, dims), squeeze(mean, dims)
    return spread, cast(mean, element)


@method
@accepts_axis
def var(
    input: Tensor,
    dim: Dims = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """The variance: squared deviations over `count - correction`. The correction is 1 unless given."""
    return deliver("var", _spread("var", input, dim, unbiased, keepdim, correction)[0], out)


@method
@accepts_axis
def std(
    input: Tensor,
    dim: Dims = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """The square root of `var`."""
    return deliver("std", _spread("std", input, dim, unbiased, keepdim, correction)[0], out)


def var_mean(
    input: Tensor,
    dim: Dims = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> tuple[Tensor, Tensor]:
    """`var` and `mean` together."""
    return _spread("var_mean", input, dim, unbiased, keepdim, correction)


def std_mean(
    input: Tensor,
    dim: Dims = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> tuple[Tensor, Tensor]:
    """`std` and `mean` together."""
    return _spread("std_mean", input, dim, unbiased, keepdim, correction)


@method
@accepts_axis
def logsumexp(input: Tensor, dim: Dims, keepdim: bool = False, *, out: Tensor | None = None) -> Tensor:
    """`log(sum(exp(x)))`, without overflow."""
    dims = reduced_dims("logsumexp", input, dim)
    element = input.dtype if input.dtype.is_floating_point else float32
    wide = wide_dtype(element)
    peak = reduce_any_dtype("amax" if input._layout.numel else "sum", input, dims, True, wide)
    total = reduce_any_dtype("sum", _SHIFTED_EXP(input, peak, wide), dims, True, wide)
    result = _SHIFTED_LOG(total, peak, element)
    return deliver("logsumexp", result if keepdim else squeeze(result, dims), out)


def _p_norm(x: Tensor, p: float, dims: Shape, keepdim: bool, element: dtypes.dtype) -> Tensor:
    wide = wide_dtype(x.dtype, element)
    if p in (1, 2):
        return reduce_any_dtype("norm" if p == 2 else "sum_abs", x, dims, keepdim, element)
    if p == 0:
        return reduce_any_dtype("sum", _DIFFERS(x, 0, wide), dims, keepdim, element)
    if math.isinf(p):
        return reduce_any_dtype(
            "amax" if p > 0 else "amin", _MAGNITUDE(x, 0, x.dtype), dims, keepdim, element
        )
    # High powers leave the range of float32 long before the norm does.
    return _POWER(reduce_any_dtype("sum", _POWER(x, p, float64), dims, keepdim, float64), 1 / p, element)


def vector_norm(
    x: Tensor,
    ord: float = 2,
    dim: Dims = None,
    keepdim: bool = False,
    *,
    dtype: dtypes.dtype | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """`sum(abs(x) ** ord) ** (1 / ord)`. Order 0 counts nonzeros, and an infinite one gives an extreme."""
    _float_dtype("vector_norm", x)
    element, dims = _float_dtype("vector_norm", x, dtype), reduced_dims("vector_norm", x, dim)
    if (ord < 0 or ord == math.inf) and any(x.shape[each] == 0 for each in dims):
        raise RuntimeError(f"vector_norm: order {ord} has no value for an empty dimension of {x._layout}")
    return deliver("vector_norm", _p_norm(x, ord, dims, keepdim, element), out)


@method
def norm(
    input: Tensor,
    p: float | str | None = "fro",
    dim: Dims = None,
    keepdim: bool = False,
    out: Tensor | None = None,
    dtype: dtypes.dtype | None = None,
) -> Tensor:
    """`linalg.vector_norm` under its older name. "fro" is order 2."""
    if isinstance(p, str) and p != "fro":
        raise RuntimeError(f"norm: p must be a number or 'fro', not {p!r}; see linalg.matrix_norm")
    return vector_norm(input, 2 if p is None or isinstance(p, str) else p, dim, keepdim, dtype=dtype, out=out)


@method
def dist(input: Tensor, other: Tensor, p: float = 2) -> Tensor:
    """The norm of the difference, which is not rounded first."""
    element = dtypes.promote_types(_float_dtype("dist", input), _float_dtype("dist", other))
    return vector_norm(_DIFFERENCE(input, other, wide_dtype(element)), p, dtype=element)
