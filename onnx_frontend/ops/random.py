"""Random operators. A node with a seed has a stream of its own, which starts anew with each session."""

from __future__ import annotations

import struct
from typing import Any

import tensorlib as tl
from onnx_frontend._building.builder import Builder
from onnx_frontend._graph.element_types import ELEMENT_TYPES, dtype_of
from onnx_frontend._graph.ir import Node, Value
from onnx_frontend._graph.operator import INTERNAL, Ints, expansion, op
from onnx_frontend.ops._formulas import wide_dtype
from onnx_frontend.ops._rules import dtype_named_by, leading_size, listed_shape
from onnx_frontend.ops.casts import cast
from tensorlib import Tensor

Stream = tl.Generator | None


def _stream(seed: float | None) -> Stream:
    """Concurrent runs may share it."""
    if seed is None:
        return None
    stream = tl.Generator().manual_seed(int.from_bytes(struct.pack("<d", seed)))
    tl.rand(0, generator=stream)  # it is set up by its first draw, for which runs must not race
    return stream


def _or_fresh(stream: Stream) -> tl.Generator:
    """Not the default generator, whose state forked workers would share."""
    if stream is None:
        stream = tl.Generator()
        stream.seed()
    return stream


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


@op("Normal", kernel="randn", **_SOURCE)
def normal(shape: Ints, *, dtype: tl.dtype, stream: Stream, mean: float, scale: float) -> Tensor:
    drawn = tl.randn(shape, dtype=wide_dtype(dtype), generator=_or_fresh(stream))
    return (drawn * scale + mean).to(dtype)


@op("Uniform", kernel="uniform_", **_SOURCE)
def uniform(shape: Ints, *, dtype: tl.dtype, stream: Stream, low: float, high: float) -> Tensor:
    exact = tl.empty(shape, dtype=tl.float64).uniform_(*sorted((low, high)), generator=_or_fresh(stream))
    drawn = exact.to(dtype)
    may_reach_high = low < high and dtype is not tl.float64  # by rounding; the interval leaves it out
    return drawn.masked_fill(drawn.float() >= high, low) if may_reach_high else drawn


def _start_stream(node: Node) -> None:
    node.attributes["stream"] = _stream(node.attributes.pop("seed", None))


@op(
    "Multinomial",
    since=7,
    kernel="multinomial",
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
    weights = tl.softmax(input.double(), 1)
    if weights.isnan().any():
        raise ValueError("a row of log-probabilities holds NaN or +inf, or only -inf")
    if not sample_size:
        return tl.empty(len(input), 0, dtype=dtype_of(dtype))
    return tl.multinomial(weights, sample_size, True, generator=_or_fresh(stream)).to(dtype_of(dtype))
