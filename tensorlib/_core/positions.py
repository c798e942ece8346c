"""Checks and helpers shared by the operations that read or write at positions held in a tensor."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorlib._core.arrays import Array, numpy, wrap_array
from tensorlib._core.copying import dense
from tensorlib._core.dtypes import int32, int64
from tensorlib._core.layout import wrap_dim
from tensorlib._core.results import Pair, ValuesAndIndices, deliver_pair
from tensorlib._core.tensor import Tensor, layout_in


def from_result(array: Any) -> Tensor:
    """What NumPy has made, as a contiguous tensor."""
    return dense(wrap_array(array))


def index_array(
    operation: str, index: Tensor, length: int, *, wraps: bool = False, error: type[Exception] = IndexError
) -> Array:
    """An index tensor's values, all within `length`. With `wraps`, they may count from the end."""
    if layout_in(operation, index).dtype not in (int64, int32) and index._layout.numel:
        raise RuntimeError(f"{operation}: indices must be int64 or int32, not {index.dtype}")
    values = numpy(index).astype(np.int64)
    lowest = -length if wraps else 0
    for extreme in (values.min(), values.max()) if values.size else ():
        if not lowest <= extreme < length:
            raise error(f"{operation}: index {extreme} is out of range for a dimension of size {length}")
    return values


def along_dim(
    operation: str, input: Tensor, dim: int, index: Tensor, wraps: bool = False
) -> tuple[Array, ...]:
    """The NumPy subscript that `gather` and `scatter` mean, with zero-dimensional tensors as vectors."""
    shape, index_shape = (layout_in(operation, each).shape or (1,) for each in (input, index))
    dim = wrap_dim(operation, dim, len(shape))
    if not index._layout.numel:
        return (np.empty(index_shape, np.int64),) * len(shape)
    if len(shape) != len(index_shape) or any(d != dim and n > shape[d] for d, n in enumerate(index_shape)):
        raise RuntimeError(
            f"{operation}: an index of {index._layout} does not fit {input._layout} along {dim}"
        )
    grid = list(np.indices(index_shape, sparse=True))
    grid[dim] = np.atleast_1d(index_array(operation, index, shape[dim], wraps=wraps, error=RuntimeError))
    return tuple(grid)


def chosen_along(
    operation: str, input: Tensor, dim: int, positions: Array, keepdim: bool, out: Pair | None
) -> ValuesAndIndices:
    """The elements at positions along `dim`, which `positions` has as its last dimension."""
    positions = np.moveaxis(positions.astype(np.int64, copy=False), -1, dim)
    pair = [np.take_along_axis(np.atleast_1d(numpy(input)), positions, dim), positions]
    if not keepdim or not input.shape:
        pair = [each.squeeze(dim) if each.shape[dim] else each for each in pair]
    return ValuesAndIndices(*deliver_pair(operation, [from_result(each) for each in pair], out))
