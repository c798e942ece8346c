"""Turns a run's results into arrays that belong to the caller."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import tensorlib as tl
from onnx_frontend._graph.errors import ModelError, printable


def owned_arrays(results: Sequence[Any]) -> list[Any]:
    """Contiguous, writable arrays that share memory with no feed, no weight and no other output."""
    spans: list[tuple[int, int, list[Any], int]] = []  # an address and a size, and where its array is held

    def arrays(items: Sequence[Any]) -> list[Any]:
        found: list[Any] = []
        for item in items:
            if isinstance(item, tl.Tensor):
                array = item.numpy()
                if array.flags.carray:
                    spans.append((item.data_ptr(), array.nbytes, found, len(found)))
                else:
                    array = tl.empty(item.shape, dtype=item.dtype).copy_(item).numpy()
                found.append(array)
            else:
                found.append(None if item is None else arrays(item))
        return found

    try:
        outputs, end = arrays(results), 0
    except MemoryError as error:
        raise ModelError(f"an output needs too much memory: {printable(error)}") from error
    spans.sort(key=lambda span: span[0])
    for start, size, holder, index in spans:
        if start < end:
            holder[index] = holder[index].copy()
        end = max(end, start + size)
    return outputs
