"""Operators that prepare numeric features."""

from __future__ import annotations

import math
from typing import Literal

import tensorlib as tl
from onnx_frontend._building.builder import Builder
from onnx_frontend._building.trace_strings import standing_for
from onnx_frontend._graph.ir import Value
from onnx_frontend._graph.operator import INTERNAL, expansion, op
from onnx_frontend._graph.stand_ins import ML
from onnx_frontend.ops._rules import check_broadcasts_to
from onnx_frontend.ops.casts import cast
from onnx_frontend.ops.ml._scores import numbers, with_columns
from tensorlib import Tensor


def _per_feature(builder: Builder, x: Value, values: tuple[float, ...], name: str) -> tuple[Value, Value]:
    """The input, held to as many features as there are values unless one serves all; and the values."""
    term = numbers(builder, values[0] if len(values) == 1 else values, x.dtype)
    check_broadcasts_to(term, x.shape)
    return with_columns(builder, x, len(values), name) if term.rank else x, term


@expansion("Binarizer", domain=ML)
def binarizer(builder: Builder, x: Value, *, threshold: float = 0.0) -> Value:
    wide = cast(builder, x, tl.float32 if x.dtype.is_floating_point and x.dtype.itemsize < 8 else tl.float64)
    return cast(builder, builder.node("Greater", wide, numbers(builder, threshold, wide.dtype)), x.dtype)


@expansion("Scaler", domain=ML)
def scaler(
    builder: Builder, x: Value, *, offset: tuple[float, ...] = (0.0,), scale: tuple[float, ...] = (1.0,)
) -> Value:
    x = cast(builder, x, tl.float64 if x.dtype is tl.float64 else tl.float32)
    centred = builder.node("Sub", *_per_feature(builder, x, offset, "offsets"))
    return cast(builder, builder.node("Mul", *_per_feature(builder, centred, scale, "scales")), tl.float32)


@expansion("Imputer", domain=ML)
def imputer(
    builder: Builder, x: Value, *, imputed_value_floats: tuple[float, ...] = (),
    replaced_value_float: float = 0.0, imputed_value_int64s: tuple[int, ...] = (),
    replaced_value_int64: int = 0,
) -> Value:  # fmt: skip
    is_float = x.dtype.is_floating_point
    imputed, replaced = (
        (imputed_value_floats, replaced_value_float)
        if is_float
        else (imputed_value_int64s, replaced_value_int64)
    )
    if not imputed:
        raise ValueError(f"it has no imputed values for {x}")
    x, fillers = _per_feature(builder, x, imputed, "imputed values")
    is_missing = (
        builder.node("IsNaN", x)
        if math.isnan(replaced)
        else builder.node("Equal", x, numbers(builder, replaced, x.dtype))
    )
    return builder.node("Where", is_missing, fillers, x)


@expansion("Normalizer", domain=ML)
def normalizer(builder: Builder, x: Value, *, norm: Literal["MAX", "L1", "L2"] = "MAX") -> Value:
    x = cast(builder, x, tl.float32)
    size = builder.node({"MAX": "ReduceMax", "L1": "ReduceL1", "L2": "ReduceL2"}[norm], x, axes=(-1,))
    is_zero = builder.node("Equal", size, numbers(builder, 0))
    return builder.node("Div", x, builder.node("Where", is_zero, numbers(builder, 1), size))


@expansion("ArrayFeatureExtractor", domain=ML)
def array_feature_extractor(builder: Builder, x: Value, indices: Value) -> Value:
    """A vector gives a matrix of one row."""
    if x.rank is None:
        matrix = builder.node("AtLeastMatrix", x)
        x = standing_for(matrix, x.stands_for) if x.stands_for else matrix
    elif x.rank == 1:
        x = builder.node("Unsqueeze", x, axes=(0,))
    return builder.node("Gather", x, builder.node("Reshape", indices, shape=(-1,)), axis=-1)


op("AtLeastMatrix", domain=INTERNAL, kernel="copy")(tl.atleast_2d)


@expansion("FeatureVectorizer", domain=ML)
def feature_vectorizer(builder: Builder, *inputs: Value, inputdimensions: tuple[int, ...]) -> Value:
    if len(inputdimensions) != len(inputs) or min(inputdimensions) < 0:
        raise ValueError(f"inputdimensions must hold a width for each of {len(inputs)} inputs")
    parts = zip(inputs, inputdimensions, strict=True)
    return builder.node(
        "Concat", *(builder.node("OfWidth", cast(builder, x, tl.float32), width=n) for x, n in parts), axis=1
    )


@op("OfWidth", domain=INTERNAL, kernel="copy", shape=lambda node: (None, node.get("width")))
def of_width(x: Tensor, *, width: int) -> Tensor:
    rows = tl.atleast_2d(x).flatten(1)[:, :width]
    return tl.nn.functional.pad(rows, (0, width - rows.shape[1]))
