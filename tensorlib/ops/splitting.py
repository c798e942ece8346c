"""Views of parts of a tensor: pieces, slices, diagonals and windows."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Sequence

import numpy as np

from tensorlib._core.arrays import numpy
from tensorlib._core.layout import (
    Layout,
    Shape,
    dims_key,
    int_tuple,
    layout_of,
    listable,
    plan_cache,
    wrap_dim,
)
from tensorlib._core.methods import method
from tensorlib._core.subscripts import ALL_OF_IT, basic_plan
from tensorlib._core.tensor import Borrowed, Buffer, Tensor, layout_in, view_of

__all__ = [
    "as_strided", "chunk", "diagonal", "hsplit", "select", "split", "split_with_sizes", "tensor_split",
    "unbind", "vsplit",
]  # fmt: skip

# Each piece's layout and byte offset.
_Pieces = list[tuple[Layout, int]]


def _split_dim(operation: str, layout: Layout, dim: int) -> int:
    if not layout.shape:
        raise RuntimeError(f"{operation}: the tensor has no dimensions")
    return wrap_dim(operation, dim, len(layout.shape))


def _between(layout: Layout, dim: int, bounds: Sequence[int]) -> _Pieces:
    return [basic_plan(layout, *[ALL_OF_IT] * dim, (*pair, None)) for pair in itertools.pairwise(bounds)]


@plan_cache
def _split_plan(layout: Layout, sizes: int | Shape, dim: int) -> _Pieces:
    dim = _split_dim("split", layout, dim)
    length = layout.shape[dim]
    if isinstance(sizes, tuple):
        if sum(sizes) == length and min(sizes, default=0) >= 0:
            return _between(layout, dim, [0, *itertools.accumulate(sizes)])
    elif sizes > 0 or sizes == length:
        listable("split", length // (sizes or 1))
        return _between(layout, dim, [0, *range(sizes, length, sizes or 1), length])
    raise RuntimeError(f"split: dimension {dim} of {layout} cannot be cut into pieces of {sizes}")


@method
def split(
    tensor: Tensor,
    split_size_or_sections: int | Sequence[int] | None = None,
    dim: int = 0,
    *,
    split_size: int | Sequence[int] | None = None,
) -> tuple[Tensor, ...]:
    """Views of pieces of one size (the last may be smaller), or of the listed sizes."""
    sizes = dims_key(split_size_or_sections if split_size is None else split_size)
    if sizes is None:
        raise TypeError("split: expected a size or a list of sizes, got None")
    return tuple([view_of(tensor, *piece) for piece in _split_plan(layout_in("split", tensor), sizes, dim)])


@method
def split_with_sizes(input: Tensor, split_sizes: Sequence[int], dim: int = 0) -> tuple[Tensor, ...]:
    """Views of pieces of the listed sizes."""
    return split(input, tuple(split_sizes), dim)


@method
def chunk(input: Tensor, chunks: int, dim: int = 0) -> tuple[Tensor, ...]:
    """Views of at most `chunks` pieces of equal size; the last may be smaller."""
    dim = _split_dim("chunk", layout_in("chunk", input), dim)
    if chunks <= 0:
        raise RuntimeError(f"chunk: expected a positive number of chunks, got {chunks}")
    length = input._layout.shape[dim]
    return split(input, -(-length // chunks) if length else (0,) * listable("chunk", chunks), dim)


@method
def tensor_split(
    input: Tensor, indices_or_sections: int | Sequence[int] | Tensor, dim: int = 0
) -> tuple[Tensor, ...]:
    """Views of a number of nearly equal pieces, or of the pieces between the listed positions."""
    layout = layout_in("tensor_split", input)
    dim = _split_dim("tensor_split", layout, dim)
    given = indices_or_sections
    cuts, length = dims_key(numpy(given).tolist() if isinstance(given, Tensor) else given), layout.shape[dim]
    if not isinstance(cuts, tuple):
        if cuts is None or cuts <= 0:
            raise RuntimeError(f"tensor_split: expected a positive number of sections, got {cuts}")
        size, longer = divmod(length, listable("tensor_split", cuts))
        cuts = tuple(i * size + min(i, longer) for i in range(1, cuts))
    return tuple(view_of(input, *piece) for piece in _between(layout, dim, [0, *cuts, length]))


def _split_evenly(operation: str, input: Tensor, cuts: int | Sequence[int], dim: int) -> tuple[Tensor, ...]:
    dim = _split_dim(operation, input._layout, dim)
    if isinstance(cuts, int) and cuts > 0 and input.shape[dim] % cuts:
        raise RuntimeError(f"{operation}: dimension {dim} of {input._layout} is not a multiple of {cuts}")
    return tensor_split(input, cuts, dim)


@method
def hsplit(input: Tensor, indices_or_sections: int | Sequence[int]) -> tuple[Tensor, ...]:
    """Split into columns."""
    return _split_evenly("hsplit", input, indices_or_sections, int(len(layout_in("hsplit", input).shape) > 1))


@method
def vsplit(input: Tensor, indices_or_sections: int | Sequence[int]) -> tuple[Tensor, ...]:
    """Split into rows."""
    if len(layout_in("vsplit", input).shape) < 2:
        raise RuntimeError(f"vsplit: expected at least two dimensions, got {input._layout}")
    return _split_evenly("vsplit", input, indices_or_sections, 0)


@plan_cache
def _selected(operation: str, layout: Layout, dim: int, index: int) -> tuple[Layout, int]:
    return basic_plan(layout, *[ALL_OF_IT] * wrap_dim(operation, dim, len(layout.shape)), index)


@method
def select(input: Tensor, dim: int, index: int) -> Tensor:
    """A view of one position along a dimension, without that dimension."""
    return view_of(input, *_selected("select", layout_in("select", input), dim, operator.index(index)))


@method
def unbind(input: Tensor, dim: int = 0) -> tuple[Tensor, ...]:
    """A view of each position along a dimension."""
    layout = layout_in("unbind", input)
    dim = wrap_dim("unbind", dim, len(layout.shape))
    if layout.shape and not layout.shape[dim]:
        return ()
    piece = _selected("unbind", layout, dim, 0)[0]
    step = layout.byte_strides[dim] if piece.numel else 0
    return tuple([view_of(input, piece, i * step) for i in range(listable("unbind", layout.shape[dim]))])


@method
def diagonal(input: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    """A view of a diagonal, as a new last dimension. A positive offset is above the main one."""
    layout, offset = layout_in("diagonal", input), operator.index(offset)
    shape, strides = layout.shape, layout.strides
    rows, columns = (wrap_dim("diagonal", dim, len(shape)) for dim in (dim1, dim2))
    if rows == columns:
        raise RuntimeError(f"diagonal: dimensions {dim1} and {dim2} of {layout} are the same")
    top, left = max(-offset, 0), max(offset, 0)
    kept = [dim for dim in range(len(shape)) if dim not in (rows, columns)]
    result = layout_of(
        layout.dtype,
        (*(shape[dim] for dim in kept), max(min(shape[rows] - top, shape[columns] - left), 0)),
        (*(strides[dim] for dim in kept), strides[rows] + strides[columns]),
    )
    start = top * layout.byte_strides[rows] + left * layout.byte_strides[columns]
    return view_of(input, result, start if result.numel else 0)


@method
def unfold(self: Tensor, dimension: int, size: int, step: int) -> Tensor:
    """A view of sliding windows along a dimension. Their elements make a new last dimension."""
    shape, strides = list(self.shape or [1]), list(self.stride() or [1])
    dim, (size, step) = wrap_dim("unfold", dimension, self.ndim), int_tuple((size, step))
    if not 0 <= size <= shape[dim] or step <= 0:
        raise RuntimeError(f"unfold: no windows of {size} by {step} in dimension {dim} of {self._layout}")
    stride = strides[dim]
    shape[dim] = (shape[dim] - size) // step + 1
    strides[dim] *= step if shape[dim] > 1 else 1
    return view_of(self, layout_of(self.dtype, (*shape[: self.ndim], size), (*strides[: self.ndim], stride)))


def _storage_start(tensor: Tensor) -> int:
    owner = tensor._owner
    while isinstance(owner, Borrowed) and isinstance(owner.source, (Borrowed, Buffer)):  # in a recording
        owner = owner.source
    if isinstance(owner, Buffer):
        return owner.args[0]
    return int(owner.source.ctypes.data) if isinstance(owner.source, np.ndarray) else tensor._address


@method
def as_strided(
    input: Tensor, size: Sequence[int], stride: Sequence[int], storage_offset: int | None = None
) -> Tensor:
    """A view with any shape and strides. It may not reach past the input's last element."""
    old, shape, strides = layout_in("as_strided", input), int_tuple([size]), int_tuple([stride])
    if len(shape) != len(strides) or min((*strides, storage_offset or 0)) < 0 or max((0, *strides)) >> 56:
        raise RuntimeError(f"as_strided: bad shape {shape}, strides {strides} or offset {storage_offset}")
    layout, offset = layout_of(old.dtype, shape, strides), 0
    if storage_offset is not None and layout.numel:
        offset = (
            _storage_start(input) + operator.index(storage_offset) * old.dtype.itemsize - input.data_ptr()
        )
    if offset + layout.extent > old.extent:
        raise RuntimeError(f"as_strided: {layout} with strides {strides} reaches past the end of {old}")
    return view_of(input, layout, offset)


@method
def storage_offset(self: Tensor) -> int:
    """How many elements lie before the first one, in the memory that the tensor is a view of."""
    return (self.data_ptr() - _storage_start(self)) // self.dtype.itemsize
