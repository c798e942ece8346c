"""Moving blocks of pixels into channels, and back."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Iterator

import numpy as np

from tensorlib._core import dispatch, dtypes
from tensorlib._core.arrays import wide_array, wrap_array
from tensorlib._core.copying import cast, copy_unchecked, dense
from tensorlib._core.layout import Shape, dense_layout
from tensorlib._core.tensor import Tensor, allocate, layout_in
from tensorlib._core.windows import Padding, Sizes, Window, pads_for, sizes_for
from tensorlib.nn.functional._padding import pad

__all__ = ["channel_shuffle", "fold", "pixel_shuffle", "pixel_unshuffle", "unfold"]

dispatch.register("channel_shuffle", "pixel_shuffle", "pixel_unshuffle", "unfold", dtypes=dtypes.ALL)
dispatch.register_float32_only("fold")


def _rearranged(input: Tensor, split: Shape, order: Shape, merged: Shape) -> Tensor:
    """A copy whose last three dimensions are split, reordered and merged."""
    batch = input.shape[:-3]
    source = input.reshape(math.prod(batch), *split).permute(0, *order)
    return copy_unchecked(allocate(dense_layout(input.dtype, source.shape)), source).reshape(*batch, *merged)


def channel_shuffle(input: Tensor, groups: int) -> Tensor:
    """Take one channel from each group in turn."""
    shape, groups = layout_in("channel_shuffle", input).shape, operator.index(groups)
    if len(shape) < 3 or groups < 1 or shape[1] % groups:
        raise RuntimeError(f"channel_shuffle: the channels of {input._layout} do not make {groups} groups")
    return _rearranged(
        input.reshape(shape[0], shape[1], math.prod(shape[2:]), 1),
        (groups, shape[1] // groups, math.prod(shape[2:])),
        (2, 1, 3),
        shape[1:],
    )


def pixel_shuffle(input: Tensor, upscale_factor: int) -> Tensor:
    """Turn [..., C * r * r, H, W] into [..., C, H * r, W * r]."""
    layout, r = layout_in("pixel_shuffle", input), operator.index(upscale_factor)
    if len(layout.shape) < 3 or r < 1 or layout.shape[-3] % (r * r):
        raise RuntimeError(f"pixel_shuffle: the channels of {layout} do not make blocks of {r} by {r}")
    channels, (height, width) = layout.shape[-3] // (r * r), layout.shape[-2:]
    return _rearranged(
        input, (channels, r, r, height, width), (1, 4, 2, 5, 3), (channels, height * r, width * r)
    )


def pixel_unshuffle(input: Tensor, downscale_factor: int) -> Tensor:
    """Turn [..., C, H * r, W * r] into [..., C * r * r, H, W]."""
    layout, r = layout_in("pixel_unshuffle", input), operator.index(downscale_factor)
    if len(layout.shape) < 3 or r < 1 or layout.shape[-2] % r or layout.shape[-1] % r:
        raise RuntimeError(f"pixel_unshuffle: the pixels of {layout} do not make blocks of {r} by {r}")
    channels, height, width = layout.shape[-3], layout.shape[-2] // r, layout.shape[-1] // r
    return _rearranged(
        input, (channels, height, r, width, r), (1, 3, 5, 2, 4), (channels * r * r, height, width)
    )


def _window(
    operation: str, kernel: Sizes, dilation: Sizes, padding: Padding, stride: Sizes, rank: int = 2
) -> Window:
    return Window(
        sizes_for(operation, "kernel_size", kernel, rank),
        sizes_for(operation, "stride", stride, rank),
        pads_for(operation, padding, rank),
        sizes_for(operation, "dilation", dilation, rank),
    )


def _tap_slices(window: Window, blocks: Shape) -> Iterator[tuple[slice, ...]]:
    """For each place in the kernel, the pixels of the padded image that it visits."""
    by_dimension = []
    for count, kernel, stride, dilation in zip(
        blocks, window.kernel, window.stride, window.dilation, strict=True
    ):
        span = (count - 1) * stride + 1
        by_dimension.append([slice(tap * dilation, tap * dilation + span, stride) for tap in range(kernel)])
    return itertools.product(*by_dimension)


def unfold(
    input: Tensor, kernel_size: Sizes, dilation: Sizes = 1, padding: Sizes = 0, stride: Sizes = 1
) -> Tensor:
    """The sliding blocks of [batch, C, H, W] as the columns of [batch, C * kernel area, blocks]."""
    if len(layout_in("unfold", input).shape) not in (3, 4):
        raise RuntimeError(f"unfold: expected [batch,] channels, height and width, got {input._layout}")
    window = _window("unfold", kernel_size, dilation, padding, stride)
    blocks = window.output_size("unfold", input.shape[-2:])
    image = pad(input, (*window.pads[1], *window.pads[0]))
    for dim, kernel, step, gap in zip(
        range(image.ndim - 2, image.ndim), window.kernel, window.stride, window.dilation, strict=True
    ):
        image = image.unfold(dim, (kernel - 1) * gap + 1, step)[..., ::gap]
    columns = image.movedim((-2, -1), (-4, -3))
    depth = input.shape[-3] * math.prod(window.kernel)
    return dense(columns).reshape(*input.shape[:-3], depth, math.prod(blocks))


def fold(
    input: Tensor,
    output_size: Sizes,
    kernel_size: Sizes,
    dilation: Sizes = 1,
    padding: Padding = 0,
    stride: Sizes = 1,
) -> Tensor:
    """Put the columns that `unfold` makes back into an image, adding where blocks overlap.

    Beyond PyTorch, the image may have more than two dimensions, and `padding` may hold pairs.
    """
    rank = max(len(output_size), 2) if isinstance(output_size, (tuple, list)) else 2
    shape, size = layout_in("fold", input).shape, sizes_for("fold", "output_size", output_size, rank)
    window = _window("fold", kernel_size, dilation, padding, stride, rank)
    blocks, area = window.output_size("fold", size), math.prod(window.kernel)
    if len(shape) not in (2, 3) or shape[-2] % area or shape[-1] != math.prod(blocks):
        raise RuntimeError(
            f"fold: expected [batch, channels * {area}, {math.prod(blocks)}], got {input._layout}"
        )
    channels = (*shape[:-2], shape[-2] // area)
    tiles = tuple(map(operator.mul, blocks, window.kernel))
    is_plain = not any(map(any, window.pads)) and max(window.dilation) == 1
    if is_plain and window.stride == window.kernel and tiles == size:  # each pixel comes from one column
        first = len(channels)
        order = [dim for axis in range(first, first + rank) for dim in (axis + rank, axis)]
        source = input.reshape(*channels, *window.kernel, *blocks).permute(*range(first), *order)
        return copy_unchecked(allocate(dense_layout(input.dtype, source.shape)), source).reshape(
            *channels, *size
        )
    padded = [length + sum(pair) for length, pair in zip(size, window.pads, strict=True)]
    columns = np.moveaxis(wide_array(input).reshape(*channels, area, *blocks), len(channels), 0)
    image = np.zeros((*channels, *padded), columns.dtype)
    with np.errstate(all="ignore"):
        for column, pixels in zip(columns, _tap_slices(window, blocks), strict=True):
            image[(slice(None),) * len(channels) + tuple(pixels)] += column
    return cast(pad(wrap_array(image), [-side for pair in window.pads[::-1] for side in pair]), input.dtype)
