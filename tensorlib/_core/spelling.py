"""PyTorch also takes NumPy's spelling of two arguments."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

_Function = TypeVar("_Function", bound=Callable[..., Any])


def accepts_axis(function: _Function) -> _Function:
    """Let `axis=` stand for `dim=`, and `keepdims=` for `keepdim=`."""

    @functools.wraps(function)
    def respelled(*arguments: Any, **options: Any) -> Any:
        if not options:
            return function(*arguments)
        if "axis" in options and "dim" not in options:
            options["dim"] = options.pop("axis")
        if "keepdims" in options and "keepdim" not in options:
            options["keepdim"] = options.pop("keepdims")
        return function(*arguments, **options)

    return cast(_Function, respelled)
