"""What the poolings share: batch and memory formats, checked windows, and the forms in NumPy."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from tensorlib._core.arrays import Array, wide_array, wrap_array
from tensorlib._core.copying import cast, dense
from tensorlib._core.dtypes import COMPUTED_IN_FLOAT32, dtype, int64
from tensorlib._core.launching import Plan, launch
from tensorlib._core.layout import Shape, channels_last_order, dense_layout, plan_cache
from tensorlib._core.rows import kernel_operand
from tensorlib._core.runtime import ffi
from tensorlib._core.tensor import Tensor, allocate, layout_in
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

_MOST_VISITS = 32  # to each element, by overlapping windows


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


def _positions(count: int, kernel: int, stride: int, pads: tuple[int, int], dilation: int) -> Array:
    reach = (kernel - 1) * dilation + 1
    if (span := (count - 1) * stride + reach) < count * kernel:  # overlapping windows share their memory
        return np.lib.stride_tricks.sliding_window_view(np.arange(span) - pads[0], reach)[
            ::stride, ::dilation
        ]
    return np.arange(count)[:, None] * stride - pads[0] + np.arange(kernel) * dilation


def window_taps(operation: str, window: Window, spatial: Shape) -> list[Array]:
    """For each dimension, the [output, kernel] positions that the windows cover, padding included."""
    return list(map(_positions, window.output_size(operation, spatial), *window[:4]))


def _in_runs(positions: Array, size: int, low: int = 0) -> Iterator[tuple[Array, Array]]:
    """Positions and which are not padding, so few at a time that gathering them takes the input's memory."""
    run = max(size // max(len(positions), 1), 1)
    for start in range(0, positions.shape[1], run):
        part = positions[:, start : start + run]
        yield part.clip(0, size - 1), (part >= low) & (part < size)


def _row_maxima(rows: Array, positions: Array) -> tuple[Array, Array]:
    """Along the last axis. As in PyTorch, the position is that of the last NaN, or of the first maximum."""
    lowest = rows.dtype.type(-np.inf if rows.dtype.kind == "f" else np.iinfo(rows.dtype).min)
    maxima = np.full((*rows.shape[:-1], len(positions)), lowest)
    places, windows = np.zeros(maxima.shape, np.int64), np.arange(len(positions))
    has_begun = np.zeros(len(positions), bool)
    for part, inside in _in_runs(positions, rows.shape[-1]):
        np.copyto(places, part[windows, inside.argmax(-1)], where=~has_begun)
        has_begun |= inside.any(-1)
        values = np.where(inside, rows[..., part], lowest)
        peaks, best = values.max(-1), part[:, 0]
        is_nan = peaks != peaks
        if part.shape[1] > 1:
            last_nan = part.shape[1] - 1 - (values != values)[..., ::-1].argmax(-1)
            best = part[windows, np.where(is_nan, last_nan, values.argmax(-1))]
        wins = (peaks > maxima) | is_nan
        np.copyto(places, best, where=wins)
        np.copyto(maxima, peaks, where=wins)
    return maxima, places


def _native_maxima(x: Tensor, taps: list[Array]) -> tuple[Tensor, Tensor]:
    spans, steps = [], []
    for positions, size in zip(taps, x.shape[2:], strict=True):
        inside = (positions >= 0) & (positions < size)
        firsts = positions[np.arange(len(positions)), inside.argmax(1)].clip(0, size - 1)
        spans.append(np.stack([firsts, np.where(inside, positions + 1, 0).max(1)], 1))
        steps.append(int(np.diff(positions).max(initial=1)))
    ones, counts = [1] * (3 - len(taps)), tuple(map(len, taps))
    table = ffi.from_buffer("tl_span[]", np.concatenate([*[[[0, 1]]] * len(ones), *spans]))
    rows, shape = kernel_operand(x), (*x.shape[:2], *counts)
    sizes = [[*ones, *each] for each in (x.shape[2:], counts, steps)]
    native = ffi.new("tl_window_maxima_plan *", (math.prod(shape[:2]), *sizes, table, rows.dtype._code))
    plan = Plan("window_maxima", native, dense_layout(rows.dtype, shape), table, results=2)
    indices = allocate(dense_layout(int64, shape))
    return cast(launch(plan, indices, rows), x.dtype), indices


def maxima_and_indices(x: Tensor, taps: list[Array]) -> tuple[Tensor, Tensor]:
    """Large windows go one dimension at a time, so that neither work nor memory grows with their area."""
    visits = math.prod(each.size for each in taps)
    if x.dtype in COMPUTED_IN_FLOAT32 and visits <= _MOST_VISITS * math.prod(x.shape[2:]):
        return _native_maxima(x, taps)
    maxima, indices = wide_array(x), None
    for dim in range(x.ndim - 1, 1, -1):
        maxima, places = (
            each.swapaxes(dim, -1) for each in _row_maxima(maxima.swapaxes(dim, -1), taps[dim - 2])
        )
        inner = 0 if indices is None else np.take_along_axis(indices, places, dim)
        places *= math.prod(x.shape[dim + 1 :])
        indices = np.add(places, inner, out=places)
    return cast(wrap_array(maxima), x.dtype), wrap_array(places)


def _tap_counts(taps: list[Array], bounds: list[tuple[int, int]]) -> Any:
    """For each window, how many of its positions lie within the bounds."""
    counts: Any = 1
    for positions, (low, high) in zip(taps, bounds, strict=True):
        runs = _in_runs(positions, high, low)
        counts = np.multiply.outer(counts, sum(inside.sum(-1) for _, inside in runs))
    return counts


def window_means(x: Tensor, taps: list[Array], counts: Array | int | None, element: dtype) -> Tensor:
    sums: Any = wide_array(x)
    with np.errstate(all="ignore"):
        for dim, positions in enumerate(taps, 2):
            rows, runs = sums.swapaxes(dim, -1), _in_runs(positions, x.shape[dim])
            parts = (rows[..., part].sum(-1, where=inside) for part, inside in runs)
            sums = functools.reduce(np.add, parts).swapaxes(dim, -1)
        if counts is None:
            counts = _tap_counts(taps, [(0, size) for size in x.shape[2:]])
        return cast(wrap_array(sums / counts), element)


def pool_any_dtype(operation: str, pooling: str, x: Tensor, window: Window, element: dtype) -> Tensor:
    """`pool`, with NumPy for the dtypes that float32 cannot hold."""
    if x.dtype in COMPUTED_IN_FLOAT32 or x.dtype.itemsize <= 2:
        return pool(operation, pooling, x, window, element)
    taps = window_taps(operation, window, x.shape[2:])
    if pooling == "max":
        return maxima_and_indices(x, taps)[0]
    counts: Any = None if pooling == "mean" else 1
    if pooling == "mean_with_padding":
        sides = zip(x.shape[2:], window.pads, strict=True)
        counts = _tap_counts(taps, [(-before, size + after) for size, (before, after) in sides])
    return window_means(x, taps, counts, element)


def rename(function: Callable[..., Any], name: str) -> None:
    function.__name__ = function.__qualname__ = name
