"""Finds the values whose last bit shows, so that no fusion may round them in another way."""

from __future__ import annotations

from onnx_frontend._graph.ir import PRODUCTS, Graph, Node, Value

# Their results are rounded anyway, and in a way that the specification leaves open.
_BLURRING = PRODUCTS | {
    "QuantizedLinear", "DynamicQuantizeLinear", "LayerNorm", "RMSNorm", "Standardize", "GroupNormalization",
    "InstanceNormalization", "ChannelAffine", "Softmax", "LogSoftmax", "Sigmoid", "Tanh", "Gelu",
    "Silu", "Mish", "Erf",
}  # fmt: skip
_STEPS = ("Floor", "Ceil", "Round", "Sign", "Mod")


def _shows_last_bit(node: Node, shown: set[Value]) -> bool:
    if node.kind in _BLURRING or node.kind in ("Shape", "Size", "IsInf", "IsNaN"):
        return False
    return node.kind in _STEPS or any(v in shown or not v.dtype.is_floating_point for v in node.outputs)


def shown_exactly(graph: Graph) -> set[Value]:
    """What reaches an output, a subgraph, or a step such as Floor or a comparison, and is not blurred."""
    shown = set(graph.outputs)
    for node in reversed(graph.nodes):
        shown.update(value for inner in node.subgraphs() for value in inner.captures())
        if _shows_last_bit(node, shown):
            shown.update(node.operands)
    return shown
