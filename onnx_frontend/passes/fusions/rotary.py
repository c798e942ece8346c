"""Rotary position embedding: x * cos + cat(-x[half:], x[:half]) * sin."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

from onnx_frontend._graph.dims import is_static, slice_range
from onnx_frontend._graph.ir import MIXABLE, Node, Value
from onnx_frontend._graph.usage import before_widening, made_directly_by
from onnx_frontend.passes.fusions._rewriter import Pattern, Rewriter, either_order, new_node


def _is_half_of(value: Value, x: Value, length: int, which: int) -> bool:
    node, last_axis = value.producer, (-1, len(x.shape or ()) - 1)
    if node is None or node.operands != [x] or not value.shape or value.shape[-1] != length // 2:
        return False
    if node.kind == "Split":
        return node.get("axis") in last_axis and len(node.outputs) == 2 and node.outputs[which] is value
    if (
        node.kind != "Slice"
        or node.leaves()
        or not is_static(axes := node.get("axes"))
        or len(axes) != 1
        or axes[0] not in last_axis
    ):
        return False
    taken = slice_range(length, node.get("starts")[0], node.get("ends")[0], (node.get("steps") or (1,))[0])
    return taken == range(which * length // 2, (which + 1) * length // 2)


def _is_rotated(value: Value, x: Value, length: int) -> bool:
    join = made_directly_by(value, "Concat")
    if not join or len(join.inputs) != 2 or join.get("axis") not in (-1, len(x.shape or ()) - 1):
        return False
    negation = made_directly_by(join[0], "Neg")
    return (
        negation is not None and _is_half_of(negation[0], x, length, 1) and _is_half_of(join[1], x, length, 0)
    )


def rotary(rewriter: Rewriter, node: Node) -> Iterator[list[Node]]:
    for first, second in either_order(node):
        straight, turned = made_directly_by(first, "Mul"), made_directly_by(second, "Mul")
        if not straight or not turned or node.output.dtype not in MIXABLE:
            continue
        for (x, cos), (rotated, sin) in itertools.product(either_order(straight), either_order(turned)):
            length, *others = (each.shape[-1] if each.shape else None for each in (x, cos, sin))
            if not isinstance(length, int) or length % 2 or others != [length, length]:
                continue
            if _is_rotated(rotated, x, length):
                yield [new_node("Rotary", node.output, *map(before_widening, (x, cos, sin)))]


SWEEPS: list[dict[str, Pattern]] = [{"Add": rotary}]
