"""Decides which nodes stay in float32, and why."""

from __future__ import annotations

import enum
from collections.abc import Iterable, Iterator

from onnx import TensorProto

from onnx_frontend._graph.ir import Graph
from onnx_frontend._graph.schemas import NEWEST_OPSET, schema_of
from onnx_frontend._graph.usage import users_in
from onnx_frontend._half.flat_model import FlatModel, FlatNode
from onnx_frontend._half.limits import LARGEST, fits, peak_of
from onnx_frontend._loading.options import check_fp32_ops, name_set
from onnx_frontend._loading.protos import array_of
from onnx_frontend.passes.norm_forms import SUMS, Outlines

_FLOATS = (TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.BFLOAT16, TensorProto.DOUBLE)
MOVES = (
    "Cast", "CastLike", "Concat", "Expand", "Flatten", "Gather", "GatherElements", "GatherND", "Identity",
    "Pad", "Reshape", "ScatterElements", "ScatterND", "Slice", "Split", "Squeeze", "Tile", "Transpose",
    "Trilu", "Unsqueeze", "Where",
)  # fmt: skip
_ARITHMETIC = (
    "Add", "Sub", "Mul", "Div", "Neg", "Abs", "Sum", "Mean", "Min", "Max", "CumSum", "ReduceSum", "ReduceMax",
    "ReduceMin", "ReduceMean",
)  # fmt: skip
_ROUNDINGS = ("Floor", "Ceil", "Round")
_POSITIONING = (*_ROUNDINGS, "Range", "GridSample")
_LEADING_UP = (*MOVES, *_ARITHMETIC, "Exp", "Log", "Sqrt", "Clip")
_INTEGER_PRODUCTS = ("MatMulInteger", "ConvInteger")
_BIT_EXACT = ("QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear", "QLinearMatMul", "BitCast")
# Half would take these inputs, but has too few digits for a position.
_COORDINATES = {("Resize", 1), ("Upsample", 1), ("GridSample", 1), ("OneHot", 0), ("OneHot", 1)}


class Reason(enum.Enum):
    REQUESTED = "in fp32_ops"
    NORM = "norm region"
    SIZES = "shape, position or mask arithmetic"
    INTEGERS = "decides integers"
    DEQUANTIZING = "scales an integer product"
    CONSTANT = "meets a constant that does not fit"
    NO_HALF_FORM = "has no half form"
    SAMPLES = "out of range on the samples"


class Precision:
    """It starts from what the graph alone shows."""

    def __init__(self, flat: FlatModel, types: dict[str, int], fp32_ops: Iterable[str] = ()) -> None:
        self.flat, self.types = flat, types
        self.wide: dict[FlatNode, Reason] = {}
        self.wide_interface: set[str] = set()  # inputs and outputs that half cannot hold
        peaks = {
            name: peak_of(array_of(each)) for name, each in flat.constants.items() if self.is_float(name)
        }
        for node in flat.nodes:
            if node.kind == "ConstantOfShape" and node.proto.attribute and self.is_float(node.outputs[0]):
                peaks[node.outputs[0]] = peak_of(array_of(node.proto.attribute[0].t))
        self.unfit = {name: peak for name, peak in peaks.items() if not fits(peak)}
        self.weights = {
            name
            for name, each in flat.constants.items()
            if self.is_float(name) and sum(n > 1 for n in each.dims) > 1
        }
        self._activations = self._find_activations()
        self.keep(self._requested(fp32_ops), Reason.REQUESTED)
        self.keep(self._norms(), Reason.NORM)
        self.keep((node for node in flat.nodes if self._activations.isdisjoint(node.inputs)), Reason.SIZES)
        self.keep(self._deciding_integers(), Reason.INTEGERS)
        self.keep(self._dequantizing(), Reason.DEQUANTIZING)
        self.keep(self._meeting_unfit_constants(), Reason.CONSTANT)
        self.keep((node for node in flat.nodes if not self._has_half_form(node)), Reason.NO_HALF_FORM)

    def is_float(self, name: str) -> bool:
        return self.types.get(name) == TensorProto.FLOAT

    def _are_typed(self, names: Iterable[str]) -> bool:
        return all(name in self.types for name in names if name)

    def keep(self, nodes: Iterable[FlatNode], reason: Reason) -> None:
        for node in nodes:
            self.wide.setdefault(node, reason)

    def _requested(self, fp32_ops: Iterable[str]) -> list[FlatNode]:
        names = name_set(fp32_ops)
        operators = {name for name in names if schema_of("", name, NEWEST_OPSET)}
        check_fp32_ops(names, operators.union(*(node.aliases for node in self.flat.nodes)))
        return [node for node in self.flat.nodes if node.aliases & names]

    def _find_activations(self) -> set[str]:
        """What comes from a float input or a weight matrix. The rest is sizes, positions and masks."""
        found = {each.name for graph in self.flat.graphs for each in graph.input} - self.flat.constants.keys()
        found = set(filter(self.is_float, found)) | self.weights
        for node in self.flat.nodes:
            is_opaque = not node.kind or node.has_subgraph or not self._are_typed(node.inputs)
            if is_opaque or (node.kind not in _ROUNDINGS and not found.isdisjoint(node.inputs)):
                found.update(filter(self.is_float, node.outputs))
        return found

    def _norms(self) -> Iterator[FlatNode]:
        """With the scale and the shift that follow, so that each rounds once."""
        nodes = self.flat.as_ir(self._activations)
        passable = {x for x in nodes if x.kind in (*_LEADING_UP, *SUMS, "Pow", "Reciprocal", "Relu")}
        outlines = Outlines(passable, users_in(Graph([], [], list(nodes))))
        for core in nodes:
            if core.kind in (*SUMS, "ReduceMax") and (call := outlines.call_around(core)):
                yield from (nodes[x.producer] for x in (*call.inside, call.result) if x.producer)
                last = nodes[call.result.producer or core]
                for kind in ("Cast", "Mul", "Add"):
                    users = self.flat.consumers[last.outputs[0]]
                    if [(x.kind, len(self._activations.intersection(x.inputs))) for x in users] == [
                        (kind, 1)
                    ]:
                        yield (last := users[0])

    def takes_half(self, node: FlatNode, index: int) -> bool:
        schema = schema_of("", node.kind, self.flat.opset)
        return (
            schema is not None
            and bool(schema.inputs)
            and "tensor(float16)" in schema.input(index).types
            and (node.kind, index) not in _COORDINATES
        )

    def _has_half_form(self, node: FlatNode) -> bool:
        schema = schema_of("", node.kind, self.flat.opset)
        if not schema or node.has_subgraph or not self._are_typed(node.inputs + node.outputs):
            return False
        floats = [index for index, name in enumerate(node.inputs) if self.is_float(name)]
        halved = {schema.input(index).variable for index in floats if self.takes_half(node, index)}
        fixed = {schema.input(index).variable for index in floats if not self.takes_half(node, index)}
        made = {schema.output(i).variable for i, name in enumerate(node.outputs) if self.is_float(name)}
        return node.kind == "Cast" or (bool(halved) and made <= halved and halved.isdisjoint(fixed))

    def _with_their_arithmetic(self, nodes: Iterable[FlatNode]) -> set[FlatNode]:
        """The nodes, and the plain arithmetic that leads up to them."""
        found = set(nodes)
        pending = list(found)
        while pending:
            node = pending.pop()
            operands = (
                node.inputs[1:] if node.kind == "GridSample" else node.inputs
            )  # its grid, not its image
            for source in map(self.flat.producers.get, filter(self.is_float, operands)):
                if source and source not in found and source.kind in _LEADING_UP:
                    found.add(source)
                    pending.append(source)
        return found

    def _deciding_integers(self) -> set[FlatNode]:
        """Half counts only to 2048, and a slip of one unit here moves an index or changes a shape."""
        integers = {name for name, each in self.types.items() if each not in (*_FLOATS, TensorProto.BOOL)}
        deciding = (
            node
            for node in self.flat.nodes
            if node.kind in _POSITIONING or (node.kind == "Cast" and node.outputs[0] in integers)
        )
        return self._with_their_arithmetic(deciding) | {x for x in self.flat.nodes if x.kind in _BIT_EXACT}

    def _dequantizing(self) -> set[FlatNode]:
        """An integer product is far above half's range, and the scale that brings it back far below."""
        readers = self.flat.consumers
        products = (node for node in self.flat.nodes if node.kind in _INTEGER_PRODUCTS)
        casts = (user for node in products for user in readers[node.outputs[0]] if user.kind == "Cast")
        return self._with_their_arithmetic(user for cast in casts for user in readers[cast.outputs[0]])

    def _meeting_unfit_constants(self) -> list[FlatNode]:
        """A mask of -3e38 is followed up to its softmax, and an epsilon up to the node that needs it."""
        huge = {name for name, peak in self.unfit.items() if peak > LARGEST}
        tiny, found = self.unfit.keys() - huge, []
        guarded: set[str] = set()  # what an epsilon keeps from being zero
        for node in self.flat.nodes:
            if not any(name in huge or name in tiny or name in guarded for name in node.inputs):
                continue
            found.append(node)
            outputs = list(filter(self.is_float, node.outputs))
            enlarging = node.inputs[:1] if node.kind == "Div" else node.inputs
            if node.kind in MOVES + _ARITHMETIC and not huge.isdisjoint(enlarging):
                huge.update(outputs)
            if not tiny.isdisjoint(node.inputs):
                (tiny if node.kind in MOVES else guarded).update(outputs)
            elif node.kind in (*MOVES, "Sqrt") and not guarded.isdisjoint(node.inputs):
                guarded.update(outputs)
        return found
