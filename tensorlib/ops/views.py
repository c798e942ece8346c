"""Views: other layouts over the same memory."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any

from tensorlib._core.copying import dense
from tensorlib._core.dtypes import dtype
from tensorlib._core.layout import (
    Layout,
    Shape,
    Size,
    broadcast_shape,
    dense_layout,
    dims_key,
    int_tuple,
    layout_of,
    plan_cache,
    wrap_dim,
    wrap_dims,
)
from tensorlib._core.methods import attribute, method
from tensorlib._core.tensor import Tensor, layout_in, view_of

__all__ = [
    "broadcast_shapes", "broadcast_tensors", "broadcast_to", "flatten", "moveaxis", "movedim", "narrow",
    "permute", "ravel", "reshape", "squeeze", "swapaxes", "swapdims", "t", "transpose", "unflatten",
    "unsqueeze",
]  # fmt: skip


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
def reshape(input: Tensor, *sizes: int | Sequence[int], shape: Sequence[int] = ()) -> Tensor:
    """The same elements in another shape: a view if possible, else a copy. One size may be -1."""
    layout, is_view = reshaped_layout("reshape", layout_in("reshape", input), *int_tuple(sizes or shape))
    return view_of(input if is_view else dense(input), layout)


@method
def reshape_as(self: Tensor, other: Tensor) -> Tensor:
    """`reshape` to another tensor's shape."""
    return reshape(self, layout_in("reshape_as", other).shape)


@plan_cache
def _reinterpreted(layout: Layout, element: dtype) -> Layout:
    old, new = layout.dtype.itemsize, element.itemsize
    if old == new:
        return layout_of(element, layout.shape, layout.strides)
    if layout.strides[-1:] == (1,):
        lengths = (*layout.byte_strides[:-1], layout.shape[-1] * old)
        if not any(each % new for each in lengths):
            *strides, last = (each // new for each in lengths)
            return layout_of(element, (*layout.shape[:-1], last), (*strides, 1))
    raise RuntimeError(f"view: the rows of {layout} are not packed, whole numbers of {element} elements")


@method
def view(self: Tensor, *shape: int | Sequence[int] | dtype, size: Sequence[int] = ()) -> Tensor:
    """The same memory in another shape, or its bytes read as another dtype. Never a copy."""
    if len(shape) == 1 and isinstance(shape[0], dtype):
        if self._address % shape[0].itemsize:
            raise RuntimeError(f"view: this {self._layout} tensor is not aligned for {shape[0]}")
        return view_of(self, _reinterpreted(self._layout, shape[0]))
    layout, is_view = reshaped_layout("view", self._layout, *int_tuple(shape or size))
    if not is_view:
        raise RuntimeError(
            f"view: {self._layout} with strides {self.stride()} needs a copy to become {layout}; use reshape"
        )
    return view_of(self, layout)


@method
def view_as(self: Tensor, other: Tensor) -> Tensor:
    """`view` in another tensor's shape."""
    return view(self, *layout_in("view_as", other).shape)


@plan_cache
def _flattened(layout: Layout, start: int, end: int) -> tuple[Layout, bool]:
    shape = layout.shape
    start, end = wrap_dim("flatten", start, len(shape)), wrap_dim("flatten", end, len(shape)) + 1
    if start >= end:
        raise RuntimeError(f"flatten: start_dim comes after end_dim in {layout}")
    return reshaped_layout("flatten", layout, *shape[:start], math.prod(shape[start:end]), *shape[end:])


@method
def flatten(input: Tensor, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    """Merge a range of dimensions, both ends included: a view if possible."""
    layout, is_view = _flattened(layout_in("flatten", input), start_dim, end_dim)
    return view_of(input if is_view else dense(input), layout)


@method
def ravel(input: Tensor) -> Tensor:
    """The elements as one contiguous dimension."""
    return dense(flatten(input))


@plan_cache
def _unflattened(layout: Layout, dim: int, sizes: Shape) -> Layout:
    shape, dim = layout.shape, wrap_dim("unflatten", dim, len(layout.shape))
    if not shape or not sizes:
        raise RuntimeError(f"unflatten: cannot split a dimension of {layout} into {list(sizes)}")
    sizes = _resolve_shape("unflatten", dense_layout(layout.dtype, (shape[dim],)), sizes)
    return reshaped_layout("unflatten", layout, *shape[:dim], *sizes, *shape[dim + 1 :])[0]


@method
def unflatten(input: Tensor, dim: int, sizes: Sequence[int]) -> Tensor:
    """A view with one dimension split into several. One size may be -1."""
    return view_of(input, _unflattened(layout_in("unflatten", input), operator.index(dim), int_tuple(sizes)))


@plan_cache
def _permuted(layout: Layout, dims: Shape) -> Layout:
    if len(dims) != len(layout.shape):
        raise RuntimeError(f"permute: {list(dims)} does not name each dimension of {layout}")
    dims = wrap_dims("permute", dims, len(dims))
    return layout_of(
        layout.dtype, tuple(layout.shape[d] for d in dims), tuple(layout.strides[d] for d in dims)
    )


@method
def permute(input: Tensor, *order: int | Sequence[int], dims: Sequence[int] = ()) -> Tensor:
    """A view with the dimensions in another order."""
    return view_of(input, _permuted(layout_in("permute", input), int_tuple(order or dims)))


@plan_cache
def _transposed(layout: Layout, first: int, second: int) -> Layout:
    rank = len(layout.shape)
    first, second = wrap_dim("transpose", first, rank), wrap_dim("transpose", second, rank)
    return _permuted(layout, tuple({first: second, second: first}.get(dim, dim) for dim in range(rank)))


@method
def transpose(input: Tensor, dim0: int, dim1: int) -> Tensor:
    """A view with two dimensions swapped."""
    return view_of(input, _transposed(layout_in("transpose", input), dim0, dim1))


@method
def swapaxes(input: Tensor, axis0: int, axis1: int) -> Tensor:
    """Another name for `transpose`."""
    return transpose(input, axis0, axis1)


@method
def swapdims(input: Tensor, dim0: int, dim1: int) -> Tensor:
    """Another name for `transpose`."""
    return transpose(input, dim0, dim1)


@method
def t(input: Tensor) -> Tensor:
    """The transpose of a matrix. Vectors and scalars stay as they are."""
    if len(layout_in("t", input).shape) > 2:
        raise RuntimeError(f"t: expected at most two dimensions, got {input._layout}")
    return transpose(input, 0, -1)


@attribute
def T(self: Tensor) -> Tensor:
    """A view with the dimensions in reverse order."""
    return view_of(self, _permuted(self._layout, tuple(range(len(self._layout.shape) - 1, -1, -1))))


@attribute
def mT(self: Tensor) -> Tensor:
    """A view with the last two dimensions swapped."""
    if self.ndim == 1:
        raise RuntimeError(f"mT: expected matrices, got {self._layout}")
    return transpose(self, -2 if self.ndim else 0, -1)


@plan_cache
def _moved(layout: Layout, source: Any, destination: Any) -> Layout:
    rank = len(layout.shape)
    sources, places = wrap_dims("movedim", source, rank), wrap_dims("movedim", destination, rank)
    if len(sources) != len(places):
        raise RuntimeError(f"movedim: {source} and {destination} differ in length")
    moved, rest = dict(zip(places, sources, strict=True)), (d for d in range(rank) if d not in sources)
    return _permuted(layout, tuple(moved[place] if place in moved else next(rest) for place in range(rank)))


@method
def movedim(input: Tensor, source: int | Sequence[int], destination: int | Sequence[int]) -> Tensor:
    """A view with some dimensions in new places, and the rest in their old order."""
    return view_of(input, _moved(layout_in("movedim", input), dims_key(source), dims_key(destination)))


@method
def moveaxis(input: Tensor, source: int | Sequence[int], destination: int | Sequence[int]) -> Tensor:
    """Another name for `movedim`."""
    return movedim(input, source, destination)


@plan_cache
def _squeezed(layout: Layout, dims: int | Shape | None) -> Layout:
    rank = len(layout.shape)
    chosen = range(rank) if dims is None else wrap_dims("squeeze", dims, rank)
    kept = [dim for dim in range(rank) if layout.shape[dim] != 1 or dim not in chosen]
    return layout_of(
        layout.dtype, tuple(layout.shape[d] for d in kept), tuple(layout.strides[d] for d in kept)
    )


@method
def squeeze(input: Tensor, dim: int | Sequence[int] | None = None, *more: int) -> Tensor:
    """A view without dimensions of size 1: all of them, or those among `dim`."""
    dims = int_tuple((dim, *more)) if more else dims_key(dim)
    return view_of(input, _squeezed(layout_in("squeeze", input), dims))


@plan_cache
def unsqueezed_layout(layout: Layout, dim: int) -> Layout:
    shape, strides = layout.shape, layout.strides
    dim = wrap_dim("unsqueeze", dim, len(shape) + 1)
    stride = shape[dim] * strides[dim] if dim < len(shape) else 1
    return layout_of(layout.dtype, (*shape[:dim], 1, *shape[dim:]), (*strides[:dim], stride, *strides[dim:]))


@method
def unsqueeze(input: Tensor, dim: int) -> Tensor:
    """A view with a new dimension of size 1."""
    return view_of(input, unsqueezed_layout(layout_in("unsqueeze", input), dim))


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
    return view_of(
        input, *_narrowed(layout_in("narrow", input), dim, operator.index(start), operator.index(length))
    )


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
def expand(self: Tensor, *sizes: int | Sequence[int], size: Sequence[int] = ()) -> Tensor:
    """A view that repeats dimensions of size 1. A size of -1 keeps that dimension."""
    return view_of(self, _expanded(self._layout, int_tuple(sizes or size)))


@method
def expand_as(self: Tensor, other: Tensor) -> Tensor:
    """`expand` to another tensor's shape."""
    return expand(self, layout_in("expand_as", other).shape)


@method
def broadcast_to(input: Tensor, size: Sequence[int]) -> Tensor:
    """`expand` as a function."""
    return view_of(input, _expanded(layout_in("broadcast_to", input), int_tuple([size])))


def broadcast_shapes(*shapes: int | Sequence[int]) -> Size:
    """The shape to which these shapes broadcast."""
    listed = [int_tuple([each]) for each in shapes]
    if any(size < 0 for each in listed for size in each):
        raise RuntimeError(f"broadcast_shapes: a size is negative in {listed}")
    return Size(broadcast_shape("broadcast_shapes", listed))


def broadcast_tensors(*tensors: Tensor) -> tuple[Tensor, ...]:
    """Views of the tensors in their common shape."""
    shape = broadcast_shape("broadcast_tensors", [layout_in("broadcast_tensors", x).shape for x in tensors])
    return tuple(expand(each, shape) for each in tensors)


@method
def squeeze_(self: Tensor, dim: int | Sequence[int] | None = None) -> Tensor:
    """`squeeze` in place."""
    self._layout = squeeze(self, dim)._layout
    return self


@method
def unsqueeze_(self: Tensor, dim: int) -> Tensor:
    """`unsqueeze` in place."""
    self._layout = unsqueeze(self, dim)._layout
    return self


@method
def transpose_(self: Tensor, dim0: int, dim1: int) -> Tensor:
    """`transpose` in place."""
    self._layout = transpose(self, dim0, dim1)._layout
    return self


@method
def t_(self: Tensor) -> Tensor:
    """`t` in place."""
    self._layout = t(self)._layout
    return self
