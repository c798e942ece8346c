"""Padding and cropping."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Sequence

from tensorlib._core import dispatch, dtypes
from tensorlib._core.launching import Plan, launch
from tensorlib._core.layout import (
    Layout,
    plan_cache,
)
from tensorlib._core.runs import FILLED, Run, runs_plan
from tensorlib._core.scalars import stored_number
from tensorlib._core.tensor import Tensor, layout_in

__all__ = ["pad"]

dispatch.register("pad", dtypes=dtypes.ALL)


def _runs(mode: str, size: int, before: int, after: int) -> list[Run]:
    """Where the elements before, within and after a dimension come from."""
    first, kept = max(-before, 0), size + min(before, 0) + min(after, 0)
    if mode == "constant":
        inner = [(max(before, 0), FILLED, 0), (kept, first, 1), (max(after, 0), FILLED, 0)]
        return inner if kept > 0 else [(size + before + after, FILLED, 0)]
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
        (end - start, source(start), 1 if 0 <= start < size else step)
        for start, end in itertools.pairwise(edges)
        if start < end
    ]


@plan_cache
def _plan(mode: str, layout: Layout, *amounts: int) -> Plan:
    spare = 2 * len(layout.shape) - len(amounts)
    if len(amounts) % 2 or spare < 0:
        raise RuntimeError(f"pad: {list(amounts)} is not a pair for each of the last dimensions of {layout}")
    amounts += (0,) * spare
    sides = list(zip(layout.shape, amounts[-2::-2], amounts[::-2], strict=True))
    if any(sum(each) < 0 for each in sides):
        raise RuntimeError(
            f"pad: {list(amounts[: len(amounts) - spare])} crops more than there is of {layout}"
        )
    if mode not in ("constant", "reflect", "replicate", "circular"):
        raise NotImplementedError(
            f"pad: the mode must be constant, reflect, replicate or circular, not {mode!r}"
        )
    return runs_plan(layout, [_runs(mode, *each) for each in sides], layout.memory_order())


def pad(input: Tensor, pad: Sequence[int], mode: str = "constant", value: float | None = None) -> Tensor:
    """Pad by (before, after) amounts that start from the last dimension. Negative amounts crop.

    The modes are "constant", "reflect", "replicate" and "circular". The memory order is kept.
    """
    layout = layout_in("pad", input)
    plan, element = _plan(mode, layout, *map(operator.index, pad)), layout.dtype
    if mode != "constant":
        if value:
            raise RuntimeError(f"pad: the mode {mode!r} takes no value")
        return launch(plan, input)
    filler = stored_number("pad", 0 if value is None else value, element)
    if element in dtypes.INTEGERS and not element.is_signed and (value or 0) < 0:
        raise RuntimeError(f"pad: {element} cannot hold the value {value}")
    return launch(plan, input, filler)
