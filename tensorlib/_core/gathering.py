"""The native gather, behind index_select and embedding."""

from __future__ import annotations

import math

from tensorlib._core import dispatch, dtypes
from tensorlib._core.arrays import numpy
from tensorlib._core.copying import dense
from tensorlib._core.launching import Plan, launch
from tensorlib._core.layout import Layout, dense_layout, plan_cache
from tensorlib._core.tensor import Tensor

dispatch.register("index_select", "embedding", dtypes=dtypes.ALL)


@plan_cache
def _plan(operation: str, source: Layout, dim: int, index: Layout, allow_negative: bool) -> Plan:
    if index.dtype not in (dtypes.int64, dtypes.int32):
        raise RuntimeError(f"{operation}: indices must be int64 or int32, not {index.dtype}")
    before, after = source.shape[:dim], source.shape[dim + 1 :]
    sizes = math.prod(before), source.shape[dim], index.numel, math.prod(after) * source.dtype.itemsize
    result = dense_layout(source.dtype, (*before, *index.shape, *after))
    return Plan("gather", (*sizes, allow_negative), result)


def take_slices(operation: str, source: Tensor, dim: int, index: Tensor, allow_negative: bool) -> Tensor:
    """Replace the non-negative dimension `dim` by the index's dimensions."""
    plan = _plan(operation, source._layout, dim, index._layout, allow_negative)
    try:
        return launch(plan, dense(source), dense(index, dtypes.int64))
    except IndexError:
        values = numpy(index)
        bad = values.max() if values.max() >= source.shape[dim] else values.min()
        raise IndexError(
            f"{operation}: index {bad} is out of range for dimension {dim} of {source._layout}"
        ) from None
