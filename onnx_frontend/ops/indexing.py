"""Operators that read and write by index. NumPy raises for an index outside [-size, size)."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Literal

import numpy as np

import tensorlib as tl
from onnx_frontend._building.builder import Builder
from onnx_frontend._graph.ir import Node, Value
from onnx_frontend._graph.operator import INTERNAL, InferredShape, expansion, op
from onnx_frontend.ops._arrays import Array, tensor_of
from onnx_frontend.ops._rules import same_shape, wrap_axis
from tensorlib import Tensor

Subscript = tuple[Array, ...]
Reduction = Literal["none", "add", "mul", "max", "min", "mean"]


def _average_at(array: Array, subscript: Subscript, updates: Array) -> None:
    """An element's old value counts as one of the terms. Integers round down."""
    if array.dtype == bool:
        raise ValueError("bool tensors have no mean")
    is_float = array.dtype.kind == "f"
    wide = np.longdouble if is_float else object  # so that no sum overflows
    sums, counts = array.astype(wide), np.ones(array.shape, np.int64)
    np.add.at(sums, subscript, updates.astype(wide))
    np.add.at(counts, subscript, 1)
    array[...] = sums / counts if is_float else sums // counts.astype(object)


_REDUCERS: dict[str, Callable[..., None]] = {
    "add": np.add.at,
    "mul": np.multiply.at,
    "max": np.maximum.at,
    "min": np.minimum.at,
    "mean": _average_at,
}


def _along_axis(data: Tensor, indices: Tensor, axis: int) -> Subscript:
    axis = wrap_axis(axis, data.ndim)
    if indices.ndim != data.ndim or any(
        size > data.shape[i] for i, size in enumerate(indices.shape) if i != axis
    ):
        raise ValueError(f"indices of shape {list(indices.shape)} do not suit data of {list(data.shape)}")
    grid = np.indices(indices.shape, sparse=True)
    return (*grid[:axis], indices.numpy(), *grid[axis + 1 :])


def _by_coordinates(data: Tensor, indices: Tensor, batch_dims: int = 0) -> Subscript:
    if (
        not 0 <= batch_dims < indices.ndim
        or indices.shape[-1] > data.ndim - batch_dims
        or indices.shape[:batch_dims] != data.shape[:batch_dims]
    ):
        raise ValueError(
            f"indices of shape {list(indices.shape)} do not suit data of {list(data.shape)} "
            f"with {batch_dims} batch dimensions"
        )
    if indices.shape[-1] == 0:
        raise ValueError("the last dimension of the indices is empty")
    coordinates = indices.numpy()
    batches = np.indices(indices.shape[:-1], sparse=True)[:batch_dims] if batch_dims else ()
    return (*batches, *(coordinates[..., i] for i in range(indices.shape[-1])))


@op("GatherElements", since=11, kernel="gather", shape=lambda node: node[1].shape)
def gather_elements(data: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    return tensor_of(data.numpy()[_along_axis(data, indices, axis)])


def _gathered_nd(node: Node) -> InferredShape:
    shape, indices = node[0].shape, node[1].shape
    if shape is None or not indices or not isinstance(indices[-1], int):
        return None
    return (*indices[:-1], *shape[node.get("batch_dims") + indices[-1] :])


@op("GatherND", since=11, kernel="gather", shape=_gathered_nd)
def gather_nd(data: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    return tensor_of(data.numpy()[_by_coordinates(data, indices, batch_dims)])


def _scatter_node(builder: Builder, *inputs: Value, reduction: Reduction, **attributes: Any) -> Value:
    """Plain scattering only moves halves, whereas a reduction has to accumulate in float32."""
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


@op("Scatter", domain=INTERNAL, kernel="scatter", shape=same_shape)
@op("ScatterReduce", domain=INTERNAL, shape=same_shape)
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
        subscript, wanted = _along_axis(data, indices, axis), tuple(indices.shape)
    if updates.shape != wanted:
        raise ValueError(f"the updates must be of shape {list(wanted)}, not {list(updates.shape)}")
    result = data.clone()
    if reduction == "none":
        result.numpy()[subscript] = updates.numpy()
    else:
        with np.errstate(all="ignore"):
            _REDUCERS[reduction](result.numpy(), subscript, updates.numpy())
    return result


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
    first = starts.numpy()[:, None]
    if mode == "linear" and ((first < 0) | (first > shape[axis] - count)).any():
        raise IndexError(f"{count} positions from {starts.tolist()} on do not fit a cache of {shape[axis]}")
    result, size = past_cache.clone(), max(shape[axis], 1)
    rows = np.arange(shape[0])[:, None], (first % size + np.arange(count)) % size
    result.movedim(axis, 1).numpy()[rows] = update.movedim(axis, 1).numpy()
    return result


@op("ReverseSequence", since=10, kernel="gather", shape=same_shape)
def reverse_sequence(
    input: Tensor, sequence_lens: Tensor, *, batch_axis: int = 1, time_axis: int = 0
) -> Tensor:
    if {batch_axis, time_axis} != {0, 1} or input.ndim < 2:
        raise ValueError(f"axes {batch_axis} and {time_axis} must be the first two of {list(input.shape)}")
    lengths, batch, steps = sequence_lens.numpy(), input.shape[batch_axis], input.shape[time_axis]
    if lengths.shape != (batch,) or ((lengths < 0) | (lengths > steps)).any():
        raise ValueError(f"the lengths {lengths} do not suit {batch} sequences of {steps} steps")
    time = np.arange(steps)[:, None]
    sources = np.where(time < lengths, lengths - 1 - time, time)
    taken = input.movedim(time_axis, 0).numpy()[sources, np.arange(batch)]
    return tensor_of(taken).movedim(0, time_axis)
