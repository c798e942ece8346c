"""Drops nodes that change nothing, and joins chains of views."""

from __future__ import annotations

from typing import TYPE_CHECKING

import tensorlib as tl
from onnx_frontend._dims import is_size
from onnx_frontend._ir import Node, Value

if TYPE_CHECKING:
    from onnx_frontend._builder import Builder

RESHAPES = ("Reshape", "Flatten", "Squeeze", "Unsqueeze")


def _made_by(value: Value, *kinds: str) -> Node | None:
    return value.producer if value.producer is not None and value.producer.kind in kinds else None


def _cast(builder: Builder, node: Node) -> Value | None:
    source, earlier = node[0], _made_by(node[0], "Cast")
    if source.dtype is node.output.dtype:
        return source
    if earlier and source.dtype is tl.float32 and earlier[0].dtype is node.output.dtype is tl.float16:
        return earlier[0]  # there and back loses nothing
    return None


def _transpose(builder: Builder, node: Node) -> Value | None:
    perm, earlier = node.get("perm"), _made_by(node[0], "Transpose")
    if (cast := _made_by(node[0], "Cast")) and cast[0].constant is not None:  # a weight in its stored width
        return builder.node("Cast", builder.node("Transpose", cast[0], perm=perm), **cast.attributes)
    if perm is not None and perm == tuple(range(len(perm))) and node[0].rank == len(perm):
        return node[0]
    if perm and earlier and len(earlier.get("perm") or ()) == len(perm) == node[0].rank:
        return builder.node("Transpose", earlier[0], perm=tuple(earlier.get("perm")[axis] for axis in perm))
    return None


def _reshape(builder: Builder, node: Node) -> Value | None:
    shape, source = node.output.shape, node[0]
    while shape is not None and source.shape != shape and (earlier := _made_by(source, *RESHAPES)):
        source = earlier[0]
        if source.producer and _made_by(source, *RESHAPES) and _made_by(source.producer[0], *RESHAPES):
            break  # a long chain is not worth searching
    if shape is None:
        return None
    if source.shape == shape and (source is node[0] or all(map(is_size, shape))):
        return source
    # Exporters write a transpose of the last two dimensions with the leading ones merged around it.
    swap = _made_by(node[0], "Transpose")
    merge = swap and swap.get("perm") == (0, 2, 1) and _made_by(swap[0], "Reshape")
    if (
        merge
        and (whole := merge[0].shape)
        and len(whole) > 3
        and merge.output.shape[1:] == whole[-2:]
        and shape == (*whole[:-2], whole[-1], whole[-2])
    ):  # type: ignore[index]
        rank = len(whole)
        return builder.node("Transpose", merge[0], perm=(*range(rank - 2), rank - 1, rank - 2))
    return None


def _same_shape(builder: Builder, node: Node) -> Value | None:
    return node[0] if node[0].shape is not None and node[0].shape == node.output.shape else None


def _slice(builder: Builder, node: Node) -> Value | None:
    is_forward = not node.is_dynamic("steps") and set(node.get("steps") or ()) <= {1}
    return _same_shape(builder, node) if is_forward else None


def _concat(builder: Builder, node: Node) -> Value | None:
    return node[0] if len(node.inputs) == 1 and node[0].rank else None


_RULES = {
    "Cast": _cast,
    "Transpose": _transpose,
    "Expand": _same_shape,
    "Slice": _slice,
    "Concat": _concat,
} | dict.fromkeys(RESHAPES, _reshape)


def simplified(builder: Builder, node: Node) -> list[Value] | None:
    rule = _RULES.get(node.kind) if builder.optimize or node.kind == "Cast" else None
    result = rule(builder, node) if rule else None
    return None if result is None else [result]
