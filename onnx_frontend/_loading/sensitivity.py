"""Finds, with no samples, the nodes and constants whose rounding to half would be magnified.

Most operators keep a relative error relative. A few answer to the absolute one: an angle, an index, a choice,
a state. Their need for digits is followed backwards, up to the learned layers, whose results are approximate
anyway. Conversion and `weights="float16"` both go by it.
"""

from __future__ import annotations

import enum
import math
from collections.abc import Container, Iterator

import numpy as np
from onnx import TensorProto

from onnx_frontend._loading.tensors import TensorReader
from onnx_frontend._loading.wiring import WiredNode, Wiring, closure

MOVES = (
    "Cast", "CastLike", "Concat", "Expand", "Flatten", "Gather", "GatherElements", "GatherND", "Identity",
    "Pad", "Reshape", "ScatterElements", "ScatterND", "Slice", "Split", "Squeeze", "Tile", "Transpose",
    "Trilu", "Unsqueeze", "Where",
)  # fmt: skip
ROUNDINGS = ("Floor", "Ceil", "Round")
SIZE_READERS = ("Shape", "Size", "EyeLike", "RandomNormalLike", "RandomUniformLike")
_MATRIX_PRODUCTS = ("MatMul", "Gemm", "Einsum")
PRODUCTS = (*_MATRIX_PRODUCTS, "Conv", "ConvTranspose", "DeformConv", "LSTM", "GRU", "RNN", "Attention")
_LAYERS = (
    *PRODUCTS, "LayerNormalization", "RMSNormalization", "InstanceNormalization", "GroupNormalization",
    "BatchNormalization", "GlobalAveragePool",
)  # fmt: skip
_CHOICES = (
    "Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual", "ArgMax", "ArgMin", "TopK", "Hardmax",
    "Unique", "NonMaxSuppression",
)  # fmt: skip
_BOUNDS = ("Clip", "Min", "Max")
_COORDINATES = {"GridSample": 1, "RoiAlign": 1, "MaxRoiPool": 1, "OneHot": 0}
_INTEGERS = [number for name, number in TensorProto.DataType.items() if "INT" in name]
MIN_WEIGHT = 4096  # elements; a smaller one saves nothing
_LARGEST_LEARNED = 64.0  # a matrix with larger numbers holds indices, offsets or angles
_NEAR_ONE = 2.0**-7  # half keeps four bits or fewer of such a distance from 1


class Need(enum.Enum):
    INTEGERS = "decides integers"
    ANGLE = "makes an angle"
    RUNNING_SUM = "part of a running sum"
    BOUND = "needs the digits next to 1"
    CHOICE = "decides a comparison or a choice"
    STATE = "state that a loop carries"


# A network often ends in one of the others, and that is no reason to keep its last layer's weights wide.
_STRICT = (Need.INTEGERS, Need.ANGLE, Need.RUNNING_SUM)


def is_large_matrix(tensor: TensorProto) -> bool:
    return sum(size > 1 for size in tensor.dims) > 1 and math.prod(tensor.dims) >= MIN_WEIGHT


class Sensitivity:
    """`nodes` says what each one that needs float32 needs it for, and `constants` are to stay as they are.

    `origins` are the running sums and the bounds, whose results need their digits too.
    """

    def __init__(self, wiring: Wiring, reader: TensorReader, norms: Container[WiredNode] = ()) -> None:
        self._wiring, self._reader, self._norms = wiring, reader, norms
        self.nodes: dict[WiredNode, Need] = {}
        self.constants: set[str] = set()
        self.origins: dict[WiredNode, Need] = {}
        self._seen: set[tuple[str, bool]] = set()
        layers = (node for node in wiring.nodes if node.kind in PRODUCTS)
        self._feeding_layers = closure((name for node in layers for name in node.inputs), self._sources)
        needs = [(node, need) for node in wiring.nodes if (need := self._need_of(node))]
        for node, need in sorted(needs, key=lambda pair: list(Need).index(pair[1])):
            self.nodes.setdefault(node, need)
            if need in (Need.RUNNING_SUM, Need.BOUND):
                self.origins[node] = need
            index = _COORDINATES.get(node.kind)
            self._follow(node.inputs if index is None else node.inputs[index : index + 1], need)
        self._follow(wiring.carried, Need.STATE)

    def _sources(self, name: str) -> Iterator[str]:
        yield from self._wiring.handed_from.get(name, ())
        if (node := self._wiring.producers.get(name)) and node.kind not in SIZE_READERS:
            yield from filter(None, node.inputs)

    def _need_of(self, node: WiredNode) -> Need | None:
        if node.kind in (*ROUNDINGS, "Range", "Mod", *_COORDINATES):
            return Need.INTEGERS
        if node.kind == "Cast" and node.number("to") in _INTEGERS:
            return Need.INTEGERS
        if node.kind in ("Sin", "Cos", "Tan"):
            return Need.ANGLE
        if node.kind in ("CumSum", "CumProd"):
            return Need.RUNNING_SUM
        if node.kind in ("Acos", "Asin", "Acosh", "Atanh") or self._has_number_near_one(node):
            return Need.BOUND
        return Need.CHOICE if node.kind in _CHOICES else None

    def _has_number_near_one(self, node: WiredNode) -> bool:
        if node.kind not in (*_BOUNDS, "Where", "Mul", "Pow", "Sub", "Add"):
            return False
        numbers = [np.array([node.number("min"), node.number("max")])] if node.kind == "Clip" else []
        for tensor in filter(None, map(self._constant_behind, node.inputs)):
            # A learned vector has such numbers by chance.
            is_setting = math.prod(tensor.dims) < (MIN_WEIGHT if node.kind in _BOUNDS else 2)
            if tensor.data_type == TensorProto.FLOAT and is_setting:
                numbers.append(self._reader.tensor(tensor).numpy())
        gaps = (np.abs(np.abs(each) - 1) for each in numbers)
        return any(((gap > 0) & (gap < _NEAR_ONE)).any() for gap in gaps)

    def _constant_behind(self, name: str) -> TensorProto | None:
        node = self._wiring.producers.get(name)
        if node and node.inputs and node.kind in ("Transpose", "Identity", "Reshape", "Cast"):
            name = node.inputs[0]
        return self._wiring.constants.get(name)

    def _is_learned(self, tensor: TensorProto) -> bool:
        if tensor.data_type != TensorProto.FLOAT or not is_large_matrix(tensor):
            return False
        array = self._reader.tensor(tensor).numpy()
        return bool(max(array.max(), -array.min()) <= _LARGEST_LEARNED)

    def _strictness_before(self, node: WiredNode, is_strict: bool) -> bool | None:
        """How strictly a node needs its operands, given how its result is needed. None if the need ends."""
        if node.kind in _MATRIX_PRODUCTS:
            factors = list(filter(None, map(self._constant_behind, node.inputs[:2])))
            if any(map(self._is_learned, factors)):
                return False if is_strict else None
            return is_strict if is_strict or factors else None
        if not node.kind or node.has_subgraph or node in self._norms or node.kind in _LAYERS + SIZE_READERS:
            return None
        if node.kind == "Gather" and not is_strict and not self._feeding_layers.isdisjoint(node.outputs):
            tables = filter(None, map(self._constant_behind, node.inputs[:1]))
            if any(map(self._is_learned, tables)):  # an embedding, reached along a residual stream
                return None
        return is_strict and node.kind not in _CHOICES

    def _follow(self, names: list[str], need: Need) -> None:
        pending = [(name, need in _STRICT) for name in names]
        while pending:
            name, is_strict = item = pending.pop()
            if not name or item in self._seen:
                continue
            self._seen.add(item)
            if name in self._wiring.constants:
                self.constants.add(name)
            pending += [(each, is_strict) for each in self._wiring.handed_from.get(name, ())]
            node = self._wiring.producers.get(name)
            if node and (before := self._strictness_before(node, is_strict)) is not None:
                self.nodes.setdefault(node, need)
                pending += [(each, before) for each in node.inputs]
