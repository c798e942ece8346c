"""Where only some tokens of a result are read, as the last or the class token, computes only those."""

from __future__ import annotations

from typing import NamedTuple

import tensorlib as tl
from onnx_frontend._building.infer_shapes import infer_shapes
from onnx_frontend._graph.dims import is_static
from onnx_frontend._graph.ir import Graph, Node, Value, constant_value
from onnx_frontend._graph.operator import newest
from onnx_frontend._graph.usage import is_elementwise, users_in

_ENDLESS = (1 << 63) - 1


class _Rows(NamedTuple):
    axis: int  # from the end, as operands broadcast
    start: int
    end: int


def _rows_taken_by(node: Node) -> _Rows | None:
    if node.kind not in ("Gather", "Slice") or not (rank := node[0].rank):
        return None
    if node.kind == "Gather":
        # With any other index, the error for too short an axis would name the wrong sizes.
        if node[1].constant is None or node[1].rank != 0 or (index := int(node[1].constant)) not in (0, -1):
            return None
        return _Rows(node.get("axis") % rank - rank, index, index + 1 or _ENDLESS)
    settings = [node.get("axes"), node.get("starts"), node.get("ends"), node.get("steps") or (1,)]
    if len(node.operands) > 1 or not all(is_static(each) and len(each) == 1 for each in settings):
        return None
    (axis,), (start,), (end,), (step,) = settings
    return _Rows(axis % rank - rank, start, end) if step == 1 else None


def _mixed_axes(node: Node) -> int | None:
    """How many of the last axes it computes across, if it treats the others' elements one by one."""
    if node.kind in ("LayerNorm", "RMSNorm"):
        return len(node.get("normalized_shape"))
    if node.kind == "Linear":
        return 1
    return 0 if node.kind in ("Formula", "Cast") or is_elementwise(node) else None


def _operands_with_rows(node: Node, axis: int) -> list[int] | None:
    """Their places, if each row of the result comes from the same row of these, and from no other."""
    mixed, shape = _mixed_axes(node), node.output.shape
    if mixed is None or shape is None or not mixed < -axis <= len(shape) or shape[axis] == 1:
        return None
    places = []
    for place, value in enumerate(node.inputs):
        if value is None or (node.kind, place) == ("Linear", 1):
            continue
        size = None if value.shape is None else value.shape[axis] if len(value.shape) >= -axis else 1
        if size == shape[axis]:
            places.append(place)
        elif size != 1:
            return None
    return places


def _shaped(node: Node, result: Value) -> Node:
    infer_shapes(node.producing(result), is_lenient=True)
    return node


def take_rows_early(graph: Graph) -> None:
    users = users_in(graph)
    wanted: dict[Node | None, _Rows] = {}
    reads: dict[Node | None, list[int]] = {}
    narrowed: dict[Node, None] = {}

    def rows_read(user: Node | None, value: Value) -> _Rows | None:
        places = [place for place, each in enumerate(user.inputs) if each is value] if user else []
        return wanted.get(user) if set(places) <= set(reads.get(user, ())) else None

    for node in reversed(graph.nodes):
        if rows := _rows_taken_by(node):
            wanted[node], reads[node] = rows, [0]
        elif len(node.outputs) == 1 and _mixed_axes(node) is not None:
            found = {rows_read(user, node.output) for user in users[node.output]}
            rows = found.pop() if len(found) == 1 else None
            if rows and (places := _operands_with_rows(node, rows.axis)):
                wanted[node], reads[node], narrowed[node] = rows, places, None

    nodes: list[Node] = []
    parts: dict[tuple[Value, _Rows], Value] = {}
    for node in graph.nodes:
        if node in narrowed:
            rows = wanted[node]
            for place in reads[node]:
                whole = node[place]
                if whole.producer not in narrowed and (whole, rows) not in parts:
                    settings = {"axes": (rows.axis,), "starts": (rows.start,), "ends": (rows.end,)}
                    nodes.append(
                        _shaped(Node(newest("Slice"), [whole], settings, node.origins), whole.like())
                    )
                    parts[whole, rows] = nodes[-1].output
                node.inputs[place] = parts.get((whole, rows), whole)
            shape, size = list(node.output.shape or ()), (node[reads[node][0]].shape or ())[rows.axis]
            shape[rows.axis] = size
            node.output.shape = tuple(shape)
        elif node in wanted and node[0].producer in narrowed:
            if node.kind == "Gather":
                node.inputs[1] = constant_value(tl.tensor(0))
            else:
                node.attributes = node.attributes | {"starts": (0,), "ends": (_ENDLESS,)}
        nodes.append(node)
    graph.nodes = nodes
