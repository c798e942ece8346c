"""Holds a model's node to what ONNX's schema says of its inputs, outputs and attributes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from onnx import AttributeProto

from onnx_frontend._graph.errors import ModelError, quoted
from onnx_frontend._graph.ir import Value
from onnx_frontend._graph.schemas import Schema

# Operators whose `axis` is a dimension of their first input, from this opset on.
_HAS_AXIS = {
    "ArgMax": 1, "ArgMin": 1, "Compress": 1, "GatherElements": 1, "Hardmax": 11, "LayerNormalization": 1,
    "LogSoftmax": 11, "LpNormalization": 1, "RMSNormalization": 1, "ScatterElements": 1, "Softmax": 11,
    "SplitToSequence": 1, "TopK": 1, "Unique": 1,
}  # fmt: skip
# Their schemas, in ONNX and in ONNX Runtime, let any other attribute pass unchecked.
_OPEN_TO_ATTRIBUTES = dict.fromkeys(
    ["LayerNormalization", "SimplifiedLayerNormalization"], ("axis", "epsilon", "stash_type")
)


def has_meaning(operator: str, attribute: str) -> bool:
    """On any operator, ONNX leaves names with two leading underscores to the tools that wrote them."""
    return not attribute.startswith("__") and attribute in _OPEN_TO_ATTRIBUTES.get(operator, [attribute])


def check_counts(schema: Schema, inputs: Sequence[object], outputs: int) -> None:
    """An input that is left out is None."""
    if len(inputs) not in schema.input_counts or outputs not in schema.output_counts:
        raise ModelError(f"it cannot have {len(inputs)} inputs and {outputs} outputs")
    for index, value in enumerate(inputs):
        if value is None and schema.input(index).is_required:
            raise ModelError(f"its input {schema.input(index).name} is missing")


def check_attributes(schema: Schema, attributes: Mapping[str, AttributeProto]) -> None:
    for name, attribute in attributes.items():
        if schema.attribute_types.get(name) != attribute.type:
            raise ModelError(f"the attribute {quoted(name)} is unknown at this opset, or of the wrong type")
    if missing := schema.required_attributes - attributes.keys():
        raise ModelError(f"the attribute {min(missing)} is missing")


def check_axis(name: str, opset: int, data: Value | None, axis: int) -> None:
    """The operator would refuse it too, but only in a run, where the feeds would get the blame."""
    rank = data.rank if data else None
    if rank and opset >= _HAS_AXIS.get(name, opset + 1) and not -rank <= axis < rank:
        raise ModelError(f"axis {axis} is out of range for an input of {rank} dimensions")
