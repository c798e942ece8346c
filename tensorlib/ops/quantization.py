"""8-bit quantization, and exact products of quantized tensors."""

from __future__ import annotations

from tensorlib._core import dispatch
from tensorlib._core.copying import dense
from tensorlib._core.dtypes import (
    KERNEL_FLOATS,
    checked_dtype,
    dtype,
    float32,
    int8,
    int16,
    int32,
    uint8,
    uint16,
)
from tensorlib._core.epilogue import Activation, fill_epilogue, finish_apart, per_column
from tensorlib._core.launching import Plan, launch
from tensorlib._core.layout import Layout, dense_layout, plan_cache
from tensorlib._core.rows import is_kernel_operand, kernel_operand
from tensorlib._core.runtime import ffi
from tensorlib._core.tensor import Tensor, allocate, layout_in
from tensorlib.ops.formula import Formula
from tensorlib.ops.packing import PackedLayout, PackedWeight, pack_linear_weight

__all__ = ["dequantize_linear", "dynamic_quantize_linear", "quantize_linear", "quantized_linear"]

dispatch.register("dynamic_quantize_linear", "quantize_linear", "dequantize_linear", "quantized_linear")

_SCALE, _ZERO_POINT = dense_layout(float32, ()), dense_layout(uint8, ())
_QUANTIZERS = {
    element: Formula(f"clamp(round(x / scale) + zero, {low}, {high})", "x", "scale", "zero")
    for element, low, high in ((uint8, 0, 255), (int8, -128, 127), (uint16, 0, 65535), (int16, -32768, 32767))
}
_DEQUANTIZE = Formula("(q - zero) * scale", "q", "scale", "zero")


@plan_cache
def _dynamic_plan(x: Layout) -> Plan:
    return Plan("dynamic_quantize", (x.dtype._code, x.numel), dense_layout(uint8, x.shape), results=3)


def dynamic_quantize_linear(input: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Quantize to uint8 over the input's own range, widened to include 0: `(q, scale, zero_point)`.

    The scale is float32. It is 1 for all-zero or empty input, and NaN if the input holds a NaN.
    """
    layout = layout_in("dynamic_quantize_linear", input)
    if not is_kernel_operand(layout):
        if not layout.dtype.is_floating_point:
            raise RuntimeError(f"dynamic_quantize_linear: expected a floating-point tensor, got {layout}")
        input = kernel_operand(input)
    scale, zero = allocate(_SCALE), allocate(_ZERO_POINT)
    return launch(_dynamic_plan(input._layout), scale, zero, input), scale, zero


def quantize_linear(
    input: Tensor, scale: Tensor | float, zero_point: Tensor | int = 0, dtype: dtype = uint8
) -> Tensor:
    """`round(input / scale) + zero_point`, saturated to an 8-bit or 16-bit dtype. Operands broadcast."""
    if dtype not in _QUANTIZERS:
        raise RuntimeError(f"quantize_linear: cannot quantize to {dtype}")
    return _QUANTIZERS[dtype](input, scale, zero_point, out_dtype=dtype)


def dequantize_linear(
    input: Tensor, scale: Tensor | float, zero_point: Tensor | int = 0, dtype: dtype = float32
) -> Tensor:
    """`(input - zero_point) * scale`, computed in float32. Operands broadcast."""
    return _DEQUANTIZE(input, scale, zero_point, out_dtype=dtype)


@plan_cache
def _plan(
    a: Layout,
    b: PackedLayout,
    element: dtype,
    activation: Activation,
    a_zero: Layout | None,
    a_scale: Layout | None,
    b_zero: Layout | None,
    scale: Layout | None,
    bias: Layout | None,
    residual: Layout | None,
) -> tuple[Plan, bool]:
    """The plan, and whether the kernel can read every operand as it is."""
    name = "quantized_linear"
    if b.kind != "linear" or {a.dtype, b.dtype} - {int8, uint8} or a.shape[-1:] != b.shape[1:]:
        raise RuntimeError(f"{name}: cannot multiply {a} by {b}")
    n, k = b.shape
    if (a_zero and (a_zero.numel != 1 or a_zero.dtype is not a.dtype)) or (a_scale and a_scale.numel != 1):
        raise RuntimeError(f"{name}: the input takes one scale, and one zero point of its own dtype")
    for each in (b_zero, scale, bias):
        if each and (len(each.shape) > 1 or each.numel not in (1, n)):
            raise RuntimeError(f"{name}: expected one value or {n}, got {each}")
    if b_zero and b_zero.dtype.is_floating_point:
        raise RuntimeError(f"{name}: zero points are integers, not {b_zero.dtype}")
    has_epilogue = any((activation, a_scale, scale, bias, residual))
    if checked_dtype(name, element) not in KERNEL_FLOATS and (element is not int32 or has_epilogue):
        raise RuntimeError(
            f"{name}: the result is float16, float32, or int32 with no scale or bias; not {element}"
        )
    result = dense_layout(element, (*a.shape[:-1], n))
    native = ffi.new("tl_integer_gemm_plan *")
    native.m, native.n, native.k = result.numel // max(n, 1), n, k
    native.a_dtype, native.b_dtype = a.dtype._code, b.dtype._code
    fill_epilogue(native.epilogue, element, activation, scale, bias, residual)
    if b_zero:
        stored = b.dtype if b_zero.dtype is b.dtype else int32
        native.b_zero_dtype, native.b_zero_stride = stored._code, stored.itemsize * (b_zero.numel > 1)
    is_direct = a.is_contiguous and all(map(is_kernel_operand, (scale, bias, residual)))
    is_direct &= (not a_scale or a_scale.dtype is float32) and (not bias or bias.numel == n)
    is_direct &= not b_zero or (b_zero.is_contiguous and b_zero.dtype in (b.dtype, int32))
    return Plan("integer_gemm", native, result), is_direct and (
        not residual or residual.shape == result.shape
    )


def quantized_linear(
    input: Tensor,
    weight: Tensor | PackedWeight,
    bias: Tensor | None = None,
    *,
    input_zero_point: Tensor | None = None,
    input_scale: Tensor | None = None,
    weight_zero_point: Tensor | None = None,
    weight_scale: Tensor | None = None,
    residual: Tensor | None = None,
    activation: Activation = None,
    out_dtype: dtype = int32,
) -> Tensor:
    """`(input - input_zero_point) @ (weight - weight_zero_point).T` on 8-bit operands, exactly.

    With a floating-point `out_dtype` the sums are multiplied by both scales, and then get the bias,
    residual and activation as in `linear`. The weight may have a zero point and scale for each feature.
    """
    layout = layout_in("quantized_linear", input)
    if not isinstance(weight, PackedWeight):
        weight = pack_linear_weight(weight)
    operands = input_zero_point, input_scale, weight_zero_point, weight_scale, bias, residual
    layouts = [None if each is None else layout_in("quantized_linear", each) for each in operands]
    plan, is_direct = _plan(layout, weight._layout, out_dtype, activation, *layouts)
    if not is_direct and residual is not None and residual.shape != plan.layout.shape:
        sums = quantized_linear(
            input,
            weight,
            bias,
            input_zero_point=input_zero_point,
            input_scale=input_scale,
            weight_zero_point=weight_zero_point,
            weight_scale=weight_scale,
            out_dtype=float32,
        )
        return finish_apart(sums, [residual], activation, out_dtype)
    if not is_direct:
        input, bias = dense(input), per_column(bias, plan.native.n)
        input_scale = None if input_scale is None else dense(input_scale, float32)
        weight_scale, residual = (None if x is None else kernel_operand(x) for x in (weight_scale, residual))
        if weight_zero_point is not None:
            is_own = weight_zero_point.dtype is weight.dtype
            weight_zero_point = dense(weight_zero_point, weight.dtype if is_own else int32)
    ready = input, input_zero_point, input_scale, weight, weight_zero_point, weight_scale, bias, residual
    return launch(plan, *ready)
