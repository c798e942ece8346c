"""Finding values in sorted sequences, and counting the distinct ones."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorlib._core import dispatch, dtypes
from tensorlib._core.arrays import numpy, wide_array, wrap_array
from tensorlib._core.copying import cast, deliver
from tensorlib._core.layout import wrap_dim
from tensorlib._core.methods import method
from tensorlib._core.positions import from_result
from tensorlib._core.scalars import stored_number
from tensorlib._core.tensor import Tensor, layout_in
from tensorlib.ops.views import flatten

__all__ = ["bincount", "bucketize", "searchsorted", "unique", "unique_consecutive"]

dispatch.register_float32_only(*__all__)


def _distinct(
    name: str, input: Tensor, dim: int | None, return_inverse: bool, return_counts: bool, in_order: bool
) -> Any:
    """Runs of equal slices, after sorting them if `in_order`."""
    source = flatten(input) if dim is None else input
    if not layout_in(name, source).shape:
        raise IndexError(f"{name}: the tensor has no dimension {dim}")
    axis = wrap_dim(name, dim or 0, source.ndim)
    slices = np.moveaxis(wide_array(source), axis, 0)
    slices = slices.reshape(len(slices), slices.size // max(len(slices), 1))
    order = np.lexsort(slices.T[::-1]) if in_order and slices.size else np.arange(len(slices))
    slices, starts_run = slices[order], np.ones(len(order), bool)
    starts_run[1:] = (slices[1:] != slices[:-1]).any(1)
    # Not np.take, which walks the other dimensions of an empty array however long they are.
    results = [numpy(source.index_select(axis, from_result(order[starts_run])))]
    if return_inverse:
        inverse = np.empty(len(order), np.int64)
        inverse[order] = np.cumsum(starts_run) - 1
        results.append(inverse.reshape(input.shape) if dim is None else inverse)
    if return_counts:
        results.append(np.diff(np.flatnonzero(starts_run), append=len(order)))
    return tuple(map(from_result, results)) if len(results) > 1 else from_result(results[0])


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
    sequence, values = wide_array(sorted_sequence), wide_array(input)
    found = np.empty(input.shape, np.int32 if out_int32 else np.int64)
    for row in np.ndindex(shape[:-1]):
        found[row] = np.searchsorted(
            sequence[row], values[row], "right" if right or side == "right" else "left"
        )
    return deliver(name, wrap_array(found), out)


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
    if values.min(initial=0) < 0:
        raise RuntimeError(f"bincount: cannot count the negative value {values.min()}")
    if weights is None:
        return wrap_array(np.bincount(values, minlength=minlength))
    if layout_in("bincount", weights).shape != layout.shape:
        raise RuntimeError(f"bincount: weights of {weights._layout} do not fit {layout}")
    totals = wrap_array(np.bincount(values, numpy(cast(weights, dtypes.float64)), minlength))
    return cast(totals, dtypes.float32 if weights.dtype is dtypes.float32 else dtypes.float64)
