"""Resizing, one dimension at a time: native gathers, then a weighted sum in float32."""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np

from tensorlib._core import dispatch
from tensorlib._core.arrays import Array, numpy, wrap_array
from tensorlib._core.copying import cast, copy_of
from tensorlib._core.dtypes import bool_, dtype, float32, float64, wide_dtype
from tensorlib._core.layout import wrap_dim
from tensorlib._core.scalars import value_range
from tensorlib._core.tensor import Tensor, layout_in
from tensorlib.nn.functional._padding import take_keeping_order
from tensorlib.ops.formula import Formula

__all__ = ["Taps", "resample"]

dispatch.register("resample")

_TWO_TAPS = Formula("a * u + b * v", "a", "u", "b", "v")
_TWO_MORE_TAPS = Formula("a * u + b * v + total", "a", "u", "b", "v", "total")


def cubic_weights(distance: Array, a: float = -0.75) -> Array:
    """Keys' cubic convolution kernel."""
    x = abs(distance)
    return np.where(x < 1, (x - 1) * ((a + 2) * x**2 - x - 1), a * (x - 1) * np.minimum(x - 2, 0) ** 2)


class Taps:
    """How `resample` reads a dimension of `size` elements at a vector of `positions`, counted in elements.

    The mode is "nearest", "linear" or "cubic". A `stretch` above 1 widens the filter, against aliasing.
    Beyond an edge it reads the edge, or with `exclude_outside` gives that weight to the other taps.
    """

    def __init__(
        self,
        positions: Tensor,
        size: int,
        mode: str = "linear",
        *,
        stretch: float = 1.0,
        cubic_coefficient: float = -0.75,
        exclude_outside: bool = False,
    ) -> None:
        layout = layout_in("Taps", positions)
        points = numpy(cast(positions, float64))
        if points.ndim != 1 or not np.isfinite(points).all():
            raise ValueError(f"Taps: the positions must be a vector of finite numbers, unlike {layout}")
        if mode not in ("nearest", "linear", "cubic") or size < 1 or not 1 <= stretch < math.inf:
            raise ValueError(
                f"Taps: cannot read {size} elements in the mode {mode!r} with a stretch of {stretch}"
            )
        self._size, self._weights = size, None
        self._shaped: dict[tuple[dtype, int], list[Tensor]] = {}
        if mode == "nearest":
            sources = np.rint(points)[None]
        else:
            reach = stretch * (2 if mode == "cubic" else 1)
            below = np.floor(points)
            sources = below + np.floor(points - below - reach) + 1 + np.arange(2 * math.ceil(reach))[:, None]
            distance = abs(sources - points) / stretch
            weights = (
                cubic_weights(distance, cubic_coefficient) if mode == "cubic" else np.maximum(1 - distance, 0)
            )
            if exclude_outside:
                weights *= (sources >= 0) & (sources < size)
            totals = weights.sum(0)
            self._weights = weights / np.where(totals == 0, 1, totals)
            if stretch > 1:  # a spare tap must not fetch an infinity from beyond the filter
                sources = np.minimum(sources, np.floor(points + reach))
        self._sources = [wrap_array(each) for each in sources.clip(0, size - 1).astype(np.int64)]

    def _along(self, x: Tensor, dim: int, element: dtype) -> Tensor:
        if x.shape[dim : dim + 1] != (self._size,):
            raise RuntimeError(
                f"resample: taps for {self._size} elements do not suit dimension {dim} of {x._layout}"
            )
        if self._weights is None:
            return take_keeping_order("resample", x, dim, self._sources[0])
        key = wide, trailing = wide_dtype(x.dtype), x.ndim - dim - 1
        if key not in self._shaped:
            self._shaped[key] = [
                wrap_array(each.astype(wide.name)[:, *[None] * trailing]) for each in self._weights
            ]
        total: list[Tensor] = []
        for i in range(0, len(self._sources), 2):
            a, b = (take_keeping_order("resample", x, dim, each) for each in self._sources[i : i + 2])
            u, v = self._shaped[key][i : i + 2]
            if wide is float64:
                total = [sum(total, a * u + b * v)]
            else:
                formula, is_last = _TWO_MORE_TAPS if total else _TWO_TAPS, i + 2 == len(self._sources)
                total = [formula(a, u, b, v, *total, out_dtype=element if is_last else float32)]
        return total[0]


def resample(input: Tensor, taps: Mapping[int, Taps]) -> Tensor:
    """Resize the dimensions that `taps` names. The memory order is kept, and integers saturate."""
    element = layout_in("resample", input).dtype
    if not all(isinstance(each, Taps) for each in taps.values()):
        raise TypeError("resample: expected a Taps for each dimension")
    # The innermost dimension is the dearest to gather, so it goes first, before the others have grown.
    passes = sorted(
        ((wrap_dim("resample", dim, input.ndim), each) for dim, each in taps.items()),
        key=lambda pair: -pair[0],
    )
    weighted = [dim for dim, each in passes if each._weights is not None]
    if weighted and not element.is_floating_point:
        exact = resample(cast(input, float64 if element.itemsize > 1 else float32), taps).round()
        return cast(exact if element is bool_ else exact.clamp(*map(float, value_range(element))), element)
    for dim, each in passes:
        input = each._along(input, dim, element if [dim] == weighted[-1:] else float32)
    return input if passes else copy_of(input)
