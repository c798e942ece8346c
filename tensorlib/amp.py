"""Mixed precision. In tensorlib the dtypes of the tensors alone decide it."""

from __future__ import annotations

import contextlib
import contextvars
from typing import Any

from tensorlib._core import dtypes
from tensorlib._core.tensor import Tensor
from tensorlib.compiler import _mark

__all__ = ["autocast", "custom_bwd", "custom_fwd"]

# Of this thread's open blocks for the CPU, the innermost last: the dtype, or None where it is disabled.
_blocks = contextvars.ContextVar[tuple[dtypes.dtype | None, ...]]("autocast_blocks", default=(None,))


class autocast(contextlib.ContextDecorator):
    """A context manager or decorator that allows a lower precision. tensorlib keeps the operands' own.

    Rounding the weights on every call would cost a CPU more than it saves: convert the model with `half()`.
    Within the block, layers take an input of another precision than their weights', and give float32.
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
        element = dtypes.checked_dtype("autocast", dtype or dtypes.bfloat16)
        self._is_for_cpu, self._dtype = device_type == "cpu", element if enabled else None

    def __enter__(self) -> autocast:
        _blocks.set((*_blocks.get(), self._dtype if self._is_for_cpu else _blocks.get()[-1]))
        return self

    def __exit__(self, *exception: object) -> None:
        _blocks.set(_blocks.get()[:-1])


def autocast_input(input: Tensor, weight: Tensor) -> Tensor:
    """Products take float32 beside a weight of any precision."""
    is_mixed = _blocks.get()[-1] and input.dtype in dtypes.NARROW_FLOATS and input.dtype is not weight.dtype
    return input.float() if is_mixed else input


def custom_fwd(fwd: Any = None, *, device_type: str = "cuda", cast_inputs: dtypes.dtype | None = None) -> Any:
    """A decorator, with or without arguments, that keeps the function: `autocast` has lowered no input."""
    return _mark(fwd)


def custom_bwd(bwd: Any = None, *, device_type: str = "cuda") -> Any:
    """A decorator, with or without arguments, that keeps the function."""
    return _mark(bwd)


def get_autocast_dtype(device_type: str) -> dtypes.dtype:
    """The dtype that the innermost block for the CPU allows, or else PyTorch's default."""
    return (_blocks.get()[-1] or dtypes.bfloat16) if device_type == "cpu" else dtypes.float16


def is_autocast_enabled(device_type: str = "cuda") -> bool:
    """Always False: `autocast` never lowers a precision."""
    return False


def __dir__() -> list[str]:
    return __all__
