"""A flattened copy of a model, with its weights left where they are."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Iterator

from onnx import ModelProto

import tensorlib as tl
from onnx_frontend._graph.ir import Node, Value
from onnx_frontend._graph.operator import newest
from onnx_frontend._half.flattening import Origin, flattened
from onnx_frontend._loading.files import ModelSource
from onnx_frontend._loading.held_weights import HeldWeights
from onnx_frontend._loading.protos import graphs_in
from onnx_frontend._loading.survey import opsets_of
from onnx_frontend._loading.wiring import WiredNode, Wiring


class FlatModel(Wiring):
    def __init__(self, source: ModelSource) -> None:
        self.reader = HeldWeights(source)
        self.model, self._origins = flattened(self.reader)
        self.reader.embed_small_tensors(self.model)
        self.files = self.reader.files()
        super().__init__(self.model)
        self.opset = opsets_of(self.model.opset_import).get("", 0)
        self.graphs = graphs_in(self.model.graph)

    def whole(self) -> ModelProto:
        """A copy with its weights in it."""
        return self.reader.embedded(self.model)

    def origin(self, node: WiredNode) -> Origin:
        return self._origins[node.proto.name]

    def value_names(self) -> Iterator[str]:
        yield from (*self.constants, *self.producers)
        for graph in self.graphs:
            yield from (each.name for each in graph.input)
            yield from (each.values.name for each in graph.sparse_initializer)

    def as_ir(self, traced: Container[str]) -> dict[Node, WiredNode]:
        """Kinds and connections alone, so that passes can match even beside operators that nobody knows."""
        values: dict[str, Value] = defaultdict(lambda: Value("", tl.float32))
        nodes = {}
        for each in self.nodes:
            inputs = [values[x] if x in traced else Value(x, tl.float32) for x in each.inputs]
            node = Node(newest("Identity"), inputs).producing(*(values[x] for x in each.outputs))
            node.kind, nodes[node] = each.kind, each
        return nodes
