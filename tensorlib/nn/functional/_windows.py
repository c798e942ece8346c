"""What the poolings share: batch and memory formats, checked windows, and the forms in NumPy."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tensorlib._core.arrays import Array, wide_array, wrap_array
from tensorlib._core.copying import cast, dense
from tensorlib._core.dtypes import COMPUTED_IN_FLOAT32, dtype
from tensorlib._core.layout import Shape, channels_last_order, plan_cache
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


def batched(operation: str, input: Tensor, rank: int) -> Tensor:
    shape = layout_in(operation, input).shape
    if len(shape) - rank not in (1, 2) or 0 in shape[-rank:]:
        raise RuntimeError(
            f"{operation}: expected [batch,] channels and {rank} non-empty dimensions, got {input._layout}"
        )
    return input if len(shape) == rank + 2 else input.unsqueeze(0)


def formatted_like(result: Tensor, input: Tensor, channels_last: bool) -> Tensor:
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


def pooling_window(operation: str, rank: int, *geometry: Any) -> Window:
    try:
        return _checked_window(operation, rank, *geometry)
    except TypeError:  # lists and tensors cannot be looked up
        return _checked_window(operation, rank, *frozen(geometry))


def window_taps(operation: str, window: Window, spatial: Shape) -> list[Array]:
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
        flat = flat * size + positions.clip(0, size - 1)
        inside = inside & (positions >= 0) & (positions < size)
    flat, inside = (each.reshape(*flat.shape[:rank], -1) for each in (flat, inside))
    return values.reshape(*x.shape[:2], math.prod(x.shape[2:]))[..., flat], flat, inside


def maxima_and_indices(x: Tensor, taps: list[Array]) -> tuple[Tensor, Tensor]:
    values, flat, inside = _gather_windows(x, taps)
    lowest = -np.inf if x.dtype.is_floating_point else np.iinfo(values.dtype).min
    maxima = values.max(-1, where=inside, initial=lowest, keepdims=True)
    first_maximum = ((values == maxima) & inside).argmax(-1, keepdims=True)
    is_nan = (values != values) & inside
    last_nan = values.shape[-1] - 1 - is_nan[..., ::-1].argmax(-1, keepdims=True)
    best = np.where(is_nan.any(-1, keepdims=True), last_nan, first_maximum)  # as PyTorch chooses
    indices = np.take_along_axis(flat[None, None], best, -1)
    return cast(wrap_array(maxima[..., 0]), x.dtype), wrap_array(indices[..., 0])


def window_means(x: Tensor, taps: list[Array], counts: Array | int | None, element: dtype) -> Tensor:
    values, _, inside = _gather_windows(x, taps)
    with np.errstate(all="ignore"):
        means = values.sum(-1, where=inside) / (inside.sum(-1) if counts is None else counts)
    return cast(wrap_array(means), element)


def pool_any_dtype(operation: str, pooling: str, x: Tensor, window: Window, element: dtype) -> Tensor:
    """`pool`, with NumPy for the dtypes that float32 cannot hold."""
    if x.dtype in COMPUTED_IN_FLOAT32 or x.dtype.itemsize <= 2:
        return pool(operation, pooling, x, window, element)
    taps = window_taps(operation, window, x.shape[2:])
    if pooling == "max":
        return maxima_and_indices(x, taps)[0]
    counts: Any = None if pooling == "mean" else 1
    if pooling == "mean_with_padding":
        for positions, size, (_, after) in zip(taps, x.shape[2:], window.pads, strict=True):
            counts = np.multiply.outer(counts, (positions < size + after).sum(-1))
    return window_means(x, taps, counts, element)


def rename(function: Callable[..., Any], name: str) -> None:
    function.__name__ = function.__qualname__ = name
