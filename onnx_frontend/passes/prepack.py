"""Replaces constant weights by the packed forms that their operators ask for."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

import tensorlib as tl
from onnx_frontend._graph.errors import ModelError, printable
from onnx_frontend._graph.ir import Graph, Node
from onnx_frontend.passes.dead_code import remove_dead_nodes

# A smaller weight is packed even if another operator still needs it as it is.
_MAX_DUPLICATED_BYTES = 1 << 20


def _pack_four_bit_weights(graph: Graph) -> None:
    for node in graph.nodes:
        source = node[1].producer if node.kind == "Linear" else None
        if source and source.kind == "FourBitWeight" and all(v.constant is not None for v in source.operands):
            node.inputs[1] = weight = node[1].like()
            parts = (value.constant for value in source.operands)
            weight.constant = tl.pack_4bit_weight(
                *parts, in_features=source.get("in_features"), products=node.products or "float32"
            )
    remove_dead_nodes(graph)


def prepack(root: Graph) -> None:
    for graph in root.walk():
        _pack_four_bit_weights(graph)
    uses: dict[int, list[tuple[Node, int]]] = defaultdict(list)  # by memory, which views share
    for graph in root.walk():
        for node in graph.nodes:
            for index, value in enumerate(node.inputs):
                if value is not None and isinstance(value.constant, tl.Tensor):
                    uses[value.constant.data_ptr()].append((node, index))
    while uses:
        users = uses.popitem()[1]
        packers = [(node, index) for node, index in users if index in node.operator.prepack]
        is_tied = len(packers) < len(users)  # as an embedding is to a language model's head
        packed: dict[Any, Any] = {}
        for node, index in packers:
            value, tensor = node[index], node[index].constant
            if is_tied and node.kind == "Linear" and tensor.nbytes > _MAX_DUPLICATED_BYTES:
                continue
            # Other constant inputs, such as scales, may go into the packed form.
            others = [each for each in node.operands if each.constant is not None and node.kind != "Linear"]
            layout = tensor.dtype, tensor.shape, tensor.stride()
            key = (
                node.operator,
                node.products,
                index,
                layout,
                *others,
                repr(node.attributes) if others else "",
            )
            if key not in packed:
                packed[key] = value.like()
                try:
                    packed[key].constant = node.operator.prepack[index](tensor, node)
                except (ValueError, LookupError, RuntimeError) as error:
                    raise ModelError(f"{node}: {printable(error, 600)}") from error
            node.inputs[index] = packed[key]
