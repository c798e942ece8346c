"""Turns each run of elementwise operators into one Formula: one pass over memory, and one rounding."""

from __future__ import annotations

import re

import tensorlib as tl
from onnx_frontend._graph.ir import Graph, Node, Value, origins_of
from onnx_frontend._graph.operator import newest
from onnx_frontend._graph.usage import MAX_FORMULA_INPUTS, formula_text, is_elementwise, scalar_of, users_in

# Within what a Formula can hold, with room for one more operator.
_MAX_TOKENS = 36
_TOKEN = re.compile(r"[a-z_]\w*\(|\*\*|[-+*/<>=!]=?|(?<![a-z_\d.])\d[\d.e+-]*|inf|nan")


def _literal(node: Node, value: Value) -> str | None:
    widest = max(
        (each for each in node.operands if each is not value),
        key=lambda each: (each.constant is None, each.rank or 0),
        default=None,
    )
    number = scalar_of(value, widest if widest and widest.constant is None else None)
    if number is None:
        return None
    return f"({number!r})" if repr(number).startswith("-") else repr(number)


def _is_broadcast_by(value: Value, root: Value) -> bool:
    """Such a value is cheaper to compute once than for every element of the result."""
    if value.shape is None or root.shape is None:
        return False
    padded = (1,) * (len(root.shape) - len(value.shape)) + value.shape
    return any(own == 1 and size != 1 for own, size in zip(padded, root.shape, strict=False))


class _Group:
    def __init__(self, root: Node) -> None:
        self.root = root
        self.nodes: list[Node] = []  # last first
        self._inputs: set[Value] = set()
        self._tokens = 0

    def add(self, node: Node) -> bool:
        literals = [_literal(node, value) for value in node.operands]
        tensors = {value for value, text in zip(node.operands, literals, strict=True) if not text}
        inputs = (self._inputs - {node.output}) | tensors
        expression = formula_text(node, [text or "x" for text in literals]) or ""
        tokens = self._tokens + 1 + len(_TOKEN.findall(expression))
        if self.nodes and (len(inputs) > MAX_FORMULA_INPUTS or tokens > _MAX_TOKENS):
            return False
        self.nodes.append(node)
        self._inputs, self._tokens = inputs, tokens
        return True

    def is_worth_a_formula(self) -> bool:
        node = self.root
        if len(self.nodes) > 1 or node.kind == "Cast":
            return len(self.nodes) > 1
        is_mixed = (
            len({value.dtype for value in (*node.operands, node.output) if value.dtype.is_floating_point}) > 1
        )
        return bool(self._inputs) and (is_mixed or node.kind == "Pow")

    def as_formula(self) -> Node:
        inputs: dict[Value, str] = {}
        results: dict[Value, str] = {}
        statements = []
        for node in reversed(self.nodes):
            names = [
                results.get(v) or _literal(node, v) or inputs.setdefault(v, f"x{len(inputs)}")
                for v in node.operands
            ]
            # A Cast that only mends a type does not round.
            text = names[0] if node.cast_reason else formula_text(node, names)
            results[node.output] = f"t{len(results)}"
            statements.append(f"{text}" if node is self.root else f"{results[node.output]} = {text}")
        formula = tl.Formula("; ".join(statements), *inputs.values())
        fused = Node(newest("Formula"), list(inputs), {"formula": formula}, origins_of(reversed(self.nodes)))
        fused.in_float32 = self.root.in_float32
        fused.note = next((node.note for node in self.nodes if node.note), "")
        return fused.producing(self.root.output)


def group_elementwise(graph: Graph, joins: bool) -> None:
    """Unless `joins`, only an operator whose dtypes differ becomes a Formula, on its own."""
    users = users_in(graph)
    groups: dict[Node | None, _Group] = {}
    for node in reversed(graph.nodes):
        if not is_elementwise(node) or (node.cast_reason and users[node.output][0] not in groups):
            continue
        found = {groups.get(user) for user in users[node.output]}
        group = found.pop() if joins and len(found) == 1 else None
        if not (
            group
            and group.root.in_float32 == node.in_float32
            and not _is_broadcast_by(node.output, group.root.output)
            and group.add(node)
        ):
            group = _Group(node)
            group.add(node)
        groups[node] = group
    nodes = []
    for node in graph.nodes:
        group = groups.get(node)
        if group is None or not group.is_worth_a_formula():
            nodes.append(node)
        elif node is group.root:
            nodes.append(group.as_formula())
    graph.nodes = nodes
