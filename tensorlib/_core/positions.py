"""The native kernels that read and write at positions held in a tensor."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NoReturn

from tensorlib._core.arrays import numpy, wrap_array
from tensorlib._core.copying import cast, dense
from tensorlib._core.dtypes import PARTS, float16, int32, int64
from tensorlib._core.launching import Plan, launch
from tensorlib._core.layout import (
    Layout,
    Shape,
    broadcast_shape,
    dense_layout,
    layout_of,
    plan_cache,
    wrap_dim,
)
from tensorlib._core.loops import Axis, broadcast_axes, fill_loop, merge_axes
from tensorlib._core.runtime import ffi, lib
from tensorlib._core.tensor import Tensor, layout_in

REDUCTIONS = {"sum": lib.TL_SUM, "prod": lib.TL_PRODUCT, "amax": lib.TL_MAX, "amin": lib.TL_MIN}

# An indexed dimension: its length, its stride in bytes, and whether negative positions count from its end.
Indexed = tuple[int, int, bool]


def from_result(array: Any) -> Tensor:
    """What NumPy has made, as a contiguous tensor."""
    return dense(wrap_array(array))


def positions_in(operation: str, index: Tensor) -> Tensor:
    """An index tensor as int64."""
    if layout_in(operation, index).dtype not in (int64, int32) and index._layout.numel:
        raise RuntimeError(f"{operation}: indices must be int64 or int32, not {index.dtype}")
    return cast(index, int64)


def refuse_positions(operation: str, index: Tensor, length: int, error: type[Exception]) -> NoReturn:
    """Name the position that a kernel found out of range."""
    values = numpy(index)
    bad = values.max() if values.max() >= length else values.min()
    raise error(f"{operation}: index {bad} is out of range for a dimension of size {length}") from None


def _fill_lookup(
    native: Any,
    axes: list[Axis],
    layouts: Iterable[Layout],
    indexed: Indexed,
    only_moves: bool = False,
    writes: bool = False,
) -> Any:
    native.length, native.stride, native.wraps = indexed
    elements = [int64 if only_moves and each.dtype.itemsize == 8 else each.dtype for each in layouts]
    if elements[0].is_complex:  # an axis for the two parts
        parts = 2, tuple(each.itemsize // 2 * each.is_complex for each in elements)
        axes = [parts, *axes] if writes else [*axes, parts]
        elements = [PARTS.get(each, each) for each in elements]
    return fill_loop(native.loop, axes, elements)


@plan_cache
def take_plan(table: Layout, index: Layout, indexed: Indexed) -> Plan:
    """`table` has the result's shape, and a stride of 0 wherever the positions do the moving."""
    layouts, native = (dense_layout(table.dtype, table.shape), index, table), ffi.new("tl_take_plan *")
    arrays = _fill_lookup(native, merge_axes(broadcast_axes(table.shape, layouts)), layouts, indexed, True)
    return Plan("take", native, layouts[0], arrays)


@plan_cache
def locate_plan(base: Layout, index: Layout, indexed: Indexed) -> Plan:
    """For `base + position * stride`, with the positions checked."""
    shape, native = broadcast_shape("index", (base.shape, index.shape)), ffi.new("tl_locate_plan *")
    layouts = dense_layout(int64, shape), index, base
    return Plan(
        "locate",
        native,
        layouts[0],
        _fill_lookup(native, merge_axes(broadcast_axes(shape, layouts)), layouts, indexed),
    )


@plan_cache
def scatter_plan(
    table: Layout,
    index: Layout,
    items: Layout,
    dim: int,
    indexed: Indexed,
    reduction: str | None,
    factor: float,
    is_expendable: bool,
) -> Plan:
    """`table` is as in `take_plan`. Positions may repeat along `dim` alone.

    The positions are checked before any is used, unless the table is expendable.
    """
    layouts, size = (table, index, items), table.dtype.itemsize
    axes = broadcast_axes(table.shape, layouts)
    others = merge_axes([axes[each] for each in table.memory_order() if each != dim])
    slices = (size, 0, size)
    runs_inside = bool(others) and (others[-1][1][0] == size or axes[dim][0] < 8 <= others[-1][0])
    if table.dtype is float16 and reduction:
        runs_inside = bool(others) and others[-1][1] == slices
    across = others.pop() if runs_inside else (1, slices)
    native = ffi.new("tl_scatter_plan *")
    native.reduction, native.factor = REDUCTIONS[reduction] if reduction else lib.TL_ASSIGN, factor
    native.is_expendable = is_expendable
    return Plan(
        "scatter",
        native,
        table,
        _fill_lookup(native.lookup, [*others, axes[dim], across], layouts, indexed, not reduction, True),
    )


def as_vector(layout: Layout) -> Layout:
    """The layout itself, unless it has no dimensions."""
    return layout if layout.shape else dense_layout(layout.dtype, (1,))


@plan_cache
def table_along(operation: str, input: Layout, dim: int, shape: Shape, wraps: bool) -> tuple[Layout, Indexed]:
    """What `gather` and `scatter` walk for an index of this shape."""
    input, shape = as_vector(input), shape or (1,)
    dim = wrap_dim(operation, dim, len(input.shape))
    if len(input.shape) != len(shape) or any(d != dim and n > input.shape[d] for d, n in enumerate(shape)):
        raise RuntimeError(f"{operation}: an index of shape {list(shape)} does not fit {input} along {dim}")
    strides = (*input.strides[:dim], 0, *input.strides[dim + 1 :])
    return layout_of(input.dtype, shape, strides), (input.shape[dim], input.byte_strides[dim], wraps)


def take_elements(operation: str, input: Tensor, dim: int, index: Tensor, wraps: bool = False) -> Tensor:
    """`gather`."""
    layout, index = layout_in(operation, input), positions_in(operation, index)
    shape = index._layout.shape
    if not index._layout.numel:
        wrap_dim(operation, dim, len(layout.shape))
        return input.new_empty(shape)
    table, indexed = table_along(operation, layout, dim, shape, wraps)
    try:
        result = launch(take_plan(table, index._layout, indexed), index, input)
    except IndexError:
        refuse_positions(operation, index, indexed[0], RuntimeError)
    return result if shape else result.reshape(())
