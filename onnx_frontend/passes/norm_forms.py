"""Recognises decomposed norms: by their exact algebra for fusion, and by their outline to keep them wide."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Iterator
from typing import NamedTuple

from onnx_frontend._graph.dims import is_static
from onnx_frontend._graph.ir import MIXABLE, Node, Value
from onnx_frontend._graph.usage import (
    Users,
    before_casts,
    before_widening,
    factor_of_square,
    made_directly_by,
    scalar_of,
)
from onnx_frontend.passes.fusions._rewriter import NearMissError, either_order, made_by, with_scalar

SUMS = ("ReduceMean", "ReduceSum", "ReduceSumSquare", "ReduceL1", "ReduceL2", "GlobalAveragePool")
CORES = (*SUMS, "Erf", "Tanh", "ReduceMax")
# The last two are what fusion makes of the second half of a layer norm whose mean escapes.
_JOINS = ("Mul", "Div", "RMSNorm", "Standardize")
MAX_CALL = 40  # values in one direction from its core


def _power_of(value: Value, exponent: float) -> Value | None:
    power = with_scalar(value, "Pow")
    return power[0] if power and power[1] == exponent else None


def _under_root(value: Value) -> Value | None:
    root = made_by(value, "Sqrt")
    return root[0] if root else _power_of(value, 0.5)


def _under_inverse_root(value: Value) -> Value | None:
    if inverse := made_by(value, "Reciprocal"):
        return _under_root(inverse[0])
    if (division := made_by(value, "Div")) and scalar_of(division[0], division[1]) == 1:
        return _under_root(division[1])
    return _power_of(value, -0.5)


def _squared(value: Value) -> Value | None:
    return factor_of_square(made_by(value, "Mul")) or _power_of(value, 2)


def _axes_of(mean: Node) -> tuple[int, ...]:
    """Counted from the end."""
    axes, rank = mean.get("axes"), mean[0].rank
    if not mean.get("keepdims"):
        raise NearMissError("not fused into a norm: its mean has keepdims=0")
    if not axes or not is_static(axes) or (rank is None and max(axes) >= 0):
        raise NearMissError("not fused into a norm: its axes are not known")
    return tuple(sorted(axis - rank if axis >= 0 else axis for axis in axes))


def exact_norms(node: Node) -> Iterator[tuple[Value, tuple[int, ...], float, bool]]:
    """d / sqrt(mean(d²) + epsilon), where d is x or x - mean(x): x, the axes, epsilon, and which it is."""
    for scaled, factor in either_order(node) if node.output.dtype in MIXABLE else ():
        variance = _under_root(factor) if node.kind == "Div" else _under_inverse_root(factor)
        if variance is None:
            continue
        variance, epsilon = with_scalar(variance, "Add") or (variance, 0.0)
        mean_square = made_by(variance, "ReduceMean")
        deviation = mean_square and _squared(mean_square[0])
        if not mean_square or not deviation or before_casts(deviation) is not before_casts(scaled):
            continue
        axes, centring = _axes_of(mean_square), made_by(scaled, "Sub")
        mean = centring and made_by(centring[1], "ReduceMean")
        if (
            centring
            and mean
            and before_widening(mean[0]) is before_widening(centring[0])
            and _axes_of(mean) == axes
        ):
            yield before_widening(mean[0]), axes, epsilon, True
        if before_widening(deviation) is before_widening(scaled):
            yield before_widening(scaled), axes, epsilon, False


def reach(start: Value, neighbours: Callable[[Value], Iterable[Value]]) -> dict[Value, None]:
    """Nearest first."""
    found, pending = {start: None}, [start]
    for value in pending:
        for each in neighbours(value):
            if len(found) < MAX_CALL and each not in found:
                found[each] = None
                pending.append(each)
    return found


def _may_end_a_call(value: Value) -> bool:
    if difference := made_directly_by(value, "Sub"):  # as a log-softmax ends
        return made_directly_by(before_casts(difference[1]), "Log") is not None
    return made_directly_by(value, *_JOINS) is not None


def is_power(node: Node) -> bool:
    return node.kind == "Pow" or factor_of_square(node) is not None


def _is_one_call(core: Node, between: set[Value]) -> bool:
    """A Tanh is GELU's only beside a cube, and a maximum is a softmax's only beside an Exp."""
    nodes = [value.producer for value in between if value.producer]
    if core.kind == "Tanh":
        return any(map(is_power, nodes))
    return core.kind != "ReduceMax" or any(node.kind == "Exp" for node in nodes)


class Call(NamedTuple):
    inside: set[Value]
    result: Value


class Outlines(NamedTuple):
    """Finds a norm, softmax or GELU among the `passable` nodes, whatever the exporter's spelling."""

    passable: Container[Node]
    users: Users

    def before(self, value: Value) -> list[Value]:
        node = value.producer
        return [x for x in node.operands if x.constant is None] if node and node in self.passable else []

    def after(self, value: Value) -> list[Value]:
        users = filter(None, self.users[value][:MAX_CALL])
        return [each for user in users if user in self.passable for each in user.outputs]

    def call_around(self, core: Node) -> Call | None:
        """It runs from the core's source to the first product or quotient that rejoins it."""
        sources = reach(core[0], self.before)
        for joined in filter(_may_end_a_call, reach(core.output, self.after)):
            bypass = reach(joined, lambda value: [] if value is core.output else self.before(value))
            if source := next((value for value in sources if value in bypass), None):
                between = reach(source, self.after).keys() & reach(joined, self.before).keys()
                between -= {source, joined}
                return Call(between, joined) if _is_one_call(core, between) else None
        return None
