"""Who uses each value, and which nodes can take any mix of half and float32."""

from __future__ import annotations

from collections import defaultdict

import tensorlib as tl
from onnx_frontend._graph.ir import MIXABLE, Graph, Node, Value

# None stands for a use that cannot be rewritten: as the graph's output, for a size, or in a subgraph.
Users = dict[Value, list[Node | None]]

VIEWS = frozenset({"Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Expand", "Slice"})
MAX_FORMULA_INPUTS = 10


def users_in(graph: Graph) -> Users:
    users: Users = defaultdict(list)
    for node in graph.nodes:
        for value in node.operands:
            users[value].append(node)
        for value in node.hidden_reads():
            users[value].append(None)
    for value in graph.outputs:
        users[value].append(None)
    return users


def is_float_cast(node: Node | None) -> bool:
    return (
        node is not None and node.kind == "Cast" and node[0].dtype in MIXABLE and node.output.dtype in MIXABLE
    )


def made_directly_by(value: Value, *kinds: str) -> Node | None:
    return value.producer if value.producer is not None and value.producer.kind in kinds else None


def before_casts(value: Value) -> Value:
    """For a value inside a call, where even a lossy Cast is dropped."""
    while value.producer and is_float_cast(value.producer):
        value = value.producer[0]
    return value


def before_widening(value: Value) -> Value:
    """For a call's operand, where only a Cast that loses nothing may be dropped."""
    cast = value.producer
    return cast[0] if cast and is_float_cast(cast) and value.dtype is tl.float32 else value


def factor_of_square(node: Node | None) -> Value | None:
    """x, if this node inside a call is x * x."""
    is_square = node is not None and node.kind == "Mul" and before_casts(node[0]) is before_casts(node[1])
    return node[0] if node and is_square else None


def scalar_of(value: Value, beside: Value | None = None) -> float | None:
    """The number in a constant of one element, unless it would add dimensions to the value beside it."""
    tensor = value.constant
    if tensor is None or tensor.numel() != 1:
        return None
    rank = beside.rank if beside else None
    return float(tensor.item()) if tensor.ndim <= (rank or 0) else None


def formula_text(node: Node, names: list[str]) -> str | None:
    """The node as a Formula over these operands, if it can be one."""
    template = node.operator.formula
    if template is None or len(node.inputs) > MAX_FORMULA_INPUTS or node.leaves():
        return None
    dtypes = {value.dtype for value in node.operands if scalar_of(value) is None}
    if node.kind == "Cast":
        is_computable = (
            node.output.dtype in MIXABLE and node[0].dtype is not tl.float64 and node[0].constant is None
        )
    else:
        dtypes.add(node.output.dtype)
        is_computable = dtypes <= {*MIXABLE, tl.bool} and dtypes != {tl.bool}
    if not is_computable or any(node.is_dynamic(name) for name in node.operator.signature.converters):
        return None
    text = template if isinstance(template, str) else template(node)
    settings = node.operator.signature.defaults | node.attributes
    numbers = {name: f"({each!r})" for name, each in settings.items() if isinstance(each, (int, float))}
    return text and text.format(*names, **numbers)


def is_elementwise(node: Node) -> bool:
    return node.operator.formula is not None and formula_text(node, ["x"] * len(node.inputs)) is not None


def is_flexible(node: Node | None) -> bool:
    """Whether its operands and its result may each be half or float32."""
    if node is None:
        return False
    return is_elementwise(node) or (
        node.operator.mixes_dtypes and node.output.dtype in MIXABLE and len(node.outputs) == 1
    )
