"""Resizing, one dimension at a time: native gathers, then a weighted sum in float32."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorlib._core import dispatch
from tensorlib._core.arrays import Array, wrap_array
from tensorlib._core.copying import cast, copy_of
from tensorlib._core.dtypes import dtype, float32, float64, uint8, wide_dtype
from tensorlib._core.layout import plan_cache
from tensorlib._core.tensor import Tensor, layout_in
from tensorlib.nn.functional._adaptive_pooling import (
    adaptive_avg_pool1d,
    adaptive_avg_pool2d,
    adaptive_avg_pool3d,
)
from tensorlib.nn.functional._checks import floating_layout
from tensorlib.nn.functional._padding import take_keeping_order
from tensorlib.ops.formula import Formula

__all__ = ["interpolate"]

dispatch.register("interpolate")

_RANKS = {
    "nearest": (1, 2, 3), "nearest-exact": (1, 2, 3), "area": (1, 2, 3),
    "linear": (1,), "bilinear": (2,), "bicubic": (2,), "trilinear": (3,),
}  # fmt: skip
_TWO_TAPS = Formula("a * u + b * v", "a", "u", "b", "v")
_TWO_MORE_TAPS = Formula("a * u + b * v + total", "a", "u", "b", "v", "total")


def cubic_weights(distance: Array, a: float = -0.75) -> Array:
    """Keys' cubic convolution kernel."""
    x = abs(distance)
    near, far = ((a + 2) * x - (a + 3)) * x * x + 1, (((x - 5) * x + 8) * x - 4) * a
    return np.where(x < 1, near, np.where(x < 2, far, 0))


@plan_cache
def _nearest_sources(old: int, new: int, step: float, offset: float) -> Tensor:
    # PyTorch's float32 product decides which neighbour a point on the boundary takes.
    positions = (np.arange(new, dtype=np.float32) + np.float32(offset)) * np.float32(step)
    return wrap_array(np.minimum(positions.astype(np.int64), old - 1))


def _antialiased_taps(old: int, new: int, step: float, cubic: bool) -> tuple[Array, Array]:
    stretch, centers = max(step, 1), (np.arange(new) + 0.5) * step
    support = stretch * (2 if cubic else 1)
    first = np.maximum((centers - support + 0.5).astype(np.int64), 0)
    end = np.minimum((centers + support + 0.5).astype(np.int64), old)
    sources = first + np.arange(2 * math.ceil((end - first).max() / 2))[:, None]
    distance = (sources - centers + 0.5) / stretch
    weights = (cubic_weights(distance, -0.5) if cubic else np.maximum(1 - abs(distance), 0)) * (sources < end)
    totals = weights.sum(0)
    return np.minimum(sources, end - 1), weights / np.where(totals == 0, 1, totals)


@plan_cache
def _taps(
    old: int, new: int, step: float, cubic: bool, corners: bool, antialias: bool, trailing: int, wide: dtype
) -> list[tuple[Tensor, Tensor]]:
    """An even number of (sources, weights), with the weights shaped to broadcast."""
    if corners:
        step = (old - 1) / (new - 1) if new > 1 else 0
    if antialias:
        sources, weights = _antialiased_taps(old, new, step, cubic)
    else:
        positions = np.arange(new) * step if corners else (np.arange(new) + 0.5) * step - 0.5
        positions = positions if cubic else positions.clip(0, old - 1)
        offsets = np.array([-1, 0, 1, 2] if cubic else [0, 1])
        sources = np.floor(positions).astype(np.int64) + offsets[:, None]
        weights = cubic_weights(positions - sources) if cubic else 1 - abs(positions - sources)
    weights = weights.astype(wide.name).reshape(len(weights), new, *[1] * trailing)
    pairs = zip(sources.clip(0, old - 1), weights, strict=True)
    return [(wrap_array(index), wrap_array(weight)) for index, weight in pairs]


def _resample(x: Tensor, dim: int, taps: list[tuple[Tensor, Tensor]], element: dtype) -> Tensor:
    total: list[Tensor] = []
    for i in range(0, len(taps), 2):
        (first, u), (second, v) = taps[i : i + 2]
        a, b = (take_keeping_order("interpolate", x, dim, index) for index in (first, second))
        if x.dtype is float64:
            total = [sum(total, a * u + b * v)]
        else:
            formula = _TWO_MORE_TAPS if total else _TWO_TAPS
            total = [formula(a, u, b, v, *total, out_dtype=element if i + 2 == len(taps) else float32)]
    return total[0]


def _geometry(
    spatial: Sequence[int], size: Any, scale_factor: Any, recompute: bool | None
) -> tuple[list[int], list[float]]:
    """The new sizes, and the distance in the input between neighbours in the output."""
    if (size is None) == (scale_factor is None):
        raise ValueError("interpolate: give either size or scale_factor")
    if recompute and size is not None:
        raise ValueError("interpolate: recompute_scale_factor needs a scale_factor, not a size")
    given = scale_factor if size is None else size
    values = list(given) if isinstance(given, (list, tuple)) else [given] * len(spatial)
    if len(values) != len(spatial):
        raise ValueError(f"interpolate: {given} does not match the spatial shape {list(spatial)}")
    if size is None:
        sizes = [math.floor(old * float(factor)) for old, factor in zip(spatial, values, strict=True)]
    else:
        sizes = list(map(operator.index, values))
    if min(*sizes, *spatial) < 1:
        raise RuntimeError(f"interpolate: cannot resize {list(spatial)} to {sizes}: sizes must be positive")
    if size is None and not recompute:
        return sizes, [1 / float(factor) for factor in values]
    return sizes, [old / new for old, new in zip(spatial, sizes, strict=True)]


def interpolate(
    input: Tensor,
    size: int | Sequence[int] | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    """Resize the spatial dimensions of [batch, channels, *spatial]. The memory order is kept.

    The modes are "nearest", "nearest-exact", "area", "linear", "bilinear", "bicubic" and "trilinear".
    """
    layout = layout_in("interpolate", input)
    spatial, cubic = layout.shape[2:], mode == "bicubic"
    if len(spatial) not in _RANKS.get(mode, ()):
        raise NotImplementedError(f"interpolate: the mode {mode!r} does not apply to {layout}")
    if align_corners is not None and len(_RANKS[mode]) > 1:
        raise ValueError(f"interpolate: the mode {mode!r} takes no align_corners")
    if antialias and mode not in ("bilinear", "bicubic"):
        raise ValueError(f"interpolate: antialias needs the mode 'bilinear' or 'bicubic', not {mode!r}")
    sizes, steps = _geometry(spatial, size, scale_factor, recompute_scale_factor)
    if mode == "area":
        return (adaptive_avg_pool1d, adaptive_avg_pool2d, adaptive_avg_pool3d)[len(sizes) - 1](input, sizes)
    goes_by_size = mode.endswith("linear") or antialias  # these leave a dimension alone if its size stays
    # The innermost dimension is the dearest to gather, so it goes first, before the others have grown.
    passes = [
        (dim, old, new, step)
        for dim, (old, new, step) in enumerate(zip(spatial, sizes, steps, strict=True), 2)
        if old != new or not (step == 1 or goes_by_size)
    ][::-1]
    if not passes:
        return copy_of(input)
    if mode.startswith("nearest"):
        for dim, old, new, step in passes:
            sources = _nearest_sources(old, new, step, 0 if mode == "nearest" else 0.5)
            input = take_keeping_order("interpolate", input, dim, sources)
        return input
    element = float32 if layout.dtype is uint8 else floating_layout("interpolate", input).dtype
    wide = wide_dtype(element)
    for dim, old, new, step in passes:
        taps = _taps(old, new, step, cubic, bool(align_corners), bool(antialias), input.ndim - dim - 1, wide)
        input = _resample(input, dim, taps, element if dim == passes[-1][0] else wide)
    return cast(input.round().clamp(0, 255), uint8) if layout.dtype is uint8 else input
