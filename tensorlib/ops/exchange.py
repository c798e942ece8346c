"""Sharing tensors with other libraries, and pickling them."""

from __future__ import annotations

import math
import os
from typing import IO, Any

import numpy as np

from tensorlib._core.arrays import Array, from_numpy, numpy, wrap_array
from tensorlib._core.copying import copy_of
from tensorlib._core.dlpack import capsule_of, is_capsule, shared_array
from tensorlib._core.dtypes import BY_NAME, bfloat16, bool_, to_numpy_dtype
from tensorlib._core.layout import dense_layout
from tensorlib._core.methods import attach, method
from tensorlib._core.tensor import Tensor, allocate, view_of
from tensorlib.ops.placement import check_options

__all__ = ["from_dlpack", "load"]

_PICKLE_VERSION = 1
_DLPACK_CPU = (1, 0)


@method
def __array__(self: Tensor, dtype: Any = None, copy: bool | None = None) -> Array:
    """A NumPy view, or a copy if one is asked for or needed."""
    return np.array(numpy(self), dtype, copy=copy)


def _array_interface(self: Tensor) -> dict[str, Any]:
    """NumPy's description of the memory. Without it, NumPy goes on to `__array__`."""
    # The protocol cannot name bfloat16. It also keeps only the tensor alive, and a Parameter can move.
    if self.dtype is bfloat16 or type(self) is not Tensor:
        raise AttributeError("this tensor has no __array_interface__; use numpy()")
    return dict(numpy(self).__array_interface__)


attach("__array_interface__", property(_array_interface))


@method
def __dlpack__(self: Tensor, **options: Any) -> Any:
    """A DLPack capsule that shares this tensor's memory."""
    return capsule_of(self, **options)


@method
def __dlpack_device__(self: Tensor) -> tuple[int, int]:
    """DLPack's name for the CPU."""
    return _DLPACK_CPU


def from_dlpack(ext_tensor: Any, *, copy: bool | None = None) -> Tensor:
    """A tensor that shares the CPU memory of another library's array, or of a DLPack capsule.

    Memory that a tensor cannot describe, such as a reversed array, is copied unless `copy` is False.
    """
    if isinstance(ext_tensor, Tensor):
        return copy_of(ext_tensor) if copy else view_of(ext_tensor, ext_tensor._layout)
    if not (hasattr(ext_tensor, "__dlpack__") or is_capsule(ext_tensor)):
        raise TypeError(f"from_dlpack: {type(ext_tensor).__name__} does not support DLPack")
    try:
        array = ext_tensor if isinstance(ext_tensor, np.ndarray) else shared_array(ext_tensor)
    except (BufferError, RuntimeError) as error:
        raise BufferError(f"from_dlpack: this is no CPU memory that a tensor can share: {error}") from error
    tensor = from_numpy(array) if copy is False else wrap_array(array)
    return copy_of(tensor) if copy else tensor


def load(
    f: str | os.PathLike[str] | IO[bytes], map_location: Any = None, *, weights_only: bool | None = None,
    mmap: bool | None = None,
) -> Any:  # fmt: skip
    """Read what `torch.save` wrote, onto the CPU: tensors, numbers, text and plain containers.

    Anything else raises `pickle.UnpicklingError`, whatever `weights_only` says: no code that the file names
    is imported or run. `mmap` is accepted for PyTorch's sake.
    """
    from tensorlib._checkpoints.files import read_checkpoint  # it needs nn, which needs this module

    if not (callable(map_location) or isinstance(map_location, dict)):
        check_options("load", map_location)
    if isinstance(f, str | os.PathLike):
        with open(f, "rb") as file:
            return read_checkpoint(file, os.fspath(f))
    if not isinstance(f.read(0) if hasattr(f, "seek") else None, bytes):
        raise TypeError(f"load: expected a path, or a file opened with 'rb', not a {type(f).__name__}")
    return read_checkpoint(f, "the file")


def _rebuild_tensor(version: int, dtype: str, shape: tuple[int, ...], data: bytes) -> Tensor:
    """What a pickle calls to load a tensor. Version 1 holds little-endian elements in row-major order."""
    if version != _PICKLE_VERSION:
        raise ValueError(f"a pickled tensor has format {version!r}, and this tensorlib reads only format 1")
    if not (isinstance(dtype, str) and dtype in BY_NAME):
        raise ValueError(f"a pickled tensor has the unknown dtype {dtype!r}")
    if not (isinstance(shape, tuple) and all(type(size) is int and size >= 0 for size in shape)):
        raise ValueError(f"a pickled tensor has the invalid shape {shape!r}")
    element = BY_NAME[dtype]
    if not isinstance(data, bytes) or len(data) != math.prod(shape) * element.itemsize:
        raise ValueError(f"the data of a pickled tensor does not fit {dtype}{list(shape)}")
    values = np.frombuffer(data, np.uint8 if element is bool_ else to_numpy_dtype(element))
    tensor = allocate(dense_layout(element, shape))
    numpy(tensor)[...] = values.reshape(shape)
    return tensor


_rebuild_tensor.__module__ = "tensorlib"  # stored pickles call it there, so that name must never change


@method
def __reduce__(self: Tensor) -> tuple[Any, ...]:
    return _rebuild_tensor, (_PICKLE_VERSION, self.dtype.name, tuple(self.shape), numpy(self).tobytes())


@method
def __copy__(self: Tensor) -> Tensor:
    return view_of(self, self._layout)


@method
def __deepcopy__(self: Tensor, memo: dict[int, Any]) -> Tensor:
    return copy_of(self)
