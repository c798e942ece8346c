"""NumPy views of tensors, tensors over NumPy arrays, and the fallback for cold operations."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensorlib._core.copying import cast, dense
from tensorlib._core.dtypes import NARROW_FLOATS, bfloat16, dtype, float32, from_numpy_dtype, to_numpy_dtype
from tensorlib._core.layout import Layout, Shape, dense_layout, layout_of, plan_cache
from tensorlib._core.methods import method
from tensorlib._core.runtime import ffi
from tensorlib._core.tensor import Tensor, borrow, new_object
from tensorlib._core.watching import tell, unwatched, watchers

Array = NDArray[Any]
_cast, _from_buffer, _ADDRESS, _BYTES = (
    ffi.cast,
    ffi.from_buffer,
    ffi.typeof("uintptr_t"),
    ffi.typeof("char[]"),
)


class _Exporter:
    """The base of a NumPy view, which keeps the tensor's memory alive."""

    __slots__ = ("__array_interface__", "owner")
    __array_interface__: dict[str, Any]
    owner: object


@plan_cache
def _interface(layout: Layout) -> dict[str, Any]:
    code = "<u2" if layout.dtype is bfloat16 else to_numpy_dtype(layout.dtype).str
    return {"version": 3, "typestr": code, "shape": tuple(layout.shape), "strides": layout.byte_strides}


@method
def numpy(self: Tensor, *, force: bool = False) -> Array:
    """A NumPy array that shares this tensor's memory."""
    if watchers:
        tell("exposed", self)
    exporter = new_object(_Exporter)
    exporter.owner = owner = self._owner
    exporter.__array_interface__ = {
        **_interface(self._layout),
        "data": (int(self._address), not owner.writable),
    }
    array = np.asarray(exporter)
    return array.view(to_numpy_dtype(bfloat16)) if self._layout.dtype is bfloat16 else array


@plan_cache
def array_layout(element: np.dtype[Any], shape: Shape, strides: Shape) -> Layout | None:
    own = from_numpy_dtype(element)
    if not element.isnative:
        return None
    if 0 in shape:
        return dense_layout(own, shape)
    if any(size > 1 and (step < 0 or step % own.itemsize) for size, step in zip(shape, strides, strict=True)):
        return None
    return layout_of(own, shape, tuple(max(step, 0) // own.itemsize for step in strides))


def from_numpy(array: Array) -> Tensor:
    """A tensor that shares an array's memory. If the array is read-only, so is the tensor."""
    if not isinstance(array, np.ndarray):
        raise TypeError(f"from_numpy: expected a NumPy array, got {type(array).__name__}")
    layout, flags = array_layout(array.dtype, array.shape, array.strides), array.flags
    if layout is None or not flags.aligned:
        raise ValueError(
            "from_numpy: memory with negative strides, a foreign byte order or unaligned elements cannot be "
            "shared; tensorlib.tensor(array) copies it"
        )
    if flags.c_contiguous and layout.dtype is not bfloat16:
        address = int(_cast(_ADDRESS, _from_buffer(_BYTES, array)))  # the quickest way to it
    else:
        address = array.ctypes.data
    return borrow(array, address, layout, flags.writeable)


def wrap_array(value: Any) -> Tensor:
    """A tensor from an array or NumPy scalar, copied only if its memory cannot be shared."""
    array = np.asarray(value)
    try:
        return from_numpy(array)
    except ValueError:
        return from_numpy(np.array(array, array.dtype.newbyteorder("="), order="C"))


def wide_array(tensor: Tensor) -> Array:
    """A NumPy view to compute with: half arithmetic never runs through NumPy, so it comes as float32."""
    return numpy(cast(tensor, float32) if tensor.dtype in NARROW_FLOATS else tensor)


def values_of(tensor: Tensor) -> Array:
    """`wide_array`, for a caller that only takes Python numbers from it."""
    if not watchers:
        return wide_array(tensor)
    tensor = dense(tensor)
    tell("read", tensor)
    return unwatched(wide_array, tensor)


def through_numpy(function: Callable[..., Any], *operands: Any, result: dtype | None = None) -> Tensor:
    """Run a cold operation on wide arrays, silently as to NaN and overflow, and round once to `result`."""
    with np.errstate(all="ignore"):
        value = function(*(wide_array(each) if isinstance(each, Tensor) else each for each in operands))
    return cast(wrap_array(value), result) if result else wrap_array(value)
