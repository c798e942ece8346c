"""Finds the operation at which a computation leaves the range of its dtype."""

from __future__ import annotations

import linecache
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensorlib._core.arrays import Array
from tensorlib._core.call_watching import Call, start_watching, stop_watching
from tensorlib._core.dtypes import bfloat16, dtype, float16, float32, float64
from tensorlib._core.tensor import Tensor
from tensorlib.ops.type_info import finfo

__all__ = ["OverflowRecord", "detect_overflow"]

# Their results are not computed from their arguments.
_SOURCES = ("empty", "new_empty", "resize", "frombuffer", "from_dlpack", "as_strided")
_LOADERS = (
    "tensorlib.safetensors",
    "tensorlib.ops.exchange",
    "tensorlib._core.tensor",
    "tensorlib._core.arrays",
)
_OVERWRITES = ("copy_", "fill_")
_CONVERSIONS = ("to", "type", "type_as")
_COLUMNS = "{:<24.24} {:<9} {:>10} {:>10} {:>10} {:>8}  {}"


@dataclass(frozen=True)
class OverflowRecord:
    """One floating-point result."""

    op: str
    dtype: dtype
    magnitude: float  # the largest finite one, as a wider dtype computes it
    overflowed: int  # elements that became inf or NaN, through no fault of the operands
    flushed: int  # elements that became zero, and that a wider dtype keeps
    filename: str
    line: int

    @property
    def headroom(self) -> float:
        """How many times larger the result could be and still fit. Below 1, it did not."""
        return finfo(self.dtype).max / self.magnitude if self.magnitude else math.inf


def _leaves(item: Any) -> Iterator[Any]:
    if isinstance(item, (list, tuple)):
        for each in item:
            yield from _leaves(each)
    else:
        yield item


def _float_tensors(item: Any) -> list[Tensor]:
    return [each for each in _leaves(item) if isinstance(each, Tensor) and each.dtype.is_floating_point]


def _values(tensor: Tensor) -> Array:
    return (tensor if tensor.dtype is float64 else tensor.float()).numpy()


def _is_finite(item: Any) -> bool:
    if isinstance(item, Tensor):
        return not item.dtype.is_floating_point or bool(np.isfinite(_values(item)).all())
    if isinstance(item, (float, np.floating)) or isinstance(item, np.ndarray) and item.dtype.kind in "fV":
        return bool(np.isfinite(item).all())
    return True


def _widened(item: Any, wide: dtype) -> Any:
    if isinstance(item, (list, tuple)):
        items = [_widened(each, wide) for each in item]
        return items if isinstance(item, list) else tuple(items)
    if isinstance(item, Tensor):
        return item.to(wide) if item.dtype.is_floating_point else item
    return wide if isinstance(item, dtype) and item.is_floating_point else item


def _repeated(call: Call, results: list[Tensor]) -> list[Tensor]:
    """The results in a wider dtype, or the results themselves where the call cannot be repeated."""
    if call.module == "tensorlib.ops.random" or "dropout" in call.name or results[0].dtype is float64:
        return results
    wide = float32 if results[0].dtype in (float16, bfloat16) else float64
    if call.name in _CONVERSIONS and isinstance(call.arguments[0], Tensor):
        return [call.arguments[0].double()]
    try:
        arguments = _widened(call.arguments, wide)
        again = call.function()(
            *arguments, **{name: _widened(each, wide) for name, each in call.options.items()}
        )
    except (TypeError, ValueError, RuntimeError, LookupError):  # no kernel takes the wider dtype
        return results
    found = _float_tensors(again if call.target is None else arguments[0])
    return found if [each.shape for each in found] == [each.shape for each in results] else results


def _records(call: Call, results: list[Tensor]) -> Iterator[OverflowRecord]:
    read = call.arguments[1:] if call.name in _OVERWRITES else call.arguments
    operands = [read, list(call.options.values())]
    were_finite = all(map(_is_finite, _leaves(operands)))
    for result, wide in zip(results, _repeated(call, results), strict=True):
        got, true = _values(result), _values(wide)
        is_real = np.isfinite(true)
        # Beside a mask of -inf, an element overflowed if a wider dtype holds it.
        overflowed = np.count_nonzero(~np.isfinite(got) & (were_finite | is_real))
        flushed = np.count_nonzero((got == 0) & (true != 0))
        magnitude = float(np.max(np.abs(true), initial=0, where=is_real))
        yield OverflowRecord(
            call.name, result.dtype, magnitude, int(overflowed), int(flushed), *call.users_line()
        )


def _message(record: OverflowRecord) -> str:
    if record.headroom < 1:
        limit = finfo(record.dtype).max
        problem = (
            f"overflowed {record.dtype.name}: it reaches {record.magnitude:.6g}, and the limit is {limit:.6g}"
        )
    else:
        problem = f"turned finite operands into inf or NaN in {record.dtype.name}"
    text = linecache.getline(record.filename, record.line).strip()
    return f"{record.op} {problem}, at {record.filename}:{record.line}{f': {text}' if text else ''}"


class detect_overflow:
    """Within `with`, raise FloatingPointError at the first operation that makes inf or NaN of finite values.

    The error names the operation, the magnitude that a wider dtype gives, and your line. With `record=True`
    nothing is raised, and `records` gets an OverflowRecord for each floating-point result. Only the thread
    that enters the block is watched. Inside it operations are much slower, and outside no slower at all.
    """

    def __init__(self, *, record: bool = False) -> None:
        self.records: list[OverflowRecord] = []
        self._is_recording = record

    def _check(self, call: Call, result: Any) -> None:
        results = _float_tensors(result)
        if not results or call.name.startswith(_SOURCES) or call.module in _LOADERS:
            return
        if self._is_recording:
            self.records += _records(call, results)
        elif not all(map(_is_finite, results)):
            for record in _records(call, results):
                if record.overflowed:
                    raise FloatingPointError(_message(record))

    def __enter__(self) -> detect_overflow:
        start_watching(self._check)
        return self

    def __exit__(self, *error: object) -> None:
        stop_watching(self._check)

    def __repr__(self) -> str:
        rows = [_COLUMNS.format("op", "dtype", "magnitude", "headroom", "overflowed", "flushed", "line")]
        for each in self.records:
            figures = f"{each.magnitude:.3g}", f"{each.headroom:.3g}", each.overflowed, each.flushed
            rows.append(_COLUMNS.format(each.op, each.dtype.name, *figures, f"{each.filename}:{each.line}"))
        return "\n".join(rows)
