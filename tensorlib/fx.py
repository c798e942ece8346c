"""The mark for PyTorch's symbolic tracer."""

from typing import TypeVar

__all__ = ["wrap"]

_Value = TypeVar("_Value")


def wrap(fn_or_name: _Value) -> _Value:
    """The function or name itself: nothing is traced."""
    return fn_or_name


def __dir__() -> list[str]:
    return __all__
