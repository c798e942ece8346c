"""Grows a graph one node at a time. Each is lowered, typed, shaped and folded as it arrives."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import tensorlib as tl
from onnx_frontend._building.fold_constants import fold_constants
from onnx_frontend._building.infer_dtypes import assign_dtypes, check_input_types
from onnx_frontend._building.infer_shapes import infer_shapes
from onnx_frontend._building.lower import check_arguments, lower
from onnx_frontend._building.shape_arithmetic import trace_integers
from onnx_frontend._building.simplify import simplified
from onnx_frontend._building.trace_strings import check_stand_ins, with_strings_marked
from onnx_frontend._graph.interface import Declaration
from onnx_frontend._graph.ir import Graph, Node, Value, constant_value
from onnx_frontend._graph.limits import FoldingBudget
from onnx_frontend._graph.operator import Operator, newest
from onnx_frontend._graph.schemas import NEWEST_OPSET, Schema, schema_of
from onnx_frontend._graph.stand_ins import TEXT, Vocabulary

_MAX_MERGED_BYTES = 64


@dataclass
class Subgraph:
    """A graph attribute. It is read once its operator knows the types of its inputs."""

    read: Callable[[Builder, Sequence[Value]], list[Value]]
    declared_inputs: list[Declaration]
    declared_outputs: list[Declaration]


def _identity_of(node: Node, count: int) -> tuple[Any, ...] | None:
    """Nodes with equal identities give equal results."""
    if not node.operator.is_pure or node.subgraphs():
        return None
    # By repr, since 0.0 == -0.0 and 1 == 1.0.
    attributes = [
        (name, id(each) if isinstance(each, tl.Tensor) else (repr(each), each))
        for name, each in node.attributes.items()
    ]
    return node.operator, count, node.in_float32, *node.inputs, *attributes


class Builder:
    def __init__(self, inputs: list[Value], optimize: bool, parent: Builder | None = None) -> None:
        self.graph = Graph(inputs)
        self.optimize = optimize
        self.depth: int = parent.depth + 1 if parent else 0
        self.mended: list[str] = parent.mended if parent else []
        self.folding: FoldingBudget = parent.folding if parent else FoldingBudget()
        self.vocabulary: Vocabulary = parent.vocabulary if parent else Vocabulary()
        # The model's node that is being read.
        self.origin: str = parent.origin if parent else ""
        self.in_float32: bool = False
        # Folded half constants as they were before their rounding, for further folding.
        self.wide_constants: dict[Value, tl.Tensor] = parent.wide_constants if parent else {}
        self._known: dict[tuple[Any, ...], tuple[Node, list[Value]]] = {}
        self._small_constants: dict[tuple[Any, ...], Value] = {}

    def child(self, inputs: list[Value]) -> Builder:
        """A builder for a subgraph."""
        return Builder(inputs, self.optimize, self)

    def constant(self, tensor: tl.Tensor, is_mendable: bool = False, dtype: tl.dtype | None = None) -> Value:
        """Equal small constants are one value, so that the nodes that use them can merge."""
        is_rounding = dtype is tl.float16 and tensor.dtype is tl.float32 and tensor.numel() == 1
        unrounded = tensor.item() if is_rounding else None
        value = constant_value(tensor.to(dtype or tensor.dtype))
        value.is_mendable, value.unrounded = is_mendable, unrounded
        if tensor.nbytes > _MAX_MERGED_BYTES:
            return value
        key = value.dtype, value.shape, is_mendable, unrounded, value.constant.numpy().tobytes()
        return self._small_constants.setdefault(key, value)

    def strings(self, texts: Iterable[str], shape: Sequence[int] = (-1,)) -> Value:
        """A constant of strings."""
        value = constant_value(tl.tensor(self.vocabulary.codes(texts), dtype=tl.int64).reshape(shape))
        value.stands_for = TEXT
        return value

    def add_model_node(
        self, operator: Operator, schema: Schema | None, inputs: list[Value | None],
        attributes: dict[str, Any], count: int, opset: int, origin: str, in_float32: bool,
    ) -> list[Value]:  # fmt: skip
        self.origin, self.in_float32 = origin, in_float32
        check_stand_ins(operator, inputs)
        return self._add(operator, schema, inputs, attributes, count, opset)

    def node(self, name: str, *inputs: Value | None, **attributes: Any) -> Value:
        """For expansions: an internal operator, or a standard one as the newest opset has it.

        An input that the operator takes as plain Python may be given as a keyword.
        """
        return self.nodes(name, 1, *inputs, **attributes)[0]

    def nodes(self, name: str, count: int, *inputs: Value | None, **attributes: Any) -> list[Value]:
        """Like `node`, for `count` outputs."""
        operator = newest(name)
        schema = schema_of(operator.domain, name, NEWEST_OPSET)
        return self._add(operator, schema, list(inputs), attributes, count, NEWEST_OPSET)

    def append(self, node: Node, *outputs: Value) -> list[Value]:
        """Add a node whose outputs are typed already."""
        node.origins, node.in_float32 = node.origins or (self.origin,), node.in_float32 or self.in_float32
        self.graph.nodes.append(node.producing(*outputs))
        return node.outputs

    def _add(
        self, operator: Operator, schema: Schema | None, inputs: list[Value | None],
        attributes: dict[str, Any], count: int, opset: int,
    ) -> list[Value]:  # fmt: skip
        node = Node(operator, inputs, attributes, (self.origin,))
        node.in_float32 = self.in_float32
        check_arguments(node, count, opset)
        bound = check_input_types(self, node, schema)
        if operator.is_expansion:
            result = operator.function(self, *node.inputs, **node.attributes)
            results = [result] if isinstance(result, Value) else list(result)
            if len(results) < count:
                raise ValueError(f"it gives {len(results)} outputs, not {count}")
            return results
        lower(node)
        identity = _identity_of(node, count)
        if identity in self._known:
            return self._known[identity][1]
        assign_dtypes(node, schema, bound, count)
        if operator.check:
            operator.check(node)
        infer_shapes(node, is_lenient=self.depth > 0)
        results = (
            simplified(self, node)
            or fold_constants(self, node)
            or trace_integers(self, node)
            or self.append(node, *node.outputs)
        )
        results = with_strings_marked(results, schema, bound)
        if identity:
            self._known[identity] = node, results  # the node keeps alive the tensors that are named by id
        return results
