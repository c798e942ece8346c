"""Makes one dense copy of a transposed attention mask, which each layer would otherwise make for itself."""

from __future__ import annotations

from collections import defaultdict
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
    keeps_order = steps_left > 0 and (node.kind in (*VIEWS, "Formula") or is_elementwise(node))
    return keeps_order and any(_may_be_transposed(each, steps_left - 1) for each in node.operands)


def merge_mask_sums(graph: Graph) -> None:
    """Fusion adds a layer's masks together, and all layers may have the same ones."""
    sums: dict[tuple[Any, ...], Value] = {}
    for node in graph.nodes:
        if (mask := _mask_of(node)) and (total := made_directly_by(mask, "Add")):
            node.inputs[3] = sums.setdefault((mask.dtype, total.in_float32, *total.inputs), mask)


def share_masks(graph: Graph) -> None:
    users = users_in(graph)
    copies: dict[Value, Value] = {}
    before: dict[Node, list[Node]] = defaultdict(list)

    def dense(value: Value, reader: Node) -> Value:
        if value.constant is not None and value.rank and value.constant.stride(-1) > 1:
            copies[value] = copies.get(value) or constant_value(value.constant.contiguous(), value.name)
        elif value not in copies and _may_be_transposed(value):
            copy = Node(newest("DenseRows"), [value], {}, reader.origins).producing(value.like())
            before[reader].append(copy)
            copies[value] = copy.output
        return copies.get(value, value)

    masks = {mask for node in graph.nodes if (mask := _mask_of(node))}
    for node in graph.nodes:
        # These are slow on operands in different orders.
        if node.kind in ("Add", "Where", "Formula") and node.output in masks:
            node.inputs = [dense(each, node) for each in node.operands]
        elif (mask := _mask_of(node)) and (mask.constant is not None or len(users[mask]) > 1):
            node.inputs[3] = dense(mask, node)
    graph.nodes = [each for node in graph.nodes for each in (*before[node], node)]
