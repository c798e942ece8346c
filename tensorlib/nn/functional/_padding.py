"""Padding and cropping."""

from __future__ import annotations

import operator
from collections.abc import Sequence

import numpy as np

from tensorlib._core import dispatch, dtypes
from tensorlib._core.arrays import wrap_array
from tensorlib._core.copying import copy_of, copy_unchecked
from tensorlib._core.gathering import take_slices
from tensorlib._core.layout import dense_layout, plan_cache
from tensorlib._core.scalars import stored_number
from tensorlib._core.tensor import Tensor, allocate, layout_in

__all__ = ["pad"]

dispatch.register("pad", dtypes=dtypes.ALL)

_Sides = dict[int, tuple[int, int]]  # by dimension


def take_keeping_order(operation: str, x: Tensor, dim: int, index: Tensor) -> Tensor:
    """`index_select` that leaves the dimensions in their order in memory."""
    if x._layout.is_contiguous:
        return take_slices(operation, x, dim, index, False)
    order = x._layout.memory_order()
    taken = take_slices(operation, x.permute(order), order.index(dim), index, False)
    return taken.permute([order.index(each) for each in range(len(order))])


def _constant(x: Tensor, sides: _Sides, value: float | None) -> Tensor:
    shape = tuple(size + sum(sides.get(dim, ())) for dim, size in enumerate(x.shape))
    result = inner = allocate(dense_layout(x.dtype, shape, x._layout.memory_order()))
    filler = stored_number("pad", 0 if value is None else value, x.dtype)
    if x.dtype in dtypes.INTEGERS and not x.dtype.is_signed and (value or 0) < 0:
        raise RuntimeError(f"pad: {x.dtype} cannot hold the value {value}")
    for dim, (before, after) in sides.items():
        start, cropped = max(before, 0), max(-before, 0)
        kept = x.shape[dim] - cropped - max(-after, 0)
        if kept <= 0:
            return copy_unchecked(result, filler)
        for first, length in ((0, before), (start + kept, after)):
            if length > 0:
                copy_unchecked(inner.narrow(dim, first, length), filler)
        x, inner = x.narrow(dim, cropped, kept), inner.narrow(dim, start, kept)
    copy_unchecked(inner, x)
    return result


@plan_cache
def _sources(mode: str, size: int, before: int, after: int) -> Tensor:
    """Where each element along a padded dimension comes from."""
    first, kept = max(-before, 0), size + min(before, 0) + min(after, 0)
    limit = {"reflect": size - 1, "circular": kept}.get(mode, max(before, after))
    if max(before, after) > limit or size == 0:
        raise RuntimeError(f"pad: a size of {size} is too small for {mode} padding of {(before, after)}")
    positions = np.arange(-before, size + after)
    if mode == "reflect":
        return wrap_array(size - 1 - abs(size - 1 - abs(positions)))
    if mode == "circular":
        return wrap_array(first + (positions - first) % max(kept, 1))
    return wrap_array(positions.clip(0, size - 1))


def pad(input: Tensor, pad: Sequence[int], mode: str = "constant", value: float | None = None) -> Tensor:
    """Pad by (before, after) amounts that start from the last dimension. Negative amounts crop.

    The modes are "constant", "reflect", "replicate" and "circular". The memory order is kept.
    """
    layout, amounts = layout_in("pad", input), list(map(operator.index, pad))
    if len(amounts) % 2 or len(amounts) > 2 * len(layout.shape):
        raise RuntimeError(f"pad: {amounts} is not a pair for each of the last dimensions of {layout}")
    pairs = enumerate(zip(amounts[::2], amounts[1::2], strict=True), 1)
    sides = {len(layout.shape) - place: pair for place, pair in pairs if any(pair)}
    if any(layout.shape[dim] + sum(pair) < 0 for dim, pair in sides.items()):
        raise RuntimeError(f"pad: {amounts} crops more than there is of {layout}")
    if mode == "constant":
        return _constant(input, sides, value)
    if mode not in ("reflect", "replicate", "circular"):
        raise NotImplementedError(
            f"pad: the mode must be constant, reflect, replicate or circular, not {mode!r}"
        )
    if value:
        raise RuntimeError(f"pad: the mode {mode!r} takes no value")
    for dim, pair in sides.items():
        input = take_keeping_order("pad", input, dim, _sources(mode, layout.shape[dim], *pair))
    return input if sides else copy_of(input)
