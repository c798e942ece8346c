"""What PyTorch code says about gradients, in a library with no autograd."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any

from tensorlib._core.methods import attach, method
from tensorlib._core.tensor import Tensor, layout_in, rebind, view_of
from tensorlib.ops.placement import check_options

__all__ = [
    "detach",
    "enable_grad",
    "inference_mode",
    "is_grad_enabled",
    "is_inference_mode_enabled",
    "no_grad",
    "set_grad_enabled",
]


def _requires_grad(self: Tensor) -> bool:
    """Always False, and it can only be set to False."""
    return False


@method
def requires_grad_(self: Tensor, requires_grad: bool = True) -> Tensor:
    """Accept False, and refuse True."""
    check_options("requires_grad", None, requires_grad)
    return self


def _set_requires_grad(self: Tensor, value: bool) -> None:
    requires_grad_(self, value)


attach("requires_grad", property(_requires_grad, _set_requires_grad))


@method
def backward(self: Tensor, *arguments: object, **options: object) -> None:
    """Refuse: there is no autograd."""
    check_options("backward", None, True)


@method
def detach(input: Tensor) -> Tensor:
    """A view of the whole tensor."""
    return view_of(input, layout_in("detach", input))


@method
def detach_(self: Tensor) -> Tensor:
    """The tensor itself."""
    return self


def _data(self: Tensor) -> Tensor:
    """A view of the whole tensor. Assigning gives the tensor other memory, wherever it is used."""
    return detach(self)


def _grad(self: Tensor) -> None:
    """Always None, and it can only be set to None."""


def _set_grad(self: Tensor, value: object) -> None:
    check_options("grad", None, value is not None)


attach("data", property(_data, rebind))
attach("grad", property(_grad, _set_grad))
attach("grad_fn", None)
attach("is_leaf", True)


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


class enable_grad(_GradientMode):
    """A context manager or decorator with no effect. It is asking for a gradient that raises."""


class inference_mode(_GradientMode):
    """A context manager or decorator with no effect, as tensorlib is always in inference mode."""


class set_grad_enabled(_GradientMode):
    """Accept False, as a call, a context manager or a decorator. True is refused."""

    def __init__(self, mode: bool) -> None:
        check_options("set_grad_enabled", None, mode)


def is_grad_enabled() -> bool:
    """Always False."""
    return False


def is_inference_mode_enabled() -> bool:
    """Always True."""
    return True
