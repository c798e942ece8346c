"""Copies with the elements repeated, reversed, rotated or placed on a diagonal."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence

import numpy as np

from tensorlib._core import dispatch, dtypes
from tensorlib._core.arrays import Array, numpy, wrap_array
from tensorlib._core.copying import copy_of, copy_unchecked, deliver
from tensorlib._core.gathering import take_slices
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
from tensorlib._core.positions import from_result
from tensorlib._core.scalars import fill_value
from tensorlib._core.tensor import Tensor, allocate, layout_in, view_of
from tensorlib.ops.joining import cat
from tensorlib.ops.splitting import diagonal, split
from tensorlib.ops.views import flatten, reshape, transpose, unsqueeze

__all__ = [
    "diag", "diag_embed", "diagflat", "flip", "fliplr", "flipud", "repeat_interleave", "roll", "rot90",
    "tile", "tril", "triu",
]  # fmt: skip

dispatch.register(*__all__, "repeat", dtypes=dtypes.ALL)
dispatch.register("tril", "triu", dtypes=dtypes.ALL, native=False)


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
    counts = numpy(repeats) if isinstance(repeats, Tensor) else np.asarray(operator.index(repeats))
    if counts.dtype.kind != "i" or counts.shape not in ((), (1,), (length,)) or counts.min(initial=0) < 0:
        raise RuntimeError(f"{name}: expected one non-negative integer count or {length}, for {layout}")
    if counts.size == 1:
        times = [counts.item() if each == dim + 1 else 1 for each in range(input.ndim + 1)]
        result = flatten(repeat(unsqueeze(input, dim + 1), times), dim, dim + 1)
    else:
        result = take_slices(name, input, dim, wrap_array(np.repeat(np.arange(length), counts)), False)
    if output_size not in (None, result.shape[dim]):
        raise RuntimeError(f"{name}: the counts add up to {result.shape[dim]}, not output_size={output_size}")
    return result


@method
def flip(input: Tensor, *which: int | Sequence[int], dims: Sequence[int] = ()) -> Tensor:
    """A copy with some dimensions reversed."""
    rank = len(layout_in("flip", input).shape)
    axes = wrap_dims("flip", int_tuple(which or [dims]), rank)[:rank]
    result = input
    for dim in axes if input._layout.numel else ():
        result = take_slices("flip", result, dim, wrap_array(np.arange(input.shape[dim] - 1, -1, -1)), False)
    return (
        copy_unchecked(allocate(dense_layout(input.dtype, input.shape)), input) if result is input else result
    )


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


def _triangle(
    name: str, keep: Callable[..., Array], input: Tensor, diagonal: int, out: Tensor | None
) -> Tensor:
    rows, columns = _with_rank(name, input, 2).shape[-2:]
    offset = min(max(operator.index(diagonal), -rows), columns)
    return deliver(name, from_result(keep(numpy(input), offset)), out)


@method
def tril(input: Tensor, diagonal: int = 0, *, out: Tensor | None = None) -> Tensor:
    """The matrices with zeros above a diagonal."""
    return _triangle("tril", np.tril, input, diagonal, out)


@method
def triu(input: Tensor, diagonal: int = 0, *, out: Tensor | None = None) -> Tensor:
    """The matrices with zeros below a diagonal."""
    return _triangle("triu", np.triu, input, diagonal, out)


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
