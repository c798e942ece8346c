"""Walks over a model's protobuf messages, for the tools that store or rewrite one."""

from __future__ import annotations

import math
from collections.abc import Callable, Container, Iterator
from typing import Any

from google.protobuf.message import Message
from numpy.typing import NDArray
from onnx import FunctionProto, GraphProto, ModelProto, NodeProto, TensorProto

from onnx_frontend._graph.element_types import FOUR_BIT, dtype_of
from onnx_frontend._graph.errors import quoted
from onnx_frontend._loading.ordering import subgraphs_of
from onnx_frontend._loading.tensors import TensorReader


def copy_fields(source: Message, target: Any, without: Container[str]) -> None:
    for descriptor, value in source.ListFields():
        if descriptor.name in without:
            continue
        if isinstance(value, Message):
            getattr(target, descriptor.name).CopyFrom(value)
        elif isinstance(value, (str, bytes, int, float)):
            setattr(target, descriptor.name, value)
        else:
            getattr(target, descriptor.name).extend(value)


def array_of(tensor: TensorProto) -> NDArray[Any]:
    return TensorReader(None).tensor(tensor).numpy()


def nodes_in(body: GraphProto | FunctionProto) -> Iterator[NodeProto]:
    """All nodes, each after those of its subgraphs."""
    for node in body.node:
        for graph in subgraphs_of(node):
            yield from nodes_in(graph)
        yield node


def graphs_in(root: GraphProto) -> list[GraphProto]:
    return [root, *(graph for node in nodes_in(root) for graph in subgraphs_of(node))]


def tensors_in(model: ModelProto) -> Iterator[TensorProto]:
    bodies: list[GraphProto | FunctionProto] = [model.graph, *model.functions]
    nodes = [node for body in bodies for node in nodes_in(body)]
    attributes = [each for node in nodes for each in node.attribute]
    attributes += [each for function in model.functions for each in function.attribute_proto]
    sparse = [each.sparse_tensor for each in attributes if each.HasField("sparse_tensor")]
    for graph in (model.graph, *(graph for node in nodes for graph in subgraphs_of(node))):
        yield from graph.initializer
        sparse += graph.sparse_initializer
    yield from (each.t for each in attributes if each.HasField("t"))
    yield from (part for each in sparse for part in (each.values, each.indices))


def external_tensors(model: ModelProto) -> list[TensorProto]:
    return [each for each in tensors_in(model) if each.data_location == TensorProto.EXTERNAL]


def stored_size(tensor: TensorProto) -> int:
    count = math.prod(tensor.dims)
    if tensor.data_type in FOUR_BIT:
        return (count + 1) // 2
    return count * dtype_of(tensor.data_type, f"tensor {quoted(tensor.name)}").itemsize


def external_reader(reader: TensorReader) -> Callable[[TensorProto], bytes]:
    return lambda tensor: bytes(reader.external_bytes(tensor, stored_size(tensor)))


def embed_external_data(model: ModelProto, read: Callable[[TensorProto], bytes]) -> None:
    for tensor in external_tensors(model):
        tensor.raw_data = read(tensor)
        tensor.ClearField("external_data")
        tensor.ClearField("data_location")
