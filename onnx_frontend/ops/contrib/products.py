"""Matrix products with transposes, and with 8-bit operands."""

from __future__ import annotations

from typing import Literal

import tensorlib as tl
from onnx_frontend._building.builder import Builder
from onnx_frontend._graph.ir import Value
from onnx_frontend.ops._rules import sizes_of
from onnx_frontend.ops.casts import cast
from onnx_frontend.ops.contrib._declare import contrib, plus, require_shape, width_of


def _arranged(builder: Builder, x: Value, is_transposed: int, has_rows_first: int) -> Value:
    if not (is_transposed or has_rows_first):
        return x
    axes = list(range(len(sizes_of(x))))
    if has_rows_first:
        if len(axes) < 3:
            raise ValueError(f"{x} has no batch dimensions to transpose")
        axes = [*axes[1:-1], 0, axes[-1]]
    if is_transposed:
        axes[-2:] = axes[-2:][::-1]
    return builder.node("Transpose", x, perm=tuple(axes))


@contrib("FusedMatMul")
@contrib("TransposeMatMul")
def fused_matmul(
    builder: Builder,
    a: Value,
    b: Value,
    *,
    alpha: float = 1.0,
    transA: Literal[0, 1] = 0,
    transB: Literal[0, 1] = 0,
    transBatchA: Literal[0, 1] = 0,
    transBatchB: Literal[0, 1] = 0,
) -> Value:
    a, b = _arranged(builder, a, transA, transBatchA), _arranged(builder, b, transB, transBatchB)
    if alpha == 1:
        return builder.node("MatMul", a, b)
    if b.rank == 2:
        weight = builder.node("Transpose", b, perm=(1, 0))
        return builder.node("Linear", a, weight, None, builder.constant(tl.tensor([alpha], dtype=tl.float32)))
    # In float32, since the product may fit in half only once it is scaled.
    product = builder.node("MatMul", cast(builder, a, tl.float32), cast(builder, b, tl.float32))
    scale = builder.constant(tl.tensor(alpha, dtype=tl.float32))
    return cast(builder, builder.node("Mul", product, scale), a.dtype)


@contrib("MatMulIntegerToFloat", quantized="a b a_zero_point b_zero_point")
def matmul_integer_to_float(
    builder: Builder,
    a: Value,
    b: Value,
    a_scale: Value,
    b_scale: Value,
    a_zero_point: Value | None = None,
    b_zero_point: Value | None = None,
    bias: Value | None = None,
) -> Value:
    require_shape("bias", bias, width_of(b))
    sums = cast(builder, builder.node("MatMulInteger", a, b, a_zero_point, b_zero_point), tl.float32)
    scale = builder.node("Mul", cast(builder, a_scale, tl.float32), cast(builder, b_scale, tl.float32))
    result = plus(builder, builder.node("Mul", sums, scale), bias and cast(builder, bias, tl.float32))
    return cast(builder, result, b_scale.dtype)


@contrib("DynamicQuantizeMatMul", quantized="b b_zero_point")
def dynamic_quantize_matmul(
    builder: Builder,
    a: Value,
    b: Value,
    b_scale: Value,
    b_zero_point: Value | None = None,
    bias: Value | None = None,
) -> Value:
    levels, scale, zero_point = builder.nodes("DynamicQuantizeLinear", 3, a)
    return matmul_integer_to_float(builder, levels, b, scale, b_scale, zero_point, b_zero_point, bias)
