"""The way from tensors back to Python numbers, lists and iterators."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from typing import Any

from tensorlib._core import dtypes
from tensorlib._core.arrays import values_of
from tensorlib._core.layout import layout_of
from tensorlib._core.methods import method
from tensorlib._core.runtime import ffi
from tensorlib._core.tensor import NOWHERE, Tensor, view_of
from tensorlib._core.watching import watchers

__all__: list[str] = []

# The dtypes whose elements cffi reads as Python numbers, much sooner than NumPy could view them.
_POINTERS = {each: ffi.typeof(f"{each.name}_t *") for each in dtypes.INTEGERS} | {
    dtypes.float32: ffi.typeof("float *"),
    dtypes.float64: ffi.typeof("double *"),
}
_BYTES, _cast, _unpack_half = _POINTERS[dtypes.uint8], ffi.cast, struct.Struct("e").unpack


def _only_element(operation: str, tensor: Tensor, error: type[Exception] = RuntimeError) -> Any:
    layout, address = tensor._layout, tensor._address
    if layout.numel != 1:
        raise error(f"{operation}: needs a tensor of exactly one element, not {layout}")
    if not watchers and address is not NOWHERE:
        if pointer := _POINTERS.get(layout.dtype):
            return _cast(pointer, address)[0]
        if layout.dtype is dtypes.bool_:
            return _cast(_BYTES, address)[0] != 0
        if layout.dtype is dtypes.float16:
            return _unpack_half(ffi.buffer(_cast(_BYTES, address), 2))[0]
    return values_of(tensor).item()


@method
def item(self: Tensor) -> Any:
    """The only element, as a Python number."""
    return _only_element("item", self)


@method
def tolist(self: Tensor) -> Any:
    """The elements as nested lists of Python numbers."""
    layout = self._layout
    is_row = len(layout.shape) == 1 and layout.is_contiguous and layout.dtype in _POINTERS
    if is_row and layout.numel and not watchers and self._address is not NOWHERE:
        return ffi.unpack(_cast(_POINTERS[layout.dtype], self._address), layout.numel)
    return values_of(self).tolist()


@method
def __bool__(self: Tensor) -> bool:
    return bool(_only_element("bool()", self))


@method
def __int__(self: Tensor) -> int:
    return int(_only_element("int()", self, ValueError))


@method
def __float__(self: Tensor) -> float:
    return float(_only_element("float()", self, ValueError))


@method
def __complex__(self: Tensor) -> complex:
    return complex(_only_element("complex()", self, ValueError))


@method
def __index__(self: Tensor) -> int:
    if self.dtype.is_floating_point or self.dtype.is_complex:
        raise TypeError(f"only an integer tensor can be used as an index, not {self._layout}")
    return int(_only_element("index()", self, TypeError))


@method
def __format__(self: Tensor, spec: str) -> str:
    return object.__format__(self, spec) if self.shape else format(item(self), spec)


@method
def __iter__(self: Tensor) -> Iterator[Tensor]:
    layout = self._layout
    if not layout.shape:
        raise TypeError("iteration over a zero-dimensional tensor")
    row = layout_of(layout.dtype, layout.shape[1:], layout.strides[1:])
    step = layout.byte_strides[0] if layout.numel else 0
    return (view_of(self, row, index * step) for index in range(layout.shape[0]))


def _assert(condition: object, message: str) -> None:
    """`assert`, under the name that PyTorch's tracers know."""
    if not condition:
        raise AssertionError(message)
