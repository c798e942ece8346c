"""Operators that cut, join and repeat tensors."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import tensorlib as tl
from onnx_frontend._graph import dims
from onnx_frontend._graph.dims import Dim, is_static
from onnx_frontend._graph.ir import Node
from onnx_frontend._graph.operator import InferredShape, Ints, op
from onnx_frontend.ops._caches import appended_in_place
from onnx_frontend.ops._rules import wrap_axes, wrap_axis
from tensorlib import Tensor

_ENDLESS = 1 << 62


def _check_ranks(ranks: Iterable[int]) -> None:
    if len(distinct := set(ranks)) > 1:
        raise ValueError(f"its inputs differ in their number of dimensions: {sorted(distinct)}")


def _joined(node: Node) -> InferredShape:
    """An input that adds nothing to the axis may have any other sizes, as a cache has at its start.

    So sizes come from an input that is known to add, or else is no feed. `trusted` notes whose were taken.
    """
    shapes = {index: value.shape for index, value in enumerate(node.operands) if value.shape is not None}
    if not shapes:
        return None
    _check_ranks(map(len, shapes.values()))
    rank = max(map(len, shapes.values()))
    axis, is_ranked = wrap_axis(node.get("axis"), rank), len(shapes) == len(node.inputs)
    shapes = {index: shape for index, shape in shapes.items() if shape[axis] != 0} or shapes
    solid = [index for index, shape in shapes.items() if isinstance(shape[axis], int) or node[index].producer]
    joined: list[Dim | None] = []
    trusted = set[int]()
    for position, sizes in enumerate(zip(*shapes.values(), strict=True)):
        fixed = [index for index, size in zip(shapes, sizes, strict=True) if isinstance(size, int)]
        if position == axis:
            joined.append(sum(sizes) if is_ranked else None)
        elif len({shapes[index][position] for index in fixed}) > 1:
            raise ValueError(f"the shapes {list(map(list, shapes.values()))} differ outside axis {axis}")
        elif solid or len(set(sizes)) == 1:
            giver = ([each for each in solid if each in fixed] or fixed or solid or [*shapes])[-1]
            joined.append(shapes[giver][position])
            trusted.add(giver)
        else:
            joined.append(None)
    if joined[1:] and trusted != {len(node.inputs) - 1}:
        node.attributes["trusted"] = tuple(sorted(trusted))
    return tuple(joined)


def _without_empties(inputs: Sequence[Tensor], axis: int, trusted: Sequence[int]) -> list[Tensor]:
    adding = [each for each in inputs if each.shape[wrap_axis(axis, each.ndim)]]
    return [*adding, *(inputs[index].narrow(axis, 0, 0) for index in trusted)] or [inputs[0]]


def _join(*inputs: Tensor, axis: int = 1, trusted: tuple[int, ...] = (-1,)) -> Tensor:
    if (present := appended_in_place(inputs, axis)) is not None:
        return present
    try:
        return tl.cat(inputs, axis)
    except RuntimeError:
        return tl.cat(_without_empties(inputs, axis, trusted), axis)


def _join_if_checked(node: Node) -> Callable[..., Tensor] | None:
    return None if any(value.rank is None for value in node.operands) else _join


@op("Concat", kernel="copy", shape=_joined, shortcut=_join_if_checked)
def concat(*inputs: Tensor, axis: int = 1, trusted: tuple[int, ...] = (-1,)) -> Tensor:
    _check_ranks([each.ndim for each in inputs])  # `cat` would pass over an empty vector
    return _join(*inputs, axis=axis, trusted=trusted)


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
    is_known = not node.is_dynamic("split")
    sizes = _split_sizes(shape[axis], node.get("split"), count) if is_known else [None] * count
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
        reaches_end = end == shape[axis] or (isinstance(end, int) and end >= _ENDLESS)
        if not (start == 0 and step == 1 and reaches_end):
            shape[axis] = dims.call("slice_size", shape[axis], start, end, step, is_size=True)
    return tuple(shape)


@functools.lru_cache(maxsize=1024)
def _subscript(shape: tuple[int, ...], *settings: Ints | None) -> tuple[tuple[slice, ...], tuple[int, ...]]:
    """Ascending slices, and the axes to reverse afterwards."""
    slices, reversed_axes = [slice(None)] * len(shape), []
    for axis, start, end, step in _slices(len(shape), *settings):
        taken = dims.slice_range(shape[axis], start, end, step)
        if len(taken) <= 1:
            slices[axis] = slice(max(taken.start, 0), max(taken.start, 0) + len(taken))
        else:
            slices[axis] = slice(min(taken[0], taken[-1]), max(taken[0], taken[-1]) + 1, abs(step))
            reversed_axes += [axis] * (step < 0)
    return tuple(slices), tuple(reversed_axes)


@op("Slice", kernel=("copy", "flip"), shape=_sliced)
def slice_of(
    data: Tensor, starts: Ints, ends: Ints, axes: Ints | None = None, steps: Ints | None = None
) -> Tensor:
    slices, reversed_axes = _subscript(data.shape, starts, ends, axes, steps)
    return data[slices].flip(reversed_axes) if reversed_axes else data[slices]


def _gathered(node: Node) -> InferredShape:
    shape, indices = node[0].shape, node[1].shape
    if shape is None or indices is None:
        return None
    axis = wrap_axis(node.get("axis"), len(shape))
    return (*shape[:axis], *indices, *shape[axis + 1 :])


# Only contiguous data has a native gather.
@op("Gather", kernel=("index_select", "__getitem__"), shape=_gathered)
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
