"""A private copy of a model in the form that is easiest to rewrite.

Its nodes are sorted, its functions inlined, its float Constants are initializers, its external data is
loaded, and no two values or nodes share a name, even across subgraphs.
"""

from __future__ import annotations

from collections import ChainMap, defaultdict
from collections.abc import Iterable, Iterator, Mapping, MutableMapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from google.protobuf.message import Message
from numpy.typing import NDArray
from onnx import AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto, TensorProto, numpy_helper

from onnx_frontend._errors import ModelError, quoted
from onnx_frontend._limits import MAX_EXPANDED_NODES, MAX_NESTING
from onnx_frontend._loading.files import ModelSource, read_model
from onnx_frontend._loading.ordering import in_running_order, subgraphs_of
from onnx_frontend._loading.tensors import TensorReader
from onnx_frontend._protos import embed_external_data, graphs_in, nodes_in, stored_size


def copy_fields(source: Message, target: Any, without: Iterable[str]) -> None:
    for descriptor, value in source.ListFields():
        if descriptor.name in without:
            continue
        if isinstance(value, Message):
            getattr(target, descriptor.name).CopyFrom(value)
        elif isinstance(value, (str, bytes, int, float)):
            setattr(target, descriptor.name, value)
        else:
            getattr(target, descriptor.name).extend(value)


def array_of(tensor: TensorProto) -> NDArray[Any]:
    return TensorReader(None).tensor(tensor).numpy()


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


@dataclass(eq=False)
class FlatNode:
    proto: NodeProto
    label: str  # as `fp32_ops` names it in the original: in a function, that is the call's name
    kind: str  # the operator, if it is of the default domain
    inputs: list[str]
    outputs: list[str]


@dataclass(frozen=True)
class _Scope:
    values: ChainMap[str, str]
    depth: int = 0
    caller: str = ""
    arguments: Mapping[str, AttributeProto] = field(default_factory=dict)

    def read(self, name: str) -> str:
        if name and name not in self.values:
            raise ModelError(f"the model reads {quoted(name)}, which nothing produces")
        return name and self.values[name]

    def deeper(self, **changes: Any) -> _Scope:
        if self.depth >= MAX_NESTING:
            raise ModelError(f"subgraphs and functions nest more than {MAX_NESTING} deep")
        return replace(self, depth=self.depth + 1, **changes)


def _float_constant(node: NodeProto, attributes: Mapping[str, AttributeProto]) -> TensorProto | None:
    if node.op_type != "Constant" or node.domain not in ("", "ai.onnx") or len(node.output) != 1:
        return None
    if "value" in attributes and attributes["value"].t.data_type == TensorProto.FLOAT:
        return attributes["value"].t
    if "value_float" in attributes:
        return numpy_helper.from_array(np.array(attributes["value_float"].f, np.float32))
    if "value_floats" in attributes:
        return numpy_helper.from_array(np.array(attributes["value_floats"].floats, np.float32))
    return None


class _Flattener:
    def __init__(self, source: ModelProto, model: ModelProto) -> None:
        self._model = model
        self._functions = {(each.domain, each.name, each.overload): each for each in source.functions}
        root = source.graph
        # The main graph keeps its names, whatever a subgraph before them uses.
        own = [each.name for each in (*root.input, *root.initializer)]  # type: ignore[attr-defined]
        own += [each.values.name for each in root.sparse_initializer]
        self._values = Names([*own, *(name for node in root.node for name in node.output)])
        self._node_names = Names()
        self._inlined = 0
        self.labels: dict[str, str] = {}

    def _define(self, name: str, scope: _Scope) -> str:
        if name and name not in scope.values.maps[0]:
            wanted = f"{scope.caller}/{name}" if scope.caller else name
            scope.values[name] = self._values.fresh(wanted) if scope.depth else name
        return name and scope.values[name]

    def graph(self, source: GraphProto, target: GraphProto, scope: _Scope) -> None:
        copy_fields(source, target, ("node", "value_info", "quantization_annotation"))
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
        for node in in_running_order(nodes):
            given = {
                each.name: scope.arguments.get(each.ref_attr_name) if each.ref_attr_name else each
                for each in node.attribute
            }
            attributes = {name: each for name, each in given.items() if each is not None}
            label = node.name or max(node.output, default="")
            if function := self._functions.get((node.domain, node.op_type, node.overload)):
                self._inline(node, function, attributes, target, scope)
            elif tensor := _float_constant(node, attributes):
                target.initializer.add().CopyFrom(tensor)
                target.initializer[-1].name = self._define(node.output[0], scope)
            else:
                copy = self._add_node(target, label, scope)
                copy_fields(node, copy, ("name", "input", "output", "attribute"))
                copy.input.extend(map(scope.read, node.input))
                for name, each in attributes.items():
                    copy_fields(each, attribute := copy.attribute.add(name=name), ("name", "g"))
                    if each.type == AttributeProto.GRAPH:
                        self.graph(each.g, attribute.g, scope.deeper(values=scope.values.new_child()))
                copy.output.extend(self._define(name, scope) for name in node.output)

    def _add_node(self, target: GraphProto, label: str, scope: _Scope) -> NodeProto:
        name = self._node_names.fresh(f"{scope.caller}/{label}" if scope.caller else label)
        self.labels[name] = scope.caller or label
        return target.node.add(name=name)

    def _inline(
        self, call: NodeProto, function: FunctionProto, attributes: dict[str, AttributeProto],
        target: GraphProto, scope: _Scope,
    ) -> None:  # fmt: skip
        self._inlined += len(function.node) + 1
        if self._inlined > MAX_EXPANDED_NODES:
            raise ModelError(f"its functions expand to more than {MAX_EXPANDED_NODES:,} nodes")
        imported = {each.domain for each in self._model.opset_import}
        self._model.opset_import.extend(each for each in function.opset_import if each.domain not in imported)
        values = dict.fromkeys(function.input, "") | dict(
            zip(function.input, map(scope.read, call.input), strict=False)
        )
        results = [
            (a, self._define(b, scope)) for a, b in zip(function.output, call.output, strict=False) if b
        ]
        for name, outer in results:
            values.setdefault(name, outer)
        inner = scope.deeper(
            values=ChainMap(values), caller=scope.caller or call.name or max(call.output, default=""),
            arguments={each.name: each for each in function.attribute_proto} | attributes,
        )  # fmt: skip
        self._nodes(function.node, target, inner)
        for name, outer in results:
            if values[name] != outer:  # the function returns an input, or one value twice
                self._add_node(target, name, inner).MergeFrom(
                    NodeProto(op_type="Identity", input=[values[name]], output=[outer])
                )


class FlatModel:
    def __init__(self, source: ModelSource) -> None:
        original, file = read_model(source)
        self.model = model = ModelProto()
        copy_fields(original, model, ("graph", "functions", "training_info"))
        model.ir_version = max(model.ir_version, 4)  # before that, every initializer had to be an input
        flattener = _Flattener(original, model)
        flattener.graph(original.graph, model.graph, _Scope(ChainMap()))
        del original
        reader = TensorReader(file)
        embed_external_data(model, lambda tensor: bytes(reader.external_bytes(tensor, stored_size(tensor))))
        self.files = [file, *reader.files()] if file else []
        self.opset = max(
            (each.version for each in model.opset_import if each.domain in ("", "ai.onnx")), default=0
        )
        self.graphs = graphs_in(model.graph)
        self.constants = {each.name: each for graph in self.graphs for each in graph.initializer}
        self.nodes = [
            FlatNode(
                node, flattener.labels[node.name], node.op_type if node.domain in ("", "ai.onnx") else "",
                list(node.input), list(node.output),
            )
            for node in nodes_in(model.graph)
        ]  # fmt: skip
        self.producers = {name: node for node in self.nodes for name in node.outputs if name}
        self.consumers: MutableMapping[str, list[FlatNode]] = defaultdict(list)
        for node in self.nodes:
            for name in filter(None, node.inputs):
                self.consumers[name].append(node)

    def value_names(self) -> Iterator[str]:
        yield from (*self.constants, *self.producers)
        for graph in self.graphs:
            yield from (each.name for each in graph.input)
            yield from (each.values.name for each in graph.sparse_initializer)


def has_subgraph(node: FlatNode) -> bool:
    return any(subgraphs_of(node.proto))
