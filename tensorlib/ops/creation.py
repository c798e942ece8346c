"""New tensors: from data, filled with one value, or counting."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np

from tensorlib._core import dispatch, dtypes
from tensorlib._core.arrays import numpy, wrap_array
from tensorlib._core.converting import converted
from tensorlib._core.copying import copy_of, copy_plan, deliver
from tensorlib._core.dtypes import (
    PARTS,
    SCALAR_DTYPES,
    checked_dtype,
    dtype,
    float32,
    float64,
    int64,
    scalar_dtype,
    to_numpy_dtype,
)
from tensorlib._core.launching import Plan, launch
from tensorlib._core.layout import Layout, dense_layout, int_tuple, layout_cache, layout_of, plan_cache
from tensorlib._core.methods import method
from tensorlib._core.runtime import ffi
from tensorlib._core.scalars import fill_value, read_only, rounded_number, stored_number
from tensorlib._core.tensor import Tensor, layout_in, meta_tensor, view_of
from tensorlib._core.watching import unwatched
from tensorlib.ops.conversion import fill_
from tensorlib.ops.memory_formats import memory_format as MemoryFormat
from tensorlib.ops.memory_formats import order_for, preserve_format
from tensorlib.ops.placement import Device, allocate_on, check_options, device_type, placed

__all__ = [
    "arange", "as_tensor", "empty", "empty_like", "eye", "full", "full_like", "linspace", "logspace", "ones",
    "ones_like", "scalar_tensor", "tensor", "zeros", "zeros_like",
]  # fmt: skip

dispatch.register("full", "full_like", "ones", "ones_like", "zeros", "zeros_like", "eye", dtypes=dtypes.ALL)
dispatch.register("arange", "linspace", dtypes=dtypes.ALL)
dispatch.register_float32_only("logspace")

Sizes = int | Sequence[int]
_Default = TypeVar("_Default", dtype, None)
_PYTHON_NUMBERS = frozenset(SCALAR_DTYPES)
_SEQUENCE = ffi.typeof("tl_sequence_plan *")


def chosen_dtype(
    operation: str, given: dtype | None, default: _Default, out: Tensor | None, options: dict[str, Any]
) -> dtype | _Default:
    """Check a factory's options, and settle its dtype."""
    if options:
        check_options(operation, None, **options)
    if given is None:
        return default if out is None else layout_in(operation, out).dtype
    return given if isinstance(given, dtype) else checked_dtype(operation, given)


def sizes_of(operation: str, positional: Sequence[Any], size: Sequence[int] | None) -> tuple[int, ...]:
    """The shape from `f(2, 3)`, `f((2, 3))` or `f(size=(2, 3))`."""
    if (not positional) == (size is None):
        raise TypeError(f"{operation}: give the size once, as in {operation}(2, 3) or {operation}((2, 3))")
    return int_tuple(positional or (size,))


def _filled(
    operation: str, layout: Layout, value: object, device: Device, out: Tensor | None = None
) -> Tensor:
    element = fill_value(operation, value, layout.dtype)
    if device_type(operation, device) == "cpu":
        result = launch(copy_plan(layout, element._layout), element)
    else:
        result = meta_tensor(layout)
    return result if out is None else deliver(operation, result, out)


@layout_cache
def _constant_plan(layout: Layout, value: int) -> tuple[Plan, Tensor]:
    element = unwatched(lambda: read_only(rounded_number(value, layout.dtype)))
    return copy_plan(layout, element._layout), element


def _constant(
    operation: str, layout: Layout, value: int, device: Device, out: Tensor | None = None
) -> Tensor:
    """`_filled` for 0 and 1, which every dtype holds."""
    if out is None and device_type(operation, device) == "cpu":
        return launch(*_constant_plan(layout, value))
    return _filled(operation, layout, value, device, out)


def _is_foreign_array(data: Any) -> bool:
    return hasattr(data, "__array__") and not isinstance(data, Tensor)


def _with_arrays(data: Any, leaf_types: set[Any]) -> Any:
    """Nested data with its tensors as arrays. `leaf_types` collects its Python types and NumPy dtypes."""
    if isinstance(data, (list, tuple)):
        if (types := set(map(type, data))) <= _PYTHON_NUMBERS:
            leaf_types |= types
            return data
        return [_with_arrays(each, leaf_types) for each in data]
    if isinstance(data, np.generic):
        leaf_types.add(data.dtype)
    elif hasattr(data, "__array__"):
        data = numpy(data) if isinstance(data, Tensor) else np.asarray(data)
        leaf_types.add(data.dtype)
    else:
        leaf_types.add(type(data))
    return data


def _from_python(data: Any, element: dtype | None) -> Tensor:
    """Numbers in nested sequences. Floats stay float64 until the one rounding to their dtype."""
    if type(data) is float and (element or dtypes.default).is_floating_point:
        return copy_of(stored_number("tensor", data, element or dtypes.default))
    leaf_types: set[Any] = set()
    data = _with_arrays(data, leaf_types)
    if element is None and leaf_types - {bool} == {int}:
        element = int64  # NumPy would make large ones unsigned, or floats
    exact = to_numpy_dtype(element) if element in dtypes.INTEGERS else None
    try:
        array = np.array(data)
        if array.dtype.kind == "O" and all(map(scalar_dtype, array.flat)):  # integers beyond 64 bits
            array = np.array(data, np.float64 if element and element.is_floating_point else np.int64)
        if array.dtype.kind in "USO":
            raise TypeError(f"tensor: expected numbers in nested sequences, got {data!r:.80}")
        if exact and array.dtype != exact:
            array = np.array(data, exact)
    except OverflowError as error:
        raise RuntimeError(f"tensor: a value overflows {element or int64}: {error}") from None
    result = wrap_array(array)
    if element is None and to_numpy_dtype(result.dtype) not in leaf_types:
        if result.dtype is float64:
            element = dtypes.default
        elif result.dtype is dtypes.complex128:
            element = dtypes.complex_dtype(dtypes.default)
    return converted(result, element or result.dtype)


def as_tensor(data: Any, dtype: dtype | None = None, device: Device = None) -> Tensor:
    """A tensor of `data`, which shares the memory of a Tensor or an array where it can."""
    element = None if dtype is None else checked_dtype("as_tensor", dtype)
    if _is_foreign_array(data):
        data = wrap_array(data)
    if isinstance(data, Tensor):
        return data.to(device, dtype=element)
    return placed("as_tensor", device, _from_python(data, element))


def tensor(data: Any, *, dtype: dtype | None = None, device: Device = None, **options: Any) -> Tensor:
    """A copy of a number, nested sequences, an array or a Tensor."""
    if options:
        check_options("tensor", None, **options)
    if type(data) is list or type(data) in SCALAR_DTYPES:
        element = None if dtype is None else checked_dtype("tensor", dtype)
        return placed("tensor", device, _from_python(data, element))
    if _is_foreign_array(data):
        data = wrap_array(data)
    result = as_tensor(data, dtype, device)
    return copy_of(result) if result is data else result


def empty(
    *sizes: Sizes,
    size: Sequence[int] | None = None,
    dtype: dtype | None = None,
    device: Device = None,
    memory_format: MemoryFormat = preserve_format,
    **options: Any,
) -> Tensor:
    """A tensor whose elements are not initialised. `requires_grad` and `pin_memory` must be False."""
    element = chosen_dtype("empty", dtype, dtypes.default, None, options)
    layout = dense_layout(element, sizes_of("empty", sizes, size))
    if memory_format is not preserve_format:
        layout = dense_layout(element, layout.shape, order_for("empty", memory_format, layout))
    return allocate_on("empty", device, layout)


def full(
    size: Sequence[int],
    fill_value: float | Tensor,
    *,
    dtype: dtype | None = None,
    device: Device = None,
    out: Tensor | None = None,
    **options: Any,
) -> Tensor:
    """A tensor with one value everywhere. By default its dtype is that of the value."""
    natural = dtype or (
        fill_value.dtype
        if isinstance(fill_value, Tensor)
        else dtypes.with_default(scalar_dtype(fill_value) or float32)
    )
    element = chosen_dtype("full", dtype, natural, out, options)
    return _filled("full", dense_layout(element, int_tuple((size,))), fill_value, device, out)


def scalar_tensor(value: float, *, dtype: dtype | None = None, device: Device = None) -> Tensor:
    """A zero-dimensional tensor, of the default dtype unless one is given."""
    return full((), value, dtype=dtype or dtypes.default, device=device)


@plan_cache
def _layout_like(layout: Layout, element: dtype, memory_format: MemoryFormat) -> Layout:
    return dense_layout(element, layout.shape, order_for("empty_like", memory_format, layout))


def empty_like(
    input: Tensor,
    *,
    dtype: dtype | None = None,
    device: Device = None,
    memory_format: MemoryFormat = preserve_format,
    **options: Any,
) -> Tensor:
    """An uninitialised tensor with the shape of `input`, and by default its dtype and memory order."""
    layout = layout_in("empty_like", input)
    element = chosen_dtype("empty_like", dtype, layout.dtype, None, options)
    return allocate_on("empty_like", device or input.device, _layout_like(layout, element, memory_format))


def full_like(
    input: Tensor,
    fill_value: float | Tensor,
    *,
    dtype: dtype | None = None,
    device: Device = None,
    memory_format: MemoryFormat = preserve_format,
    **options: Any,
) -> Tensor:
    """One value in the shape of `input`. The options are those of `empty_like`."""
    layout = layout_in("full_like", input)
    element = chosen_dtype("full_like", dtype, layout.dtype, None, options)
    return _filled(
        "full_like", _layout_like(layout, element, memory_format), fill_value, device or input.device
    )


def zeros_like(input: Tensor, **options: Any) -> Tensor:
    """Zeros in the shape of `input`. The options are those of `empty_like`."""
    if options:
        return full_like(input, 0, **options)
    layout = layout_in("zeros_like", input)
    return _constant("zeros_like", _layout_like(layout, layout.dtype, preserve_format), 0, input.device)


def ones_like(input: Tensor, **options: Any) -> Tensor:
    """Ones in the shape of `input`. The options are those of `empty_like`."""
    if options:
        return full_like(input, 1, **options)
    layout = layout_in("ones_like", input)
    return _constant("ones_like", _layout_like(layout, layout.dtype, preserve_format), 1, input.device)


def zeros(
    *sizes: Sizes,
    size: Sequence[int] | None = None,
    dtype: dtype | None = None,
    device: Device = None,
    out: Tensor | None = None,
    **options: Any,
) -> Tensor:
    """A tensor of zeros. The options are those of `full`."""
    element = chosen_dtype("zeros", dtype, dtypes.default, out, options)
    return _constant("zeros", dense_layout(element, sizes_of("zeros", sizes, size)), 0, device, out)


def ones(
    *sizes: Sizes,
    size: Sequence[int] | None = None,
    dtype: dtype | None = None,
    device: Device = None,
    out: Tensor | None = None,
    **options: Any,
) -> Tensor:
    """A tensor of ones. The options are those of `full`."""
    element = chosen_dtype("ones", dtype, dtypes.default, out, options)
    return _constant("ones", dense_layout(element, sizes_of("ones", sizes, size)), 1, device, out)


@method
def new_tensor(
    self: Tensor, data: Any, *, dtype: dtype | None = None, device: Device = None, **options: Any
) -> Tensor:
    """`tensor`, with this tensor's dtype and device as the defaults."""
    return tensor(data, dtype=dtype or self._layout.dtype, device=device or self.device, **options)


@method
def new_empty(
    self: Tensor, *sizes: Sizes, dtype: dtype | None = None, device: Device = None, **options: Any
) -> Tensor:
    """`empty`, with this tensor's dtype and device as the defaults."""
    return empty(*sizes, dtype=dtype or self._layout.dtype, device=device or self.device, **options)


@method
def new_zeros(
    self: Tensor, *sizes: Sizes, dtype: dtype | None = None, device: Device = None, **options: Any
) -> Tensor:
    """`zeros`, with this tensor's dtype and device as the defaults."""
    if sizes and not (dtype or device or options):
        return _constant("new_zeros", dense_layout(self._layout.dtype, int_tuple(sizes)), 0, self.device)
    return zeros(*sizes, dtype=dtype or self._layout.dtype, device=device or self.device, **options)


@method
def new_ones(
    self: Tensor, *sizes: Sizes, dtype: dtype | None = None, device: Device = None, **options: Any
) -> Tensor:
    """`ones`, with this tensor's dtype and device as the defaults."""
    if sizes and not (dtype or device or options):
        return _constant("new_ones", dense_layout(self._layout.dtype, int_tuple(sizes)), 1, self.device)
    return ones(*sizes, dtype=dtype or self._layout.dtype, device=device or self.device, **options)


@method
def new_full(
    self: Tensor,
    size: Sequence[int],
    fill_value: float,
    *,
    dtype: dtype | None = None,
    device: Device = None,
    **options: Any,
) -> Tensor:
    """`full`, with this tensor's dtype and device as the defaults."""
    return full(size, fill_value, dtype=dtype or self._layout.dtype, device=device or self.device, **options)


def _number(operation: str, value: Any) -> Any:
    number = value.item() if isinstance(value, (Tensor, np.generic)) else value
    if not scalar_dtype(number):
        raise TypeError(f"{operation}: expected numbers, got {number!r}")
    return number


def _sequence_plan(element: dtype, count: int, is_whole: bool, *numbers: float) -> Plan:
    layout = dense_layout(element, (count,))  # refuses a size that overflows
    if not is_whole:  # -0.0 and 0.0 are one key to a cache, so they have to give one plan
        numbers = 0, 0, *[each + 0.0 for each in numbers]
    fields = element._code, is_whole, count, *numbers
    return Plan("sequence", ffi.new(_SEQUENCE, fields), layout)


def _counted(operation: str, plan: Plan, device: Device, out: Tensor | None) -> Tensor:
    result = launch(plan, None) if device_type(operation, device) == "cpu" else meta_tensor(plan.layout)
    return result if out is None else deliver(operation, result, out)


@layout_cache
def _arange_plan(element: dtype | None, first: Any, stop: Any, step: Any) -> Plan:
    whole = not (isinstance(first, float) or isinstance(stop, float) or isinstance(step, float))
    is_finite = whole or all(map(math.isfinite, (first, stop, step)))
    if not is_finite or step == 0 or (stop - first) * step < 0:
        raise RuntimeError(f"arange: steps of {step} do not lead from {first} to {stop}")
    if not whole:
        count = math.ceil((stop - first) / step)
        last = float(count - 1) * step + first
        return _sequence_plan(element or dtypes.default, count, False, first, step, last)
    if not -(1 << 63) <= min(first, stop, step) <= max(first, stop, step) < 1 << 63:
        raise RuntimeError(f"arange: {first}, {stop} and {step} do not all fit int64")
    count = -((first - stop) // step)
    if element and element.is_floating_point and abs(first) + abs(stop) < 1 << 53:  # as exact, and quicker
        return _sequence_plan(element, count, False, first, step, first + (count - 1) * step)
    return _sequence_plan(element or int64, count, True, first, step)


def arange(
    start: float | Tensor = 0,
    end: float | Tensor | None = None,
    step: float | Tensor = 1,
    *,
    dtype: dtype | None = None,
    device: Device = None,
    out: Tensor | None = None,
    **options: Any,
) -> Tensor:
    """The numbers from `start` up to but without `end`, each rounded once. `arange(n)` starts at 0."""
    if end is None:
        start, end = 0, start
    if not (type(start) in SCALAR_DTYPES and type(end) in SCALAR_DTYPES and type(step) in SCALAR_DTYPES):
        start, end, step = (_number("arange", each) for each in (start, end, step))
    element = chosen_dtype("arange", dtype, None, out, options)
    return _counted("arange", _arange_plan(element, start, end, step), device, out)


@layout_cache
def _linspace_plan(operation: str, element: dtype, first: float, last: float, steps: int) -> Plan:
    if steps < 0:
        raise RuntimeError(f"{operation}: the number of steps cannot be negative, got {steps}")
    step = (last - first) / max(steps - 1, 1)
    return _sequence_plan(element, steps, False, first, step, last if steps > 1 else first)


def _spaced(operation: str, element: dtype, start: float | Tensor, end: float | Tensor, steps: int) -> Plan:
    first, last = float(_number(operation, start)), float(_number(operation, end))
    return _linspace_plan(operation, element, first, last, operator.index(steps))


def linspace(
    start: float | Tensor,
    end: float | Tensor,
    steps: int,
    *,
    dtype: dtype | None = None,
    device: Device = None,
    out: Tensor | None = None,
    **options: Any,
) -> Tensor:
    """Evenly spaced numbers from `start` to `end` inclusive, each rounded once."""
    element = chosen_dtype("linspace", dtype, dtypes.default, out, options)
    plan = _spaced("linspace", PARTS.get(element, element), start, end, steps)
    if element.is_complex:
        return deliver("linspace", placed("linspace", device, converted(launch(plan, None), element)), out)
    return _counted("linspace", plan, device, out)


def logspace(
    start: float | Tensor, end: float | Tensor, steps: int, base: float = 10.0, **options: Any
) -> Tensor:
    """`base` to the powers `linspace(start, end, steps)`. The options are those of `tensor`."""
    with np.errstate(all="ignore"):
        powers = np.power(base, numpy(launch(_spaced("logspace", float64, start, end, steps), None)))
    return tensor(powers, dtype=options.pop("dtype", None) or dtypes.default, **options)


@layout_cache
def _diagonal(matrix: Layout) -> Layout:
    return layout_of(matrix.dtype, (min(matrix.shape),), (sum(matrix.strides),))


def eye(
    n: int, m: int | None = None, *, out: Tensor | None = None, dtype: dtype | None = None, **options: Any
) -> Tensor:
    """A matrix with ones on its diagonal and zeros elsewhere. The options are those of `full`."""
    result = zeros(n, n if m is None else m, dtype=dtype, out=out, **options)
    fill_(view_of(result, _diagonal(result._layout)), 1)
    return result
