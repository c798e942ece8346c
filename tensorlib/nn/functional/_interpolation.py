"""PyTorch's rules for where a resized image reads its input."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorlib._core import dispatch
from tensorlib._core.arrays import wrap_array
from tensorlib._core.dtypes import uint8
from tensorlib._core.layout import plan_cache
from tensorlib._core.tensor import Tensor, layout_in
from tensorlib.nn.functional._adaptive_pooling import (
    adaptive_avg_pool1d,
    adaptive_avg_pool2d,
    adaptive_avg_pool3d,
)
from tensorlib.nn.functional._checks import floating_layout
from tensorlib.nn.functional._resampling import Taps, resample

__all__ = ["interpolate"]

dispatch.register("interpolate")

_RANKS = {
    "nearest": (1, 2, 3), "nearest-exact": (1, 2, 3), "area": (1, 2, 3),
    "linear": (1,), "bilinear": (2,), "bicubic": (2,), "trilinear": (3,),
}  # fmt: skip


@plan_cache
def _taps(old: int, new: int, step: float, mode: str, corners: bool, antialias: bool) -> Taps:
    if mode.startswith("nearest"):
        # PyTorch's float32 product decides which neighbour a point on the boundary takes.
        points = np.arange(new, dtype=np.float32) + np.float32(0 if mode == "nearest" else 0.5)
        return Taps(wrap_array(np.floor(points * np.float32(step))), old, "nearest")
    if corners:
        step = (old - 1) / (new - 1) if new > 1 else 0
    positions = wrap_array(
        np.arange(new) * step if corners and not antialias else (np.arange(new) + 0.5) * step - 0.5
    )
    kind = "cubic" if mode == "bicubic" else "linear"
    if antialias:
        return Taps(positions, old, kind, stretch=max(step, 1), cubic_coefficient=-0.5, exclude_outside=True)
    return Taps(positions if kind == "cubic" else positions.clamp(0, old - 1), old, kind)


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
    spatial = layout.shape[2:]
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
    taps = {
        dim: _taps(old, new, step, mode, bool(align_corners), bool(antialias))
        for dim, (old, new, step) in enumerate(zip(spatial, sizes, steps, strict=True), 2)
        if old != new or not (step == 1 or goes_by_size)
    }
    if taps and not mode.startswith("nearest") and layout.dtype is not uint8:
        floating_layout("interpolate", input)
    return resample(input, taps)
