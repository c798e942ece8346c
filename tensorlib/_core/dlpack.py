"""DLPack capsules. NumPy makes and consumes them; bfloat16, which it lacks, passes through it as uint16."""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np

from tensorlib._core.arrays import Array, numpy
from tensorlib._core.dtypes import bfloat16, to_numpy_dtype
from tensorlib._core.tensor import Tensor

_UNSIGNED, _BFLOAT = 1, 4
_VERSION, _READ_ONLY = (1, 0), 1
_UNVERSIONED, _VERSIONED = b"dltensor", b"dltensor_versioned"
# Where a capsule's DLTensor begins, by the capsule's name.
_OFFSETS = {_UNVERSIONED: 0, _VERSIONED: 32}

_name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _Head(ctypes.Structure):
    """A DLTensor, up to its element type."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
    )


def _head_of(capsule: object) -> _Head:
    name = _name_of(capsule)
    if name not in _OFFSETS:
        raise BufferError("the capsule was used before, or is not DLPack's")
    address = _pointer_in(capsule, name)
    if name == _VERSIONED and (major := ctypes.c_uint32.from_address(address).value) > _VERSION[0]:
        raise BufferError(f"the capsule is of DLPack {major}")
    return _Head.from_address(address + _OFFSETS[name])


def capsule_of(tensor: Tensor, **options: Any) -> Any:
    if tensor.dtype is not bfloat16:
        return numpy(tensor).__dlpack__(**options)
    capsule = numpy(tensor).view(np.uint16).__dlpack__(**options)
    _head_of(capsule).code = _BFLOAT
    return capsule


class _Offer:
    """Shows NumPy a capsule, and then the same memory as writable."""

    __array_interface__: dict[str, Any]
    array: Array

    def __init__(self, capsule: object) -> None:
        self.capsule = capsule

    def __dlpack__(self, **options: Any) -> Any:
        return self.capsule


def is_capsule(value: object) -> bool:
    return type(value).__name__ == "PyCapsule"


def _requested_from(producer: Any) -> object:
    try:
        capsule = producer.__dlpack__(max_version=_VERSION)
    except TypeError:  # how the protocol tells a producer from before version 1
        capsule = producer.__dlpack__()
    if not is_capsule(capsule):
        raise BufferError(f"__dlpack__ gave a {type(capsule).__name__}, not a capsule")
    return capsule


def shared_array(source: Any) -> Array:
    """The memory of a capsule or of its producer, writable unless the capsule says otherwise."""
    offer = _Offer(source if is_capsule(source) else _requested_from(source))
    head, is_versioned = _head_of(offer.capsule), _name_of(offer.capsule) == _VERSIONED
    flags = ctypes.c_uint64.from_address(ctypes.addressof(head) - 8).value if is_versioned else 0
    code = head.code
    is_bfloat16 = (code, head.bits) == (_BFLOAT, 16)
    if is_bfloat16:
        head.code = _UNSIGNED
    try:
        array = offer.array = np.from_dlpack(offer)
    finally:
        head.code = code
    if not flags & _READ_ONLY:  # NumPy takes a capsule with no flags for read-only, and 2.1 any capsule
        offer.__array_interface__ = array.__array_interface__ | {"data": (array.ctypes.data, False)}
        array = np.asarray(offer)
    return array.view(to_numpy_dtype(bfloat16)) if is_bfloat16 else array
