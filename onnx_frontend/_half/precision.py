"""Decides which nodes stay in float32, and why."""

from __future__ import annotations

import enum
from collections.abc import Iterable

from onnx import TensorProto

from onnx_frontend._errors import quoted
from onnx_frontend._half.flat_model import FlatModel, FlatNode, array_of, has_subgraph
from onnx_frontend._half.limits import LARGEST, fits, peak_of
from onnx_frontend._half.norm_regions import norm_regions
from onnx_frontend._loading.schemas import schema_of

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
_BIT_EXACT = ("QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear", "QLinearMatMul", "BitCast")
# Half would take these inputs, but has too few digits for a position.
_COORDINATES = {("Resize", 1), ("Upsample", 1), ("GridSample", 1), ("OneHot", 0), ("OneHot", 1)}


class Reason(enum.Enum):
    REQUESTED = "in fp32_ops"
    NORM = "norm region"
    SIZES = "shape, position or mask arithmetic"
    INTEGERS = "decides integers"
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
        self.keep(norm_regions(flat, self._activations), Reason.NORM)
        self.keep((node for node in flat.nodes if self._activations.isdisjoint(node.inputs)), Reason.SIZES)
        self.keep(self._deciding_integers(), Reason.INTEGERS)
        self.keep(self._meeting_unfit_constants(), Reason.CONSTANT)
        self.keep((node for node in flat.nodes if not self._has_half_form(node)), Reason.NO_HALF_FORM)

    def is_float(self, name: str) -> bool:
        return self.types.get(name) == TensorProto.FLOAT

    def keep(self, nodes: Iterable[FlatNode], reason: Reason) -> None:
        for node in nodes:
            self.wide.setdefault(node, reason)

    def _requested(self, fp32_ops: Iterable[str]) -> list[FlatNode]:
        names = {fp32_ops} if isinstance(fp32_ops, str) else set(fp32_ops)
        known = {name for node in self.flat.nodes for name in (node.label, node.proto.op_type)}
        if unknown := [name for name in sorted(names - known) if not schema_of("", name, 1 << 30)]:
            raise ValueError(f"fp32_ops: no operator or node is named {', '.join(map(quoted, unknown))}")
        return [node for node in self.flat.nodes if node.label in names or node.proto.op_type in names]

    def _find_activations(self) -> set[str]:
        """What comes from a float input or a weight matrix. The rest is sizes, positions and masks."""
        found = {each.name for graph in self.flat.graphs for each in graph.input} - self.flat.constants.keys()
        found = set(filter(self.is_float, found)) | self.weights
        for node in self.flat.nodes:
            is_opaque = (
                not node.kind or has_subgraph(node) or any(x and x not in self.types for x in node.inputs)
            )
            if is_opaque or node.kind not in _ROUNDINGS and not found.isdisjoint(node.inputs):
                found.update(filter(self.is_float, node.outputs))
        return found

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
        if (
            not schema
            or has_subgraph(node)
            or any(x and x not in self.types for x in node.inputs + node.outputs)
        ):
            return False
        floats = [index for index, name in enumerate(node.inputs) if self.is_float(name)]
        halved = {schema.input(index).variable for index in floats if self.takes_half(node, index)}
        fixed = {schema.input(index).variable for index in floats if not self.takes_half(node, index)}
        made = {
            schema.output(index).variable for index, name in enumerate(node.outputs) if self.is_float(name)
        }
        return node.kind == "Cast" or bool(halved) and made <= halved and halved.isdisjoint(fixed)

    def _deciding_integers(self) -> set[FlatNode]:
        """Half counts only to 2048, and a slip of one unit here moves an index or changes a shape."""
        integers = set(self.types) - {
            x for x, each in self.types.items() if each in (*_FLOATS, TensorProto.BOOL)
        }
        pending = [
            node
            for node in self.flat.nodes
            if node.kind in (*_ROUNDINGS, "Range", "GridSample")
            or node.kind == "Cast"
            and node.outputs[0] in integers
        ]
        found = {*pending, *(node for node in self.flat.nodes if node.kind in _BIT_EXACT)}
        while pending:
            node = pending.pop()
            for name in node.inputs[node.kind == "GridSample" :]:
                source = self.flat.producers.get(name) if self.is_float(name) else None
                if (
                    source
                    and source not in found
                    and source.kind in (*MOVES, *_ARITHMETIC, "Exp", "Log", "Sqrt", "Clip")
                ):
                    found.add(source)
                    pending.append(source)
        return found

    def _meeting_unfit_constants(self) -> list[FlatNode]:
        """A mask of -3e38 is followed up to its softmax, and an epsilon up to the node that needs it."""
        huge = {name for name, peak in self.unfit.items() if peak > LARGEST}
        tiny, found = self.unfit.keys() - huge, []
        guarded: set[str] = set()  # what an epsilon keeps from being zero
        for node in self.flat.nodes:
            if any(name in huge or name in tiny or name in guarded for name in node.inputs):
                found.append(node)
                outputs = list(filter(self.is_float, node.outputs))
                if node.kind in MOVES + _ARITHMETIC and not huge.isdisjoint(
                    node.inputs[: 1 if node.kind == "Div" else None]
                ):
                    huge.update(outputs)
                if not tiny.isdisjoint(node.inputs):
                    (tiny if node.kind in MOVES else guarded).update(outputs)
                elif node.kind in (*MOVES, "Sqrt") and not guarded.isdisjoint(node.inputs):
                    guarded.update(outputs)
        return found
