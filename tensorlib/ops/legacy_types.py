"""PyTorch's older ways to make and convert tensors: `Tensor(...)`, `LongTensor(...)`, `new` and `type`."""

from __future__ import annotations

from typing import Any

from tensorlib._core import dtypes
from tensorlib._core.layout import Size
from tensorlib._core.methods import attach, method
from tensorlib._core.tensor import Tensor, rebind
from tensorlib.ops.creation import empty, tensor
from tensorlib.ops.placement import Device
from tensorlib.ops.type_info import set_default_dtype

__all__ = [
    "BFloat16Tensor", "BoolTensor", "ByteTensor", "CharTensor", "DoubleTensor", "FloatTensor", "HalfTensor",
    "IntTensor", "LongTensor", "ShortTensor", "set_default_tensor_type",
]  # fmt: skip


def _from_data_or_sizes(element: dtypes.dtype, arguments: tuple[Any, ...], device: Device) -> Tensor:
    if len(arguments) != 1 or isinstance(arguments[0], Size) or dtypes.scalar_dtype(arguments[0]):
        return empty(*arguments or (0,), dtype=element, device=device)
    if isinstance(arguments[0], Tensor):
        return arguments[0].to(element).detach()
    return tensor(arguments[0], dtype=element, device=device)


class _TensorType(type):
    """A class whose instances are all the tensors of one dtype."""

    dtype: dtypes.dtype

    def __call__(cls, *data_or_sizes: Any, device: Device = None) -> Tensor:
        return _from_data_or_sizes(cls.dtype, data_or_sizes, device)

    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, Tensor) and instance.dtype is cls.dtype


_BY_NAME: dict[str, dtypes.dtype] = {}


def _tensor_type(name: str, element: dtypes.dtype) -> Any:
    _BY_NAME[f"torch.{name}"] = element
    about = f"Makes a {element.name} tensor: of the given data, or uninitialised and of the given sizes."
    return _TensorType(name, (), {"dtype": element, "__doc__": about})


BFloat16Tensor = _tensor_type("BFloat16Tensor", dtypes.bfloat16)
BoolTensor = _tensor_type("BoolTensor", dtypes.bool_)
ByteTensor = _tensor_type("ByteTensor", dtypes.uint8)
CharTensor = _tensor_type("CharTensor", dtypes.int8)
DoubleTensor = _tensor_type("DoubleTensor", dtypes.float64)
FloatTensor = _tensor_type("FloatTensor", dtypes.float32)
HalfTensor = _tensor_type("HalfTensor", dtypes.float16)
IntTensor = _tensor_type("IntTensor", dtypes.int32)
LongTensor = _tensor_type("LongTensor", dtypes.int64)
ShortTensor = _tensor_type("ShortTensor", dtypes.int16)
_BY_NAME |= {"torch.ComplexFloatTensor": dtypes.complex64, "torch.ComplexDoubleTensor": dtypes.complex128}
_BY_NAME |= {f"torch.UInt{bits}Tensor": dtypes.BY_NAME[f"uint{bits}"] for bits in (16, 32, 64)}


@method
def __init__(self: Tensor, *data_or_sizes: Any, device: Device = None) -> None:
    is_tensor = len(data_or_sizes) == 1 and isinstance(data_or_sizes[0], Tensor)
    rebind(
        self, data_or_sizes[0] if is_tensor else _from_data_or_sizes(dtypes.default, data_or_sizes, device)
    )


@method
def new(self: Tensor, *data_or_sizes: Any, device: Device = None) -> Tensor:
    """A tensor of this one's dtype: of the given data, or uninitialised and of the given sizes."""
    return _from_data_or_sizes(self.dtype, data_or_sizes, device or self.device)


def _type(self: Tensor, dtype: Any = None, non_blocking: bool = False) -> Any:
    """The tensor as a dtype, a class such as `LongTensor`, or the name of one. With none, that name."""
    if dtype is None:  # model code compares it with PyTorch's spelling
        return next(name for name, element in _BY_NAME.items() if element is self.dtype)
    return self.to(_dtype_of("type", dtype))


attach("type", _type)


def _dtype_of(operation: str, kind: Any) -> dtypes.dtype:
    if isinstance(kind, str):
        kind = _BY_NAME.get(kind.replace("tensorlib.", "torch."), kind)
    return dtypes.checked_dtype(operation, kind.dtype if isinstance(kind, _TensorType) else kind)


def set_default_tensor_type(t: Any) -> None:
    """`set_default_dtype` for a class such as `HalfTensor`, or its name."""
    set_default_dtype(_dtype_of("set_default_tensor_type", t))
