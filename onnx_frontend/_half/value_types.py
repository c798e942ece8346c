"""The element type of each of a model's tensors."""

from __future__ import annotations

import math

import numpy as np
from onnx import ModelProto, TensorProto, numpy_helper, shape_inference
from onnx.checker import ValidationError

from onnx_frontend._graph.element_types import ELEMENT_TYPES
from onnx_frontend._graph.errors import ModelError, printable
from onnx_frontend._half.flat_model import FlatModel
from onnx_frontend._half.tracing import NamingImporter
from onnx_frontend._loading.protos import array_of, copy_fields, graphs_in, nodes_in, tensors_in
from onnx_frontend._loading.registry import Registry

_DTYPE_ATTRIBUTES = ("to", "dtype", "output_dtype")


def _skeleton(model: ModelProto) -> ModelProto:
    """The model with its weights as inputs, since inference copies it and cannot take more than 2 GB."""
    skeleton = ModelProto()
    copy_fields(model, skeleton, ("graph",))
    copy_fields(model.graph, skeleton.graph, ("initializer",))
    inputs = {each.name for each in model.graph.input}
    for tensor in model.graph.initializer:
        if math.prod(tensor.dims) <= 64:
            skeleton.graph.initializer.append(tensor)
        elif tensor.name not in inputs:
            skeleton.graph.input.add(name=tensor.name).type.tensor_type.elem_type = tensor.data_type
    return skeleton


def _without_annotations(skeleton: ModelProto) -> ModelProto:
    for index, graph in enumerate(graphs_in(skeleton.graph)):
        graph.ClearField("value_info")
        for declared in (*graph.output, *(graph.input if index else ())):
            declared.ClearField("type")
    return skeleton


def _inferred_types(skeleton: ModelProto) -> dict[str, int]:
    """What is not a tensor has the element type 0."""
    try:
        inferred = shape_inference.infer_shapes(skeleton)
    except (shape_inference.InferenceError, ValidationError, ValueError) as error:
        raise ModelError(f"the model's types cannot be inferred: {printable(error, 600)}") from error
    return {
        each.name: each.type.tensor_type.elem_type
        for graph in graphs_in(inferred.graph)
        for each in (*graph.input, *graph.output, *graph.value_info)
        if each.type.WhichOneof("value")
    }


def tensor_types(flat: FlatModel, registry: Registry | None) -> dict[str, int]:
    """Sequences and optionals are left out, as is whatever follows an operator that nobody knows.

    Annotations are often stale, so they count only where inference finds nothing.
    """
    types = _inferred_types(_without_annotations(_skeleton(flat.model)))
    if flat.producers.keys() - types.keys():
        types = _inferred_types(_skeleton(flat.model)) | types
    if flat.producers.keys() - types.keys():  # ONNX knows only its own operators
        importer = NamingImporter(flat.model, flat.reader, registry)
        try:
            importer.run()
        except ModelError:
            importer.named.clear()
        known = {name: value for name, value in importer.named.items() if not value.is_sequence}
        types = {name: ELEMENT_TYPES[value.dtype] for name, value in known.items()} | types
    types |= {name: tensor.data_type for name, tensor in flat.constants.items()}
    return {name: element for name, element in types.items() if element}


def widened(model: ModelProto) -> ModelProto:
    """The float32 twin of a model that has halves."""
    twin = ModelProto()
    twin.CopyFrom(model)
    for tensor in tensors_in(twin):
        if tensor.data_type == TensorProto.FLOAT16:
            tensor.CopyFrom(numpy_helper.from_array(array_of(tensor).astype(np.float32), tensor.name))
    for node in nodes_in(twin.graph):
        for attribute in node.attribute:
            if attribute.name in _DTYPE_ATTRIBUTES and attribute.i == TensorProto.FLOAT16:
                attribute.i = TensorProto.FLOAT
    for graph in graphs_in(twin.graph):
        graph.ClearField("value_info")
        for declared in (*graph.input, *graph.output):
            holder = declared.type
            while (kind := holder.WhichOneof("value")) in ("optional_type", "sequence_type"):
                holder = getattr(holder, str(kind)).elem_type
            if holder.tensor_type.elem_type == TensorProto.FLOAT16:
                holder.tensor_type.elem_type = TensorProto.FLOAT
    return twin
