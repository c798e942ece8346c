"""Reductions, and the positions of extremes."""

from __future__ import annotations

import math
from collections.abc import Callable

import tensorlib as tl
from onnx_frontend._graph.dims import is_static
from onnx_frontend._graph.ir import Node
from onnx_frontend._graph.operator import INTERNAL, InferredShape, Ints, op
from onnx_frontend.ops._formulas import SQUARE, Step, wide_dtype
from onnx_frontend.ops._rules import distinct_axes, wrap_axis
from tensorlib import Tensor

# (data, non-negative axes, keepdim, the result's dtype)
_Reducer = Callable[[Tensor, tuple[int, ...], bool, tl.dtype], Tensor]

_LOG = Step("log(x)", "x")
# An infinite maximum cannot be subtracted.
_EXP_BELOW_PEAK = tl.Formula("exp(x - where(isinf(peak), 0, peak))", "x", "peak")
_LOG_ABOVE_PEAK = tl.Formula("log(total) + where(isinf(peak), 0, peak)", "total", "peak")


def _reduced_axes(rank: int, axes: Ints | None, noop_with_empty_axes: int) -> tuple[int, ...]:
    if axes:
        return distinct_axes(axes, rank)
    return () if noop_with_empty_axes else tuple(range(rank))


def _reduced_shape(node: Node) -> InferredShape:
    shape, keepdims = node[0].shape, node.get("keepdims")
    if shape is None or node.is_dynamic("axes") or not is_static(node.get("axes") or ()):
        return (None,) * len(shape) if shape is not None and keepdims else None
    axes = _reduced_axes(len(shape), node.get("axes"), node.get("noop_with_empty_axes"))
    return tuple(
        1 if axis in axes else size for axis, size in enumerate(shape) if keepdims or axis not in axes
    )


def _reduction(name: str, kernel: str) -> Callable[[_Reducer], _Reducer]:
    def register(reducer: _Reducer) -> _Reducer:
        @op(name, kernel=kernel, shape=_reduced_shape, reduces=True)
        def reduce(
            data: Tensor,
            axes: Ints | None = None,
            *,
            keepdims: int = 1,
            noop_with_empty_axes: int = 0,
            out_dtype: tl.dtype | None = None,
        ) -> Tensor:
            dims, dtype = _reduced_axes(data.ndim, axes, noop_with_empty_axes), out_dtype or data.dtype
            if not dims:  # only the reducing step is skipped
                return reducer(data.unsqueeze(0), (0,), False, dtype)
            return reducer(data, dims, bool(keepdims), dtype)

        return reducer

    return register


@op("Any", domain=INTERNAL, kernel="any", shape=_reduced_shape)
def any_true(
    data: Tensor, *, axes: Ints | None = None, keepdims: int = 1, noop_with_empty_axes: int = 0
) -> Tensor:
    dims = _reduced_axes(data.ndim, axes, noop_with_empty_axes)
    return tl.any(data, dims, bool(keepdims)) if dims else data


@_reduction("ReduceSum", "sum")
def _sum(data: Tensor, dims: tuple[int, ...], keepdim: bool, dtype: tl.dtype) -> Tensor:
    return tl.sum(data, dims, keepdim, dtype=dtype)


@_reduction("ReduceMean", "mean")
def _mean(data: Tensor, dims: tuple[int, ...], keepdim: bool, dtype: tl.dtype) -> Tensor:
    if dtype.is_floating_point:
        return tl.mean(data, dims, keepdim, dtype=dtype)
    return tl.mean(data, dims, keepdim, dtype=tl.float64).to(dtype)


@_reduction("ReduceProd", "prod")
def _product(data: Tensor, dims: tuple[int, ...], keepdim: bool, dtype: tl.dtype) -> Tensor:
    return tl.prod(data, dims, keepdim, dtype=dtype)


@_reduction("ReduceSumSquare", "sum")
def _sum_of_squares(data: Tensor, dims: tuple[int, ...], keepdim: bool, dtype: tl.dtype) -> Tensor:
    return tl.sum(SQUARE(data, out_dtype=tl.float32), dims, keepdim, dtype=dtype)


@_reduction("ReduceL1", "vector_norm")
def _l1_norm(data: Tensor, dims: tuple[int, ...], keepdim: bool, dtype: tl.dtype) -> Tensor:
    if dtype.is_floating_point:
        return tl.linalg.vector_norm(data, 1, dims, keepdim, dtype=dtype)
    return tl.sum(data.abs(), dims, keepdim, dtype=dtype)


@_reduction("ReduceL2", "vector_norm")
def _l2_norm(data: Tensor, dims: tuple[int, ...], keepdim: bool, dtype: tl.dtype) -> Tensor:
    if dtype.is_floating_point:
        return tl.linalg.vector_norm(data, 2, dims, keepdim, dtype=dtype)
    return tl.linalg.vector_norm(data.double(), 2, dims, keepdim).to(dtype)


@_reduction("ReduceLogSum", "sum")
def _log_sum(data: Tensor, dims: tuple[int, ...], keepdim: bool, dtype: tl.dtype) -> Tensor:
    wide = wide_dtype(dtype) if dtype.is_floating_point else tl.float64
    return _LOG(tl.sum(data, dims, keepdim, dtype=wide), out_dtype=dtype).to(dtype)


def _limit(dtype: tl.dtype, highest: bool) -> float:
    if dtype is tl.bool:
        return highest
    if dtype.is_floating_point:
        return math.inf if highest else -math.inf
    return tl.iinfo(dtype).max if highest else tl.iinfo(dtype).min


def _of_nothing(data: Tensor, dims: tuple[int, ...], keepdim: bool, dtype: tl.dtype, highest: bool) -> Tensor:
    return tl.full(tl.sum(data, dims, keepdim).shape, _limit(dtype, highest), dtype=dtype)


@_reduction("ReduceMax", "amax")
def _maximum(data: Tensor, dims: tuple[int, ...], keepdim: bool, dtype: tl.dtype) -> Tensor:
    if not data.numel():
        return _of_nothing(data, dims, keepdim, dtype, highest=False)
    return tl.amax(data, dims, keepdim).to(dtype)


@_reduction("ReduceMin", "amin")
def _minimum(data: Tensor, dims: tuple[int, ...], keepdim: bool, dtype: tl.dtype) -> Tensor:
    if not data.numel():
        return _of_nothing(data, dims, keepdim, dtype, highest=True)
    return tl.amin(data, dims, keepdim).to(dtype)


@_reduction("ReduceLogSumExp", "logsumexp")
def _log_sum_exp(data: Tensor, dims: tuple[int, ...], keepdim: bool, dtype: tl.dtype) -> Tensor:
    if dtype is tl.float64 or not dtype.is_floating_point:
        return tl.logsumexp(data.double(), dims, keepdim).to(dtype)
    peak = _maximum(data, dims, True, tl.float32)
    total = tl.sum(_EXP_BELOW_PEAK(data, peak), dims, keepdim)
    return _LOG_ABOVE_PEAK(total, peak.reshape(total.shape), out_dtype=dtype)


def _position_shape(node: Node) -> InferredShape:
    if (shape := node[0].shape) is None:
        return None
    axis = wrap_axis(node.get("axis"), len(shape))
    return (*shape[:axis], *[1] * bool(node.get("keepdims")), *shape[axis + 1 :])


def _position(name: str, find: Callable[..., Tensor]) -> None:
    @op(name, kernel=find.__name__, shape=_position_shape)
    def position(data: Tensor, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Tensor:
        axis = wrap_axis(axis, data.ndim)
        if select_last_index:
            return data.shape[axis] - 1 - find(data.flip(axis), axis, bool(keepdims))
        return find(data, axis, bool(keepdims))


_position("ArgMax", tl.argmax)
_position("ArgMin", tl.argmin)
