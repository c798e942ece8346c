"""Positions in matrices: triangles, diagonals and blocks."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorlib._core import dtypes
from tensorlib._core.layout import int_tuple
from tensorlib._core.methods import method
from tensorlib._core.tensor import Tensor, layout_in
from tensorlib.ops.creation import tensor, zeros

__all__ = ["block_diag", "tril_indices", "triu_indices", "unravel_index"]


def _triangle(function: Any, row: int, col: int, offset: int, options: dict[str, Any]) -> Tensor:
    row, col, offset = int_tuple((row, col, offset))
    if min(row, col) < 0:
        raise RuntimeError(f"{function.__name__}: a matrix cannot have {row} rows and {col} columns")
    return tensor(np.stack(function(row, offset, col)), **options)


def triu_indices(row: int, col: int, offset: int = 0, **options: Any) -> Tensor:
    """The rows and the columns of the elements that `triu` keeps. The options are those of `tensor`."""
    return _triangle(np.triu_indices, row, col, offset, options)


def tril_indices(row: int, col: int, offset: int = 0, **options: Any) -> Tensor:
    """The rows and the columns of the elements that `tril` keeps. The options are those of `tensor`."""
    return _triangle(np.tril_indices, row, col, offset, options)


def unravel_index(indices: Tensor, shape: int | Sequence[int]) -> tuple[Tensor, ...]:
    """The coordinates of positions in a flattened tensor of this shape."""
    layout, sizes = layout_in("unravel_index", indices), int_tuple([shape])
    if layout.dtype not in dtypes.INTEGERS or min(sizes, default=1) < 1:
        raise ValueError(
            f"unravel_index: expected integers and positive sizes, got {layout} and {list(sizes)}"
        )
    return tuple(indices.long() // math.prod(sizes[dim + 1 :]) % size for dim, size in enumerate(sizes))


@method
def fill_diagonal_(self: Tensor, fill_value: float, wrap: bool = False) -> Tensor:
    """Set the elements whose indices are all equal. With `wrap`, a tall matrix starts again after a gap."""
    if self.ndim < 2 or (self.ndim > 2 and len(set(self.shape)) > 1):
        raise RuntimeError(f"fill_diagonal_: expected a matrix, or equal dimensions, got {self._layout}")
    for block in self.split(self.shape[1] + 1) if wrap else [self]:
        while block.ndim > 1:
            block = block.diagonal()
        block.fill_(fill_value)
    return self


def block_diag(*tensors: Tensor) -> Tensor:
    """A matrix with these matrices along its diagonal, and zeros elsewhere. A vector counts as one row."""
    layouts = [layout_in("block_diag", each) for each in tensors]
    if any(len(each.shape) > 2 for each in layouts):
        raise RuntimeError(f"block_diag: expected at most two dimensions, got {layouts}")
    if not tensors:
        return zeros(1, 0)
    shapes = [(1, 1, *each.shape)[-2:] for each in layouts]
    element = functools.reduce(dtypes.promote_types, [each.dtype for each in layouts])
    result = rest = tensors[0].new_zeros(list(map(sum, zip(*shapes, strict=True))), dtype=element)
    for block, (rows, columns) in zip(tensors, shapes, strict=True):
        rest[:rows, :columns].copy_(block)
        rest = rest[rows:, columns:]
    return result
