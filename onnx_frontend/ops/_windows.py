"""The padding of operators that slide a window over their input."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal

Sizes = tuple[int, ...]
Pairs = tuple[tuple[int, int], ...]  # (before, after) for each spatial axis
AutoPad = Literal["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER", ""]


def explicit_pads(pads: Sequence[int] | None, rank: int) -> Pairs:
    if not pads:
        return ((0, 0),) * rank
    if len(pads) != 2 * rank or min(pads) < 0:
        raise ValueError(f"pads must be {2 * rank} numbers that are not negative, not {list(pads)}")
    return tuple(zip(pads[:rank], pads[rank:], strict=True))


def leading_pad(total: int, auto_pad: str) -> int:
    """SAME_UPPER puts the odd one at the end."""
    return total // 2 if auto_pad == "SAME_UPPER" else total - total // 2


def resolve_pads(
    auto_pad: str,
    pads: Sequence[int] | None,
    sizes: Sequence[Any],
    kernel: Sequence[int],
    strides: Sequence[int] | None,
    dilations: Sequence[int] | None,
) -> Pairs:
    """`sizes` matters only to SAME with a stride above 1."""
    rank = len(kernel)
    if not auto_pad.startswith("SAME"):
        return explicit_pads(None if auto_pad == "VALID" else pads, rank)
    pairs = []
    ones = (1,) * rank
    for size, taps, stride, dilation in zip(sizes, kernel, strides or ones, dilations or ones, strict=True):
        last_step = 1 if stride == 1 else (size - 1) % stride + 1
        total = max((taps - 1) * dilation + 1 - last_step, 0)
        before = leading_pad(total, auto_pad)
        pairs.append((before, total - before))
    return tuple(pairs)
