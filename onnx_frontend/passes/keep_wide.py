"""Keeps values in float32 within a decomposed norm, softmax or GELU, however it is spelled.

Two rules do it. A value that only passes between elementwise operators and reductions is never rounded.
And where a reduction or an Erf rejoins the value that it came from, everything in between is one call: the
author's Casts there are dropped, and a value that escapes is rounded only for its users outside.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable

import tensorlib as tl
from onnx_frontend._ir import Graph, Node, Value
from onnx_frontend.passes.insert_casts import inserted_cast
from onnx_frontend.passes.usage import VIEWS, Users, is_elementwise, is_flexible, is_float_cast, users_in

_CORES = ("ReduceMean", "ReduceSum", "ReduceSumSquare", "ReduceL1", "ReduceL2", "GlobalAveragePool", "Erf")
_SOFTMAXES = ("Softmax", "LogSoftmax")
_SCALING_AND_MASKING = ("Mul", "Div", "Add", "Sub", "Where")
_PRODUCTS = ("MatMul", "Linear", "Einsum")
_MAX_CALL = 24  # values in one direction from its core


def _reach(start: Value, neighbours: Callable[[Value], Iterable[Value]]) -> list[Value]:
    """Nearest first."""
    found = [start]
    for value in found:
        for each in neighbours(value):
            if len(found) < _MAX_CALL and each not in found:
                found.append(each)
    return found


class _Regions:
    def __init__(self, graph: Graph) -> None:
        self.users: Users = users_in(graph)
        self.members = {
            n for n in graph.nodes if is_elementwise(n) or (n.operator.reduces and is_flexible(n))
        }
        self.views = {node for node in graph.nodes if node.kind in VIEWS}
        self._passable = self.members | self.views

    def _before(self, value: Value) -> list[Value]:
        node = value.producer
        return (
            [each for each in node.operands if each.constant is None]
            if node and node in self._passable
            else []
        )

    def _after(self, value: Value) -> list[Value]:
        return [user.output for user in self.users[value][:_MAX_CALL] if user and user in self._passable]

    def inside_call(self, core: Node) -> set[Value]:
        """The values between the core's source and the first product or quotient that rejoins it."""
        sources = _reach(core[0], self._before)
        for joined in _reach(core.output, self._after)[1:]:
            if joined.producer and joined.producer.kind in ("Mul", "Div"):
                bypass = _reach(joined, lambda value: [] if value is core.output else self._before(value))
                if source := next((value for value in sources if value in bypass), None):
                    between = set(_reach(source, self._after)) & set(_reach(joined, self._before))
                    return between - {source, joined}
        return set()

    def scores_of(self, softmax: Node) -> list[Value]:
        """The values from the product of the scores, through scale and mask, to the softmax."""

        def before(value: Value) -> list[Value]:
            node = value.producer
            is_step = node and (
                node.kind in _SCALING_AND_MASKING or node in self.views or is_float_cast(node)
            )
            return [each for each in self._before(value) if len(self.users[each]) == 1] if is_step else []

        def is_computed_here(value: Value) -> bool:
            return any(
                each.producer and each.producer.kind in (*_SCALING_AND_MASKING, *_PRODUCTS)
                for each in _reach(value, before)
            )

        return [
            value
            for value in _reach(softmax[0], before)
            if len(self.users[value]) == 1 and is_computed_here(value)
        ]


def _drop_inner_casts(graph: Graph, regions: _Regions, inside: set[Value]) -> None:
    for node in graph.nodes:
        users = regions.users[node.output]
        if (
            node.output in inside
            and is_float_cast(node)
            and all(user and (user.output in inside or user in regions.members) for user in users)
        ):
            for user in filter(None, users):
                user.inputs = [node[0] if value is node.output else value for value in user.inputs]
            regions.users[node[0]] = [user for user in regions.users[node[0]] if user is not node] + users
            regions.users[node.output] = []


def keep_regions_wide(graph: Graph) -> None:
    if not any(
        value.dtype is tl.float16 for node in graph.nodes for value in (*node.operands, *node.outputs)
    ):
        return
    regions, inside = _Regions(graph), set()
    for node in graph.nodes:
        if node in regions.members and node.kind in _CORES:
            inside |= regions.inside_call(node)
        elif node in regions.members and node.kind in _SOFTMAXES:
            inside.update(regions.scores_of(node))
    # A view passes on whatever dtype it gets, so it counts only if all that it leads to does.
    accepting = set(regions.members)
    for node in reversed(graph.nodes):
        if node in regions.views and all(user in accepting for user in regions.users[node.output]):
            accepting.add(node)
    _drop_inner_casts(
        graph, regions, {value for value in inside if all(user in accepting for user in regions.users[value])}
    )

    nodes = []
    for node in graph.nodes:
        nodes.append(node)
        value, users = node.output, regions.users[node.output]
        if node in regions.views:
            value.dtype = node[0].dtype
        if value.dtype is not tl.float16 or node.kind == "Cast" or not is_flexible(node):
            continue
        feeds_a_norm = node.kind in _PRODUCTS and all(user and user.operator.reduces for user in users)
        if all(user in accepting for user in users):
            if value in inside or feeds_a_norm or (node in regions.members and node.kind not in _SOFTMAXES):
                value.dtype = tl.float32
        elif value in inside:
            wide = value.like(tl.float32)
            for user in accepting.intersection(users):
                user.inputs = [wide if each is value else each for each in user.inputs]
            nodes.append(
                inserted_cast(
                    node.producing(wide).output,
                    value,
                    "a value inside a wide region is used outside",
                    node.origins,
                )
            )
    graph.nodes = nodes
