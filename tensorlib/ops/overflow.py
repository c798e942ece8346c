"""Finds the operation at which a computation leaves the range of its dtype."""

from __future__ import annotations

import linecache
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tensorlib._core.arrays import Array, numpy
from tensorlib._core.callers import Call, current_call
from tensorlib._core.copying import cast, copy_of, copy_unchecked
from tensorlib._core.dtypes import NARROW_FLOATS, dtype, float32, float64
from tensorlib._core.launching import Plan, launch
from tensorlib._core.layout import Layout, dense_layout, layout_of
from tensorlib._core.runtime import ffi, lib
from tensorlib._core.tensor import Borrowed, Tensor, allocate, view_of
from tensorlib._core.watching import Watcher
from tensorlib.ops.type_info import finfo

__all__ = ["OverflowRecord", "detect_overflow"]

# Their results are not computed from their arguments.
_SOURCES = ("resize", "frombuffer", "from_", "load", "pack_", "_rebuild_tensor")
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


def _values(tensor: Tensor) -> Array:
    return numpy(tensor if tensor.dtype is float64 else cast(tensor, float32))


def _is_finite(item: Any) -> bool:
    if isinstance(item, (list, tuple)):
        return all(map(_is_finite, item))
    if isinstance(item, Tensor):
        return item.is_meta or not item.dtype.is_floating_point or bool(np.isfinite(_values(item)).all())
    if isinstance(item, (float, np.floating)) or isinstance(item, np.ndarray) and item.dtype.kind in "fV":
        return bool(np.isfinite(item).all())
    return True


_CAN_STORE_FLOAT32 = frozenset({
    "attention", "conv", "distances", "gemm", "integer_gemm", "map", "normalize_channels", "normalize_groups",
    "normalize_rows", "pool", "pool_planes", "reduce", "resample", "rotary", "scan", "sequence",
    "softmax_columns",
})  # fmt: skip


def _wide_like(narrow: Layout) -> Tensor:
    layout = layout_of(float32, narrow.shape, narrow.strides)
    return view_of(allocate(dense_layout(float32, (layout.extent // 4,))), layout)


def _before_rounding(plan: Plan, operands: Sequence[Any]) -> Tensor:
    """Kernels compute in float32, so the same plan can be made to store that."""
    native, arrays = ffi.new(ffi.typeof(plan.native), plan.native[0]), None
    if hasattr(native, "loop"):
        arrays = ffi.new("int64_t[]", list(native.loop.strides[0 : native.loop.operands * native.loop.rank]))
        arrays[0 : native.loop.rank] = [2 * stride for stride in arrays[0 : native.loop.rank]]
        native.loop.strides, native.loop.dtypes[0] = arrays, float32._code
    elif hasattr(native, "out"):
        native.out = (
            float32._code,
            2 * native.out.batch_stride,
            2 * native.out.head_stride,
            2 * native.out.row_stride,
        )
    elif plan.kernel in ("draw", "sequence"):
        native.dtype = float32._code
    else:
        getattr(native, "epilogue", native).out_dtype = float32._code
    out = _wide_like(plan.layout)
    return launch(Plan(plan.kernel, native, out._layout, arrays), *operands, out=out)


def _joined_before_rounding(plan: Plan, parts: Sequence[Tensor]) -> Tensor:
    wide = _wide_like(plan.layout)
    for copy, offset, part in zip(plan.source, plan.native.offsets, parts, strict=False):
        place = view_of(wide, layout_of(float32, copy.layout.shape, copy.layout.strides), 2 * offset)
        copy_unchecked(place, part.reshape(place.shape))
    return wide


def _in_wider_dtype(plan: Plan, operands: Sequence[Any]) -> Array | None:
    """What a launch would give with more range, if that can be had."""
    kernel = plan.kernel
    if kernel == "copy" and operands[0].dtype is not plan.layout.dtype:
        return numpy(operands[0].double())
    if plan.layout.dtype in NARROW_FLOATS:
        if kernel in _CAN_STORE_FLOAT32:
            return numpy(_before_rounding(plan, operands))
        if kernel == "join":
            return numpy(_joined_before_rounding(plan, operands))
        if kernel == "draw" and plan.native.distribution == lib.TL_NORMAL:  # from a copy of the stream
            return numpy(_before_rounding(plan, [copy_of(operands[0])]))
    if kernel == "map" and (function := plan.source[0].in_numpy):
        with np.errstate(all="ignore"):
            return function(*(numpy(each.double()) for each in operands if each is not None))
    return None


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


class _Checker(Watcher):
    """Judges each floating-point result that a kernel writes, or that comes back from NumPy."""

    def __init__(self, records: list[OverflowRecord] | None) -> None:
        self._records = records
        self._call: Call | None = None
        self._were_finite, self._went_to_numpy = True, False
        self._results: dict[int, OverflowRecord] = {}  # of the current call, by their memory

    def _follow(self, *operands: Any) -> Call | None:
        """The call in progress, if it computes. What it reads of its own results was only a step."""
        call = current_call(self._call)
        if call is not self._call:
            self._call, self._results, self._went_to_numpy = call, {}, False
            self._were_finite = call is None or _is_finite(call.arguments())
        for each in operands:
            step = self._results.pop(id(each._owner), None) if isinstance(each, Tensor) else None
            if step and self._records and not step.overflowed:
                self._records[:] = [record for record in self._records if record is not step]
        return None if call is None or call.name.startswith(_SOURCES) else call

    def _judge(self, call: Call, result: Tensor, wide: Array | None, were_finite: bool) -> None:
        got = _values(result)
        true = got if wide is None else np.broadcast_to(wide, got.shape)
        is_real = np.isfinite(true)
        # Beside a mask of -inf, an element overflowed if a wider dtype holds it.
        overflowed = int(np.count_nonzero(~np.isfinite(got) & (were_finite | is_real)))
        flushed = int(np.count_nonzero((got == 0) & (true != 0)))
        magnitude = float(np.max(np.abs(true), initial=0, where=is_real))
        record = OverflowRecord(call.name, result.dtype, magnitude, overflowed, flushed, *call.users_line)
        if self._records is None:
            if overflowed:
                raise FloatingPointError(_message(record))
            return
        if part := self._results.get(id(result._owner)):  # written piece by piece
            self._records[:] = [each for each in self._records if each is not part]
            record = replace(
                record,
                magnitude=max(magnitude, part.magnitude),
                overflowed=overflowed + part.overflowed,
                flushed=flushed + part.flushed,
            )
        self._results[id(result._owner)] = record
        self._records.append(record)

    def allocated(self, tensor: Tensor) -> None:
        self._results.pop(id(tensor._owner), None)

    def exposed(self, tensor: Tensor) -> None:
        self._follow(tensor)
        self._went_to_numpy = True

    def borrowed(self, tensor: Tensor) -> None:
        self.allocated(tensor)
        call, owner = self._follow(), tensor._owner
        is_array = isinstance(owner, Borrowed) and isinstance(owner.source, np.ndarray)
        if call and self._went_to_numpy and is_array and tensor.dtype.is_floating_point:
            self._judge(call, tensor, None, self._were_finite)

    def launching(self, plan: Plan, operands: Sequence[Any]) -> Callable[[], None] | None:
        result, inputs = operands[0], operands[plan.results :]
        call = self._follow(*inputs)
        if not (call and result.dtype.is_floating_point and result._layout.numel):
            return None
        if any(isinstance(each, Tensor) and each.is_meta for each in operands):
            return None
        were_finite, wide = self._were_finite and _is_finite(inputs), _in_wider_dtype(plan, inputs)
        return lambda: self._judge(call, result, wide, were_finite)


class detect_overflow:
    """Within `with`, raise FloatingPointError at the first operation that makes inf or NaN of finite values.

    The error names the operation, the magnitude that a wider dtype gives, and your line. With `record=True`
    nothing is raised, and `records` gets an OverflowRecord for each floating-point result. Only the thread
    that enters the block is watched. Inside it operations are much slower, and outside no slower at all.
    """

    def __init__(self, *, record: bool = False) -> None:
        self.records: list[OverflowRecord] = []
        self._is_recording = record
        self._checkers: list[_Checker] = []

    def __enter__(self) -> detect_overflow:
        self._checkers.append(_Checker(self.records if self._is_recording else None))
        self._checkers[-1].start()
        return self

    def __exit__(self, *error: object) -> None:
        self._checkers.pop().stop()

    def __repr__(self) -> str:
        rows = [_COLUMNS.format("op", "dtype", "magnitude", "headroom", "overflowed", "flushed", "line")]
        for each in self.records:
            figures = f"{each.magnitude:.3g}", f"{each.headroom:.3g}", each.overflowed, each.flushed
            rows.append(_COLUMNS.format(each.op, each.dtype.name, *figures, f"{each.filename}:{each.line}"))
        return "\n".join(rows)
