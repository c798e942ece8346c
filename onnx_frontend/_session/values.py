"""OrtValue: ONNX Runtime's handle on a tensor, here a NumPy array."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray
from onnx import TensorProto, helper

import tensorlib as tl
from onnx_frontend._graph.element_types import DTYPES, numpy_dtype
from onnx_frontend._graph.errors import printable, quoted
from onnx_frontend._graph.runtime_errors import BindingError

# A NumPy dtype, or one of TensorProto's numbers.
ElementType = DTypeLike | int

_NUMERIC = frozenset(map(numpy_dtype, DTYPES.values()))


def check_device(device_type: str) -> None:
    if device_type != "cpu" and str(device_type).lower() != "cpu":
        raise BindingError(f"tensorlib has only the device 'cpu', not {quoted(device_type)}")


def _dtype(element_type: ElementType) -> np.dtype[Any]:
    if isinstance(element_type, int):
        if element_type in DTYPES:
            return numpy_dtype(DTYPES[element_type])
    elif element_type is not None and (dtype := np.dtype(element_type)) in _NUMERIC:
        return dtype
    raise BindingError(f"tensorlib has no buffers of the element type {printable(element_type)}")


def array_at(address: int, shape: Sequence[int], element_type: ElementType) -> NDArray[Any]:
    """Memory that the caller owns, and keeps alive."""
    dtype, sizes = _dtype(element_type), tuple(map(operator.index, shape))
    if min(sizes, default=0) < 0:
        raise BindingError(f"a buffer cannot have the shape {list(sizes)}")
    if not math.prod(sizes):
        return np.empty(sizes, dtype)
    if (address := operator.index(address)) <= 0:
        raise BindingError(f"a buffer of shape {list(sizes)} cannot be at the address {address}")
    interface = {"version": 3, "shape": sizes, "typestr": f"u{dtype.itemsize}", "data": (address, False)}
    return np.asarray(SimpleNamespace(__array_interface__=interface)).view(dtype)


class OrtValue:
    """A tensor that goes into or comes out of a run without a copy. Make one with the class methods."""

    def __init__(self, value: Any) -> None:
        self._value = value  # as `InferenceSession.run` gives it: an array, a list or None

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: NDArray[Any], device_type: str = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> OrtValue:
        """It shares the memory of a contiguous array, and copies any other."""
        check_device(device_type)
        if not isinstance(numpy_obj, np.ndarray) or np.ma.is_masked(numpy_obj):
            raise BindingError(f"an OrtValue is made from a NumPy array, not a {type(numpy_obj).__name__}")
        return cls(np.asarray(numpy_obj, _dtype(numpy_obj.dtype.newbyteorder("=")), order="C"))

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(cls, data: NDArray[Any], onnx_element_type: int) -> OrtValue:
        """The array's bits as another type of the same width, such as uint16 as bfloat16."""
        array, dtype = cls.ortvalue_from_numpy(data).numpy(), _dtype(onnx_element_type)
        if dtype.itemsize != array.itemsize:
            raise BindingError(f"an array of {array.dtype} cannot hold {dtype}, whose width is another")
        return cls(array.view(dtype))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: ElementType,
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
    ) -> OrtValue:
        """New memory, of zeros. `element_type` is a NumPy dtype or one of TensorProto's numbers."""
        check_device(device_type)
        return cls(np.zeros(shape, _dtype(element_type)))

    @classmethod
    def from_dlpack(cls, data: Any) -> OrtValue:
        """It shares the memory of another library's contiguous tensor."""
        tensor = tl.from_dlpack(data, copy=False)
        if not tensor.is_contiguous():
            raise BindingError("an OrtValue can only share the memory of a contiguous tensor")
        return cls(tensor.numpy())

    def numpy(self) -> NDArray[Any]:
        """An array over the same memory."""
        if not self.is_tensor():
            raise BindingError(f"the OrtValue holds {'a sequence' if self.has_value() else 'nothing'}")
        return self._value.view()

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self.numpy(), dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> Any:
        return self.numpy().__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.numpy().__dlpack_device__()

    def update_inplace(self, data: NDArray[Any] | OrtValue) -> None:
        """Copy in as many elements of the same type."""
        own, new = self.numpy(), np.asarray(data)
        if (new.dtype, new.size) != (own.dtype, own.size):
            raise BindingError(
                f"an OrtValue of {own.dtype}{list(own.shape)} cannot take {new.dtype}{list(new.shape)}"
            )
        own[...] = new.reshape(own.shape)

    def data_ptr(self) -> int:
        """The address of the first element."""
        return self.numpy().ctypes.data

    def device_name(self) -> str:
        """Always "cpu"."""
        return "cpu"

    def shape(self) -> list[int]:
        """The sizes."""
        return list(self.numpy().shape)

    def element_type(self) -> int:
        """One of TensorProto's numbers."""
        return helper.np_dtype_to_tensor_dtype(self.numpy().dtype)

    def data_type(self) -> str:
        """Such as "tensor(float16)"."""
        if self.is_tensor_sequence() and self._value:
            return f"seq({OrtValue(self._value[0]).data_type()})"
        return f"tensor({TensorProto.DataType.Name(self.element_type()).lower()})"

    def tensor_size_in_bytes(self) -> int:
        """The bytes of all elements."""
        return self.numpy().nbytes

    def has_value(self) -> bool:
        """False for an empty optional, and for a bound output before the first run."""
        return self._value is not None

    def is_tensor(self) -> bool:
        """Whether it holds one tensor."""
        return isinstance(self._value, np.ndarray)

    def is_tensor_sequence(self) -> bool:
        """Whether it holds a sequence."""
        return isinstance(self._value, list)

    def is_sparse_tensor(self) -> bool:
        """Never."""
        return False


OrtValue.__module__ = "onnx_frontend"


def unwrapped(value: OrtValue) -> Any:
    if not isinstance(value, OrtValue):
        kind = type(value)
        raise TypeError(f"expected an onnx_frontend.OrtValue, not a {kind.__module__}.{kind.__name__}")
    return value._value
