"""Operators that make tensors from attributes and sizes."""

from __future__ import annotations

import math

import tensorlib as tl
from onnx_frontend._building.builder import Builder
from onnx_frontend._graph import dims
from onnx_frontend._graph.element_types import dtype_of
from onnx_frontend._graph.ir import NARROW_FLOATS, Node, Value
from onnx_frontend._graph.operator import INTERNAL, InferredShape, Ints, Number, expansion, op
from onnx_frontend.ops._rules import listed_shape
from onnx_frontend.ops.casts import cast
from tensorlib import Tensor


@expansion("Constant")
def constant(
    builder: Builder,
    *,
    value: Tensor | None = None,
    sparse_value: Tensor | None = None,
    value_float: float | None = None,
    value_floats: tuple[float, ...] | None = None,
    value_int: int | None = None,
    value_ints: tuple[int, ...] | None = None,
) -> Value:
    given = [each for each in (value, sparse_value) if each is not None]
    given += [tl.tensor(each, dtype=tl.float32) for each in (value_float, value_floats) if each is not None]
    given += [tl.tensor(each, dtype=tl.int64) for each in (value_int, value_ints) if each is not None]
    if len(given) != 1:
        raise ValueError(f"it needs exactly one value, not {len(given)}")
    return builder.constant(given[0], is_mendable=True)


@expansion("Identity")
def identity(builder: Builder, input: Value) -> Value:
    return input


def _shape_of_shape(node: Node) -> InferredShape:
    sizes = node[0].shape
    return (None if sizes is None else len(sizes[node.get("start") : node.get("end")]),)


@op("Shape", kernel="copy", shape=_shape_of_shape)
def shape(data: Tensor, *, start: int = 0, end: int | None = None) -> Tensor:
    return tl.tensor(data.shape[start:end], dtype=tl.int64)


@op("Size", kernel="copy", shape=lambda node: ())
def size(data: Tensor) -> Tensor:
    return tl.tensor(data.numel(), dtype=tl.int64)


@op("Integers", domain=INTERNAL)
def integers(*, elements: tuple[int, ...], shape: tuple[int, ...], dtype: tl.dtype) -> Tensor:
    """The result of shape arithmetic, where it is needed as a tensor."""
    return tl.tensor(elements, dtype=tl.int64).reshape(shape).to(dtype)


@op(
    "ConstantOfShape",
    kernel="copy",
    shape=lambda node: listed_shape(node, "input"),
    dtypes=lambda node: tl.float32 if node.get("value") is None else node.get("value").dtype,
)
def constant_of_shape(input: Ints, *, value: Tensor | None = None) -> Tensor:
    if value is None:
        return tl.zeros(input, dtype=tl.float32)
    return tl.empty(input, dtype=value.dtype).copy_(value.reshape(()))


def _range_shape(node: Node) -> InferredShape:
    start, limit, delta = map(node.get, ("start", "limit", "delta"))
    if all(isinstance(each, (int, float)) for each in (start, limit, delta)):
        return (_range_length(start, limit, delta),)
    is_counting = delta == 1 and start is not None and limit is not None and dims.is_size(limit - start)
    return (limit - start if is_counting else None,)


def _range_length(start: float, limit: float, delta: float) -> int:
    if delta == 0 or not all(map(math.isfinite, (start, limit, delta))):
        raise ValueError(f"there is no finite range from {start} to {limit} in steps of {delta}")
    if isinstance(delta, int):  # exactly, since int64 has more digits than a float
        return max(0, int(-((start - limit) // delta)))
    return max(0, math.ceil((limit - start) / delta))


@expansion("Range")
def range_of(builder: Builder, start: Value, limit: Value, delta: Value, *, stash_type: int = 1) -> Value:
    wide = tl.float32 if start.dtype in NARROW_FLOATS else start.dtype
    return builder.node(
        "Arange", *(cast(builder, each, wide) for each in (start, limit, delta)), dtype=start.dtype
    )


@op("Arange", domain=INTERNAL, kernel="arange", shape=_range_shape, dtypes=lambda node: node.get("dtype"))
def arange(start: Number, limit: Number, delta: Number, *, dtype: tl.dtype) -> Tensor:
    return tl.arange(start, limit if _range_length(start, limit, delta) else start, delta, dtype=dtype)


@expansion("EyeLike", since=9)
def eye_like(builder: Builder, input: Value, *, dtype: int | None = None, k: int = 0) -> Value:
    element = dtype_of(dtype, "its result") if dtype else input.dtype
    return builder.node("Eye", builder.node("Shape", input), dtype=element, k=k)


@op("Eye", domain=INTERNAL, kernel="eye", shape=listed_shape, dtypes=lambda node: node.get("dtype"))
def eye(shape: Ints, *, dtype: tl.dtype, k: int) -> Tensor:
    if len(shape) != 2:
        raise ValueError(f"the input must be a matrix, not of shape {list(shape)}")
    result = tl.zeros(shape, dtype=dtype)
    result.diagonal(k).fill_(1)
    return result
