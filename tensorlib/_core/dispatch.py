"""The one table of which kernels exist. Eager fallbacks and a graph's Casts are both decided by it."""

from __future__ import annotations

from collections.abc import Iterable

from tensorlib._core.dtypes import KERNEL_FLOATS, dtype, float32

_table: dict[str, frozenset[dtype]] = {}


def register(*operations: str, dtypes: Iterable[dtype] = KERNEL_FLOATS) -> None:
    """Record that these operations read and write these dtypes with no widened copy."""
    _table.update(dict.fromkeys(operations, frozenset(dtypes)))


def register_float32_only(*operations: str) -> None:
    """Record cold operations, which are written in NumPy and get half input as a float32 copy."""
    register(*operations, dtypes=[float32])


def has_kernel(operation: str, dtype: dtype) -> bool:
    """Whether `operation` runs on this floating-point dtype as it is, with no copy in float32."""
    if operation not in _table:
        raise KeyError(f"has_kernel: no operation is named {operation!r}")
    return dtype in _table[operation]


def kernel_table() -> dict[str, frozenset[dtype]]:
    """Every operation that has a kernel or a fallback of its own, with the dtypes that it takes."""
    return dict(sorted(_table.items()))
