"""Devices: the CPU, and "meta", whose tensors have a shape and no memory."""

from __future__ import annotations

import contextvars
from typing import Any, Self

from tensorlib._core.layout import Layout
from tensorlib._core.methods import attach, attribute, method
from tensorlib._core.tensor import NOWHERE, Tensor, allocate, meta_tensor

__all__ = ["device", "get_default_device", "layout", "set_default_device", "strided"]

# The default device's type comes last, after those that `with` blocks will restore.
_defaults = contextvars.ContextVar[tuple[str, ...]]("default_devices", default=("cpu",))


class device:
    """Where a tensor lives: "cpu" or "meta". Within `with`, it is this thread's default for new tensors."""

    type = "cpu"
    index = None

    def __init__(self, type: str | device = "cpu", index: int | None = None) -> None:
        self.type = device_type("device", type if index is None else f"{type}:{index}")

    def __enter__(self) -> Self:
        _defaults.set((*_defaults.get(), self.type))
        return self

    def __exit__(self, *exception: object) -> None:
        _defaults.set(_defaults.get()[:-1])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, device) and self.type == other.type

    def __hash__(self) -> int:
        return hash(self.type)

    def __str__(self) -> str:
        return self.type

    def __repr__(self) -> str:
        return f"device(type={self.type!r})"


class layout:
    """How a tensor is stored. There are no sparse tensors, so `strided` is the only one."""

    def __repr__(self) -> str:
        return "tensorlib.strided"

    def __reduce__(self) -> str:
        return "strided"


strided = layout()
Device = device | str | None


def device_type(operation: str, place: object) -> str:
    """Either "cpu" or "meta". None stands for the default."""
    if place is None:
        return _defaults.get()[-1]
    if isinstance(place, device):
        return place.type
    if not isinstance(place, (str, int)):
        raise TypeError(f"{operation}: {place!r} is neither a tensorlib dtype nor a tensorlib device")
    if place not in ("cpu", "cpu:0", "meta"):
        raise RuntimeError(f"{operation}: tensorlib runs on the CPU only, not on device {place!r}")
    return "meta" if place == "meta" else "cpu"


def check_options(operation: str, place: object = None, requires_grad: bool = False, **others: Any) -> None:
    """Refuse any device but the CPU, gradients, and what only other devices and layouts need."""
    if place is not None and device_type(operation, place) != "cpu":
        raise RuntimeError(f"{operation}: the device must be the CPU, not {place!r}")
    if requires_grad:
        raise RuntimeError(f"{operation}: tensorlib is for inference and cannot compute gradients")
    for name, value in others.items():
        if name not in ("layout", "pin_memory"):
            raise TypeError(f"{operation}() got an unexpected keyword argument {name!r}")
        if value not in (None, False, strided):
            raise RuntimeError(f"{operation}: tensorlib does not support {name}={value!r}")


def allocate_on(operation: str, place: Device, wanted: Layout) -> Tensor:
    return allocate(wanted) if device_type(operation, place) == "cpu" else meta_tensor(wanted)


def placed(operation: str, place: Device, tensor: Tensor) -> Tensor:
    """The tensor itself if it is on that device. Going to "meta" drops the data."""
    if device_type(operation, place) == "cpu":
        return cpu(tensor)
    return tensor if is_meta(tensor) else meta_tensor(tensor._layout)


def get_default_device() -> device:
    """The device of new tensors in this thread."""
    return device(_defaults.get()[-1])


def set_default_device(device: Device) -> None:
    """Set the device of new tensors in this thread. None restores the CPU."""
    _defaults.set((*_defaults.get()[:-1], device_type("set_default_device", device or "cpu")))


_CPU, _META = device(), device("meta")


def _device_of(self: Tensor) -> device:
    """The CPU, or the meta device."""
    return _META if self._address is NOWHERE else _CPU


@attribute
def is_meta(self: Tensor) -> bool:
    """Whether the tensor has no memory."""
    return self._address is NOWHERE


@attribute
def is_cpu(self: Tensor) -> bool:
    """Whether the tensor has memory."""
    return self._address is not NOWHERE


def _layout_of(self: Tensor) -> layout:
    """Always `strided`."""
    return strided


attach("device", property(_device_of))
attach("layout", property(_layout_of))
for _name in "is_cuda", "is_mps", "is_nested", "is_quantized", "is_sparse", "is_xpu":
    attach(_name, False)


@method
def cpu(self: Tensor) -> Tensor:
    """The tensor itself."""
    int(self._address)  # refuses a meta tensor
    return self


@method
def cuda(self: Tensor, *arguments: object, **options: object) -> Tensor:
    """Refuse: tensorlib runs on the CPU only."""
    check_options("cuda", "cuda")
    return self
