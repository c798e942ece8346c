"""The clamp with which half models such as T5 guard against overflow, whose bounds depend on any infinity."""

from __future__ import annotations

from collections.abc import Iterator

import tensorlib as tl
from onnx_frontend._graph.ir import MIXABLE, Node, Value
from onnx_frontend._graph.usage import is_float_cast, made_directly_by
from onnx_frontend.passes.fusions._rewriter import Pattern, Rewriter, new_node


def _tests_for_infinity(flag: Value, x: Value) -> bool:
    search = made_directly_by(flag, "Any")
    test = search and made_directly_by(search[0], "IsInf")
    if not search or not test or flag.shape != () or test[0] is not x:
        return False
    return bool(test.get("detect_negative") and test.get("detect_positive"))


def _choices(bound: Value, x: Value, steps_left: int = 4) -> tl.Tensor | None:
    """The bound's value if x holds an infinity, and if it does not."""
    node = bound.producer
    if node is None or bound.shape != () or bound.dtype not in MIXABLE:
        return None
    if node.kind == "Where":
        options = [node[1].constant, node[2].constant]
        is_known = all(each is not None for each in options) and _tests_for_infinity(node[0], x)
        return tl.stack(options) if is_known else None
    is_step = steps_left and (node.kind == "Neg" or is_float_cast(node))
    if not is_step or (before := _choices(node[0], x, steps_left - 1)) is None:
        return None
    return -before if node.kind == "Neg" else before.to(bound.dtype)


def overflow_guard(rewriter: Rewriter, node: Node) -> Iterator[list[Node]]:
    if len(node.operands) == 3 and node.output.dtype in MIXABLE:
        lows, highs = (_choices(bound, node[0]) for bound in node.operands[1:])
        if lows is not None and highs is not None:
            if_infinite, otherwise = zip(lows.tolist(), highs.tolist(), strict=True)
            yield [
                new_node("GuardedClip", node.output, node[0], if_infinite=if_infinite, otherwise=otherwise)
            ]


SWEEPS: list[dict[str, Pattern]] = [{"Clip": overflow_guard}]
