"""New tensors: from data, filled with one value, or counting."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorlib._core import dispatch, dtypes
from tensorlib._core.arrays import numpy, wrap_array
from tensorlib._core.converting import converted
from tensorlib._core.copying import cast, copy_of, copy_unchecked, deliver
from tensorlib._core.dtypes import checked_dtype, dtype, float32, float64, int64, scalar_dtype, to_numpy_dtype
from tensorlib._core.layout import dense_layout, int_tuple
from tensorlib._core.methods import method
from tensorlib._core.scalars import fill_value
from tensorlib._core.tensor import NOWHERE, Tensor, layout_in
from tensorlib.ops.memory_formats import memory_format as MemoryFormat
from tensorlib.ops.memory_formats import order_for, preserve_format
from tensorlib.ops.placement import Device, allocate_on, check_options, device_type, placed

__all__ = [
    "arange", "as_tensor", "empty", "empty_like", "eye", "full", "full_like", "linspace", "logspace", "ones",
    "ones_like", "scalar_tensor", "tensor", "zeros", "zeros_like",
]  # fmt: skip

dispatch.register("full", "full_like", "ones", "ones_like", "zeros", "zeros_like", "eye", dtypes=dtypes.ALL)
dispatch.register_float32_only("arange", "linspace", "logspace")

Sizes = int | Sequence[int]


def chosen_dtype(
    operation: str, given: dtype | None, default: dtype, out: Tensor | None, options: dict[str, Any]
) -> dtype:
    """Check a factory's options, and settle its dtype."""
    if options:
        check_options(operation, None, **options)
    if given is None:
        return default if out is None else layout_in(operation, out).dtype
    return checked_dtype(operation, given)


def sizes_of(operation: str, positional: Sequence[Any], size: Sequence[int] | None) -> tuple[int, ...]:
    """The shape from `f(2, 3)`, `f((2, 3))` or `f(size=(2, 3))`."""
    if bool(positional) == (size is not None):
        raise TypeError(f"{operation}: give the size once, as in {operation}(2, 3) or {operation}((2, 3))")
    return int_tuple(positional or (size,))


def _filled(operation: str, fresh: Tensor, value: object, out: Tensor | None = None) -> Tensor:
    element = fill_value(operation, value, fresh.dtype)
    return deliver(operation, fresh if fresh._address is NOWHERE else copy_unchecked(fresh, element), out)


def _is_foreign_array(data: Any) -> bool:
    return hasattr(data, "__array__") and not isinstance(data, Tensor)


def _with_arrays(data: Any, leaf_types: set[Any]) -> Any:
    """Nested data with its tensors as arrays. `leaf_types` collects its Python types and NumPy dtypes."""
    if isinstance(data, (list, tuple)):
        if (types := set(map(type, data))) <= {bool, int, float}:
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
        element = {float64: dtypes.default, dtypes.complex128: dtypes.complex_dtype(dtypes.default)}.get(
            result.dtype
        )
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
    check_options("tensor", None, **options)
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
    natural = (
        fill_value.dtype
        if isinstance(fill_value, Tensor)
        else dtypes.with_default(scalar_dtype(fill_value) or float32)
    )
    element = chosen_dtype("full", dtype, natural, out, options)
    return _filled(
        "full", allocate_on("full", device, dense_layout(element, int_tuple((size,)))), fill_value, out
    )


def scalar_tensor(value: float, *, dtype: dtype | None = None, device: Device = None) -> Tensor:
    """A zero-dimensional tensor, of the default dtype unless one is given."""
    return full((), value, dtype=dtype or dtypes.default, device=device)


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
    order = order_for("empty_like", memory_format, layout)
    return allocate_on("empty_like", device or input.device, dense_layout(element, layout.shape, order))


def full_like(input: Tensor, fill_value: float | Tensor, **options: Any) -> Tensor:
    """One value in the shape of `input`. The options are those of `empty_like`."""
    return _filled("full_like", empty_like(input, **options), fill_value)


def zeros_like(input: Tensor, **options: Any) -> Tensor:
    """Zeros in the shape of `input`. The options are those of `empty_like`."""
    return full_like(input, 0, **options)


def ones_like(input: Tensor, **options: Any) -> Tensor:
    """Ones in the shape of `input`. The options are those of `empty_like`."""
    return full_like(input, 1, **options)


def zeros(
    *sizes: Sizes, size: Sequence[int] | None = None, dtype: dtype | None = None, **options: Any
) -> Tensor:
    """A tensor of zeros. The options are those of `full`."""
    return full(sizes_of("zeros", sizes, size), 0.0, dtype=dtype, **options)


def ones(
    *sizes: Sizes, size: Sequence[int] | None = None, dtype: dtype | None = None, **options: Any
) -> Tensor:
    """A tensor of ones. The options are those of `full`."""
    return full(sizes_of("ones", sizes, size), 1.0, dtype=dtype, **options)


def _like(model: Tensor, element: dtype | None, options: dict[str, Any]) -> dict[str, Any]:
    return options | {"dtype": element or model.dtype, "device": options.get("device") or model.device}


@method
def new_tensor(self: Tensor, data: Any, *, dtype: dtype | None = None, **options: Any) -> Tensor:
    """`tensor`, with this tensor's dtype and device as the defaults."""
    return tensor(data, **_like(self, dtype, options))


@method
def new_empty(self: Tensor, *sizes: Sizes, dtype: dtype | None = None, **options: Any) -> Tensor:
    """`empty`, with this tensor's dtype and device as the defaults."""
    return empty(*sizes, **_like(self, dtype, options))


@method
def new_zeros(self: Tensor, *sizes: Sizes, dtype: dtype | None = None, **options: Any) -> Tensor:
    """`zeros`, with this tensor's dtype and device as the defaults."""
    return zeros(*sizes, **_like(self, dtype, options))


@method
def new_ones(self: Tensor, *sizes: Sizes, dtype: dtype | None = None, **options: Any) -> Tensor:
    """`ones`, with this tensor's dtype and device as the defaults."""
    return ones(*sizes, **_like(self, dtype, options))


@method
def new_full(
    self: Tensor, size: Sequence[int], fill_value: float, *, dtype: dtype | None = None, **options: Any
) -> Tensor:
    """`full`, with this tensor's dtype and device as the defaults."""
    return full(size, fill_value, **_like(self, dtype, options))


def _numbers(operation: str, *values: Any) -> list[Any]:
    numbers = [each.item() if isinstance(each, (Tensor, np.generic)) else each for each in values]
    if not all(map(scalar_dtype, numbers)):
        raise TypeError(f"{operation}: expected numbers, got {numbers}")
    return numbers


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
    first, stop, stride = bounds = _numbers("arange", *((0, start) if end is None else (start, end)), step)
    whole = not any(isinstance(each, float) for each in bounds)
    element = chosen_dtype("arange", dtype, int64 if whole else dtypes.default, out, options)
    if not all(map(math.isfinite, bounds)) or stride == 0 or (stop - first) * stride < 0:
        raise RuntimeError(f"arange: steps of {stride} do not lead from {first} to {stop}")
    if whole and not all(-(1 << 63) <= each < 1 << 63 for each in bounds):
        raise RuntimeError(f"arange: {first}, {stop} and {stride} do not all fit int64")
    count = -((first - stop) // stride) if whole else math.ceil((stop - first) / stride)
    layout = dense_layout(element, (count,))  # refuses a size that overflows
    if device_type("arange", device) == "meta":
        return allocate_on("arange", device, layout)
    values = np.arange(count, dtype=np.int64 if whole else np.float64)
    values *= stride
    values += first
    return deliver("arange", cast(wrap_array(values), element), out)


def _spaced(operation: str, start: float | Tensor, end: float | Tensor, steps: int) -> Any:
    if operator.index(steps) < 0:
        raise RuntimeError(f"{operation}: the number of steps cannot be negative, got {steps}")
    first, last = _numbers(operation, start, end)
    with np.errstate(all="ignore"):
        return np.linspace(float(first), float(last), steps)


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
    values = converted(wrap_array(_spaced("linspace", start, end, steps)), element)
    return deliver("linspace", placed("linspace", device, values), out)


def logspace(
    start: float | Tensor, end: float | Tensor, steps: int, base: float = 10.0, **options: Any
) -> Tensor:
    """`base` to the powers `linspace(start, end, steps)`. The options are those of `tensor`."""
    with np.errstate(all="ignore"):
        powers = np.power(base, _spaced("logspace", start, end, steps))
    return tensor(powers, dtype=options.pop("dtype", None) or dtypes.default, **options)


def eye(
    n: int, m: int | None = None, *, out: Tensor | None = None, dtype: dtype | None = None, **options: Any
) -> Tensor:
    """A matrix with ones on its diagonal and zeros elsewhere. The options are those of `full`."""
    result = zeros(n, n if m is None else m, dtype=dtype, out=out, **options)
    result.diagonal().fill_(1)
    return result
