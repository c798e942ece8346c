"""Reductions."""

from __future__ import annotations

import tensorlib as tl
from onnx_frontend._dims import is_static
from onnx_frontend._ir import Node
from onnx_frontend._operator import InferredShape, Ints, op
from onnx_frontend.ops._rules import wrap_axes
from tensorlib import Tensor


def reduced_axes(rank: int, axes: Ints | None, noop_with_empty_axes: int) -> tuple[int, ...]:
    return wrap_axes(axes, rank) if axes else () if noop_with_empty_axes else tuple(range(rank))


def reduced_shape(node: Node) -> InferredShape:
    shape, keepdims = node[0].shape, node.get("keepdims")
    if shape is None or node.is_dynamic("axes") or not is_static(node.get("axes") or ()):
        return (None,) * len(shape) if shape is not None and keepdims else None
    axes = reduced_axes(len(shape), node.get("axes"), node.get("noop_with_empty_axes"))
    return tuple(
        1 if axis in axes else size for axis, size in enumerate(shape) if keepdims or axis not in axes
    )


@op("ReduceMean", kernel="mean", shape=reduced_shape, reduces=True)
def reduce_mean(
    data: Tensor,
    axes: Ints | None = None,
    *,
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
    out_dtype: tl.dtype | None = None,
) -> Tensor:
    dims, dtype = reduced_axes(data.ndim, axes, noop_with_empty_axes), out_dtype or data.dtype
    if not dims:
        return data.to(dtype)
    return tl.mean(data, dims, bool(keepdims), dtype=dtype if dtype.is_floating_point else tl.float64).to(
        dtype
    )
