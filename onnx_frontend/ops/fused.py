"""The calls that fusions and expansions write, other than products and norms."""

from __future__ import annotations

import tensorlib as tl
from onnx_frontend._dims import broadcast
from onnx_frontend._ir import Node
from onnx_frontend._operator import INTERNAL, InferredShape, op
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


op("Rotary", domain=INTERNAL, kernel="rotary_embedding", shape=same_shape)(tl.rotary_embedding)
