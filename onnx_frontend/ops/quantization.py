"""Static quantization: for a whole tensor, along an axis, or in blocks."""

from __future__ import annotations

from typing import Any

import tensorlib as tl
from onnx_frontend._building.builder import Builder
from onnx_frontend._graph.element_types import ELEMENT_TYPES, FOUR_BIT, dtype_of
from onnx_frontend._graph.errors import quoted
from onnx_frontend._graph.ir import Node, Value
from onnx_frontend._graph.operator import INTERNAL, expansion, newest, op
from onnx_frontend._graph.usage import made_directly_by
from onnx_frontend.ops._rules import dtype_named_by, same_shape, wrap_axis
from tensorlib import Tensor

_FOUR_BIT_RANGES = {tl.uint8: (0, 15), tl.int8: (-8, 7)}


def _spread(parameter: Tensor, x: Tensor, axis: int, block_size: int) -> Tensor:
    """A scale or a zero point, in a shape that broadcasts to x's."""
    if block_size < 0:
        raise ValueError(f"block_size cannot be {block_size}")
    if parameter.ndim == 0:
        return parameter
    if parameter.shape == (1,) and not block_size:
        return parameter.reshape(())
    axis = wrap_axis(axis, x.ndim)
    size, after = x.shape[axis], x.shape[axis + 1 :]
    wanted = (*x.shape[:axis], -(-size // block_size), *after) if block_size else (size,)
    if parameter.shape != wanted:
        raise ValueError(
            f"scales and zero points for axis {axis} of {list(x.shape)} must be {list(wanted)}, "
            f"not {list(parameter.shape)}"
        )
    if block_size:
        return parameter.index_select(axis, tl.arange(size) // block_size)
    return parameter.reshape(size, *(1,) * len(after))


def _operands(
    x: Tensor, scale: Tensor, zero_point: Tensor | None, axis: int, block_size: int
) -> tuple[Tensor, Tensor | int]:
    zero = 0 if zero_point is None else _spread(zero_point, x, axis, block_size)
    return _spread(scale, x, axis, block_size), zero


def _level_dtype(zero_point: Tensor | Value | None, output_dtype: int) -> tl.dtype:
    if output_dtype:
        return FOUR_BIT.get(output_dtype) or dtype_of(output_dtype, "its result")
    return tl.uint8 if zero_point is None else zero_point.dtype


def _quantized_dtype(node: Node) -> tl.dtype:
    return _level_dtype(node.input(2), node.get("output_dtype"))


def _check_levels(node: Node) -> None:
    """Like 4-bit weights, 4-bit levels take a byte each."""
    zero_point, named = node.input(2), node.get("output_dtype")
    if node[0].bits:
        raise ValueError(f"it cannot take the 4-bit tensor {quoted(node[0].name)}")
    if zero_point and zero_point.bits and not named:
        named = next(element for element, dtype in FOUR_BIT.items() if dtype is zero_point.dtype)
        node.attributes["output_dtype"] = named
    node.output.bits = 4 if named in FOUR_BIT else 0
    if zero_point and (zero_point.dtype, zero_point.bits) != (node.output.dtype, node.output.bits):
        raise ValueError(
            f"output_dtype is {_level_name(node.output)}, but its zero point is {_level_name(zero_point)}"
        )


def _level_name(levels: Value) -> str:
    return levels.dtype.name.replace("8", "4") if levels.bits else levels.dtype.name


@op(
    "QuantizeLinear",
    since=10,
    kernel="quantize_linear",
    shape=same_shape,
    dtypes=_quantized_dtype,
    check=_check_levels,
    takes_4bit=True,
)
def quantize_linear(
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Tensor:
    """The division is in float32, also where the scale or `precision` would allow half."""
    dtype = _level_dtype(zero_point, output_dtype)
    levels = tl.quantize_linear(x, *_operands(x, scale, zero_point, axis, block_size), dtype)
    return levels.clamp(*_FOUR_BIT_RANGES[dtype]) if output_dtype in FOUR_BIT else levels


class _Dequantized(Value):
    """A constant that was dequantized at load. A layer that stays in integers goes back to its levels."""

    __slots__ = ("folded",)
    folded: Node


def dequantization_of(value: Value) -> Node | None:
    """The DequantizeLinear node that makes a value, or that made it at load."""
    return value.folded if isinstance(value, _Dequantized) else made_directly_by(value, "DequantizeLinear")


@expansion("DequantizeLinear", since=10, takes_4bit=True)
def dequantized(
    builder: Builder,
    x: Value,
    scale: Value,
    zero_point: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Value:
    if (
        x.dtype.is_floating_point
        or not scale.dtype.is_floating_point
        or (zero_point or x).dtype is not x.dtype
    ):
        raise ValueError(f"it cannot dequantize {x} with the scale {scale} and the zero point {zero_point}")
    inputs = x, scale, zero_point
    settings: dict[str, Any] = {"axis": axis} if axis != 1 else {}
    settings |= {"block_size": block_size} if block_size else {}
    result = builder.node("DequantizeLinear", *inputs, **settings, output_dtype=output_dtype)
    if result.constant is None or result.constant.numel() == 1 or x.dtype.itemsize > 1:
        return result
    remembered = _Dequantized(result.name, result.dtype, result.shape)
    remembered.constant, remembered.is_mendable = result.constant, result.is_mendable
    remembered.folded = Node(newest("DequantizeLinear"), inputs, settings)
    return remembered


def _dequantized_dtype(node: Node) -> tl.dtype:
    named = node.attributes.pop("output_dtype", 0)  # from here on, out_dtype says it
    return dtype_of(named, "its result") if named else node[1].dtype


@op(
    "DequantizeLinear",
    domain=INTERNAL,
    kernel="dequantize_linear",
    shape=same_shape,
    dtypes=_dequantized_dtype,
    takes_4bit=True,
)
def dequantize_linear(
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    out_dtype: tl.dtype | None = None,
) -> Tensor:
    operands = _operands(x, scale, zero_point, axis, block_size)
    return tl.dequantize_linear(x, *operands, out_dtype or scale.dtype)


def _check_format(node: Node) -> None:
    name = node.get("format")
    if not name.startswith("gguf:"):
        raise ValueError(f"tensorlib does not support the format {quoted(name)}; it has those of gguf")
    dequantize_packed(tl.empty(0, dtype=tl.uint8), format=name, shape=(0, *node.get("shape")[-1:]))


@op(
    "DequantizePacked",
    since=29,
    kernel="dequantize_gguf",
    check=_check_format,
    shape=lambda node: node.get("shape"),
    dtypes=dtype_named_by("output_dtype"),
)
def dequantize_packed(
    x: Tensor, *, format: str, shape: tuple[int, ...], output_dtype: int = ELEMENT_TYPES[tl.float32]
) -> Tensor:
    return tl.dequantize_gguf(x, format.removeprefix("gguf:"), shape, dtype_of(output_dtype))
