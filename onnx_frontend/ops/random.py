"""Random operators. A node with a seed has a stream of its own, which starts anew with each session."""

from __future__ import annotations

import struct
from typing import Any

import numpy as np

import tensorlib as tl
from onnx_frontend._building.builder import Builder
from onnx_frontend._graph.element_types import ELEMENT_TYPES, dtype_of
from onnx_frontend._graph.ir import Node, Value
from onnx_frontend._graph.operator import INTERNAL, Ints, expansion, op
from onnx_frontend.ops._arrays import tensor_of
from onnx_frontend.ops._rules import dtype_named_by, leading_size, listed_shape
from onnx_frontend.ops.casts import cast
from tensorlib import Tensor

# NumPy's generators hold a lock while they draw, so concurrent runs may share one.
Stream = np.random.Generator | None


def _stream(seed: float | None) -> Stream:
    return None if seed is None else np.random.default_rng(list(struct.pack("<f", seed)))


def _random_node(
    builder: Builder,
    name: str,
    like: Value | None,
    shape: Ints,
    element: int | None,
    seed: float | None,
    **parameters: float,
) -> Value:
    default = like.dtype if like else tl.float32
    dtype = dtype_of(element, "its result") if element else default
    if not dtype.is_floating_point:
        raise ValueError(f"its result cannot be {dtype.name}")
    sizes = builder.node("Shape", like) if like else builder.constant(tl.tensor(shape, dtype=tl.int64))
    return builder.node(name, sizes, dtype=dtype, stream=_stream(seed), **parameters)


@expansion("RandomNormal", "RandomNormalLike")
def random_normal(
    builder: Builder,
    input: Value | None = None,
    *,
    shape: tuple[int, ...] = (),
    dtype: int | None = None,
    mean: float = 0.0,
    scale: float = 1.0,
    seed: float | None = None,
) -> Value:
    return _random_node(builder, "Normal", input, shape, dtype, seed, mean=mean, scale=scale)


@expansion("RandomUniform", "RandomUniformLike")
def random_uniform(
    builder: Builder,
    input: Value | None = None,
    *,
    shape: tuple[int, ...] = (),
    dtype: int | None = None,
    low: float = 0.0,
    high: float = 1.0,
    seed: float | None = None,
) -> Value:
    return _random_node(builder, "Uniform", input, shape, dtype, seed, low=low, high=high)


@expansion("Bernoulli", since=15)
def bernoulli(
    builder: Builder, input: Value, *, dtype: int | None = None, seed: float | None = None
) -> Value:
    drawn = random_uniform(builder, input, dtype=ELEMENT_TYPES[tl.float64], seed=seed)
    is_one = builder.node("Less", drawn, cast(builder, input, tl.float64))
    return cast(builder, is_one, dtype_of(dtype, "its result") if dtype else input.dtype)


_SOURCE: dict[str, Any] = {
    "domain": INTERNAL,
    "is_random": True,
    "shape": listed_shape,
    "dtypes": lambda node: node.get("dtype"),
}


@op("Normal", **_SOURCE)
def normal(shape: Ints, *, dtype: tl.dtype, stream: Stream, mean: float, scale: float) -> Tensor:
    return tensor_of(np.random.default_rng(stream).standard_normal(shape) * scale + mean).to(dtype)


@op("Uniform", **_SOURCE)
def uniform(shape: Ints, *, dtype: tl.dtype, stream: Stream, low: float, high: float) -> Tensor:
    drawn = tensor_of(np.random.default_rng(stream).random(shape) * (high - low) + low).to(dtype)
    # Rounding may reach `high`, which the interval leaves out.
    return drawn.masked_fill(drawn.double() >= high, low) if low < high else drawn


def _start_stream(node: Node) -> None:
    node.attributes["stream"] = _stream(node.attributes.pop("seed", None))


@op(
    "Multinomial",
    since=7,
    is_random=True,
    dtypes=dtype_named_by("dtype"),
    shape=lambda node: (leading_size(node), node.get("sample_size")),
    check=_start_stream,
)
def multinomial(
    input: Tensor,
    *,
    dtype: int = ELEMENT_TYPES[tl.int32],
    sample_size: int = 1,
    seed: float | None = None,
    stream: Stream = None,
) -> Tensor:
    if input.ndim != 2 or not input.shape[1]:
        raise ValueError(f"the input must be [batch, classes], not {list(input.shape)}")
    totals = tl.softmax(input.double(), 1).numpy().cumsum(1)
    if np.isnan(totals).any():
        raise ValueError("a row of log-probabilities holds NaN or +inf, or only -inf")
    drawn = np.random.default_rng(stream).random((len(totals), sample_size)) * totals[:, -1:]
    classes = [row.searchsorted(points, "right") for row, points in zip(totals, drawn, strict=True)]
    return tensor_of(classes, dtype_of(dtype)).reshape(drawn.shape)
