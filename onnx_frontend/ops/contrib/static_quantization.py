"""What ONNX Runtime's quantizer writes in its QOperator format, as QDQ, which then fuses."""

from __future__ import annotations

from typing import Any, Literal

import tensorlib as tl
from onnx_frontend._building.builder import Builder
from onnx_frontend._graph.element_types import ELEMENT_TYPES
from onnx_frontend._graph.ir import Value
from onnx_frontend._graph.operator import expansion
from onnx_frontend.ops.contrib._declare import DOMAIN
from onnx_frontend.ops.integer_products import is_plain_product
from onnx_frontend.ops.quantization import dequantized


def _real(builder: Builder, x: Value | None, scale: Value | None, zero_point: Value | None) -> Value:
    if not (x and scale):
        raise ValueError("it lacks a quantized input, or the scale of one")
    return dequantized(builder, x, scale, zero_point, output_dtype=ELEMENT_TYPES[tl.float32])


def _quantized(
    builder: Builder, y: Value, scale: Value | None, zero_point: Value | None, like: Value
) -> Value:
    if not scale:
        raise ValueError("it needs a scale for its output")
    return builder.node(
        "QuantizeLinear", y, scale, zero_point, output_dtype=ELEMENT_TYPES[(zero_point or like).dtype]
    )


@expansion("QuantizeLinear", domain=DOMAIN, takes_4bit=True)
def quantize_linear(
    builder: Builder, x: Value, scale: Value, zero_point: Value | None = None, *, axis: int = 1
) -> Value:
    return builder.node("QuantizeLinear", x, scale, zero_point, axis=axis)


@expansion("DequantizeLinear", domain=DOMAIN, takes_4bit=True)
def dequantize_linear(
    builder: Builder, x: Value, scale: Value, zero_point: Value | None = None, *, axis: int = 1
) -> Value:
    return dequantized(builder, x, scale, zero_point, axis=axis)


def _declare_binary(name: str) -> None:
    @expansion(f"QLinear{name}", domain=DOMAIN)
    def binary(
        builder: Builder,
        a: Value,
        a_scale: Value,
        a_zero_point: Value | None = None,
        b: Value | None = None,
        b_scale: Value | None = None,
        b_zero_point: Value | None = None,
        scale: Value | None = None,
        zero_point: Value | None = None,
    ) -> Value:
        operands = _real(builder, a, a_scale, a_zero_point), _real(builder, b, b_scale, b_zero_point)
        return _quantized(builder, builder.node(name, *operands), scale, zero_point, a)


def _declare_unary(name: str) -> None:
    @expansion(f"QLinear{name}", domain=DOMAIN)
    def unary(
        builder: Builder,
        x: Value,
        x_scale: Value,
        x_zero_point: Value | None = None,
        scale: Value | None = None,
        zero_point: Value | None = None,
        *,
        channels_last: Literal[0] = 0,
        **attributes: Any,
    ) -> Value:
        result = builder.node(name, _real(builder, x, x_scale, x_zero_point), **attributes)
        return _quantized(builder, result, scale, zero_point, x)


for _name in ("Add", "Mul"):
    _declare_binary(_name)
for _name in ("Sigmoid", "LeakyRelu", "AveragePool", "GlobalAveragePool"):
    _declare_unary(_name)


@expansion("QLinearSoftmax", domain=DOMAIN)
def softmax(
    builder: Builder,
    x: Value,
    x_scale: Value,
    x_zero_point: Value | None = None,
    scale: Value | None = None,
    zero_point: Value | None = None,
    *,
    axis: int = -1,
    **settings: int,
) -> Value:
    """Its attribute `opset` says which Softmax it stands for."""
    real = _real(builder, x, x_scale, x_zero_point)
    if settings.get("opset", 13) >= 13:
        result = builder.node("Softmax", real, axis=axis)
    else:
        rows = builder.node("Softmax", builder.node("Flatten", real, axis=axis), axis=-1)
        result = builder.node("Reshape", rows, builder.node("Shape", x), allowzero=1)
    return _quantized(builder, result, scale, zero_point, x)


def _triples(builder: Builder, inputs: tuple[Any, ...]) -> list[Value]:
    if not inputs or len(inputs) % 3:
        raise ValueError("each of its quantized inputs needs a scale and a zero point")
    return [_real(builder, *inputs[at : at + 3]) for at in range(0, len(inputs), 3)]


@expansion("QLinearConcat", domain=DOMAIN)
def concat(builder: Builder, scale: Value, zero_point: Value, *inputs: Any, axis: int) -> Value:
    joined = builder.node("Concat", *_triples(builder, inputs), axis=axis)
    return _quantized(builder, joined, scale, zero_point, zero_point)


@expansion("QLinearWhere", domain=DOMAIN)
def where(builder: Builder, condition: Value, *inputs: Any) -> Value:
    chosen = builder.node("Where", condition, *_triples(builder, inputs[:-2]))
    return _quantized(builder, chosen, inputs[-2], inputs[-1], inputs[0])


@expansion("QGemm", domain=DOMAIN)
def gemm(
    builder: Builder,
    a: Value,
    a_scale: Value,
    a_zero_point: Value,
    b: Value,
    b_scale: Value,
    b_zero_point: Value,
    c: Value | None = None,
    scale: Value | None = None,
    zero_point: Value | None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    """C is in the units of the integer sums. With no scale for it, the result is float32."""
    a = builder.node("Transpose", a, perm=(1, 0)) if transA else a
    b = builder.node("Transpose", b, perm=(1, 0)) if transB else b
    factor = builder.constant(tl.tensor(alpha, dtype=a_scale.dtype))
    is_plain = (
        scale
        and zero_point
        and is_plain_product(b, [b_scale, b_zero_point], [a_scale, a_zero_point, scale, zero_point])
    )
    if is_plain and (not c or c.shape == (b.shape or ())[1:]):
        unit = builder.node("Multiplier", builder.node("Mul", a_scale, factor), b_scale, scale)
        weight = builder.node("Transpose", b, perm=(1, 0))
        return builder.node("RequantizedLinear", a, weight, c, unit, a_zero_point, zero_point, b_zero_point)
    sums = builder.node("MatMulInteger", a, b, a_zero_point, b_zero_point)
    sums = builder.node("Add", sums, c) if c else sums
    unit = builder.node("Mul", builder.node("Mul", a_scale, b_scale), factor)
    real = _real(builder, sums, unit, None)
    return _quantized(builder, real, scale, zero_point, a) if scale else real
