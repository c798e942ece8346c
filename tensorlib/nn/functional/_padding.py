"""Padding and cropping."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Sequence

from tensorlib._core import dispatch, dtypes
from tensorlib._core.copying import Piece, Run, assemble, copy_unchecked, piece_of
from tensorlib._core.layout import (
    Layout,
    dense_layout,
    plan_cache,
)
from tensorlib._core.scalars import stored_number
from tensorlib._core.tensor import Tensor, allocate, layout_in

__all__ = ["pad"]

dispatch.register("pad", dtypes=dtypes.ALL)

_Sides = dict[int, tuple[int, int]]  # by dimension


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


def _runs(mode: str, size: int, before: int, after: int) -> list[Run]:
    """Where the elements before, within and after a dimension come from."""
    first, kept = max(-before, 0), size + min(before, 0) + min(after, 0)
    limit = {"reflect": size - 1, "circular": kept}.get(mode, max(before, after))
    if (before or after) and (max(before, after) > limit or size == 0):
        raise RuntimeError(f"pad: a size of {size} is too small for {mode} padding of {(before, after)}")
    step = {"reflect": -1, "circular": 1, "replicate": 0}[mode]

    def source(position: int) -> int:
        if mode == "circular":
            return first + (position - first) % kept
        return size - 1 - abs(size - 1 - abs(position)) if step else min(max(position, 0), size - 1)

    edges = [min(max(edge, -before), size + after) for edge in (-before, 0, size, size + after)]
    return [
        (start + before, source(start), end - start, 1 if 0 <= start < size else step)
        for start, end in itertools.pairwise(edges)
        if start < end
    ]


@plan_cache
def _plan(mode: str, layout: Layout, sides: tuple[tuple[int, int], ...]) -> tuple[Layout, list[Piece]]:
    pairs = list(zip(layout.shape, sides, strict=True))
    runs = [_runs(mode, size, *pair) for size, pair in pairs]
    result = dense_layout(
        layout.dtype, tuple(size + sum(pair) for size, pair in pairs), layout.memory_order()
    )
    return result, [piece_of(result, layout, each) for each in itertools.product(*runs)]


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
    return assemble(*_plan(mode, layout, tuple(sides.get(dim, (0, 0)) for dim in range(input.ndim))), input)
