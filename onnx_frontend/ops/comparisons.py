"""Comparisons, logic and bitwise operators."""

from __future__ import annotations

from typing import Literal

import tensorlib as tl
from onnx_frontend._graph.ir import Node
from onnx_frontend._graph.operator import op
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

op("BitwiseAnd", kernel="bitwise_and", shape=broadcast_shape)(tl.bitwise_and)
op("BitwiseOr", kernel="bitwise_or", shape=broadcast_shape)(tl.bitwise_or)
op("BitwiseXor", kernel="bitwise_xor", shape=broadcast_shape)(tl.bitwise_xor)
op("BitwiseNot", kernel="bitwise_not", shape=same_shape)(tl.bitwise_not)


def _is_inf_formula(node: Node) -> str | None:
    signs = bool(node.get("detect_negative")), bool(node.get("detect_positive"))
    texts = {(True, True): "isinf({0})", (True, False): "eq({0}, -inf)", (False, True): "eq({0}, inf)"}
    return texts.get(signs)


@op("IsInf", kernel=("isinf", "isneginf", "isposinf"), shape=same_shape, formula=_is_inf_formula)
def is_inf(x: Tensor, *, detect_negative: int = 1, detect_positive: int = 1) -> Tensor:
    if detect_negative:
        return tl.isinf(x) if detect_positive else tl.isneginf(x)
    return tl.isposinf(x) if detect_positive else tl.zeros_like(x, dtype=tl.bool)


@op("BitShift", kernel=("bitwise_left_shift", "bitwise_right_shift"), shape=broadcast_shape)
def bit_shift(x: Tensor, y: Tensor, *, direction: Literal["LEFT", "RIGHT"]) -> Tensor:
    return tl.bitwise_left_shift(x, y) if direction == "LEFT" else tl.bitwise_right_shift(x, y)
