"""Rarer functions of one tensor."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tensorlib._core import dispatch, dtypes
from tensorlib._core.arrays import Array
from tensorlib._core.copying import deliver
from tensorlib._core.elementwise import ColdElementwise
from tensorlib._core.methods import method_and_in_place
from tensorlib._core.tensor import Tensor, layout_in
from tensorlib.ops.selection import where

__all__ = ["erfinv", "i0", "lgamma", "sinc"]

dispatch.register_float32_only("erfinv")


def _in_float64(name: str, function: Callable[[Array], Any]) -> Callable[..., Tensor]:
    return ColdElementwise(name, lambda x: function(x.astype(np.float64)), makes_float=True).unary


def _log_gamma(x: float) -> float:
    try:
        return math.lgamma(x)
    except (ValueError, OverflowError):  # a pole, or too large
        return math.inf


def _sinc_array(x: Array) -> Array:
    # Whole turns go first, so that the sine is exactly 0 at the integers.
    whole = np.rint(x)
    values = np.sin(np.pi * (x - whole)) * (1 - 2 * (whole % 2)) / (np.pi * x)
    return np.where(x == 0, 1, np.where(np.isinf(x), 0, values))


_lgamma = _in_float64("lgamma", np.vectorize(_log_gamma, otypes=[np.float64]))
_sinc = _in_float64("sinc", _sinc_array)
_i0 = _in_float64("i0", lambda x: np.where(np.isinf(x), np.inf, np.i0(x)))


@method_and_in_place
def lgamma(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The logarithm of the magnitude of the gamma function."""
    return _lgamma(input, out)


@method_and_in_place
def sinc(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """sin(πx) / πx, and 1 at 0."""
    return _sinc(input, out)


@method_and_in_place
def i0(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The modified Bessel function of the first kind and of order 0."""
    return _i0(input, out)


def _inverse_erf(x: Tensor) -> Tensor:
    """Newton's method, from Winitzki's approximation. The tails use erfc, which keeps their digits."""
    size = x.abs()
    rest = 1 - size
    logarithm = (rest * (1 + size)).log()
    middle = logarithm / 2 + 2 / (math.pi * 0.147)
    y = ((middle.square() - logarithm / 0.147).sqrt() - middle).clamp_min(0).sqrt()
    y = where(size < 1e-2, size * (math.sqrt(math.pi) / 2), y)  # there the approximation cancels
    for _ in range(5 if x.dtype is dtypes.float64 else 3):
        y = y - where(size < 0.5, y.erf() - size, rest - y.erfc()) * y.square().exp() * (
            math.sqrt(math.pi) / 2
        )
    return where(size == 1, math.inf, y).copysign(x)


@method_and_in_place
def erfinv(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The inverse of `erf`."""
    element = layout_in("erfinv", input).dtype
    if element in dtypes.NARROW_FLOATS:  # float64 makes it correctly rounded, and the distinct values are few
        bits, places = input.view(dtypes.int16).unique(return_inverse=True)
        return deliver("erfinv", _inverse_erf(bits.view(element).double()).to(element).take(places), out)
    result = _inverse_erf(input.to(dtypes.wide_dtype(element)))
    return deliver("erfinv", result if element.is_floating_point else result.to(dtypes.default), out)
