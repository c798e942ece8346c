"""Operators that read and write by index. An index outside [-size, size) raises."""

from __future__ import annotations

import math
from typing import Any, Literal

import tensorlib as tl
from onnx_frontend._building.builder import Builder
from onnx_frontend._graph.ir import Node, Value
from onnx_frontend._graph.operator import INTERNAL, InferredShape, expansion, op
from onnx_frontend.ops._rules import same_shape, wrap_axis
from tensorlib import Tensor

Reduction = Literal["none", "add", "mul", "max", "min", "mean"]


_REDUCTIONS = {"add": "sum", "mul": "prod", "max": "amax", "min": "amin", "mean": "mean"}


def _checked_axis(data: Tensor, indices: Tensor, axis: int) -> int:
    axis = wrap_axis(axis, data.ndim)
    if indices.ndim != data.ndim or any(
        size > data.shape[i] for i, size in enumerate(indices.shape) if i != axis
    ):
        raise ValueError(f"indices of shape {list(indices.shape)} do not suit data of {list(data.shape)}")
    return axis


def _by_coordinates(data: Tensor, indices: Tensor, batch_dims: int = 0) -> tuple[Tensor, ...]:
    batch = indices.shape[:batch_dims]
    if (
        not 0 <= batch_dims < indices.ndim
        or indices.shape[-1] > data.ndim - batch_dims
        or batch != data.shape[:batch_dims]
    ):
        raise ValueError(
            f"indices of shape {list(indices.shape)} do not suit data of {list(data.shape)} "
            f"with {batch_dims} batch dimensions"
        )
    if indices.shape[-1] == 0:
        raise ValueError("the last dimension of the indices is empty")
    samples = (
        tl.arange(size).reshape(size, *[1] * (indices.ndim - 2 - dim)) for dim, size in enumerate(batch)
    )
    return (*samples, *indices.unbind(-1))


@op("GatherElements", since=11, kernel="take_along_dim", shape=lambda node: node[1].shape)
def gather_elements(data: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    axis = _checked_axis(data, indices, axis)
    reached = data[tuple(slice(None if dim == axis else size) for dim, size in enumerate(indices.shape))]
    return tl.take_along_dim(reached, indices, axis)


def _gathered_nd(node: Node) -> InferredShape:
    shape, indices = node[0].shape, node[1].shape
    if shape is None or not indices or not isinstance(indices[-1], int):
        return None
    return (*indices[:-1], *shape[node.get("batch_dims") + indices[-1] :])


@op("GatherND", since=11, kernel="__getitem__", shape=_gathered_nd)
def gather_nd(data: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    # As in ONNX Runtime, the data's last batch sizes may be 1, for a table that those samples share.
    for dim in reversed(range(min(batch_dims, data.ndim, indices.ndim))):
        if data.shape[dim] != 1:
            break
        data = data.expand(*data.shape[:dim], indices.shape[dim], *data.shape[dim + 1 :])
    return data[_by_coordinates(data, indices, batch_dims)]


def _scatter_node(builder: Builder, *inputs: Value, reduction: Reduction, **attributes: Any) -> Value:
    """Plain scattering and a reduction have kernels of their own."""
    name = "Scatter" if reduction == "none" else "ScatterReduce"
    return builder.node(name, *inputs, reduction=reduction, **attributes)


@expansion("Scatter", "ScatterElements", since=9)
def scatter_elements(
    builder: Builder,
    data: Value,
    indices: Value,
    updates: Value,
    *,
    axis: int = 0,
    reduction: Reduction = "none",
) -> Value:
    return _scatter_node(builder, data, indices, updates, reduction=reduction, axis=axis)


@expansion("ScatterND", since=11)
def scatter_nd(
    builder: Builder, data: Value, indices: Value, updates: Value, *, reduction: Reduction = "none"
) -> Value:
    return _scatter_node(builder, data, indices, updates, reduction=reduction)


@op("Scatter", domain=INTERNAL, kernel=("scatter", "index_put"), shape=same_shape)
@op("ScatterReduce", domain=INTERNAL, kernel="scatter_reduce", shape=same_shape)
def scatter(
    data: Tensor, indices: Tensor, updates: Tensor, *, reduction: str, axis: int | None = None
) -> Tensor:
    """With no axis, the indices' last dimension holds coordinates."""
    if axis is None and indices.shape[-1:] == (0,):  # no coordinates: each update is for the whole tensor
        firsts = tl.zeros((*indices.shape[:-1], 1), dtype=tl.int64)
        return scatter(data.unsqueeze(0), firsts, updates, reduction=reduction).squeeze(0)
    if axis is None:
        subscript = _by_coordinates(data, indices)
        wanted = (*indices.shape[:-1], *data.shape[indices.shape[-1] :])
    else:
        axis, wanted = _checked_axis(data, indices, axis), tuple(indices.shape)
    if updates.shape != wanted:
        raise ValueError(f"the updates must be of shape {list(wanted)}, not {list(updates.shape)}")
    if axis is not None:
        size = data.shape[axis]
        places = tl.where((indices < 0) & (indices >= -size), indices + size, indices)
        if reduction == "none":
            return data.scatter(axis, places, updates)
        return data.scatter_reduce(axis, places, updates, _REDUCTIONS[reduction])
    if reduction == "none":
        return data.index_put(subscript, updates)
    leading, width = data.shape[: len(subscript)], math.prod(data.shape[len(subscript) :])
    rows = tl.arange(math.prod(leading)).reshape(leading)[subscript].reshape(-1, 1)
    table, terms = data.reshape(math.prod(leading), width), updates.reshape(len(rows), width)
    return table.scatter_reduce(0, rows.expand(terms.shape), terms, _REDUCTIONS[reduction]).reshape(
        data.shape
    )


@op("TensorScatter", since=24, kernel="copy", shape=same_shape)
def tensor_scatter(
    past_cache: Tensor,
    update: Tensor,
    write_indices: Tensor | None = None,
    *,
    axis: int = -2,
    mode: Literal["linear", "circular"] = "linear",
) -> Tensor:
    shape, axis = past_cache.shape, wrap_axis(axis, past_cache.ndim)
    count = update.shape[axis] if update.ndim == len(shape) else 0
    if axis == 0 or update.shape != (*shape[:axis], count, *shape[axis + 1 :]) or count > shape[axis]:
        raise ValueError(f"an update of shape {list(update.shape)} does not fit axis {axis} of {list(shape)}")
    starts = tl.zeros(shape[0], dtype=tl.int64) if write_indices is None else write_indices
    if starts.shape != shape[:1]:
        raise ValueError(f"write_indices must be of shape {[shape[0]]}, not {list(starts.shape)}")
    firsts, size = starts.tolist(), shape[axis]
    if mode == "linear" and not all(0 <= first <= size - count for first in firsts):
        raise IndexError(f"{count} positions from {firsts} on do not fit a cache of {size}")
    result = past_cache.clone()
    for cache, rows, first in (
        zip(result.movedim(axis, 1), update.movedim(axis, 1), firsts, strict=True) if update.numel() else ()
    ):
        fitting = min(count, size - first % size)
        cache.narrow(0, first % size, fitting).copy_(rows[:fitting])
        if fitting < count:
            cache[: count - fitting].copy_(rows[fitting:])
    return result


@op("ReverseSequence", since=10, kernel="index_select", shape=same_shape)
def reverse_sequence(
    input: Tensor, sequence_lens: Tensor, *, batch_axis: int = 1, time_axis: int = 0
) -> Tensor:
    if {batch_axis, time_axis} != {0, 1} or input.ndim < 2:
        raise ValueError(f"axes {batch_axis} and {time_axis} must be the first two of {list(input.shape)}")
    lengths, batch, steps = sequence_lens, input.shape[batch_axis], input.shape[time_axis]
    if lengths.shape != (batch,) or ((lengths < 0) | (lengths > steps)).any():
        raise ValueError(f"the lengths {lengths.tolist()} do not suit {batch} sequences of {steps} steps")
    time = tl.arange(steps).unsqueeze(1)
    sources = tl.where(time < lengths, lengths - 1 - time, time) * batch + tl.arange(batch)
    return input.movedim(time_axis, 0).flatten(0, 1).contiguous()[sources].movedim(0, time_axis)
