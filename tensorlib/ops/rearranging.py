"""Copies with the elements repeated, reversed, rotated or placed on a diagonal."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence

import numpy as np

from tensorlib._core import dispatch, dtypes
from tensorlib._core.arrays import numpy, wrap_array
from tensorlib._core.copying import (
    copy_of,
    copy_plan,
    copy_unchecked,
    deliver,
    dense,
)
from tensorlib._core.launching import Plan, launch
from tensorlib._core.layout import (
    Layout,
    Shape,
    channels_last_order,
    dense_layout,
    int_tuple,
    layout_of,
    plan_cache,
    wrap_dim,
    wrap_dims,
)
from tensorlib._core.methods import method
from tensorlib._core.runs import runs_plan
from tensorlib._core.runtime import ffi
from tensorlib._core.scalars import fill_value
from tensorlib._core.tensor import Tensor, allocate, layout_in
from tensorlib._core.windows import is_channels_last
from tensorlib.ops.splitting import diagonal
from tensorlib.ops.views import flatten, reshape, transpose

__all__ = [
    "diag", "diag_embed", "diagflat", "flip", "fliplr", "flipud", "repeat_interleave", "roll", "rot90",
    "tile", "tril", "triu",
]  # fmt: skip

dispatch.register(*__all__, "repeat", dtypes=dtypes.ALL)


def _spread_plan(source: Layout, shape: Shape) -> Plan:
    """The packed copy of a broadcast view, which is then seen in this shape."""
    if source.strides[-1:] == (1,) and source.shape[-1] >= 32:
        plan = runs_plan(source, [[(size, 0, 1)] for size in source.shape])
    else:
        plan = copy_plan(dense_layout(source.dtype, source.shape), source)
    return Plan(plan.kernel, plan.native, dense_layout(source.dtype, shape), plan.source)


@plan_cache
def _repeat_plan(layout: Layout, repeats: Shape) -> Plan:
    """The source gets a broadcast dimension before each of its own."""
    new = len(repeats) - len(layout.shape)
    if new < 0 or min(repeats, default=0) < 0:
        raise RuntimeError(f"repeat: {layout} cannot be repeated {list(repeats)} times")
    shape, strides = (1,) * new + layout.shape, (0,) * new + layout.strides
    if not new and layout.is_contiguous and 1 < max(repeats[-1:], default=0) <= max(repeats) <= 3:  # as runs
        return runs_plan(layout, [[(size, 0, 1)] * count for size, count in zip(shape, repeats, strict=True)])
    axes = [
        axis
        for count, size, stride in zip(repeats, shape, strides, strict=True)
        for axis in ((count, 0), (size, stride))
        if axis[0] != 1
    ]
    source = layout_of(layout.dtype, tuple(size for size, _ in axes), tuple(stride for _, stride in axes))
    return _spread_plan(source, tuple(map(operator.mul, repeats, shape)))


@method
def repeat(self: Tensor, *repeats: int | Sequence[int]) -> Tensor:
    """A copy that holds the whole tensor so many times along each dimension."""
    return launch(_repeat_plan(self._layout, int_tuple(repeats)), self)


@method
def tile(input: Tensor, *repeats: int | Sequence[int], dims: Sequence[int] = ()) -> Tensor:
    """`repeat`, with 1 for any leading dimensions that are left out."""
    counts = int_tuple(repeats or dims)
    return repeat(input, (1,) * (len(layout_in("tile", input).shape) - len(counts)) + counts)


@plan_cache
def _interleave_plan(layout: Layout, dim: int, count: int) -> Plan:
    """As `_repeat_plan`, with the broadcast dimension after `dim`."""
    shape, strides, end = layout.shape, layout.strides, dim + 1
    source = layout_of(layout.dtype, (*shape[:end], count, *shape[end:]), (*strides[:end], 0, *strides[end:]))
    return _spread_plan(source, (*shape[:dim], shape[dim] * count, *shape[end:]))


@plan_cache
def _uneven_plan(layout: Layout, dim: int, total: int) -> Plan:
    before, after = layout.shape[:dim], layout.shape[dim + 1 :]
    result = dense_layout(layout.dtype, (*before, total, *after))
    sizes = math.prod(before), layout.shape[dim], total, math.prod(after) * layout.dtype.itemsize
    return Plan("repeat_slices", ffi.new("tl_repeat_slices_plan *", sizes), result)


def _interleaved(input: Tensor, dim: int, repeats: Tensor | int) -> Tensor | None:
    """None if the counts do not suit."""
    if isinstance(repeats, Tensor):
        given = repeats._layout
        is_signed_integer = given.dtype in dtypes.INTEGERS and given.dtype.is_signed
        if not is_signed_integer or given.shape not in ((), (1,), (input._layout.shape[dim],)):
            return None
        if given.numel != 1:
            counts = dense(repeats, dtypes.int64)
            if (total := int(np.add.reduce(numpy(counts)))) < 0:
                return None
            try:
                return launch(_uneven_plan(input._layout, dim, total), dense(input), counts)
            except IndexError:
                return None
    if (count := int(repeats) if isinstance(repeats, Tensor) else operator.index(repeats)) < 0:
        return None
    return launch(_interleave_plan(input._layout, dim, count), input)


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
    shape = input._layout.shape
    if not shape:
        raise IndexError(f"{name}: the tensor has no dimension {dim}")
    dim = wrap_dim(name, dim, len(shape))
    if (result := _interleaved(input, dim, repeats)) is None:
        raise RuntimeError(f"{name}: expected one non-negative integer count or {shape[dim]}, for {layout}")
    if output_size is not None and output_size != result.shape[dim]:
        raise RuntimeError(f"{name}: the counts add up to {result.shape[dim]}, not output_size={output_size}")
    return result


@plan_cache
def _flip_plan(layout: Layout, dims: Shape) -> Plan:
    axes = wrap_dims("flip", dims, len(layout.shape))
    return runs_plan(
        layout, [[(n, n - 1, -1) if dim in axes else (n, 0, 1)] for dim, n in enumerate(layout.shape)]
    )


def _untransposed(operation: str, input: Tensor) -> Tensor:
    """A plain copy transposes faster than one that follows runs."""
    layout = layout_in(operation, input)
    return input if layout.is_contiguous or layout.strides[-1] <= 2 else dense(input)


@method
def flip(input: Tensor, *which: int | Sequence[int], dims: Sequence[int] = ()) -> Tensor:
    """A copy with some dimensions reversed."""
    input = _untransposed("flip", input)
    return launch(_flip_plan(input._layout, int_tuple(which or [dims])), input)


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


@plan_cache
def _roll_plan(layout: Layout, steps: Shape, dims: Shape, order: Shape | None) -> Plan:
    tails = [0] * len(layout.shape)
    for step, dim in zip(steps, dims, strict=True):
        dim = wrap_dim("roll", dim, len(tails))
        tails[dim] = (tails[dim] + step) % max(layout.shape[dim], 1)
    runs = [[(tail, n - tail, 1), (n - tail, 0, 1)] for n, tail in zip(layout.shape, tails, strict=True)]
    return runs_plan(layout, runs, order)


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
    order = channels_last_order(input.ndim) if is_channels_last(layout) else None
    input = input if order else _untransposed("roll", input)
    return launch(_roll_plan(input._layout, steps, axes, order), input)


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
