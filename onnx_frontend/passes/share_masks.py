"""Makes one dense copy of a transposed attention mask, which each layer would otherwise make for itself."""

from __future__ import annotations

from onnx_frontend._graph.ir import Graph, Node, Value
from onnx_frontend._graph.operator import newest
from onnx_frontend._graph.usage import VIEWS, is_elementwise, users_in


def _may_be_transposed(value: Value, steps_left: int = 4) -> bool:
    """Views and elementwise operators keep their operands' memory order."""
    node = value.producer
    if node is None or node.kind == "Transpose":
        return node is not None
    keeps_order = steps_left > 0 and (node.kind in VIEWS or is_elementwise(node))
    return keeps_order and any(_may_be_transposed(each, steps_left - 1) for each in node.operands)


def share_masks(graph: Graph) -> None:
    users, nodes = users_in(graph), []
    copies: dict[Value, Value] = {}
    for node in graph.nodes:
        mask = node.input(3) if node.kind == "ScaledAttention" else None
        if mask and len(users[mask]) > 1 and _may_be_transposed(mask):
            if mask not in copies:
                copies[mask] = mask.like()
                nodes.append(Node(newest("DenseRows"), [mask], {}, node.origins).producing(copies[mask]))
            node.inputs[3] = copies[mask]
        nodes.append(node)
    graph.nodes = nodes
