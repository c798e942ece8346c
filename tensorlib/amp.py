"""Mixed precision. In tensorlib the dtypes of the tensors alone decide it."""

from __future__ import annotations

import contextlib

from tensorlib._core import dtypes

__all__ = ["autocast"]


class autocast(contextlib.ContextDecorator):
    """A context manager or decorator that allows a lower precision. tensorlib keeps the operands' own.

    Rounding the weights on every call would cost a CPU more than it saves: convert the model with `half()`.
    """

    def __init__(
        self,
        device_type: str,
        dtype: dtypes.dtype | None = None,
        enabled: bool = True,
        cache_enabled: bool | None = None,
    ) -> None:
        if not isinstance(device_type, str):
            raise ValueError(f"autocast: device_type must be a string such as 'cpu', not {device_type!r}")
        if dtype is not None:
            dtypes.checked_dtype("autocast", dtype)

    def __enter__(self) -> autocast:
        return self

    def __exit__(self, *exception: object) -> None:
        pass


def is_autocast_enabled(device_type: str = "cuda") -> bool:
    """Always False: `autocast` never lowers a precision."""
    return False


def __dir__() -> list[str]:
    return __all__
