"""Walks a model's graphs, inlines its functions, and hands each node to a Builder."""

from __future__ import annotations

import warnings
from collections import ChainMap
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from onnx import AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto, OperatorSetIdProto, helper

from onnx_frontend._builder import Builder, Subgraph
from onnx_frontend._element_types import FOUR_BIT
from onnx_frontend._errors import ModelError, ModelWarning, printable, quoted
from onnx_frontend._ir import Graph, Value, constant_value
from onnx_frontend._limits import MAX_EXPANDED_NODES, MAX_NESTING
from onnx_frontend._loading.interface import Declaration, declaration_of
from onnx_frontend._loading.ordering import in_running_order, subgraphs_of
from onnx_frontend._loading.schemas import Schema, schema_of
from onnx_frontend._loading.tensors import TensorReader
from onnx_frontend._operator import BUILT_IN, INTERNAL, Operator, OperatorTable, find_operator
from onnx_frontend._options import LoadOptions
from onnx_frontend.passes.infer_dtypes import mend_output
from onnx_frontend.passes.narrow_weights import narrowed_weight


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


def _opsets(imports: Iterable[OperatorSetIdProto]) -> dict[str, int]:
    return {_domain(entry.domain): entry.version for entry in imports}


@dataclass
class _Scope:
    builder: Builder
    values: ChainMap[str, Value | None]
    opsets: Mapping[str, int]
    depth: int = 0
    # Inside a function: the call's attributes, and what its nodes inherit from it.
    arguments: Mapping[str, AttributeProto] = field(default_factory=dict)
    caller: str = ""
    in_float32: bool = False

    def look_up(self, name: str, reader: str) -> Value | None:
        try:
            return self.values[name] if name else None
        except KeyError:
            raise ModelError(f"{reader} reads {quoted(name)}, which nothing produces") from None

    def deeper(self, **changes: Any) -> _Scope:
        if self.depth >= MAX_NESTING:
            raise ModelError(f"subgraphs and functions nest more than {MAX_NESTING} deep")
        return replace(self, depth=self.depth + 1, **changes)


class Importer:
    def __init__(self, model: ModelProto, reader: TensorReader, options: LoadOptions) -> None:
        self._model, self._reader, self._options = model, reader, options
        self._custom: OperatorTable = options.registry._operators if options.registry else {}
        self._functions = {(_domain(each.domain), each.name, each.overload): each for each in model.functions}
        self._function_sizes: dict[tuple[str, str, str], int | None] = {}
        self._unsupported: dict[str, None] = {}
        self._known_names: set[str] = set()

    def run(self) -> tuple[Graph, list[Declaration], list[Declaration]]:
        """The graph, and its inputs and outputs."""
        proto, opsets = self._model.graph, _opsets(self._model.opset_import)
        added = self._survey(proto.node, opsets, 0)[1]
        if self._unsupported:
            raise ModelError(f"unsupported operators: {', '.join(self._unsupported)}")
        if added > MAX_EXPANDED_NODES:
            raise ModelError(f"its functions expand to {added:,} nodes; the limit is {MAX_EXPANDED_NODES:,}")
        if (
            unknown := self._options.fp32_ops
            - self._known_names
            - {name for _, name in (*BUILT_IN, *self._custom)}
        ):
            raise ValueError(
                f"fp32_ops: no operator or node is named {', '.join(map(quoted, sorted(unknown)))}"
            )
        stored = {each.name for each in proto.initializer} | {
            each.values.name for each in proto.sparse_initializer
        }
        stored -= self._options.overridden
        inputs = [declaration_of(each.name, each.type) for each in proto.input if each.name not in stored]
        if len({each.name for each in inputs}) < len(inputs):
            raise ModelError("two inputs have the same name")
        outputs = [declaration_of(each.name, each.type, is_strict=False) for each in proto.output]
        builder = Builder([each.new_value() for each in inputs], self._options.optimize)
        scope = _Scope(builder, ChainMap(), opsets)
        results = self._body(proto, builder.graph.inputs, scope)
        for declared, value in zip(outputs, results, strict=True):
            builder.graph.outputs.append(value := mend_output(builder, value, declared.dtype))
            declared.dtype, declared.is_sequence = value.dtype, value.is_sequence
        if builder.mended:
            listed = "; ".join(builder.mended[:3]) + (
                f"; and {len(builder.mended) - 3} more" if len(builder.mended) > 3 else ""
            )
            warnings.warn(
                f"the model's types disagree, and were mended: {listed}", ModelWarning, stacklevel=4
            )
        return builder.graph, inputs, outputs

    def _resolve(
        self, node: NodeProto, opsets: Mapping[str, int]
    ) -> tuple[Operator | FunctionProto | None, Schema | None]:
        domain, name = _domain(node.domain), node.op_type
        opset = opsets.get(domain, 1 if domain else 0)
        if found := find_operator(self._custom, domain, name, opset) or self._functions.get(
            (domain, name, node.overload)
        ):
            return found, None
        schema = schema_of(domain, name, opset)
        operator = None if domain == INTERNAL else find_operator(BUILT_IN, domain, name, opset)
        # ONNX Runtime's own files use a few operators of the default domain that have no schema there.
        return operator, schema or (schema_of(domain, name, 1 << 30) if operator else None)

    def _survey(self, nodes: Sequence[NodeProto], opsets: Mapping[str, int], depth: int) -> tuple[int, int]:
        """Note what is unsupported. Returns the number of nodes, and how many more functions add."""
        if depth > MAX_NESTING:
            raise ModelError(f"subgraphs and functions nest more than {MAX_NESTING} deep")
        count, added = len(nodes), 0
        for node in nodes:
            self._known_names.update((node.name or max(node.output, default=""), node.op_type))
            found, schema = self._resolve(node, opsets)
            if isinstance(found, FunctionProto):
                key = _domain(found.domain), found.name, found.overload
                if key not in self._function_sizes:
                    self._function_sizes[key] = None
                    self._function_sizes[key] = sum(
                        self._survey(found.node, {**opsets, **_opsets(found.opset_import)}, depth + 1)
                    )
                if (size := self._function_sizes[key]) is None:
                    raise ModelError(f"the function {quoted(found.name)} calls itself")
                added += size
            elif found is None and not (schema and schema.has_body):
                domain = _domain(node.domain)
                name = (
                    f"{domain}.{node.op_type}"
                    if domain
                    else f"{node.op_type} (opset {opsets.get('', 'missing')})"
                )
                self._unsupported[printable(name)] = None
            for graph in subgraphs_of(node):
                inner = self._survey(graph.node, opsets, depth + 1)
                count, added = count + inner[0], added + inner[1]
        return count, added

    def _body(self, proto: GraphProto, inputs: Sequence[Value], scope: _Scope) -> list[Value]:
        names = [each.name for each in (proto.input if scope.depth else inputs)]
        if len(inputs) > len(names) or set(names[len(inputs) :]) - {each.name for each in proto.initializer}:
            raise ModelError(
                f"the subgraph {quoted(proto.name)} takes {len(names)} inputs, not {len(inputs)}"
            )
        fed = dict(zip(names, inputs, strict=False))
        for tensor in proto.initializer:
            if tensor.name in scope.values.maps[0]:
                raise ModelError(f"two initializers are named {quoted(tensor.name)}")
            value = constant_value(self._reader.tensor(tensor), tensor.name)
            value.bits = 4 if tensor.data_type in FOUR_BIT else 0
            scope.values[tensor.name] = narrowed_weight(scope.builder, value, self._options.weights)
        for sparse in proto.sparse_initializer:
            scope.values[sparse.values.name] = constant_value(
                self._reader.sparse_tensor(sparse), sparse.values.name
            )
        scope.values.update(fed)
        return self._nodes(proto.node, [each.name for each in proto.output], scope)

    def _nodes(self, nodes: Sequence[NodeProto], outputs: Sequence[str], scope: _Scope) -> list[Value]:
        for node in in_running_order(nodes):
            label = node.name or max(node.output, default="")
            try:
                results = self._node(node, label, scope)
            except (ModelError, ValueError, TypeError, LookupError, ArithmeticError, RuntimeError) as error:
                where = f"{printable(node.op_type)} node {quoted(label)}"
                raise ModelError(f"{where}: {printable(error, 2000)}") from error
            for name, value in zip(node.output, results, strict=False):
                if name in scope.values.maps[0]:
                    raise ModelError(f"the value {quoted(name)} is produced twice")
                if name and value:
                    scope.values[name], value.name = value, value.name or name
        found = [scope.look_up(name, "an output") for name in outputs]
        if any(value is None or value.bits for value in found):
            raise ModelError("an output has no name, or is 4-bit")
        return [value for value in found if value]

    def _node(self, node: NodeProto, label: str, scope: _Scope) -> Sequence[Value | None]:
        found, schema = self._resolve(node, scope.opsets)
        inputs = [scope.look_up(name, "it") for name in node.input]
        given = {
            each.name: scope.arguments.get(each.ref_attr_name) if each.ref_attr_name else each
            for each in node.attribute
        }
        attributes = {name: each for name, each in given.items() if each is not None}
        count = max((i + 1 for i, name in enumerate(node.output) if name), default=1)
        if schema:
            _check_form(schema, inputs, attributes, len(node.output))
        in_float32 = (
            scope.in_float32 or label in self._options.fp32_ops or node.op_type in self._options.fp32_ops
        )
        origin, opset = scope.caller or label, scope.opsets.get(_domain(node.domain), 1)
        if isinstance(found, Operator):
            values = {name: self._attribute(each, scope) for name, each in attributes.items()}
            count = len(node.output) if schema and len(schema.output_counts) > 99 else count
            return scope.builder.add_model_node(
                found, schema, inputs, values, count, opset, origin, in_float32
            )
        if found is None and schema and schema.has_body:
            call = helper.make_node(node.op_type, node.input, node.output)
            for name, each in attributes.items():
                call.attribute.add().CopyFrom(each)
                call.attribute[-1].name = name
            found, defaults = schema.body(call, inputs, opset), schema.default_attributes()
        elif found is not None:
            defaults = list(found.attribute_proto)
        if found is None:
            raise ModelError("tensorlib does not support this operator in this form")
        if len(inputs) > len(found.input) or count > len(found.output):
            raise ModelError(f"its function has {len(found.input)} inputs and {len(found.output)} outputs")
        inner = scope.deeper(
            values=ChainMap(dict.fromkeys(found.input) | dict(zip(found.input, inputs, strict=False))),
            opsets={**scope.opsets, **_opsets(found.opset_import)}, caller=origin, in_float32=in_float32,
            arguments={each.name: each for each in defaults} | attributes,
        )  # fmt: skip
        wanted = [name for name, outer in zip(found.output, node.output, strict=False) if outer]
        results = iter(self._nodes(found.node, wanted, inner))
        return [next(results) if outer else None for outer in node.output]

    def _attribute(self, proto: AttributeProto, scope: _Scope) -> Any:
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
            case AttributeProto.TENSOR if proto.t.data_type not in FOUR_BIT:
                return constant_value(self._reader.tensor(proto.t)).constant
            case AttributeProto.SPARSE_TENSOR:
                return constant_value(self._reader.sparse_tensor(proto.sparse_tensor)).constant
            case AttributeProto.TYPE_PROTO:
                return declaration_of(proto.name, proto.tp)
            case AttributeProto.GRAPH:

                def read(builder: Builder, inputs: Sequence[Value]) -> list[Value]:
                    return self._body(
                        proto.g, inputs, scope.deeper(builder=builder, values=scope.values.new_child())
                    )

                return Subgraph(
                    read, [declaration_of(each.name, each.type, is_strict=False) for each in proto.g.output]
                )
        raise ModelError(f"the attribute {quoted(proto.name)} is of a type that tensorlib does not support")


def _check_form(
    schema: Schema, inputs: Sequence[Value | None], attributes: Mapping[str, AttributeProto], outputs: int
) -> None:
    if len(inputs) not in schema.input_counts or outputs not in schema.output_counts:
        raise ModelError(f"it cannot have {len(inputs)} inputs and {outputs} outputs")
    for index, value in enumerate(inputs):
        if value is None and schema.input(index).is_required:
            raise ModelError(f"its input {schema.input(index).name} is missing")
    for name, attribute in attributes.items():
        if schema.attribute_types.get(name) != attribute.type:
            raise ModelError(f"the attribute {quoted(name)} is unknown at this opset, or of the wrong type")
    if missing := schema.required_attributes - attributes.keys():
        raise ModelError(f"the attribute {min(missing)} is missing")
