"""How the sampling kernels are given their images."""

from __future__ import annotations

import math
from typing import Any

from tensorlib._core.copying import cast, dense
from tensorlib._core.dtypes import bfloat16, float32, float64
from tensorlib._core.layout import Layout, channels_last_order
from tensorlib._core.tensor import Tensor

_FEWEST_CHANNELS = 4  # that fill a vector


def sampled_images(images: Tensor, reads: int) -> Tensor:
    """Channels-last, whose channels go a vector at a time, if so many reads of a pixel pay for the copy."""
    element = float32 if images.dtype is bfloat16 else images.dtype
    count, channels, *spatial = images.shape
    if (
        element is float64
        or channels < _FEWEST_CHANNELS
        or images.stride(1) == 1
        or 6 * reads < count * math.prod(spatial)
    ):
        return cast(images, element)
    return dense(images, element, channels_last_order(images.ndim))


def describe_images(native: Any, layout: Layout) -> None:
    """Fill a `tl_images`."""
    native.dtype, native.rank = layout.dtype._code, len(layout.shape) - 2
    native.count, native.channels, *native.sizes = layout.shape
    native.image_stride, native.channel_stride, *native.strides = layout.strides
