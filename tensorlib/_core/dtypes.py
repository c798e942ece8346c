"""Element types, and PyTorch's rules for combining them."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from tensorlib._core.runtime import lib

BOOLEAN, INTEGER, FLOATING, COMPLEX = range(4)


class dtype:
    """The type of a tensor's elements, such as `tensorlib.float16`."""

    __slots__ = ("_code", "_kind", "is_floating_point", "is_signed", "itemsize", "name")
    is_complex = False

    def __init__(self, name: str, itemsize: int, kind: int) -> None:
        self.name = name
        self.itemsize = itemsize
        self.is_floating_point = kind == FLOATING
        self.is_signed = kind != BOOLEAN and not name.startswith("u")
        self._kind = kind
        if kind != COMPLEX:
            self._code: int = getattr(lib, f"TL_{name.upper()}")

    def __repr__(self) -> str:
        return f"tensorlib.{self.name}"

    def __reduce__(self) -> str:
        return self.name


class _ComplexType(dtype):
    """No kernel knows it, so every plan that asks for its code is refused."""

    __slots__ = ()
    is_complex = True

    @property
    def _code(self) -> int:  # type: ignore[override]
        raise NotImplementedError(
            f"this operation is not defined for {self}, or mixes it with real tensors: "
            "use real, imag or view_as_real, or convert the real ones first"
        )


bool_ = dtype("bool", 1, BOOLEAN)
uint8 = dtype("uint8", 1, INTEGER)
uint16 = dtype("uint16", 2, INTEGER)
uint32 = dtype("uint32", 4, INTEGER)
uint64 = dtype("uint64", 8, INTEGER)
int8 = dtype("int8", 1, INTEGER)
int16 = dtype("int16", 2, INTEGER)
int32 = dtype("int32", 4, INTEGER)
int64 = dtype("int64", 8, INTEGER)
float16 = dtype("float16", 2, FLOATING)
bfloat16 = dtype("bfloat16", 2, FLOATING)
float32 = dtype("float32", 4, FLOATING)
float64 = dtype("float64", 8, FLOATING)
complex64: dtype = _ComplexType("complex64", 8, COMPLEX)
complex128: dtype = _ComplexType("complex128", 16, COMPLEX)

INTEGERS = (uint8, int8, int16, int32, int64, uint16, uint32, uint64)
ALL = (bool_, *INTEGERS, float16, bfloat16, float32, float64)
PARTS = {complex64: float32, complex128: float64}
BY_NAME = {each.name: each for each in (*ALL, *PARTS)}
BY_PYTHON_TYPE: dict[object, dtype] = {bool: bool_, int: int64, float: float64, complex: complex128}
SCALAR_DTYPES: dict[type, dtype] = {bool: bool_, int: int64, float: float32}
KERNEL_FLOATS = (float16, float32)  # what the floating-point kernels read and write
NARROW_FLOATS = (float16, bfloat16)
COMPUTED_IN_FLOAT32 = (*NARROW_FLOATS, float32)

default = float32  # `set_default_dtype` changes it, so read it as `dtypes.default`


def complex_dtype(*elements: dtype) -> dtype:
    """The dtype in which complex arithmetic on these runs."""
    return complex128 if float64 in elements or complex128 in elements else complex64


def with_default(element: dtype) -> dtype:
    """What a Python number's `scalar_dtype` means under the default dtype."""
    return default if element is float32 else complex_dtype(default) if element is complex64 else element


def wide_dtype(*elements: dtype) -> dtype:
    """The dtype in which floating-point arithmetic on these runs."""
    return float64 if float64 in elements else float32


@functools.cache
def to_numpy_dtype(element: dtype) -> np.dtype[Any]:
    if element is bfloat16:
        import ml_dtypes  # comes with onnx, and is slow to import

        return np.dtype(ml_dtypes.bfloat16)
    return np.dtype(element.name)


@functools.cache
def from_numpy_dtype(element: np.dtype[Any]) -> dtype:
    if element.name not in BY_NAME:
        raise TypeError(f"tensorlib has no dtype for NumPy's {element}; it has {', '.join(BY_NAME)}")
    return BY_NAME[element.name]


@functools.cache
def promote_types(first: dtype, second: dtype) -> dtype:
    """The smallest dtype that is not of a lower kind or size than either."""
    if first.is_complex or second.is_complex:
        return complex_dtype(first, second)
    if first is second or first._kind != second._kind:
        return first if first._kind >= second._kind else second
    if first.is_floating_point:
        return float64 if float64 in (first, second) else float32
    common = np.promote_types(first.name, second.name)
    if common.kind == "f":
        raise RuntimeError(f"no integer dtype holds both {first} and {second}")
    return BY_NAME[common.name]


def promote_operands(sized: list[dtype], zero_dimensional: list[dtype], scalars: list[dtype]) -> dtype:
    """A group of operands counts only if it is of a higher kind than the groups before it."""
    result = None
    for group in filter(None, (sized, zero_dimensional, scalars)):
        common = functools.reduce(promote_types, group)
        if result is None or common._kind > result._kind:
            # A complex number makes floats complex, at their own precision.
            result = complex_dtype(result) if result and result.is_floating_point else common
    assert result is not None
    return result


def scalar_dtype(value: object) -> dtype | None:
    """The dtype that a Python or NumPy number stands for; None for anything else."""
    if known := SCALAR_DTYPES.get(type(value)):
        return known
    if isinstance(value, (bool, np.bool_)):
        return bool_
    if isinstance(value, (int, np.integer)):
        return int64
    if isinstance(value, (float, np.floating)):
        return float32
    return complex64 if isinstance(value, (complex, np.complexfloating)) else None


def checked_dtype(operation: str, value: object) -> dtype:
    if isinstance(value, dtype):
        return value
    if isinstance(value, type) and value in BY_PYTHON_TYPE:
        return BY_PYTHON_TYPE[value]
    raise TypeError(f"{operation}: expected a tensorlib dtype, got {value!r}")
