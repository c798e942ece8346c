"""Copies with the elements repeated, reversed, rotated or placed on a diagonal."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence

import numpy as np

from tensorlib._core import dispatch, dtypes
from tensorlib._core.arrays import numpy, wrap_array
from tensorlib._core.copying import (
    Piece,
    assemble,
    copy_of,
    copy_plan,
    copy_unchecked,
    deliver,
    dense,
    piece_of,
)
from tensorlib._core.gathering import take_slices
from tensorlib._core.launching import Plan, launch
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
from tensorlib._core.runtime import ffi
from tensorlib._core.scalars import fill_value
from tensorlib._core.tensor import Tensor, allocate, layout_in, view_of
from tensorlib.ops.joining import cat
from tensorlib.ops.splitting import diagonal, split
from tensorlib.ops.views import flatten, reshape, transpose

__all__ = [
    "diag", "diag_embed", "diagflat", "flip", "fliplr", "flipud", "repeat_interleave", "roll", "rot90",
    "tile", "tril", "triu",
]  # fmt: skip

dispatch.register(*__all__, "repeat", dtypes=dtypes.ALL)


@plan_cache
def _repeat_plan(layout: Layout, repeats: Shape) -> tuple[Layout, Layout, Layout]:
    """The source with a broadcast dimension before each of its own, the same packed, and the result."""
    new = len(repeats) - len(layout.shape)
    if new < 0 or min(repeats, default=0) < 0:
        raise RuntimeError(f"repeat: {layout} cannot be repeated {list(repeats)} times")
    shape, strides = (1,) * new + layout.shape, (0,) * new + layout.strides
    axes = [
        axis
        for count, size, stride in zip(repeats, shape, strides, strict=True)
        for axis in ((count, 0), (size, stride))
        if axis[0] != 1
    ]
    source = layout_of(layout.dtype, tuple(size for size, _ in axes), tuple(stride for _, stride in axes))
    result = dense_layout(layout.dtype, tuple(map(operator.mul, repeats, shape)))
    return source, dense_layout(layout.dtype, source.shape), result


@method
def repeat(self: Tensor, *repeats: int | Sequence[int]) -> Tensor:
    """A copy that holds the whole tensor so many times along each dimension."""
    source, packed, result = _repeat_plan(self._layout, int_tuple(repeats))
    return view_of(copy_unchecked(allocate(packed), view_of(self, source)), result)


@method
def tile(input: Tensor, *repeats: int | Sequence[int], dims: Sequence[int] = ()) -> Tensor:
    """`repeat`, with 1 for any leading dimensions that are left out."""
    counts = int_tuple(repeats or dims)
    return repeat(input, (1,) * (len(layout_in("tile", input).shape) - len(counts)) + counts)


@plan_cache
def _interleave_plan(layout: Layout, dim: int, count: int) -> tuple[Layout, Layout, Layout]:
    """As `_repeat_plan`, with the broadcast dimension after `dim`."""
    shape, strides, end = layout.shape, layout.strides, dim + 1
    source = layout_of(layout.dtype, (*shape[:end], count, *shape[end:]), (*strides[:end], 0, *strides[end:]))
    result = dense_layout(layout.dtype, (*shape[:dim], shape[dim] * count, *shape[end:]))
    return source, dense_layout(layout.dtype, source.shape), result


@method
def repeat_interleave(
    input: Tensor,
    repeats: Tensor | int | None = None,
    dim: int | None = None,
    *,
    output_size: int | None = None,
) -> Tensor:
    """Repeat each slice where it stands. Given only counts, repeat each position that many times."""
    name = "repeat_interleave"
    layout = layout_in(name, input)
    if repeats is None:
        positions = copy_of(wrap_array(np.arange(layout.numel)), layout.dtype)
        return repeat_interleave(positions, input, output_size=output_size)
    if dim is None:
        input, dim = flatten(input), 0
    if not input.shape:
        raise IndexError(f"{name}: the tensor has no dimension {dim}")
    dim = wrap_dim(name, dim, input.ndim)
    length = input.shape[dim]
    if isinstance(repeats, Tensor):
        counts = numpy(repeats)
        is_valid = (
            counts.dtype.kind == "i" and counts.shape in ((), (1,), (length,)) and counts.min(initial=0) >= 0
        )
        count = counts.item() if counts.size == 1 else None
    else:
        count = operator.index(repeats)
        is_valid = count >= 0
    if not is_valid:
        raise RuntimeError(f"{name}: expected one non-negative integer count or {length}, for {layout}")
    if count is None:
        result = take_slices(name, input, dim, wrap_array(np.arange(length).repeat(counts)), False)
    else:
        source, packed, merged = _interleave_plan(input._layout, dim, count)
        result = view_of(launch(copy_plan(packed, source), view_of(input, source)), merged)
    if output_size not in (None, result.shape[dim]):
        raise RuntimeError(f"{name}: the counts add up to {result.shape[dim]}, not output_size={output_size}")
    return result


@plan_cache
def _flip_plan(layout: Layout, dims: Shape) -> tuple[Layout, list[Piece]]:
    axes, result = wrap_dims("flip", dims, len(layout.shape)), dense_layout(layout.dtype, layout.shape)
    runs = [
        (0, size - 1, size, -1) if dim in axes else (0, 0, size, 1) for dim, size in enumerate(layout.shape)
    ]
    return result, [piece_of(result, layout, runs)] if layout.numel else []


@method
def flip(input: Tensor, *which: int | Sequence[int], dims: Sequence[int] = ()) -> Tensor:
    """A copy with some dimensions reversed."""
    return assemble(*_flip_plan(layout_in("flip", input), int_tuple(which or [dims])), input)


@method
def flipud(input: Tensor) -> Tensor:
    """`flip` along dimension 0."""
    return flip(_with_rank("flipud", input, 1), 0)


@method
def fliplr(input: Tensor) -> Tensor:
    """`flip` along dimension 1."""
    return flip(_with_rank("fliplr", input, 2), 1)


def _with_rank(operation: str, input: Tensor, least: int) -> Tensor:
    if len(layout_in(operation, input).shape) < least:
        raise RuntimeError(f"{operation}: expected at least {least} dimensions, got {input._layout}")
    return input


@method
def rot90(input: Tensor, k: int = 1, dims: Sequence[int] = (0, 1)) -> Tensor:
    """A copy turned by `k` quarters, from the first of `dims` towards the second."""
    axes = wrap_dims("rot90", dims, _with_rank("rot90", input, 2).ndim)
    if len(axes) != 2:
        raise RuntimeError(f"rot90: expected two dimensions, got {list(dims)}")
    flipped = flip(input, [(), axes[1:], axes, axes[:1]][k % 4])
    return transpose(flipped, *axes) if k % 2 else flipped


@method
def roll(input: Tensor, shifts: int | Sequence[int], dims: int | Sequence[int] | None = None) -> Tensor:
    """A copy shifted in a circle. With no `dims`, the flattened tensor is shifted."""
    layout, steps = layout_in("roll", input), int_tuple([shifts])
    axes = () if dims is None else int_tuple([dims])
    if len(steps) != max(len(axes), 1):
        raise RuntimeError(f"roll: shifts {shifts} and dims {dims} differ in length")
    if not axes:
        return reshape(roll(flatten(input), steps, 0), layout.shape)
    if not layout.shape:
        raise IndexError(f"roll: the tensor has no dimension {axes[0]}")
    for step, dim in zip(steps, axes, strict=True):
        length = layout.shape[wrap_dim("roll", dim, input.ndim)]
        tail = step % max(length, 1)
        input = cat(split(input, (length - tail, tail), dim)[::-1], dim)
    return input


@plan_cache
def _triangle_plan(is_lower: bool, layout: Layout, diagonal: int) -> Plan:
    *batch, rows, columns = layout.shape
    edge = min(max(diagonal, -rows), columns)
    band = (-rows, edge) if is_lower else (edge, columns)
    native = ffi.new("tl_band_plan *", (math.prod(batch), rows, columns, layout.dtype.itemsize, *band))
    return Plan("band", native, dense_layout(layout.dtype, layout.shape))


def _triangle(name: str, input: Tensor, diagonal: int, out: Tensor | None) -> Tensor:
    plan = _triangle_plan(name == "tril", _with_rank(name, input, 2)._layout, operator.index(diagonal))
    return deliver(name, launch(plan, dense(input)), out)


@method
def tril(input: Tensor, diagonal: int = 0, *, out: Tensor | None = None) -> Tensor:
    """The matrices with zeros above a diagonal."""
    return _triangle("tril", input, diagonal, out)


@method
def triu(input: Tensor, diagonal: int = 0, *, out: Tensor | None = None) -> Tensor:
    """The matrices with zeros below a diagonal."""
    return _triangle("triu", input, diagonal, out)


@method
def tril_(self: Tensor, diagonal: int = 0) -> Tensor:
    """`tril` in place."""
    return tril(self, diagonal, out=self)


@method
def triu_(self: Tensor, diagonal: int = 0) -> Tensor:
    """`triu` in place."""
    return triu(self, diagonal, out=self)


@method
def diag_embed(input: Tensor, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    """Square matrices, in dimensions `dim1` and `dim2`, with the input's last dimension on a diagonal."""
    *shape, length = _with_rank("diag_embed", input, 1).shape
    for dim in sorted(wrap_dims("diag_embed", (dim1, dim2), input.ndim + 1)):
        shape.insert(dim, length + abs(offset))
    result = allocate(dense_layout(input.dtype, tuple(shape)))
    copy_unchecked(result, fill_value("diag_embed", 0, input.dtype))
    copy_unchecked(diagonal(result, offset, dim1, dim2), input)
    return result


@method
def diag(input: Tensor, diagonal: int = 0, *, out: Tensor | None = None) -> Tensor:
    """A matrix with a vector on a diagonal, or a copy of a matrix's diagonal."""
    if len(layout_in("diag", input).shape) not in (1, 2):
        raise RuntimeError(f"diag: expected a vector or a matrix, got {input._layout}")
    result = diag_embed(input, diagonal) if input.ndim == 1 else copy_of(input.diagonal(diagonal))
    return deliver("diag", result, out)


@method
def diagflat(input: Tensor, offset: int = 0) -> Tensor:
    """A matrix with the flattened input on a diagonal."""
    return diag_embed(flatten(input), offset)
