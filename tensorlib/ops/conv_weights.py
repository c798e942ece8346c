"""Convolution weights in the forms that the kernels read."""

from __future__ import annotations

import math
import operator

import numpy as np

from tensorlib._core.arrays import Array, from_numpy, numpy, through_numpy
from tensorlib._core.copying import dense
from tensorlib._core.dtypes import COMPUTED_IN_FLOAT32, float32, int16
from tensorlib._core.layout import Layout, Shape
from tensorlib._core.multipliers import Products, reason_for_float32
from tensorlib._core.rows import kernel_operand
from tensorlib._core.runtime import lib
from tensorlib._core.tensor import Tensor, layout_in
from tensorlib._core.windows import Sizes, sizes_for
from tensorlib.ops.packing import (
    PackedLayout,
    PackedWeight,
    pack_matrices,
    pack_unless_declined,
    packed_layout,
    packed_weight,
)
from tensorlib.ops.views import permute, reshape

__all__ = ["pack_conv_transpose_weight", "pack_conv_weight"]

# A filter's values at the points 0, 1, -1, 2, -2 and infinity, over their interpolation weights.
_WINOGRAD_FILTER = np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24


def check_filters(operation: str, weight: Layout | PackedLayout, groups: int) -> None:
    if not 3 <= len(weight.shape) <= 5 or 0 in weight.shape[2:]:
        raise RuntimeError(
            f"{operation}: a weight has 3 to 5 dimensions and a kernel that is not empty, unlike {weight}"
        )
    if operator.index(groups) < 1 or weight.shape[0] % groups:
        raise RuntimeError(f"{operation}: the weight {weight} cannot be split into {groups} groups")


def _is_narrow(group_width: int, kernel: list[int]) -> bool:
    """Whether the depthwise kernel beats a product for each group, which leaves most of its tile idle."""
    return group_width == 1 or (group_width in (2, 4, 8) and len(kernel) <= 2 and kernel[-1] == 3)


def _depthwise_parts(weight: Array) -> Array:
    """[group width, taps, channels], where part d has each channel c's weights for the filter c ^ d."""
    channels, width = np.arange(weight.shape[0]), weight.shape[1]
    return np.stack([weight[channels ^ part, channels % width].T for part in range(width)])


def pack_conv_weight(
    weight: Tensor, groups: int = 1, *, winograd: bool = False, products: Products = "float32"
) -> PackedWeight:
    """Pack an [out_channels, in_channels / groups, *kernel] weight for `conv1d`, `conv2d` or `conv3d`.

    A convolution with a packed weight leaves its result channels-last in memory.
    `winograd` is for 3x3 kernels at stride 1. It needs a quarter of the multiplications, but holds four
    float32 values for each weight, errs by about 1e-5 of the largest output, and spreads an infinity or
    NaN over its 4x4 tile of outputs. `products` is as in `pack_linear_weight`.
    """
    declined = reason_for_float32("pack_conv_weight", products)
    layout = layout_in("pack_conv_weight", weight)
    check_filters("pack_conv_weight", layout, groups)
    if layout.dtype not in COMPUTED_IN_FLOAT32:
        raise RuntimeError(f"pack_conv_weight: expected a half or float32 weight, got {layout}")
    filters, channels, *kernel = layout.shape
    taps = math.prod(kernel)
    if winograd:
        if kernel != [3, 3] or groups != 1 or not layout.numel:
            raise RuntimeError(f"pack_conv_weight: Winograd is for ungrouped 3x3 kernels, not {layout}")
        both = np.kron(_WINOGRAD_FILTER, _WINOGRAD_FILTER)
        points = through_numpy(lambda w: both @ w.reshape(-1, 9).T, weight, result=float32)
        method, stored, declined = lib.TL_CONV_WINOGRAD, float32, "Winograd's method needs them"
        data = pack_matrices(reshape(points, 36, filters, channels))
    elif filters == groups * channels and groups > 1 and _is_narrow(channels, kernel):
        method, stored, declined = lib.TL_CONV_DEPTHWISE, float32, "the groups are narrow"
        data = dense(through_numpy(_depthwise_parts, reshape(weight, filters, channels, taps)))
    else:
        patches = kernel_operand(permute(weight, 0, *range(2, weight.ndim), 1))
        matrices = reshape(patches, groups, filters // groups, taps * channels)
        data, declined = pack_unless_declined(matrices, declined, taps)
        method, stored = lib.TL_CONV_GEMM, patches.dtype if declined else int16
    return packed_weight(
        packed_layout("conv", layout.dtype, layout.shape, method, stored._code, groups), data, declined
    )


def phase_filters(weight: Tensor, stride: Shape, dilation: Shape, groups: int) -> Tensor:
    """A transposed convolution is a plain one with a set of filters for each phase of its stride."""
    channels, filters, *kernel = weight.shape
    rank = len(kernel)
    reach = [(size - 1) * step + 1 for size, step in zip(kernel, dilation, strict=True)]
    taps = [-(-size // step) for size, step in zip(reach, stride, strict=True)]
    source = numpy(weight)
    spread = np.zeros((channels, filters, *np.multiply(taps, stride)), source.dtype)
    spread[:, :, *(slice(0, size, step) for size, step in zip(reach, dilation, strict=True))] = source
    split = spread.reshape(
        groups, channels // groups, filters, *(n for pair in zip(taps, stride, strict=True) for n in pair)
    )
    tap_axes, phase_axes = range(3, 3 + 2 * rank, 2), range(4, 4 + 2 * rank, 2)
    ordered = np.flip(split, tuple(tap_axes)).transpose(0, *phase_axes, 2, 1, *tap_axes)
    shape = (groups * math.prod(stride) * filters, channels // groups, *taps)
    return from_numpy(ordered.copy().reshape(shape))


def pack_conv_transpose_weight(
    weight: Tensor, stride: Sizes = 1, dilation: Sizes = 1, groups: int = 1, *, products: Products = "float32"
) -> PackedWeight:
    """Pack an [in_channels, out_channels / groups, *kernel] weight for the `conv_transpose` functions."""
    name = "pack_conv_transpose_weight"
    reason_for_float32(name, products)
    layout = layout_in(name, weight)
    check_filters(name, layout, groups)
    stride, dilation = (
        sizes_for(name, "stride and dilation", each, weight.ndim - 2) for each in (stride, dilation)
    )
    if min(*stride, *dilation) < 1:
        raise RuntimeError(f"{name}: stride {stride} and dilation {dilation} must be positive")
    plain = pack_conv_weight(phase_filters(weight, stride, dilation, groups), groups, products=products)
    details = plain._layout, stride, dilation, groups
    return packed_weight(
        packed_layout("conv_transpose", layout.dtype, layout.shape, *details), plain._data, plain.declined
    )
