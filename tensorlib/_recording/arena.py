"""Places a run's buffers in one block of memory, so that those whose lives do not meet share it."""

from __future__ import annotations

import bisect
from collections import defaultdict
from collections.abc import Sequence

_ALIGNMENT = 64
_ENDLESS = 1 << 62


def _free(gaps: list[tuple[int, int]], start: int, end: int) -> None:
    at = bisect.bisect(gaps, (start, end))
    if gaps[at][0] == end:
        end = gaps.pop(at)[1]
    if at and gaps[at - 1][1] == start:
        at -= 1
        start = gaps.pop(at)[0]
    gaps.insert(at, (start, end))


def plan_arena(buffers: Sequence[tuple[int, int, int]]) -> tuple[list[int], int]:
    """The offsets of buffers, each given as its bytes, first step and last step; and the arena's size."""
    sizes = [max(1, -(-size // _ALIGNMENT)) * _ALIGNMENT for size, _, _ in buffers]
    born, ended = defaultdict(list), defaultdict(list)
    for number, (_, first, last) in enumerate(buffers):
        born[first].append(number)
        ended[last].append(number)
    offsets, gaps, top = [0] * len(buffers), [(0, _ENDLESS)], 0
    for step in sorted({*born, *ended}):
        for number in born[step]:
            _, at = min(
                (end - start, at) for at, (start, end) in enumerate(gaps) if end - start >= sizes[number]
            )
            offsets[number], end = gaps[at]
            taken_to = offsets[number] + sizes[number]
            gaps[at : at + 1] = [(taken_to, end)] if taken_to < end else []
            top = max(top, taken_to)
        for number in ended[step]:
            _free(gaps, offsets[number], offsets[number] + sizes[number])
    return offsets, top
