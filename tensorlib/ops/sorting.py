"""Sorting and selection by rank. Ties keep their order, and NaN counts as the largest value."""

from __future__ import annotations

import operator
from typing import Any, overload

import numpy as np

from tensorlib._core import dispatch
from tensorlib._core.arrays import Array, wide_array
from tensorlib._core.copying import deliver
from tensorlib._core.layout import wrap_dim
from tensorlib._core.methods import method
from tensorlib._core.positions import chosen_along
from tensorlib._core.reducing import require_elements
from tensorlib._core.results import Pair, ValuesAndIndices
from tensorlib._core.scalars import fill_value
from tensorlib._core.spelling import accepts_axis
from tensorlib._core.tensor import Tensor, layout_in
from tensorlib.ops.views import flatten

__all__ = ["argsort", "kthvalue", "median", "msort", "sort", "topk"]

dispatch.register_float32_only(*__all__)

_LOW_BITS = 0x7FFFFFFF


def _rows(operation: str, input: Tensor, dim: int) -> tuple[Array, int]:
    """The values with `dim` last, and that dimension resolved."""
    dim = wrap_dim(operation, dim, len(layout_in(operation, input).shape))
    return np.moveaxis(np.atleast_1d(wide_array(input)), dim, -1), dim


def _first_in_order(rows: Array, count: int, descending: bool) -> Array:
    """The positions of each row's first `count` elements in a stable sort."""
    length = rows.shape[-1]
    if rows.dtype != np.float32 or length > _LOW_BITS:
        if descending:
            return length - 1 - np.argsort(rows[..., ::-1], stable=True)[..., ::-1][..., :count]
        return np.argsort(rows, stable=True)[..., :count]
    # With the position in their low bits all keys differ, so the quick unstable algorithms will do.
    bits = rows.view(np.int32)
    ranks = np.where(np.isnan(rows), _LOW_BITS, np.where(bits < 0, -(bits & _LOW_BITS), bits))
    keys = (-ranks if descending else ranks).astype(np.int64) << 32 | np.arange(length)
    if count < length:
        keys = np.partition(keys, count)[..., :count]
    return np.sort(keys) & _LOW_BITS


@method
@accepts_axis
def sort(
    input: Tensor, dim: int = -1, descending: bool = False, *, stable: bool = False, out: Pair | None = None
) -> ValuesAndIndices:
    """The sorted values and where they came from. The sort is always stable."""
    rows, dim = _rows("sort", input, dim)
    return chosen_along("sort", input, dim, _first_in_order(rows, rows.shape[-1], descending), True, out)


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
    return chosen_along("topk", input, dim, _first_in_order(rows, k, largest), True, out)


@method
def kthvalue(
    input: Tensor, k: int, dim: int = -1, keepdim: bool = False, *, out: Pair | None = None
) -> ValuesAndIndices:
    """The `k`th smallest value, counting from 1, and its position."""
    require_elements("kthvalue", input, dim)
    (rows, dim), k = _rows("kthvalue", input, dim), operator.index(k)
    if not 1 <= k <= rows.shape[-1]:
        raise RuntimeError(f"kthvalue: k={k} is out of range for dimension {dim} of {input._layout}")
    return chosen_along("kthvalue", input, dim, _first_in_order(rows, k, False)[..., -1:], keepdim, out)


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
    middle, is_nan = _first_in_order(rows, (rows.shape[-1] + 1) // 2, False)[..., -1:], rows != rows
    positions = np.where(is_nan.any(-1, keepdims=True), is_nan.argmax(-1, keepdims=True), middle)
    return chosen_along("median", input, dim, positions, keepdim, out)
