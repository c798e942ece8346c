"""Puts Casts around the operators that have no kernel for a narrow dtype."""

from __future__ import annotations

import tensorlib as tl
from onnx_frontend._graph.element_types import ELEMENT_TYPES
from onnx_frontend._graph.errors import printable
from onnx_frontend._graph.ir import NARROW_FLOATS, Graph, Node, Value, constant_value
from onnx_frontend._graph.operator import newest
from onnx_frontend.passes.dead_code import remove_dead_nodes

_REQUESTED = "its node or operator is in fp32_ops"
_AT_BOUNDARY = "the node of its subgraph is in fp32_ops"


def inserted_cast(source: Value, result: Value, reason: str, origins: tuple[str, ...]) -> Node:
    cast = Node(newest("Cast"), [source], {"to": ELEMENT_TYPES[result.dtype]}, origins)
    cast.cast_reason = reason
    return cast.producing(result)


def _has_optionals(graph: Graph) -> bool:
    """No value says whether it is one, and an empty one cannot be cast."""
    return any("Optional" in node.kind for part in graph.walk() for node in part.nodes)


def _widen_boundary(graph: Graph, wide: dict[Value, Value], origins: tuple[str, ...]) -> None:
    """The subgraph takes and gives float32, so that a loop's state is not rounded between iterations."""
    sources = {value: value.like(tl.float32) for value in graph.inputs if value.dtype in NARROW_FLOATS}
    graph.inputs = [sources.get(value, value) for value in graph.inputs]
    captured = {value: value.like() for value in graph.captures() if value in wide and value.constant is None}
    sources |= {own: wide[value] for value, own in captured.items()}
    for part in graph.walk():
        part.outputs = [captured.get(value, value) for value in part.outputs]
        for node in part.nodes:
            node.inputs = [value and captured.get(value, value) for value in node.inputs]
    graph.nodes[:0] = [inserted_cast(each, value, _AT_BOUNDARY, origins) for value, each in sources.items()]
    for index, value in enumerate(graph.outputs):
        if value.dtype in NARROW_FLOATS:
            graph.outputs[index] = value.like(tl.float32)
            graph.nodes.append(inserted_cast(value, graph.outputs[index], _AT_BOUNDARY, origins))


def _reason_to_widen(node: Node, fp32_ops: frozenset[str]) -> str | None:
    values = (*node.operands, *node.outputs)
    narrow = [value.dtype for value in values if value.dtype in NARROW_FLOATS]
    # These compute nothing themselves, or are told their dtype by an attribute.
    if not narrow or node.kind == "Cast" or "Optional" in node.kind or any(v.is_sequence for v in values):
        return None
    if node.subgraphs():
        return _REQUESTED if node.in_float32 and not any(map(_has_optionals, node.subgraphs())) else None
    if not any(value.dtype in NARROW_FLOATS for value in node.operands) and not node.operator.mixes_dtypes:
        return None
    name = printable(node.operator.name)
    if node.in_float32 or node.operator.name in fp32_ops:
        return (
            f"{name} is in fp32_ops" if node.operator.name in fp32_ops else node.why_in_float32 or _REQUESTED
        )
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
        if node.cast_reason == _AT_BOUNDARY and node.output.dtype in NARROW_FLOATS:
            wide[node.output] = node[0]
        elif node.cast_reason == _AT_BOUNDARY and node[0] in wide:
            graph.outputs = [wide[node[0]] if value is node.output else value for value in graph.outputs]
        elif node.kind == "Cast" and node.output.dtype is tl.float32 and node[0] in wide:
            maker = wide[node[0]].producer
            if maker and maker.in_float32:  # what the user keeps wide is not narrowed on its way to float32
                node.inputs[0] = wide[node[0]]
        reason = _reason_to_widen(node, fp32_ops)
        if reason is None:
            nodes.append(node)
            continue
        for subgraph in node.subgraphs():
            _widen_boundary(subgraph, wide, node.origins)
        if node.subgraphs() and "elements" in node.attributes:  # what a loop stacks if it never runs
            node.attributes["elements"] = tuple(
                (tl.float32 if dtype in NARROW_FLOATS else dtype, shape)
                for dtype, shape in node.get("elements")
            )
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
