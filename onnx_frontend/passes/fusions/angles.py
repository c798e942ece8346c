"""atan2, which exporters write as the arctangent of a quotient, moved by half a turn where x is negative."""

from __future__ import annotations

from collections.abc import Iterator

import tensorlib as tl
from onnx_frontend._graph.ir import Node, constant_value
from onnx_frontend._graph.usage import before_casts, made_directly_by, scalar_of
from onnx_frontend.passes.fusions._rewriter import Pattern, Rewriter, new_node


def _is_atan2(rewriter: Rewriter, quotient: Node) -> bool:
    angle = rewriter.sole_user(quotient.output)
    if not angle or angle.kind != "Atan":
        return False
    users = {user.kind if user else "": user for user in rewriter.users[angle.output]}
    choice = users.get("Where") if users.keys() == {"Add", "Sub", "Where"} else None
    test = choice and made_directly_by(choice[0], "Less")
    return test is not None and before_casts(test[0]) is before_casts(quotient[1]) and scalar_of(test[1]) == 0


def angle_of_origin(rewriter: Rewriter, node: Node) -> Iterator[list[Node]]:
    """It is 0, as in PyTorch. The spectrum of silence has such points, and 0/0 would spoil all the sound."""
    if _is_atan2(rewriter, node):
        y, x = node.operands
        zero, one = (constant_value(tl.tensor(each, dtype=x.dtype)) for each in (0, 1))
        tests = [new_node("Equal", each.like(tl.bool), each, zero) for each in (x, y)]
        at_origin = new_node("And", node.output.like(tl.bool), *(each.output for each in tests))
        divisor = new_node("Where", node.output.like(), at_origin.output, one, x)
        yield [*tests, at_origin, divisor, new_node("Div", node.output, y, divisor.output)]


SWEEPS: list[dict[str, Pattern]] = [{"Div": angle_of_origin}]
