"""Takes the causal part out of attention's bool mask, so that the kernel skips the keys that it hides."""

from __future__ import annotations

import functools

import tensorlib as tl
from onnx_frontend._graph.dims import Dim, Shape, broadcast, static
from onnx_frontend._graph.ir import Graph, Node, Value
from onnx_frontend._graph.operator import newest
from onnx_frontend._graph.usage import made_directly_by, scalar_of

_MAX_DEPTH = 6


def _conditions(mask: Value, depth: int = _MAX_DEPTH) -> list[Value]:
    """The mask is true where all of these are."""
    both = made_directly_by(mask, "And") if depth else None
    return [each for value in both.operands for each in _conditions(value, depth - 1)] if both else [mask]


def _first_position(value: Value, axis: int, count: Dim) -> int | None:
    """The first of `count` consecutive integers, if the value holds just those, along this axis."""
    shape = value.shape or ()
    if value.dtype is not tl.int64 or shape != (*(1,) * (len(shape) + axis), count, *(1,) * (-1 - axis)):
        return None
    while view := made_directly_by(value, "Reshape", "Unsqueeze", "Squeeze"):
        value = view[0]
    if value.constant is not None:
        numbers = value.constant.flatten().tolist()
        is_run = numbers and numbers == list(range(numbers[0], numbers[0] + len(numbers)))
        return numbers[0] if is_run else None
    run = made_directly_by(value, "Arange")
    return run.get("start") if run and run.get("delta") == 1 and isinstance(run.get("start"), int) else None


def _is_always_true(condition: Value, queries: Dim) -> bool:
    if condition.constant is not None:
        return bool(condition.constant.all())
    test = made_directly_by(condition, "GreaterOrEqual")
    if not test or scalar_of(test[1], test[0]) is None:
        return False
    first = _first_position(test[0], -2, queries)
    return first is not None and first >= test[1].constant.item()


def _causal_offset(condition: Value, queries: Dim, keys: Dim) -> int | None:
    """n, if the condition shows query i the keys up to i + n."""
    if condition.constant is not None:
        shape = static((queries, keys))
        if not shape or condition.constant.shape[-2:] != shape or not condition.constant.numel():
            return None
        offset = int(condition.constant.reshape(-1, shape[1])[0].sum()) - 1
        return offset if (condition.constant == tl.ones(shape, dtype=tl.bool).tril(offset)).all() else None
    if not (test := made_directly_by(condition, "LessOrEqual", "GreaterOrEqual")):
        return None
    key, query = test.operands if test.kind == "LessOrEqual" else test.operands[::-1]
    first_key, first_query = _first_position(key, -1, keys), _first_position(query, -2, queries)
    return None if first_key is None or first_query is None else first_query - first_key


def _fits(condition: Value, scores: Shape) -> bool:
    """If not, it may broadcast the result, or be refused."""
    if condition.shape is None or len(condition.shape) > len(scores):
        return False
    return all(size in (1, full) for size, full in zip(condition.shape[::-1], scores[::-1], strict=False))


def simplify_masks(graph: Graph) -> None:
    nodes: list[Node] = []

    @functools.cache
    def both(first: Value, second: Value) -> Value:
        result = Value(first.name, tl.bool, broadcast(first.shape, second.shape))
        nodes.append(Node(newest("And"), [first, second], {}, node.origins).producing(result))
        return result

    @functools.cache  # layers share a mask
    def simplified(mask: Value, scores: Shape) -> tuple[Value | None, int | None]:
        conditions = _conditions(mask)
        if not all(_fits(each, scores) for each in conditions):
            return mask, None
        offsets = {
            x: _causal_offset(x, *scores[-2:]) for x in conditions if not _is_always_true(x, scores[-2])
        }
        others = [each for each, offset in offsets.items() if offset is None]
        if len(others) == len(conditions):
            return mask, None
        offset = min((each for each in offsets.values() if each is not None), default=None)
        return functools.reduce(both, others) if others else None, offset

    for node in graph.nodes:
        mask = node.input(3) if node.kind == "ScaledAttention" and not node.get("is_causal") else None
        if mask and mask.dtype is tl.bool and (query := node[0].shape) and (key := node[1].shape):
            node.inputs[3], offset = simplified(mask, (*query[:-1], key[-2]))
            if offset is not None:
                node.attributes = node.attributes | {"is_causal": True, "causal_offset": offset}
        nodes.append(node)
    graph.nodes = nodes
