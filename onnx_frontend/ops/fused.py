"""The calls that fusions and expansions write, other than products and norms."""

from __future__ import annotations

import math

import tensorlib as tl
from onnx_frontend._graph.dims import broadcast
from onnx_frontend._graph.ir import Node
from onnx_frontend._graph.operator import INTERNAL, InferredShape, op
from onnx_frontend.ops._rules import broadcast_shape, same_shape
from tensorlib import Tensor

F = tl.nn.functional


@op("Formula", domain=INTERNAL, kernel="identity", shape=broadcast_shape)
def formula(*inputs: Tensor, formula: tl.Formula, out_dtype: tl.dtype | None = None) -> Tensor:
    return formula(*inputs, out_dtype=out_dtype)


op("Views", domain=INTERNAL, kernel="copy")(tl.remember_views)


def _attention_shape(node: Node) -> InferredShape:
    query, value, mask = node[0].shape, node[2].shape, node.input(3)
    rows = broadcast(query and (*query[:-1], 1), mask.shape and (*mask.shape[:-1], 1) if mask else ())
    return rows and value and (*rows[:-1], value[-1])


op("ScaledAttention", domain=INTERNAL, kernel="scaled_dot_product_attention", shape=_attention_shape)(
    F.scaled_dot_product_attention
)


@op("BroadcastKeys", domain=INTERNAL, kernel="copy")
def broadcast_keys(key: Tensor, value: Tensor) -> Tensor:
    return key.expand(*key.shape[:-2], value.shape[-2], key.shape[-1]) if key.shape[-2] == 1 else key


@op("DenseRows", domain=INTERNAL, kernel="copy", shape=same_shape)
def dense_rows(x: Tensor) -> Tensor:
    return x if not x.ndim or x.stride(-1) <= 1 else x.contiguous()


@op("GuardedClip", domain=INTERNAL, kernel=("aminmax", "clamp"), shape=same_shape)
def guarded_clip(x: Tensor, *, if_infinite: tuple[float, float], otherwise: tuple[float, float]) -> Tensor:
    """The bounds depend on whether x holds an infinity. Mostly, one pass shows that nothing changes."""
    if not x.numel():
        return x
    low, high = (end.item() for end in tl.aminmax(x))
    if otherwise[0] <= low and high <= otherwise[1] and math.isfinite(high - low):
        return x
    return tl.clamp(x, *(if_infinite if tl.isinf(x).any() else otherwise))


op("Rotary", domain=INTERNAL, kernel="rotary_embedding", shape=same_shape)(tl.rotary_embedding)
