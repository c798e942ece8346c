"""Reading the subgraphs of If, Loop, Scan and SequenceMap. Each becomes a nested function of the replay."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import tensorlib as tl
from onnx_frontend._building.builder import Builder, Subgraph
from onnx_frontend._building.infer_dtypes import mended
from onnx_frontend._graph.dims import Dim, is_static
from onnx_frontend._graph.ir import Graph, Value
from onnx_frontend.ops._rules import wrap_axis
from tensorlib import Tensor

Body = Callable[..., list[Any]]
# For a scan output after no iterations: its dtype, and the shape of one element.
Element = tuple[tl.dtype, tuple[int, ...]]


def fresh(like: Value, shape: Sequence[Dim | None] | None = None) -> Value:
    """A new value of the same type."""
    value = Value("", like.dtype, None, like.is_sequence)
    value.set_shape(shape)
    return value


def read_subgraph(builder: Builder, subgraph: Subgraph, inputs: list[Value]) -> Builder:
    inner = builder.child(inputs)
    inner.graph.outputs = subgraph.read(inner, inputs)
    return inner


def conform(inner: Builder, index: int, wanted: Value) -> None:
    """Make a subgraph's output of the type that it has to be."""
    value = inner.graph.outputs[index]
    are_floats = value.dtype.is_floating_point and wanted.dtype.is_floating_point
    if value.is_mendable and are_floats and value.dtype is not wanted.dtype:
        value = inner.graph.outputs[index] = mended(inner, value, wanted.dtype, "a subgraph's output")
    if (value.dtype, value.is_sequence) != (wanted.dtype, wanted.is_sequence):
        raise ValueError(f"a subgraph gives {value} where {wanted} is needed")


def common_shape(first: Value, second: Value) -> list[int | None] | None:
    """Only fixed sizes count, since a symbol may belong to a subgraph."""
    if first.shape is None or second.shape is None or first.rank != second.rank:
        return None
    return [
        a if a == b and isinstance(a, int) else None for a, b in zip(first.shape, second.shape, strict=True)
    ]


def read_loop_body(
    builder: Builder,
    body: Subgraph,
    before: list[Value],
    state: Sequence[Value],
    after: list[Value],
    skipped: int,
) -> tuple[Graph, list[Value]]:
    """The body, and the final state's values. `skipped` outputs come before the state."""
    # Guess that fixed sizes last, then only ranks, then nothing. Nested loops do not guess: it multiplies.
    shapes = [None if builder.depth > 1 else common_shape(value, value) for value in state]
    for attempt in itertools.count():
        carried = [fresh(value, shape) for value, shape in zip(state, shapes, strict=True)]
        mended_before = len(builder.mended)
        inner = read_subgraph(builder, body, [*before, *carried, *after])
        if len(inner.graph.outputs) < skipped + len(state):
            raise ValueError(f"its body gives {len(inner.graph.outputs)} outputs for {len(state)} states")
        lasting = list(map(common_shape, carried, inner.graph.outputs[skipped:]))
        if lasting == shapes:
            break
        del builder.mended[mended_before:]
        shapes = lasting if attempt == 0 else [None] * len(state)
    for index, value in enumerate(state, skipped):
        conform(inner, index, value)
    return inner.graph, [fresh(value, shape) for value, shape in zip(state, shapes, strict=True)]


def scan_outputs(
    body: Subgraph, graph: Graph, first: int, axes: Sequence[int]
) -> tuple[list[Value], tuple[Element, ...]]:
    values, elements = [], []
    for value, declared, axis in zip(graph.outputs[first:], body.declared_outputs[first:], axes, strict=True):
        if value.is_sequence:
            raise ValueError("a scan output cannot be a sequence")
        shape = common_shape(value, value)
        known: Any = value.shape if is_static(value.shape) else declared.shape or shape or ()
        elements.append((value.dtype, tuple(size if isinstance(size, int) else 0 for size in known)))
        if shape is not None:
            shape = [size if is_static(value.shape) else None for size in shape]
            shape.insert(wrap_axis(axis, len(shape) + 1), None)
        values.append(fresh(value, shape))
    return values, tuple(elements)


def stacked(rows: list[list[Any]], elements: Sequence[Element]) -> list[Tensor]:
    if not rows:
        return [tl.empty((0, *shape), dtype=dtype) for dtype, shape in elements]
    return [tl.stack(column) for column in zip(*rows, strict=True)]
