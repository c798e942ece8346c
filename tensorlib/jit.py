"""TorchScript's marks. Nothing is compiled, so the code that they mark runs as the Python that it is."""

from __future__ import annotations

from typing import Any, Final, TypeVar

from tensorlib.compiler import _mark

__all__ = [
    "Final", "annotate", "export", "ignore", "interface", "is_scripting", "is_tracing", "script",
    "script_if_tracing", "unused",
]  # fmt: skip

_Value = TypeVar("_Value")


def script(obj: _Value, *arguments: Any, **options: Any) -> _Value:
    """The function, class or module itself."""
    return obj


script_if_tracing = export = unused = interface = script


def ignore(drop: Any = False, **options: Any) -> Any:
    """A decorator, with or without arguments, that keeps the function."""
    return _mark(drop)


def annotate(the_type: Any, the_value: _Value) -> _Value:
    """The value itself."""
    return the_value


def is_scripting() -> bool:
    """Always False."""
    return False


def is_tracing() -> bool:
    """Always False."""
    return False


def __dir__() -> list[str]:
    return __all__
