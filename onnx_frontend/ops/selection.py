"""Operators that pick elements by their values or their places."""

from __future__ import annotations

import math

import numpy as np

import tensorlib as tl
from onnx_frontend._graph.dims import Dim
from onnx_frontend._graph.ir import Node
from onnx_frontend._graph.operator import InferredShape, Int, Number, op
from onnx_frontend.ops._arrays import tensor_of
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


@op("Unique", since=11, shape=lambda node: [_resized(node, None), (None,), (None,), (None,)])
def unique(x: Tensor, *, axis: int | None = None, sorted: int = 1) -> tuple[Tensor, ...]:
    array, along = x.numpy(), None if axis is None else wrap_axis(axis, x.ndim)
    if along is None or array.size:
        values, first, inverse, counts = np.unique(array, True, True, True, along)
    else:  # empty slices are all equal, and NumPy would describe each of their elements first
        _, first, inverse, counts = np.unique(np.zeros(array.shape[along], np.int64), True, True, True)
        values = array[(slice(None),) * along + (slice(1),)]
    inverse = inverse.ravel()
    if not sorted and array.size:
        order = np.argsort(first)
        values, first, counts = values.take(order, axis or 0), first[order], counts[order]
        inverse = np.argsort(order)[inverse]
    return tensor_of(values), *(tensor_of(each, tl.int64) for each in (first, inverse, counts))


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


@op("OneHot", since=9, kernel="one_hot", shape=_one_hot_shape)
def one_hot(indices: Tensor, depth: Number, values: Tensor, *, axis: int = -1, opset: int) -> Tensor:
    """By the spec, an index out of range gives only off values. Negative ones count back from opset 11."""
    if not 0 <= depth < math.inf or values.numel() != 2:
        raise ValueError(
            f"it needs a depth that is not negative and two values, not {depth} and {values.numel()}"
        )
    axis, places = wrap_axis(axis, indices.ndim + 1), indices.long().numpy()
    if opset >= 11 and indices.dtype is not tl.uint64:
        places = np.where(places < 0, places + int(depth), places)
    is_hot = np.expand_dims(places, axis) == np.arange(int(depth)).reshape(-1, *(1,) * (indices.ndim - axis))
    return tensor_of(values.numpy().ravel().take(is_hot.view(np.uint8)))
