"""Copies a model into the form that is easiest to rewrite.

Its nodes are sorted, its functions inlined, its float Constants are initializers, and no two values or nodes
share a name, even across subgraphs.
"""

from __future__ import annotations

import math
from collections import ChainMap
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from onnx import AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto, TensorProto, numpy_helper

from onnx_frontend._graph.errors import ModelError, printable, quoted
from onnx_frontend._graph.limits import MAX_EXPANDED_NODES
from onnx_frontend._graph.schemas import schema_of
from onnx_frontend._loading.attributes import Attribute, Attributes, attributes_of
from onnx_frontend._loading.form import check_counts
from onnx_frontend._loading.held_weights import HeldWeights
from onnx_frontend._loading.ordering import in_running_order, label_of
from onnx_frontend._loading.protos import copy_fields, nodes_in
from onnx_frontend._loading.sensitivity import MIN_WEIGHT
from onnx_frontend._loading.survey import check_nesting, domain_of, function_key, functions_of, opsets_of


class Names:
    """Hands out each name once."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._uses = dict.fromkeys(taken, 1)

    def fresh(self, wanted: str) -> str:
        name = wanted
        while name in self._uses:
            self._uses[wanted] += 1
            name = f"{wanted}_{self._uses[wanted]}"
        self._uses[name] = 1
        return name


class Origin(NamedTuple):
    """Where a node stood in the original."""

    label: str  # as `fp32_ops` names it: in a function, that is the call's name
    aliases: frozenset[str]  # all that it answers to: its name and operator, and those of the calls around it


@dataclass(frozen=True)
class _Scope:
    values: ChainMap[str, str]
    opset: int
    depth: int = 0
    # Inside a function: the outermost call's name, those of all calls and functions, and the attributes.
    caller: str = ""
    aliases: frozenset[str] = frozenset()
    arguments: Attributes = field(default_factory=dict)

    def read(self, name: str) -> str:
        if name and name not in self.values:
            raise ModelError(f"the model reads {quoted(name)}, which nothing produces")
        return name and self.values[name]

    def qualified(self, name: str) -> str:
        return f"{self.caller}/{name}" if self.caller else name

    def deeper(self, **changes: Any) -> _Scope:
        check_nesting(self.depth + 1)
        return replace(self, depth=self.depth + 1, **changes)


def _float_constant(node: NodeProto, attributes: Attributes) -> TensorProto | None:
    if node.op_type != "Constant" or domain_of(node) or len(node.output) != 1:
        return None
    for name, (proto, _) in attributes.items():
        if name == "value" and proto.t.data_type == TensorProto.FLOAT:
            return proto.t
        if name in ("value_float", "value_floats"):
            numbers = proto.f if name == "value_float" else proto.floats
            return numpy_helper.from_array(np.array(numbers, np.float32))
    return None


class _Flattener:
    def __init__(self, source: ModelProto, model: ModelProto, weights: HeldWeights) -> None:
        self._model, self._functions, self._weights = model, functions_of(source), weights
        root = source.graph
        # The main graph keeps its names, whatever a subgraph before them uses.
        own = [each.name for each in root.input] + [each.name for each in root.initializer]
        own += [each.values.name for each in root.sparse_initializer]
        self._values = Names([*own, *(name for node in root.node for name in node.output)])
        self._node_names = Names()
        self._node_count = 0  # of those that come from functions
        self.opset = opsets_of(model.opset_import).get("", 0)
        self.origins: dict[str, Origin] = {}

    def _define(self, name: str, scope: _Scope) -> str:
        if name and name not in scope.values.maps[0]:
            scope.values[name] = self._values.fresh(scope.qualified(name)) if scope.depth else name
        return name and scope.values[name]

    def _light(self, tensor: TensorProto) -> TensorProto:
        is_heavy = tensor.data_type == TensorProto.FLOAT and math.prod(tensor.dims) >= MIN_WEIGHT
        return self._weights.held(tensor) if is_heavy and not tensor.external_data else tensor

    def graph(self, source: GraphProto, target: GraphProto, scope: _Scope) -> None:
        copy_fields(source, target, ("node", "initializer", "value_info", "quantization_annotation"))
        target.initializer.extend(map(self._light, source.initializer))
        named: list[Any] = [*target.input, *target.initializer]
        for each in named + [sparse.values for sparse in target.sparse_initializer]:
            each.name = self._define(each.name, scope)
        self._nodes(source.node, target, scope)
        for declared in target.output:
            declared.name = scope.read(declared.name)
        for declared in source.value_info:
            if declared.name in scope.values.maps[0]:
                target.value_info.add(name=scope.read(declared.name)).type.CopyFrom(declared.type)

    def _nodes(self, nodes: Sequence[NodeProto], target: GraphProto, scope: _Scope) -> None:
        self._node_count += len(nodes) + 1 if scope.caller else 0
        if self._node_count > MAX_EXPANDED_NODES:
            raise ModelError(f"its functions expand to more than {MAX_EXPANDED_NODES:,} nodes")
        for node in in_running_order(nodes):
            attributes = attributes_of(node, scope, scope.arguments)
            if function := self._functions.get(function_key(node)):
                self._inline(node, function, attributes, target, scope)
            elif tensor := _float_constant(node, attributes):
                target.initializer.append(self._light(tensor))
                target.initializer[-1].name = self._define(node.output[0], scope)
            else:
                self._copy_node(node, attributes, target, scope)

    def _check_node(self, node: NodeProto, scope: _Scope) -> None:
        schema, inlined = (schema_of(domain_of(node), node.op_type, x) for x in (scope.opset, self.opset))
        if schema is None:
            return
        try:
            check_counts(schema, [name or None for name in node.input], len(node.output))
            if inlined is None or inlined.since != schema.since:
                raise ModelError(f"its function has opset {scope.opset}, and the model opset {self.opset}")
        except ModelError as error:
            raise ModelError(f"{printable(node.op_type)} node {quoted(label_of(node))}: {error}") from None

    def _copy_node(self, node: NodeProto, attributes: Attributes, target: GraphProto, scope: _Scope) -> None:
        self._check_node(node, scope)
        copy = self._add_node(target, label_of(node), node.op_type, scope)
        copy_fields(node, copy, ("name", "input", "output", "attribute"))
        copy.input.extend(map(scope.read, node.input))
        for name, (proto, home) in attributes.items():
            attribute = copy.attribute.add(name=name)
            copy_fields(proto, attribute, ("name", "g"))
            if proto.type == AttributeProto.GRAPH:
                inner = scope.deeper(
                    values=home.values.new_child(), opset=home.opset, arguments=home.arguments
                )
                self.graph(proto.g, attribute.g, inner)
        copy.output.extend(self._define(name, scope) for name in node.output)

    def _add_node(self, target: GraphProto, label: str, op_type: str, scope: _Scope) -> NodeProto:
        name = self._node_names.fresh(scope.qualified(label))
        self.origins[name] = Origin(scope.caller or label, scope.aliases | {label, op_type})
        return target.node.add(name=name, op_type=op_type)

    def _inline(
        self, call: NodeProto, function: FunctionProto, attributes: dict[str, Attribute], target: GraphProto,
        scope: _Scope,
    ) -> None:  # fmt: skip
        imported = opsets_of(self._model.opset_import)
        self._model.opset_import.extend(x for x in function.opset_import if domain_of(x) not in imported)
        own_opset = opsets_of(function.opset_import).get("", scope.opset)
        self.opset = self.opset or own_opset
        values = dict.fromkeys(function.input, "")
        values.update(zip(function.input, map(scope.read, call.input), strict=False))
        pairs = zip(function.output, call.output, strict=False)
        results = [(name, self._define(outer, scope)) for name, outer in pairs if outer]
        for name, outer in results:
            values.setdefault(name, outer)
        inner = scope.deeper(
            values=ChainMap(values),
            opset=own_opset,
            caller=scope.caller or label_of(call) or call.op_type,
            aliases=scope.aliases | {label_of(call), call.op_type},
            arguments={each.name: Attribute(each, scope) for each in function.attribute_proto} | attributes,
        )
        self._nodes(function.node, target, inner)
        for name, outer in results:
            if values[name] != outer:  # the function returns an input, or one value twice
                identity = self._add_node(target, name, "Identity", inner)
                identity.input.append(values[name])
                identity.output.append(outer)


def flattened(weights: HeldWeights) -> tuple[ModelProto, dict[str, Origin]]:
    """The copy, and the origin of each of its nodes, by name."""
    source, model = weights.model, ModelProto()
    try:
        copy_fields(source, model, ("graph", "functions", "training_info"))
        model.ir_version = max(model.ir_version, 4)  # before that, every initializer had to be an input
        flattener = _Flattener(source, model, weights)
        flattener.graph(source.graph, model.graph, _Scope(ChainMap(), flattener.opset))
        # Engines do without these imports, but ONNX's checker does not.
        used = {domain_of(node) for node in nodes_in(model.graph)}
        for domain in sorted(used - {"", *opsets_of(model.opset_import)}):
            model.opset_import.add(domain=domain, version=1)
    except UnicodeDecodeError as error:  # protobuf reads such text, but does not write it
        raise ModelError(f"the model cannot be rewritten: {quoted(error.object)} is not UTF-8") from error
    return model, flattener.origins
