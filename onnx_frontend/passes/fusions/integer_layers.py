"""Keeps activations in 8 bits from a DequantizeLinear to the next QuantizeLinear."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import tensorlib as tl
from onnx_frontend._building.fold_constants import evaluate
from onnx_frontend._graph.ir import Node, Value, constant_value
from onnx_frontend._graph.usage import VIEWS, is_elementwise, made_directly_by, scalar_of
from onnx_frontend.ops.quantization import dequantization_of
from onnx_frontend.ops.unary import clip_bounds
from onnx_frontend.passes.fusions._rewriter import NearMissError, Pattern, Rewriter, new_node
from onnx_frontend.passes.fusions.dequantization import quantized_weight

_LAYERS = ("Conv", "Linear", "MatMul")
_MAX_TABULATED = 24  # values on the way to one table


class _Levels(NamedTuple):
    value: Value
    quantization: tl.Quantization


def _quantization(node: Node, levels: Value, real: Value) -> tl.Quantization | None:
    """That of a QuantizeLinear or DequantizeLinear node, if it has one constant scale between these two."""
    parameters = node.operands[1:]
    is_plain = real.dtype is tl.float32 and not levels.bits and not node.get("block_size")
    if not is_plain or any(each.constant is None or each.shape not in ((), (1,)) for each in parameters):
        return None
    scale, zero_point, *_ = *(each.constant.item() for each in parameters), 0
    found = tl.Quantization(scale, zero_point, levels.dtype)
    return found if found.is_valid() else None


def _levels_of(real: Value) -> _Levels | None:
    node = dequantization_of(real)
    quantization = node and _quantization(node, node[0], real)
    return _Levels(node[0], quantization) if node and quantization else None


def _all_levels(dtype: tl.dtype) -> tl.Tensor:
    return (tl.arange(256) + tl.iinfo(dtype).min).to(dtype)


def _zero_point(of: tl.Quantization) -> Value:
    return constant_value(tl.tensor(of.zero_point, dtype=of.dtype))


def _lookup(result: Value, levels: Value, table: tl.Tensor) -> Node:
    if table.dtype is levels.dtype and tl.equal(table, _all_levels(levels.dtype)):
        return new_node("SameLevels", result, levels)
    return new_node("QuantizedLookup", result, levels, constant_value(table))


def _before_clamp(real: Value, result: tl.Quantization) -> tuple[Node | None, dict[str, Any]]:
    """The producer of a value but for a Relu or a Clip, which quantizing turns into bounds on the levels."""
    clamp = made_directly_by(real, "Relu", "Clip")
    ends = clamp and ((0.0, math.inf) if clamp.kind == "Relu" else clip_bounds(clamp))
    if not clamp or not ends or not ends[0] <= ends[1]:
        return real.producer, {}
    real_ends = tl.tensor(ends, dtype=tl.float32)
    return clamp[0].producer, {"bounds": tuple(tl.quantize_linear(real_ends, *result).tolist())}


def _layer(node: Node, output: Value, result: tl.Quantization | None, **bounds: Any) -> Iterator[list[Node]]:
    """With no quantization for the result, it is float32."""
    x, bias = _levels_of(node[0]), node.input(2)
    weight = x and quantized_weight(node[1], node.kind == "MatMul", dequantization_of)
    if not x or not weight or (node.kind != "Conv" and weight.levels.ndim != 2) or len(node.inputs) > 3:
        return
    if bias and (bias.constant is None or bias.shape != weight.scale.shape):
        raise NearMissError("not kept in integers: its bias is not a constant for each feature")
    if not weight.has_int32_sums():
        raise NearMissError("not kept in integers: its sums could overflow int32")
    unit = result.scale if result else 1
    scale = (weight.scale.double() * x.quantization.scale / unit).float()
    shift = (bias.constant.double() / unit).float() if bias else None
    if not all(tl.isfinite(each).all() for each in (scale, shift) if each is not None):
        raise NearMissError("not kept in integers: its scales or its bias are not finite")
    terms = [
        constant_value(weight.levels),
        None if shift is None else constant_value(shift),
        constant_value(scale),
        _zero_point(x.quantization),
        _zero_point(result) if result else None,
        constant_value(weight.zero_point.to(weight.levels.dtype)),
    ]
    name = "QuantizedConv" if node.kind == "Conv" else "RequantizedLinear"
    yield [new_node(name, output, x.value, *terms, **node.attributes, **bounds)]


def _arithmetic(node: Node, output: Value, result: tl.Quantization, **bounds: Any) -> Iterator[list[Node]]:
    a, b = map(_levels_of, node.operands)
    if a and b:
        settings = {"quantizations": (a.quantization, b.quantization), "output": result, **bounds}
        yield [new_node(f"Quantized{node.kind}", output, a.value, b.value, **settings)]


def _mean(node: Node, output: Value, result: tl.Quantization) -> Iterator[list[Node]]:
    x, rank = _levels_of(node[0]), node[0].rank or 0
    if not x:
        return
    mean = x.quantization, result
    if node.kind == "AveragePool":
        if set(node.get("dilations")) == {1}:
            yield [new_node("QuantizedPool", output, x.value, **node.attributes, mean=mean)]
    elif 3 <= rank <= 5 and not node.leaves():
        is_global = node.kind == "GlobalAveragePool"
        if is_global or sorted(axis % rank for axis in node.get("axes") or ()) == list(range(2, rank)):
            keepdims = is_global or node.get("keepdims")
            yield [new_node("QuantizedGlobalPool", output, x.value, mean=mean, keepdims=keepdims)]


def _movement(node: Node, output: Value, result: tl.Quantization) -> Iterator[list[Node]]:
    """What only moves or chooses values may as well do so after they are quantized."""
    count, nodes, inputs = len(node.inputs) if node.kind == "Concat" else 1, [], list(node.inputs)
    for index in range(count):
        if not (x := _levels_of(node[index])):
            return
        inputs[index] = x.value
        if x.quantization != result:
            real = tl.dequantize_linear(_all_levels(x.value.dtype), *x.quantization[:2])
            nodes.append(_lookup(x.value.like(result.dtype), x.value, tl.quantize_linear(real, *result)))
            inputs[index] = nodes[-1].output
    moved = Node(node.operator, inputs, dict(node.attributes))
    moved.outputs = [output]
    yield [*nodes, moved]


def quantized_result(rewriter: Rewriter, quantize: Node) -> Iterator[list[Node]]:
    output = quantize.output
    if not (result := _quantization(quantize, output, quantize[0])):
        return
    node, bounds = _before_clamp(quantize[0], result)
    if node and node.kind in _LAYERS:
        yield from _layer(node, output, result, **bounds)
    elif node and node.kind in ("Add", "Mul"):
        yield from _arithmetic(node, output, result, **bounds)
    elif node and not bounds and node.kind in ("AveragePool", "GlobalAveragePool", "ReduceMean"):
        yield from _mean(node, output, result)
    elif node and not bounds and node.kind in (*VIEWS, "Concat", "MaxPool"):
        yield from _movement(node, output, result)


class _Tabulator:
    """Computes values for every level of the one 8-bit tensor that they depend on."""

    def __init__(self, joins_tables: bool) -> None:
        self.source: Value | None = None
        self._joins_tables = joins_tables
        self._known: dict[Value, tl.Tensor | None] = {}

    def table(self, value: Value, are_levels: bool = False) -> tl.Tensor | None:
        if value not in self._known and len(self._known) < _MAX_TABULATED:
            self._known[value] = None
            self._known[value] = self._levels(value) if are_levels else self._real(value)
        return self._known.get(value)

    def _levels(self, value: Value) -> tl.Tensor | None:
        if self._joins_tables and (earlier := made_directly_by(value, "QuantizedLookup", "SameLevels")):
            levels, tables = self.table(earlier[0], True), [each.constant for each in earlier.operands[1:]]
            return None if levels is None else evaluate(earlier, [levels, *tables])[0]
        self.source = self.source or value
        return _all_levels(value.dtype) if value is self.source else None

    def _real(self, value: Value) -> tl.Tensor | None:
        if x := _levels_of(value):
            levels = self.table(x.value, True)
            return None if levels is None else tl.dequantize_linear(levels, *x.quantization[:2])
        node = value.producer
        if not node or not is_elementwise(node) or value.dtype is tl.float16:
            return None
        varying = next((each for each in node.operands if each.constant is None), None)
        tables = {
            each: self.table(each) if scalar_of(each, varying) is None else each.constant.reshape(())
            for each in node.operands
        }
        if any(each is None for each in tables.values()):
            return None
        return evaluate(node, [each and tables[each] for each in node.inputs])[0]


def function_of_levels(rewriter: Rewriter, quantize: Node) -> Iterator[list[Node]]:
    """Any elementwise function of one quantized tensor is a table."""
    if not (result := _quantization(quantize, quantize.output, quantize[0])):
        return
    for joins_tables in (True, False):
        tabulator = _Tabulator(joins_tables)
        real = tabulator.table(quantize[0])
        if real is not None and tabulator.source and real.shape == (256,):
            yield [_lookup(quantize.output, tabulator.source, tl.quantize_linear(real, *result))]


def float_result(rewriter: Rewriter, conv: Node) -> Iterator[list[Node]]:
    if conv.output.dtype is tl.float32:
        yield from _layer(conv, conv.output, None)


def max_of_levels(rewriter: Rewriter, pool: Node) -> Iterator[list[Node]]:
    if pool[0].dtype in (tl.uint8, tl.int8):
        yield [new_node("QuantizedPool", pool.output, pool[0], **pool.attributes)]


SWEEPS: list[dict[str, Pattern]] = [
    {"QuantizeLinear": function_of_levels},
    {"QuantizeLinear": quantized_result},
    {"Conv": float_result, "MaxPool": max_of_levels},
]
