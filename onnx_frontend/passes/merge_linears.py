"""Merges linear layers that read one input, such as Q, K and V, into one product and a split."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

import tensorlib as tl
from onnx_frontend._graph.ir import Graph, Node, Value, constant_value, origins_of
from onnx_frontend._graph.operator import newest
from onnx_frontend._graph.usage import made_directly_by

# Inputs with a value for each output feature, and what an absent one amounts to.
_VECTORS = {"bias": -0.0, "scale": 1.0, "weight_scale": 1.0, "weight_zero_point": 0}


def _stored_parts(weight: Value) -> list[Value]:
    unpacking = made_directly_by(weight, "FourBitWeight")
    return unpacking.operands if unpacking else [weight]


def _merge_key(node: Node, weight_uses: dict[int, int]) -> tuple[Any, ...] | None:
    if node.kind not in ("Linear", "QuantizedLinear") or node[1].rank != 2:
        return None
    inputs, parts = node.named_inputs(), _stored_parts(node[1])
    vectors = [inputs[name] for name in _VECTORS if name in inputs]
    if "residual" in inputs or any(each.constant is None for each in (*parts, *vectors)):
        return None
    features, depth = node[1].shape or ()
    is_shared = weight_uses[parts[0].constant.data_ptr()] > 1  # merging would copy it
    if is_shared or any(each.shape not in ((), (1,), (features,)) for each in vectors):
        return None
    shared = [value for name, value in inputs.items() if name.startswith("input")]
    storage = [(each.dtype, each.constant.shape[1:]) for each in parts]
    settings = node.output.dtype, node.in_float32, node.products, node.get("activation")
    return node.kind, *settings, depth, *shared, *storage


def _joined(parts: list[Value]) -> Value:
    tensors = [each.constant for each in parts]
    if tensors[0].ndim == 2 and tensors[0].stride(0) == 1:  # spares a transposing copy
        return constant_value(tl.cat([each.T for each in tensors], 1).T)
    return constant_value(tl.cat(tensors))


def _merged(group: list[Node]) -> list[Node]:
    first, sizes = group[0], [len(_stored_parts(node[1])[0].constant) for node in group]
    inputs, nodes = first.named_inputs(), []
    parts = [_joined(list(each)) for each in zip(*(_stored_parts(node[1]) for node in group), strict=True)]
    inputs["weight"] = parts[0]
    if unpacking := first[1].producer:
        inputs["weight"] = Value("", first[1].dtype, (sum(sizes), (first[1].shape or ())[1]))
        nodes.append(Node(unpacking.operator, parts, unpacking.attributes).producing(inputs["weight"]))
    for name, absent in _VECTORS.items():
        given = [node.named_inputs().get(name) for node in group]
        if any(given):
            dtype = tl.float32 if isinstance(absent, float) else tl.int32
            vectors = [each.constant.to(dtype) if each else tl.tensor(absent, dtype=dtype) for each in given]
            inputs[name] = constant_value(
                tl.cat([each.expand(size) for each, size in zip(vectors, sizes, strict=True)])
            )
    shape = first.output.shape
    whole = Value(first.output.name, first.output.dtype, shape and (*shape[:-1], sum(sizes)))
    product = Node(
        first.operator, [inputs.get(name) for name in first.operator.input_names], first.attributes
    )
    product.in_float32, product.products = first.in_float32, first.products
    split = Node(newest("Split"), [whole], {"split": tuple(sizes), "axis": -1, "output_count": len(group)})
    nodes += [product.producing(whole), split.producing(*(node.output for node in group))]
    for node in nodes:
        node.origins = origins_of(group)
    return nodes


def merge_linears(graph: Graph) -> None:
    weight_uses: dict[int, int] = defaultdict(int)
    for node in graph.nodes:
        for value in node.operands:
            if value.constant is not None:
                weight_uses[value.constant.data_ptr()] += 1
    groups: dict[Any, list[Node]] = defaultdict(list)
    for node in graph.nodes:
        if key := _merge_key(node, weight_uses):
            groups[key].append(node)
    replacements: dict[Node, list[Node]] = {}
    for group in groups.values():
        if len(group) > 1:
            replacements |= {node: [] for node in group} | {group[0]: _merged(group)}
    graph.nodes = [each for node in graph.nodes for each in replacements.get(node, [node])]
