"""Writes the half model: each value is made in one dtype, with one Cast beside it if the other is needed."""

from __future__ import annotations

from collections import defaultdict

from onnx import AttributeProto, GraphProto, ModelProto, TensorProto, helper

from onnx_frontend._graph.errors import ModelError
from onnx_frontend._half.flattening import Names
from onnx_frontend._half.precision import Precision
from onnx_frontend._loading.protos import copy_fields
from onnx_frontend._loading.wiring import WiredNode

HALF, FLOAT = int(TensorProto.FLOAT16), int(TensorProto.FLOAT)
_FIRST_OPSET = 6  # before it, Cast names its type in text
_SUFFIXES = {HALF: "float16", FLOAT: "float32"}


class _Rewriter:
    def __init__(self, precision: Precision) -> None:
        self._precision, self._flat = precision, precision.flat
        self._nodes = {node.proto.name: node for node in self._flat.nodes}
        self._node_names = Names(self._nodes)
        self._made: dict[str, int] = {}
        self._needed: dict[str, set[int]] = defaultdict(set)
        self._reads: dict[WiredNode, list[int | None]] = {}
        self._names: dict[tuple[str, int | None], str] = {}
        self._outputs: dict[str, int] = {}
        self._type_interface()
        for node in self._flat.nodes:
            self._type_node(node)
        self._made |= {x: self._stored_type(x) for x in self._flat.constants if precision.is_float(x)}
        self._name_values({each.name for each in self._flat.model.graph.input})

    def _type_interface(self) -> None:
        root, is_float = self._flat.model.graph, self._precision.is_float
        # Subgraphs keep their interface, so what a loop carries is never rounded between iterations.
        for graph in self._flat.graphs:
            fed = [each.name for each in graph.input if each.name not in self._flat.constants]
            self._made |= dict.fromkeys(filter(is_float, fed), FLOAT)
        halved = self._precision.half_interface
        self._made |= {x.name: HALF for x in root.input if x.name in self._made and x.name in halved}
        self._outputs = {x.name: HALF if x.name in halved else FLOAT for x in root.output if is_float(x.name)}
        for graph in self._flat.graphs[1:]:
            for declared in graph.output:
                if is_float(declared.name):
                    self._needed[declared.name].add(FLOAT)
        for name, dtype in self._outputs.items():
            self._needed[name].add(dtype)

    def _type_node(self, node: WiredNode) -> None:
        precision = self._precision
        outputs = list(filter(precision.is_float, node.outputs))
        # A comparison or a Shape reads whichever form there is.
        is_half = node not in precision.wide and (bool(outputs) or HALF in map(self._made.get, node.inputs))
        if node.kind in ("Shape", "Size") and node.inputs[0] in self._made:
            is_half = self._made[node.inputs[0]] == HALF
        self._reads[node] = [None] * len(node.inputs)
        for index, name in enumerate(node.inputs):
            if precision.is_float(name):
                self._reads[node][index] = dtype = (
                    HALF if is_half and precision.takes_half(node, index) else FLOAT
                )
                self._needed[name].add(dtype)
        self._made.update(dict.fromkeys(outputs, HALF if is_half else FLOAT))

    def _stored_type(self, name: str) -> int:
        precision = self._precision
        if name in precision.unfit or self._outputs.get(name) == FLOAT:
            return FLOAT
        return HALF if FLOAT not in self._needed[name] or precision.is_halved_weight(name) else FLOAT

    def _name_values(self, inputs: set[str]) -> None:
        """A value's own name goes to the form that the model's interface has, or else to the one made."""
        names = Names(self._flat.value_names())
        for name, made in self._made.items():
            if name in inputs and name in self._outputs:
                self._outputs[name] = made
            for dtype in {made, *self._needed[name]}:
                is_own = dtype == self._outputs.get(name, made)
                self._names[name, dtype] = name if is_own else names.fresh(f"{name}_{_SUFFIXES[dtype]}")

    def _name(self, name: str, dtype: int | None) -> str:
        return self._names.get((name, dtype), name)

    def _add_casts(self, names: list[str], target: GraphProto) -> None:
        for name in filter(self._made.__contains__, dict.fromkeys(names)):
            for dtype in self._needed[name] - {self._made[name]}:
                source, result = self._name(name, self._made[name]), self._name(name, dtype)
                label = self._node_names.fresh(f"{name}_to_{_SUFFIXES[dtype]}")
                target.node.append(helper.make_node("Cast", [source], [result], label, to=dtype))

    def _add_constant(self, tensor: TensorProto, target: GraphProto) -> None:
        made, copy = self._made.get(tensor.name), target.initializer.add()
        copy.CopyFrom(self._flat.reader.held(tensor, HALF) if made == HALF else tensor)
        copy.name = self._name(tensor.name, made)

    def _add_node(self, node: WiredNode, target: GraphProto) -> None:
        copy = target.node.add()
        copy_fields(node.proto, copy, ("input", "output", "attribute"))
        copy.input.extend(map(self._name, node.inputs, self._reads[node]))
        copy.output.extend(self._name(name, self._made.get(name)) for name in node.outputs)
        for attribute in node.proto.attribute:
            copy_fields(attribute, rewritten := copy.attribute.add(), ("g",))
            if attribute.type == AttributeProto.GRAPH:
                self.graph(attribute.g, rewritten.g, is_root=False)
            elif node.kind == "Cast" and attribute.name == "to" and self._made.get(node.outputs[0]) == HALF:
                rewritten.i = HALF
        self._add_casts(node.outputs, target)

    def graph(self, source: GraphProto, target: GraphProto, is_root: bool) -> None:
        copy_fields(source, target, ("node", "initializer", "value_info"))
        for tensor in source.initializer:
            self._add_constant(tensor, target)
        self._add_casts([*(x.name for x in source.input), *(x.name for x in source.initializer)], target)
        for proto in source.node:
            self._add_node(self._nodes[proto.name], target)
        for declared in target.input:
            if dtype := self._made.get(declared.name):
                declared.name, declared.type.tensor_type.elem_type = self._name(declared.name, dtype), dtype
        for declared in target.output:
            if declared.name in self._made:
                dtype = self._outputs[declared.name] if is_root else FLOAT
                declared.name, declared.type.tensor_type.elem_type = self._name(declared.name, dtype), dtype


def rewritten(precision: Precision) -> ModelProto:
    """Its large weights are held by the flat model's reader."""
    source, model = precision.flat.model, ModelProto()
    if 0 < precision.flat.opset < _FIRST_OPSET:
        raise ModelError(
            f"the model has opset {precision.flat.opset}, and conversion needs {_FIRST_OPSET} or later: "
            "see onnx.version_converter"
        )
    copy_fields(source, model, ("graph",))
    if not precision.flat.opset:  # the Casts need one
        model.opset_import.add(domain="", version=9)
    _Rewriter(precision).graph(source.graph, model.graph, is_root=True)
    return model
