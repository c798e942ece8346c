"""Who makes and who reads each value of a model as it is written, whether or not its operators are known."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from onnx import FunctionProto, GraphProto, ModelProto, NodeProto, TensorProto

from onnx_frontend._loading.ordering import subgraphs_of
from onnx_frontend._loading.survey import domain_of, function_key, functions_of


@dataclass(eq=False)
class WiredNode:
    proto: NodeProto
    kind: str  # the operator, if it is of the default domain
    inputs: list[str]
    outputs: list[str]

    @property
    def has_subgraph(self) -> bool:
        return any(subgraphs_of(self.proto))

    def number(self, name: str, default: float = 0) -> float:
        """An integer or float attribute."""
        return next((each.i or each.f for each in self.proto.attribute if each.name == name), default)


def closure(start: Iterable[str], neighbours: Callable[[str], Iterable[str]]) -> set[str]:
    found = set(start)
    pending = list(found)
    while pending:
        new = set(neighbours(pending.pop())) - found
        found |= new
        pending += new
    return found


def _scoped(scope: str, names: Iterable[str]) -> list[str]:
    return [f"{scope}{name}" if name and scope else name for name in names]


class Wiring:
    """Values of one name in sibling subgraphs count as one, as do those of all calls of a function."""

    def __init__(self, model: ModelProto) -> None:
        self.nodes: list[WiredNode] = []  # each after those of its subgraphs
        self.constants: dict[str, TensorProto] = {}
        self.producers: dict[str, WiredNode] = {}
        self.consumers: dict[str, list[WiredNode]] = defaultdict(list)
        # Across the border of a subgraph or a function: the values that one stands for, and the reverse.
        self.handed_from: dict[str, list[str]] = defaultdict(list)
        self.handed_to: dict[str, list[str]] = defaultdict(list)
        self.carried: list[str] = []  # what an iteration leaves to the next
        self._functions = functions_of(model)
        self._add_body(model.graph, "")
        for key, function in self._functions.items():
            self._add_body(function, str(key))

    def _hand_over(self, sources: Iterable[str], targets: Iterable[str]) -> None:
        for source, target in zip(sources, targets, strict=False):
            if source and target:
                self.handed_from[target].append(source)
                self.handed_to[source].append(target)

    def _add_body(self, body: GraphProto | FunctionProto, scope: str) -> None:
        if isinstance(body, GraphProto):
            names = _scoped(scope, (each.name for each in body.initializer))
            self.constants.update(zip(names, body.initializer, strict=True))
        for proto in body.node:
            kind = "" if domain_of(proto) else proto.op_type
            node = WiredNode(proto, kind, _scoped(scope, proto.input), _scoped(scope, proto.output))
            for graph in subgraphs_of(proto):
                self._add_subgraph(node, graph, scope)
            if self._functions and (function := self._functions.get(key := function_key(proto))):
                self._hand_over(node.inputs, _scoped(str(key), function.input))
                self._hand_over(_scoped(str(key), function.output), node.outputs)
            self.nodes.append(node)
            self.producers.update(dict.fromkeys(filter(None, node.outputs), node))
            for name in filter(None, node.inputs):
                self.consumers[name].append(node)

    def _add_subgraph(self, node: WiredNode, graph: GraphProto, scope: str) -> None:
        self._add_body(graph, scope)
        inputs, outputs = (_scoped(scope, (x.name for x in end)) for end in (graph.input, graph.output))
        # Counters and conditions come first, so the lists agree from their ends.
        self._hand_over(reversed(node.inputs), reversed(inputs))
        self._hand_over(reversed(outputs), reversed(node.outputs))
        if node.kind == "Loop":
            states, nexts = inputs[2:], outputs[1:]
        elif node.kind == "Scan":
            states, nexts = inputs[: -int(node.number("num_scan_inputs"))], outputs
        else:
            return
        self._hand_over(nexts, states)
        self.carried += nexts[: len(states)]
