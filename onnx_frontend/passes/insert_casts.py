"""Puts Casts around the operators that have no kernel for a narrow dtype."""

from __future__ import annotations

import tensorlib as tl
from onnx_frontend._graph.element_types import ELEMENT_TYPES
from onnx_frontend._graph.errors import printable
from onnx_frontend._graph.ir import NARROW_FLOATS, Graph, Node, Value, constant_value
from onnx_frontend._graph.operator import newest
from onnx_frontend.passes.dead_code import remove_dead_nodes


def inserted_cast(source: Value, result: Value, reason: str, origins: tuple[str, ...]) -> Node:
    cast = Node(newest("Cast"), [source], {"to": ELEMENT_TYPES[result.dtype]}, origins)
    cast.cast_reason = reason
    return cast.producing(result)


def _reason_to_widen(node: Node, fp32_ops: frozenset[str]) -> str | None:
    values = (*node.operands, *node.outputs)
    narrow = [value.dtype for value in values if value.dtype in NARROW_FLOATS]
    # These compute nothing themselves, or are told their dtype by an attribute.
    if not narrow or node.kind == "Cast" or node.subgraphs() or any(value.is_sequence for value in values):
        return None
    if not any(value.dtype in NARROW_FLOATS for value in node.operands) and not node.operator.mixes_dtypes:
        return None
    name = printable(node.operator.name)
    if node.in_float32 or node.operator.name in fp32_ops:
        return f"{name if node.operator.name in fp32_ops else 'its node or operator'} is in fp32_ops"
    lacking = next((dtype for dtype in narrow if not node.operator.takes(dtype)), None)
    return f"{name} has no {lacking.name} kernel" if lacking else None


def insert_casts(graph: Graph, fp32_ops: frozenset[str]) -> None:
    """Neighbours pass float32 straight on; the Casts between them are then dead code."""
    remove_dead_nodes(graph)
    wide: dict[Value, Value] = {}
    nodes = []
    for node in graph.nodes:
        if node.kind == "Cast" and node[0].constant is not None:  # no user has absorbed it
            node.output.constant = constant_value(node[0].constant.to(node.output.dtype)).constant
            node.output.producer = None
            continue
        if node.kind == "Cast" and node.output.dtype is tl.float32 and node[0] in wide:
            maker = wide[node[0]].producer
            if maker and maker.in_float32:  # what the user keeps wide is not narrowed on its way to float32
                node.inputs[0] = wide[node[0]]
        reason = _reason_to_widen(node, fp32_ops)
        if reason is None:
            nodes.append(node)
            continue
        for index, value in enumerate(node.inputs):
            if value is not None and value.dtype in NARROW_FLOATS:
                if value not in wide and value.constant is not None:
                    wide[value] = constant_value(value.constant.float(), value.name)
                elif value not in wide:
                    wide[value] = value.like(tl.float32)
                    nodes.append(inserted_cast(value, wide[value], reason, node.origins))
                node.inputs[index] = wide[value]
        narrow = [value for value in node.outputs if value.dtype in NARROW_FLOATS]
        wide.update({value: value.like(tl.float32) for value in narrow})
        nodes.append(node.producing(*(wide.get(value, value) for value in node.outputs)))
        nodes += [inserted_cast(wide[value], value, reason, node.origins) for value in narrow]
    graph.nodes = nodes
