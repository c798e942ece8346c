"""Brings a node to the one form that its function takes, whatever its opset."""

from __future__ import annotations

from onnx_frontend._graph.dims import Dim
from onnx_frontend._graph.errors import quoted
from onnx_frontend._graph.ir import Node, Value
from onnx_frontend._graph.limits import MAX_SYMBOLIC_ELEMENTS
from onnx_frontend._graph.operator import CONVERTERS, INTERNAL

_FILLED_IN = ("opset", "output_count", "out_dtype")
_MAX_LIST = 1 << 16


def _drop_trailing_gaps(node: Node) -> None:
    while node.inputs and node.inputs[-1] is None:
        node.inputs.pop()


def check_arguments(node: Node, count: int, opset: int) -> None:
    """Make sure that the function can be called with this node's inputs and attributes."""
    operator, signature, attributes = node.operator, node.operator.signature, node.attributes
    attributes.pop("consumed_inputs", None)
    positional = operator.input_names
    _drop_trailing_gaps(node)
    if len(node.inputs) > len(positional) and not signature.is_variadic:
        raise ValueError(f"it takes at most {len(positional)} inputs, not {len(node.inputs)}")
    given = {name for name, value in zip(positional, node.inputs, strict=False) if value is not None}
    for name, value in attributes.items():
        is_filled_in = name in _FILLED_IN and (name != "opset" or name in signature.names)
        is_reserved = is_filled_in and operator.kind and operator.domain != INTERNAL
        if (name not in signature.names and not signature.takes_any_keyword) or name in given or is_reserved:
            raise ValueError(f"the attribute {quoted(name)} is not supported")
        if name in signature.choices and value not in signature.choices[name]:
            raise ValueError(f"{name} is {quoted(value)}, not one of {signature.choices[name]}")
    for name, value in (("opset", opset), ("output_count", count)):
        if operator.kind and name in signature.names:
            attributes[name] = value
    if operator.is_expansion:
        given.add(signature.positional[0])  # the builder
    if missing := signature.names.difference(given, attributes, signature.defaults):
        raise ValueError(f"its {min(missing)} is missing")


def integers_of(value: Value) -> tuple[Dim, ...] | None:
    """The elements of a small integer or bool tensor, as far as they are known before the run."""
    tensor = value.constant
    if (
        value.ints is None
        and tensor is not None
        and not value.dtype.is_floating_point
        and tensor.numel() <= MAX_SYMBOLIC_ELEMENTS
    ):
        value.ints = CONVERTERS["ints"](tensor)
    return value.ints


def lower(node: Node) -> None:
    """Turn inputs that are wanted as plain Python, and are known already, into attributes."""
    signature = node.operator.signature
    if not signature.converters:
        return
    for index, (name, value) in enumerate(zip(node.operator.input_names, node.inputs, strict=False)):
        if value is None or (kind := signature.converters.get(name)) is None:
            continue
        ints = None if kind == "floats" else integers_of(value)
        if ints is not None and (kind == "ints" or len(ints) == 1):
            node.attributes[name] = ints if kind == "ints" else ints[0]
        elif value.constant is not None and value.constant.numel() <= _MAX_LIST:
            node.attributes[name] = CONVERTERS[kind](value.constant)
        else:
            continue
        node.inputs[index] = None
    _drop_trailing_gaps(node)
