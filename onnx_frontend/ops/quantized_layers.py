"""The steps that keep activations in 8 bits. Fusions and the QLinear operators write them."""

from __future__ import annotations

from typing import Any

import tensorlib as tl
from onnx_frontend._graph.ir import Node
from onnx_frontend._graph.operator import INTERNAL, op
from onnx_frontend.ops._rules import broadcast_shape, same_shape
from onnx_frontend.ops._windows import Pairs, Sizes, resolve_pads
from onnx_frontend.ops.convolution import conv_shape
from onnx_frontend.ops.products import linear_shape
from tensorlib import Tensor


def _packed(weight: Tensor | tl.PackedWeight, zero_point: Tensor | None, groups: int = 1) -> tl.PackedWeight:
    return tl.pack_quantized_weight(weight, zero_point, groups) if isinstance(weight, Tensor) else weight


def _packed_at_load(weight: Tensor, node: Node) -> Tensor | tl.PackedWeight:
    zero_point = node.input(6)
    if zero_point and zero_point.constant is None:
        return weight
    return _packed(weight, zero_point.constant if zero_point else None, node.get("groups") or 1)


def _layer_dtype(node: Node) -> tl.dtype:
    return node[5].dtype if node.input(5) else tl.float32 if node.input(3) else tl.int32


_LAYER: dict[str, Any] = {"domain": INTERNAL, "dtypes": _layer_dtype, "prepack": {1: _packed_at_load}}


@op("QuantizedConv", kernel="quantized_conv", shape=conv_shape, **_LAYER)
def quantized_conv(
    x: Tensor,
    weight: Any,
    bias: Tensor | None = None,
    scale: Tensor | None = None,
    input_zero_point: Tensor | None = None,
    output_zero_point: Tensor | None = None,
    weight_zero_point: Tensor | None = None,
    *,
    stride: Sizes,
    padding: Pairs,
    dilation: Sizes,
    groups: int,
    same: str = "",
    bounds: tuple[int, int] | None = None,
) -> Tensor:
    if same and x.ndim == len(weight.shape):
        padding = resolve_pads(same, None, x.shape[2:], weight.shape[2:], stride, dilation)
    return tl.quantized_conv(
        x, _packed(weight, weight_zero_point, groups), bias, stride, padding, dilation, groups,
        input_zero_point=input_zero_point, scale=scale, output_zero_point=output_zero_point, bounds=bounds,
    )  # fmt: skip


@op("RequantizedLinear", kernel="requantized_linear", shape=lambda node: linear_shape(node, False), **_LAYER)
def requantized_linear(
    x: Tensor,
    weight: Any,
    bias: Tensor | None = None,
    scale: Tensor | None = None,
    input_zero_point: Tensor | None = None,
    output_zero_point: Tensor | None = None,
    weight_zero_point: Tensor | None = None,
    *,
    bounds: tuple[int, int] | None = None,
) -> Tensor:
    return tl.requantized_linear(
        x, _packed(weight, weight_zero_point), bias,
        input_zero_point=input_zero_point, scale=scale, output_zero_point=output_zero_point, bounds=bounds,
    )  # fmt: skip


op("QuantizedAdd", domain=INTERNAL, kernel="quantized_binary", shape=broadcast_shape)(tl.quantized_add)
op("QuantizedMul", domain=INTERNAL, kernel="quantized_binary", shape=broadcast_shape)(tl.quantized_mul)
op("QuantizedLookup", domain=INTERNAL, kernel="quantized_lookup", shape=same_shape)(tl.quantized_lookup)


@op("SameLevels", domain=INTERNAL, kernel="copy", shape=same_shape)
def same_levels(x: Tensor) -> Tensor:
    """What is left of a lookup that changes nothing."""
    return x


@op("QuantizedPool", domain=INTERNAL, kernel="quantized_pool")
def quantized_pool(
    x: Tensor,
    *,
    kernel_shape: Sizes,
    strides: Sizes,
    dilations: Sizes,
    pads: Sizes | None = None,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    mean: tuple[tl.Quantization, tl.Quantization] | None = None,
) -> Tensor:
    """The maximum, unless `mean` gives the input's quantization and the result's."""
    if x.ndim != len(kernel_shape) + 2:
        raise ValueError(
            f"a kernel of {list(kernel_shape)} needs {len(kernel_shape) + 2} dimensions, not {x.ndim}"
        )
    window = (
        kernel_shape,
        strides,
        resolve_pads(auto_pad, pads, x.shape[2:], kernel_shape, strides, dilations),
    )
    if mean is None:
        return tl.quantized_max_pool(x, *window, dilations, bool(ceil_mode))
    return tl.quantized_avg_pool(
        x, *window, bool(ceil_mode), bool(count_include_pad), quantization=mean[0], output=mean[1]
    )


@op("QuantizedGlobalPool", domain=INTERNAL, kernel="quantized_pool")
def quantized_global_pool(
    x: Tensor, *, mean: tuple[tl.Quantization, tl.Quantization], keepdims: int
) -> Tensor:
    means = tl.quantized_avg_pool(x, x.shape[2:], quantization=mean[0], output=mean[1])
    return means if keepdims else means.flatten(1)
