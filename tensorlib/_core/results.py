"""The named pairs that some operations return."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from tensorlib._core.copying import check_destination, write
from tensorlib._core.tensor import Tensor

Pair = Sequence[Tensor]


class ValuesAndIndices(NamedTuple):
    """Chosen elements, and their positions along a dimension."""

    values: Tensor
    indices: Tensor


class MinAndMax(NamedTuple):
    """The result of `aminmax`."""

    min: Tensor
    max: Tensor


def deliver_pair(operation: str, results: Pair, out: Pair | None) -> Pair:
    """Honour `out=` for two results. Neither is written unless both fit."""
    if out is None:
        return results
    if not isinstance(out, (tuple, list)) or len(out) != 2:
        raise TypeError(f"{operation}: out must be a tuple of two Tensors")
    for target, result in zip(out, results, strict=True):
        check_destination(operation, target, result.shape, result.dtype)
    return [write(operation, target, result) for target, result in zip(out, results, strict=True)]
