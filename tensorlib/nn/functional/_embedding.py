"""From indices to vectors."""

from __future__ import annotations

import contextlib
import operator

import numpy as np

from tensorlib import linalg
from tensorlib._core import dispatch, dtypes
from tensorlib._core.arrays import Array, numpy, wrap_array
from tensorlib._core.copying import cast, dense
from tensorlib._core.gathering import take_slices
from tensorlib._core.launching import Plan, launch
from tensorlib._core.layout import Layout, dense_layout, layout_of, plan_cache
from tensorlib._core.positions import positions_in, scatter_plan, table_along
from tensorlib._core.runtime import ffi
from tensorlib._core.scalars import fill_value
from tensorlib._core.tensor import Tensor, layout_in

__all__ = ["embedding", "embedding_bag", "one_hot"]

dispatch.register("one_hot", dtypes=dtypes.ALL)
dispatch.register("embedding_bag")


def _check_table(operation: str, weight: Layout, padding_idx: int | None) -> None:
    if len(weight.shape) != 2:
        raise RuntimeError(f"{operation}: the weight must have two dimensions, not {weight}")
    if padding_idx is not None and not -weight.shape[0] <= padding_idx < weight.shape[0]:
        raise IndexError(f"{operation}: padding_idx {padding_idx} is out of range for {weight}")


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
    _check_table("embedding", layout_in("embedding", weight), padding_idx)
    rows = take_slices("embedding", weight, 0, input, False)
    if max_norm is None:
        return rows
    wide = cast(rows, dtypes.wide_dtype(rows.dtype))
    norms = linalg.vector_norm(wide, norm_type, -1, keepdim=True)
    return cast(wide * (max_norm / (norms + 1e-7)).masked_fill(norms <= max_norm, 1), rows.dtype)


def _bag_sizes(indices: Layout, offsets: Tensor | None, has_end: bool) -> Array:
    if offsets is None:
        return np.full(indices.shape[0], indices.shape[1])
    edges = numpy(positions_in("embedding_bag", offsets))
    edges = edges if has_end else np.append(edges, indices.numel)
    if edges[:1].tolist() != [0] or edges[-1] != indices.numel or (edges[1:] < edges[:-1]).any():
        raise RuntimeError(f"embedding_bag: the offsets must rise from 0 to the end of {indices}")
    return np.diff(edges)


@plan_cache
def _bags_plan(
    indices: Layout, weight: Layout, offsets: Layout | None, has_end: bool, mode: str, padding_idx: int | None
) -> Plan | None:
    """The plan, if the kernel takes this weight and there is a bag."""
    _check_table("embedding_bag", weight, padding_idx)
    if (len(indices.shape), offsets and len(offsets.shape)) not in ((2, None), (1, 1)):
        raise ValueError(
            f"embedding_bag: expected a matrix of indices, or vectors of them and of offsets, got {indices}"
        )
    bags = offsets.numel - has_end if offsets else indices.shape[0]
    if weight.dtype not in dtypes.KERNEL_FLOATS or bags < 1:
        return None
    sizes = *weight.shape, indices.numel, bags, offsets.numel if offsets else 0
    skipped = -1 if padding_idx is None else padding_idx % weight.shape[0]
    fields = *sizes, skipped, weight.dtype._code, mode == "mean", mode == "max"
    result = dense_layout(weight.dtype, (bags, weight.shape[1]))
    return Plan("reduce_bags", ffi.new("tl_reduce_bags_plan *", fields), result)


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
    factors = per_sample_weights
    if factors is not None and (mode != "sum" or layout_in(name, factors).shape != layout.shape):
        raise ValueError(f"{name}: per_sample_weights needs mode='sum', and the shape of {layout}")
    edges = None if offsets is None else layout_in(name, offsets)
    plan = _bags_plan(layout, layout_in(name, weight), edges, bool(include_last_offset), mode, padding_idx)
    if plan and max_norm is None:
        with contextlib.suppress(IndexError):  # the way below names the index or the offset
            return launch(
                plan,
                dense(weight),
                dense(positions_in(name, input)),
                None if offsets is None else dense(positions_in(name, offsets)),
                None if factors is None else dense(factors, dtypes.float32),
            )
    sizes, indices = _bag_sizes(layout, offsets, include_last_offset), input.flatten()
    rows = embedding(indices, weight, padding_idx, max_norm, norm_type)
    bags = wrap_array(np.arange(len(sizes)).repeat(sizes))
    if factors is not None:
        rows = cast(rows, dtypes.wide_dtype(rows.dtype)) * factors.reshape(-1, 1)
    if padding_idx is not None:
        is_kept = indices != padding_idx % len(weight)
        rows, bags = rows[is_kept], bags[is_kept]
    totals, places = rows.new_zeros((len(sizes), rows.shape[1])), bags[:, None].expand(rows.shape)
    totals.scatter_reduce_(0, places, rows, "amax" if mode == "max" else mode, include_self=mode == "sum")
    return cast(totals, weight.dtype)


@plan_cache
def _marking_plan(indices: Layout, count: int) -> Plan:
    """Writes the ones."""
    result = dense_layout(dtypes.int64, (*indices.shape, count))
    column = layout_of(dtypes.int64, (*indices.shape, 1), (*indices.strides, 1))
    table, indexed = table_along("one_hot", result, -1, column.shape, False)
    one = dense_layout(dtypes.int64, ())
    return scatter_plan(table, column, one, len(indices.shape), indexed, None, 1.0, True)


def one_hot(tensor: Tensor, num_classes: int = -1) -> Tensor:
    """A new last dimension that is 1 at each index and 0 elsewhere. -1 classes means as many as needed."""
    if layout_in("one_hot", tensor).dtype is not dtypes.int64:
        raise RuntimeError(f"one_hot: expected int64 indices, got {tensor._layout}")
    count = operator.index(num_classes)
    if count == -1:
        count = int(tensor.max()) + 1 if tensor._layout.numel else 0
    if count > 0:
        plan, zeros = _marking_plan(tensor._layout, count), tensor.new_zeros((*tensor.shape, count))
        with contextlib.suppress(IndexError):
            return launch(plan, tensor, fill_value("one_hot", 1, dtypes.int64), out=zeros)
    raise RuntimeError(f"one_hot: expected at least one class and indices from 0 to below {count}")
