"""Traces small integer tensors as symbols, so that shape arithmetic becomes Python ints."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

import tensorlib as tl
from onnx_frontend import _dims as dims
from onnx_frontend._dims import Dim, Leaf, TooComplexError, is_size, is_static, symbol_of
from onnx_frontend._ir import Node, Value
from onnx_frontend._limits import MAX_SYMBOLIC_ELEMENTS
from onnx_frontend._operator import newest
from onnx_frontend.passes.fold_constants import evaluate
from onnx_frontend.passes.lower import integers_of

if TYPE_CHECKING:
    from onnx_frontend._builder import Builder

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
    return (
        value.dtype in (tl.int64, tl.int32, tl.bool)
        and is_static(value.shape)
        and math.prod(value.shape) <= MAX_SYMBOLIC_ELEMENTS
    )  # type: ignore[arg-type]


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
        table += (
            value.ints
            or integers_of(value)
            or [symbol_of(Leaf(value, i, is_element=True)) for i in range(positions.size)]
        )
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
        return [tuple(1 - dims.is_zero(each) for each in operands[0])]
    # Sizes are taken to fit int32, as the exporter that wrote such a Cast took them to.
    if node.kind == "Cast" and (
        node.output.dtype is tl.int64
        or all(is_size(e) and not (isinstance(e, int) and e >> 31) for e in operands[0])
    ):
        return operands
    if node.kind == "ReduceProd" and node.get("axes") in ((0,), (-1,)) and node[0].rank == 1:
        return [(dims.product(operands[0]),)]
    count = dims.product(node.output.shape or ())
    if (
        node.kind in _ARITHMETIC
        and node.output.dtype is not tl.int32
        and all(len(each) in (1, count) for each in operands)
    ):
        return [
            tuple(_ARITHMETIC[node.kind](*(each[i % len(each)] for each in operands)) for i in range(count))
        ]  # type: ignore[arg-type]
    return None


def _as_value(builder: Builder, elements: Elements, like: Value) -> Value:
    if is_static(elements):
        wrapped = np.array([each % (1 << 64) for each in elements], np.uint64).view(np.int64)  # type: ignore[operator]
        return builder.constant(tl.from_numpy(wrapped.reshape(like.shape)).to(like.dtype))  # type: ignore[arg-type]
    value = like.like()
    value.ints = elements
    attributes = {"elements": elements, "shape": like.shape, "dtype": like.dtype}
    return builder.append(Node(newest("Integers"), [], attributes), value)[0]


def trace_integers(builder: Builder, node: Node) -> list[Value] | None:
    """The node's results as symbols. Their tensors are made only if some operator needs one."""
    if not all(map(_is_small, node.outputs)):
        return None
    try:
        results = _computed(node)
    except (TooComplexError, ZeroDivisionError, IndexError):
        return None
    return results and list(map(functools.partial(_as_value, builder), results, node.outputs))
