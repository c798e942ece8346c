"""Lets operators that mix dtypes do the work of the model's own Casts beside them."""

from __future__ import annotations

import tensorlib as tl
from onnx_frontend._ir import Graph
from onnx_frontend.passes.usage import is_flexible, is_float_cast, users_in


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
                and is_flexible(node)
            ):
                node.inputs[index] = cast[0]


def absorb_result_casts(graph: Graph) -> None:
    """Such an operator can round to half itself, or not round at all."""
    users, kept, rounding = users_in(graph), [], set()
    own = set(graph.nodes)
    for node in graph.nodes:
        source = node[0].producer if is_float_cast(node) and len(users[node[0]]) == 1 else None
        if (
            source in own
            and source
            and source.kind != "Cast"
            and source not in rounding
            and not source.in_float32
            and is_flexible(source)
        ):
            rounding.add(source.producing(node.output))  # from here on, its rounding is the author's
            source.origins += node.origins
        else:
            kept.append(node)
    graph.nodes = kept
