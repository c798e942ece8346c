"""From indices to vectors."""

from __future__ import annotations

import operator

import numpy as np

from tensorlib import linalg
from tensorlib._core import dispatch, dtypes
from tensorlib._core.arrays import numpy, wrap_array
from tensorlib._core.copying import cast
from tensorlib._core.gathering import take_slices
from tensorlib._core.tensor import Tensor, layout_in

__all__ = ["embedding", "one_hot"]

dispatch.register("one_hot", dtypes=dtypes.ALL, native=False)


def embedding(
    input: Tensor,
    weight: Tensor,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Tensor:
    """The weight's rows at these indices. `max_norm` shortens long rows in the result, not in the weight."""
    layout_in("embedding", input)
    shape = layout_in("embedding", weight).shape
    if len(shape) != 2:
        raise RuntimeError(f"embedding: the weight must have two dimensions, not {weight._layout}")
    if padding_idx is not None and not -shape[0] <= padding_idx < shape[0]:
        raise IndexError(f"embedding: padding_idx {padding_idx} is out of range for {weight._layout}")
    rows = take_slices("embedding", weight, 0, input, False)
    if max_norm is None:
        return rows
    wide = cast(rows, dtypes.wide_dtype(rows.dtype))
    norms = linalg.vector_norm(wide, norm_type, -1, keepdim=True)
    return cast(wide * (max_norm / (norms + 1e-7)).masked_fill(norms <= max_norm, 1), rows.dtype)


def one_hot(tensor: Tensor, num_classes: int = -1) -> Tensor:
    """A new last dimension that is 1 at each index and 0 elsewhere. -1 classes means as many as needed."""
    if layout_in("one_hot", tensor).dtype is not dtypes.int64:
        raise RuntimeError(f"one_hot: expected int64 indices, got {tensor._layout}")
    indices, count = numpy(tensor), operator.index(num_classes)
    if count == -1:
        count = int(indices.max(initial=-1)) + 1
    if count < 1 or (indices.size and not 0 <= indices.min() <= indices.max() < count):
        raise RuntimeError(f"one_hot: expected at least one class and indices from 0 to below {count}")
    return cast(wrap_array(indices[..., None] == np.arange(count)), dtypes.int64)
