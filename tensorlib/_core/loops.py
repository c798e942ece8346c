"""Builds the native loop nest that walks several strided operands together."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tensorlib._core.dtypes import PARTS, dtype
from tensorlib._core.layout import Layout, Shape, broadcast_strides
from tensorlib._core.runtime import ffi

# A loop's size and its operands' strides in bytes.
Axis = tuple[int, Shape]


def merge_axes(axes: Sequence[Axis]) -> list[Axis]:
    """Drop axes of size 1, and join neighbours that every operand walks as one."""
    merged: list[Axis] = []
    for size, strides in axes:
        if merged and merged[-1][1] == tuple(size * stride for stride in strides):
            merged[-1] = (merged[-1][0] * size, strides)
        elif size != 1:
            merged.append((size, strides))
    return merged


def broadcast_axes(shape: Sequence[int], layouts: Sequence[Layout]) -> list[Axis]:
    strides = [broadcast_strides(each.shape, each.byte_strides, len(shape)) for each in layouts]
    return list(zip(shape, zip(*strides, strict=True), strict=True))


def elementwise_axes(layouts: Sequence[Layout]) -> list[Axis]:
    """Axes in the memory order of the first layout, the output."""
    axes = broadcast_axes(layouts[0].shape, layouts)
    return merge_axes([axes[dim] for dim in layouts[0].memory_order()])


def fill_loop(loop: Any, axes: Sequence[Axis], dtypes: Sequence[dtype]) -> Any:
    """Fill a `tl_loop`. The result holds its arrays, and has to live as long as the loop."""
    if all(each.is_complex for each in dtypes):  # a copy, which moves the parts
        dtypes = [PARTS[each] for each in dtypes]
        axes = merge_axes([*axes, (2, tuple(each.itemsize for each in dtypes))])
    if not axes:
        axes = [(1, tuple(each.itemsize for each in dtypes))]
    if len(axes) == 1:
        axes = [(1, (0,) * len(dtypes)), *axes]
    by_operand = [strides[operand] for operand in range(len(dtypes)) for _, strides in axes]
    numbers = ffi.new("int64_t[]", [size for size, _ in axes] + by_operand)
    loop.rank, loop.operands = len(axes), len(dtypes)
    loop.shape, loop.strides = numbers, numbers + len(axes)
    loop.dtypes = [each._code for each in dtypes]
    return numbers
