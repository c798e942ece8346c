"""GELU, SiLU and hard swish. Each is a polynomial in x and a gate, however it is bracketed."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import tensorlib as tl
from onnx_frontend._graph.ir import MIXABLE, Node, Value
from onnx_frontend._graph.usage import before_widening, is_float_cast, scalar_of
from onnx_frontend.passes.fusions._rewriter import NearMissError, Pattern, Rewriter, new_node

# Coefficients, by the powers of x and of the gate.
Polynomial = dict[tuple[int, int], float]

_ARITHMETIC = ("Add", "Mul", "Div", "Pow")
_MAX_DEPTH = 8
_TANH_SLOPE = math.sqrt(2 / math.pi)


class _Form(NamedTuple):
    argument: Polynomial
    result: Polynomial
    name: str
    attributes: dict[str, Any] = {}


_AVERAGED: Polynomial = {(1, 0): 0.5, (1, 1): 0.5}
_FORMS = {
    "Erf": _Form({(1, 0): math.sqrt(0.5)}, _AVERAGED, "Gelu"),
    "Tanh": _Form(
        {(1, 0): _TANH_SLOPE, (3, 0): _TANH_SLOPE * 0.044715}, _AVERAGED, "Gelu", {"approximate": "tanh"}
    ),
    "Sigmoid": _Form({(1, 0): 1}, {(1, 1): 1}, "Silu"),
    "HardSigmoid": _Form({(1, 0): 1}, {(1, 1): 1}, "HardSwish"),
}


def _is_arithmetic(node: Node) -> bool:
    return node.kind in _ARITHMETIC or is_float_cast(node)


def _times(first: Polynomial, second: Polynomial) -> Polynomial:
    product: Polynomial = defaultdict(float)
    for (a, b), left in first.items():
        for (c, d), right in second.items():
            product[a + c, b + d] += left * right
    return product


class _Expander:
    def __init__(self, form: _Form, x: Value, gate: Value | None) -> None:
        self._x, self._gate = x, gate
        self._drops_roundings = form.name == "Gelu"  # the contract counts no other activation as one call
        self._tolerance = 1e-6  # constants are compared at their own precision

    def _expand(self, value: Value, depth: int) -> Polynomial | None:
        if before_widening(value) is self._x or value is self._gate:
            return {(0, 1) if value is self._gate else (1, 0): 1.0}
        if (number := scalar_of(value, self._x)) is not None:
            if value.dtype is tl.float16 and abs(math.frexp(number)[0]) != 0.5:
                self._tolerance += 2**-11
            return {(0, 0): number}
        node = value.producer
        if node is None or depth == 0 or not _is_arithmetic(node):
            return None
        if node.kind == "Cast" and value.dtype is tl.float16 and not self._drops_roundings:
            return None
        left = self._expand(node[0], depth - 1)
        right = left and (left if node.kind == "Cast" else self._expand(node[1], depth - 1))
        if not left or not right or len(left) + len(right) > 6:
            return None
        number = right[0, 0] if right.keys() == {(0, 0)} else None
        match node.kind:
            case "Cast":
                return left
            case "Add":
                return {powers: left.get(powers, 0) + right.get(powers, 0) for powers in {*left, *right}}
            case "Mul":
                return _times(left, right)
            case "Div" if number:
                return _times(left, {(0, 0): 1 / number})
            case "Pow" if number in (2, 3):
                return _times(left, left if number == 2 else _times(left, left))
        return None

    def compare(self, value: Value, wanted: Polynomial) -> bool | None:
        """None if the value is not even of the wanted form."""
        found = self._expand(value, _MAX_DEPTH)
        if found is None or found.keys() != wanted.keys():
            return None
        return all(
            math.isclose(found[powers], wanted[powers], rel_tol=min(self._tolerance, 2**-10))
            for powers in wanted
        )


def _candidates(argument: Value) -> Iterator[Value]:
    """Values that the gate's argument may be a polynomial in, nearest first."""
    pending = [argument]
    for value in pending:
        yield before_widening(value)
        node = value.producer
        if node and len(pending) < 2 * _MAX_DEPTH and _is_arithmetic(node):
            pending += [each for each in node.operands if each.constant is None and each not in pending]


def gated_activation(rewriter: Rewriter, gate: Node) -> Iterator[list[Node]]:
    form = _FORMS[gate.kind]
    if gate.output.dtype not in MIXABLE:
        return
    if gate.kind == "HardSigmoid" and not (
        math.isclose(gate.get("alpha"), 1 / 6, rel_tol=1e-6) and gate.get("beta") == 0.5
    ):
        return
    for x in dict.fromkeys(_candidates(gate[0])):
        argument_matches = _Expander(form, x, None).compare(gate[0], form.argument)
        if argument_matches is None:
            continue
        value = gate.output
        for _ in range(_MAX_DEPTH):
            if not (user := rewriter.sole_user(value)) or not _is_arithmetic(user):
                break
            value = user.output
            if _Expander(form, x, gate.output).compare(value, form.result):
                if not argument_matches:
                    raise NearMissError(
                        f"not fused into {form.name}: its constants are not those of {form.name}"
                    )
                yield [new_node(form.name, value, x, **form.attributes)]


SWEEPS: list[dict[str, Pattern]] = [dict.fromkeys(_FORMS, gated_activation)]
