"""Operators that pick elements by their values or their places."""

from __future__ import annotations

import math

import tensorlib as tl
from onnx_frontend._graph.dims import Dim
from onnx_frontend._graph.ir import Node
from onnx_frontend._graph.operator import InferredShape, Int, Number, op
from onnx_frontend.ops._rules import same_shape, wrap_axis
from tensorlib import Tensor


def _resized(node: Node, size: Dim | None) -> InferredShape:
    """The input with another size along `axis`, or flat if there is no axis."""
    shape, axis = node[0].shape, node.get("axis")
    if axis is None:
        return (size,)
    if shape is None:
        return None
    axis = wrap_axis(axis, len(shape))
    return (*shape[:axis], size, *shape[axis + 1 :])


@op("NonZero", since=9, kernel="nonzero", shape=lambda node: (node[0].rank, None))
def non_zero(x: Tensor) -> Tensor:
    return tl.nonzero(x).T


@op("TopK", kernel="topk", shape=lambda node: [_resized(node, node.get("k"))] * 2)
def top_k(x: Tensor, k: Int, *, axis: int = -1, largest: int = 1, sorted: int = 1) -> tuple[Tensor, Tensor]:
    values, indices = tl.topk(x, k, wrap_axis(axis, x.ndim), bool(largest))
    return values, indices


@op("Compress", since=9, kernel="index_select", shape=lambda node: _resized(node, None))
def compress(input: Tensor, condition: Tensor, *, axis: int | None = None) -> Tensor:
    if condition.ndim != 1:
        raise ValueError(f"the condition must be a vector, not of shape {list(condition.shape)}")
    kept = tl.nonzero(condition).flatten()
    if axis is None:
        return input.flatten().index_select(0, kept)
    return input.index_select(wrap_axis(axis, input.ndim), kept)


@op("Unique", since=11, kernel="unique", shape=lambda node: [_resized(node, None), (None,), (None,), (None,)])
def unique(x: Tensor, *, axis: int | None = None, sorted: int = 1) -> tuple[Tensor, ...]:
    dim = None if axis is None else wrap_axis(axis, x.ndim)
    values, inverse = tl.unique(x, return_inverse=True, dim=dim)
    inverse = inverse.flatten()
    if dim is None and (nans := int(values.isnan().sum())) > 1:  # they come last, and count as one value
        values = values[: 1 - nans]
        inverse = inverse.clamp(max=len(values) - 1)
    counts = tl.bincount(inverse)
    first = tl.zeros_like(counts).scatter_reduce(
        0, inverse, tl.arange(len(inverse)), "amin", include_self=False
    )
    if sorted:
        return values, first, inverse, counts
    first, order = first.sort()
    return values.index_select(dim or 0, order), first, order.argsort()[inverse], counts[order]


@op("Trilu", since=14, kernel="tril", shape=same_shape)
def trilu(input: Tensor, k: Int = 0, *, upper: int = 1) -> Tensor:
    reach = max(input.shape, default=0)
    return (tl.triu if upper else tl.tril)(input, min(max(k, -reach), reach))


def _one_hot_shape(node: Node) -> InferredShape:
    shape, depth = node[0].shape, node.get("depth")
    if shape is None:
        return None
    axis = wrap_axis(node.get("axis"), len(shape) + 1)
    return (*shape[:axis], int(depth) if isinstance(depth, float) else depth, *shape[axis:])


@op("OneHot", since=9, kernel="where", shape=_one_hot_shape)
def one_hot(indices: Tensor, depth: Number, values: Tensor, *, axis: int = -1, opset: int) -> Tensor:
    """By the spec, an index out of range gives only off values. Negative ones count back from opset 11."""
    if not 0 <= depth < math.inf or values.numel() != 2:
        raise ValueError(
            f"it needs a depth that is not negative and two values, not {depth} and {values.numel()}"
        )
    axis, places = wrap_axis(axis, indices.ndim + 1), indices.long()
    if opset >= 11 and indices.dtype is not tl.uint64:
        places = tl.where(places < 0, places + int(depth), places)
    classes = tl.arange(int(depth)).reshape(int(depth), *(1,) * (indices.ndim - axis))
    off, on = values.flatten()
    return tl.where(places.unsqueeze(axis) == classes, on, off)
