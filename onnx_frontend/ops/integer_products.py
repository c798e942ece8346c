"""Statically quantized products and convolutions. Their sums are exact."""

from __future__ import annotations

from typing import Any

import tensorlib as tl
from onnx_frontend._building.builder import Builder
from onnx_frontend._graph.dims import broadcast
from onnx_frontend._graph.ir import Value
from onnx_frontend._graph.operator import INTERNAL, expansion, op
from onnx_frontend.ops._rules import same_shape
from tensorlib import Tensor

_MULTIPLIER = tl.Formula("a * b / y", "a", "b", "y")
_REQUANTIZERS = {
    dtype: tl.Formula(f"clamp(round(sums * scale) + zero, {low}, {high})", "sums", "scale", "zero")
    for dtype, low, high in ((tl.uint8, 0, 255), (tl.int8, -128, 127))
}


def _for_rows(vector: Tensor) -> Tensor:
    if vector.numel() == 1:
        return vector.reshape(())
    return vector.unsqueeze(-1) if vector.ndim == 1 else vector


@op(
    "Requantize",
    domain=INTERNAL,
    kernel="quantize_linear",
    shape=same_shape,
    dtypes=lambda node: node[4].dtype,
)
def requantize(
    sums: Tensor, a_scale: Tensor, b_scale: Tensor, y_scale: Tensor, y_zero_point: Tensor
) -> Tensor:
    """For what RequantizedLinear does not take: two activations, or a scale for each row."""
    b_scale = b_scale.reshape(()) if b_scale.numel() == 1 else b_scale
    scale = _MULTIPLIER(_for_rows(a_scale), b_scale, _for_rows(y_scale), out_dtype=tl.float32)
    result = _REQUANTIZERS[y_zero_point.dtype](
        sums, scale, _for_rows(y_zero_point), out_dtype=y_zero_point.dtype
    )
    if result.shape != sums.shape:
        raise ValueError(f"its scales and zero points do not suit a result of shape {list(sums.shape)}")
    return result


@op(
    "Multiplier",
    domain=INTERNAL,
    kernel="quantize_linear",
    shape=lambda node: broadcast(*(value.shape for value in node.operands)),
    dtypes=lambda node: tl.float32,
)
def multiplier(x_scale: Tensor, w_scale: Tensor, y_scale: Tensor) -> Tensor:
    """From the units of a layer's sums to those of its output."""
    if {x_scale.numel(), y_scale.numel()} != {1}:
        raise ValueError("its input and its output take one scale and one zero point each")
    return _MULTIPLIER(x_scale, w_scale, y_scale, out_dtype=tl.float32)


def is_plain_product(b: Value, of_columns: list[Value], of_tensors: list[Value]) -> bool:
    """Whether a product with this weight, and these scales and zero points, suits RequantizedLinear."""
    return (
        b.rank == 2
        and b.constant is not None
        and all(each.rank in (0, 1) for each in of_columns)
        and all(each.shape in ((), (1,)) for each in of_tensors)
    )


@expansion("QLinearMatMul", since=10)
def q_linear_matmul(
    builder: Builder,
    a: Value,
    a_scale: Value,
    a_zero_point: Value,
    b: Value,
    b_scale: Value,
    b_zero_point: Value,
    y_scale: Value,
    y_zero_point: Value,
) -> Value:
    if is_plain_product(b, [b_scale, b_zero_point], [a_scale, a_zero_point, y_scale, y_zero_point]):
        weight, scale = (
            builder.node("Transpose", b, perm=(1, 0)),
            builder.node("Multiplier", a_scale, b_scale, y_scale),
        )
        return builder.node(
            "RequantizedLinear", a, weight, None, scale, a_zero_point, y_zero_point, b_zero_point
        )
    sums = builder.node("MatMulInteger", a, b, a_zero_point, b_zero_point)
    return builder.node("Requantize", sums, a_scale, b_scale, y_scale, y_zero_point)


@expansion("QLinearConv", since=10)
def q_linear_conv(
    builder: Builder,
    x: Value,
    x_scale: Value,
    x_zero_point: Value,
    w: Value,
    w_scale: Value,
    w_zero_point: Value,
    y_scale: Value,
    y_zero_point: Value,
    b: Value | None = None,
    **window: Any,
) -> Value:
    terms = b, builder.node("Multiplier", x_scale, w_scale, y_scale), x_zero_point, y_zero_point, w_zero_point
    return builder.node("Convolution", x, w, *terms, step="QuantizedConv", **window)


@expansion("ConvInteger", since=10)
def conv_integer(
    builder: Builder,
    x: Value,
    w: Value,
    x_zero_point: Value | None = None,
    w_zero_point: Value | None = None,
    **window: Any,
) -> Value:
    return builder.node(
        "Convolution", x, w, None, None, x_zero_point, None, w_zero_point, step="QuantizedConv", **window
    )
