"""The native reductions of floating-point tensors."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from tensorlib._core import dispatch
from tensorlib._core.copying import cast, dense
from tensorlib._core.dtypes import KERNEL_FLOATS, dtype, float32
from tensorlib._core.layout import Layout, Shape, dense_layout, plan_cache
from tensorlib._core.runtime import ffi, lib, raise_status
from tensorlib._core.tensor import Tensor, allocate

_KINDS = {
    "sum": lib.TL_SUM,
    "mean": lib.TL_SUM,
    "sum_abs": lib.TL_SUM_ABS,
    "sum_squares": lib.TL_SUM_SQUARES,
    "norm": lib.TL_SUM_SQUARES,
    "prod": lib.TL_PRODUCT,
    "amin": lib.TL_MIN,
    "amax": lib.TL_MAX,
}
dispatch.register(*_KINDS, "aminmax")


class _Plan(NamedTuple):
    native: Any
    dtype: dtype  # with `order`, how the input has to lie
    order: Shape
    result: Layout


@plan_cache
def _plan(kind: str, layout: Layout, dims: Shape, keepdim: bool, element: dtype) -> _Plan:
    shape, order = layout.shape, layout.memory_order()
    sized = [dim for dim in order if shape[dim] != 1]
    places = [place for place, dim in enumerate(sized) if dim in dims]
    if places and places[-1] - places[0] < len(places):
        inner = math.prod(shape[dim] for dim in sized[places[-1] + 1 :])
    else:  # the reduced dimensions are not neighbours in memory, so a copy makes them so
        inner, order = 1, tuple(sorted(order, key=lambda dim: dim in dims))
    kept = [dim for dim in range(len(shape)) if keepdim or dim not in dims]
    result = dense_layout(
        element if element in KERNEL_FLOATS else float32,
        tuple(1 if dim in dims else shape[dim] for dim in kept),
        tuple(kept.index(dim) for dim in order if dim in kept),
    )
    source = layout.dtype if layout.dtype in KERNEL_FLOATS else float32
    native = ffi.new("tl_reduce_plan *")
    native.reduction, native.take_root = _KINDS[kind], kind == "norm"
    native.in_dtype, native.out_dtype = source._code, result.dtype._code
    native.length = math.prod(size for dim, size in enumerate(shape) if dim in dims)
    native.outer, native.inner = result.numel // max(inner, 1), inner
    native.divisor = native.length if kind == "mean" else 1
    return _Plan(native, source, order, result)


def reduce_floats(kind: str, tensor: Tensor, dims: Shape, keepdim: bool, element: dtype) -> Tensor:
    """Reduce the given non-negative dimensions in float32, and round once to `element`."""
    plan = _plan(kind, tensor._layout, dims, keepdim, element)
    tensor, result = dense(tensor, plan.dtype, plan.order), allocate(plan.result)
    if status := lib.tl_reduce(plan.native, result._address, tensor._address):
        raise_status(status)
    return cast(result, element)


def min_and_max(tensor: Tensor) -> tuple[Tensor, Tensor]:
    """The range of a whole float16 or float32 tensor, in one pass."""
    layout = tensor._layout
    if not layout.is_contiguous:
        tensor = dense(tensor, order=layout.memory_order())
    scalar = dense_layout(layout.dtype, ())
    low, high = allocate(scalar), allocate(scalar)
    if status := lib.tl_min_max(
        layout.dtype._code, layout.numel, tensor._address, low._address, high._address
    ):
        raise_status(status)
    return low, high
