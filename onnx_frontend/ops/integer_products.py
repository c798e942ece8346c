"""Statically quantized products and convolutions. Their sums are exact."""

from __future__ import annotations

import math
from typing import Any

import tensorlib as tl
from onnx_frontend._building.builder import Builder
from onnx_frontend._graph.dims import is_static
from onnx_frontend._graph.ir import Node, Value
from onnx_frontend._graph.operator import INTERNAL, InferredShape, expansion, op
from onnx_frontend.ops._rules import leading_size, same_shape
from onnx_frontend.ops._windows import AutoPad, Sizes, resolve_pads
from tensorlib import Tensor

F = tl.nn.functional
_MULTIPLIER = tl.Formula("a * b / y", "a", "b", "y")
_REQUANTIZERS = {
    dtype: tl.Formula(
        f"clamp(round((sums + bias) * scale) + zero, {low}, {high})", "sums", "bias", "scale", "zero"
    )
    for dtype, low, high in ((tl.uint8, 0, 255), (tl.int8, -128, 127))
}
# float32 holds a sum of this many products of 9-bit differences exactly.
_EXACT_IN_FLOAT32 = 2**24 // 255**2


def _along(vector: Tensor, trailing: int) -> Tensor:
    """One value, or one for each position on the axis that has `trailing` axes after it."""
    if vector.numel() == 1:
        return vector.reshape(())
    return vector.reshape(-1, *(1,) * trailing) if vector.ndim == 1 else vector


@op(
    "Requantize",
    domain=INTERNAL,
    kernel="quantize_linear",
    shape=same_shape,
    dtypes=lambda node: node[4].dtype,
)
def requantize(
    sums: Tensor,
    a_scale: Tensor,
    b_scale: Tensor,
    y_scale: Tensor,
    y_zero_point: Tensor,
    bias: Tensor | None = None,
    *,
    is_conv: bool = False,
) -> Tensor:
    if is_conv and {a_scale.numel(), y_scale.numel(), y_zero_point.numel()} != {1}:
        raise ValueError("its input and its output take one scale and one zero point each")
    after_channels = sums.ndim - 2 if is_conv else 0
    scale = _MULTIPLIER(
        _along(a_scale, 1), _along(b_scale, after_channels), _along(y_scale, 1), out_dtype=tl.float32
    )
    added = 0 if bias is None else _along(bias, after_channels)
    result = _REQUANTIZERS[y_zero_point.dtype](
        sums, added, scale, _along(y_zero_point, 1), out_dtype=y_zero_point.dtype
    )
    if result.shape != sums.shape:
        raise ValueError(f"its scales and zero points do not suit a result of shape {list(sums.shape)}")
    return result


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
    sums = builder.node("ConvInteger", x, w, x_zero_point, w_zero_point, **window)
    return builder.node("Requantize", sums, x_scale, w_scale, y_scale, y_zero_point, b, is_conv=True)


@expansion("ConvInteger", since=10)
def conv_integer(
    builder: Builder,
    x: Value,
    w: Value,
    x_zero_point: Value | None = None,
    w_zero_point: Value | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Sizes = (),
    group: int = 1,
    kernel_shape: Sizes = (),
    pads: Sizes = (),
    strides: Sizes = (),
) -> Value:
    """Without groups it is a product of patches with a matrix, which is packed once if it is constant."""
    if min((group, *strides, *dilations)) < 1:
        raise ValueError(f"group {group}, strides {strides} and dilations {dilations} must be positive")
    window = {"auto_pad": auto_pad, "pads": pads, "strides": strides, "dilations": dilations}
    shape: Any = w.shape
    if is_static(shape) and (len(shape) < 3 or kernel_shape not in ((), shape[2:])):
        raise ValueError(f"the weight {w} does not have the kernel_shape {list(kernel_shape)}")
    if group > 1 or not is_static(shape):
        return builder.node("GroupedIntegerConv", x, w, x_zero_point, w_zero_point, group=group, **window)
    rank = len(shape)
    patches = builder.node("Patches", x, x_zero_point, kernel=shape[2:], **window)
    filters = builder.node("Transpose", w, perm=(0, *range(2, rank), 1))
    matrix = builder.node("Reshape", filters, shape=(shape[0], math.prod(shape[1:])), allowzero=1)
    sums = builder.node("QuantizedLinear", patches, matrix, None, x_zero_point, None, None, w_zero_point)
    return builder.node("Transpose", sums, perm=(0, rank - 1, *range(1, rank - 1)))


def _patches_shape(node: Node) -> InferredShape:
    return (leading_size(node), *(None,) * (len(node.get("kernel")) + 1))


@op("Patches", domain=INTERNAL, shape=_patches_shape)
def patches(
    x: Tensor,
    zero_point: Tensor | None = None,
    *,
    kernel: Sizes,
    auto_pad: str,
    pads: Sizes,
    strides: Sizes,
    dilations: Sizes,
) -> Tensor:
    """[batch, *positions, taps * channels]. The padding is the zero point, which stands for 0."""
    rank = len(kernel)
    if x.ndim != rank + 2 or {len(strides), len(dilations)} - {0, rank}:
        raise ValueError(
            f"the input {list(x.shape)}, strides or dilations do not suit a kernel of {list(kernel)}"
        )
    sides = resolve_pads(auto_pad, pads, x.shape[2:], kernel, strides, dilations)
    image = x.movedim(1, -1).contiguous()
    if any(map(any, sides)):
        amounts = [0, 0, *(side for pair in sides[::-1] for side in pair)]
        image = F.pad(image, amounts, value=0 if zero_point is None else zero_point.item())
    strides, dilations = strides or (1,) * rank, dilations or (1,) * rank
    for dim, (taps, stride, gap) in enumerate(zip(kernel, strides, dilations, strict=True), 1):
        image = image.unfold(dim, (taps - 1) * gap + 1, stride)[..., ::gap]
    return image.movedim(rank + 1, -1).flatten(rank + 1)


def _grouped_shape(node: Node) -> InferredShape:
    x, w = node[0].shape, node[1].shape
    return (x[0], w[0], *(None,) * (len(x) - 2)) if x and w else None


@op("GroupedIntegerConv", domain=INTERNAL, shape=_grouped_shape, dtypes=lambda node: tl.int32)
def grouped_integer_conv(
    x: Tensor,
    w: Tensor,
    x_zero_point: Tensor | None = None,
    w_zero_point: Tensor | None = None,
    *,
    group: int,
    auto_pad: str,
    pads: Sizes,
    strides: Sizes,
    dilations: Sizes,
) -> Tensor:
    """A floating-point convolution, in a width that holds every partial sum."""
    if not 3 <= x.ndim == w.ndim <= 5:
        raise ValueError(f"it cannot convolve {list(x.shape)} with {list(w.shape)}")
    dtype = tl.float32 if math.prod(w.shape[1:]) <= _EXACT_IN_FLOAT32 else tl.float64
    x = x.to(dtype) - (0 if x_zero_point is None else x_zero_point.item())
    w = w.to(dtype) - (0 if w_zero_point is None else _along(w_zero_point, w.ndim - 1))
    sides = resolve_pads(auto_pad, pads, x.shape[2:], w.shape[2:], strides, dilations)
    convolve = (F.conv1d, F.conv2d, F.conv3d)[x.ndim - 3]
    return convolve(x, w, None, strides or 1, sides, dilations or 1, group).int()
