"""ONNX's rules for where a resized tensor reads its input."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import NamedTuple

import tensorlib as tl
from tensorlib import Tensor

F = tl.nn.functional

_ROUNDINGS: dict[str, Callable[[Tensor], Tensor]] = {
    "round_prefer_floor": lambda x: tl.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: tl.floor(x + 0.5),
    "floor": tl.floor,
    "ceil": tl.ceil,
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


def _positions(axis: Axis, method: Method) -> Tensor:
    """Where in the input each output element lies."""
    (old, new, scale, start, end), mode = axis, method.coordinates
    index = tl.arange(new, dtype=tl.float64)
    if mode == "align_corners":
        return index * (old - 1) / max(new - 1, 1)
    if mode == "tf_crop_and_resize":
        offsets = (
            index * (end - start) * (old - 1) / (new - 1)
            if new > 1
            else index + (end - start) * (old - 1) / 2
        )
        return start * (old - 1) + offsets
    if mode == "pytorch_half_pixel" and new == 1:
        return index
    index = index + (0 if mode == "asymmetric" else 0.5)
    positions = index * old / new if scale is None else index / scale
    if method.mode == "nearest" and scale is not None:
        # A float32 scale is slightly off the intended one, which must not move a point across a boundary.
        positions = positions.float().double()
    if mode == "half_pixel_symmetric" and scale is not None:
        positions = positions + (old - new / scale) / 2
    return positions if mode in ("asymmetric", "tf_half_pixel_for_nn") else positions - 0.5


@functools.lru_cache(maxsize=128)
def _table(axis: Axis, method: Method) -> tuple[F.Taps | None, Tensor | None]:
    """The taps, unless nothing changes, and which elements lie outside the input, if any do."""
    positions, is_outside = _positions(axis, method), None
    if axis.old == axis.new and tl.equal(positions, tl.arange(axis.new)):
        return None, None
    if method.coordinates == "tf_crop_and_resize":
        outside = ~((positions >= 0) & (positions <= axis.old - 1))
        positions, is_outside = positions.masked_fill(outside, 0), outside if outside.any() else None
    if method.mode == "nearest":
        rounding = method.rounding or ("ceil" if (axis.scale or 1) < 1 else "floor")
        return F.Taps(_ROUNDINGS[rounding](positions), axis.old, "nearest"), is_outside
    taps = F.Taps(
        positions,
        axis.old,
        method.mode.removeprefix("bi"),
        stretch=max(1 / (axis.scale or axis.new / axis.old), 1) if method.antialias else 1,
        cubic_coefficient=method.cubic_coefficient,
        exclude_outside=bool(method.exclude_outside),
    )
    return taps, is_outside


def resample(x: Tensor, axes: list[Axis], method: Method, extrapolation_value: float = 0.0) -> Tensor:
    """Resize by one Axis for each dimension. A channels-last input gives a channels-last result."""
    if any(axis.new == 0 for axis in axes):
        return tl.empty([axis.new for axis in axes], dtype=x.dtype)
    if not x.numel():
        raise ValueError(f"there is nothing to sample in a shape of {list(x.shape)}")
    tables = [_table(axis, method) for axis in axes]
    if taps := {dim: each for dim, (each, _) in enumerate(tables) if each}:
        x = F.resample(x, taps)
    for dim, (_, is_outside) in enumerate(tables):
        if is_outside is not None:
            filler = tl.tensor(extrapolation_value, dtype=tl.float64)
            if method.mode != "nearest" and not x.dtype.is_floating_point and x.dtype is not tl.bool:
                filler = filler.round().clamp(tl.iinfo(x.dtype).min, tl.iinfo(x.dtype).max)
            x = tl.where(is_outside.reshape(-1, *[1] * (x.ndim - 1 - dim)), filler.to(x.dtype), x)
    return x
