"""Keeps large 8-bit weights from being dequantized on every run."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import tensorlib as tl
from onnx_frontend._graph.ir import MIXABLE, Node, Value, constant_value
from onnx_frontend._graph.usage import made_directly_by
from onnx_frontend.passes.fusions._rewriter import Pattern, Rewriter, new_node


class _Quantized(NamedTuple):
    """An 8-bit weight with output features first, and a scale and zero point for each of them."""

    levels: tl.Tensor
    scale: tl.Tensor
    zero_point: tl.Tensor

    def has_int32_sums(self) -> bool:
        """Whether no 8-bit input can overflow them."""
        return math.prod(self.levels.shape[1:]) * 255**2 < 2**31


def _unfolded(value: Value) -> Node | None:
    return made_directly_by(value, "DequantizeLinear")


def _dequantizing(value: Value, find: Callable[[Value], Node | None] = _unfolded) -> Node | None:
    node = find(value)
    is_match = node and not node.get("block_size") and node[0].dtype.itemsize == 1
    return node if is_match and value.dtype in MIXABLE else None


def _is_per_tensor(node: Node) -> bool:
    return all(value.shape in ((), (1,)) for value in node.operands[1:])


def quantized_weight(
    value: Value, is_transposed: bool, find: Callable[[Value], Node | None] = _unfolded
) -> _Quantized | None:
    if value.producer and value.producer.kind == "Transpose" and value.producer.get("perm") == (1, 0):
        value, is_transposed = value.producer[0], not is_transposed
    node = _dequantizing(value, find)
    if not node or any(each.constant is None for each in node.operands):
        return None
    levels, scale, *zero_points = (each.constant for each in node.operands)
    if levels.ndim < 2 or (is_transposed and levels.ndim != 2) or not tl.isfinite(scale).all():
        return None
    features = levels.shape[is_transposed]
    is_per_feature = node.get("axis") in (is_transposed, is_transposed - levels.ndim)
    if not _is_per_tensor(node) and not (
        is_per_feature and all(v.shape == (features,) for v in node.operands[1:])
    ):
        return None
    zero_point = zero_points[0].int() if zero_points else tl.zeros((), dtype=tl.int32)
    vectors = (each.expand(features).contiguous() for each in (scale.float(), zero_point))
    return _Quantized(levels.T if is_transposed else levels, *vectors)


def _exact_halves(weight: _Quantized) -> Value:
    """Half holds every difference of two bytes exactly, so only the scale is left for the epilogue."""
    zero_point = weight.zero_point.reshape(-1, *[1] * (weight.levels.ndim - 1))
    return constant_value(tl.dequantize_linear(weight.levels, 1.0, zero_point, tl.float16))


def quantized_layer(rewriter: Rewriter, node: Node) -> Iterator[list[Node]]:
    weight, bias = quantized_weight(node[1], node.kind == "MatMul"), node.input(2)
    if not weight or (node.kind != "Conv" and weight.levels.ndim != 2):
        return
    scale, source = constant_value(weight.scale), _dequantizing(node[0])
    if (
        node.kind != "Conv"
        and source
        and _is_per_tensor(source)
        and weight.has_int32_sums()
        and (not bias or bias.shape == weight.scale.shape)
    ):
        levels, zero_point = constant_value(weight.levels), constant_value(weight.zero_point)
        inputs = source[0], levels, bias, source.input(2), None, source[1], zero_point, scale
        yield [new_node("QuantizedLinear", node.output, *inputs, out_dtype=node.output.dtype)]
    name = "Conv" if node.kind == "Conv" else "Linear"
    yield [new_node(name, node.output, node[0], _exact_halves(weight), bias, scale, **node.attributes)]


def quantized_embedding(rewriter: Rewriter, node: Node) -> Iterator[list[Node]]:
    """Dequantizes the rows that are taken, and not the table."""
    table = _dequantizing(node[0])
    if table and table[0].constant is not None and _is_per_tensor(table):
        rows = node.output.like(table[0].dtype)
        yield [
            new_node("Gather", rows, table[0], node[1], **node.attributes),
            new_node("DequantizeLinear", node.output, rows, *table.inputs[1:], out_dtype=node.output.dtype),
        ]


SWEEPS: list[dict[str, Pattern]] = [
    dict.fromkeys(["MatMul", "Linear", "Conv"], quantized_layer) | {"Gather": quantized_embedding}
]
