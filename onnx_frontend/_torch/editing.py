"""What is changed in an exported model before it is converted and loaded."""

from __future__ import annotations

from typing import Any

import onnx
from numpy.typing import NDArray
from onnx.helper import make_node


def _is_lookup(node: onnx.NodeProto, position: int) -> bool:
    return (node.op_type, position) == ("Gather", 0)


def _matrices(graph: onnx.GraphProto) -> dict[str, onnx.ValueInfoProto]:
    """What is taken from an input of more dimensions is itself a weight, such as an expert's."""
    return {each.name: each for each in graph.input if len(each.type.tensor_type.shape.dim) == 2}


def lookups(graph: onnx.GraphProto) -> dict[str, list[str]]:
    """The matrices among the inputs that are only ever looked up in, each with the nodes that do so."""
    tables: dict[str, list[str]] = {name: [] for name in _matrices(graph)}
    for node in graph.node:
        for position, name in enumerate(node.input):
            if name in tables and _is_lookup(node, position):
                tables[name].append(node.name)
            else:
                tables.pop(name, None)
    return {name: nodes for name, nodes in tables.items() if nodes}


def untie_tables(graph: onnx.GraphProto) -> dict[str, str]:
    """Gives the lookups in a tied embedding an input of their own, so that the head's can be packed.

    Returns the input that each new one is a twin of.
    """
    matrices, plain, twins = _matrices(graph), lookups(graph), {}
    for node in graph.node:
        if _is_lookup(node, 0) and (name := node.input[0]) in matrices and name not in plain:
            node.input[0] = f"{name}.table"
            twins[node.input[0]] = name
    for twin, name in twins.items():
        graph.input.append(onnx.ValueInfoProto(name=twin, type=matrices[name].type))
    return twins


def state_equal_sizes(graph: onnx.GraphProto) -> None:
    """A session does not trust the names of dimensions, so a Reshape shows it which ones are equal."""
    first: dict[str, str] = {}
    nodes, renamed = [], {}
    for each in graph.input:
        own, sizes, measures = [], [], []
        for axis, dim in enumerate(each.type.tensor_type.shape.dim):
            own.append(size := f"{each.name}.size{axis}")
            sizes.append(first.setdefault(dim.dim_param, size) if dim.dim_param else size)
            measures.append(make_node("Shape", [each.name], [size], start=axis, end=axis + 1))
        nodes += measures if any(dim.dim_param for dim in each.type.tensor_type.shape.dim) else []
        if sizes != own:
            renamed[each.name], shape = f"{each.name}.sized", f"{each.name}.shape"
            nodes.append(make_node("Concat", sizes, [shape], axis=0))
            nodes.append(make_node("Reshape", [each.name, shape], [renamed[each.name]], allowzero=1))
    for node in graph.node:
        node.input[:] = [renamed.get(name, name) for name in node.input]
    for node in reversed(nodes) if renamed else ():
        graph.node.insert(0, node)


def with_weights(source: onnx.ModelProto, weights: dict[str, NDArray[Any]]) -> onnx.ModelProto:
    model = onnx.ModelProto()
    model.CopyFrom(source)
    del model.graph.input[:]
    model.graph.input.extend(each for each in source.graph.input if each.name not in weights)
    for name, values in weights.items():
        model.graph.initializer.add().CopyFrom(onnx.numpy_helper.from_array(values, name))
    return model
