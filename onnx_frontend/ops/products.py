"""Matrix products."""

from __future__ import annotations

from typing import Any

import tensorlib as tl
from onnx_frontend._building.builder import Builder
from onnx_frontend._graph.dims import broadcast
from onnx_frontend._graph.ir import MIXABLE, Node, Value
from onnx_frontend._graph.operator import INTERNAL, InferredShape, expansion, op
from onnx_frontend.ops._rules import check_broadcasts_to
from tensorlib import Tensor

_TIMES = tl.Formula("c * beta", "c", "beta")


def _check_depths(first: Any, second: Any) -> None:
    if isinstance(first, int) and isinstance(second, int) and first != second:
        raise ValueError(f"its operands cannot be multiplied: {first} is not {second}")


def matmul_shape(a: Value, b: Value) -> InferredShape:
    if a.shape is None or b.shape is None:
        return None
    if not a.shape or not b.shape:
        raise ValueError("its operands need at least one dimension")
    _check_depths(a.shape[-1], b.shape[-2:][0])
    return (*(broadcast(a.shape[:-2], b.shape[:-2]) or ()), *a.shape[-2:-1], *b.shape[1:][-1:])


op("MatMul", kernel="matmul", shape=lambda node: matmul_shape(node[0], node[1]))(tl.matmul)


def linear_shape(node: Node, with_terms: bool = True) -> InferredShape:
    x, weight = node[0].shape, node[1].shape
    if not x or not weight:
        return None
    _check_depths(x[-1], weight[-1])
    terms = [value.shape for value in node.inputs[2:] if value] if with_terms else []
    return broadcast((*x[:-1], weight[0]), *terms)


def packed_for_linear(weight: Tensor, node: Node | None = None) -> Tensor | tl.PackedWeight:
    """With no node, for float32 products."""
    is_packable = weight.ndim == 2 and weight.dtype in (*MIXABLE, tl.int8, tl.uint8)
    products = node.products if node else None
    return tl.pack_linear_weight(weight, products=products or "float32") if is_packable else weight


op(
    "Linear",
    domain=INTERNAL,
    kernel="linear",
    shape=linear_shape,
    prepack={1: packed_for_linear},
    inputs=("input", "weight", "bias", "scale", "residual"),
)(tl.nn.functional.linear)


@expansion("Gemm", since=7)
def expand_gemm(
    builder: Builder,
    a: Value,
    b: Value,
    c: Value | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    if a.rank == 0 or b.rank not in (2, None):
        raise ValueError(f"A needs at least one dimension and B exactly two, unlike {a} and {b}")
    if transA and (rank := a.rank or 2) > 1:
        a = builder.node("Transpose", a, perm=(*range(rank - 2), rank - 1, rank - 2))
    weight = b if transB else builder.node("Transpose", b, perm=(1, 0))
    c = c if beta else None
    if c and a.shape and weight.shape:
        check_broadcasts_to(c, (*a.shape[:-1], weight.shape[0]))
    if a.dtype in MIXABLE and alpha == 1 and (beta == 1 or c is None):
        return builder.node("Linear", a, weight, c)
    return builder.node("ScaledLinear", a, weight, c, alpha=alpha, beta=beta)


@op("ScaledLinear", domain=INTERNAL, kernel="linear", shape=linear_shape, prepack={1: packed_for_linear})
def scaled_linear(x: Tensor, weight: Any, c: Tensor | None = None, *, alpha: float, beta: float) -> Tensor:
    if x.dtype in MIXABLE:
        bias = None if c is None else _TIMES(c, beta, out_dtype=tl.float32)
        return tl.nn.functional.linear(x, weight, bias, scale=tl.tensor([alpha], dtype=tl.float32))
    product = x @ weight.T if alpha == 1 else (x @ weight.T).double() * alpha
    if c is not None:
        product = product + (c if beta == 1 else c.double() * beta)
    return product.to(x.dtype)
