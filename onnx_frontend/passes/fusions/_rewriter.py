"""Applies fusions to a graph."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from onnx_frontend._graph.errors import quoted
from onnx_frontend._graph.ir import Graph, Node, Value, origins_of
from onnx_frontend._graph.operator import newest
from onnx_frontend._graph.usage import VIEWS, before_casts, scalar_of, users_in
from onnx_frontend.passes.fusions._exactness import shown_exactly

# A pattern looks around a node, and offers replacements, best first: lists of new nodes of which the
# last gives the result of an old one. Where it nearly matches, it raises NearMissError to say why not.
Pattern = Callable[["Rewriter", Node], Iterable[list[Node]]]


class NearMissError(Exception):
    pass


def new_node(name: str, result: Value, *inputs: Value | None, **attributes: Any) -> Node:
    """Until the replacement is accepted, `result` keeps its producer."""
    node = Node(newest(name), inputs, attributes)
    node.outputs = [result]
    return node


def made_by(value: Value, *kinds: str) -> Node | None:
    """The producer of a value inside a call, looking through Casts."""
    node = before_casts(value).producer
    return node if node is not None and node.kind in kinds else None


def either_order(node: Node) -> Iterator[tuple[Value, Value]]:
    yield node[0], node[1]
    if node.kind in ("Add", "Mul"):
        yield node[1], node[0]


def with_scalar(value: Value, kind: str) -> tuple[Value, float] | None:
    """(x, c) if a value inside a call is x combined with the number c by this operator."""
    node = made_by(value, kind)
    for other, constant in either_order(node) if node else ():
        if (number := scalar_of(constant, other)) is not None:
            return other, constant.unrounded or number
    return None


class Rewriter:
    def __init__(self, graph: Graph, fp32_ops: frozenset[str]) -> None:
        self._graph, self._fp32_ops = graph, fp32_ops
        self.users = users_in(graph)
        self._live = set(graph.nodes)
        self._replacements: dict[Node, list[Node]] = {}

    @functools.cached_property
    def shown_exactly(self) -> set[Value]:
        """Found on first use, when norms and attention have been recognised."""
        return shown_exactly(self._graph)

    def sole_user(self, value: Value) -> Node | None:
        users = self.users[value]
        return users[0] if len(users) <= 2 and len(set(users)) == 1 else None

    def sweep(self, patterns: Mapping[str, Pattern]) -> None:
        for node in self._graph.nodes:
            if node.kind not in patterns or node not in self._live:
                continue
            try:
                refusals = []
                for replacement in patterns[node.kind](self, node):
                    if not (refusal := self._replace(replacement)):
                        break
                    refusals.append(f"not fused into {replacement[-1].operator.name}: {refusal}")
                else:
                    node.note = refusals[0] if refusals else node.note
            except NearMissError as miss:
                node.note = str(miss)
        self._graph.nodes = [each for node in self._graph.nodes for each in self._current(node)]

    def _current(self, node: Node) -> list[Node]:
        found, pending = [], [node]
        while pending:
            node = pending.pop()
            pending += reversed(self._replacements.pop(node, []))
            if node in self._live:
                found.append(node)
        return found

    def _between(self, root: Node, boundary: set[Value]) -> list[Node]:
        """The old nodes from the boundary to the root, each before those that use it."""
        found: dict[Node, None] = {}

        def visit(node: Node | None) -> None:
            if node is not None and node not in found:
                for value in node.operands:
                    visit(None if value in boundary else value.producer)
                found[node] = None

        visit(root)
        return list(found)

    def _replace(self, nodes: list[Node]) -> str | None:
        """Returns the reason if it cannot."""
        root = nodes[-1].output.producer
        assert root is not None
        inner = self._between(root, {value for node in nodes for value in node.operands})
        members, shared = set(inner), set()
        # A view, a Cast or a dequantized form of an operand may stay on for its other users.
        for node in reversed(inner[:-1]):
            if node not in self._live or any(
                user not in members or user in shared for value in node.outputs for user in self.users[value]
            ):
                if node.kind not in VIEWS and node.kind not in ("Cast", "DequantizeLinear"):
                    return f"the inner value {quoted(node.output.name)} is used elsewhere"
                shared.add(node)
        computing = [node for node in inner if node.kind not in VIEWS and node.kind != "Cast"]
        if len({node.in_float32 for node in computing}) > 1:
            return "only some of its nodes are in fp32_ops"
        origins = origins_of(node for node in inner if node not in shared)
        for node in nodes:
            node.producing(*node.outputs).origins = origins
            node.in_float32 = (
                any(each.in_float32 for each in computing) or node.operator.name in self._fp32_ops
            )
            for value in node.operands:
                self.users[value].append(node)
        for node in members - shared:
            self._live.discard(node)
            for value in node.operands:
                self._forget(value, node)
        self._live.update(nodes)
        self._replacements[root] = nodes
        return None

    def _forget(self, value: Value, user: Node) -> None:
        # A value with very many users escapes whatever happens, and searching its list would be quadratic.
        if len(self.users[value]) < 64:
            self.users[value].remove(user)
