"""Limits on what a model may ask for, all well above real use. docs/guarantees.md states them."""

from __future__ import annotations

import math
import os
from collections.abc import Sequence

MAX_RANK = 32
MAX_NESTING = 32  # of subgraphs and function calls together
MAX_EXPANDED_NODES = 1_000_000  # that inlining functions may add
MAX_FOLDED_BYTES = 1 << 20  # unless the result is no larger than its inputs
MAX_SYMBOLIC_ELEMENTS = 64  # in a tensor that is traced as Python ints
MAX_SPARSE_BYTES = 1 << 31  # of all sparse initializers together, once dense
MAX_TENSOR_BYTES = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def check_fits(shape: Sequence[int], itemsize: int) -> None:
    """Before making a view or a NumPy array whose shape comes from a model's numbers."""
    if math.prod(shape) * itemsize > MAX_TENSOR_BYTES:
        raise MemoryError(
            f"a tensor of shape {list(shape)} is larger than this machine's memory "
            f"({MAX_TENSOR_BYTES:,} bytes)"
        )


class FoldingBudget:
    """Bounds all of a model's folded constants together: what does not fit is computed in each run."""

    def __init__(self) -> None:
        self._bytes_left = 1 << 28

    def earn(self, stored_bytes: int) -> None:
        """A weight may go through several folded steps, and views of it count too."""
        self._bytes_left += 16 * stored_bytes

    def spend(self, size: int) -> bool:
        """Shapes and scalars are free, since fusions and shape arithmetic rest on them."""
        if size > max(self._bytes_left, 8 * MAX_SYMBOLIC_ELEMENTS):
            return False
        self._bytes_left -= size
        return True
