"""Traces small integer tensors as symbols, so that shape arithmetic becomes Python ints."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

import tensorlib as tl
from onnx_frontend._building.fold_constants import evaluate
from onnx_frontend._building.lower import integers_of
from onnx_frontend._graph import dims
from onnx_frontend._graph.dims import Dim, Leaf, TooComplexError, is_size, static, symbol_of
from onnx_frontend._graph.ir import Node, Value
from onnx_frontend._graph.limits import MAX_SYMBOLIC_ELEMENTS
from onnx_frontend._graph.operator import newest

if TYPE_CHECKING:
    from onnx_frontend._building.builder import Builder

Elements = tuple[Dim, ...]

_MOVERS = {
    "Concat",
    "Expand",
    "Flatten",
    "Gather",
    "Reshape",
    "Slice",
    "Split",
    "Squeeze",
    "Tile",
    "Transpose",
    "Unsqueeze",
}


def _divide(a: Dim, b: Dim) -> Dim:
    return (
        dims.floor_divide(a, b)
        if is_size(a) and is_size(b)
        else dims.call("truncated_divide", a, b, is_size=False)
    )


_ARITHMETIC: dict[str, Callable[..., Dim]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Neg": operator.neg,
    "Div": _divide,
    "Max": lambda *each: dims.call("max", each[0], *each, is_size=any(map(is_size, each))),
    "Min": lambda *each: dims.call("min", each[0], *each, is_size=all(map(is_size, each))),
    "Equal": lambda a, b: dims.is_zero(a - b),
    "Not": lambda a: 1 - a,
    "Where": lambda chosen, a, b: chosen * a + (1 - chosen) * b,
}


def _is_small(value: Value) -> bool:
    shape = static(value.shape) if value.dtype in (tl.int64, tl.int32, tl.bool) else None
    return shape is not None and math.prod(shape) <= MAX_SYMBOLIC_ELEMENTS


def _fits_int32(element: Dim) -> bool:
    """Sizes are taken to fit, as the exporter that wrote such a Cast took them to. Fed numbers are not."""
    if isinstance(element, int):
        return abs(element) < 1 << 31
    return is_size(element) and not any(leaf.is_element for leaf in element.leaves)


def _wrapped(elements: Elements) -> Elements:
    """Sums and products of fed numbers may leave int64. Only other functions need them brought back."""
    return tuple(
        each
        if isinstance(each, int) or dims.atom_of(each) or not any(leaf.is_element for leaf in each.leaves)
        else dims.call("as_int64", each, is_size=is_size(each))
        for each in elements
    )


def _moved(node: Node) -> list[Elements] | None:
    """Run the operator itself on the elements' positions."""
    data = node.operands if node.kind == "Concat" else node.operands[:1]
    if node.leaves() or any(value.constant is None for value in node.operands[len(data) :]):
        return None
    if not all(map(_is_small, data)) or all(integers_of(value) is None for value in data):
        return None
    table: list[Dim] = []
    arguments = [value and value.constant for value in node.inputs]
    for index, value in enumerate(data):
        shape: Any = value.shape
        positions = np.arange(len(table), len(table) + math.prod(shape)).reshape(shape)
        table += integers_of(value) or [
            symbol_of(Leaf(value, i, is_element=True)) for i in range(positions.size)
        ]
        arguments[index] = tl.from_numpy(positions)
    return [tuple(table[i] for i in result.numpy().ravel().tolist()) for result in evaluate(node, arguments)]


def _computed(node: Node) -> list[Elements] | None:
    if node.kind in _MOVERS:
        return _moved(node)
    if node.kind in ("Shape", "Size"):
        shape = node[0].shape
        if shape is None:
            return None
        return [
            shape[node.get("start") : node.get("end")] if node.kind == "Shape" else (dims.product(shape),)
        ]
    operands: list[Any] = [integers_of(value) if _is_small(value) else None for value in node.operands]
    if not operands or None in operands:
        return None
    if node.kind == "Cast" and node.output.dtype is tl.bool:
        return [tuple(1 - dims.is_zero(each) for each in _wrapped(operands[0]))]
    if node.kind == "Cast" and (node.output.dtype is tl.int64 or all(map(_fits_int32, operands[0]))):
        return operands
    if node.kind == "ReduceProd" and node.get("axes") in ((0,), (-1,)) and node[0].rank == 1:
        return [(dims.product(operands[0]),)]
    if node.kind in ("Div", "Max", "Min", "Equal"):
        operands = list(map(_wrapped, operands))
    count, function = math.prod(static(node.output.shape) or ()), _ARITHMETIC.get(node.kind)
    if function and node.output.dtype is not tl.int32 and all(len(each) in (1, count) for each in operands):
        return [tuple(function(*(each[i % len(each)] for each in operands)) for i in range(count))]
    return None


def _as_value(builder: Builder, elements: Elements, like: Value) -> Value:
    if (numbers := static(elements)) is not None:
        wrapped = np.array([each % (1 << 64) for each in numbers], np.uint64).view(np.int64)
        return builder.constant(tl.from_numpy(wrapped.reshape(static(like.shape) or ())).to(like.dtype))
    value = like.like()
    value.ints = elements
    attributes = {"elements": _wrapped(elements), "shape": like.shape, "dtype": like.dtype}
    return builder.append(Node(newest("Integers"), [], attributes), value)[0]


def trace_integers(builder: Builder, node: Node) -> list[Value] | None:
    """The node's results as symbols. Their tensors are made only if some operator needs one."""
    if not all(map(_is_small, node.outputs)):
        return None
    try:
        results = _computed(node)
    except (TooComplexError, ZeroDivisionError, IndexError):
        return None
    if results is None:
        return None
    return [_as_value(builder, each, like) for each, like in zip(results, node.outputs, strict=False)]
