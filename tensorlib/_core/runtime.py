"""The native library: its CPU target, its threads and its memory pool."""

from __future__ import annotations

import itertools
import operator
import os
from collections.abc import Callable
from typing import Any, NoReturn

from tensorlib._core.cores import usable_cores

try:
    import _tensorlib_native
except ImportError as error:
    raise ImportError(
        f"tensorlib's native kernels are not built ({error}). Run `pip install .` in the checkout."
    ) from error

ffi: Any = _tensorlib_native.ffi
lib: Any = _tensorlib_native.lib


def native_names(name_at: Callable[[int], Any]) -> dict[str, int]:
    """Read a native list of names that ends with NULL."""
    names = itertools.takewhile(bool, map(name_at, itertools.count()))
    return {ffi.string(name).decode(): index for index, name in enumerate(names)}


def raise_status(status: int) -> NoReturn:
    if status == lib.TL_INDEX_OUT_OF_RANGE:
        raise IndexError("index out of range")
    if status == lib.TL_DIVISION_BY_ZERO:
        raise ZeroDivisionError
    raise MemoryError("tensorlib: not enough memory for a kernel's working buffers")


def cpu_targets() -> list[str]:
    """The instruction sets that this CPU can run, best first. `TENSORLIB_ISA` picks one."""
    return [name for name, index in _TARGETS.items() if lib.tl_target_is_supported(index)]


def cpu_target() -> str:
    """The instruction set whose kernels are in use."""
    return _target


def get_num_threads() -> int:
    """The number of threads that a large operation uses."""
    return int(lib.tl_get_threads())


def set_num_threads(count: int) -> None:
    """Set the number of threads for the whole process. Results do not depend on it."""
    lib.tl_set_threads(_thread_count("set_num_threads", count))


def _thread_count(operation: str, count: int) -> int:
    if operator.index(count) < 1:
        raise RuntimeError(f"{operation}: expected a positive number, got {count}")
    return min(count, 1 << 16)


class num_threads:
    """Within `with`, the calling thread's operations use this many threads. Other callers keep theirs."""

    def __init__(self, count: int) -> None:
        self._count, self._outer = _thread_count("num_threads", count), list[int]()

    def __enter__(self) -> None:
        self._outer.append(lib.tl_swap_own_threads(self._count))

    def __exit__(self, *error: object) -> None:
        lib.tl_swap_own_threads(self._outer.pop())


def has_half_accumulation() -> bool:
    """Whether the target in use has the half arithmetic that `set_half_accumulation` needs."""
    return bool(lib.tl_has_half_accumulation())


def get_half_accumulation() -> bool:
    """Whether products of two half operands may sum in half."""
    return bool(lib.tl_get_half_accumulation())


def set_half_accumulation(enabled: bool) -> None:
    """Let matrix products and convolutions of halves sum runs of 64 terms in half, process-wide.

    This doubles the lanes but costs precision, and a run whose sum passes 65,504 overflows.
    Turning it on raises RuntimeError unless `has_half_accumulation()`.
    """
    if not isinstance(enabled, bool):
        raise TypeError(f"set_half_accumulation: expected a bool, got {type(enabled).__name__}")
    if enabled and not has_half_accumulation():
        raise RuntimeError(
            f"set_half_accumulation: the {_target} target has no half arithmetic; "
            "it takes neon_fp16 or neon_fmlal"
        )
    lib.tl_set_half_accumulation(enabled)


def empty_cache() -> None:
    """Give the buffers that are kept for reuse back to the system."""
    lib.tl_trim_pool()


def _choose_target() -> str:
    available = cpu_targets()
    name = os.environ.get("TENSORLIB_ISA", "").strip().lower() or available[0]
    if name not in available:
        cause = "this CPU lacks" if name in _TARGETS else "is not in this build"
        raise RuntimeError(
            f"TENSORLIB_ISA={name!r} names a target that {cause}; choose from {', '.join(available)}"
        )
    lib.tl_select_target(_TARGETS[name])
    return name


def _starting_threads() -> int:
    chosen = os.environ.get("TENSORLIB_NUM_THREADS", "").strip()
    if chosen and not (chosen.isdecimal() and int(chosen) > 0):
        raise RuntimeError(f"TENSORLIB_NUM_THREADS must be a positive integer, not {chosen!r}")
    # Schedulers set OMP_NUM_THREADS for every library, so a value that is not ours is no error.
    # It may list a count for each level of nesting.
    chosen = chosen or os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    return int(chosen) if chosen.isdecimal() and int(chosen) > 0 else usable_cores()


_TARGETS = native_names(lib.tl_target_name)
_target = _choose_target()
set_num_threads(_starting_threads())
