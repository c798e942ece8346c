"""Joining tensors."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any, overload

from tensorlib._core import dispatch
from tensorlib._core.copying import copy_plan, deliver
from tensorlib._core.dtypes import ALL, promote_types
from tensorlib._core.launching import Plan, launch
from tensorlib._core.layout import Layout, dense_layout, layout_of, plan_cache, wrap_dim
from tensorlib._core.runtime import ffi, lib
from tensorlib._core.spelling import accepts_axis
from tensorlib._core.tensor import Tensor, layout_in, view_of
from tensorlib.ops.placement import allocate_on
from tensorlib.ops.views import expand, reshape, unsqueeze, unsqueezed_layout

__all__ = [
    "atleast_1d", "atleast_2d", "atleast_3d", "cartesian_prod", "cat", "column_stack", "concat",
    "concatenate", "dstack", "hstack", "meshgrid", "stack", "vstack",
]  # fmt: skip

dispatch.register(
    "cat", "concat", "concatenate", "stack", "hstack", "vstack", "dstack", "column_stack", "cartesian_prod",
    dtypes=ALL,
)  # fmt: skip

_PARTS_AT_ONCE: int = lib.TL_MAX_OPERANDS - 1
# The result, and for each `_PARTS_AT_ONCE` of the parts: a plan for their block of it, and its byte offset.
_Plans = tuple[Layout, list[tuple[Plan, int]]]


@plan_cache
def _cat_plans(dim: int, *layouts: Layout) -> _Plans:
    if not layouts:
        raise ValueError("cat: expected at least one tensor")
    if not all(each.shape for each in layouts):
        raise RuntimeError("cat: a zero-dimensional tensor cannot be concatenated")
    parts = [each for each in layouts if each.shape != (0,)] or layouts[:1]  # PyTorch skips those
    first = parts[0].shape
    dim = wrap_dim("cat", dim, len(first))
    before, after = first[:dim], first[dim + 1 :]
    if any(
        len(each.shape) != len(first) or (each.shape[:dim], each.shape[dim + 1 :]) != (before, after)
        for each in parts
    ):
        raise RuntimeError(f"cat: {list(layouts)} differ in a dimension other than {dim}")
    order = max(parts, key=lambda each: each.numel).memory_order()
    keeps_order = (
        order[-1] == 1
        and len(first) > 3
        and all(each.strides[1] == 1 or each.shape[1] == 1 for each in parts)
    )
    element = functools.reduce(promote_types, (each.dtype for each in layouts))
    shape = (*before, sum(each.shape[dim] for each in parts), *after)
    result = dense_layout(element, shape, order if keeps_order else None)
    lengths = [0 if each.shape == (0,) else each.shape[dim] for each in layouts]
    copies = []
    for each, length in zip(layouts, lengths, strict=True):
        target = layout_of(element, (*before, length, *after), result.strides)
        copies.append(copy_plan(target, each if length else target))
    edges, groups = [0, *itertools.accumulate(lengths)], []
    for number in range(0, len(copies), _PARTS_AT_ONCE):
        group, pitch = copies[number : number + _PARTS_AT_ONCE], result.byte_strides[dim]
        *starts, end = (edge - edges[number] for edge in edges[number : number + len(group) + 1])
        fields = len(group), [each.native for each in group], [start * pitch for start in starts]
        block = layout_of(element, (*before, end, *after), result.strides)
        groups.append((Plan("join", ffi.new("tl_join_plan *", fields), block, group), edges[number] * pitch))
    return result, groups


def _join(
    operation: str,
    plans_for: Callable[..., _Plans],
    tensors: Sequence[Tensor],
    dim: int,
    out: Tensor | None,
) -> Tensor:
    if not isinstance(tensors, (tuple, list)):
        raise TypeError(f"{operation}: expected a list or tuple of Tensors, got {type(tensors).__name__}")
    tensors, layouts = tuple(tensors), []
    for each in tensors:
        layouts.append(each._layout if isinstance(each, Tensor) else layout_in(operation, each))
    layout, groups = plans_for(operator.index(dim), *layouts)
    if len(groups) == 1:
        result = launch(groups[0][0], *tensors)
    else:
        result = allocate_on(operation, tensors[0].device, layout)
        for first, (plan, offset) in zip(itertools.count(0, _PARTS_AT_ONCE), groups):
            launch(plan, *tensors[first : first + _PARTS_AT_ONCE], out=view_of(result, plan.layout, offset))
    return result if out is None else deliver(operation, result, out)


def cat(
    tensors: Sequence[Tensor], dim: int = 0, *, axis: int | None = None, out: Tensor | None = None
) -> Tensor:
    """Concatenate along an existing dimension. `axis` is another name for `dim`."""
    return _join("cat", _cat_plans, tensors, dim if axis is None else axis, out)


@accepts_axis
def concat(tensors: Sequence[Tensor], dim: int = 0, *, out: Tensor | None = None) -> Tensor:
    """Another name for `cat`."""
    return cat(tensors, dim, out=out)


@accepts_axis
def concatenate(tensors: Sequence[Tensor], dim: int = 0, *, out: Tensor | None = None) -> Tensor:
    """Another name for `cat`."""
    return cat(tensors, dim, out=out)


def _shapes(operation: str, tensors: Sequence[Tensor]) -> list[tuple[int, ...]]:
    if not isinstance(tensors, (tuple, list)):
        raise TypeError(f"{operation}: expected a list or tuple of Tensors, got {type(tensors).__name__}")
    if not tensors:
        raise RuntimeError(f"{operation}: expected at least one tensor")
    return [layout_in(operation, each).shape for each in tensors]


@plan_cache
def _stack_plans(dim: int, *layouts: Layout) -> _Plans:
    if not layouts:
        raise RuntimeError("stack: expected at least one tensor")
    if len({each.shape for each in layouts}) > 1:
        raise RuntimeError(f"stack: the shapes {[list(each.shape) for each in layouts]} are not all equal")
    dim = wrap_dim("stack", dim, len(layouts[0].shape) + 1)
    return _cat_plans(dim, *(unsqueezed_layout(each, dim) for each in layouts))


def stack(
    tensors: Sequence[Tensor], dim: int = 0, *, axis: int | None = None, out: Tensor | None = None
) -> Tensor:
    """Join tensors of one shape along a new dimension. `axis` is another name for `dim`."""
    return _join("stack", _stack_plans, tensors, dim if axis is None else axis, out)


def _at_least(operation: str, rank: int, tensors: Sequence[Tensor]) -> list[Tensor]:
    """A missing second dimension goes in front, and a missing third one behind."""
    padded = []
    for each, shape in zip(tensors, _shapes(operation, tensors), strict=True):
        shape = (1,) * (min(rank, 2) - len(shape)) + shape
        padded.append(reshape(each, shape + (1,) * (rank - len(shape))))
    return padded


def _one_or_all(rank: int, tensors: tuple[Any, ...]) -> Any:
    if len(tensors) == 1 and isinstance(tensors[0], Tensor):
        return _at_least(f"atleast_{rank}d", rank, tensors)[0]
    return tuple(_at_least(f"atleast_{rank}d", rank, tensors[0] if len(tensors) == 1 else tensors))


@overload
def atleast_1d(tensor: Tensor, /) -> Tensor: ...
@overload
def atleast_1d(tensors: Sequence[Tensor], /) -> tuple[Tensor, ...]: ...
@overload
def atleast_1d(first: Tensor, second: Tensor, /, *more: Tensor) -> tuple[Tensor, ...]: ...
def atleast_1d(*tensors: Tensor | Sequence[Tensor]) -> Any:
    """A view with one dimension or more; a tuple of them for several tensors."""
    return _one_or_all(1, tensors)


@overload
def atleast_2d(tensor: Tensor, /) -> Tensor: ...
@overload
def atleast_2d(tensors: Sequence[Tensor], /) -> tuple[Tensor, ...]: ...
@overload
def atleast_2d(first: Tensor, second: Tensor, /, *more: Tensor) -> tuple[Tensor, ...]: ...
def atleast_2d(*tensors: Tensor | Sequence[Tensor]) -> Any:
    """A view with two dimensions or more; a tuple of them for several tensors."""
    return _one_or_all(2, tensors)


@overload
def atleast_3d(tensor: Tensor, /) -> Tensor: ...
@overload
def atleast_3d(tensors: Sequence[Tensor], /) -> tuple[Tensor, ...]: ...
@overload
def atleast_3d(first: Tensor, second: Tensor, /, *more: Tensor) -> tuple[Tensor, ...]: ...
def atleast_3d(*tensors: Tensor | Sequence[Tensor]) -> Any:
    """A view with three dimensions or more; a tuple of them for several tensors."""
    return _one_or_all(3, tensors)


def hstack(tensors: Sequence[Tensor], *, out: Tensor | None = None) -> Tensor:
    """Concatenate vectors end to end, and anything larger along dimension 1."""
    parts = _at_least("hstack", 1, tensors)
    return cat(parts, int(parts[0].ndim > 1), out=out)


def vstack(tensors: Sequence[Tensor], *, out: Tensor | None = None) -> Tensor:
    """Concatenate along dimension 0, with vectors as rows."""
    return cat(_at_least("vstack", 2, tensors), 0, out=out)


def dstack(tensors: Sequence[Tensor], *, out: Tensor | None = None) -> Tensor:
    """Concatenate along dimension 2."""
    return cat(_at_least("dstack", 3, tensors), 2, out=out)


def column_stack(tensors: Sequence[Tensor], *, out: Tensor | None = None) -> Tensor:
    """Concatenate along dimension 1, with vectors as columns."""
    parts = _at_least("column_stack", 1, tensors)
    return cat([each if each.ndim > 1 else unsqueeze(each, 1) for each in parts], 1, out=out)


def meshgrid(*tensors: Any, indexing: str | None = None) -> tuple[Tensor, ...]:
    """Views that repeat each vector over a grid. `indexing="xy"` swaps the grid's first two dimensions."""
    vectors = tensors[0] if len(tensors) == 1 and not isinstance(tensors[0], Tensor) else tensors
    shapes = _shapes("meshgrid", vectors)
    if any(len(each) > 1 for each in shapes) or len({each.dtype for each in vectors}) > 1:
        raise RuntimeError(f"meshgrid: expected vectors of one dtype, got {[x._layout for x in vectors]}")
    if indexing not in (None, "ij", "xy"):
        raise RuntimeError(f"meshgrid: indexing must be 'ij' or 'xy', not {indexing!r}")
    places = list(range(len(vectors)))
    if indexing == "xy":
        places[:2] = places[:2][::-1]
    grid = [vectors[place]._layout.numel for place in places]
    return tuple(
        expand(reshape(each, [size if dim == place else 1 for dim, size in enumerate(grid)]), grid)
        for each, place in zip(vectors, places, strict=True)
    )


def cartesian_prod(*tensors: Tensor) -> Tensor:
    """A row for each way to pick one element from every vector."""
    columns = [reshape(each, each._layout.numel) for each in meshgrid(tensors)]
    return stack(columns, 1) if len(columns) > 1 else columns[0]
