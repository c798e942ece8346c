"""Devices, of which the CPU is the only one."""

from __future__ import annotations

from tensorlib._core.methods import attach, method
from tensorlib._core.tensor import Tensor

__all__ = ["device"]


class device:
    """Where a tensor lives. The CPU is the only device."""

    __slots__ = ()
    type = "cpu"
    index = None

    def __init__(self, type: str | device = "cpu", index: int | None = None) -> None:
        check_options("device", type if index is None else f"{type}:{index}")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, device)

    def __hash__(self) -> int:
        return hash("cpu")

    def __str__(self) -> str:
        return "cpu"

    def __repr__(self) -> str:
        return "device(type='cpu')"


Device = device | str | None


def check_options(operation: str, place: object = None, requires_grad: bool = False) -> None:
    """Refuse any device but the CPU, and gradients."""
    if not (place is None or isinstance(place, device) or place in ("cpu", "cpu:0")):
        if not isinstance(place, (str, int)):
            raise TypeError(f"{operation}: {place!r} is neither a tensorlib dtype nor a tensorlib device")
        raise RuntimeError(f"{operation}: tensorlib runs on the CPU only, not on device {place!r}")
    if requires_grad:
        raise RuntimeError(f"{operation}: tensorlib is for inference and cannot compute gradients")


_CPU = device()


def _device_of(self: Tensor) -> device:
    """The CPU."""
    return _CPU


attach("device", property(_device_of))
attach("is_cpu", True)
attach("is_cuda", False)


@method
def cpu(self: Tensor) -> Tensor:
    """The tensor itself."""
    return self


@method
def cuda(self: Tensor, *arguments: object, **options: object) -> Tensor:
    """Refuse: the CPU is the only device."""
    check_options("cuda", "cuda")
    return self
