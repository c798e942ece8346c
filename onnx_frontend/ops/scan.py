"""Scan, which runs a subgraph on each slice of its inputs."""

from __future__ import annotations

from typing import Any

import tensorlib as tl
from onnx_frontend._building.builder import Builder, Subgraph
from onnx_frontend._graph.ir import Node, Value
from onnx_frontend._graph.operator import INTERNAL, expansion, newest, op
from onnx_frontend.ops._rules import wrap_axis
from onnx_frontend.ops._subgraphs import Body, Element, fresh, read_loop_body, scan_outputs, stacked
from onnx_frontend.ops._termination import stop_if_asked
from tensorlib import Tensor


def _check_counts(count: int, **attributes: tuple[int, ...]) -> None:
    for name, values in attributes.items():
        if len(values) not in (0, count):
            raise ValueError(f"{name} must have {count} values, not {len(values)}")


@expansion("Scan", since=9)
def expand_scan(
    builder: Builder,
    *inputs: Value,
    body: Subgraph,
    num_scan_inputs: int,
    scan_input_axes: tuple[int, ...] = (),
    scan_input_directions: tuple[int, ...] = (),
    scan_output_axes: tuple[int, ...] = (),
    scan_output_directions: tuple[int, ...] = (),
) -> list[Value]:
    if not 1 <= num_scan_inputs <= len(inputs):
        raise ValueError(f"num_scan_inputs is {num_scan_inputs}, for {len(inputs)} inputs")
    state, scanned = inputs[:-num_scan_inputs], inputs[-num_scan_inputs:]
    _check_counts(len(scanned), scan_input_axes=scan_input_axes, scan_input_directions=scan_input_directions)
    input_axes, slices = scan_input_axes or (0,) * len(scanned), []
    for value, axis in zip(scanned, input_axes, strict=True):
        axis = axis if value.shape is None else wrap_axis(axis, len(value.shape))
        slices.append(fresh(value, value.shape and value.shape[:axis] + value.shape[axis + 1 :]))
    graph, finals = read_loop_body(builder, body, [], state, slices, 0)
    zeros = (0,) * (len(graph.outputs) - len(state))
    _check_counts(
        len(zeros), scan_output_axes=scan_output_axes, scan_output_directions=scan_output_directions
    )
    scans, elements = scan_outputs(body, graph, len(state), scan_output_axes or zeros)
    reads = tuple(zip(input_axes, scan_input_directions or (0,) * len(scanned), strict=True))
    writes = tuple(zip(scan_output_axes or zeros, scan_output_directions or zeros, strict=True))
    attributes = {"body": graph, "elements": elements, "reads": reads, "writes": writes}
    return builder.append(Node(newest("Scan"), inputs, attributes), *finals, *scans)


@op("Scan", domain=INTERNAL)
def run_scan(
    *inputs: Tensor,
    body: Body,
    elements: tuple[Element, ...],
    reads: tuple[tuple[int, int], ...],
    writes: tuple[tuple[int, int], ...],
) -> tuple[Tensor, ...]:
    """`reads` and `writes` give each scanned tensor's axis, and whether it runs backwards."""
    state, rows = list(inputs[: -len(reads)]), []
    slices = [
        each.unbind(axis)[:: -1 if backwards else 1]
        for each, (axis, backwards) in zip(inputs[len(state) :], reads, strict=True)
    ]
    if len(lengths := set(map(len, slices))) > 1:
        raise ValueError(f"its scanned inputs differ in length: {sorted(lengths)}")
    for step in zip(*slices, strict=True):
        stop_if_asked()
        results = body(*state, *step)
        state = results[: len(state)]
        rows.append(results[len(state) :])
    stacks = zip(stacked(rows, elements), writes, strict=True)
    scans = [(each.flip(0) if backwards else each).movedim(0, axis) for each, (axis, backwards) in stacks]
    return *state, *scans


@expansion("Scan", since=8)
def expand_batched_scan(
    builder: Builder, *inputs: Any, body: Subgraph, num_scan_inputs: int, directions: tuple[int, ...] = ()
) -> list[Value]:
    """At opset 8 every tensor starts with a batch axis, and each member of the batch has a length."""
    tensors = inputs[1:]
    if not 1 <= num_scan_inputs <= len(tensors) or len(directions) not in (0, num_scan_inputs):
        raise ValueError(f"num_scan_inputs is {num_scan_inputs}, for {len(tensors)} inputs and {directions=}")
    states = len(tensors) - num_scan_inputs
    members = [fresh(each, each.shape and each.shape[1 + (i >= states) :]) for i, each in enumerate(tensors)]
    graph, finals = read_loop_body(builder, body, [], members[:states], members[states:], 0)
    scans, elements = scan_outputs(body, graph, states, [0] * (len(graph.outputs) - states))
    reads = tuple((0, backwards) for backwards in directions or (0,) * num_scan_inputs)
    node = Node(newest("BatchedScan"), inputs, {"body": graph, "elements": elements, "reads": reads})
    return builder.append(node, *map(fresh, (*finals, *scans)))


@op("BatchedScan", domain=INTERNAL)
def run_batched_scan(
    *inputs: Any, body: Body, elements: tuple[Element, ...], reads: tuple[tuple[int, int], ...]
) -> tuple[Tensor, ...]:
    """The scan outputs of shorter members end in zeros."""
    given, *tensors = inputs
    states = len(tensors) - len(reads)
    batch, steps = tensors[-1].shape[:2]
    lengths = [steps] * batch if given is None else given.tolist()
    is_one_batch = all(len(each) == batch for each in (lengths, *tensors))
    if not is_one_batch or any(each.shape[1] != steps for each in tensors[states:]):
        raise ValueError(f"its inputs are not all {batch} sequences of {steps} steps")
    if not batch or not all(0 <= length <= steps for length in lengths):
        raise ValueError(f"the lengths {lengths} do not suit sequences of {steps} steps")
    members, writes = [], ((0, 0),) * len(elements)
    for index, length in enumerate(lengths):
        member = [each[index] if i < states else each[index, :length] for i, each in enumerate(tensors)]
        members.append(run_scan(*member, body=body, elements=elements, reads=reads, writes=writes))
    columns = list(zip(*members, strict=True))
    scans = []
    for column in columns[states:]:
        scans.append(column[0].new_zeros((batch, steps, *max(column, key=len).shape[1:])))
        for index, rows in enumerate(column):
            if len(rows):
                scans[-1][index, : len(rows)] = rows
    return (*map(tl.stack, columns[:states]), *scans)
