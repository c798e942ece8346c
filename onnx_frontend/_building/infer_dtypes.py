"""Infers dtypes from the inputs, never from annotations, and mends what converters get wrong."""

from __future__ import annotations

from typing import TYPE_CHECKING

import tensorlib as tl
from onnx_frontend._graph.element_types import DTYPES, ELEMENT_TYPES, type_name
from onnx_frontend._graph.errors import quoted
from onnx_frontend._graph.ir import NARROW_FLOATS, Node, Value
from onnx_frontend._graph.operator import newest
from onnx_frontend._graph.schemas import Parameter, Schema
from onnx_frontend._graph.stand_ins import TEXT

if TYPE_CHECKING:
    from onnx_frontend._building.builder import Builder

_BY_TYPE_NAME = {type_name(dtype): dtype for dtype in DTYPES.values()}
MENDED = "mends a mistyped model"


def _is_allowed(value: Value, parameter: Parameter) -> bool:
    if value.stands_for:  # an operator that takes a map checks it
        return value.stands_for is not TEXT or TEXT.type_name in parameter.types
    # Where the schema has no half, an inserted Cast makes up for it.
    dtypes = [value.dtype, tl.float32] if value.dtype in NARROW_FLOATS else [value.dtype]
    names = [type_name(dtype, value.is_sequence) for dtype in dtypes]
    return any(name in parameter.types or f"optional({name})" in parameter.types for name in names)


def _is_registered_for(dtype: tl.dtype, taken: frozenset[tl.dtype]) -> bool:
    return not dtype.is_floating_point or dtype in taken or (dtype in NARROW_FLOATS and tl.float32 in taken)


def mended(builder: Builder, value: Value, dtype: tl.dtype, user: str) -> Value:
    builder.mended.append(f"{quoted(value.name)} is {value.dtype.name} where {user} needs {dtype.name}")
    if value.constant is not None:
        return builder.constant(value.constant, is_mendable=True, dtype=dtype)
    cast = Node(newest("Cast"), [value], {"to": ELEMENT_TYPES[dtype]})
    cast.cast_reason = MENDED
    (result,) = builder.append(cast, value.like(dtype))
    result.is_mendable = True
    return result


def mend_output(builder: Builder, value: Value, declared: tl.dtype | None) -> Value:
    """A converter that halves the declared outputs may leave the Cast to float that makes one."""
    is_left_over = value.producer is not None and value.producer.kind == "Cast" and value.dtype is tl.float32
    return (
        mended(builder, value, declared, "the output") if is_left_over and declared is tl.float16 else value
    )


def unify(builder: Builder, node: Node, indices: list[int]) -> None:
    """Give these inputs one dtype, or raise."""
    values = [node[index] for index in indices]
    if len({(value.dtype, value.stands_for) for value in values}) == 1:
        return
    fixed = {value.dtype for value in values if not value.is_mendable}
    if len(fixed) > 1 or not all(value.dtype.is_floating_point and not value.is_sequence for value in values):
        other = next(
            value
            for value in values
            if (value.stands_for or value.dtype) != (values[0].stands_for or values[0].dtype)
        )
        raise ValueError(f"its inputs must be of one type, but {values[0]} and {other} differ")
    dtype = fixed.pop() if fixed else min((value.dtype for value in values), key=lambda each: each.itemsize)
    for index, value in zip(indices, values, strict=True):
        if value.dtype is not dtype:
            node.inputs[index] = mended(builder, value, dtype, repr(node))


def check_input_types(builder: Builder, node: Node, schema: Schema | None) -> dict[str, Value]:
    """Returns an input for each of the schema's type variables."""
    taken = node.operator.custom_dtypes
    groups: dict[str, list[int]] = {}
    for index, value in enumerate(node.inputs):
        if value is None:
            continue
        if value.bits and not node.operator.takes_4bit:
            raise ValueError(f"it cannot take the 4-bit tensor {quoted(value.name)}")
        if taken is not None and not _is_registered_for(value.dtype, taken):
            raise ValueError(f"it is not registered for {value}")
        if schema:
            parameter = schema.input(index)
            if not _is_allowed(value, parameter):
                raise ValueError(
                    f"its input {parameter.name} cannot be {'the sequence ' * value.is_sequence}{value}"
                )
            if parameter.variable:
                groups.setdefault(parameter.variable, []).append(index)
        elif value.is_sequence and node.operator.kind:
            raise ValueError(f"it cannot take the sequence {quoted(value.name)}")
    for indices in groups.values():
        if len(indices) > 1:
            unify(builder, node, indices)
    return {variable: node[indices[0]] for variable, indices in groups.items()}


def _schema_output(
    node: Node, parameter: Parameter, bound: dict[str, Value], dtype: tl.dtype | None
) -> Value:
    source = bound.get(parameter.variable or "")
    is_sequence = source.is_sequence if source else all(name.startswith("seq(") for name in parameter.types)
    if dtype is None and source is None and len(parameter.types) == 1:
        dtype = _BY_TYPE_NAME.get(min(parameter.types))
    value = Value("", dtype or (source or node[0]).dtype, None, is_sequence)
    if not _is_allowed(value, parameter):
        raise ValueError(f"its output {parameter.name} cannot be {value.dtype.name}")
    return value


def assign_dtypes(node: Node, schema: Schema | None, bound: dict[str, Value], count: int) -> None:
    """Create the node's outputs."""
    node.outputs = [Value("", tl.bool)] * count  # for a rule that asks how many there are
    ruled = node.operator.dtypes(node) if node.operator.dtypes else []
    dtypes: list[tl.dtype | None] = [ruled] if isinstance(ruled, tl.dtype) else list(ruled)
    dtypes = (dtypes + [None] * count)[:count]
    if schema:
        node.producing(
            *(_schema_output(node, schema.output(i), bound, dtype) for i, dtype in enumerate(dtypes))
        )
    else:
        node.producing(*(Value("", dtype or node[0].dtype) for dtype in dtypes))
    floats = [value for value in node.operands if value.dtype.is_floating_point]
    is_source = node.kind in ("Cast", "EyeLike") or node.operator.is_random
    # Small constants do not decide a type: the converter has halved them already.
    deciding = [
        value
        for value in floats
        if value.constant is None or (value.dtype is node.output.dtype and value.constant.numel() > 1)
    ]
    for value in node.outputs:
        value.is_mendable = is_source or all(each.is_mendable for each in deciding or floats)
