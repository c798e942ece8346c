"""Decides which nodes stay in float32, and why."""

from __future__ import annotations

import copy
import enum
from collections.abc import Iterable, Iterator

from onnx import TensorProto

from onnx_frontend._graph.ir import Graph
from onnx_frontend._graph.schemas import NEWEST_OPSET, schema_of
from onnx_frontend._graph.usage import users_in
from onnx_frontend._half.flat_model import FlatModel
from onnx_frontend._half.limits import LARGEST, fits, peak_of
from onnx_frontend._half.outskirts import LOSSLESS, outskirts
from onnx_frontend._loading.options import check_fp32_ops, name_set
from onnx_frontend._loading.sensitivity import (
    MOVES,
    PRODUCTS,
    ROUNDINGS,
    SIZE_READERS,
    Need,
    Sensitivity,
    is_large_matrix,
)
from onnx_frontend._loading.wiring import WiredNode, closure
from onnx_frontend.passes.norm_forms import SUMS, Outlines

_ARITHMETIC = (
    "Add", "Sub", "Mul", "Div", "Neg", "Abs", "Sum", "Mean", "Min", "Max", "CumSum", "ReduceSum", "ReduceMax",
    "ReduceMin", "ReduceMean",
)  # fmt: skip
_LEADING_UP = (*MOVES, *_ARITHMETIC, "Exp", "Log", "Sqrt", "Clip")
_INTEGER_PRODUCTS = ("MatMulInteger", "ConvInteger")
_BIT_EXACT = ("QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear", "QLinearMatMul", "BitCast")
# Half would take these inputs, but has too few digits for a position.
_COORDINATES = {("Resize", 1), ("Upsample", 1), ("GridSample", 1), ("OneHot", 0), ("OneHot", 1)}


class Reason(enum.Enum):
    REQUESTED = "in fp32_ops"
    NORM = "norm region"
    SIZES = "shape, position or mask arithmetic"
    DEQUANTIZING = "scales an integer product"
    CONSTANT = "meets a constant that does not fit"
    NO_HALF_FORM = "has no half form"
    NO_GAIN = "not between products"
    PASSING = "passes float32 on"
    SAMPLES = "out of range on the samples"
    TOLERANCE = "loses too many digits on the samples"


class Precision:
    """It starts from what plainly cannot be half. `spare_digits` adds what is sensitive, or gains nothing."""

    def __init__(
        self, flat: FlatModel, types: dict[str, int], fp32_ops: Iterable[str] = (), keep_io_types: bool = True
    ) -> None:
        self.flat, self.types = flat, types
        self.wide: dict[WiredNode, Reason | Need] = {}
        interface = (*flat.model.graph.input, *flat.model.graph.output)
        self.half_interface = set() if keep_io_types else {each.name for each in interface}
        floats = {name: each for name, each in flat.constants.items() if self.is_float(name)}
        peaks = {name: peak_of(flat.reader.array(each)) for name, each in floats.items()}
        for node in flat.nodes:
            if node.kind == "ConstantOfShape" and node.proto.attribute and self.is_float(node.outputs[0]):
                peaks[node.outputs[0]] = peak_of(flat.reader.array(node.proto.attribute[0].t))
        self.unfit = {name: peak for name, peak in peaks.items() if not fits(peak)}
        self.weights = {name for name, each in floats.items() if sum(n > 1 for n in each.dims) > 1}
        self._activations = self._find_activations()
        self.keep(self._requested(fp32_ops), Reason.REQUESTED)
        self.keep(self._norms(), Reason.NORM)
        self._sensitivity = Sensitivity(flat, flat.reader, set(self.wide))
        self.exact = self._sensitivity.constants.union(*(node.inputs for node in self.wide))  # never rounded
        self.keep((node for node in flat.nodes if self._activations.isdisjoint(node.inputs)), Reason.SIZES)
        self.keep((x for x, need in self._sensitivity.nodes.items() if need is Need.INTEGERS), Need.INTEGERS)
        self.keep((node for node in flat.nodes if node.kind in _BIT_EXACT), Need.INTEGERS)
        self.exact.update(*(node.inputs for node in flat.nodes if node.kind in _BIT_EXACT))
        self.keep(self._dequantizing(), Reason.DEQUANTIZING)
        self.keep(self._meeting_unfit_constants(), Reason.CONSTANT)
        self.keep((node for node in flat.nodes if not self.has_half_form(node)), Reason.NO_HALF_FORM)

    def spare_digits(self) -> None:
        self.wide = self._sensitivity.nodes | self.wide
        for origin, need in self._sensitivity.origins.items():
            results = closure(origin.outputs, self._reckoned_from)
            readers = (node for name in results if self.is_float(name) for node in self.flat.consumers[name])
            self.keep((node for node in readers if node.kind not in PRODUCTS), need)
        self.keep(outskirts(self.flat, self.types, self.weights, self.half_interface), Reason.NO_GAIN)

    def keeping(self, nodes: Iterable[WiredNode] = (), weights: Iterable[str] = ()) -> Precision:
        """A copy that keeps these too, and rounds nothing on its way from one wide node to another."""
        other = copy.copy(self)
        other.wide, other.exact = dict(self.wide), self.exact.union(weights)
        other.keep(nodes, Reason.TOLERANCE)
        other.keep((node for name in weights for node in self.flat.consumers[name]), Reason.TOLERANCE)
        other._keep_passages()
        return other

    def is_float(self, name: str) -> bool:
        return self.types.get(name) == TensorProto.FLOAT

    def is_halved_weight(self, name: str) -> bool:
        """Whether it is stored in half even for a node that computes in float32."""
        is_weight = name in self.weights and is_large_matrix(self.flat.constants[name])
        return is_weight and name not in self.exact and name not in self.unfit

    def _are_typed(self, names: Iterable[str]) -> bool:
        return all(name in self.types for name in names if name)

    def keep(self, nodes: Iterable[WiredNode], reason: Reason | Need) -> None:
        for node in nodes:
            self.wide.setdefault(node, reason)

    def _reckoned_from(self, name: str) -> Iterator[str]:
        yield from self.flat.handed_to.get(name, ())
        for node in self.flat.consumers[name] if self.is_float(name) else ():
            yield from node.outputs if node.kind in (*MOVES, *_ARITHMETIC, "Clip", "Pow", "Resize") else ()

    def _keep_passages(self) -> None:
        flat = self.flat
        unrounded = {each.name for graph in flat.graphs for each in graph.input} - self.half_interface
        unrounded = set(filter(self.is_float, unrounded - flat.constants.keys())) | (
            self.weights & self.exact
        )
        passages = []
        for node in flat.nodes:
            if node not in self.wide and node.kind in LOSSLESS and not unrounded.isdisjoint(node.inputs):
                passages.append(node)
            elif node not in self.wide:
                continue
            unrounded.update(filter(self.is_float, node.outputs))
        wanted = {each.name for graph in flat.graphs for each in graph.output} - self.half_interface
        for node in reversed(passages):
            readers = (x for name in node.outputs for x in flat.consumers[name] if x.kind not in SIZE_READERS)
            if not wanted.isdisjoint(node.outputs) or any(map(self.wide.__contains__, readers)):
                self.wide[node] = Reason.PASSING

    def _requested(self, fp32_ops: Iterable[str]) -> list[WiredNode]:
        names = name_set(fp32_ops)
        operators = {name for name in names if schema_of("", name, NEWEST_OPSET)}
        check_fp32_ops(names, operators.union(*(self.flat.origin(node).aliases for node in self.flat.nodes)))
        return [node for node in self.flat.nodes if self.flat.origin(node).aliases & names]

    def _find_activations(self) -> set[str]:
        """What comes from a float input or a weight matrix. The rest is sizes, positions and masks."""
        found = {each.name for graph in self.flat.graphs for each in graph.input} - self.flat.constants.keys()
        found = set(filter(self.is_float, found)) | self.weights
        for node in self.flat.nodes:
            is_opaque = not node.kind or node.has_subgraph or not self._are_typed(node.inputs)
            if is_opaque or (node.kind not in ROUNDINGS and not found.isdisjoint(node.inputs)):
                found.update(filter(self.is_float, node.outputs))
        return found

    def _norms(self) -> Iterator[WiredNode]:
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

    def takes_half(self, node: WiredNode, index: int) -> bool:
        schema = schema_of("", node.kind, self.flat.opset)
        return (
            schema is not None
            and bool(schema.inputs)
            and "tensor(float16)" in schema.input(index).types
            and (node.kind, index) not in _COORDINATES
        )

    def has_half_form(self, node: WiredNode) -> bool:
        schema = schema_of("", node.kind, self.flat.opset)
        if not schema or node.has_subgraph or not self._are_typed(node.inputs + node.outputs):
            return False
        if any(x.name == "reduction" and x.s != b"none" for x in node.proto.attribute):
            return False  # a scatter would sum in half, and ONNX Runtime refuses to
        floats = [index for index, name in enumerate(node.inputs) if self.is_float(name)]
        halved = {schema.input(index).variable for index in floats if self.takes_half(node, index)}
        fixed = {schema.input(index).variable for index in floats if not self.takes_half(node, index)}
        made = {schema.output(i).variable for i, name in enumerate(node.outputs) if self.is_float(name)}
        return node.kind == "Cast" or (bool(halved) and made <= halved and halved.isdisjoint(fixed))

    def _with_their_arithmetic(self, nodes: Iterable[WiredNode]) -> set[WiredNode]:
        """The nodes, and the plain arithmetic that leads up to them."""
        found = set(nodes)
        pending = list(found)
        while pending:
            for source in map(self.flat.producers.get, filter(self.is_float, pending.pop().inputs)):
                if source and source not in found and source.kind in _LEADING_UP:
                    found.add(source)
                    pending.append(source)
        return found

    def _dequantizing(self) -> set[WiredNode]:
        """An integer product is far above half's range, and the scale that brings it back far below."""
        readers = self.flat.consumers
        products = (node for node in self.flat.nodes if node.kind in _INTEGER_PRODUCTS)
        casts = (user for node in products for user in readers[node.outputs[0]] if user.kind == "Cast")
        return self._with_their_arithmetic(user for cast in casts for user in readers[cast.outputs[0]])

    def _meeting_unfit_constants(self) -> list[WiredNode]:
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
