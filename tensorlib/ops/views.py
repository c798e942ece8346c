"""Views: other layouts over the same memory."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence

from tensorlib._core.copying import dense
from tensorlib._core.layout import (
    Layout,
    Shape,
    dense_layout,
    int_tuple,
    layout_of,
    plan_cache,
    wrap_dim,
    wrap_dims,
)
from tensorlib._core.methods import method
from tensorlib._core.tensor import Tensor, layout_in, view_of

__all__ = ["narrow", "permute", "reshape", "transpose", "unsqueeze"]


def _resolve_shape(operation: str, layout: Layout, shape: Shape) -> Shape:
    known = math.prod(size for size in shape if size != -1)
    if shape.count(-1) == 1 and known > 0:
        shape = tuple(layout.numel // known if size == -1 else size for size in shape)
    if min(shape, default=0) < 0 or math.prod(shape) != layout.numel:
        raise RuntimeError(f"{operation}: {layout} cannot take the shape {list(shape)}")
    return shape


def _view_strides(layout: Layout, shape: Shape) -> Shape | None:
    """Strides that give the new shape with no copy: each new dimension must lie within one dense run."""
    runs: list[tuple[int, int]] = []
    for size, stride in zip(layout.shape, layout.strides, strict=True):
        if runs and runs[-1][1] == size * stride:
            runs[-1] = (runs[-1][0] * size, stride)
        elif size != 1:
            runs.append((size, stride))
    strides, left, stride = [], 1, 1
    for size in reversed(shape):
        if left == 1 and size != 1:
            left, stride = runs.pop()
        if left % size:
            return None
        strides.append(stride)
        left, stride = left // size, stride * size
    return tuple(reversed(strides))


@plan_cache
def reshaped_layout(operation: str, layout: Layout, *shape: int) -> tuple[Layout, bool]:
    """The layout under a new shape, and whether it is a view rather than that of a contiguous copy."""
    shape = _resolve_shape(operation, layout, tuple(map(operator.index, shape)))
    strides = None if layout.is_contiguous else _view_strides(layout, shape)
    if strides is None:
        return dense_layout(layout.dtype, shape), layout.is_contiguous
    return layout_of(layout.dtype, shape, strides), True


@method
def reshape(input: Tensor, *shape: int | Sequence[int]) -> Tensor:
    """The same elements in another shape: a view if possible, else a copy. One size may be -1."""
    layout, is_view = reshaped_layout("reshape", layout_in("reshape", input), *int_tuple(shape))
    return view_of(input if is_view else dense(input), layout)


@plan_cache
def _permuted(layout: Layout, dims: Shape) -> Layout:
    if len(dims) != len(layout.shape):
        raise RuntimeError(f"permute: {list(dims)} does not name each dimension of {layout}")
    dims = wrap_dims("permute", dims, len(dims))
    return layout_of(
        layout.dtype, tuple(layout.shape[d] for d in dims), tuple(layout.strides[d] for d in dims)
    )


@method
def permute(input: Tensor, *dims: int | Sequence[int]) -> Tensor:
    """A view with the dimensions in another order."""
    return view_of(input, _permuted(layout_in("permute", input), int_tuple(dims)))


@plan_cache
def _transposed(layout: Layout, first: int, second: int) -> Layout:
    rank = len(layout.shape)
    first, second = wrap_dim("transpose", first, rank), wrap_dim("transpose", second, rank)
    return _permuted(layout, tuple({first: second, second: first}.get(dim, dim) for dim in range(rank)))


@method
def transpose(input: Tensor, dim0: int, dim1: int) -> Tensor:
    """A view with two dimensions swapped."""
    return view_of(input, _transposed(layout_in("transpose", input), dim0, dim1))


@plan_cache
def _unsqueezed(layout: Layout, dim: int) -> Layout:
    shape, strides = layout.shape, layout.strides
    dim = wrap_dim("unsqueeze", dim, len(shape) + 1)
    stride = shape[dim] * strides[dim] if dim < len(shape) else 1
    return layout_of(layout.dtype, (*shape[:dim], 1, *shape[dim:]), (*strides[:dim], stride, *strides[dim:]))


@method
def unsqueeze(input: Tensor, dim: int) -> Tensor:
    """A view with a new dimension of size 1."""
    return view_of(input, _unsqueezed(layout_in("unsqueeze", input), dim))


@plan_cache
def _narrowed(layout: Layout, dim: int, start: int, length: int) -> tuple[Layout, int]:
    shape, start, length = layout.shape, operator.index(start), operator.index(length)
    if not shape:
        raise RuntimeError("narrow: the tensor has no dimensions")
    dim = wrap_dim("narrow", dim, len(shape))
    if not -shape[dim] <= start <= shape[dim]:
        raise IndexError(f"narrow: start {start} is out of range for dimension {dim} of {layout}")
    start += shape[dim] if start < 0 else 0
    if not 0 <= length <= shape[dim] - start:
        raise RuntimeError(f"narrow: {length} elements from {start} do not fit dimension {dim} of {layout}")
    narrowed = layout_of(layout.dtype, (*shape[:dim], length, *shape[dim + 1 :]), layout.strides)
    return narrowed, start * layout.byte_strides[dim] if narrowed.numel else 0


@method
def narrow(input: Tensor, dim: int, start: int, length: int) -> Tensor:
    """A view of `length` elements from `start` along a dimension."""
    return view_of(input, *_narrowed(layout_in("narrow", input), dim, operator.index(start), length))


@plan_cache
def _expanded(layout: Layout, sizes: Shape) -> Layout:
    new = len(sizes) - len(layout.shape)
    old_shape, old_strides = (1,) * new + layout.shape, (0,) * new + layout.strides
    shape = tuple(
        old if size == -1 and dim >= new else size
        for dim, (size, old) in enumerate(zip(sizes, old_shape, strict=False))
    )
    if new < 0 or any(size < 0 or old not in (1, size) for size, old in zip(shape, old_shape, strict=True)):
        raise RuntimeError(f"expand: {layout} cannot be expanded to {list(sizes)}")
    strides = (
        stride if size == old else 0 for size, old, stride in zip(shape, old_shape, old_strides, strict=True)
    )
    return layout_of(layout.dtype, shape, tuple(strides))


@method
def expand(self: Tensor, *sizes: int | Sequence[int]) -> Tensor:
    """A view that repeats dimensions of size 1. A size of -1 keeps that dimension."""
    return view_of(self, _expanded(self._layout, int_tuple(sizes)))
