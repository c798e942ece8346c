"""Activation checkpointing, which only changes what training keeps."""

from collections.abc import Callable
from typing import Any

__all__ = ["checkpoint"]

_OWN_OPTIONS = {
    "context_fn",
    "debug",
    "determinism_check",
    "early_stop",
    "preserve_rng_state",
    "use_reentrant",
}


def checkpoint(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """The function's result on the arguments, without the options that are for checkpointing itself."""
    return function(*args, **{name: value for name, value in kwargs.items() if name not in _OWN_OPTIONS})


def __dir__() -> list[str]:
    return __all__
