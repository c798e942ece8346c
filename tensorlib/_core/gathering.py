"""The native gather, behind index_select and embedding."""

from __future__ import annotations

import math

from tensorlib._core import dispatch, dtypes
from tensorlib._core.arrays import numpy
from tensorlib._core.copying import dense
from tensorlib._core.layout import Layout, dense_layout, plan_cache
from tensorlib._core.runtime import lib, raise_status
from tensorlib._core.tensor import Tensor, allocate

dispatch.register("index_select", "embedding", dtypes=dtypes.ALL)


@plan_cache
def _plan(
    operation: str, source: Layout, dim: int, index: Layout
) -> tuple[Layout, tuple[int, int, int, int]]:
    if index.dtype not in (dtypes.int64, dtypes.int32):
        raise RuntimeError(f"{operation}: indices must be int64 or int32, not {index.dtype}")
    before, after = source.shape[:dim], source.shape[dim + 1 :]
    sizes = math.prod(before), source.shape[dim], index.numel, math.prod(after) * source.dtype.itemsize
    return dense_layout(source.dtype, (*before, *index.shape, *after)), sizes


def take_slices(operation: str, source: Tensor, dim: int, index: Tensor, allow_negative: bool) -> Tensor:
    """Replace the non-negative dimension `dim` by the index's dimensions."""
    layout, sizes = _plan(operation, source._layout, dim, index._layout)
    source, index, result = dense(source), dense(index, dtypes.int64), allocate(layout)
    status = lib.tl_gather(result._address, source._address, index._address, *sizes, allow_negative)
    if status == lib.TL_INDEX_OUT_OF_RANGE:
        values, length = numpy(index), sizes[1]
        bad = values.max() if values.max() >= length else values.min()
        raise IndexError(f"{operation}: index {bad} is out of range for dimension {dim} of {source._layout}")
    if status:
        raise_status(status)
    return result
