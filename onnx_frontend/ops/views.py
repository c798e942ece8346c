"""Operators that reshape, cut and join tensors."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from typing import Any

import tensorlib as tl
from onnx_frontend import _dims as dims
from onnx_frontend._dims import Dim, is_size, is_static, product
from onnx_frontend._ir import Node
from onnx_frontend._limits import check_fits
from onnx_frontend._operator import InferredShape, Ints, op
from onnx_frontend.ops._rules import wrap_axes, wrap_axis
from onnx_frontend.ops.constants import listed_shape
from tensorlib import Tensor

_ENDLESS = 1 << 62


def _remaining_size(source: list[Dim], known: list[Dim]) -> Dim:
    """What -1 stands for."""
    for size in list(known):
        if size in source and size != 0:
            source.remove(size)
            known.remove(size)
    return dims.floor_divide(product(source), product(known))


def _kept_size(source: Any, axis: int) -> Any:
    """What 0 stands for."""
    if axis >= len(source):
        raise ValueError(f"the 0 at position {axis} of its shape has no size to copy from {list(source)}")
    return source[axis]


def _reshaped(node: Node) -> InferredShape:
    if node.is_dynamic("shape"):
        return listed_shape(node, "shape", 1)
    source, target = node[0].shape, list(node.get("shape"))
    if target.count(-1) > 1 or any(isinstance(size, int) and size < -1 for size in target):
        raise ValueError(f"{target} is not a shape")
    for axis, size in enumerate(target):
        if size == 0 and not node.get("allowzero"):
            target[axis] = None if source is None else _kept_size(source, axis)
        elif not isinstance(size, int) and not is_size(size):
            target[axis] = None
    if None in target or source is None:
        return tuple(None if size == -1 else size for size in target)
    if -1 in target:
        target[target.index(-1)] = _remaining_size(list(source), [size for size in target if size != -1])
    if is_static(source) and is_static(target) and product(source) != product(target):
        raise ValueError(f"{list(source)} cannot take the shape {list(node.get('shape'))}")
    # Later sizes are derived from these, so a symbol that turns out 0 must mean 0, and not "keep".
    node.attributes.update(shape=tuple(target), allowzero=1)
    return tuple(target)


@op("Reshape", kernel="copy", shape=_reshaped)
def reshape(data: Tensor, shape: Ints, *, allowzero: int = 0) -> Tensor:
    if not allowzero and 0 in shape:
        shape = tuple(size or _kept_size(data.shape, axis) for axis, size in enumerate(shape))
    return data.reshape(shape)


def _flat_shape(shape: Any, axis: int) -> Any:
    if not -len(shape) <= axis <= len(shape):
        raise ValueError(f"axis {axis} is out of range for {len(shape)} dimensions")
    return product(shape[:axis]), product(shape[axis:])


@op(
    "Flatten",
    kernel="copy",
    shape=lambda node: (
        (None, None) if node[0].shape is None else _flat_shape(node[0].shape, node.get("axis"))
    ),
)
def flatten(input: Tensor, *, axis: int = 1) -> Tensor:
    return input.reshape(_flat_shape(input.shape, axis))


def _without_axes(shape: Any, axes: Ints | None) -> Any:
    dropped = wrap_axes(axes, len(shape)) if axes else [axis for axis, size in enumerate(shape) if size == 1]
    if any(isinstance(shape[axis], int) and shape[axis] != 1 for axis in dropped):
        raise ValueError(f"axes {axes} of {list(shape)} are not all of size 1")
    return tuple(size for axis, size in enumerate(shape) if axis not in dropped)


def _squeezed(node: Node) -> InferredShape:
    shape, axes = node[0].shape, node.get("axes")
    is_known = shape is not None and not node.is_dynamic("axes") and is_static(axes or shape)
    return _without_axes(shape, axes) if is_known else None


@op("Squeeze", kernel="copy", shape=_squeezed)
def squeeze(data: Tensor, axes: Ints | None = None) -> Tensor:
    if axes and len(axes) == 1 and data.shape[wrap_axis(axes[0], data.ndim)] == 1:
        return data.squeeze(axes[0])
    return data.reshape(_without_axes(data.shape, axes))


def _with_axes(shape: Any, axes: Ints) -> Any:
    rank, sizes = len(shape) + len(axes), iter(shape)
    added = wrap_axes(axes, rank)
    return tuple(1 if axis in added else next(sizes) for axis in range(rank))


def _unsqueezed(node: Node) -> InferredShape:
    return (
        _with_axes(node[0].shape, node.get("axes"))
        if node[0].shape is not None and is_static(node.get("axes"))
        else None
    )


@op("Unsqueeze", kernel="copy", shape=_unsqueezed)
def unsqueeze(data: Tensor, axes: Ints) -> Tensor:
    return data.unsqueeze(axes[0]) if len(axes) == 1 else data.reshape(_with_axes(data.shape, axes))


def _transposed(node: Node) -> InferredShape:
    shape, perm = node[0].shape, node.get("perm")
    if perm is None and shape is None:
        return None
    rank = len(perm if shape is None else shape)
    perm = node.attributes["perm"] = tuple(reversed(range(rank))) if perm is None else wrap_axes(perm, rank)
    if len(perm) != rank:
        raise ValueError(f"perm {perm} does not suit {rank} dimensions")
    return tuple(None if shape is None else shape[axis] for axis in perm)


@op("Transpose", kernel="copy", shape=_transposed)
def transpose(data: Tensor, *, perm: tuple[int, ...] | None = None) -> Tensor:
    return data.permute(tuple(reversed(range(data.ndim))) if perm is None else perm)


def _expanded(node: Node) -> InferredShape:
    shape: Any = listed_shape(node, "shape", 1)
    if shape is None or node[0].shape is None:
        return None
    return (
        (None,) * max(len(shape), len(node[0].shape))
        if None in shape
        else dims.broadcast(node[0].shape, shape)
    )


@op("Expand", kernel="copy", shape=_expanded)
def expand(input: Tensor, shape: Ints) -> Tensor:
    sizes = tl.broadcast_shapes(input.shape, shape)
    check_fits(sizes, input.dtype.itemsize)
    return input.expand(sizes)


def _check_ranks(ranks: Iterable[int]) -> None:
    if len(distinct := set(ranks)) > 1:
        raise ValueError(f"its inputs differ in their number of dimensions: {sorted(distinct)}")


def _joined(node: Node) -> InferredShape:
    shapes = [value.shape for value in node.operands if value.shape is not None]
    if not shapes:
        return None
    _check_ranks(map(len, shapes))
    axis = wrap_axis(node.get("axis"), len(shapes[0]))
    joined: list[Dim | None] = []
    for position, sizes in enumerate(zip(*shapes, strict=True)):
        fixed = {size for size in sizes if isinstance(size, int)}
        if position == axis:
            joined.append(sum(sizes) if len(shapes) == len(node.inputs) else None)
        elif len(fixed) > 1:
            raise ValueError(f"the shapes {list(map(list, shapes))} differ outside axis {axis}")
        else:
            joined.append(fixed.pop() if fixed else sizes[-1])
    return tuple(joined)


@op("Concat", kernel="copy", shape=_joined)
def concat(*inputs: Tensor, axis: int = 1) -> Tensor:
    _check_ranks([each.ndim for each in inputs])  # `cat` would pass over an empty vector
    return tl.cat(inputs, axis)


def _split_sizes(size: Any, split: Any, count: int) -> Any:
    if not split:
        part = (size + count - 1) // count
        split = [part] * (count - 1) + [size - part * (count - 1)]
    if len(split) != count or (is_static([size, *split]) and (sum(split) != size or min(split) < 0)):
        raise ValueError(f"a size of {size} cannot be split into {count} parts of {list(split)}")
    return split


def _split_shapes(node: Node) -> list[InferredShape]:
    shape, count = node[0].shape, len(node.outputs)
    if shape is None:
        return []
    axis = wrap_axis(node.get("axis"), len(shape))
    sizes = (
        [None] * count if node.is_dynamic("split") else _split_sizes(shape[axis], node.get("split"), count)
    )
    return [(*shape[:axis], size, *shape[axis + 1 :]) for size in sizes]


def _check_split(node: Node) -> None:
    if node.get("num_outputs") not in (None, len(node.outputs)):
        raise ValueError(f"num_outputs is {node.get('num_outputs')}, but it has {len(node.outputs)} outputs")


@op("Split", kernel="copy", shape=_split_shapes, check=_check_split)
def split(
    input: Tensor,
    split: Ints | None = None,
    *,
    axis: int = 0,
    num_outputs: int | None = None,
    output_count: int,
) -> tuple[Tensor, ...]:
    size = input.shape[wrap_axis(axis, input.ndim)]
    return tuple(input.split(_split_sizes(size, split, output_count), axis))


def _slices(rank: int, starts: Any, ends: Any, axes: Any, steps: Any) -> Any:
    axes = wrap_axes(range(len(starts)) if axes is None else axes, rank)
    if not len(starts) == len(ends) == len(axes) == len(steps or axes):
        raise ValueError("its starts, ends, axes and steps differ in length")
    if steps and 0 in steps:
        raise ValueError("a step is 0")
    return zip(axes, starts, ends, steps or itertools.repeat(1, len(starts)), strict=True)


def _sliced(node: Node) -> InferredShape:
    if node[0].shape is None:
        return None
    shape: list[Any] = list(node[0].shape)
    starts, ends, axes, steps = map(node.get, ("starts", "ends", "axes", "steps"))
    if node.is_dynamic("axes") or not is_static(axes or ()) or (len(node.operands) > 1 and axes is None):
        return (None,) * len(shape)
    if len(node.operands) > 1:
        return tuple(None if axis in wrap_axes(axes, len(shape)) else size for axis, size in enumerate(shape))
    for axis, start, end, step in _slices(len(shape), starts, ends, axes, steps):
        if not (
            start == 0 and step == 1 and (end == shape[axis] or (isinstance(end, int) and end >= _ENDLESS))
        ):
            shape[axis] = dims.call("slice_size", shape[axis], start, end, step, is_size=True)
    return tuple(shape)


@op("Slice", kernel="copy", shape=_sliced)
def slice_of(
    data: Tensor, starts: Ints, ends: Ints, axes: Ints | None = None, steps: Ints | None = None
) -> Tensor:
    for axis, start, end, step in _slices(data.ndim, starts, ends, axes, steps):
        taken = dims.slice_range(data.shape[axis], start, end, step)
        if step == 1 or len(taken) <= 1:
            data = data.narrow(axis, max(taken.start, 0), len(taken))
        else:
            ascending = taken if step > 0 else taken[::-1]
            data = data[(slice(None),) * axis + (slice(ascending.start, ascending[-1] + 1, abs(step)),)]
            data = data if step > 0 else data.flip(axis)
    return data


def _gathered(node: Node) -> InferredShape:
    shape, indices = node[0].shape, node[1].shape
    if shape is None or indices is None:
        return None
    axis = wrap_axis(node.get("axis"), len(shape))
    return (*shape[:axis], *indices, *shape[axis + 1 :])


@op("Gather", kernel="index_select", shape=_gathered)
def gather(data: Tensor, indices: Tensor, *, axis: int = 0, out_dtype: tl.dtype | None = None) -> Tensor:
    axis = wrap_axis(axis, data.ndim)
    taken = data[(slice(None),) * axis + (indices,)] if indices.ndim else data.select(axis, int(indices))
    return taken.to(out_dtype) if out_dtype else taken


def _check_repeats(repeats: Ints, rank: int) -> None:
    if len(repeats) != rank:
        raise ValueError(f"{len(repeats)} repeats do not suit {rank} dimensions")


def _tiled(node: Node) -> InferredShape:
    shape, repeats = node[0].shape, node.get("repeats")
    if shape is None or repeats is None:
        return shape and (None,) * len(shape)
    _check_repeats(repeats, len(shape))
    return tuple(size * count for size, count in zip(shape, repeats, strict=True))


@op("Tile", since=6, kernel="copy", shape=_tiled)
def tile(input: Tensor, repeats: Ints) -> Tensor:
    _check_repeats(repeats, input.ndim)
    return input if all(count == 1 for count in repeats) else input.repeat(repeats)
