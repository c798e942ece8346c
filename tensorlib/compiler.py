"""Marks for PyTorch's compiler. Nothing is compiled, so they keep the code that they mark."""

from __future__ import annotations

from typing import Any, TypeVar

__all__ = [
    "allow_in_graph", "assume_constant_result", "compile", "disable", "is_compiling", "is_dynamo_compiling",
    "is_exporting",
]  # fmt: skip

_Value = TypeVar("_Value")


def _mark(target: Any) -> Any:
    """The function of `@mark`, or the decorator of `@mark(...)`."""
    return target if callable(target) else lambda function: function


def compile(model: Any = None, **options: Any) -> Any:
    """The function or module itself, also as a decorator with arguments. For speed, see `record`."""
    return _mark(model)


def disable(fn: Any = None, recursive: bool = True, *, reason: str | None = None) -> Any:
    """A decorator, with or without arguments, that keeps the function."""
    return _mark(fn)


def allow_in_graph(fn: _Value) -> _Value:
    """The function itself."""
    return fn


assume_constant_result = allow_in_graph


def is_compiling() -> bool:
    """Always False."""
    return False


is_dynamo_compiling = is_exporting = is_compiling


def __dir__() -> list[str]:
    return __all__
