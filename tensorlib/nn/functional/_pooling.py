"""Pooling over one to three spatial dimensions, with or without a batch dimension.

Beyond PyTorch: `padding` may hold a (before, after) pair of any size for each dimension, `avg_pool` takes a
`dilation` and an `out_dtype`, and `channels_last=True` leaves the result's channels innermost in memory.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from tensorlib._core import dispatch
from tensorlib._core.copying import cast
from tensorlib._core.dtypes import COMPUTED_IN_FLOAT32, checked_dtype, dtype, float32, float64
from tensorlib._core.layout import Layout
from tensorlib._core.tensor import Tensor
from tensorlib._core.windows import (
    Padding,
    Sizes,
)
from tensorlib.nn.functional._checks import floating_layout
from tensorlib.nn.functional._windows import (
    batched,
    formatted_like,
    maxima_and_indices,
    pool_any_dtype,
    pooling_window,
    rename,
    window_taps,
)

__all__ = [
    "avg_pool1d", "avg_pool2d", "avg_pool3d", "lp_pool1d", "lp_pool2d", "lp_pool3d", "max_pool1d",
    "max_pool2d", "max_pool3d",
]  # fmt: skip

dispatch.register(*(name for name in __all__ if not name.startswith("lp")))
dispatch.register_float32_only("lp_pool", "lp_pool1d", "lp_pool2d", "lp_pool3d", native=True)
dispatch.register_float32_only("max_pool_with_indices")


def _wide_dtype(layout: Layout) -> dtype:
    return float32 if layout.dtype in COMPUTED_IN_FLOAT32 else float64


def _max_pool(rank: int) -> Callable[..., Any]:
    name = f"max_pool{rank}d"

    def max_pool(
        input: Tensor,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Padding = 0,
        dilation: Sizes = 1,
        ceil_mode: bool = False,
        return_indices: bool = False,
        *,
        channels_last: bool = False,
    ) -> Tensor | tuple[Tensor, ...]:
        """The largest value in each window and, if asked for, its flat position within the channel."""
        x = batched(name, input, rank)
        window = pooling_window(name, rank, kernel_size, stride, padding, dilation, ceil_mode)
        if return_indices:
            both = maxima_and_indices(x, window_taps(name, window, x.shape[2:]))
            return tuple(formatted_like(each, input, channels_last) for each in both)
        return formatted_like(pool_any_dtype(name, "max", x, window, x.dtype), input, channels_last)

    rename(max_pool, name)
    return max_pool


def _avg_pool(rank: int) -> Callable[..., Tensor]:
    name = f"avg_pool{rank}d"

    def avg_pool(
        input: Tensor,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Padding = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
        *,
        dilation: Sizes = 1,
        channels_last: bool = False,
        out_dtype: dtype | None = None,
    ) -> Tensor:
        """The mean of each window, or its sum over `divisor_override`."""
        x = batched(name, input, rank)
        window = pooling_window(name, rank, kernel_size, stride, padding, dilation, ceil_mode)
        element = checked_dtype(name, out_dtype or x.dtype)
        if divisor_override is None:
            pooling = "mean_with_padding" if count_include_pad else "mean"
            return formatted_like(pool_any_dtype(name, pooling, x, window, element), input, channels_last)
        if divisor_override == 0:
            raise RuntimeError(f"{name}: divisor_override cannot be 0")
        sums = pool_any_dtype(name, "sum", x, window, _wide_dtype(x._layout))
        return formatted_like(cast(sums / divisor_override, element), input, channels_last)

    rename(avg_pool, name)
    return avg_pool


def _lp_pool(rank: int) -> Callable[..., Tensor]:
    name = f"lp_pool{rank}d"

    def lp_pool(
        input: Tensor,
        norm_type: float,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        ceil_mode: bool = False,
        *,
        padding: Padding = 0,
        dilation: Sizes = 1,
        channels_last: bool = False,
    ) -> Tensor:
        """The root of each window's sum of powers. As in PyTorch, a window cut short is scaled up."""
        wide = _wide_dtype(floating_layout(name, input))
        if norm_type == 0:
            raise ValueError(f"{name}: norm_type cannot be 0")
        x = batched(name, input, rank)
        window = pooling_window(name, rank, kernel_size, stride, padding, dilation, ceil_mode)
        if math.isinf(norm_type):
            sign = math.copysign(1, norm_type)
            extremes = pool_any_dtype(name, "max", x.abs() * sign, window, x.dtype) * sign
            return formatted_like(extremes, input, channels_last)
        powers = cast(x, wide) ** norm_type
        sums = pool_any_dtype(name, "mean_with_padding", powers, window, wide) * math.prod(window.kernel)
        return formatted_like(cast(sums ** (1 / norm_type), input.dtype), input, channels_last)

    rename(lp_pool, name)
    return lp_pool


max_pool1d, max_pool2d, max_pool3d = map(_max_pool, (1, 2, 3))
avg_pool1d, avg_pool2d, avg_pool3d = map(_avg_pool, (1, 2, 3))
lp_pool1d, lp_pool2d, lp_pool3d = map(_lp_pool, (1, 2, 3))
