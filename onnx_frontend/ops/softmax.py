"""Softmax, LogSoftmax and Hardmax."""

from __future__ import annotations

import math

import tensorlib as tl
from onnx_frontend._graph.operator import op
from onnx_frontend.ops._rules import same_shape, wrap_axis
from tensorlib import Tensor


def _rows_and_axis(input: Tensor, axis: int | None, opset: int) -> tuple[Tensor, int]:
    """Before opset 13, all axes from `axis` on form one row."""
    if opset >= 13:
        return input, wrap_axis(-1 if axis is None else axis, input.ndim)
    axis = wrap_axis(1 if axis is None else axis, input.ndim)
    return input.reshape(math.prod(input.shape[:axis]), math.prod(input.shape[axis:])), 1


@op("Softmax", kernel="softmax", shape=same_shape, reduces=True)
def softmax(
    input: Tensor, *, axis: int | None = None, opset: int, out_dtype: tl.dtype | None = None
) -> Tensor:
    rows, axis = _rows_and_axis(input, axis, opset)
    result = tl.softmax(rows, axis, dtype=out_dtype)
    return result if rows is input else result.reshape(input.shape)


@op("LogSoftmax", kernel="log_softmax", shape=same_shape, reduces=True)
def log_softmax(
    input: Tensor, *, axis: int | None = None, opset: int, out_dtype: tl.dtype | None = None
) -> Tensor:
    return tl.log_softmax(*_rows_and_axis(input, axis, opset), dtype=out_dtype).reshape(input.shape)


@op("Hardmax", kernel=("argmax", "scatter"), shape=same_shape)
def hardmax(input: Tensor, *, axis: int | None = None, opset: int) -> Tensor:
    rows, axis = _rows_and_axis(input, axis, opset)
    if not rows.numel():
        return input
    return tl.zeros_like(rows).scatter(axis, rows.argmax(axis, True), 1).reshape(input.shape)
