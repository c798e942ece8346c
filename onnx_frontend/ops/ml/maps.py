"""Operators that take or give dictionaries."""

from __future__ import annotations

from typing import Any, Literal

from onnx import TensorProto

import tensorlib as tl
from onnx_frontend._building.builder import Builder
from onnx_frontend._building.trace_strings import standing_for
from onnx_frontend._graph.element_types import DTYPES
from onnx_frontend._graph.ir import Value
from onnx_frontend._graph.operator import INTERNAL, expansion, op
from onnx_frontend._graph.stand_ins import ML, TEXT, Rows
from onnx_frontend.ops._rules import same_shape
from onnx_frontend.ops.casts import cast
from onnx_frontend.ops.ml._scores import labels_of, numbers, rows_of, with_columns
from onnx_frontend.ops.ml.encoders import places_of
from tensorlib import Tensor

_MAX_MAP = 1 << 20


@expansion("ZipMap", domain=ML)
def zip_map(
    builder: Builder,
    x: Value,
    *,
    classlabels_strings: tuple[str, ...] = (),
    classlabels_int64s: tuple[int, ...] = (),
) -> Value:
    if bool(classlabels_strings) == bool(classlabels_int64s):
        raise ValueError("it needs labels: either strings or integers")
    labels: Any = classlabels_strings or classlabels_int64s
    scores = with_columns(builder, rows_of(builder, x), len(labels), "labels")
    order = sorted(range(len(labels)), key=labels.__getitem__)  # ONNX Runtime's dictionaries are sorted
    if order != sorted(order):
        scores = builder.node("Gather", scores, numbers(builder, order, tl.int64), axis=1)
    rows = Rows(tuple(sorted(labels)))
    return standing_for(builder.node("Labelled", scores, rows=rows), rows)


@op("Labelled", domain=INTERNAL, shape=same_shape)
def labelled(scores: Tensor, *, rows: Rows) -> Tensor:
    """The same numbers as another value, which alone stands for dictionaries."""
    return scores


op("MapRow", domain=INTERNAL, shape=lambda node: node[0].shape and node[0].shape[1:])(tl.select)


def _keys_and_values(builder: Builder, x: Value) -> tuple[Value, Value]:
    kind: Any = x.stands_for
    keys, values = (builder.node("MapRow", x, dim=0, index=index) for index in (0, 1))
    if kind.value in (TensorProto.FLOAT, TensorProto.DOUBLE):
        values = cast(builder, builder.node("BitCast", values, to=TensorProto.DOUBLE), DTYPES[kind.value])
    return (
        standing_for(keys, TEXT) if kind.key == TensorProto.STRING else keys,
        standing_for(values, TEXT) if kind.value == TensorProto.STRING else values,
    )


def _in_order_of(builder: Builder, wanted: Value, keys: Value, values: Value, filler: Value) -> Value:
    """One row, with the value for each wanted key."""
    found = builder.node(
        "Placed", values, places_of(builder, keys, wanted), filler, width=len(wanted.constant)
    )
    row = builder.node(
        "Gather", found, builder.node("Unsqueeze", places_of(builder, wanted, wanted), axes=(0,))
    )
    return standing_for(row, TEXT) if values.stands_for else row


@op("Placed", domain=INTERNAL, shape=lambda node: (node.get("width") + 1,))
def placed(values: Tensor, places: Tensor, filler: Tensor, *, width: int) -> Tensor:
    """The last place takes what is not wanted."""
    return filler.expand(width + 1).scatter(0, places, values)


@expansion("DictVectorizer", domain=ML)
def dict_vectorizer(
    builder: Builder,
    x: Value,
    *,
    string_vocabulary: tuple[str, ...] = (),
    int64_vocabulary: tuple[int, ...] = (),
) -> Value:
    keys, values = _keys_and_values(builder, x)
    filler = builder.strings([""]) if values.stands_for else numbers(builder, [0], values.dtype)
    return _in_order_of(
        builder, labels_of(builder, string_vocabulary, int64_vocabulary), keys, values, filler
    )


@expansion("CastMap", domain=ML)
def cast_map(
    builder: Builder, x: Value, *, cast_to: Literal["TO_FLOAT", "TO_STRING", "TO_INT64"] = "TO_FLOAT",
    map_form: Literal["DENSE", "SPARSE"] = "DENSE", max_map: int = 1,
) -> Value:  # fmt: skip
    keys, values = _keys_and_values(builder, x)
    if keys.stands_for or bool(values.stands_for) != (cast_to == "TO_STRING"):
        raise ValueError(f"it needs integer keys, and tensorlib casts neither to strings nor from them: {x}")
    if not values.stands_for:
        values = cast(builder, values, tl.float32 if cast_to == "TO_FLOAT" else tl.int64)
    if map_form == "DENSE":
        return builder.node(
            "Gather", values, builder.node("Unsqueeze", builder.nodes("Unique", 2, keys)[1], axes=(0,))
        )
    if not 0 < max_map <= _MAX_MAP:
        raise ValueError(f"max_map is {max_map}, not from 1 to {_MAX_MAP}")
    filler = builder.strings(["0"]) if values.stands_for else numbers(builder, [0], values.dtype)
    return _in_order_of(builder, builder.constant(tl.arange(max_map)), keys, values, filler)
