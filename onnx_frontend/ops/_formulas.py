"""Elementwise steps that round once in half and float32, and also run in float64."""

from __future__ import annotations

from collections.abc import Callable

import tensorlib as tl
from tensorlib import Tensor


def wide_dtype(dtype: tl.dtype) -> tl.dtype:
    """The dtype of intermediate results."""
    return tl.float64 if dtype is tl.float64 else tl.float32


_EAGER_FUNCTIONS = {**vars(tl), "leaky_relu": lambda x, slope: tl.where(x < 0, x * slope, x)}


class Step:
    """A Formula over the space-separated `inputs`. For float64 and integers its text runs as eager calls."""

    def __init__(self, text: str, inputs: str) -> None:
        self._formula = tl.Formula(text, *inputs.split())
        self._eager: Callable[..., Tensor] = eval(
            f"lambda {', '.join(inputs.split())}: {text}", _EAGER_FUNCTIONS
        )

    def __call__(self, x: Tensor, *others: Tensor | float, out_dtype: tl.dtype | None = None) -> Tensor:
        dtype = x.dtype
        if dtype is not tl.float64 and dtype.is_floating_point:
            return self._formula(x, *others, out_dtype=out_dtype or dtype)
        has_fractions = any(isinstance(each, float) for each in others)
        return self._eager(x.double() if has_fractions else x, *others).to(dtype)


SQUARE = Step("x * x", "x")
