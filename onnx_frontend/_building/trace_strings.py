"""Follows strings through the graph, and keeps their codes from being taken for numbers."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from onnx_frontend._graph.ir import Value, constant_value
from onnx_frontend._graph.operator import Operator
from onnx_frontend._graph.schemas import Schema
from onnx_frontend._graph.stand_ins import ML, TEXT, Map, StandIn

# They only move their elements, or ask whether two are equal.
_TAKE_STRINGS = {
    "Compress", "Concat", "Equal", "Expand", "Flatten", "Gather", "GatherElements", "GatherND", "Reshape",
    "Shape", "Size", "Slice", "Split", "Squeeze", "TfIdfVectorizer", "Tile", "Transpose", "Unsqueeze",
    "Where",
}  # fmt: skip
_TAKE_MAPS = {f"{ML}.CastMap", f"{ML}.DictVectorizer"}


def check_stand_ins(operator: Operator, inputs: Sequence[Value | None]) -> None:
    for value in inputs:
        if value is None or operator.kind == "Identity":
            continue
        if operator.kind in _TAKE_MAPS:
            is_taken = isinstance(value.stands_for, Map)
        elif value.stands_for is TEXT:
            is_taken = operator.kind in _TAKE_STRINGS or operator.kind.startswith(ML)
        else:
            is_taken = not value.stands_for
        if not is_taken:
            raise ValueError(f"tensorlib cannot run it on {value}")


def standing_for(value: Value, stand_in: StandIn) -> Value:
    if value.constant is not None:  # it may be shared with users of the same numbers
        value = constant_value(value.constant)
    value.stands_for = stand_in
    return value


def with_strings_marked(
    results: list[Value], schema: Schema | None, bound: Mapping[str, Value]
) -> list[Value]:
    """An output holds strings if the schema gives it the type of an input that does."""
    variables = {variable for variable, value in bound.items() if value.stands_for is TEXT}
    if not schema or not variables:
        return results
    return [
        standing_for(value, TEXT) if schema.output(index).variable in variables else value
        for index, value in enumerate(results)
    ]
