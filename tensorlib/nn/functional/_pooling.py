"""Pooling over one to three spatial dimensions, with or without a batch dimension.

Beyond PyTorch: `padding` may hold a (before, after) pair of any size for each dimension, `avg_pool` takes a
`dilation` and an `out_dtype`, and `channels_last=True` leaves the result's channels innermost in memory.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensorlib._core import dispatch
from tensorlib._core.arrays import Array, wide_array, wrap_array
from tensorlib._core.copying import cast, dense
from tensorlib._core.dtypes import NARROW_FLOATS, checked_dtype, dtype, float32, float64
from tensorlib._core.layout import Layout, Shape, channels_last_order, plan_cache
from tensorlib._core.reducing import reduce_floats
from tensorlib._core.tensor import Tensor, layout_in
from tensorlib._core.windows import (
    Padding,
    Sizes,
    Window,
    frozen,
    is_channels_last,
    pads_for,
    per_dimension,
    pool,
    sizes_for,
)
from tensorlib.nn.functional._checks import floating_layout

__all__ = [
    "adaptive_avg_pool1d", "adaptive_avg_pool2d", "adaptive_avg_pool3d", "adaptive_max_pool1d",
    "adaptive_max_pool2d", "adaptive_max_pool3d", "avg_pool1d", "avg_pool2d", "avg_pool3d", "lp_pool1d",
    "lp_pool2d", "lp_pool3d", "max_pool1d", "max_pool2d", "max_pool3d",
]  # fmt: skip

dispatch.register(*(name for name in __all__ if not name.startswith("lp")), "adaptive_avg_pool")
dispatch.register_float32_only("lp_pool", "lp_pool1d", "lp_pool2d", "lp_pool3d", "max_pool_with_indices")

OutputSize = int | Sequence[int | None] | None
_NATIVE = (*NARROW_FLOATS, float32)


def _batched(operation: str, input: Tensor, rank: int) -> Tensor:
    shape = layout_in(operation, input).shape
    if len(shape) - rank not in (1, 2) or 0 in shape[-rank:]:
        raise RuntimeError(
            f"{operation}: expected [batch,] channels and {rank} non-empty dimensions, got {input._layout}"
        )
    return input if len(shape) == rank + 2 else input.unsqueeze(0)


def _formatted(result: Tensor, input: Tensor, channels_last: bool) -> Tensor:
    """Give a batched result the input's rank and memory format."""
    is_batched = result.ndim == input.ndim
    channels_last = channels_last or (is_batched and is_channels_last(input._layout))
    result = dense(result, order=channels_last_order(result.ndim) if channels_last else None)
    return result if is_batched else result.reshape(result.shape[1:])


@plan_cache
def _checked_window(
    operation: str,
    rank: int,
    kernel: Sizes,
    stride: Sizes | None,
    padding: Padding,
    dilation: Sizes,
    ceil: bool,
) -> Window:
    window = Window(
        sizes_for(operation, "kernel_size", kernel, rank),
        sizes_for(operation, "stride", kernel if stride is None or stride == () else stride, rank),
        pads_for(operation, padding, rank),
        sizes_for(operation, "dilation", dilation, rank),
        bool(ceil),
    )
    for pad, size in zip(per_dimension(operation, "padding", padding, rank), window.kernel, strict=True):
        if not isinstance(pad, tuple) and pad > size // 2:
            raise RuntimeError(f"{operation}: padding {padding} is more than half of the kernel {kernel}")
    return window


def _window(operation: str, rank: int, *geometry: Any) -> Window:
    try:
        return _checked_window(operation, rank, *geometry)
    except TypeError:  # lists and tensors cannot be looked up
        return _checked_window(operation, rank, *frozen(geometry))


def _taps(operation: str, window: Window, spatial: Shape) -> list[Array]:
    """For each dimension, the [output, kernel] positions that the windows cover, padding included."""
    sizes = window.output_size(operation, spatial)
    return [
        np.arange(size)[:, None] * stride - before + np.arange(kernel) * dilation
        for size, kernel, stride, (before, _), dilation in zip(sizes, *window[:4], strict=True)
    ]


def _gather_windows(x: Tensor, taps: list[Array]) -> tuple[Array, Array, Array]:
    """The values [batch, channels, *output, tap], their flat positions, and which are not padding."""
    rank, values = len(taps), wide_array(x)
    flat, inside = np.zeros((), np.int64), np.ones((), bool)
    for dim, (positions, size) in enumerate(zip(taps, x.shape[2:], strict=True)):
        shape = [1] * (2 * rank)
        shape[dim], shape[rank + dim] = positions.shape
        positions = positions.reshape(shape)
        flat, inside = (
            flat * size + positions.clip(0, size - 1),
            inside & (positions >= 0) & (positions < size),
        )
    flat, inside = (each.reshape(*flat.shape[:rank], -1) for each in (flat, inside))
    return values.reshape(*x.shape[:2], math.prod(x.shape[2:]))[..., flat], flat, inside


def _maxima_and_indices(x: Tensor, taps: list[Array]) -> tuple[Tensor, Tensor]:
    values, flat, inside = _gather_windows(x, taps)
    lowest = -np.inf if x.dtype.is_floating_point else np.iinfo(values.dtype).min
    maxima = values.max(-1, where=inside, initial=lowest, keepdims=True)
    first_maximum = ((values == maxima) & inside).argmax(-1, keepdims=True)
    is_nan = (values != values) & inside
    last_nan = values.shape[-1] - 1 - is_nan[..., ::-1].argmax(-1, keepdims=True)
    best = np.where(is_nan.any(-1, keepdims=True), last_nan, first_maximum)  # as PyTorch chooses
    indices = np.take_along_axis(flat[None, None], best, -1)
    return cast(wrap_array(maxima[..., 0]), x.dtype), wrap_array(indices[..., 0])


def _window_means(x: Tensor, taps: list[Array], counts: Array | int | None, element: dtype) -> Tensor:
    values, _, inside = _gather_windows(x, taps)
    with np.errstate(all="ignore"):
        means = values.sum(-1, where=inside) / (inside.sum(-1) if counts is None else counts)
    return cast(wrap_array(means), element)


def pool_any_dtype(operation: str, pooling: str, x: Tensor, window: Window, element: dtype) -> Tensor:
    """`pool`, with NumPy for the dtypes that float32 cannot hold."""
    if x.dtype in _NATIVE or x.dtype.itemsize <= 2:
        return pool(operation, pooling, x, window, element)
    taps = _taps(operation, window, x.shape[2:])
    if pooling == "max":
        return _maxima_and_indices(x, taps)[0]
    counts: Any = None if pooling == "mean" else 1
    if pooling == "mean_with_padding":
        for positions, size, (_, after) in zip(taps, x.shape[2:], window.pads, strict=True):
            counts = np.multiply.outer(counts, (positions < size + after).sum(-1))
    return _window_means(x, taps, counts, element)


def _wide_dtype(layout: Layout) -> dtype:
    return float32 if layout.dtype in _NATIVE else float64


def _publish(function: Callable[..., Any], name: str) -> None:
    function.__name__ = function.__qualname__ = name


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
        x = _batched(name, input, rank)
        window = _window(name, rank, kernel_size, stride, padding, dilation, ceil_mode)
        if return_indices:
            both = _maxima_and_indices(x, _taps(name, window, x.shape[2:]))
            return tuple(_formatted(each, input, channels_last) for each in both)
        return _formatted(pool_any_dtype(name, "max", x, window, x.dtype), input, channels_last)

    _publish(max_pool, name)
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
        x = _batched(name, input, rank)
        window = _window(name, rank, kernel_size, stride, padding, dilation, ceil_mode)
        element = checked_dtype(name, out_dtype or x.dtype)
        if divisor_override is None:
            pooling = "mean_with_padding" if count_include_pad else "mean"
            return _formatted(pool_any_dtype(name, pooling, x, window, element), input, channels_last)
        if divisor_override == 0:
            raise RuntimeError(f"{name}: divisor_override cannot be 0")
        sums = pool_any_dtype(name, "sum", x, window, _wide_dtype(x._layout))
        return _formatted(cast(sums / divisor_override, element), input, channels_last)

    _publish(avg_pool, name)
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
        x = _batched(name, input, rank)
        window = _window(name, rank, kernel_size, stride, padding, dilation, ceil_mode)
        if math.isinf(norm_type):
            sign = math.copysign(1, norm_type)
            extremes = pool_any_dtype(name, "max", x.abs() * sign, window, x.dtype) * sign
            return _formatted(extremes, input, channels_last)
        powers = cast(x, wide) ** norm_type
        sums = pool_any_dtype(name, "mean_with_padding", powers, window, wide) * math.prod(window.kernel)
        return _formatted(cast(sums ** (1 / norm_type), input.dtype), input, channels_last)

    _publish(lp_pool, name)
    return lp_pool


def _adaptive_sizes(operation: str, spatial: Shape, output_size: OutputSize) -> Shape:
    wanted = per_dimension(operation, "output_size", output_size, len(spatial))
    sizes = tuple(
        old if new is None else operator.index(new) for old, new in zip(spatial, wanted, strict=True)
    )
    if min(sizes) < 0:
        raise RuntimeError(f"{operation}: the output size cannot be negative, got {output_size}")
    return sizes


def _adaptive_taps(old: int, new: int) -> Array:
    """As in `_taps`. A short window is filled with positions in the padding."""
    starts, ends = np.arange(new) * old // new, -(-np.arange(1, new + 1) * old // new)
    positions = starts[:, None] + np.arange((ends - starts).max())
    return np.where(positions < ends[:, None], positions, -1)


def _adaptive(operation: str, pooling: str, x: Tensor, sizes: Shape) -> Tensor:
    spatial = x.shape[2:]
    if 0 in sizes:
        return x.new_empty((*x.shape[:2], *sizes))
    if max(sizes) == 1 and x.dtype in _NATIVE and (x._layout.is_contiguous or pooling == "max"):
        return reduce_floats(
            "amax" if pooling == "max" else "mean", x, tuple(range(2, x.ndim)), True, x.dtype
        )
    pairs = list(zip(spatial, sizes, strict=True))
    if all(old % new == 0 for old, new in pairs):
        kernel = tuple(old // new for old, new in pairs)
        return pool_any_dtype(
            operation, pooling, x, _window(operation, len(sizes), kernel, None, 0, 1, False), x.dtype
        )
    taps = [_adaptive_taps(*pair) for pair in pairs]
    return _maxima_and_indices(x, taps)[0] if pooling == "max" else _window_means(x, taps, None, x.dtype)


def _adaptive_avg_pool(rank: int) -> Callable[..., Tensor]:
    name = f"adaptive_avg_pool{rank}d"

    def adaptive_avg_pool(input: Tensor, output_size: OutputSize, *, channels_last: bool = False) -> Tensor:
        """Means of windows chosen to give this size. None keeps a dimension's size."""
        floating_layout(name, input)
        x = _batched(name, input, rank)
        result = _adaptive(name, "mean", x, _adaptive_sizes(name, x.shape[2:], output_size))
        return _formatted(result, input, channels_last)

    _publish(adaptive_avg_pool, name)
    return adaptive_avg_pool


def _adaptive_max_pool(rank: int) -> Callable[..., Any]:
    name = f"adaptive_max_pool{rank}d"

    def adaptive_max_pool(
        input: Tensor, output_size: OutputSize, return_indices: bool = False, *, channels_last: bool = False
    ) -> Tensor | tuple[Tensor, ...]:
        """Maxima of windows chosen to give this size. None keeps a dimension's size."""
        x = _batched(name, input, rank)
        sizes = _adaptive_sizes(name, x.shape[2:], output_size)
        if return_indices and 0 not in sizes:
            both = _maxima_and_indices(x, list(map(_adaptive_taps, x.shape[2:], sizes)))
            return tuple(_formatted(each, input, channels_last) for each in both)
        result = _formatted(_adaptive(name, "max", x, sizes), input, channels_last)
        return (result, result.long()) if return_indices else result

    _publish(adaptive_max_pool, name)
    return adaptive_max_pool


max_pool1d, max_pool2d, max_pool3d = map(_max_pool, (1, 2, 3))
avg_pool1d, avg_pool2d, avg_pool3d = map(_avg_pool, (1, 2, 3))
lp_pool1d, lp_pool2d, lp_pool3d = map(_lp_pool, (1, 2, 3))
adaptive_avg_pool1d, adaptive_avg_pool2d, adaptive_avg_pool3d = map(_adaptive_avg_pool, (1, 2, 3))
adaptive_max_pool1d, adaptive_max_pool2d, adaptive_max_pool3d = map(_adaptive_max_pool, (1, 2, 3))
