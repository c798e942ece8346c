"""Operators that give the same elements another shape."""

from __future__ import annotations

from typing import Any

import tensorlib as tl
from onnx_frontend._graph import dims
from onnx_frontend._graph.dims import Dim, is_size, is_static, product
from onnx_frontend._graph.ir import Node
from onnx_frontend._graph.limits import check_fits
from onnx_frontend._graph.operator import InferredShape, Ints, op
from onnx_frontend.ops._rules import distinct_axes, listed_shape, wrap_axes, wrap_axis
from tensorlib import Tensor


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
        return listed_shape(node)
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


def _flattened(node: Node) -> InferredShape:
    return (None, None) if node[0].shape is None else _flat_shape(node[0].shape, node.get("axis"))


@op("Flatten", kernel="copy", shape=_flattened)
def flatten(input: Tensor, *, axis: int = 1) -> Tensor:
    return input.reshape(_flat_shape(input.shape, axis))


def _without_axes(shape: Any, axes: Ints | None) -> Any:
    dropped = (
        distinct_axes(axes, len(shape)) if axes else [axis for axis, size in enumerate(shape) if size == 1]
    )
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
    shape, axes = node[0].shape, node.get("axes")
    return _with_axes(shape, axes) if shape is not None and is_static(axes) else None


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
    shape: Any = listed_shape(node)
    if shape is None or node[0].shape is None:
        return None
    if None in shape:
        return (None,) * max(len(shape), len(node[0].shape))
    return dims.broadcast(node[0].shape, shape)


@op("Expand", kernel="copy", shape=_expanded)
def expand(input: Tensor, shape: Ints) -> Tensor:
    sizes = tl.broadcast_shapes(input.shape, shape)
    check_fits(sizes, input.dtype.itemsize)
    return input.expand(sizes)
