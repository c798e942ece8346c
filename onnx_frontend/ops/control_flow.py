"""If and Loop."""

from __future__ import annotations

import itertools
from typing import Any

import tensorlib as tl
from onnx_frontend._building.builder import Builder, Subgraph
from onnx_frontend._graph.ir import Node, Value
from onnx_frontend._graph.operator import INTERNAL, expansion, newest, op
from onnx_frontend.ops._subgraphs import (
    Body,
    Element,
    common_shape,
    conform,
    fresh,
    read_loop_body,
    read_subgraph,
    scan_outputs,
    stacked,
)
from onnx_frontend.ops._termination import stop_if_asked
from tensorlib import Tensor

_COUNTED_AT_ONCE = 64


@expansion("If")
def expand_if(builder: Builder, cond: Value, *, then_branch: Subgraph, else_branch: Subgraph) -> list[Value]:
    if cond.constant is not None:
        return (then_branch if cond.constant.item() else else_branch).read(builder, [])
    then, otherwise = (read_subgraph(builder, branch, []) for branch in (then_branch, else_branch))
    if len(then.graph.outputs) != len(otherwise.graph.outputs):
        raise ValueError("its branches have different numbers of outputs")
    for index, (first, second) in enumerate(zip(then.graph.outputs, otherwise.graph.outputs, strict=True)):
        if first.is_mendable and (not second.is_mendable or first.dtype.itemsize > second.dtype.itemsize):
            conform(then, index, second)
        else:
            conform(otherwise, index, first)
    pairs = zip(then.graph.outputs, otherwise.graph.outputs, strict=True)
    node = Node(newest("If"), [cond], {"then": then.graph, "otherwise": otherwise.graph})
    return builder.append(node, *(fresh(a, common_shape(a, b)) for a, b in pairs))


@op("If", domain=INTERNAL)
def run_if(condition: Tensor, *, then: Body, otherwise: Body) -> tuple[Any, ...]:
    return tuple(then() if condition.item() else otherwise())


@expansion("Loop")
def expand_loop(builder: Builder, *inputs: Any, body: Subgraph) -> list[Value]:
    count, condition = (*inputs, None, None)[:2]
    state = inputs[2:]
    declared = body.declared_inputs[0].shape if body.declared_inputs else None
    counter_shape = (1,) * len(declared or ())  # as ONNX Runtime has it, for bodies that declare a vector
    counters = [Value("", tl.int64, counter_shape), Value("", tl.bool)]
    graph, finals = read_loop_body(builder, body, counters, state, [], 1)
    if graph.outputs[0].dtype is not tl.bool or graph.outputs[0].is_sequence:
        raise ValueError(f"its body's first output must be a bool condition, not {graph.outputs[0]}")
    scans, elements = scan_outputs(body, graph, 1 + len(state), [0] * (len(graph.outputs) - 1 - len(state)))
    node = Node(newest("Loop"), [count, condition, *state], {"body": graph, "elements": elements})
    if counter_shape:
        node.attributes["counter_shape"] = counter_shape
    return builder.append(node, *finals, *scans)


@op("Loop", domain=INTERNAL)
def run_loop(
    *inputs: Any, body: Body, elements: tuple[Element, ...], counter_shape: tuple[int, ...] = ()
) -> tuple[Any, ...]:
    count, condition, *state = inputs
    going = tl.tensor(True) if condition is None else condition
    rows, checked = [], None
    for iteration in itertools.count() if count is None else range(int(count.item())):
        # With a count and no condition it is a for loop, whatever the body says.
        if (condition is not None or count is None) and going is not checked and not going.item():
            break
        stop_if_asked()
        if iteration % _COUNTED_AT_ONCE == 0:
            counters = iter(tl.arange(iteration, iteration + _COUNTED_AT_ONCE).reshape(-1, *counter_shape))
        checked = going
        going, *results = body(next(counters), going, *state)
        state = results[: len(state)]
        if elements:
            rows.append(results[len(state) :])
    return (*state, *stacked(rows, elements))
