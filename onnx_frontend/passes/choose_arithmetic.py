"""Says which products may leave float32 arithmetic, while their dtypes are still the model's own."""

from __future__ import annotations

import tensorlib as tl
from onnx_frontend._graph.ir import PRODUCTS, Graph
from onnx_frontend._loading.options import LoadOptions


def choose_arithmetic(graph: Graph, options: LoadOptions) -> None:
    """Packing then decides for each weight, and attention for each call."""
    for node in graph.nodes:
        is_half = node.kind in PRODUCTS and node.output.dtype is tl.float16
        if not (is_half or (options.weights and node.kind in PRODUCTS and node.output.dtype is tl.float32)):
            continue
        if not node.in_float32 and node.operator.name not in options.fp32_ops:
            node.products = options.products
            if node.kind == "ScaledAttention" and options.products != "float32":
                node.attributes = node.attributes | {"products": options.products}
