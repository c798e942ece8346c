"""Finds where half would gain nothing: it pays in weights, and on the way from one product to the next."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Set

from onnx import TensorProto

from onnx_frontend._half.flat_model import FlatModel
from onnx_frontend._half.limits import peak_of
from onnx_frontend._loading.sensitivity import MOVES, PRODUCTS, SIZE_READERS
from onnx_frontend._loading.wiring import WiredNode, closure

# Given halves, these round nothing.
LOSSLESS = (*MOVES, "Relu", "Neg", "Abs", "MaxPool", "DepthToSpace", "SpaceToDepth", "Dropout")
_LARGEST_BIAS = 16.0  # more than this is an offset


def outskirts(
    flat: FlatModel, types: dict[str, int], weights: Set[str], half_interface: Set[str]
) -> Iterator[WiredNode]:
    """The nodes that round, and come before all products or after all. Biases and residual sums are safe."""

    def data(names: Iterable[str]) -> list[str]:
        """What has no type may be a sequence of floats."""
        return [name for name in names if name and types.get(name) in (TensorProto.FLOAT, None)]

    def later(name: str) -> list[str]:
        readers = (node for node in flat.consumers[name] if node.kind not in SIZE_READERS)
        return data([*flat.handed_to.get(name, ()), *(each for node in readers for each in node.outputs)])

    def earlier(name: str) -> list[str]:
        node = flat.producers.get(name)
        operands = node.inputs if node and node.kind not in SIZE_READERS else ()
        return data([*flat.handed_from.get(name, ()), *operands])

    def is_bias(name: str) -> bool:
        return name in flat.constants and peak_of(flat.reader.array(flat.constants[name])) < _LARGEST_BIAS

    products = [node for node in flat.nodes if node.kind in PRODUCTS]
    made = {name for node in products for name in data(node.outputs)}
    read = {name for node in products for name in data(node.inputs)}
    after, before = (
        closure({*made, *weights, *half_interface}, later),
        closure({*read, *half_interface}, earlier),
    )
    spared = set(weights)
    for node in flat.nodes:
        if node.kind in PRODUCTS or not data(node.outputs):
            continue
        if node.kind in LOSSLESS:
            spared.update(() if spared.isdisjoint(node.inputs) else node.outputs)
        elif after.isdisjoint(node.inputs) or before.isdisjoint(node.outputs):
            is_safe = node.kind == "Add" and (
                (after.issuperset(node.inputs) and spared.isdisjoint(node.inputs))
                or (not made.isdisjoint(node.inputs) and any(map(is_bias, node.inputs)))
            )
            if not is_safe:
                spared.update(node.outputs)
                yield node
