"""Resizing, one dimension at a time. Sums are float32 until the last."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Mapping
from typing import Any

import numpy as np

from tensorlib._core import dispatch
from tensorlib._core.arrays import Array, numpy, wrap_array
from tensorlib._core.copying import cast, copy_of
from tensorlib._core.dtypes import bool_, dtype, float32, float64
from tensorlib._core.gathering import take_slices
from tensorlib._core.launching import Plan, launch
from tensorlib._core.layout import (
    Layout,
    dense_layout,
    plan_cache,
    wrap_dim,
)
from tensorlib._core.rows import kernel_dtype, kernel_operand
from tensorlib._core.runtime import ffi
from tensorlib._core.scalars import value_range
from tensorlib._core.tensor import Tensor, layout_in

__all__ = ["Taps", "resample"]

dispatch.register("resample")


def _cubic_weights(distance: Array, a: float = -0.75) -> Array:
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
        if mode == "nearest":
            sources = np.rint(points)[None]
        else:
            reach = stretch * (2 if mode == "cubic" else 1)
            below = np.floor(points)
            sources = below + np.floor(points - below - reach) + 1 + np.arange(2 * math.ceil(reach))[:, None]
            distance = abs(sources - points) / stretch
            weights = (
                _cubic_weights(distance, cubic_coefficient)
                if mode == "cubic"
                else np.maximum(1 - distance, 0)
            )
            if exclude_outside:
                weights *= (sources >= 0) & (sources < size)
            totals = weights.sum(0)
            self._weights = weights / np.where(totals == 0, 1, totals)
            if stretch > 1:  # a spare tap must not fetch an infinity from beyond the filter
                sources = np.minimum(sources, np.floor(points + reach))
        self._sources = [wrap_array(each) for each in sources.clip(0, size - 1).astype(np.int64)]


@plan_cache
def mean_taps(old: int, new: int) -> Taps:
    """The taps of adaptive average pooling."""
    starts, ends = np.arange(new) * old // new, -(-np.arange(1, new + 1) * old // new)
    sources = starts + np.arange((ends - starts).max())[:, None]
    taps = object.__new__(Taps)
    taps._size, taps._weights = old, (sources < ends) / (ends - starts)
    taps._sources = [wrap_array(each) for each in np.minimum(sources, ends - 1)]
    return taps


@plan_cache
def _table(taps: Taps) -> tuple[Any, ...]:
    """The kernel's starts, sources and weights, less the spare taps, which repeat a source at no weight."""
    assert taps._weights is not None
    sources, weights = np.stack([numpy(each) for each in taps._sources], 1), taps._weights.T
    is_used = (weights != 0) | (np.diff(sources, prepend=-1) != 0)
    starts = np.append(0, is_used.sum(1).cumsum())
    return (
        ffi.from_buffer("int64_t[]", starts),
        ffi.from_buffer("int64_t[]", sources[is_used]),
        ffi.from_buffer("float[]", weights[is_used].astype(np.float32)),
    )


@plan_cache
def _plan(taps: Taps, x: Layout, dim: int, element: dtype) -> Plan:
    order, new = x.memory_order(), len(taps._sources[0])
    sizes, place = [x.shape[each] for each in order], order.index(dim)
    outer, inner, table = math.prod(sizes[:place]), math.prod(sizes[place + 1 :]), _table(taps)
    native = ffi.new(
        "tl_resample_plan *", (outer, taps._size, new, inner, *table, x.dtype._code, element._code)
    )
    return Plan(
        "resample", native, dense_layout(element, (*x.shape[:dim], new, *x.shape[dim + 1 :]), order), table
    )


def _take_keeping_order(x: Tensor, dim: int, index: Tensor) -> Tensor:
    if x._layout.is_contiguous:
        return take_slices("resample", x, dim, index, False)
    order = x._layout.memory_order()
    taken = take_slices("resample", x.permute(order), order.index(dim), index, False)
    return taken.permute([order.index(each) for each in range(len(order))])


def _along(taps: Taps, x: Tensor, dim: int, element: dtype) -> Tensor:
    if x.shape[dim : dim + 1] != (taps._size,):
        raise RuntimeError(
            f"resample: taps for {taps._size} elements do not suit dimension {dim} of {x._layout}"
        )
    if taps._weights is None:
        return _take_keeping_order(x, dim, taps._sources[0])
    if x.dtype is float64:
        terms = (
            _take_keeping_order(x, dim, sources) * wrap_array(weights[:, *[None] * (x.ndim - dim - 1)])
            for sources, weights in zip(taps._sources, taps._weights, strict=True)
        )
        return functools.reduce(operator.add, terms)
    x = kernel_operand(x, x._layout.memory_order())
    return cast(launch(_plan(taps, x._layout, dim, kernel_dtype(element)), x), element)


def resample(input: Tensor, taps: Mapping[int, Taps]) -> Tensor:
    """Resize the dimensions that `taps` names. The memory order is kept, and integers saturate."""
    element = layout_in("resample", input).dtype
    if not all(isinstance(each, Taps) for each in taps.values()):
        raise TypeError("resample: expected a Taps for each dimension")

    def turn(pair: tuple[int, Taps]) -> tuple[bool, int]:
        """Inner dimensions are the dearest, so they go while the data is smallest."""
        dim, each = pair
        grows = len(each._sources[0]) > each._size
        return grows, -dim if grows else dim

    passes = sorted(((wrap_dim("resample", dim, input.ndim), each) for dim, each in taps.items()), key=turn)
    weighted = [dim for dim, each in passes if each._weights is not None]
    if weighted and not element.is_floating_point:
        exact = resample(cast(input, float64 if element.itemsize > 1 else float32), taps).round()
        return cast(exact if element is bool_ else exact.clamp(*map(float, value_range(element))), element)
    for dim, each in passes:
        input = _along(each, input, dim, element if [dim] == weighted[-1:] else float32)
    return input if passes else copy_of(input)
