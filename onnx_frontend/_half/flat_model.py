"""A flattened copy of a model with its external data loaded, and who makes and reads each value."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Iterator, MutableMapping
from dataclasses import dataclass

from onnx import NodeProto

import tensorlib as tl
from onnx_frontend._graph.ir import Node, Value
from onnx_frontend._graph.operator import newest
from onnx_frontend._half.flattening import flattened
from onnx_frontend._loading.files import ModelSource, read_model
from onnx_frontend._loading.ordering import subgraphs_of
from onnx_frontend._loading.protos import embed_external_data, external_reader, graphs_in, nodes_in
from onnx_frontend._loading.survey import domain_of, opsets_of
from onnx_frontend._loading.tensors import TensorReader


@dataclass(eq=False)
class FlatNode:
    proto: NodeProto
    label: str  # as `fp32_ops` names it in the original: in a function, that is the call's name
    aliases: frozenset[str]  # all that it answers to: its name and operator, and those of the calls around it
    kind: str  # the operator, if it is of the default domain
    inputs: list[str]
    outputs: list[str]

    @property
    def has_subgraph(self) -> bool:
        return any(subgraphs_of(self.proto))


class FlatModel:
    def __init__(self, source: ModelSource) -> None:
        original, file = read_model(source)
        self.model, origins = flattened(original)
        del original
        reader = TensorReader(file)
        embed_external_data(self.model, external_reader(reader))
        self.files = [file, *reader.files()] if file else []
        self.opset = opsets_of(self.model.opset_import).get("", 0)
        self.graphs = graphs_in(self.model.graph)
        self.constants = {each.name: each for graph in self.graphs for each in graph.initializer}
        self.nodes = []
        for proto in nodes_in(self.model.graph):
            label, aliases = origins[proto.name]
            kind = "" if domain_of(proto) else proto.op_type
            self.nodes.append(FlatNode(proto, label, aliases, kind, list(proto.input), list(proto.output)))
        self.producers = {name: node for node in self.nodes for name in node.outputs if name}
        self.consumers: MutableMapping[str, list[FlatNode]] = defaultdict(list)
        for node in self.nodes:
            for name in filter(None, node.inputs):
                self.consumers[name].append(node)

    def value_names(self) -> Iterator[str]:
        yield from (*self.constants, *self.producers)
        for graph in self.graphs:
            yield from (each.name for each in graph.input)
            yield from (each.values.name for each in graph.sparse_initializer)

    def as_ir(self, traced: Container[str]) -> dict[Node, FlatNode]:
        """Kinds and connections alone, so that passes can match even beside operators that nobody knows."""
        values: dict[str, Value] = defaultdict(lambda: Value("", tl.float32))
        nodes = {}
        for each in self.nodes:
            inputs = [values[x] if x in traced else Value(x, tl.float32) for x in each.inputs]
            node = Node(newest("Identity"), inputs).producing(*(values[x] for x in each.outputs))
            node.kind, nodes[node] = each.kind, each
        return nodes
