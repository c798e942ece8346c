"""Reading by subscript, by index tensor and by mask."""

from __future__ import annotations

from typing import Any, Literal, overload

import numpy as np

from tensorlib._core import dispatch, dtypes
from tensorlib._core.arrays import numpy, wrap_array
from tensorlib._core.copying import deliver
from tensorlib._core.gathering import take_slices
from tensorlib._core.launching import launch
from tensorlib._core.layout import broadcast_shape, wrap_dim
from tensorlib._core.masks import coordinates, truth
from tensorlib._core.methods import method
from tensorlib._core.positions import from_result, refuse_positions, take_elements, take_plan
from tensorlib._core.subscripts import basic_view, lookup_in, resolve
from tensorlib._core.tensor import Tensor, layout_in
from tensorlib.ops.views import broadcast_tensors, expand, flatten, reshape

__all__ = ["argwhere", "gather", "index_select", "masked_select", "nonzero", "take", "take_along_dim"]

dispatch.register(*__all__, "__getitem__", dtypes=dtypes.ALL, native=False)
dispatch.register("gather", "index_select", "take", "take_along_dim", dtypes=dtypes.ALL)


def _is_leading_mask(table: Tensor, key: Any) -> bool:
    if (
        not isinstance(key, Tensor)
        or key._layout.dtype is not dtypes.bool_
        or not table._layout.is_contiguous
    ):
        return False
    shape = key._layout.shape
    return bool(shape) and table._layout.shape[: len(shape)] == shape


def _masked(operation: str, table: Tensor, mask: Tensor) -> Tensor:
    """`table[mask]`, for a mask over its first dimensions."""
    rows = table if mask.ndim == 1 else flatten(table, 0, max(mask.ndim - 1, 0))
    return take_slices(operation, rows, 0, wrap_array(numpy(mask).ravel().nonzero()[0]), False)


@method
def __getitem__(self: Tensor, key: Any) -> Tensor:
    """A view for integers, slices, None and ...; a copy if there are index tensors, lists or masks."""
    view = basic_view(self, key)
    if view is not None:
        return view
    if _is_leading_mask(self, key):
        return _masked("index", self, key)
    view, indices = resolve(self, key)
    if not indices:
        return view
    if len(indices) == 1:
        [(dim, index)] = indices.items()
        # The kernel reads a contiguous copy, which pays only if much of it is taken.
        if view._layout.is_contiguous or view._layout.shape[dim] <= 4 * index._layout.numel:
            return take_slices("index", view, dim, index, True)
    table, index, indexed, _ = lookup_in("index", view, indices)
    try:
        return launch(take_plan(table, index._layout, indexed), index, view)
    except IndexError:
        refuse_positions("index", index, indexed[0], IndexError)


@method
def index_select(input: Tensor, dim: int, index: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The slices at the listed positions along a dimension."""
    rank, positions = len(layout_in("index_select", input).shape), layout_in("index_select", index)
    dim = wrap_dim("index_select", dim, rank)
    if len(positions.shape) > 1:
        raise IndexError(f"index_select: the index must be a vector, not {positions}")
    if rank:
        result = take_slices("index_select", input, dim, index if positions.shape else flatten(index), False)
    else:
        result = reshape(index_select(flatten(input), 0, index), ())
    return result if out is None else deliver("index_select", result, out)


@method
def gather(
    input: Tensor, dim: int, index: Tensor, *, sparse_grad: bool = False, out: Tensor | None = None
) -> Tensor:
    """For `dim=0`, `result[i, j] = input[index[i, j], j]`; likewise along other dimensions."""
    return deliver("gather", take_elements("gather", input, dim, index), out)


@method
def take(input: Tensor, index: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The elements at these positions of the flattened input."""
    layout_in("take", index)
    return deliver("take", take_slices("take", flatten(input), 0, index, True), out)


@method
def take_along_dim(
    input: Tensor, indices: Tensor, dim: int | None = None, *, out: Tensor | None = None
) -> Tensor:
    """`gather` with the other dimensions broadcast. With no `dim`, both tensors are flattened."""
    name = "take_along_dim"
    if dim is None:
        input, indices, dim = flatten(input), flatten(indices), 0
    shapes = [layout_in(name, each).shape for each in (input, indices)]
    if len(shapes[0]) != len(shapes[1]):
        raise RuntimeError(f"{name}: {input._layout} and {indices._layout} differ in rank")
    dim = wrap_dim(name, dim, input.ndim)
    common = broadcast_shape(name, [(*shape[:dim], 1, *shape[dim + 1 :]) for shape in shapes])
    sizes = (*common[:dim], -1, *common[dim + 1 :])[: input.ndim]
    return deliver(name, take_elements(name, expand(input, sizes), dim, expand(indices, sizes), True), out)


@method
def masked_select(input: Tensor, mask: Tensor, *, out: Tensor | None = None) -> Tensor:
    """A vector of the elements where the mask is true. The two broadcast."""
    if layout_in("masked_select", mask).dtype is not dtypes.bool_:
        raise RuntimeError(f"masked_select: the mask must be bool, not {mask.dtype}")
    input, mask = broadcast_tensors(input, mask)
    return deliver("masked_select", _masked("masked_select", input, mask), out)


@overload
def nonzero(input: Tensor, *, as_tuple: Literal[False] = False, out: Tensor | None = None) -> Tensor: ...
@overload
def nonzero(input: Tensor, *, as_tuple: Literal[True]) -> tuple[Tensor, ...]: ...
@method
def nonzero(input: Tensor, *, as_tuple: bool = False, out: Tensor | None = None) -> Any:
    """A row of coordinates for each element that is not zero; with `as_tuple`, a vector per dimension."""
    layout_in("nonzero", input)
    mask = numpy(truth(input))
    if as_tuple:
        return tuple(map(from_result, coordinates(np.atleast_1d(mask))))
    return deliver("nonzero", from_result(coordinates(mask).T), out)


@method
def argwhere(input: Tensor) -> Tensor:
    """A row of coordinates for each element that is not zero."""
    return nonzero(input)
