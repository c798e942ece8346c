"""Memory formats: the orders in which a tensor's dimensions may lie in memory."""

from __future__ import annotations

from tensorlib._core.layout import Layout, Shape, channels_last_order

__all__ = [
    "channels_last", "channels_last_3d", "contiguous_format", "legacy_contiguous_format", "memory_format",
    "preserve_format",
]  # fmt: skip


class memory_format:
    """The order of a tensor's dimensions in memory, such as `tensorlib.channels_last`."""

    __slots__ = ("_name",)

    def __init__(self, name: str) -> None:
        self._name = name

    def __repr__(self) -> str:
        return f"tensorlib.{self._name}"

    def __reduce__(self) -> str:
        return self._name


contiguous_format = legacy_contiguous_format = memory_format("contiguous_format")
preserve_format = memory_format("preserve_format")
channels_last = memory_format("channels_last")
channels_last_3d = memory_format("channels_last_3d")
CHANNELS_LAST_RANKS = {channels_last: 4, channels_last_3d: 5}


def order_for(operation: str, wanted: memory_format, layout: Layout) -> Shape:
    """The dimensions of `layout` from the outermost, as a memory format would lay them."""
    rank = len(layout.shape)
    if wanted is preserve_format:
        return layout.memory_order()
    if wanted is contiguous_format:
        return tuple(range(rank))
    if wanted not in CHANNELS_LAST_RANKS:
        raise TypeError(f"{operation}: expected a tensorlib memory format, got {wanted!r}")
    if rank != CHANNELS_LAST_RANKS[wanted]:
        raise RuntimeError(f"{operation}: {wanted} needs {CHANNELS_LAST_RANKS[wanted]} dimensions: {layout}")
    return channels_last_order(rank)
