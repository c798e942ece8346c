"""Writing by subscript, by index tensor and by mask."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorlib._core import dispatch, dtypes
from tensorlib._core.arrays import Array, numpy, wide_array, wrap_array
from tensorlib._core.copying import cast, check_writable, copy_of, copy_unchecked, deliver, overlaps, write
from tensorlib._core.layout import wrap_dim
from tensorlib._core.methods import method
from tensorlib._core.positions import along_dim, index_array
from tensorlib._core.scalars import fill_value, stored_number
from tensorlib._core.subscripts import basic_view, numpy_subscript, resolve
from tensorlib._core.tensor import Tensor, layout_in
from tensorlib.ops.views import broadcast_tensors, expand, flatten, squeeze

__all__ = [
    "index_add", "index_copy", "index_fill", "index_put", "index_put_", "masked_scatter", "scatter",
    "scatter_add", "scatter_reduce",
]  # fmt: skip

dispatch.register(
    "__setitem__",
    "index_copy",
    "index_fill",
    "index_put",
    "masked_scatter",
    "scatter",
    dtypes=dtypes.ALL,
    native=False,
)
dispatch.register_float32_only("index_add", "scatter_add", "scatter_reduce")

_REDUCERS: dict[str, np.ufunc] = {
    "sum": np.add, "mean": np.add, "prod": np.multiply, "amax": np.maximum, "amin": np.minimum,
}  # fmt: skip


def _clone(operation: str, input: Tensor) -> Tensor:
    layout_in(operation, input)
    return copy_of(input)


def _source(operation: str, target: Tensor, value: Any) -> Tensor:
    """What is to be written: of the target's dtype, and apart from its memory."""
    if not isinstance(value, Tensor):
        return fill_value(operation, value, target.dtype)
    if value.dtype is not target.dtype and value.shape:
        raise RuntimeError(f"{operation}: cannot write {value._layout} into {target._layout}")
    return copy_of(value, target.dtype) if overlaps(target, value) else cast(value, target.dtype)


def _assign(operation: str, target: Tensor, subscript: Any, values: Array) -> None:
    check_writable(operation, target)
    try:
        np.atleast_1d(numpy(target))[subscript] = values
    except ValueError as error:
        raise RuntimeError(f"{operation}: {error}") from None


def _combine(
    operation: str, target: Tensor, subscript: Any, values: Array, reduce: str, include_self: bool = True
) -> None:
    """Reduce into the target on a wide copy, so that an element that is hit many times rounds once."""
    check_writable(operation, target)
    totals = np.array(wide_array(target), ndmin=1)
    if reduce == "mean":  # the sum may leave a range that the mean stays in
        if target.dtype is dtypes.bool_:
            raise RuntimeError(f"{operation}: bool tensors have no mean")
        is_long = target.dtype.itemsize == 8
        wide = ((np.int64, object), (np.float64, np.longdouble))[target.dtype.is_floating_point][is_long]
        narrow, totals, values = totals.dtype, totals.astype(wide), values.astype(wide)
    with np.errstate(all="ignore"):
        if not include_self:  # any of the values will do to start a minimum or a maximum
            totals[subscript] = {"sum": 0, "mean": 0, "prod": 1}.get(reduce, values)
        _REDUCERS[reduce].at(totals, subscript, values)
        if reduce == "mean":
            counts = np.full(totals.shape, int(include_self))
            np.add.at(counts, subscript, 1)
            counts = np.maximum(counts, 1).astype(wide)
            totals = (totals / counts if target.dtype.is_floating_point else totals // counts).astype(narrow)
    copy_unchecked(target, wrap_array(totals.reshape(target.shape)))


def _without_leading_ones(value: Tensor, rank: int) -> Tensor:
    return squeeze(value, tuple(range(value.ndim - rank))) if value.ndim > rank else value


def _put(operation: str, target: Tensor, key: Any, value: Any, accumulate: bool = False) -> None:
    view, indices = basic_view(target, key), None
    if view is None:
        view, indices = resolve(target, key)
    if isinstance(value, (list, tuple, np.ndarray)):
        value = cast(wrap_array(value), target.dtype)
    elif not isinstance(value, Tensor):
        value = stored_number(operation, value, target.dtype)
    if not indices and not accumulate:
        write(operation, view, _without_leading_ones(value, view.ndim))
        return
    # The indices are copied because they may lie in the target.
    subscript = numpy_subscript(view, {dim: each.copy() for dim, each in (indices or {}).items()})
    value = _source(operation, view, value)
    if accumulate:
        shape = numpy(view)[subscript].shape
        _combine(operation, view, subscript, wide_array(expand(value, shape)), "sum")
    else:
        _assign(operation, view, subscript, numpy(value))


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


def _slices_at(
    operation: str, target: Tensor, dim: int, index: Tensor, wraps: bool = False
) -> tuple[Any, ...]:
    dim = wrap_dim(operation, dim, target.ndim)
    if len(layout_in(operation, index).shape) > 1:
        raise IndexError(f"{operation}: the index must be a vector, not {index._layout}")
    positions = index_array(operation, index, (target.shape or (1,))[dim], wraps=wraps)
    return (*[slice(None)] * dim, positions.reshape(-1))


def _slices_from(operation: str, target: Tensor, subscript: tuple[Any, ...], source: Tensor) -> Tensor:
    shape = list(target.shape or (1,))
    shape[len(subscript) - 1] = len(subscript[-1])
    if list(layout_in(operation, source).shape or (1,)) != shape:
        raise RuntimeError(f"{operation}: the source must be of shape {shape}, not {source._layout}")
    return _source(operation, target, source)


@method
def index_add_(self: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: float = 1) -> Tensor:
    """Add `alpha` times the source's slices at the listed positions along a dimension."""
    subscript = _slices_at("index_add", self, dim, index)
    values = wide_array(_slices_from("index_add", self, subscript, source))
    with np.errstate(all="ignore"):
        _combine("index_add", self, subscript, values * np.asarray(alpha).astype(values.dtype), "sum")
    return self


@method
def index_add(
    input: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: float = 1, out: Tensor | None = None
) -> Tensor:
    """`index_add_` on a copy."""
    return deliver("index_add", index_add_(_clone("index_add", input), dim, index, source, alpha=alpha), out)


@method
def index_copy_(self: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    """Copy the source's slices to the listed positions along a dimension."""
    subscript = _slices_at("index_copy", self, dim, index)
    _assign("index_copy", self, subscript, numpy(_slices_from("index_copy", self, subscript, source)))
    return self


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
    subscript = _slices_at("index_fill", self, dim, index, wraps=True)
    _assign("index_fill", self, subscript, numpy(_source("index_fill", self, value)))
    return self


@method
def index_fill(input: Tensor, dim: int, index: Tensor, value: Tensor | float) -> Tensor:
    """`index_fill_` on a copy."""
    return index_fill_(_clone("index_fill", input), dim, index, value)


def _scatter(
    operation: str, target: Tensor, dim: int, index: Tensor, src: Any, reduce: str | None, include_self: bool
) -> Tensor:
    subscript, source = along_dim(operation, target, dim, index), _source(operation, target, src)
    if not index._layout.numel:
        return target
    values = wide_array(source) if reduce else numpy(source)
    if isinstance(src, Tensor):
        values, shape = np.atleast_1d(values), index.shape or (1,)
        if values.ndim != len(shape) or any(np.less(values.shape, shape)):
            raise RuntimeError(
                f"{operation}: an index of {index._layout} does not fit the source {src._layout}"
            )
        values = values[tuple(map(slice, shape))]
    if reduce:
        _combine(operation, target, subscript, values, reduce, include_self)
    else:
        _assign(operation, target, subscript, values)
    return target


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
    reductions = {None: None, "add": "sum", "multiply": "prod"}
    if reduce not in reductions:
        raise RuntimeError(f"scatter: reduce must be 'add' or 'multiply', not {reduce!r}")
    return _scatter("scatter", self, dim, index, value if src is None else src, reductions[reduce], True)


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
    return deliver(
        "scatter", scatter_(_clone("scatter", input), dim, index, src, value=value, reduce=reduce), out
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
    if reduce not in _REDUCERS:
        raise RuntimeError(f"scatter_reduce: reduce must be one of {', '.join(_REDUCERS)}, not {reduce!r}")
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
    _assign(name, self, chosen, values[:count])
    return self


@method
def masked_scatter(input: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    """`masked_scatter_` on a copy of the input, broadcast against the mask."""
    return masked_scatter_(copy_of(broadcast_tensors(input, mask)[0]), mask, source)
