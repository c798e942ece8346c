"""Results that are safe to hand over."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import numpy as np

from tensorlib._core.copying import copy_unchecked
from tensorlib._core.layout import dense_layout
from tensorlib._core.runtime import lib
from tensorlib._core.tensor import Buffer, Tensor, allocate, layout_in

__all__ = ["unshared"]


def _fills_its_memory(tensor: Tensor) -> bool:
    owner = tensor._owner
    if isinstance(owner, Buffer):
        return bool(lib.tl_allocated_bytes(owner.args[0]) == tensor.nbytes)
    array = owner.source
    return (
        owner.writable
        and isinstance(array, np.ndarray)
        and array.base is None
        and array.nbytes == tensor.nbytes
    )


def unshared(tensors: Iterable[Tensor]) -> Iterator[Tensor]:
    """Each tensor or a copy: contiguous, writable, no part of a larger buffer, and apart from the rest."""
    handed_over: dict[int, Tensor] = {}
    for tensor in tensors:
        layout = layout_in("unshared", tensor)
        if tensor._address in handed_over or not (layout.is_contiguous and _fills_its_memory(tensor)):
            tensor = copy_unchecked(allocate(dense_layout(layout.dtype, layout.shape)), tensor)
        handed_over[tensor._address] = tensor
        yield tensor
