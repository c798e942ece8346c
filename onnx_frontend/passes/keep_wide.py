"""Keeps values in float32 within a decomposed norm, softmax or GELU, however it is spelled.

Two rules do it. A value that only passes between elementwise operators and reductions is never rounded, and
nor is a residual stream, whose sums only norms and the next sum read.
And where a reduction or GELU's gate rejoins the value that it came from, everything in between is one call:
the author's Casts there are dropped, and a value that escapes is rounded only for its users outside.
"""

from __future__ import annotations

import tensorlib as tl
from onnx_frontend._graph.element_types import ELEMENT_TYPES
from onnx_frontend._graph.ir import Graph, Node, Value, constant_value
from onnx_frontend._graph.usage import (
    VIEWS,
    Users,
    before_casts,
    is_elementwise,
    is_flexible,
    is_float_cast,
    made_directly_by,
    users_in,
)
from onnx_frontend.passes.insert_casts import inserted_cast
from onnx_frontend.passes.norm_forms import CORES, MAX_CALL, Outlines, is_power, reach

_MOVERS = VIEWS | {"Split", "Tile"}
_SOFTMAXES = ("Softmax", "LogSoftmax")
_SCALING_AND_MASKING = ("Mul", "Div", "Add", "Sub", "Where")
_PRODUCTS = ("MatMul", "Linear", "Einsum")
_ESCAPES = "a value inside a wide region is used outside"


def _reduces(node: Node) -> bool:
    """A product or a pool of squares is a norm's sum, spelled another way."""
    if node.kind in (*_PRODUCTS, "AveragePool"):
        return any(each and is_power(each) for each in (before_casts(v).producer for v in node.operands))
    return node.operator.reduces


def _adds_as_residual(user: Node | None, value: Value) -> bool:
    if user is None or not is_flexible(user):
        return False
    return user.kind == "Add" or [name for name, each in user.named_inputs().items() if each is value] == [
        "residual"
    ]


class _Regions:
    def __init__(self, graph: Graph) -> None:
        self.users: Users = users_in(graph)
        self._members = {n for n in graph.nodes if is_elementwise(n) or (_reduces(n) and is_flexible(n))}
        self._views = {node for node in graph.nodes if node.kind in _MOVERS}
        self._outlines = Outlines(self._members | self._views, self.users)
        # The nodes that take float32 for half. A view passes it on, so all that it leads to has to.
        self._accepting = set(self._members)
        for node in reversed(graph.nodes):
            if node in self._views and all(self._accepting.issuperset(self.users[v]) for v in node.outputs):
                self._accepting.add(node)
        self._inside: set[Value] = set()  # the inner values of calls
        self._ends: set[Node | None] = set()  # the nodes that give their results
        self._streams: set[Value] = set()
        for node in graph.nodes:
            if node in self._members and node.kind in CORES:
                if call := self._outlines.call_around(node):
                    self._inside |= call.inside
                    self._ends.add(call.result.producer)
            elif node in self._members and node.kind in _SOFTMAXES:
                self._find_scores(node)

    def _find_scores(self, softmax: Node) -> None:
        """The values from the product of the scores, through scale and mask, to the softmax."""

        def before(value: Value) -> list[Value]:
            node = value.producer
            is_step = (
                made_directly_by(value, *_SCALING_AND_MASKING) or node in self._views or is_float_cast(node)
            )
            return (
                [each for each in self._outlines.before(value) if len(self.users[each]) == 1]
                if is_step
                else []
            )

        for value in reach(softmax[0], before) if len(self.users[softmax[0]]) == 1 else ():
            if any(
                made_directly_by(each, *_SCALING_AND_MASKING, *_PRODUCTS) for each in reach(value, before)
            ):
                self._inside.add(value)
                self._ends.add(softmax)

    def _stays_inside(self, value: Value) -> bool:
        return value in self._inside and all(
            user in self._accepting and user and (user in self._ends or user.output in self._inside)
            for user in self.users[value]
        )

    def drop_if_inner_cast(self, node: Node) -> None:
        if not is_float_cast(node) or not self._is_unseen(node.output):
            return
        source, users = node[0], self.users.pop(node.output)
        for user in filter(None, users):
            user.inputs = [source if value is node.output else value for value in user.inputs]
        self.users[source] = [user for user in self.users[source] if user is not node] + users

    def restore_scalars(self, node: Node) -> None:
        """An epsilon that was cast to half may have become 0."""
        if node.output in self._inside and is_elementwise(node):
            for index, value in enumerate(node.inputs):
                if value is not None and value.unrounded is not None:
                    node.inputs[index] = constant_value(
                        tl.full(value.constant.shape, value.unrounded, dtype=tl.float32)
                    )

    def _is_unseen(self, value: Value) -> bool:
        """Whether nothing outside the call gets this value, as it is or through views and Casts."""

        def copies(each: Value) -> list[Value]:
            users = filter(None, self.users[each][:MAX_CALL])
            return [v for user in users if user in self._views or is_float_cast(user) for v in user.outputs]

        return all(map(self._stays_inside, reach(value, copies)))

    def _is_residual_stream(self, node: Node) -> bool:
        users = self.users[node.output]
        return (
            (node.kind == "Add" or node.is_dynamic("residual"))
            and any(user and user.operator.reduces for user in users)
            and all(user in self._accepting or _adds_as_residual(user, node.output) for user in users)
        )

    def _is_norm_of_stream(self, node: Node) -> bool:
        """The products after it cancel the stream's massive channels, but not their rounding errors."""
        return (
            node.kind in ("LayerNorm", "RMSNorm")
            and node[0] in self._streams
            and all(
                user and user.kind == "Linear" and user[0] is node.output for user in self.users[node.output]
            )
        )

    def widen(self, node: Node) -> list[Node]:
        """Returns the Cast that has to follow the node, if any."""
        value, users = node.output, self.users[node.output]
        for moved in node.outputs if node in self._views else ():
            moved.dtype = node[0].dtype
        if value.dtype is not tl.float16 or node.kind == "Cast" or not is_flexible(node):
            return []
        if self._is_residual_stream(node):
            self._streams.add(value)
            value.dtype = tl.float32
        elif self._is_norm_of_stream(node):
            value.dtype = tl.float32
        elif self._accepting.issuperset(users):
            feeds_a_norm = node.kind in _PRODUCTS and all(user and user.operator.reduces for user in users)
            if (
                value in self._inside
                or feeds_a_norm
                or (node in self._members and node.kind not in _SOFTMAXES)
            ):
                value.dtype = tl.float32
        elif value in self._inside:
            wide = node.producing(value.like(tl.float32)).output
            for user in self._accepting.intersection(users):
                user.inputs = [wide if each is value else each for each in user.inputs]
            return [inserted_cast(wide, value, _ESCAPES, node.origins)]
        return []


def _requested_cast(node: Node, users: Users) -> list[Node]:
    """A Cast node that `fp32_ops` names rounds only for the readers that it does not. Returns that Cast."""
    if node.kind != "Cast" or not node.in_float32 or (value := node.output).dtype is not tl.float16:
        return []
    readers = [x for x in users[value] if x and x.in_float32 and not x.subgraphs()]
    # `insert_casts` widens the results of a node only while it has a half operand, or can mix dtypes.
    readers = [x for x in readers if is_flexible(x) or x.kind in _MOVERS]
    if not readers:
        return []
    node.attributes = node.attributes | {"to": ELEMENT_TYPES[tl.float32]}
    wide = node.producing(value.like(tl.float32)).output
    for reader in readers:
        reader.inputs = [wide if each is value else each for each in reader.inputs]
    return [inserted_cast(wide, value, "its node or operator is in fp32_ops", node.origins)]


def keep_regions_wide(graph: Graph, fp32_ops: frozenset[str]) -> None:
    if "Cast" not in fp32_ops and any(node.in_float32 for node in graph.nodes):
        users = users_in(graph)
        graph.nodes = [each for node in graph.nodes for each in (node, *_requested_cast(node, users))]
    if any(value.dtype is tl.float16 for node in graph.nodes for value in (*node.operands, *node.outputs)):
        regions = _Regions(graph)
        for node in graph.nodes:
            regions.drop_if_inner_cast(node)
            regions.restore_scalars(node)
        graph.nodes = [each for node in graph.nodes for each in (node, *regions.widen(node))]
