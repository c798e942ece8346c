"""The one table of which kernels exist. Eager fallbacks and a graph's Casts are both decided by it."""

from __future__ import annotations

from collections.abc import Iterable

from tensorlib._core.dtypes import KERNEL_FLOATS, dtype, float32

_table: dict[str, frozenset[dtype]] = {}
_in_numpy: set[str] = set()


def register(*operations: str, dtypes: Iterable[dtype] = KERNEL_FLOATS, native: bool = True) -> None:
    """Record that these operations read and write these dtypes with no widened copy."""
    _table.update(dict.fromkeys(operations, frozenset(dtypes)))
    (_in_numpy.difference_update if native else _in_numpy.update)(operations)


def register_float32_only(*operations: str, native: bool = False) -> None:
    """Record cold operations, which get half input as a float32 copy. Most are written in NumPy."""
    register(*operations, dtypes=[float32], native=native)


def _dtypes_of(caller: str, operation: str) -> frozenset[dtype]:
    if operation not in _table:
        raise KeyError(f"{caller}: no operation is named {operation!r}")
    return _table[operation]


def is_native(operation: str) -> bool:
    """Whether `operation` handles half and float32 data in native kernels alone, and never in NumPy."""
    return bool(_dtypes_of("is_native", operation)) and operation not in _in_numpy


def has_kernel(operation: str, dtype: dtype) -> bool:
    """Whether `operation` runs on this floating-point dtype as it is, with no copy in float32."""
    return dtype in _dtypes_of("has_kernel", operation)


def kernel_table() -> dict[str, frozenset[dtype]]:
    """Every operation that has a kernel or a fallback of its own, with the dtypes that it takes."""
    return dict(sorted(_table.items()))
