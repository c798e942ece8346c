"""The padding of operators that slide a window over their input."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal

AutoPad = Literal["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER", ""]


def resolve_pads(
    auto_pad: str, pads: Sequence[int] | None, sizes: Sequence[Any], kernel: Sequence[int],
    strides: Sequence[int] | None, dilations: Sequence[int] | None,
) -> tuple[tuple[int, int], ...]:  # fmt: skip
    """(before, after) for each spatial axis. `sizes` matters only to SAME with a stride above 1."""
    rank = len(kernel)
    if not auto_pad.startswith("SAME"):
        if auto_pad == "VALID" or not pads:
            return ((0, 0),) * rank
        if len(pads) != 2 * rank or min(pads) < 0:
            raise ValueError(f"pads must be {2 * rank} numbers that are not negative, not {list(pads)}")
        return tuple(zip(pads[:rank], pads[rank:], strict=True))
    pairs = []
    ones = (1,) * rank
    for size, taps, stride, dilation in zip(sizes, kernel, strides or ones, dilations or ones, strict=True):
        last_step = 1 if stride == 1 else (size - 1) % stride + 1
        total = max((taps - 1) * dilation + 1 - last_step, 0)
        before = total // 2 if auto_pad == "SAME_UPPER" else total - total // 2
        pairs.append((before, total - before))
    return tuple(pairs)
