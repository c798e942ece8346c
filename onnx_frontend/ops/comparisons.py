"""Comparisons, logic and bitwise operators."""

from __future__ import annotations

from typing import Literal

import numpy as np

import tensorlib as tl
from onnx_frontend._graph.ir import Node
from onnx_frontend._graph.operator import op
from onnx_frontend.ops._arrays import tensor_like
from onnx_frontend.ops._rules import broadcast_shape, same_shape
from tensorlib import Tensor

op("Equal", since=7, kernel="eq", shape=broadcast_shape, formula="eq({0}, {1})")(tl.eq)
op("Greater", since=7, kernel="gt", shape=broadcast_shape, formula="gt({0}, {1})")(tl.gt)
op("GreaterOrEqual", kernel="ge", shape=broadcast_shape, formula="ge({0}, {1})")(tl.ge)
op("Less", since=7, kernel="lt", shape=broadcast_shape, formula="lt({0}, {1})")(tl.lt)
op("LessOrEqual", kernel="le", shape=broadcast_shape, formula="le({0}, {1})")(tl.le)
op("IsNaN", kernel="isnan", shape=same_shape, formula="isnan({0})")(tl.isnan)

op("And", since=7, shape=broadcast_shape)(tl.logical_and)
op("Or", since=7, shape=broadcast_shape)(tl.logical_or)
op("Xor", since=7, shape=broadcast_shape)(tl.logical_xor)
op("Not", shape=same_shape)(tl.logical_not)

op("BitwiseAnd", shape=broadcast_shape)(tl.bitwise_and)
op("BitwiseOr", shape=broadcast_shape)(tl.bitwise_or)
op("BitwiseXor", shape=broadcast_shape)(tl.bitwise_xor)
op("BitwiseNot", shape=same_shape)(tl.bitwise_not)


def _is_inf_formula(node: Node) -> str | None:
    signs = bool(node.get("detect_negative")), bool(node.get("detect_positive"))
    texts = {(True, True): "isinf({0})", (True, False): "eq({0}, -inf)", (False, True): "eq({0}, inf)"}
    return texts.get(signs)


@op("IsInf", kernel=("isinf", "isneginf", "isposinf"), shape=same_shape, formula=_is_inf_formula)
def is_inf(x: Tensor, *, detect_negative: int = 1, detect_positive: int = 1) -> Tensor:
    if detect_negative:
        return tl.isinf(x) if detect_positive else tl.isneginf(x)
    return tl.isposinf(x) if detect_positive else tl.zeros_like(x, dtype=tl.bool)


@op("BitShift", shape=broadcast_shape)
def bit_shift(x: Tensor, y: Tensor, *, direction: Literal["LEFT", "RIGHT"]) -> Tensor:
    values, counts, width = x.numpy(), y.numpy(), 8 * x.dtype.itemsize
    is_valid = (counts >= 0) & (counts < width)
    shifted = (np.left_shift if direction == "LEFT" else np.right_shift)(values, counts * is_valid)
    # Any other count leaves only what the sign bit extends to.
    fill = values >> (width - 1) if direction == "RIGHT" and x.dtype.is_signed else np.zeros_like(values)
    return tensor_like(np.where(is_valid, shifted, fill), x)
