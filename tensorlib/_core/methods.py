"""Lets a function serve as a Tensor method. `methods.pyi`, which lists the methods, is generated."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar

_Function = TypeVar("_Function", bound=Callable[..., Any])
_Member = TypeVar("_Member")


class TensorMethods:
    __slots__ = ()


def attach(name: str, member: _Member) -> _Member:
    """Give Tensor a method, property or constant under this name."""
    setattr(TensorMethods, name, member)
    return member


def method(function: _Function) -> _Function:
    """Make the function a method of Tensor too, under the same name."""
    return attach(function.__name__, function)


def attribute(getter: _Function) -> _Function:
    """Make the function a read-only property of Tensor."""
    attach(getter.__name__, property(getter))
    return getter


def attach_in_place(name: str, function: Callable[..., Any]) -> None:
    """Give Tensor a method that calls `function` with the tensor as first argument and as `out=`."""

    @functools.wraps(function)
    def in_place(self: Any, *arguments: Any, **options: Any) -> Any:
        return function(self, *arguments, **options, out=self)

    in_place.__name__ = in_place.__qualname__ = name
    in_place.__doc__ = f"The in-place form of `{function.__name__}`."
    attach(name, in_place)


def method_and_in_place(function: _Function) -> _Function:
    """Make a function that takes `out=` a method, and derive its in-place form."""
    return alias(function.__name__, function)


def alias(name: str, function: _Function) -> _Function:
    """`method_and_in_place` under another name."""
    attach_in_place(f"{name}_", function)
    return attach(name, function)
