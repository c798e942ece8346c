"""Drops nodes that change nothing, and joins chains of views."""

from __future__ import annotations

from typing import TYPE_CHECKING

import tensorlib as tl
from onnx_frontend._graph.dims import Shape
from onnx_frontend._graph.ir import MIXABLE, Node, Value
from onnx_frontend._graph.usage import made_directly_by, scalar_of

if TYPE_CHECKING:
    from onnx_frontend._building.builder import Builder

_RESHAPES = ("Reshape", "Flatten", "Squeeze", "Unsqueeze")
_MAX_UNDONE = 4  # earlier reshapes that one can cancel


def _cast(builder: Builder, node: Node) -> Value | None:
    source, earlier = node[0], made_directly_by(node[0], "Cast")
    if source.dtype is node.output.dtype:
        return source
    if earlier and source.dtype is tl.float32 and earlier[0].dtype is node.output.dtype is tl.float16:
        return earlier[0]  # there and back loses nothing
    return None


def _transpose(builder: Builder, node: Node) -> Value | None:
    perm, earlier = node.get("perm"), made_directly_by(node[0], "Transpose")
    cast = made_directly_by(node[0], "Cast")
    if cast and cast[0].constant is not None:  # a weight in its stored width
        return builder.node("Cast", builder.node("Transpose", cast[0], perm=perm), **cast.attributes)
    if perm is not None and perm == tuple(range(len(perm))) and node[0].rank == len(perm):
        return node[0]
    if perm and earlier and len(earlier.get("perm") or ()) == len(perm) == node[0].rank:
        return builder.node("Transpose", earlier[0], perm=tuple(earlier.get("perm")[axis] for axis in perm))
    return None


def _merged_swap(value: Value, shape: Shape) -> Value | None:
    """Exporters write a transpose of the last two dimensions with the leading ones merged around it."""
    swap = made_directly_by(value, "Transpose")
    merge = made_directly_by(swap[0], "Reshape") if swap and swap.get("perm") == (0, 2, 1) else None
    whole = merge and merge[0].shape
    if not merge or not whole or len(whole) <= 3 or (merge.output.shape or ())[1:] != whole[-2:]:
        return None
    return merge[0] if shape == (*whole[:-2], whole[-1], whole[-2]) else None


def _reshape(builder: Builder, node: Node) -> Value | None:
    shape, source = node.output.shape, node[0]
    if shape is None:
        return None
    for _ in range(_MAX_UNDONE):
        if source.shape != shape and (earlier := made_directly_by(source, *_RESHAPES)):
            source = earlier[0]
    if source.shape == shape:
        return source
    if whole := _merged_swap(node[0], shape):
        rank = len(shape)
        return builder.node("Transpose", whole, perm=(*range(rank - 2), rank - 1, rank - 2))
    return None


def _same_shape(builder: Builder, node: Node) -> Value | None:
    return node[0] if node[0].shape is not None and node[0].shape == node.output.shape else None


def _slice(builder: Builder, node: Node) -> Value | None:
    is_forward = not node.is_dynamic("steps") and set(node.get("steps") or ()) <= {1}
    return _same_shape(builder, node) if is_forward else None


def _concat(builder: Builder, node: Node) -> Value | None:
    return node[0] if len(node.inputs) == 1 and node[0].rank else None


def _class_of_number(builder: Builder, node: Node) -> Value | None:
    """Old opsets have no half IsInf, so exporters widen first, often to float64."""
    cast = made_directly_by(node[0], "Cast")
    if cast and cast[0].dtype in MIXABLE and cast.output.dtype in (tl.float32, tl.float64):
        return builder.node(node.kind, cast[0], **node.attributes)
    return None


def _any(builder: Builder, node: Node) -> Value | None:
    """TorchScript writes `any` as a count of int64 ones that is greater than 0."""
    total = made_directly_by(node[0], "ReduceSum") if scalar_of(node[1], node[0]) == 0 else None
    count = total and made_directly_by(total[0], "Cast")
    if not (total and count and (count[0].dtype, count.output.dtype) == (tl.bool, tl.int64)):
        return None
    return builder.node("Any", count[0], **total.attributes) if len(total.operands) == 1 else None


_RULES = {
    "IsInf": _class_of_number,
    "IsNaN": _class_of_number,
    "Greater": _any,
    "Cast": _cast,
    "Transpose": _transpose,
    "Expand": _same_shape,
    "Slice": _slice,
    "Concat": _concat,
} | dict.fromkeys(_RESHAPES, _reshape)


def simplified(builder: Builder, node: Node) -> list[Value] | None:
    rule = _RULES.get(node.kind) if builder.optimize or node.kind == "Cast" else None
    result = rule(builder, node) if rule else None
    return None if result is None else [result]
