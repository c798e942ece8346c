"""The native reductions, their fallback for other dtypes, and the meaning of `dim`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tensorlib._core import dispatch
from tensorlib._core.arrays import Array, through_numpy
from tensorlib._core.copying import cast, dense
from tensorlib._core.dtypes import INTEGERS, KERNEL_FLOATS, bool_, dtype, float32, float64, int64
from tensorlib._core.launching import Plan, launch
from tensorlib._core.layout import Layout, Shape, dense_layout, dims_key, plan_cache, wrap_dims
from tensorlib._core.runtime import ffi, lib
from tensorlib._core.tensor import Tensor, layout_in, view_of

Dims = int | Sequence[int] | None

_KINDS = {
    "sum": lib.TL_SUM,
    "mean": lib.TL_SUM,
    "sum_abs": lib.TL_SUM_ABS,
    "sum_squares": lib.TL_SUM_SQUARES,
    "norm": lib.TL_SUM_SQUARES,
    "prod": lib.TL_PRODUCT,
    "amin": lib.TL_MIN,
    "amax": lib.TL_MAX,
    "argmin": lib.TL_MIN,
    "argmax": lib.TL_MAX,
}
dispatch.register(*_KINDS, "aminmax")


class _Plan(NamedTuple):
    kernel: Plan
    dtype: dtype  # with `order`, how the input has to lie
    order: Shape


@plan_cache
def _plan(kind: str, layout: Layout, dims: Shape, keepdim: bool, element: dtype) -> _Plan:
    shape, order = layout.shape, layout.memory_order()
    sized = [dim for dim in order if shape[dim] != 1]
    places = [place for place, dim in enumerate(sized) if dim in dims]
    if not places:
        inner = layout.numel
    elif places[-1] - places[0] < len(places):
        inner = math.prod(shape[dim] for dim in sized[places[-1] + 1 :])
    else:  # the reduced dimensions are not neighbours in memory, so a copy makes them so
        inner, order = 1, tuple(sorted(order, key=lambda dim: dim in dims))
    kept = [dim for dim in range(len(shape)) if keepdim or dim not in dims]
    result = dense_layout(
        element if element in (*KERNEL_FLOATS, int64) else float32,
        tuple(1 if dim in dims else shape[dim] for dim in kept),
        tuple(kept.index(dim) for dim in order if dim in kept),
    )
    source, kernel = layout.dtype if layout.dtype in KERNEL_FLOATS else float32, "reduce"
    if kind in ("argmin", "argmax"):
        source, kernel = source if layout.dtype.is_floating_point else int64, "find_extreme"
    elif element is int64:
        source, kernel = bool_ if layout.dtype is bool_ else int64, "reduce_integers"
    native = ffi.new("tl_reduce_plan *")
    native.reduction, native.take_root = _KINDS[kind], kind == "norm"
    native.in_dtype, native.out_dtype = source._code, result.dtype._code
    native.length = math.prod(size for dim, size in enumerate(shape) if dim in dims)
    native.outer, native.inner = result.numel // max(inner, 1), inner
    native.divisor = native.length if kind == "mean" else 1
    return _Plan(Plan(kernel, native, result), source, order)


def reduce_floats(kind: str, tensor: Tensor, dims: Shape, keepdim: bool, element: dtype) -> Tensor:
    """Reduce the given non-negative dimensions in float32, and round once to `element`."""
    plan = _plan(kind, tensor._layout, dims, keepdim, element)
    return cast(launch(plan.kernel, dense(tensor, plan.dtype, plan.order)), element)


@plan_cache
def _range_plan(layout: Layout) -> tuple[Plan, Layout]:
    pair = dense_layout(layout.dtype, (2,))
    return Plan("min_max", (layout.dtype._code, layout.numel), pair), dense_layout(layout.dtype, ())


def min_and_max(tensor: Tensor) -> tuple[Tensor, Tensor]:
    """The range of a whole float16 or float32 tensor, in one pass."""
    layout = tensor._layout
    if not layout.is_contiguous:
        tensor = dense(tensor, order=layout.memory_order())
    plan, scalar = _range_plan(layout)
    low = launch(plan, tensor)
    low._layout = scalar
    return low, view_of(low, scalar, scalar.nbytes)


@plan_cache
def _reduced_dims(operation: str, rank: int, dim: int | Shape | None) -> Shape:
    if dim is None or dim == ():
        return tuple(range(rank))
    return tuple(sorted(wrap_dims(operation, dim, rank)))[:rank]


def reduced_dims(operation: str, input: Tensor, dim: Dims) -> Shape:
    """The non-negative dimensions that a `dim` argument names: all of them for None or an empty list."""
    return _reduced_dims(operation, len(layout_in(operation, input).shape), dims_key(dim))


def require_elements(operation: str, input: Tensor, dim: Dims) -> Shape:
    """`reduced_dims` for a reduction that has no answer for no elements."""
    dims = reduced_dims(operation, input, dim)
    if not input._layout.numel and any(input.shape[each] == 0 for each in dims):
        error = RuntimeError if dim is None else IndexError
        raise error(
            f"{operation}: there is nothing to choose from in dimensions {list(dims)} of {input._layout}"
        )
    return dims


def reduce_any_dtype(kind: str, tensor: Tensor, dims: Shape, keepdim: bool, element: dtype) -> Tensor:
    """Native where float32 is enough, and for sums and extremes of integers; else NumPy."""
    source = tensor._layout.dtype
    if element.is_floating_point and element is not float64 and source is not float64:
        return reduce_floats(kind, tensor, dims, keepdim, element)
    is_integral = source is bool_ or (source in INTEGERS and source.is_signed)
    if element is int64 and is_integral and kind in ("sum", "amin", "amax") and tensor._layout.numel:
        plan = _plan(kind, tensor._layout, dims, keepdim, element)
        return launch(plan.kernel, dense(tensor, plan.dtype, plan.order))
    if tensor.is_meta:
        shape = [1 if dim in dims else n for dim, n in enumerate(tensor.shape) if keepdim or dim not in dims]
        return tensor.new_empty(shape, dtype=element)
    tensor = cast(tensor, float64 if element.is_floating_point else element)
    return through_numpy(_reduce_array, kind, tensor, dims, keepdim, result=element)


def _reduce_array(kind: str, x: Array, dims: Shape, keepdim: bool) -> Array:
    ufuncs: dict[str, np.ufunc] = {"prod": np.multiply, "amin": np.minimum, "amax": np.maximum}
    terms = np.abs(x) if kind == "sum_abs" else x * x if kind in ("sum_squares", "norm") else x
    total = ufuncs.get(kind, np.add).reduce(terms, axis=dims, dtype=x.dtype, keepdims=bool(keepdim))
    if kind == "mean":
        return total / math.prod(x.shape[dim] for dim in dims)
    return np.sqrt(total) if kind == "norm" else total
