"""Softmax and its logarithm."""

from __future__ import annotations

import math

import numpy as np

from tensorlib._core import dtypes
from tensorlib._core.arrays import Array, through_numpy
from tensorlib._core.copying import cast, deliver
from tensorlib._core.launching import Plan, launch
from tensorlib._core.layout import Layout, dense_layout, plan_cache, wrap_dim
from tensorlib._core.methods import method
from tensorlib._core.rows import is_kernel_operand, normalize_rows
from tensorlib._core.runtime import ffi
from tensorlib._core.tensor import Tensor, layout_in

__all__ = ["log_softmax", "softmax"]


def _columns_plan(function: str, x: Layout, dim: int, element: dtypes.dtype) -> Plan | None:
    """For a softmax across rows that are long enough to fill vectors, and few enough to stay in the cache."""
    inner = math.prod(x.shape[dim + 1 :])
    if not (
        is_kernel_operand(x) and element in dtypes.KERNEL_FLOATS and inner >= 16 and 0 < x.shape[dim] <= 256
    ):
        return None
    sizes = math.prod(x.shape[:dim]), x.shape[dim], inner
    fields = *sizes, x.dtype._code, element._code, function == "log_softmax"
    return Plan(
        "softmax_columns", ffi.new("tl_softmax_columns_plan *", fields), dense_layout(element, x.shape)
    )


@plan_cache
def _plan(
    name: str, layout: Layout, dim: int, element: dtypes.dtype | None
) -> tuple[int, dtypes.dtype, bool, Plan | None]:
    """The dimension, the result's dtype, whether a kernel computes it, and any plan to go across rows."""
    element = layout.dtype if element is None else dtypes.checked_dtype(name, element)
    if not element.is_floating_point:
        raise NotImplementedError(f"{name}: the result cannot be {element}; give a floating-point dtype=")
    dim, is_native = wrap_dim(name, dim, len(layout.shape)), dtypes.float64 not in (layout.dtype, element)
    return dim, element, is_native, _columns_plan(name, layout, dim, element)


def _in_float64(x: Array, dim: int | None, take_log: bool) -> Array:
    shifted = x - x.max(dim, keepdims=True, initial=-np.inf)
    weights = np.exp(shifted)
    if not take_log:
        return weights / weights.sum(dim, keepdims=True)
    # The ones are counted apart, so that log1p keeps a tiny remainder.
    ones, rest = (shifted == 0).sum(dim, keepdims=True), (weights * (shifted != 0)).sum(dim, keepdims=True)
    return shifted - np.log1p(rest + (ones - 1))


def _normalize(
    name: str, input: Tensor, dim: int, element: dtypes.dtype | None, out: Tensor | None
) -> Tensor:
    dim, element, is_native, across = _plan(name, layout_in(name, input), dim, element)
    if across:
        result = launch(across, input)
    elif is_native:
        result = normalize_rows(name, input, (dim,), element)
    else:
        wide, axis = cast(input, dtypes.float64), dim if input.shape else None
        result = through_numpy(_in_float64, wide, axis, name == "log_softmax", result=element)
    return result if out is None else deliver(name, result, out)


@method
def softmax(
    input: Tensor, dim: int, dtype: dtypes.dtype | None = None, *, out: Tensor | None = None
) -> Tensor:
    """`exp(x) / sum(exp(x))` along a dimension. `dtype` is the result's; the input is not rounded to it."""
    return _normalize("softmax", input, dim, dtype, out)


@method
def log_softmax(
    input: Tensor, dim: int, dtype: dtypes.dtype | None = None, *, out: Tensor | None = None
) -> Tensor:
    """The logarithm of `softmax`, without rounding or underflow in between."""
    return _normalize("log_softmax", input, dim, dtype, out)
