"""Resizing one axis at a time: native gathers by cached tables, then weighted sums in float32."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import tensorlib as tl
from onnx_frontend.ops._arrays import Array
from onnx_frontend.ops._formulas import Step, wide_dtype
from tensorlib import Tensor

_TWO_TAPS = Step("a * u + b * v", "a u b v", lambda a, u, b, v: a * u + b * v)
_TWO_MORE_TAPS = Step("a * u + b * v + total", "a u b v total", lambda a, u, b, v, t: a * u + b * v + t)
_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda x: np.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: np.floor(x + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


class Method(NamedTuple):
    mode: str
    coordinates: str
    rounding: str  # one of _ROUNDINGS, or "" for the old opsets: up when shrinking, else down
    cubic_coefficient: float = -0.75
    exclude_outside: int = 0
    antialias: int = 0


class Axis(NamedTuple):
    old: int
    new: int
    scale: float | None = None  # None if it is exactly new / old
    start: float = 0.0
    end: float = 1.0


class _Table(NamedTuple):
    sources: list[Tensor]  # one for "nearest", else an even number; none if nothing changes
    weights: list[Tensor]
    is_outside: Tensor | None


def _positions(axis: Axis, method: Method) -> Array:
    """Where in the input each output element lies."""
    (old, new, scale, start, end), mode = axis, method.coordinates
    index = np.arange(new, dtype=np.float64)
    if mode == "align_corners":
        return index * (old - 1) / max(new - 1, 1)
    if mode == "tf_crop_and_resize":
        offsets = index * (end - start) * (old - 1) / (new - 1) if new > 1 else (end - start) * (old - 1) / 2
        return np.atleast_1d(start * (old - 1) + offsets)
    if mode == "pytorch_half_pixel" and new == 1:
        return index
    index += 0 if mode == "asymmetric" else 0.5
    positions = index * old / new if scale is None else index / scale
    if method.mode == "nearest" and scale is not None:
        # A float32 scale is slightly off the intended one, which must not move a point across a boundary.
        positions = positions.astype(np.float32).astype(np.float64)
    if mode == "half_pixel_symmetric" and scale is not None:
        positions += (old - new / scale) / 2
    return positions if mode in ("asymmetric", "tf_half_pixel_for_nn") else positions - 0.5


def _taps(positions: Array, axis: Axis, method: Method) -> tuple[Array, Array]:
    """Sources and weights, both [taps, new]."""
    shrink = min(axis.scale or axis.new / axis.old, 1) if method.antialias else 1
    reach = math.ceil((2 if method.mode == "cubic" else 1) / shrink)
    sources = np.floor(positions) + np.arange(1 - reach, reach + 1)[:, None]
    distance, a = abs(sources - positions) * shrink, method.cubic_coefficient
    if method.mode == "cubic":
        weights = np.where(
            distance < 1,
            (distance - 1) * ((a + 2) * distance**2 - distance - 1),
            a * (distance - 1) * np.minimum(distance - 2, 0) ** 2,
        )
    else:
        weights = np.maximum(1 - distance, 0)
    if method.exclude_outside:
        weights *= (sources >= 0) & (sources < axis.old)
    totals = weights.sum(0)
    return sources, weights / np.where(totals == 0, 1, totals)


@functools.lru_cache(maxsize=128)
def _table(axis: Axis, method: Method, trailing: int, wide: tl.dtype) -> _Table:
    positions, shape = _positions(axis, method), (axis.new, *[1] * trailing)
    if axis.old == axis.new and (positions == np.arange(axis.new)).all():
        return _Table([], [], None)
    is_outside = None
    if method.coordinates == "tf_crop_and_resize":
        outside = ~((positions >= 0) & (positions <= axis.old - 1))
        is_outside = tl.from_numpy(outside.reshape(shape)) if outside.any() else None
        positions = np.where(outside, 0, positions)
    if method.mode == "nearest":
        rounding = method.rounding or ("ceil" if (axis.scale or 1) < 1 else "floor")
        sources, weights = _ROUNDINGS[rounding](positions)[None], np.empty(0)
    else:
        sources, weights = _taps(positions, axis, method)
    return _Table(
        [tl.from_numpy(each) for each in sources.clip(0, axis.old - 1).astype(np.int64)],
        [tl.from_numpy(each).to(wide).reshape(shape) for each in map(np.asarray, weights)],
        is_outside,
    )


def _along(x: Tensor, dim: int, table: _Table, dtype: tl.dtype) -> Tensor:
    if not table.weights:
        return x.index_select(dim, table.sources[0])
    total: list[Tensor] = []
    for i in range(0, len(table.sources), 2):
        a, b = x.index_select(dim, table.sources[i]), x.index_select(dim, table.sources[i + 1])
        step, is_last = _TWO_MORE_TAPS if total else _TWO_TAPS, i + 2 == len(table.sources)
        u, v = table.weights[i : i + 2]
        total = [step(a, u, b, v, *total, out_dtype=dtype if is_last else tl.float32)]
    return total[0]


def resample(x: Tensor, axes: list[Axis], method: Method, extrapolation_value: float = 0.0) -> Tensor:
    """Resize by one Axis for each dimension. A channels-last input gives a channels-last result."""
    if any(axis.new == 0 for axis in axes):
        return tl.empty([axis.new for axis in axes], dtype=x.dtype)
    if not x.numel():
        raise ValueError(f"there is nothing to sample in a shape of {list(x.shape)}")
    if x.ndim > 2 and not x.is_contiguous() and (moved := x.movedim(1, -1)).is_contiguous():
        return resample(moved, [axes[0], *axes[2:], axes[1]], method, extrapolation_value).movedim(-1, 1)
    if method.mode != "nearest" and not x.dtype.is_floating_point:
        exact = resample(x.double(), axes, method, extrapolation_value).round()
        if x.dtype is not tl.bool:
            exact = exact.clamp(float(tl.iinfo(x.dtype).min), float(tl.iinfo(x.dtype).max))
        return exact.to(x.dtype)
    dtype, wide = x.dtype, wide_dtype(x.dtype)
    tables = [(dim, _table(axis, method, len(axes) - 1 - dim, wide)) for dim, axis in enumerate(axes)]
    # The innermost axis is the dearest to gather, so it goes first, before the others have grown.
    passes = [each for each in reversed(tables) if each[1].sources]
    for dim, table in passes:
        x = _along(x, dim, table, dtype if dim == passes[-1][0] else wide)
    for _, table in passes:
        if table.is_outside is not None:
            x = tl.where(table.is_outside, tl.tensor(extrapolation_value).to(dtype), x)
    return x
