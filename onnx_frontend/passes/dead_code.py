"""Removes nodes whose results nothing needs."""

from __future__ import annotations

from onnx_frontend._graph.ir import Graph


def remove_dead_nodes(graph: Graph) -> None:
    needed, kept = set(graph.outputs), []
    for node in reversed(graph.nodes):
        if not needed.isdisjoint(node.outputs):
            kept.append(node)
            needed.update(node.operands, node.hidden_reads())
    graph.nodes = kept[::-1]
