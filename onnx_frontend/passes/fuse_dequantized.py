"""Turns a product of two dequantized tensors, as QDQ models write it, into an exact 8-bit product."""

from __future__ import annotations

import tensorlib as tl
from onnx_frontend._ir import MIXABLE, Graph, Node, Value, constant_value
from onnx_frontend._operator import newest
from onnx_frontend.passes.dead_code import remove_dead_nodes


def _dequantizer(value: Value) -> Node | None:
    node = value.producer
    is_8_bit = node and node.kind == "DequantizeLinear" and node[0].dtype in (tl.int8, tl.uint8)
    return node if node and is_8_bit and not node.get("block_size") else None


def _is_per_tensor(node: Node) -> bool:
    return all(value.shape in ((), (1,)) for value in node.operands[1:])


def _integer_product(product: Node) -> Node | None:
    weight, bias = product[1], product.input(2)
    is_transposed = product.kind == "MatMul"  # from a Linear's [features, depth]
    if weight.producer and weight.producer.kind == "Transpose" and weight.producer.get("perm") == (1, 0):
        weight, is_transposed = weight.producer[0], not is_transposed
    x, w = _dequantizer(product[0]), _dequantizer(weight)
    if (
        not x
        or not w
        or not _is_per_tensor(x)
        or w[0].rank != 2
        or any(v.constant is None for v in w.operands)
    ):
        return None
    levels = w[0].constant.T if is_transposed else w[0].constant
    features = (len(levels),)
    is_per_feature = w.get("axis") in ((1, -1) if is_transposed else (0, -2)) and all(
        value.shape == features for value in w.operands[1:]
    )
    if (
        not (is_per_feature or _is_per_tensor(w))
        or (bias and bias.shape != features)
        or len(product.inputs) > 3
    ):
        return None
    given = {
        "input": x[0], "input_scale": x[1], "input_zero_point": x.input(2), "bias": bias,
        "weight": constant_value(levels, w[0].name), "weight_scale": w[1], "weight_zero_point": w.input(2),
    }  # fmt: skip
    operator, origins = newest("QuantizedLinear"), (*w.origins, *product.origins)
    inputs = [given.get(name) for name in operator.input_names]
    return Node(operator, inputs, {"out_dtype": product.output.dtype}, origins).producing(product.output)


def fuse_dequantized(graph: Graph, fp32_ops: frozenset[str]) -> None:
    """The dequantized input may have other users, as where three projections share it; it stays for them."""
    for index, node in enumerate(graph.nodes):
        is_product = node.kind in ("MatMul", "Linear") and node.output.dtype in MIXABLE
        if is_product and not node.in_float32 and node.kind not in fp32_ops:
            graph.nodes[index] = _integer_product(node) or node
    remove_dead_nodes(graph)
