"""Writing by subscript, by index tensor and by mask."""

from __future__ import annotations

import contextlib
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorlib._core import dispatch, dtypes
from tensorlib._core.arrays import numpy, wide_array, wrap_array
from tensorlib._core.converting import converted
from tensorlib._core.copying import cast, check_writable, copy_of, copy_unchecked, deliver, overlaps, write
from tensorlib._core.launching import Plan, launch
from tensorlib._core.layout import (
    Layout,
    broadcast_shape,
    layout_cache,
    layout_of,
    wrap_dim,
)
from tensorlib._core.methods import method
from tensorlib._core.positions import (
    REDUCTIONS,
    Indexed,
    as_vector,
    positions_in,
    refuse_positions,
    scatter_plan,
    table_along,
    take_elements,
)
from tensorlib._core.scalars import fill_value, stored_number
from tensorlib._core.subscripts import basic_view, lookup_in, resolve
from tensorlib._core.tensor import Tensor, layout_in, view_of
from tensorlib.ops.formula import Formula
from tensorlib.ops.selection import masked_fill
from tensorlib.ops.views import broadcast_tensors, expand, flatten, squeeze

__all__ = [
    "index_add", "index_copy", "index_fill", "index_put", "index_put_", "masked_scatter", "scatter",
    "scatter_add", "scatter_reduce",
]  # fmt: skip

dispatch.register("index_add", "index_copy", "index_fill", "scatter", "scatter_add", dtypes=dtypes.ALL)
# NumPy finds where a mask is true, and takes means.
dispatch.register(
    "__setitem__", "index_put", "masked_scatter", "scatter_reduce", dtypes=dtypes.ALL, native=False
)

_MOST_SORTED = (1 << 31) - 64
_SIGN_BIT = -(1 << 63)
_MEAN = Formula("where(count > 0, total / count, old)", "total", "count", "old")


def _clone(operation: str, input: Tensor) -> Tensor:
    layout_in(operation, input)
    return copy_of(input)


def _source(operation: str, target: Tensor, value: Any) -> Tensor:
    """What is to be written: of the target's dtype, and apart from its memory."""
    if not isinstance(value, Tensor):
        return fill_value(operation, value, target.dtype)
    element = target._layout.dtype
    if value._layout.dtype is not element and value.shape:
        raise RuntimeError(f"{operation}: cannot write {value._layout} into {target._layout}")
    return copy_of(value, element) if overlaps(target, value) else converted(value, element)


def _sums_halves_in_place(target: Tensor, index: Layout) -> bool:
    """The kernel widens only what is hit, which pays if a position stands for a slice, or if they are few."""
    count = index.numel
    has_slices = bool(index.shape) and (index.shape[-1] == 1 or index.strides[-1] == 0)
    has_slices = has_slices and target.ndim > 1 and target.shape[-1] >= 8 and target.stride(-1) == 1
    return max(target._layout.extent, count) < _MOST_SORTED and (
        has_slices or 4 * count < target._layout.numel
    )


def _widened(operation: str, tensor: Tensor, reduce: str | None, keeps_halves: bool) -> Tensor:
    """In a dtype that the kernel takes. An element that is hit many times is still rounded once."""
    element = tensor._layout.dtype
    if not reduce or (element is dtypes.float16 and keeps_halves) or (element.is_complex and reduce == "sum"):
        return tensor
    if element.is_complex:
        raise NotImplementedError(f"{operation}: {element} can be assigned or summed, but not by {reduce!r}")
    wide = cast(tensor, dtypes.wide_dtype(element) if element.is_floating_point else dtypes.int64)
    return _in_signed_order(wide, element, reduce)


def _in_signed_order(wide: Tensor, element: dtypes.dtype, reduce: str | None) -> Tensor:
    """Also undoes itself."""
    return wide ^ _SIGN_BIT if element is dtypes.uint64 and reduce in ("amin", "amax") else wide


def _write_items(
    operation: str,
    target: Tensor,
    table: Layout,
    indexed: Indexed,
    dim: int,
    index: Tensor,
    items: Tensor,
    reduce: str | None,
    error: type[Exception],
    factor: float = 1.0,
    is_copy: bool = False,
) -> None:
    index = copy_of(index) if overlaps(target, index) else index
    try:
        launch(
            scatter_plan(table, index._layout, items._layout, dim, indexed, reduce, factor, is_copy),
            index,
            items,
            out=target,
        )
    except IndexError:
        refuse_positions(operation, index, indexed[0], error)


def _write_along(
    operation: str,
    target: Tensor,
    dim: int,
    index: Tensor,
    items: Tensor,
    reduce: str | None = None,
    *,
    factor: float = 1.0,
    wraps: bool = False,
    error: type[Exception] = RuntimeError,
    is_copy: bool = False,
) -> Tensor:
    """`scatter` along a non-negative dimension. The items broadcast against the index.

    A target that `is_copy` is dropped after an error, so it may be partly written by then.
    """
    check_writable(operation, target)
    in_place = reduce is not None and _sums_halves_in_place(target, index._layout)
    totals, terms = (
        _widened(operation, target, reduce, in_place),
        _widened(operation, items, reduce, in_place),
    )
    table, indexed = table_along(operation, totals._layout, dim, index._layout.shape, wraps)
    _write_items(operation, totals, table, indexed, dim, index, terms, reduce, error, factor, is_copy)
    if totals is not target:
        copy_unchecked(target, _in_signed_order(totals, target.dtype, reduce))
    return target


def _write_float_means(
    operation: str, target: Tensor, dim: int, index: Tensor, items: Tensor, include_self: bool
) -> None:
    wide = dtypes.float32 if target.dtype is dtypes.float16 else dtypes.float64
    totals = copy_of(target, wide) if include_self else target.new_zeros(target.shape, dtype=wide)
    _write_along(operation, totals, dim, index, cast(items, wide), "sum")
    # Slices that share their positions share their counts.
    shape, places = list(target.shape), index
    for axis, (size, stride) in enumerate(zip(index.shape, index.stride(), strict=False)):
        if axis != dim and stride == 0 and [size] == shape[axis : axis + 1]:
            shape[axis], places = 1, places.narrow(axis, 0, 1)
    counts = target.new_full(shape, int(include_self), dtype=dtypes.int64)
    _write_along(operation, counts, dim, places, _source(operation, counts, 1), "sum")
    if wide is dtypes.float32:
        copy_unchecked(target, _MEAN(totals, cast(counts, wide), target, out_dtype=target.dtype))
    else:
        copy_unchecked(target, (totals / counts).where(counts > 0, target))


def _write_means(
    operation: str, target: Tensor, dim: int, index: Tensor, items: Tensor, include_self: bool
) -> None:
    """The sum may leave a range that the mean stays in, so it is taken in a wider type."""
    check_writable(operation, target)
    if target.dtype is dtypes.bool_:
        raise RuntimeError(f"{operation}: bool tensors have no mean")
    if target.dtype in dtypes.COMPUTED_IN_FLOAT32:
        return _write_float_means(operation, target, dim, index, items, include_self)
    numbered = wrap_array(np.arange(target._layout.numel).reshape(target.shape))
    places, old = numpy(take_elements(operation, numbered, dim, index)).ravel(), wide_array(target).ravel()
    is_float = target.dtype.is_floating_point
    wide: Any = ((np.int64, object), (np.float64, np.longdouble))[is_float][target.dtype.itemsize == 8]
    totals, counts = old.astype(wide), np.bincount(places, minlength=len(old)) + include_self
    if not include_self:
        totals[places] = 0
    with np.errstate(all="ignore"):
        np.add.at(totals, places, wide_array(expand(items, index.shape or (1,))).ravel().astype(wide))
        means = (np.divide if is_float else np.floor_divide)(totals, np.maximum(counts, 1).astype(wide))
        copy_unchecked(target, wrap_array(means.astype(old.dtype).reshape(target.shape)))


def _without_leading_ones(value: Tensor, rank: int) -> Tensor:
    return squeeze(value, tuple(range(value.ndim - rank))) if value.ndim > rank else value


def _is_mask_over(target: Tensor, key: Any) -> bool:
    return isinstance(key, Tensor) and key.dtype is dtypes.bool_ and key.shape == target.shape


@layout_cache
def _assignment_plan(target: Layout, dim: int, index: Layout, value: Layout) -> Plan | None:
    """For the usual subscript, a vector of positions in one dimension, and a value that fits as it is."""
    if len(index.shape) != 1 or not index.numel or value.dtype is not target.dtype:
        return None
    shape, after = (*target.shape[:dim], *index.shape, *target.shape[dim + 1 :]), len(target.shape) - dim - 1
    sizes = zip(reversed(value.shape), reversed(shape), strict=False)
    if len(value.shape) > len(shape) or any(size not in (1, room) for size, room in sizes):
        return None
    table, indexed = table_along("index assignment", target, dim, shape, True)
    column = layout_of(index.dtype, (*index.shape, *[1] * after), (*index.strides, *[0] * after))
    return scatter_plan(table, column, value, dim, indexed, None, 1.0, False)


def _put(operation: str, target: Tensor, key: Any, value: Any, accumulate: bool = False) -> None:
    if isinstance(value, (list, tuple, np.ndarray)):
        value = cast(wrap_array(value), target.dtype)
    elif not isinstance(value, Tensor):
        value = stored_number(operation, value, target.dtype)
    if _is_mask_over(target, key) and not value.shape and not accumulate:
        check_writable(operation, target)
        masked_fill(target, key, value, out=target)
        return
    view, indices = basic_view(target, key), None
    if view is None:
        view, indices = resolve(target, key)
    if not indices and not accumulate:
        write(operation, view, _without_leading_ones(value, view.ndim))
        return
    if not indices:
        view, indices = view[None], {0: wrap_array([0])}
    check_writable(operation, view)
    if len(indices) == 1 and not accumulate:
        [(dim, index)] = indices.items()
        plan = _assignment_plan(view._layout, dim, index._layout, value._layout)
        if plan and not (overlaps(view, index) or overlaps(view, value)):
            with contextlib.suppress(IndexError):  # nothing is written, and the way below names the index
                launch(plan, index, value, out=view)
                return
    reduce, counts = "sum" if accumulate else None, [each._layout.numel for each in indices.values()]
    in_place = max(indices) < view.ndim - 1 or 4 * max(counts) < view._layout.numel
    in_place = in_place and max(view._layout.extent, math.prod(counts)) < _MOST_SORTED
    totals, items = (
        _widened(operation, x, reduce, in_place) for x in (view, _source(operation, view, value))
    )
    table, index, indexed, dims = lookup_in(operation, totals, indices)
    items = _without_leading_ones(items, len(table.shape))
    if broadcast_shape(operation, (items.shape, table.shape)) != table.shape:
        raise RuntimeError(f"{operation}: {value._layout} cannot be broadcast to {list(table.shape)}")
    if not table.numel:
        return
    if len(dims) > 1:  # positions may repeat along any of the index's dimensions, so those become one
        spanned = [size if dim in dims else 1 for dim, size in enumerate(table.shape)]
        index, items, places = (
            flatten(each, dims[0], dims[-1])
            for each in (expand(index, spanned), expand(items, table.shape), view_of(totals, table))
        )
        table = places._layout
    _write_items(operation, totals, table, indexed, dims[0], index, items, reduce, IndexError)
    if totals is not view:
        copy_unchecked(view, totals)


@method
def __setitem__(self: Tensor, key: Any, value: Any) -> None:
    """Write a number, or a tensor that broadcasts, to the elements that the subscript names."""
    _put("index assignment", self, key, value)


@method
def index_put_(
    input: Tensor, indices: Sequence[Tensor | None], values: Tensor, accumulate: bool = False
) -> Tensor:
    """`input[indices] = values`. With `accumulate` the values are added, repeated positions included."""
    layout_in("index_put", input)
    if not isinstance(indices, (tuple, list)):
        raise TypeError(f"index_put: indices must be a tuple of Tensors, not {type(indices).__name__}")
    _put("index_put", input, tuple(slice(None) if x is None else x for x in indices), values, accumulate)
    return input


@method
def index_put(
    input: Tensor, indices: Sequence[Tensor | None], values: Tensor, accumulate: bool = False
) -> Tensor:
    """`index_put_` on a copy."""
    return index_put_(_clone("index_put", input), indices, values, accumulate)


def _slices_at(operation: str, target: Tensor, dim: int, index: Tensor) -> tuple[int, Tensor]:
    """The dimension resolved, and the index as `scatter` would take it."""
    dim = wrap_dim(operation, dim, target.ndim)
    if len(layout_in(operation, index).shape) > 1:
        raise IndexError(f"{operation}: the index must be a vector, not {index._layout}")
    index = positions_in(operation, index)
    shape, vector = list(target.shape or (1,)), as_vector(index._layout)
    strides = [0] * len(shape)
    shape[dim], strides[dim] = vector.shape[0], vector.strides[0]
    return dim, view_of(index, layout_of(index.dtype, tuple(shape), tuple(strides)))


def _slices_from(operation: str, target: Tensor, index: Tensor, source: Tensor) -> Tensor:
    if (layout_in(operation, source).shape or (1,)) != index.shape:
        raise RuntimeError(
            f"{operation}: the source must be of shape {list(index.shape)}, not {source._layout}"
        )
    return _source(operation, target, source)


@method
def index_add_(self: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: float = 1) -> Tensor:
    """Add `alpha` times the source's slices at the listed positions along a dimension."""
    dim, index = _slices_at("index_add", self, dim, index)
    items = _slices_from("index_add", self, index, source)
    if alpha != 1 and self.dtype not in dtypes.COMPUTED_IN_FLOAT32:
        items, alpha = items * stored_number("index_add", alpha, self.dtype), 1
    return _write_along("index_add", self, dim, index, items, "sum", factor=float(alpha), error=IndexError)


@method
def index_add(
    input: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: float = 1, out: Tensor | None = None
) -> Tensor:
    """`index_add_` on a copy."""
    return deliver("index_add", index_add_(_clone("index_add", input), dim, index, source, alpha=alpha), out)


@method
def index_copy_(self: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    """Copy the source's slices to the listed positions along a dimension."""
    dim, index = _slices_at("index_copy", self, dim, index)
    items = _slices_from("index_copy", self, index, source)
    return _write_along("index_copy", self, dim, index, items, error=IndexError)


@method
def index_copy(
    input: Tensor, dim: int, index: Tensor, source: Tensor, *, out: Tensor | None = None
) -> Tensor:
    """`index_copy_` on a copy."""
    return deliver("index_copy", index_copy_(_clone("index_copy", input), dim, index, source), out)


@method
def index_fill_(self: Tensor, dim: int, index: Tensor, value: Tensor | float) -> Tensor:
    """Fill the slices at the listed positions along a dimension."""
    if isinstance(value, Tensor) and value.shape:
        raise RuntimeError(f"index_fill: the value must have no dimensions, not {value._layout}")
    dim, index = _slices_at("index_fill", self, dim, index)
    item = _source("index_fill", self, value)
    return _write_along("index_fill", self, dim, index, item, wraps=True, error=IndexError)


@method
def index_fill(input: Tensor, dim: int, index: Tensor, value: Tensor | float) -> Tensor:
    """`index_fill_` on a copy."""
    return index_fill_(_clone("index_fill", input), dim, index, value)


def _scatter(
    operation: str,
    target: Tensor,
    dim: int,
    index: Tensor,
    src: Any,
    reduce: str | None,
    include_self: bool,
    is_copy: bool = False,
) -> Tensor:
    dim, index = wrap_dim(operation, dim, target.ndim), positions_in(operation, index)
    items, shape = _source(operation, target, src), index._layout.shape or (1,)
    if not index._layout.numel:
        return target
    if isinstance(src, Tensor) and items.shape != shape:
        given = as_vector(items._layout)
        if len(given.shape) != len(shape) or any(map(operator.lt, given.shape, shape)):
            raise RuntimeError(
                f"{operation}: an index of {index._layout} does not fit the source {src._layout}"
            )
        items = view_of(items, layout_of(given.dtype, shape, given.strides))
    if reduce == "mean":
        _write_means(operation, target, dim, index, items, include_self)
        return target
    if reduce and not include_self:  # any of the items will do to start a minimum or a maximum
        index = copy_of(index) if overlaps(target, index) else index
        start = _source(operation, target, int(reduce == "prod")) if reduce in ("sum", "prod") else items
        _write_along(operation, target, dim, index, start)
    return _write_along(operation, target, dim, index, items, reduce, is_copy=is_copy)


def _reduction(reduce: str | None) -> str | None:
    if reduce not in (None, "add", "multiply"):
        raise RuntimeError(f"scatter: reduce must be 'add' or 'multiply', not {reduce!r}")
    return reduce and {"add": "sum", "multiply": "prod"}[reduce]


@method
def scatter_(
    self: Tensor,
    dim: int,
    index: Tensor,
    src: Tensor | float | None = None,
    *,
    value: float | None = None,
    reduce: str | None = None,
) -> Tensor:
    """For `dim=0`, `self[index[i, j], j] = src[i, j]`. `reduce` may be "add" or "multiply"."""
    return _scatter("scatter", self, dim, index, value if src is None else src, _reduction(reduce), True)


@method
def scatter(
    input: Tensor,
    dim: int,
    index: Tensor,
    src: Tensor | float | None = None,
    *,
    value: float | None = None,
    reduce: str | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """`scatter_` on a copy."""
    target, src = _clone("scatter", input), value if src is None else src
    return deliver(
        "scatter", _scatter("scatter", target, dim, index, src, _reduction(reduce), True, True), out
    )


@method
def scatter_add_(self: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    """For `dim=0`, `self[index[i, j], j] += src[i, j]`, repeated positions included."""
    return _scatter("scatter_add", self, dim, index, src, "sum", True)


@method
def scatter_add(input: Tensor, dim: int, index: Tensor, src: Tensor, *, out: Tensor | None = None) -> Tensor:
    """`scatter_add_` on a copy."""
    return deliver("scatter_add", scatter_add_(_clone("scatter_add", input), dim, index, src), out)


@method
def scatter_reduce_(
    self: Tensor, dim: int, index: Tensor, src: Tensor, reduce: str, *, include_self: bool = True
) -> Tensor:
    """Scatter, combining what meets at one position by "sum", "prod", "mean", "amax" or "amin"."""
    if reduce not in (*REDUCTIONS, "mean"):
        raise RuntimeError(
            f"scatter_reduce: reduce must be one of {', '.join(REDUCTIONS)} or mean, not {reduce!r}"
        )
    return _scatter("scatter_reduce", self, dim, index, src, reduce, include_self)


@method
def scatter_reduce(
    input: Tensor,
    dim: int,
    index: Tensor,
    src: Tensor,
    reduce: str,
    *,
    include_self: bool = True,
    out: Tensor | None = None,
) -> Tensor:
    """`scatter_reduce_` on a copy."""
    result = scatter_reduce_(
        _clone("scatter_reduce", input), dim, index, src, reduce, include_self=include_self
    )
    return deliver("scatter_reduce", result, out)


@method
def masked_scatter_(self: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    """Write the source's first elements, in order, where the mask is true."""
    name = "masked_scatter"
    if layout_in(name, mask).dtype is not dtypes.bool_:
        raise RuntimeError(f"{name}: the mask must be bool, not {mask.dtype}")
    chosen = np.array(numpy(expand(mask, self.shape)), ndmin=1)
    values, count = numpy(_source(name, self, flatten(source))), np.count_nonzero(chosen)
    if len(values) < count:
        raise RuntimeError(f"{name}: the mask selects {count} elements, but the source is {source._layout}")
    check_writable(name, self)
    np.atleast_1d(numpy(self))[chosen] = values[:count]
    return self


@method
def masked_scatter(input: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    """`masked_scatter_` on a copy of the input, broadcast against the mask."""
    return masked_scatter_(copy_of(broadcast_tensors(input, mask)[0]), mask, source)
