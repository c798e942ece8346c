"""Python numbers as tensor elements, and the range of each dtype."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tensorlib._core.arrays import through_numpy
from tensorlib._core.converting import converted
from tensorlib._core.copying import cast
from tensorlib._core.dtypes import (
    SCALAR_DTYPES,
    bfloat16,
    bool_,
    dtype,
    float16,
    float32,
    float64,
    int64,
    scalar_dtype,
    uint64,
)
from tensorlib._core.layout import dense_layout
from tensorlib._core.runtime import ffi
from tensorlib._core.tensor import Tensor, borrow
from tensorlib._core.watching import watchers

# The bits after the binary point, and the largest exponent.
FLOAT_FORMATS = {float16: (10, 15), bfloat16: (7, 127), float32: (23, 127), float64: (52, 1023)}
_CELLS = {float64: "double *", int64: "int64_t *", uint64: "uint64_t *"}
_Conversion = Callable[[str, Any, dtype], Tensor]


@functools.cache
def value_range(element: dtype) -> tuple[Any, Any]:
    """The least and the greatest finite value."""
    if element.is_complex:
        raise NotImplementedError(f"{element} has no order, and so no least or greatest value")
    if element.is_floating_point:
        fraction, exponent = FLOAT_FORMATS[element]
        largest = math.ldexp(2 - 2.0**-fraction, exponent)
        return -largest, largest
    count = 2 if element is bool_ else 1 << 8 * element.itemsize
    return (-count // 2, count // 2 - 1) if element.is_signed else (0, count - 1)


def rounded_number(value: Any, element: dtype) -> Tensor:
    """A zero-dimensional tensor of the number, rounded once."""
    if element.is_complex:
        return through_numpy(np.asarray, value, element.name)
    if scalar_dtype(value) is float32 or not -(1 << 63) <= int(value) < 1 << 64:
        exact, value = float64, float(value)
    else:
        exact, value = int64 if int(value) < 1 << 63 else uint64, int(value)
    cell = ffi.new(_CELLS[exact], value)
    return cast(borrow(cell, int(ffi.cast("uintptr_t", cell)), dense_layout(exact, ()), True), element)


def read_only(tensor: Tensor) -> Tensor:
    """A view that calls can share, and that a recording takes for a constant."""
    return borrow(tensor, tensor._address, tensor._layout, False)


def _shared(convert: _Conversion) -> _Conversion:
    """Keep the tensors of Python numbers for later calls. They are read-only, and serve only as operands."""

    @functools.lru_cache(maxsize=512, typed=True)
    def kept(operation: str, value: Any, element: dtype, sign_of_zero: float) -> Tensor:
        return read_only(convert(operation, value, element))

    @functools.wraps(convert)
    def shared(operation: str, value: Any, element: dtype) -> Tensor:
        # A watcher has to see the rounding, and a NaN equals no key.
        if type(value) in SCALAR_DTYPES and value == value and not watchers:
            return kept(operation, value, element, value or math.copysign(1, value))
        return convert(operation, value, element)

    return shared


@_shared
def fill_value(operation: str, value: object, element: dtype) -> Tensor:
    """A number or zero-dimensional tensor as an element to store. A number must not overflow."""
    if isinstance(value, Tensor):
        if value.shape:
            raise RuntimeError(f"{operation}: the value must have no dimensions, but is {value._layout}")
        return converted(value, element)
    kind = scalar_dtype(value)
    if kind is None:
        raise TypeError(f"{operation}: expected a number, got {type(value).__name__}")
    if element.is_complex:
        return rounded_number(value, element)
    number = float(value) if kind is float32 else int(value)  # type: ignore[arg-type, call-overload]
    low, high = value_range(element)
    if not element.is_signed:
        low = -high  # as in PyTorch, -1 fills uint8
    if element is not bool_ and not low <= number <= high:
        is_special = kind is float32 and not math.isfinite(number)
        if not (is_special and element.is_floating_point):
            raise RuntimeError(f"{operation}: {number} cannot be converted to {element} without overflow")
    return rounded_number(number, element)


@_shared
def stored_number(operation: str, value: object, element: dtype) -> Tensor:
    """As `fill_value`, but a number beyond a floating-point dtype's range becomes an infinity."""
    if element.is_floating_point and scalar_dtype(value):
        return rounded_number(value, element)
    return fill_value(operation, value, element)
