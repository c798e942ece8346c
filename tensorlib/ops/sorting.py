"""Sorting and selection by rank. Ties keep their order, and NaN counts as the largest value."""

from __future__ import annotations

import math
import operator
from typing import Any, overload

import numpy as np

from tensorlib._core import dispatch
from tensorlib._core.arrays import Array, wide_array
from tensorlib._core.copying import cast, deliver, dense
from tensorlib._core.dtypes import COMPUTED_IN_FLOAT32, INTEGERS, float32, int64
from tensorlib._core.launching import Plan, launch
from tensorlib._core.layout import (
    Layout,
    dense_layout,
    plan_cache,
    wrap_dim,
)
from tensorlib._core.methods import method
from tensorlib._core.positions import from_result, take_elements
from tensorlib._core.reducing import require_elements
from tensorlib._core.results import Pair, ValuesAndIndices, deliver_pair
from tensorlib._core.rows import kernel_operand
from tensorlib._core.runtime import ffi
from tensorlib._core.scalars import fill_value
from tensorlib._core.spelling import accepts_axis
from tensorlib._core.tensor import Tensor, allocate, layout_in
from tensorlib.ops.views import flatten

__all__ = ["argsort", "kthvalue", "median", "msort", "sort", "topk"]

dispatch.register(*__all__)

_LONGEST = (1 << 31) - 64  # of the kernel's rows


@plan_cache
def _plan(rows: Layout, count: int, descending: bool) -> tuple[Plan, Layout]:
    *batch, length = rows.shape
    native = ffi.new("tl_sort_plan *", (math.prod(batch), length, count, rows.dtype._code, descending))
    values, positions = (dense_layout(each, (*batch, count)) for each in (rows.dtype, int64))
    return Plan("sort", native, values, results=2), positions


def _rows(operation: str, input: Tensor, dim: int) -> tuple[Tensor, int]:
    """The input with `dim` swapped to the end, and that dimension resolved."""
    rank = len(layout_in(operation, input).shape)
    dim = wrap_dim(operation, dim, rank)
    return input if dim == rank - 1 else input.transpose(dim, -1) if rank else flatten(input), dim


def _fits_float32(integers: Array) -> bool:
    return max(-int(integers.min()), int(integers.max())) <= 1 << 24


def _first_in_order(rows: Tensor, count: int, descending: bool) -> Pair:
    """Each row's first `count` elements in a stable sort, and their positions."""
    element, length = rows._layout.dtype, rows._layout.shape[-1]
    if element in COMPUTED_IN_FLOAT32 and length <= _LONGEST:
        rows = kernel_operand(rows)
        plan, layout = _plan(rows._layout, count, bool(descending))
        positions = allocate(layout)
        return cast(launch(plan, positions, rows), element), positions
    array = wide_array(rows)
    if element in INTEGERS and array.size >= 256 and length <= _LONGEST and _fits_float32(array):
        positions = _first_in_order(cast(rows, float32), count, descending)[1]
    elif descending:
        positions = from_result(
            length - 1 - np.argsort(array[..., ::-1], stable=True)[..., ::-1][..., :count]
        )
    else:
        positions = from_result(np.argsort(array, stable=True)[..., :count])
    return take_elements("sort", rows, -1, positions), positions


def _chosen(
    operation: str, input: Tensor, dim: int, pair: Pair, keepdim: bool, out: Pair | None
) -> ValuesAndIndices:
    """Undoes `_rows`."""
    if dim < input.ndim - 1:
        pair = [each.transpose(dim, -1) for each in pair]
    if not keepdim or not input.shape:
        pair = [each.squeeze(dim) for each in pair]
    return ValuesAndIndices(*deliver_pair(operation, [dense(each) for each in pair], out))


@method
@accepts_axis
def sort(
    input: Tensor, dim: int = -1, descending: bool = False, *, stable: bool = False, out: Pair | None = None
) -> ValuesAndIndices:
    """The sorted values and where they came from. The sort is always stable."""
    rows, dim = _rows("sort", input, dim)
    return _chosen("sort", input, dim, _first_in_order(rows, rows.shape[-1], descending), True, out)


@method
@accepts_axis
def argsort(input: Tensor, dim: int = -1, descending: bool = False, *, stable: bool = False) -> Tensor:
    """The positions that sort the input."""
    return sort(input, dim, descending).indices


@method
def msort(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The values sorted along the first dimension."""
    return deliver("msort", sort(input, 0).values, out)


@method
@accepts_axis
def topk(
    input: Tensor,
    k: int,
    dim: int = -1,
    largest: bool = True,
    sorted: bool = True,
    *,
    out: Pair | None = None,
) -> ValuesAndIndices:
    """The `k` largest or smallest values, in order, and their positions. A lower position wins a tie."""
    (rows, dim), k = _rows("topk", input, dim), operator.index(k)
    if not 0 <= k <= rows.shape[-1]:
        raise RuntimeError(f"topk: k={k} is out of range for dimension {dim} of {input._layout}")
    return _chosen("topk", input, dim, _first_in_order(rows, k, largest), True, out)


@method
def kthvalue(
    input: Tensor, k: int, dim: int = -1, keepdim: bool = False, *, out: Pair | None = None
) -> ValuesAndIndices:
    """The `k`th smallest value, counting from 1, and its position."""
    require_elements("kthvalue", input, dim)
    (rows, dim), k = _rows("kthvalue", input, dim), operator.index(k)
    if not 1 <= k <= rows.shape[-1]:
        raise RuntimeError(f"kthvalue: k={k} is out of range for dimension {dim} of {input._layout}")
    pair = [each[..., -1:] for each in _first_in_order(rows, k, False)]
    return _chosen("kthvalue", input, dim, pair, keepdim, out)


@overload
def median(input: Tensor, *, out: Tensor | None = None) -> Tensor: ...
@overload
def median(
    input: Tensor, dim: int, keepdim: bool = False, *, out: Pair | None = None
) -> ValuesAndIndices: ...
@method
def median(input: Tensor, dim: int | None = None, keepdim: bool = False, *, out: Any = None) -> Any:
    """The lower median, or NaN if there is one; with `dim`, `(values, indices)` along it."""
    if dim is None:
        if not layout_in("median", input).numel and input.dtype.is_floating_point:
            return deliver("median", fill_value("median", np.nan, input.dtype), out)
        return deliver("median", median(flatten(input), 0).values, out)
    require_elements("median", input, dim)
    rows, dim = _rows("median", input, dim)
    positions = _first_in_order(rows, (rows.shape[-1] + 1) // 2, False)[1][..., -1:]
    if rows.dtype.is_floating_point:
        largest, place = _first_in_order(rows, 1, True)
        positions = place.where(largest.isnan(), positions)
    return _chosen(
        "median", input, dim, (take_elements("median", rows, -1, positions), positions), keepdim, out
    )
