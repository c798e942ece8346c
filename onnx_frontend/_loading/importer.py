"""Walks a model's graphs, inlines its functions, and hands each node to a Builder."""

from __future__ import annotations

import warnings
from collections import ChainMap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from onnx import (
    AttributeProto,
    FunctionProto,
    GraphProto,
    ModelProto,
    NodeProto,
    SparseTensorProto,
    TensorProto,
)

import onnx_frontend.ops  # noqa: F401 (fills the table of operators)
import tensorlib as tl
from onnx_frontend._building.builder import Builder, Subgraph
from onnx_frontend._building.infer_dtypes import mend_output
from onnx_frontend._building.narrow_weights import narrowed_weight
from onnx_frontend._graph.element_types import DTYPES, FOUR_BIT
from onnx_frontend._graph.errors import (
    REFUSALS,
    ModelError,
    ModelWarning,
    abridged,
    as_text,
    printable,
    quoted,
)
from onnx_frontend._graph.interface import Declaration, declaration_of, inputs_to_feed
from onnx_frontend._graph.ir import Graph, Value, constant_value
from onnx_frontend._graph.limits import MAX_EXPANDED_NODES
from onnx_frontend._graph.operator import Operator
from onnx_frontend._graph.stand_ins import ML, Map, declared_stand_in
from onnx_frontend._loading.attributes import Attribute, Attributes, attributes_of
from onnx_frontend._loading.form import check_attributes, check_axis, check_counts, has_meaning
from onnx_frontend._loading.options import LoadOptions, check_fp32_ops
from onnx_frontend._loading.ordering import in_running_order, label_of, names_read
from onnx_frontend._loading.sensitivity import Sensitivity
from onnx_frontend._loading.survey import Survey, check_nesting, domain_of, opsets_of
from onnx_frontend._loading.tensors import TensorReader, strings_of
from onnx_frontend._loading.wiring import Wiring

# A loop's body is read again when its states' shapes change: at most three times, at two levels.
_MAX_READINGS = 9
_MAX_MESSAGE = 1000
# A wide node in a function is as much work as many: this many inputs, outputs and numbers count as one more.
_WIDTH_OF_A_NODE = 64
_FOREIGN_TYPES = set(TensorProto.DataType.values()) - {
    TensorProto.UNDEFINED,
    TensorProto.STRING,
    *DTYPES,
    *FOUR_BIT,
}


@dataclass
class _Scope:
    builder: Builder
    values: ChainMap[str, Value | None]
    opsets: Mapping[str, int]
    depth: int = 0
    # Inside a function: the call's attributes, and what its nodes inherit from it.
    arguments: Attributes = field(default_factory=dict)
    caller: str = ""
    in_float32: bool = False  # also inside the subgraphs of a node in fp32_ops

    def look_up(self, name: str, reader: str) -> Value | None:
        try:
            return self.values[name] if name else None
        except KeyError:
            raise ModelError(f"{reader} reads {quoted(name)}, which nothing produces") from None

    def deeper(self, **changes: Any) -> _Scope:
        check_nesting(self.depth + 1)
        return replace(self, depth=self.depth + 1, **changes)


def _width(node: NodeProto, attributes: Attributes) -> int:
    listed = sum(
        len(each.proto.ints or each.proto.floats or each.proto.strings) for each in attributes.values()
    )
    return len(node.input) + len(node.output) + len(node.attribute) + listed


def _resolved(node: NodeProto, attributes: Attributes) -> NodeProto:
    """The node with no attribute that refers to a function's."""
    copy = NodeProto(op_type=node.op_type, input=map(as_text, node.input), output=map(as_text, node.output))
    for name, each in attributes.items():
        copy.attribute.add().CopyFrom(each.proto)
        copy.attribute[-1].name = name
    return copy


def _encoded_constant(attributes: Attributes) -> TensorProto | None:
    """The value of a Constant node, if a Tensor alone would not say what it is."""
    match [(name, each.proto) for name, each in attributes.items()]:
        case [("value", proto)] if proto.t.data_type in (TensorProto.STRING, *FOUR_BIT):
            return proto.t
        case [("value_string", proto)]:
            return TensorProto(data_type=TensorProto.STRING, string_data=[proto.s])
        case [("value_strings", proto)]:
            return TensorProto(
                data_type=TensorProto.STRING, string_data=proto.strings, dims=[len(proto.strings)]
            )
    return None


class Importer:
    def __init__(self, model: ModelProto, reader: TensorReader, options: LoadOptions) -> None:
        self._model, self._reader, self._options = model, reader, options
        self._survey = Survey(model, options.registry._operators if options.registry else {})
        check_fp32_ops(options.fp32_ops, self._survey.names)
        # The survey sees neither ONNX's own function bodies nor how often a graph argument is used.
        self._nodes_left = _MAX_READINGS * self._survey.node_count + MAX_EXPANDED_NODES
        self._tensors: dict[int, tuple[object, tl.Tensor]] = {}
        self._exact: set[str] = set()  # the tables that `weights` leaves as they are

    def run(self) -> tuple[Graph, list[Declaration], list[Declaration]]:
        """The graph, and its inputs and outputs."""
        try:
            return self._main_graph(self._model.graph)
        except REFUSALS as error:
            raise ModelError(f"the graph is malformed: {printable(error, _MAX_MESSAGE)}") from error
        finally:
            self._tensors.clear()

    def _main_graph(self, proto: GraphProto) -> tuple[Graph, list[Declaration], list[Declaration]]:
        fed = inputs_to_feed(proto, self._options.overridden)
        inputs = [declaration_of(each.name, each.type) for each in fed]
        if len({each.name for each in inputs}) < len(inputs):
            raise ModelError("two inputs have the same name")
        outputs = [declaration_of(each.name, each.type, is_strict=False) for each in proto.output]
        if self._options.weights:
            self._exact = Sensitivity(Wiring(self._model), self._reader).constants
        builder = Builder([each.new_value() for each in inputs], self._options.optimize)
        scope = _Scope(builder, ChainMap(), opsets_of(self._model.opset_import))
        results = self._body(proto, [each.name for each in fed], builder.graph.inputs, scope)
        for declared, value in zip(outputs, results, strict=True):
            value = mend_output(builder, value, declared.dtype)
            builder.graph.outputs.append(value)
            declared.dtype, declared.is_sequence = value.dtype, value.is_sequence
            declared.stands_for = value.stands_for
            if isinstance(value.stands_for, Map):
                raise ModelError(f"the output {quoted(declared.name)} is a map, which only an input can be")
        for declared in (*inputs, *outputs):
            declared.vocabulary = builder.vocabulary
        if builder.mended:
            message = f"the model's types disagree, and were mended: {abridged(builder.mended, 3, '; ')}"
            warnings.warn(message, ModelWarning, stacklevel=6)  # at the line that makes the session
        return builder.graph, inputs, outputs

    def _tensor(self, proto: TensorProto | SparseTensorProto, scope: _Scope) -> tl.Tensor:
        """Read once, however often its function is called. Holding the proto keeps its id its own."""
        if id(proto) not in self._tensors:
            if isinstance(proto, TensorProto):
                tensor = self._reader.tensor(proto)
                scope.builder.folding.earn(tensor.nbytes)
            else:
                tensor = self._reader.sparse_tensor(proto)
            if not scope.depth:
                return tensor
            self._tensors[id(proto)] = proto, tensor
        return self._tensors[id(proto)][1]

    def _stored_value(self, proto: TensorProto, scope: _Scope) -> Value:
        if proto.data_type == TensorProto.STRING:
            self._charge(len(proto.string_data) // _WIDTH_OF_A_NODE if scope.depth else 0)
            value = scope.builder.strings(*strings_of(proto))
        else:
            value = constant_value(self._tensor(proto, scope))
        value.name, value.bits = as_text(proto.name), 4 if proto.data_type in FOUR_BIT else 0
        return value

    def _charge(self, nodes: int) -> None:
        self._nodes_left -= nodes
        if self._nodes_left < 0:
            raise ModelError(f"functions and subgraphs expand past the limit of {MAX_EXPANDED_NODES:,} nodes")

    def _body(
        self, proto: GraphProto, names: list[str], inputs: Sequence[Value], scope: _Scope
    ) -> list[Value]:
        if len(inputs) > len(names) or set(names[len(inputs) :]) - {each.name for each in proto.initializer}:
            raise ModelError(
                f"the subgraph {quoted(proto.name)} takes {len(names)} inputs, not {len(inputs)}"
            )
        fed = dict(zip(names, inputs, strict=False))
        self._charge(len(proto.initializer) if scope.depth else 0)
        # A leftover of a type that is not supported does no harm.
        unusable = {each.name for each in proto.initializer if each.data_type in _FOREIGN_TYPES}
        if unusable:
            unusable.difference_update(*map(names_read, proto.node), (each.name for each in proto.output))
        for tensor in proto.initializer:
            if tensor.name in scope.values.maps[0]:
                raise ModelError(f"two initializers are named {quoted(tensor.name)}")
            if tensor.name in unusable:
                continue
            value = self._stored_value(tensor, scope)
            dtype = None if tensor.name in self._exact else self._options.weights
            scope.values[tensor.name] = narrowed_weight(scope.builder, value, dtype)
        for sparse in proto.sparse_initializer:
            if (name := sparse.values.name) in scope.values.maps[0]:
                raise ModelError(f"two initializers are named {quoted(name)}")
            scope.values[name] = constant_value(self._tensor(sparse, scope), as_text(name))
        scope.values.update(fed)
        return self._nodes(proto.node, [each.name for each in proto.output], scope)

    def _nodes(self, nodes: Sequence[NodeProto], outputs: Sequence[str], scope: _Scope) -> list[Value]:
        self._charge(len(nodes))
        for node in in_running_order(nodes):
            label = label_of(node)
            try:
                results = self._node(node, label, scope)
            except (ModelError, MemoryError, *REFUSALS) as error:
                cause = printable(error, 2 * _MAX_MESSAGE)
                if isinstance(error, ModelError) and len(cause) > _MAX_MESSAGE:
                    cause = "..." + cause[-_MAX_MESSAGE:]  # deep in subgraphs, the cause comes last
                what = " needs too much memory" if isinstance(error, MemoryError) else ""
                raise ModelError(f"{printable(node.op_type)} node {quoted(label)}{what}: {cause}") from error
            for name, value in zip(node.output, results, strict=False):
                if name in scope.values.maps[0]:
                    raise ModelError(f"the value {quoted(name)} is produced twice")
                if name and value:
                    scope.values[name], value.name = value, value.name or as_text(name)
        found = [scope.look_up(name, "an output") for name in outputs]
        if any(value is None for value in found):
            raise ModelError("an output has no name")
        if packed := [value for value in found if value and value.bits]:
            raise ModelError(f"an output cannot take the 4-bit tensor {quoted(packed[0].name)}")
        return [value for value in found if value]

    def _node(self, node: NodeProto, label: str, scope: _Scope) -> Sequence[Value | None]:
        found, schema = self._survey.resolve(node, scope.opsets)
        inputs = [scope.look_up(name, "it") for name in node.input]
        attributes = attributes_of(node, scope, scope.arguments)
        if scope.caller:
            self._charge(_width(node, attributes) // _WIDTH_OF_A_NODE)
        if schema or (isinstance(found, Operator) and found.kind):
            attributes = {name: each for name, each in attributes.items() if has_meaning(node.op_type, name)}
        count = max((i + 1 for i, name in enumerate(node.output) if name), default=1)
        origin, opset = scope.caller or label, scope.opsets.get(domain_of(node), 1)
        in_float32 = scope.in_float32 or not self._options.fp32_ops.isdisjoint((label, node.op_type))
        if schema:
            check_counts(schema, inputs, len(node.output))
            check_attributes(schema, {name: each.proto for name, each in attributes.items()})
            # In a subgraph, what cannot work is no error yet: the branch may never be taken.
            if inputs and "axis" in attributes and not scope.builder.depth:
                check_axis(node.op_type, opset, inputs[0], attributes["axis"].proto.i)
        if isinstance(found, Operator):
            if found.kind == "Constant" and (stored := _encoded_constant(attributes)):
                return [self._stored_value(stored, scope)]
            own = replace(scope, in_float32=True) if in_float32 else scope
            values = {name: self._attribute(each, own, found) for name, each in attributes.items()}
            count = len(node.output) if schema and schema.has_variadic_outputs else count
            return scope.builder.add_model_node(
                found, schema, inputs, values, count, opset, origin, in_float32
            )
        if found is not None:
            function, defaults = found, list(found.attribute_proto)
        elif schema and schema.has_body and (body := schema.body(_resolved(node, attributes), inputs, opset)):
            function, defaults = body, schema.default_attributes()
        else:
            raise ModelError("tensorlib does not support this operator in this form")
        if len(inputs) > len(function.input) or count > len(function.output):
            raise ModelError(
                f"its function has {len(function.input)} inputs and {len(function.output)} outputs"
            )
        inner = scope.deeper(
            values=ChainMap(dict.fromkeys(function.input) | dict(zip(function.input, inputs, strict=False))),
            opsets={**scope.opsets, **opsets_of(function.opset_import)},
            caller=origin or as_text(node.op_type),
            in_float32=in_float32,
            arguments={each.name: Attribute(each, scope) for each in defaults} | attributes,
        )
        return self._inlined(function, node, inner)

    def _inlined(self, function: FunctionProto, call: NodeProto, scope: _Scope) -> list[Value | None]:
        wanted = [name for name, outer in zip(function.output, call.output, strict=False) if outer]
        results = iter(self._nodes(function.node, wanted, scope))
        return [next(results) if outer else None for outer in call.output]

    def _attribute(self, attribute: Attribute, scope: _Scope, operator: Operator) -> Any:
        proto = attribute.proto
        match proto.type:
            case AttributeProto.INT:
                return proto.i
            case AttributeProto.FLOAT:
                return proto.f
            case AttributeProto.INTS:
                return tuple(proto.ints)
            case AttributeProto.FLOATS:
                return tuple(proto.floats)
            case AttributeProto.STRING:
                return proto.s.decode(errors="replace")
            case AttributeProto.STRINGS:
                return tuple(each.decode(errors="replace") for each in proto.strings)
            case AttributeProto.TENSOR if proto.t.data_type == TensorProto.STRING and operator.domain == ML:
                return tuple(strings_of(proto.t)[0])
            case AttributeProto.TENSOR if proto.t.data_type not in FOUR_BIT:
                return constant_value(self._tensor(proto.t, scope)).constant
            case AttributeProto.SPARSE_TENSOR:
                return constant_value(self._tensor(proto.sparse_tensor, scope)).constant
            case AttributeProto.TYPE_PROTO if not declared_stand_in(proto.tp):
                return declaration_of(proto.name, proto.tp)
            case AttributeProto.GRAPH:
                return self._subgraph(proto.g, attribute.written_in, scope)
        raise ModelError(f"the attribute {quoted(proto.name)} is of a type that tensorlib does not support")

    def _subgraph(self, proto: GraphProto, home: _Scope, scope: _Scope) -> Subgraph:
        def read(builder: Builder, inputs: Sequence[Value]) -> list[Value]:
            inner = scope.deeper(
                builder=builder, values=home.values.new_child(), opsets=home.opsets, arguments=home.arguments
            )
            results = self._body(proto, [each.name for each in proto.input], inputs, inner)
            if encoded := next((value for value in results if value.stands_for), None):
                raise ModelError(f"a subgraph cannot give strings or maps, such as {encoded}")
            return results

        ends = (proto.input, proto.output)
        return Subgraph(
            read, *([declaration_of(x.name, x.type, is_strict=False) for x in end] for end in ends)
        )
