"""Elementwise steps that round once in half and float32, and also run in float64."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

import tensorlib as tl
from onnx_frontend.ops._arrays import tensor_like
from tensorlib import Tensor


def wide_dtype(dtype: tl.dtype) -> tl.dtype:
    """The dtype of intermediate results."""
    return tl.float64 if dtype is tl.float64 else tl.float32


class Step:
    """A Formula over the space-separated `inputs`, and the same in NumPy for float64 and integers."""

    def __init__(self, text: str, inputs: str, in_numpy: Callable[..., Any]) -> None:
        self._formula, self._in_numpy = tl.Formula(text, *inputs.split()), in_numpy

    def __call__(self, x: Tensor, *others: Tensor | float, out_dtype: tl.dtype | None = None) -> Tensor:
        dtype = x.dtype
        if dtype is not tl.float64 and dtype.is_floating_point:
            return self._formula(x, *others, out_dtype=out_dtype or dtype)
        arrays = [each.numpy() if isinstance(each, Tensor) else each for each in (x, *others)]
        with np.errstate(all="ignore"):
            return tensor_like(self._in_numpy(*arrays), x)


SQUARE = Step("x * x", "x", np.square)
