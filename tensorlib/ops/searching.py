"""Finding values in sorted sequences, and counting the distinct ones."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tensorlib._core import dispatch, dtypes
from tensorlib._core.arrays import numpy, wide_array, wrap_array
from tensorlib._core.copying import cast, deliver, dense
from tensorlib._core.launching import Plan, launch
from tensorlib._core.layout import Layout, dense_layout, plan_cache, wrap_dim
from tensorlib._core.methods import method
from tensorlib._core.runtime import ffi
from tensorlib._core.scalars import stored_number
from tensorlib._core.tensor import Tensor, layout_in
from tensorlib.ops.views import flatten

__all__ = ["bincount", "bucketize", "searchsorted", "unique", "unique_consecutive"]

dispatch.register_float32_only("bincount", "unique", "unique_consecutive")
dispatch.register_float32_only("bucketize", "searchsorted", native=True)


def _distinct(
    name: str, input: Tensor, dim: int | None, return_inverse: bool, return_counts: bool, in_order: bool
) -> Any:
    """Runs of equal slices, after sorting them if `in_order`."""
    source = flatten(input) if dim is None else input
    if not layout_in(name, source).shape:
        raise IndexError(f"{name}: the tensor has no dimension {dim}")
    axis = wrap_dim(name, dim or 0, source.ndim)
    is_vector, order = source.ndim == 1, None
    if is_vector and in_order and not return_inverse and source.dtype in dtypes.INTEGERS:
        source = wrap_array(np.sort(numpy(source)))
    elif is_vector and in_order:
        source, positions = source.sort()
        order = numpy(positions)
    slices = wide_array(source)
    if not is_vector:
        slices = np.moveaxis(slices, axis, 0)
        slices = slices.reshape(len(slices), slices.size // max(len(slices), 1))
        if in_order and slices.size:
            order = np.lexsort(slices.T[::-1])
            slices = slices[order]
    starts_run, differs = np.empty(len(slices), bool), slices[1:] != slices[:-1]
    starts_run[:1], starts_run[1:] = True, differs if is_vector else differs.any(1)
    starts = starts_run.nonzero()[0]
    chosen = starts if is_vector or order is None else order[starts]
    is_view = is_vector and source.dtype not in dtypes.NARROW_FLOATS
    results = [wrap_array(slices.take(chosen)) if is_view else source.index_select(axis, wrap_array(chosen))]
    if return_inverse:
        inverse = np.empty(len(slices), np.int64)
        inverse[slice(None) if order is None else order] = np.cumsum(starts_run) - 1
        results.append(wrap_array(inverse.reshape(input.shape) if dim is None else inverse))
    if return_counts:
        results.append(wrap_array(np.diff(starts, append=len(slices))))
    return tuple(results) if len(results) > 1 else results[0]


@method
def unique(
    input: Tensor, sorted: bool = True, return_inverse: bool = False, return_counts: bool = False,
    dim: int | None = None,
) -> Any:  # fmt: skip
    """The distinct elements or slices, sorted; on request also each one's place among them, and counts."""
    return _distinct("unique", input, dim, return_inverse, return_counts, True)


@method
def unique_consecutive(
    input: Tensor, return_inverse: bool = False, return_counts: bool = False, dim: int | None = None
) -> Any:
    """Like `unique`, but only equal neighbours are merged."""
    return _distinct("unique_consecutive", input, dim, return_inverse, return_counts, False)


def _sought_number(value: object, element: dtypes.dtype) -> Tensor:
    """The number at the precision at which a comparison with this dtype would take it."""
    if element.is_floating_point:
        return stored_number("searchsorted", value, dtypes.wide_dtype(element))
    is_float = dtypes.scalar_dtype(value) is dtypes.float32
    return stored_number("searchsorted", value, dtypes.float64 if is_float else dtypes.int64)


@plan_cache
def _search_plan(sequence: Layout, values: Layout, right: bool) -> tuple[Plan, dtypes.dtype]:
    """The plan, and a dtype that holds the numbers of both."""
    given = {sequence.dtype, values.dtype}
    if given <= set(dtypes.COMPUTED_IN_FLOAT32):
        element = dtypes.float32
    elif any(each.is_complex for each in given):
        raise NotImplementedError(
            f"searchsorted: complex numbers have no order, as in {sequence} and {values}"
        )
    elif any(each.is_floating_point for each in given) or dtypes.uint64 in given:
        element = dtypes.float64
    else:
        element = dtypes.int64
    rows, result = math.prod(sequence.shape[:-1]), dense_layout(dtypes.int64, values.shape)
    fields = rows, sequence.shape[-1], values.numel // max(rows, 1), element._code, right
    return Plan("search", ffi.new("tl_search_plan *", fields), result), element


def searchsorted(
    sorted_sequence: Tensor, input: Tensor | float, *, out_int32: bool = False, right: bool = False,
    side: str | None = None, sorter: Tensor | None = None, out: Tensor | None = None,
) -> Tensor:  # fmt: skip
    """Where each value would go in the sorted last dimension: before its equals, or after with `right`."""
    name = "searchsorted"
    shape = layout_in(name, sorted_sequence).shape
    if side not in (None, "left", "right") or (side == "left" and right):
        raise RuntimeError(f"{name}: side={side!r} and right={right} do not name one side")
    if not isinstance(input, Tensor):
        input = _sought_number(input, sorted_sequence.dtype)
    if not shape or (len(shape) > 1 and input.shape[:-1] != shape[:-1]):
        raise RuntimeError(f"{name}: cannot search {sorted_sequence._layout} for {input._layout}")
    if sorter is not None:
        if layout_in(name, sorter).shape != shape:
            raise RuntimeError(f"{name}: a sorter of {sorter._layout} does not fit {sorted_sequence._layout}")
        sorted_sequence = sorted_sequence.gather(-1, sorter)
    if sorted_sequence.dtype is input.dtype is dtypes.uint64:  # in the order of the signed integers
        sorted_sequence, input = (cast(each, dtypes.int64) ^ -(1 << 63) for each in (sorted_sequence, input))
    plan, element = _search_plan(sorted_sequence._layout, input._layout, bool(right) or side == "right")
    found = launch(plan, dense(sorted_sequence, element), dense(input, element))
    return deliver(name, cast(found, dtypes.int32) if out_int32 else found, out)


def bucketize(
    input: Tensor | float, boundaries: Tensor, *, out_int32: bool = False, right: bool = False,
    out: Tensor | None = None,
) -> Tensor:  # fmt: skip
    """The number of each value's bucket between sorted boundaries."""
    if len(layout_in("bucketize", boundaries).shape) != 1:
        raise RuntimeError(f"bucketize: the boundaries must be a vector, not {boundaries._layout}")
    return searchsorted(boundaries, input, out_int32=out_int32, right=right, out=out)


@method
def bincount(input: Tensor, weights: Tensor | None = None, minlength: int = 0) -> Tensor:
    """How often each non-negative integer occurs, or the sum of its weights."""
    layout = layout_in("bincount", input)
    if len(layout.shape) != 1 or (layout.numel and layout.dtype not in dtypes.INTEGERS) or minlength < 0:
        raise RuntimeError(f"bincount: expected a vector of integers and minlength >= 0, got {layout}")
    values = numpy(cast(input, dtypes.int64))
    if weights is not None and layout_in("bincount", weights).shape != layout.shape:
        raise RuntimeError(f"bincount: weights of {weights._layout} do not fit {layout}")
    terms = None if weights is None else numpy(cast(weights, dtypes.float64))
    try:
        totals = wrap_array(np.bincount(values, terms, minlength))
    except ValueError:
        if values.min(initial=0) >= 0:
            raise
        raise RuntimeError(f"bincount: cannot count the negative value {values.min()}") from None
    if weights is None:
        return totals
    return cast(totals, dtypes.float32 if weights.dtype is dtypes.float32 else dtypes.float64)
