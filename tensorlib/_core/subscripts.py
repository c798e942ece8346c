"""What a subscript means: a view for integers, slices, None and ..., then index arrays on that view."""

from __future__ import annotations

import numbers
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tensorlib._core.arrays import numpy, wrap_array
from tensorlib._core.copying import cast
from tensorlib._core.dtypes import INTEGERS, int64
from tensorlib._core.launching import Plan, launch
from tensorlib._core.layout import (
    Layout,
    Shape,
    broadcast_shape,
    layout_of,
    plan_cache,
)
from tensorlib._core.masks import coordinates
from tensorlib._core.positions import Indexed, locate_plan, refuse_positions
from tensorlib._core.tensor import Tensor, view_of

# A slice is written as (start, stop, step), which can be hashed.
ALL_OF_IT = (None, None, None)
_PLAIN = frozenset((int, type(None)))
_ZERO = wrap_array(np.broadcast_to(np.int64(0), ()))  # read-only


def _with_ellipsis_filled(layout: Layout, items: Sequence[Any], used: int) -> list[Any]:
    spare = len(layout.shape) - used
    if spare < 0:
        raise IndexError(f"index: {used} indices are too many for {layout}")
    places = [place for place, item in enumerate(items) if item is Ellipsis] or [len(items)]
    if len(places) > 1:
        raise IndexError("index: a subscript may hold only one ellipsis")
    return [*items[: places[0]], *[ALL_OF_IT] * spare, *items[places[0] + 1 :]]


@plan_cache
def basic_plan(layout: Layout, *items: Any) -> tuple[Layout, int]:
    """The layout and byte offset of a view."""
    shape, strides, offset, dim = [], [], 0, 0
    for item in _with_ellipsis_filled(layout, items, sum(each not in (None, Ellipsis) for each in items)):
        if item is None:
            shape.append(1)
            strides.append(layout.shape[dim] * layout.strides[dim] if dim < len(layout.shape) else 1)
            continue
        size, stride = layout.shape[dim], layout.strides[dim]
        if isinstance(item, tuple):
            if item[2] is not None and item[2] <= 0:
                raise ValueError(f"index: a slice's step must be positive, not {item[2]}; flip() reverses")
            taken = range(size)[slice(*item)]
            shape.append(len(taken))
            strides.append(stride * taken.step if len(taken) > 1 else stride)
            offset += taken.start * stride
        elif -size <= item < size:
            offset += item % size * stride
        else:
            raise IndexError(f"index: {item} is out of range for dimension {dim} of {layout}")
        dim += 1
    result = layout_of(layout.dtype, tuple(shape), tuple(strides))
    return result, offset * layout.dtype.itemsize if result.numel else 0


def basic_view(tensor: Tensor, key: Any) -> Tensor | None:
    """The view for a subscript of plain integers, slices, None and ...; None for any other subscript."""
    items = []
    for item in key if type(key) is tuple else (key,):
        if type(item) is slice:
            item = start, stop, step = item.start, item.stop, item.step
            if not (type(start) in _PLAIN and type(stop) in _PLAIN and type(step) in _PLAIN):
                return None
        elif type(item) not in _PLAIN and item is not Ellipsis:
            return None
        items.append(item)
    return view_of(tensor, *basic_plan(tensor._layout, *items))


def _parse(item: Any) -> Any:
    """An item of `basic_plan`, a tensor of int64, or an array that is a mask."""
    if item is None or item is Ellipsis:
        return item
    if isinstance(item, slice):
        return tuple(None if x is None else operator.index(x) for x in (item.start, item.stop, item.step))
    if isinstance(item, numbers.Integral) and not isinstance(item, bool):
        return int(item)
    if isinstance(item, Tensor) and item.dtype in INTEGERS and item.dtype.is_signed:
        return cast(item, int64) if item.shape else int(item)
    array = numpy(item) if isinstance(item, Tensor) else np.asarray(item)
    if array.size == 0 and not isinstance(item, (Tensor, np.ndarray)):
        return wrap_array(array.astype(np.int64))
    if array.dtype in (np.bool_, np.uint8):
        return array.astype(bool, copy=False)
    if array.dtype.kind != "i":
        given = item.dtype if isinstance(item, Tensor) else type(item).__name__
        raise IndexError(
            f"index: expected integers, slices, None, ..., or integer or bool tensors, got {given}"
        )
    return cast(wrap_array(array), int64) if array.ndim else int(array)


def _is_mask(item: Any) -> bool:
    return isinstance(item, np.ndarray)


def _bare_indices(tensor: Tensor, key: Any) -> dict[int, Tensor] | None:
    """For the usual subscript, which has nothing but int64 tensors and colons."""
    items, indices = key if type(key) is tuple else (key,), {}
    for dim, item in enumerate(items):
        if type(item) is Tensor and item._layout.dtype is int64 and item._layout.shape:
            indices[dim] = item
        elif type(item) is not slice or not item.start is item.stop is item.step is None:
            return None
    return indices if len(items) <= len(tensor._layout.shape) else None


def resolve(tensor: Tensor, key: Any) -> tuple[Tensor, dict[int, Tensor]]:
    """A view, and integer indices for some of its dimensions. As in PyTorch, plain integers go first."""
    if bare := _bare_indices(tensor, key):
        return tensor, bare
    nested = (Tensor, list, tuple, slice, np.ndarray, type(None), type(Ellipsis))
    if isinstance(key, list) and len(key) < 32 and any(isinstance(each, nested) for each in key):
        key = tuple(key)  # PyTorch's rule, inherited from old NumPy
    items = [_parse(each) for each in (key if isinstance(key, tuple) else (key,))]
    used = sum(each.ndim if _is_mask(each) else each is not None and each is not Ellipsis for each in items)
    basic: list[Any] = []
    indices: dict[int, Tensor] = {}
    masks: dict[int, Shape] = {}
    for item in _with_ellipsis_filled(tensor._layout, items, used):
        dim = sum(not isinstance(each, int) for each in basic)
        if _is_mask(item):
            masks[dim] = item.shape
            indices.update(enumerate(map(wrap_array, coordinates(np.atleast_1d(item))), dim))
            basic += [ALL_OF_IT] * item.ndim or [None]
        elif isinstance(item, Tensor):
            indices[dim] = item
            basic.append(ALL_OF_IT)
        else:
            basic.append(item)
    view = view_of(tensor, *basic_plan(tensor._layout, *basic))
    for dim, shape in masks.items():
        if view.shape[dim : dim + len(shape)] != shape:
            raise IndexError(
                f"index: a mask of shape {list(shape)} does not fit its place in {tensor._layout}"
            )
    return view, indices


class Lookup(NamedTuple):
    """What index tensors pick from a view, as `take_plan` wants it."""

    table: Layout
    positions: Tensor  # which broadcast against the table
    indexed: Indexed
    dims: range  # of the table, which the index tensors span


@plan_cache
def _lookup_plan(
    operation: str, layout: Layout, dims: Shape, *indices: Layout
) -> tuple[list[Plan], Layout, Layout, Indexed, range]:
    """A plan for each index that joins the offsets, their layout in the end, and the rest of a `Lookup`."""
    try:
        spanned = broadcast_shape(operation, [each.shape for each in indices])
    except RuntimeError as error:
        raise IndexError(f"{error}, as indices of {layout}") from None
    first = min(dims) if max(dims) - min(dims) < len(dims) else 0
    kept = [
        axis for dim, axis in enumerate(zip(layout.shape, layout.strides, strict=True)) if dim not in dims
    ]
    shape, strides = zip(*kept[:first], *[(size, 0) for size in spanned], *kept[first:], strict=True)
    plans, size = [], layout.dtype.itemsize
    if len(dims) == 1:
        index, indexed = indices[0], (layout.shape[dims[0]], layout.byte_strides[dims[0]], True)
    else:
        index, indexed = _ZERO._layout, (layout.extent // size, size, False)
        for dim, each in zip(dims, indices, strict=True) if all(spanned) else ():
            plans.append(locate_plan(index, each, (layout.shape[dim], layout.strides[dim], True)))
            index = plans[-1].layout
    after = len(kept) - first
    index = layout_of(int64, (*index.shape, *[1] * after), (*index.strides, *[0] * after))
    return plans, index, layout_of(layout.dtype, shape, strides), indexed, range(first, first + len(spanned))


def lookup_in(operation: str, view: Tensor, indices: dict[int, Tensor]) -> Lookup:
    """Several index tensors become one of offsets. Their dimensions go first, unless they are neighbours."""
    layouts = [each._layout for each in indices.values()]
    plans, layout, table, indexed, dims = _lookup_plan(operation, view._layout, tuple(indices), *layouts)
    index = _ZERO if len(layouts) > 1 else next(iter(indices.values()))
    for plan, (dim, each) in zip(plans, indices.items(), strict=False):
        try:
            index = launch(plan, each, index)
        except IndexError:
            refuse_positions(operation, each, view.shape[dim], IndexError)
    return Lookup(table, view_of(index, layout), indexed, dims)
