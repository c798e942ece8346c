"""Makes one dense copy of a transposed attention mask, which each layer would otherwise make for itself."""

from __future__ import annotations

from typing import Any

from onnx_frontend._graph.ir import Graph, Node, Value, constant_value
from onnx_frontend._graph.operator import newest
from onnx_frontend._graph.usage import VIEWS, is_elementwise, made_directly_by, users_in


def _mask_of(node: Node) -> Value | None:
    return node.input(3) if node.kind == "ScaledAttention" else None


def _may_be_transposed(value: Value, steps_left: int = 4) -> bool:
    """Views and elementwise operators keep their operands' memory order."""
    node = value.producer
    if node is None or node.kind == "Transpose":
        return node is not None
    keeps_order = steps_left > 0 and (node.kind in VIEWS or is_elementwise(node))
    return keeps_order and any(_may_be_transposed(each, steps_left - 1) for each in node.operands)


def _merge_sums(graph: Graph) -> None:
    """Fusion adds a layer's masks together, and all layers may have the same ones."""
    sums: dict[tuple[Any, ...], Value] = {}
    for node in graph.nodes:
        if (mask := _mask_of(node)) and (total := made_directly_by(mask, "Add")):
            node.inputs[3] = sums.setdefault((mask.dtype, total.in_float32, *total.inputs), mask)


def share_masks(graph: Graph) -> None:
    _merge_sums(graph)
    users, nodes = users_in(graph), []
    copies: dict[Value | None, Value] = {}
    for node in graph.nodes:
        if (mask := _mask_of(node)) and mask not in copies:
            if mask.constant is not None and mask.rank and mask.constant.stride(-1) > 1:
                copies[mask] = constant_value(mask.constant.contiguous(), mask.name)
            elif len(users[mask]) > 1 and _may_be_transposed(mask):
                copies[mask] = mask.like()
                nodes.append(Node(newest("DenseRows"), [mask], {}, node.origins).producing(copies[mask]))
        if mask in copies:
            node.inputs[3] = copies[mask]
        nodes.append(node)
    graph.nodes = nodes
