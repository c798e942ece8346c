"""What the models share: rows of features, transforms of scores, and labels."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Literal

import tensorlib as tl
from onnx_frontend._building.builder import Builder
from onnx_frontend._graph.ir import Node, Value
from onnx_frontend._graph.operator import INTERNAL, InferredShape, op
from onnx_frontend.ops._rules import same_shape
from onnx_frontend.ops.casts import cast
from tensorlib import Tensor

Transform = Literal["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"]

_TAKEN_FOR_ZERO = 1e-7
_NEWTON_STEPS = 6


def numbers(builder: Builder, values: Any, dtype: tl.dtype = tl.float32) -> Value:
    return builder.constant(
        values.to(dtype) if isinstance(values, Tensor) else tl.tensor(values, dtype=dtype)
    )


def matrix(name: str, values: Sequence[float], rows: int) -> Tensor:
    if rows < 1 or not values or len(values) % rows:
        raise ValueError(f"its {len(values)} {name} do not make {rows} rows")
    return tl.tensor(values, dtype=tl.float32).reshape(rows, -1)


def rows_of(builder: Builder, x: Value, dtype: tl.dtype = tl.float32) -> Value:
    """A vector is one row."""
    if x.rank not in (None, 1, 2):
        raise ValueError(f"its input must be a row of features or a matrix of such rows, not {x}")
    return cast(builder, x if x.rank == 2 else builder.node("Flatten", x, axis=-1), dtype)


def _columns_shape(node: Node) -> InferredShape:
    return node[0].shape and (*node[0].shape[:-1], node.get("width"))


@op("Columns", domain=INTERNAL, kernel="copy", shape=_columns_shape)
def columns(x: Tensor, *, width: int, of: str) -> Tensor:
    """Only checks their number, where broadcasting would hide a wrong one."""
    if x.shape[-1:] != (width,):
        raise ValueError(f"its {width} {of} do not suit an input of shape {list(x.shape)}")
    return x


def with_columns(builder: Builder, x: Value, width: int, of: str) -> Value:
    return x if x.shape and x.shape[-1] == width else builder.node("Columns", x, width=width, of=of)


def labels_of(builder: Builder, strings: Sequence[str], integers: Sequence[int]) -> Value:
    if bool(strings) == bool(integers):
        raise ValueError("it needs labels: either strings or integers")
    return builder.strings(strings) if strings else numbers(builder, integers, tl.int64)


def best_label(builder: Builder, labels: Value, scores: Value) -> Value:
    return builder.node("Gather", labels, builder.node("ArgMax", scores, axis=1, keepdims=0))


def label_by_threshold(builder: Builder, labels: Value, score: Value, threshold: float) -> Value:
    """The second of two where the column `score` is above it."""
    is_second = builder.node("Greater", score, numbers(builder, threshold, score.dtype))
    return builder.node(
        "Gather", labels, cast(builder, builder.node("Squeeze", is_second, axes=(1,)), tl.int64)
    )


def with_first_class(builder: Builder, score: Value, total: float) -> Value:
    """Two columns from the second class's: chances add up to 1, and margins to 0."""
    return builder.node(
        "Concat", builder.node("Sub", numbers(builder, total, score.dtype), score), score, axis=1
    )


def transformed(builder: Builder, scores: Value, transform: Transform) -> Value:
    names = {
        "SOFTMAX": "Softmax",
        "LOGISTIC": "Sigmoid",
        "SOFTMAX_ZERO": "SoftmaxOfNonzero",
        "PROBIT": "Probit",
    }
    return scores if transform == "NONE" else builder.node(names[transform], scores)


@op("SoftmaxOfNonzero", domain=INTERNAL, shape=same_shape)
def softmax_of_nonzero(scores: Tensor) -> Tensor:
    """Zeros stay zeros. A row of nothing else has equal chances."""
    is_zero = scores.abs() <= _TAKEN_FOR_ZERO
    return scores.masked_fill(is_zero & ~is_zero.all(-1, keepdim=True), -math.inf).softmax(-1)


@op("Probit", domain=INTERNAL, kernel="erfc", shape=same_shape)
def probit(chances: Tensor) -> Tensor:
    """The normal distribution's quantiles, by Newton's method on the logarithm of the lesser tail."""
    p = chances.double()
    wanted = tl.minimum(p, 1 - p).log()
    z = start = (-2 * wanted).sqrt()
    for _ in range(_NEWTON_STEPS):
        tail = tl.erfc(z / math.sqrt(2)) / 2
        z = z + (tail.log() - wanted) * tail * math.sqrt(math.tau) * (z * z / 2).exp()
    return (tl.where(start.isinf(), start, z) * (p - 0.5).sign()).to(chances.dtype)
