"""Appending to a cache where it lies, for a caller that binds one buffer as both past and present."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from contextvars import ContextVar

from onnx_frontend.ops._rules import wrap_axis
from tensorlib import Tensor

# By their shapes first: asking for an address ends a recording, which an unrelated Concat must not do.
_offered: ContextVar[dict[tuple[int, ...], dict[int, Tensor]]] = ContextVar("offered caches")


@contextlib.contextmanager
def in_place(tensors: Iterable[Tensor]) -> Iterator[None]:
    """Within it, on this thread, an operator may write its present into one of these tensors and return that.

    Each is writable, has the shape of a present, and starts where the matching past starts.
    """
    offered: dict[tuple[int, ...], dict[int, Tensor]] = {}
    for each in tensors:
        offered.setdefault(each.shape, {})[each.data_ptr()] = each
    token = _offered.set(offered)
    try:
        yield
    finally:
        _offered.reset(token)


def _has_strides_of(buffer: Tensor, past: Tensor) -> bool:
    own, other = buffer.stride(), past.stride()
    return own == other or all(size == 1 or a == b for size, a, b in zip(past.shape, own, other, strict=True))


def claim_room(past: Tensor, shape: tuple[int, ...]) -> Tensor | None:
    """An offered tensor of this shape that holds `past` already. Only one operator gets it."""
    by_address = _offered.get({}).get(shape)
    buffer = by_address.pop(past.data_ptr(), None) if by_address else None
    return (
        buffer
        if buffer is not None and buffer.dtype is past.dtype and _has_strides_of(buffer, past)
        else None
    )


def appended_in_place(parts: Sequence[Tensor], axis: int) -> Tensor | None:
    """Joins a past and what is new, if room is offered. A dense past has it only along its outermost size."""
    if not _offered.get(None) or len(parts) != 2:
        return None
    past, new = parts
    axis = wrap_axis(axis, past.ndim)
    before, after = past.shape[:axis], past.shape[axis + 1 :]
    if (new.shape[:axis], new.shape[axis + 1 :], new.dtype) != (before, after, past.dtype):
        return None
    present = claim_room(past, (*before, past.shape[axis] + new.shape[axis], *after))
    if present is not None:
        present.narrow(axis, past.shape[axis], new.shape[axis]).copy_(new)
    return present
