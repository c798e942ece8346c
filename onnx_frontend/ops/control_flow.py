"""If, Loop and Scan. Each subgraph becomes a nested function of the replay."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import tensorlib as tl
from onnx_frontend._builder import Builder, Subgraph
from onnx_frontend._dims import Dim, is_static
from onnx_frontend._ir import Graph, Node, Value
from onnx_frontend._operator import INTERNAL, expansion, newest, op
from onnx_frontend.ops._rules import wrap_axis
from onnx_frontend.passes.infer_dtypes import mended
from tensorlib import Tensor

Body = Callable[..., list[Any]]
# For a scan output after no iterations: its dtype, and the shape of one element.
Element = tuple[tl.dtype, tuple[int, ...]]


def fresh(like: Value, shape: Sequence[Dim | None] | None = None) -> Value:
    value = Value("", like.dtype, None, like.is_sequence)
    value.set_shape(shape)
    return value


def read_subgraph(builder: Builder, subgraph: Subgraph, inputs: list[Value]) -> Builder:
    inner = builder.child(inputs)
    inner.graph.outputs = subgraph.read(inner, inputs)
    return inner


def _conform(inner: Builder, index: int, wanted: Value) -> None:
    """Make a subgraph's output of the type that it has to be."""
    value = inner.graph.outputs[index]
    if (
        value.is_mendable
        and value.dtype is not wanted.dtype
        and value.dtype.is_floating_point
        and wanted.dtype.is_floating_point
    ):
        value = inner.graph.outputs[index] = mended(inner, value, wanted.dtype, "a subgraph's output")
    if (value.dtype, value.is_sequence) != (wanted.dtype, wanted.is_sequence):
        raise ValueError(f"a subgraph gives {value} where {wanted} is needed")


def _common_shape(first: Value, second: Value) -> list[int | None] | None:
    """Only fixed sizes count, since a symbol may belong to a subgraph."""
    if first.shape is None or second.shape is None or first.rank != second.rank:
        return None
    return [
        a if a == b and isinstance(a, int) else None for a, b in zip(first.shape, second.shape, strict=True)
    ]


@expansion("If")
def expand_if(builder: Builder, cond: Value, *, then_branch: Subgraph, else_branch: Subgraph) -> list[Value]:
    if cond.constant is not None:
        return (then_branch if cond.constant.item() else else_branch).read(builder, [])
    then, otherwise = (read_subgraph(builder, branch, []) for branch in (then_branch, else_branch))
    if len(then.graph.outputs) != len(otherwise.graph.outputs):
        raise ValueError("its branches have different numbers of outputs")
    for index, (first, second) in enumerate(zip(then.graph.outputs, otherwise.graph.outputs, strict=True)):
        if first.is_mendable and (not second.is_mendable or first.dtype.itemsize > second.dtype.itemsize):
            _conform(then, index, second)
        else:
            _conform(otherwise, index, first)
    outputs = [
        fresh(a, _common_shape(a, b))
        for a, b in zip(then.graph.outputs, otherwise.graph.outputs, strict=True)
    ]
    return builder.append(
        Node(newest("If"), [cond], {"then": then.graph, "otherwise": otherwise.graph}), *outputs
    )


@op("If", domain=INTERNAL)
def run_if(condition: Tensor, *, then: Body, otherwise: Body) -> tuple[Any, ...]:
    return tuple(then() if condition.item() else otherwise())


def _read_loop_body(
    builder: Builder,
    body: Subgraph,
    before: list[Value],
    state: Sequence[Value],
    after: list[Value],
    skipped: int,
) -> tuple[Graph, list[Value]]:
    """The body, and the final state's values. `skipped` outputs come before the state."""
    # Guess that fixed sizes last, then only ranks, then nothing. Nested loops do not guess: it multiplies.
    shapes = [None if builder.depth > 1 else _common_shape(value, value) for value in state]
    for attempt in itertools.count():
        carried = [fresh(value, shape) for value, shape in zip(state, shapes, strict=True)]
        mended_before = len(builder.mended)
        inner = read_subgraph(builder, body, [*before, *carried, *after])
        if len(inner.graph.outputs) < skipped + len(state):
            raise ValueError(f"its body gives {len(inner.graph.outputs)} outputs for {len(state)} states")
        lasting = list(map(_common_shape, carried, inner.graph.outputs[skipped:]))
        if lasting == shapes:
            break
        del builder.mended[mended_before:]
        shapes = lasting if attempt == 0 else [None] * len(state)
    for index, value in enumerate(state, skipped):
        _conform(inner, index, value)
    return inner.graph, [fresh(value, shape) for value, shape in zip(state, shapes, strict=True)]


def _scan_outputs(
    body: Subgraph, graph: Graph, first: int, axes: Sequence[int]
) -> tuple[list[Value], tuple[Element, ...]]:
    values, elements = [], []
    for value, declared, axis in zip(graph.outputs[first:], body.declared_outputs[first:], axes, strict=True):
        if value.is_sequence:
            raise ValueError("a scan output cannot be a sequence")
        shape = _common_shape(value, value)
        known: Any = value.shape if is_static(value.shape) else declared.shape or shape or ()
        elements.append((value.dtype, tuple(size if isinstance(size, int) else 0 for size in known)))
        if shape is not None:
            shape = [size if is_static(value.shape) else None for size in shape]
            shape.insert(wrap_axis(axis, len(shape) + 1), None)
        values.append(fresh(value, shape))
    return values, tuple(elements)


def _stacked(rows: list[list[Any]], elements: Sequence[Element]) -> list[Tensor]:
    if not rows:
        return [tl.empty((0, *shape), dtype=dtype) for dtype, shape in elements]
    return [tl.stack(column) for column in zip(*rows, strict=True)]


@expansion("Loop")
def expand_loop(builder: Builder, *inputs: Any, body: Subgraph) -> list[Value]:
    (count, condition), state = (*inputs, None, None)[:2], inputs[2:]
    counters = [Value("", tl.int64, ()), Value("", tl.bool)]
    graph, finals = _read_loop_body(builder, body, counters, state, [], 1)
    if graph.outputs[0].dtype is not tl.bool or graph.outputs[0].is_sequence:
        raise ValueError(f"its body's first output must be a bool condition, not {graph.outputs[0]}")
    scans, elements = _scan_outputs(body, graph, 1 + len(state), [0] * (len(graph.outputs) - 1 - len(state)))
    return builder.append(
        Node(newest("Loop"), [count, condition, *state], {"body": graph, "elements": elements}),
        *finals,
        *scans,
    )


@op("Loop", domain=INTERNAL)
def run_loop(*inputs: Any, body: Body, elements: tuple[Element, ...]) -> tuple[Any, ...]:
    count, condition, *state = inputs
    going, rows = tl.tensor(True) if condition is None else condition, []
    for iteration in itertools.count() if count is None else range(int(count.item())):
        # With a count and no condition it is a for loop, whatever the body says.
        if (condition is not None or count is None) and not going.item():
            break
        going, *results = body(tl.tensor(iteration), going, *state)
        state = results[: len(state)]
        if elements:
            rows.append(results[len(state) :])
    return (*state, *_stacked(rows, elements))


def _check_counts(count: int, **attributes: tuple[int, ...]) -> None:
    for name, values in attributes.items():
        if len(values) not in (0, count):
            raise ValueError(f"{name} must have {count} values, not {len(values)}")


@expansion("Scan", since=9)
def expand_scan(
    builder: Builder, *inputs: Value, body: Subgraph, num_scan_inputs: int,
    scan_input_axes: tuple[int, ...] = (), scan_input_directions: tuple[int, ...] = (),
    scan_output_axes: tuple[int, ...] = (), scan_output_directions: tuple[int, ...] = (),
) -> list[Value]:  # fmt: skip
    if not 1 <= num_scan_inputs <= len(inputs):
        raise ValueError(f"num_scan_inputs is {num_scan_inputs}, for {len(inputs)} inputs")
    state, scanned = inputs[:-num_scan_inputs], inputs[-num_scan_inputs:]
    _check_counts(len(scanned), scan_input_axes=scan_input_axes, scan_input_directions=scan_input_directions)
    input_axes, slices = scan_input_axes or (0,) * len(scanned), []
    for value, axis in zip(scanned, input_axes, strict=True):
        axis = axis if value.shape is None else wrap_axis(axis, len(value.shape))
        slices.append(fresh(value, value.shape and value.shape[:axis] + value.shape[axis + 1 :]))
    graph, finals = _read_loop_body(builder, body, [], state, slices, 0)
    zeros = (0,) * (len(graph.outputs) - len(state))
    _check_counts(
        len(zeros), scan_output_axes=scan_output_axes, scan_output_directions=scan_output_directions
    )
    scans, elements = _scan_outputs(body, graph, len(state), scan_output_axes or zeros)
    reads = tuple(zip(input_axes, scan_input_directions or (0,) * len(scanned), strict=True))
    writes = tuple(zip(scan_output_axes or zeros, scan_output_directions or zeros, strict=True))
    node = Node(
        newest("Scan"), inputs, {"body": graph, "elements": elements, "reads": reads, "writes": writes}
    )
    return builder.append(node, *finals, *scans)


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
        results = body(*state, *step)
        state = results[: len(state)]
        rows.append(results[len(state) :])
    stacks = zip(_stacked(rows, elements), writes, strict=True)
    return (
        *state,
        *((each.flip(0) if backwards else each).movedim(0, axis) for each, (axis, backwards) in stacks),
    )


@expansion("Scan", since=8)
def expand_batched_scan(
    builder: Builder, *inputs: Any, body: Subgraph, num_scan_inputs: int, directions: tuple[int, ...] = ()
) -> list[Value]:
    """At opset 8 every tensor starts with a batch axis, and each member of the batch has a length."""
    lengths, *tensors = inputs
    if not 1 <= num_scan_inputs <= len(tensors) or len(directions) not in (0, num_scan_inputs):
        raise ValueError(f"num_scan_inputs is {num_scan_inputs}, for {len(tensors)} inputs and {directions=}")
    states = len(tensors) - num_scan_inputs
    members = [fresh(each, each.shape and each.shape[1 + (i >= states) :]) for i, each in enumerate(tensors)]
    graph, finals = _read_loop_body(builder, body, [], members[:states], members[states:], 0)
    scans, elements = _scan_outputs(body, graph, states, [0] * (len(graph.outputs) - states))
    reads = tuple((0, backwards) for backwards in directions or (0,) * num_scan_inputs)
    node = Node(
        newest("BatchedScan"), [lengths, *tensors], {"body": graph, "elements": elements, "reads": reads}
    )
    return builder.append(node, *map(fresh, (*finals, *scans)))


@op("BatchedScan", domain=INTERNAL)
def run_batched_scan(
    *inputs: Any, body: Body, elements: tuple[Element, ...], reads: tuple[tuple[int, int], ...]
) -> tuple[Tensor, ...]:
    """The scan outputs of shorter members end in zeros."""
    given, *tensors = inputs
    states, (batch, steps) = len(tensors) - len(reads), tensors[-1].shape[:2]
    lengths = [steps] * batch if given is None else given.tolist()
    if {len(each) for each in (lengths, *tensors)} != {batch} or {
        each.shape[1] for each in tensors[states:]
    } != {steps}:
        raise ValueError(f"its inputs are not all {batch} sequences of {steps} steps")
    if not batch or not all(0 <= length <= steps for length in lengths):
        raise ValueError(f"the lengths {lengths} do not suit sequences of {steps} steps")
    members = []
    for index, length in enumerate(lengths):
        member = [each[index] if i < states else each[index, :length] for i, each in enumerate(tensors)]
        members.append(
            run_scan(*member, body=body, elements=elements, reads=reads, writes=((0, 0),) * len(elements))
        )
    columns = list(zip(*members, strict=True))
    scans = []
    for column in columns[states:]:
        scans.append(column[0].new_zeros((batch, steps, *max(column, key=len).shape[1:])))
        for index, rows in enumerate(column):
            if len(rows):
                scans[-1][index, : len(rows)] = rows
    return (*map(tl.stack, columns[:states]), *scans)
