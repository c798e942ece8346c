"""Operators that change dtypes."""

from __future__ import annotations

import tensorlib as tl
from onnx_frontend._building.builder import Builder
from onnx_frontend._graph.element_types import ELEMENT_TYPES, dtype_of
from onnx_frontend._graph.ir import Node, Value
from onnx_frontend._graph.operator import expansion, op
from onnx_frontend.ops._rules import dtype_named_by, same_shape
from tensorlib import Tensor


def _cast_formula(node: Node) -> str | None:
    is_rounding = node.output.dtype is tl.float16 and node[0].dtype is not tl.bool
    return "round_to_half({0})" if is_rounding else "{0}"


@op("Cast", since=6, kernel="copy", shape=same_shape, dtypes=dtype_named_by("to"), formula=_cast_formula)
def run_cast(input: Tensor, *, to: int, saturate: int = 1, round_mode: str = "up") -> Tensor:
    return input.to(dtype_of(to))


def cast(builder: Builder, value: Value, dtype: tl.dtype) -> Value:
    """For expansions."""
    return builder.node("Cast", value, to=ELEMENT_TYPES[dtype])


@expansion("CastLike")
def cast_like(
    builder: Builder, input: Value, target_type: Value, *, saturate: int = 1, round_mode: str = "up"
) -> Value:
    return cast(builder, input, target_type.dtype)


@op("BitCast", since=26, kernel="copy", shape=same_shape, dtypes=dtype_named_by("to"))
def bit_cast(input: Tensor, *, to: int) -> Tensor:
    dtype = dtype_of(to)
    if dtype.itemsize != input.dtype.itemsize:
        raise ValueError(f"{input.dtype.name} and {dtype.name} differ in width")
    if dtype is tl.bool:  # whose only bit patterns are 0 and 1
        return input.bool()
    return input.view(dtype)
