"""Lets operators that mix dtypes do the work of the model's own Casts beside them."""

from __future__ import annotations

import tensorlib as tl
from onnx_frontend._graph.ir import Graph, Node
from onnx_frontend._graph.usage import is_elementwise, is_flexible, is_float_cast, users_in


def _is_recurrent_weight(node: Node, index: int) -> bool:
    """It only goes to `linear`, which takes half weights beside float32 activations."""
    return node.kind in ("RNN", "GRU", "LSTM") and index in (1, 2)


def absorb_operand_casts(graph: Graph) -> None:
    """A Cast that loses nothing, or that only mends a type, need not come before such an operator."""
    for node in graph.nodes:
        for index, value in enumerate(node.inputs):
            cast = value and value.producer
            if (
                cast
                and is_float_cast(cast)
                and (cast.output.dtype is tl.float32 or cast.cast_reason)
                and node.kind != "Cast"
                and not node.in_float32
                and (is_flexible(node) or _is_recurrent_weight(node, index))
            ):
                node.inputs[index] = cast[0]


def absorb_result_casts(graph: Graph) -> None:
    """Such an operator can round to half itself, or not round at all."""
    users, kept = users_in(graph), []
    open_nodes = {node for node in graph.nodes if node.kind != "Cast" and not node.in_float32}
    for node in graph.nodes:
        source = node[0].producer if is_float_cast(node) and len(users[node[0]]) == 1 else None
        # Inside a Formula only a Cast rounds, so an elementwise operator cannot stand in for one.
        is_lost = source and node.output.dtype is tl.float16 and is_elementwise(source)
        if source and source in open_nodes and is_flexible(source) and not is_lost:
            source.producing(node.output).origins += node.origins
            open_nodes.remove(source)  # from here on, its rounding is the author's
        else:
            kept.append(node)
    graph.nodes = kept
