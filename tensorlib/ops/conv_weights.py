"""Convolution weights in the forms that the kernels read."""

from __future__ import annotations

import math
import operator

import numpy as np

from tensorlib._core.arrays import Array, through_numpy
from tensorlib._core.copying import dense
from tensorlib._core.dtypes import COMPUTED_IN_FLOAT32, float32, int16
from tensorlib._core.layout import Layout
from tensorlib._core.multipliers import Products, reason_for_float32
from tensorlib._core.rows import kernel_operand
from tensorlib._core.runtime import lib
from tensorlib._core.tensor import Tensor, layout_in
from tensorlib.ops.packing import (
    PackedLayout,
    PackedWeight,
    pack_matrices,
    pack_unless_declined,
    packed_layout,
    packed_weight,
)
from tensorlib.ops.views import permute, reshape

__all__ = ["pack_conv_weight"]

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
