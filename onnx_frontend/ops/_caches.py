"""Appending to a cache where it lies, for a caller that binds one buffer as both past and present."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from contextvars import ContextVar

from onnx_frontend.ops._rules import wrap_axis
from tensorlib import Tensor

_offered: ContextVar[list[Tensor]] = ContextVar("offered caches")


@contextlib.contextmanager
def in_place(tensors: Iterable[Tensor]) -> Iterator[None]:
    """Within it, on this thread, an operator may write its present into one of these tensors and return that.

    Each is writable, has the shape of a present, and starts where the matching past starts.
    """
    token = _offered.set(list(tensors))
    try:
        yield
    finally:
        _offered.reset(token)


def _starts_with(buffer: Tensor, past: Tensor) -> bool:
    steps = zip(past.shape, past.stride(), buffer.stride(), strict=True)
    return buffer.data_ptr() == past.data_ptr() and all(size == 1 or a == b for size, a, b in steps)


def claim_room(past: Tensor, shape: Sequence[int]) -> Tensor | None:
    """An offered tensor of this shape that holds `past` already. Only one operator gets it."""
    offered = _offered.get([])
    for buffer in offered:
        if buffer.shape == tuple(shape) and buffer.dtype is past.dtype and _starts_with(buffer, past):
            offered[:] = [each for each in offered if each.data_ptr() != past.data_ptr()]
            return buffer
    return None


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
