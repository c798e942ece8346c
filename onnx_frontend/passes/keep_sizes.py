"""Keeps in float32 the arithmetic whose only use is to be rounded to a size, such as a sound's duration.

There a rounding error does not stay small: it changes the shape of all that follows.
"""

from __future__ import annotations

import tensorlib as tl
from onnx_frontend._graph.ir import PRODUCTS, Graph, Node, Value

_TAKE_SIZES = ("Arange", "ConstantOfShape")
_ROUNDINGS = ("Ceil", "Floor", "Round")


def _roundings_to_sizes(graph: Graph) -> set[Node]:
    found, sizes = set[Node](), set[Value]()
    for node in reversed(graph.nodes):
        sizes.update(leaf.value for leaf in node.leaves() if not leaf.value.dtype.is_floating_point)
        if node.kind in _TAKE_SIZES or not sizes.isdisjoint(node.outputs):
            if node.kind in _ROUNDINGS and node.output.dtype is tl.float16:
                found.add(node)
            elif node.kind not in (*PRODUCTS, "Shape", "Size"):
                sizes.update(node.operands)
    return found


def keep_sizes_wide(graph: Graph) -> None:
    if not (roundings := _roundings_to_sizes(graph)):
        return
    needed_elsewhere, leading = set(graph.outputs), set[Value]()
    for node in reversed(graph.nodes):
        only_leads = not leading.isdisjoint(node.outputs) and needed_elsewhere.isdisjoint(node.outputs)
        if node in roundings or (only_leads and not node.subgraphs()):
            leading.update(node.operands)
            if node.kind != "Cast" and not node.in_float32:
                node.in_float32, node.why_in_float32 = True, "it leads to a size"
        elif node.kind not in ("Shape", "Size"):
            needed_elsewhere.update(node.operands, *(each.captures() for each in node.subgraphs()))
