"""From indices to vectors."""

from __future__ import annotations

import operator

import numpy as np

from tensorlib import linalg
from tensorlib._core import dispatch, dtypes
from tensorlib._core.arrays import Array, numpy, wrap_array
from tensorlib._core.copying import cast
from tensorlib._core.gathering import take_slices
from tensorlib._core.layout import Layout
from tensorlib._core.positions import positions_in
from tensorlib._core.tensor import Tensor, layout_in

__all__ = ["embedding", "embedding_bag", "one_hot"]

dispatch.register("one_hot", dtypes=dtypes.ALL)
dispatch.register_float32_only("embedding_bag")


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


def _bag_sizes(indices: Layout, offsets: Tensor | None, has_end: bool) -> Array:
    if len(indices.shape) == 2 and offsets is None:
        return np.full(indices.shape[0], indices.shape[1])
    if len(indices.shape) != 1 or offsets is None or len(layout_in("embedding_bag", offsets).shape) != 1:
        raise ValueError(
            f"embedding_bag: expected a matrix of indices, or vectors of them and of offsets, got {indices}"
        )
    edges = numpy(positions_in("embedding_bag", offsets))
    edges = edges if has_end else np.append(edges, indices.numel)
    if edges[:1].tolist() != [0] or edges[-1] != indices.numel or (np.diff(edges) < 0).any():
        raise RuntimeError(f"embedding_bag: the offsets must rise from 0 to the end of {indices}")
    return np.diff(edges)


def embedding_bag(
    input: Tensor,
    weight: Tensor,
    offsets: Tensor | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    mode: str = "mean",
    sparse: bool = False,
    per_sample_weights: Tensor | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> Tensor:
    """The "sum", "mean" or "max" of each row's embeddings, or those from each offset on; 0 for none."""
    name, layout = "embedding_bag", layout_in("embedding_bag", input)
    if mode not in ("sum", "mean", "max"):
        raise ValueError(f"{name}: the mode must be sum, mean or max, not {mode!r}")
    sizes, indices = _bag_sizes(layout, offsets, include_last_offset), input.flatten()
    rows = embedding(indices, weight, padding_idx, max_norm, norm_type)
    if offsets is None and layout.numel and per_sample_weights is None and padding_idx is None:
        return {"sum": Tensor.sum, "mean": Tensor.mean, "max": Tensor.amax}[mode](
            rows.unflatten(0, layout.shape), 1
        )
    bags = wrap_array(np.arange(len(sizes)).repeat(sizes))
    if per_sample_weights is not None:
        if mode != "sum" or layout_in(name, per_sample_weights).shape != layout.shape:
            raise ValueError(f"{name}: per_sample_weights needs mode='sum', and the shape of {layout}")
        rows = cast(rows, dtypes.wide_dtype(rows.dtype)) * per_sample_weights.reshape(-1, 1)
    if padding_idx is not None:
        is_kept = indices != padding_idx % len(weight)
        rows, bags = rows[is_kept], bags[is_kept]
    totals, places = rows.new_zeros((len(sizes), rows.shape[1])), bags[:, None].expand(rows.shape)
    totals.scatter_reduce_(0, places, rows, "amax" if mode == "max" else mode, include_self=mode == "sum")
    return cast(totals, weight.dtype)


def one_hot(tensor: Tensor, num_classes: int = -1) -> Tensor:
    """A new last dimension that is 1 at each index and 0 elsewhere. -1 classes means as many as needed."""
    if layout_in("one_hot", tensor).dtype is not dtypes.int64:
        raise RuntimeError(f"one_hot: expected int64 indices, got {tensor._layout}")
    count = operator.index(num_classes)
    if count == -1:
        count = int(tensor.max()) + 1 if tensor._layout.numel else 0
    complaint = f"one_hot: expected at least one class and indices from 0 to below {count}"
    if count < 1:
        raise RuntimeError(complaint)
    result = tensor.new_zeros((*tensor.shape, count))
    try:
        return result.scatter_(-1, tensor.unsqueeze(-1), 1)
    except RuntimeError:
        raise RuntimeError(complaint) from None
