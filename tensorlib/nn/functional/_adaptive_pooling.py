"""Pooling with windows that are chosen to give an output size."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensorlib._core import dispatch
from tensorlib._core.arrays import Array
from tensorlib._core.dtypes import COMPUTED_IN_FLOAT32
from tensorlib._core.layout import Shape
from tensorlib._core.reducing import reduce_floats
from tensorlib._core.tensor import Tensor
from tensorlib._core.windows import (
    per_dimension,
)
from tensorlib.nn.functional._checks import floating_layout
from tensorlib.nn.functional._resampling import mean_taps, resample
from tensorlib.nn.functional._windows import (
    batched,
    formatted_like,
    maxima_and_indices,
    pool_any_dtype,
    pooling_window,
    rename,
    window_means,
)

__all__ = [
    "adaptive_avg_pool1d", "adaptive_avg_pool2d", "adaptive_avg_pool3d", "adaptive_max_pool1d",
    "adaptive_max_pool2d", "adaptive_max_pool3d",
]  # fmt: skip

dispatch.register(*__all__[:3], "adaptive_avg_pool")
dispatch.register(*__all__[3:], native=False)  # unless the windows are of one size

OutputSize = int | Sequence[int | None] | None


def _adaptive_sizes(operation: str, spatial: Shape, output_size: OutputSize) -> Shape:
    wanted = per_dimension(operation, "output_size", output_size, len(spatial))
    sizes = tuple(
        old if new is None else operator.index(new) for old, new in zip(spatial, wanted, strict=True)
    )
    if min(sizes) < 0:
        raise RuntimeError(f"{operation}: the output size cannot be negative, got {output_size}")
    return sizes


def _adaptive_taps(old: int, new: int) -> Array:
    """As in `window_taps`. A short window is filled with positions in the padding."""
    starts, ends = np.arange(new) * old // new, -(-np.arange(1, new + 1) * old // new)
    positions = starts[:, None] + np.arange((ends - starts).max())
    return np.where(positions < ends[:, None], positions, -1)


def _adaptive(operation: str, pooling: str, x: Tensor, sizes: Shape) -> Tensor:
    spatial = x.shape[2:]
    if 0 in sizes:
        return x.new_empty((*x.shape[:2], *sizes))
    if max(sizes) == 1 and x.dtype in COMPUTED_IN_FLOAT32 and (x._layout.is_contiguous or pooling == "max"):
        return reduce_floats(
            "amax" if pooling == "max" else "mean", x, tuple(range(2, x.ndim)), True, x.dtype
        )
    pairs = list(zip(spatial, sizes, strict=True))
    if all(old % new == 0 for old, new in pairs):
        kernel = tuple(old // new for old, new in pairs)
        return pool_any_dtype(
            operation, pooling, x, pooling_window(operation, len(sizes), kernel, None, 0, 1, False), x.dtype
        )
    if pooling == "mean" and x.dtype in COMPUTED_IN_FLOAT32:
        return resample(x, {dim: mean_taps(*pair) for dim, pair in enumerate(pairs, 2)})
    taps = [_adaptive_taps(*pair) for pair in pairs]
    return maxima_and_indices(x, taps)[0] if pooling == "max" else window_means(x, taps, None, x.dtype)


def _adaptive_avg_pool(rank: int) -> Callable[..., Tensor]:
    name = f"adaptive_avg_pool{rank}d"

    def adaptive_avg_pool(input: Tensor, output_size: OutputSize, *, channels_last: bool = False) -> Tensor:
        """Means of windows chosen to give this size. None keeps a dimension's size."""
        floating_layout(name, input)
        x = batched(name, input, rank)
        result = _adaptive(name, "mean", x, _adaptive_sizes(name, x.shape[2:], output_size))
        return formatted_like(result, input, channels_last)

    rename(adaptive_avg_pool, name)
    return adaptive_avg_pool


def _adaptive_max_pool(rank: int) -> Callable[..., Any]:
    name = f"adaptive_max_pool{rank}d"

    def adaptive_max_pool(
        input: Tensor, output_size: OutputSize, return_indices: bool = False, *, channels_last: bool = False
    ) -> Tensor | tuple[Tensor, ...]:
        """Maxima of windows chosen to give this size. None keeps a dimension's size."""
        x = batched(name, input, rank)
        sizes = _adaptive_sizes(name, x.shape[2:], output_size)
        if return_indices and 0 not in sizes:
            both = maxima_and_indices(x, list(map(_adaptive_taps, x.shape[2:], sizes)))
            return tuple(formatted_like(each, input, channels_last) for each in both)
        result = formatted_like(_adaptive(name, "max", x, sizes), input, channels_last)
        return (result, result.long()) if return_indices else result

    rename(adaptive_max_pool, name)
    return adaptive_max_pool


adaptive_avg_pool1d, adaptive_avg_pool2d, adaptive_avg_pool3d = map(_adaptive_avg_pool, (1, 2, 3))
adaptive_max_pool1d, adaptive_max_pool2d, adaptive_max_pool3d = map(_adaptive_max_pool, (1, 2, 3))
