"""Lets a function serve as a Tensor method. `methods.pyi` lists the methods for editors."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

_Function = TypeVar("_Function", bound=Callable[..., Any])


class TensorMethods:
    __slots__ = ()


def method(function: _Function) -> _Function:
    """Make the function a method of Tensor too, under the same name."""
    setattr(TensorMethods, function.__name__, function)
    return function
