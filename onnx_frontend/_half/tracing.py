"""Runs a model node by node, with no fusion, so that each of its values can be looked at."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from onnx import ModelProto, NodeProto

from onnx_frontend._graph.errors import InputError, quoted
from onnx_frontend._graph.ir import Node, Value
from onnx_frontend._loading.importer import Importer, _Scope
from onnx_frontend._loading.options import LoadOptions
from onnx_frontend._loading.registry import Registry
from onnx_frontend._loading.tensors import TensorReader
from onnx_frontend._replay.feeds import Feeds
from onnx_frontend._replay.outputs import owned_arrays
from onnx_frontend._replay.replay import Observer, Replay
from onnx_frontend.passes.insert_casts import insert_casts

Sample = Mapping[str, Any]


class NamingImporter(Importer):
    """Remembers the Value behind each of the model's names."""

    def __init__(self, model: ModelProto, reader: TensorReader, registry: Registry | None) -> None:
        super().__init__(model, reader, LoadOptions(registry=registry, optimize=False))
        self.named: dict[str, Value] = {}

    def _nodes(self, nodes: Sequence[NodeProto], outputs: Sequence[str], scope: _Scope) -> list[Value]:
        results = super()._nodes(nodes, outputs, scope)
        if not scope.caller:
            self.named.update({name: value for name, value in scope.values.maps[0].items() if value})
        return results


class Tracer:
    def __init__(self, model: ModelProto, reader: TensorReader, registry: Registry | None) -> None:
        importer = NamingImporter(model, reader, registry)
        self._graph, inputs, _ = importer.run()
        self.named, self._take = importer.named, Feeds(inputs)
        for graph in self._graph.walk():
            insert_casts(graph, frozenset())
        self.step_count = sum(len(graph.nodes) for graph in self._graph.walk())

    def runner(self, observer: Observer) -> Callable[[Sample], tuple[dict[Value, Any], list[Any]]]:
        """A function from a sample to the model's inputs and outputs."""
        replay = Replay(self._graph, observer)

        def run(sample: Sample) -> tuple[dict[Value, Any], list[Any]]:
            inputs = self._take(sample)
            return dict(zip(self._graph.inputs, inputs, strict=True)), replay(inputs)

        return run

    def fetch(self, name: str, sample: Sample) -> Any:
        if name not in self.named:
            raise KeyError(f"the model has no value {quoted(name)}")
        wanted = self.named[name]
        seen = {} if wanted.constant is None else {wanted: wanted.constant}

        def keep(node: Node, operands: list[Any], results: list[Any]) -> None:
            pairs = zip((*node.operands, *node.outputs), (*operands, *results), strict=True)
            seen.update({value: item for value, item in pairs if value is wanted})

        if not seen:
            inputs, _ = self.runner(keep)(sample)
            seen |= inputs
        if wanted not in seen:
            raise InputError(f"the value {quoted(name)} is in a subgraph that this sample does not run")
        return owned_arrays([seen[wanted]])[0]
