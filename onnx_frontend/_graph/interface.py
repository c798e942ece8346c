"""What a model declares about its inputs and outputs, and about itself."""

from __future__ import annotations

from collections.abc import Container
from dataclasses import dataclass, field

import onnx

import tensorlib as tl
from onnx_frontend._graph.element_types import DTYPES, dtype_of, type_name
from onnx_frontend._graph.errors import ModelError, as_text, quoted
from onnx_frontend._graph.ir import Value
from onnx_frontend._graph.limits import MAX_RANK
from onnx_frontend._graph.stand_ins import TEXT, Map, StandIn, Vocabulary, declared_stand_in


@dataclass
class NodeArg:
    """A model's input or output, described as ONNX Runtime does.

    `type` is such as "tensor(float16)". A dimension of `shape` is a size, a name, or None if it has neither.
    """

    name: str
    type: str
    shape: list[int | str | None]


@dataclass
class ModelMetadata:
    """What a model says about itself."""

    producer_name: str = ""
    graph_name: str = ""
    graph_description: str = ""
    domain: str = ""
    description: str = ""
    version: int = 0
    custom_metadata_map: dict[str, str] = field(default_factory=dict)


def metadata_of(model: onnx.ModelProto) -> ModelMetadata:
    properties = {as_text(entry.key): as_text(entry.value) for entry in model.metadata_props}
    graph = model.graph
    return ModelMetadata(
        as_text(model.producer_name),
        as_text(graph.name),
        as_text(graph.doc_string),
        as_text(model.domain),
        as_text(model.doc_string),
        model.model_version,
        properties,
    )


@dataclass
class Declaration:
    name: str
    dtype: tl.dtype | None
    shape: list[int | str | None] | None
    is_sequence: bool = False
    is_optional: bool = False
    stands_for: StandIn | None = None
    vocabulary: Vocabulary = field(default_factory=Vocabulary)  # the model's

    def describe(self) -> NodeArg:
        if self.stands_for:
            shape = self.shape if self.stands_for is TEXT else None
            return NodeArg(self.name, self.stands_for.type_name, list(shape or ()))
        name = type_name(self.dtype or tl.float32, self.is_sequence)
        return NodeArg(self.name, f"optional({name})" if self.is_optional else name, list(self.shape or ()))

    def new_value(self) -> Value:
        """Names of dimensions are not trusted to mean equal sizes, so each gets a symbol of its own."""
        if self.dtype is None:
            raise ModelError(f"input {quoted(self.name)} has no type")
        value = Value(self.name, self.dtype, None, self.is_sequence)
        value.stands_for = self.stands_for
        if isinstance(self.stands_for, Map):
            value.set_shape([2, None])
        elif self.shape is not None and not (self.is_sequence or self.is_optional):
            value.set_shape([dim if isinstance(dim, int) else None for dim in self.shape])
        return value


def declaration_of(name: str, declared: onnx.TypeProto, is_strict: bool = True) -> Declaration:
    """Unless `is_strict`, an annotation that makes no sense counts as absent."""
    name, stand_in = as_text(name), declared_stand_in(declared)
    if isinstance(stand_in, Map):
        return Declaration(name, tl.int64, None, stands_for=stand_in)
    if is_optional := declared.HasField("optional_type"):
        declared = declared.optional_type.elem_type
    if is_sequence := declared.HasField("sequence_type"):
        declared = declared.sequence_type.elem_type
    tensor = declared.tensor_type
    if is_strict and declared.WhichOneof("value") not in ("tensor_type", None):
        raise ModelError(
            f"{quoted(name)} is of {declared.WhichOneof('value')}, which tensorlib does not support"
        )
    if is_strict and len(tensor.shape.dim) > MAX_RANK:
        raise ModelError(f"{quoted(name)} has {len(tensor.shape.dim)} dimensions; the limit is {MAX_RANK}")
    element = onnx.TensorProto.INT64 if stand_in else tensor.elem_type
    dtype = dtype_of(element, quoted(name)) if is_strict and element else DTYPES.get(element)
    shape: list[int | str | None] = [
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else as_text(dim.dim_param) or None
        for dim in tensor.shape.dim
    ]
    known = shape if tensor.HasField("shape") else None
    return Declaration(name, dtype, known, is_sequence, is_optional, stand_in)


def inputs_to_feed(graph: onnx.GraphProto, overridden: Container[str] = ()) -> list[onnx.ValueInfoProto]:
    """Those that have no initializer, or whose initializer is overridden."""
    stored = {each.name for each in graph.initializer} | {x.values.name for x in graph.sparse_initializer}
    return [each for each in graph.input if each.name not in stored or as_text(each.name) in overridden]
