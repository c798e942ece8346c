"""Devices, memory formats and gradient modes: what PyTorch code mentions, on a CPU with no autograd."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any

from tensorlib._core.layout import Layout, Shape, channels_last_order
from tensorlib._core.methods import attach, attribute, method
from tensorlib._core.tensor import Tensor, layout_in, view_of

__all__ = [
    "channels_last", "channels_last_3d", "contiguous_format", "detach", "device", "inference_mode",
    "is_grad_enabled", "memory_format", "no_grad", "preserve_format", "set_grad_enabled",
]  # fmt: skip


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


class memory_format:
    """The order of a tensor's dimensions in memory, such as `tensorlib.channels_last`."""

    __slots__ = ("_name",)

    def __init__(self, name: str) -> None:
        self._name = name

    def __repr__(self) -> str:
        return f"tensorlib.{self._name}"

    def __reduce__(self) -> str:
        return self._name


contiguous_format = memory_format("contiguous_format")
preserve_format = memory_format("preserve_format")
channels_last = memory_format("channels_last")
channels_last_3d = memory_format("channels_last_3d")
CHANNELS_LAST_RANKS = {channels_last: 4, channels_last_3d: 5}
_CPU = device()


def order_for(operation: str, wanted: memory_format, layout: Layout) -> Shape:
    """The dimensions of `layout` from the outermost, as a memory format would lay them."""
    rank = len(layout.shape)
    if wanted is preserve_format:
        return layout.memory_order()
    if wanted is contiguous_format:
        return tuple(range(rank))
    if wanted not in CHANNELS_LAST_RANKS:
        raise TypeError(f"{operation}: expected a tensorlib memory format, got {wanted!r}")
    if rank != CHANNELS_LAST_RANKS[wanted]:
        raise RuntimeError(f"{operation}: {wanted} needs {CHANNELS_LAST_RANKS[wanted]} dimensions: {layout}")
    return channels_last_order(rank)


def _device_of(self: Tensor) -> device:
    """The CPU."""
    return _CPU


def _requires_grad(self: Tensor) -> bool:
    """Always False, and it can only be set to False."""
    return False


@method
def requires_grad_(self: Tensor, requires_grad: bool = True) -> Tensor:
    """Accept False, and refuse True."""
    check_options("requires_grad", None, requires_grad)
    return self


attach("device", property(_device_of))
attach(
    "requires_grad", property(_requires_grad, lambda self, value: check_options("requires_grad", None, value))
)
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


@method
def backward(self: Tensor, *arguments: object, **options: object) -> None:
    """Refuse: there is no autograd."""
    check_options("backward", None, True)


@method
def detach(input: Tensor) -> Tensor:
    """A view of the whole tensor."""
    return view_of(input, layout_in("detach", input))


@attribute
def data(self: Tensor) -> Tensor:
    """A view of the whole tensor."""
    return detach(self)


class _GradientMode(contextlib.ContextDecorator):
    """A context manager and decorator that changes nothing, as no gradient is ever recorded."""

    def __new__(cls, mode: bool | Callable[..., Any] = True) -> Any:
        return mode if callable(mode) else super().__new__(cls)  # a decorator with no parentheses

    def __init__(self, mode: bool | Callable[..., Any] = True) -> None:
        pass

    def __enter__(self) -> None:
        pass

    def __exit__(self, *exception: object) -> None:
        pass


class no_grad(_GradientMode):
    """A context manager or decorator with no effect, as tensorlib never records gradients."""


class inference_mode(_GradientMode):
    """A context manager or decorator with no effect, as tensorlib is always in inference mode."""


class set_grad_enabled(_GradientMode):
    """Accept False, as a call, a context manager or a decorator. True is refused."""

    def __init__(self, mode: bool) -> None:
        check_options("set_grad_enabled", None, mode)


def is_grad_enabled() -> bool:
    """Always False."""
    return False
