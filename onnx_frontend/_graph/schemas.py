"""What ONNX's schemas say about an operator's inputs, outputs and attributes."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any

from onnx import AttributeProto, FunctionProto, NodeProto, defs, helper
from onnx.checker import ValidationError
from onnx.shape_inference import InferenceError

from onnx_frontend._graph.element_types import ELEMENT_TYPES
from onnx_frontend._graph.ir import Value

NEWEST_OPSET: int = defs.onnx_opset_version()
_Option = defs.OpSchema.FormalParameterOption


@dataclass(frozen=True)
class Parameter:
    name: str
    variable: str | None  # parameters that share one have the same type
    types: frozenset[str]
    is_required: bool


def _parameter(formal: defs.OpSchema.FormalParameter) -> Parameter:
    is_tied = "(" not in formal.type_str and (formal.is_homogeneous or formal.option != _Option.Variadic)
    return Parameter(
        formal.name,
        formal.type_str if is_tied else None,
        frozenset(formal.types),
        formal.option != _Option.Optional,
    )


class Schema:
    def __init__(self, native: Any) -> None:
        """`native` is an OpSchema, whose published type stubs lack its function bodies."""
        self._native = native
        self.since: int = native.since_version
        self.inputs = list(map(_parameter, native.inputs))
        self.outputs = list(map(_parameter, native.outputs))
        self.input_counts = range(native.min_input, native.max_input + 1)
        self.output_counts = range(native.min_output, native.max_output + 1)
        self.has_variadic_outputs = any(each.option == _Option.Variadic for each in native.outputs)
        self.attribute_types = {name: int(each.type) for name, each in native.attributes.items()}
        self.required_attributes = {name for name, each in native.attributes.items() if each.required}
        self.has_body = native.has_function or native.has_context_dependent_function

    def input(self, index: int) -> Parameter:
        return self.inputs[min(index, len(self.inputs) - 1)]

    def output(self, index: int) -> Parameter:
        return self.outputs[min(index, len(self.outputs) - 1)]

    def default_attributes(self) -> list[AttributeProto]:
        return [each.default_value for each in self._native.attributes.values() if each.default_value.name]

    def body(self, node: NodeProto, inputs: list[Value | None], opset: int) -> FunctionProto | None:
        """The operator's definition in terms of others."""
        try:
            return self._body(node, inputs, opset)
        except (InferenceError, ValidationError, defs.SchemaError) as error:
            raise ValueError(error) from error

    def _body(self, node: NodeProto, inputs: list[Value | None], opset: int) -> FunctionProto | None:
        native = self._native
        if native.has_function:
            data = native.get_function_with_opset_version(_nearest(native.function_opset_versions, opset))
        else:
            version = _nearest(native.context_dependent_function_opset_versions, opset)
            types = [b"" if value is None else _type_bytes(value) for value in inputs]
            data = native.get_context_dependent_function_with_opset_version(
                version, node.SerializeToString(), types
            )
        return FunctionProto.FromString(data) if data else None


def _nearest(versions: list[int], opset: int) -> int:
    return max((each for each in versions if each <= opset), default=min(versions))


def _type_bytes(value: Value) -> bytes:
    shape = None if value.shape is None else [dim if isinstance(dim, int) else None for dim in value.shape]
    declared = helper.make_tensor_type_proto(ELEMENT_TYPES[value.dtype], shape)
    return (helper.make_sequence_type_proto(declared) if value.is_sequence else declared).SerializeToString()


@functools.lru_cache(maxsize=4096)
def schema_of(domain: str, name: str, opset: int) -> Schema | None:
    if domain not in ("", "ai.onnx.ml", "ai.onnx.preview") or not isinstance(name, str):
        return None
    try:
        return Schema(defs.get_schema(name, min(opset, NEWEST_OPSET), domain))
    except (defs.SchemaError, TypeError):
        return None
