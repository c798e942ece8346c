"""For the cold operators, which work in NumPy."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

import tensorlib as tl
from onnx_frontend._graph.element_types import numpy_dtype

Array = NDArray[Any]


def tensor_of(array: ArrayLike, dtype: tl.dtype | None = None) -> tl.Tensor:
    """NumPy's result, which may be a scalar or have negative strides."""
    return tl.from_numpy(np.asarray(array, numpy_dtype(dtype) if dtype else None, order="C"))


def tensor_like(array: ArrayLike, like: tl.Tensor) -> tl.Tensor:
    """A copy of NumPy's result, which tensorlib rounds to the dtype of `like`."""
    return tl.from_numpy(np.array(array, order="C")).to(like.dtype)
