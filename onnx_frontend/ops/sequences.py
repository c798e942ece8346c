"""Sequences, which are lists that are never changed, and optionals, which are None when empty."""

from __future__ import annotations

from typing import Any

import tensorlib as tl
from onnx_frontend._building.builder import Builder, Subgraph
from onnx_frontend._graph.element_types import ELEMENT_TYPES
from onnx_frontend._graph.interface import Declaration
from onnx_frontend._graph.ir import Node, Value
from onnx_frontend._graph.operator import INTERNAL, Int, expansion, newest, op
from onnx_frontend.ops._rules import dtype_named_by, wrap_axis
from onnx_frontend.ops._subgraphs import Body, fresh, read_subgraph
from tensorlib import Tensor


def _place(sequence: list[Tensor], position: int, past_end: int = 0) -> int:
    if not -len(sequence) <= position < len(sequence) + past_end:
        raise IndexError(f"position {position} is out of range for a sequence of {len(sequence)}")
    return position + len(sequence) if position < 0 else position


@op("SequenceEmpty", since=11, dtypes=dtype_named_by("dtype"))
def sequence_empty(*, dtype: int = ELEMENT_TYPES[tl.float32]) -> list[Tensor]:
    return []


@op("SequenceConstruct", since=11)
def sequence_construct(*inputs: Tensor) -> list[Tensor]:
    return list(inputs)


def _check_element(node: Node) -> None:
    if node[0].dtype is not node[1].dtype:
        raise ValueError(f"a sequence of {node[0].dtype.name} cannot hold {node[1]}")


@op("SequenceInsert", since=11, check=_check_element)
def sequence_insert(sequence: list[Tensor], tensor: Tensor, position: Int | None = None) -> list[Tensor]:
    place = len(sequence) if position is None else _place(sequence, position, past_end=1)
    return [*sequence[:place], tensor, *sequence[place:]]


@op("SequenceErase", since=11)
def sequence_erase(sequence: list[Tensor], position: Int = -1) -> list[Tensor]:
    place = _place(sequence, position)
    return sequence[:place] + sequence[place + 1 :]


@op("SequenceAt", since=11)
def sequence_at(sequence: list[Tensor], position: Int) -> Tensor:
    return sequence[_place(sequence, position)]


@op("SequenceLength", since=11, shape=lambda node: ())
def sequence_length(sequence: list[Tensor]) -> Tensor:
    return tl.tensor(len(sequence))


@op("ConcatFromSequence", since=11)
def concat_from_sequence(sequence: list[Tensor], *, axis: int, new_axis: int = 0) -> Tensor:
    if not sequence:
        raise ValueError("the sequence is empty")
    return (tl.stack if new_axis else tl.cat)(sequence, axis)


@op("SplitToSequence", since=11)
def split_to_sequence(
    input: Tensor, split: Tensor | None = None, *, axis: int = 0, keepdims: int = 1
) -> list[Tensor]:
    axis = wrap_axis(axis, input.ndim)
    if split is None and not keepdims:
        return list(input.unbind(axis))
    sizes = 1 if split is None else split.tolist()
    if isinstance(sizes, int) and sizes < 1:
        raise ValueError(f"the parts cannot be of size {sizes}")
    return list(input.split(sizes, axis)) if isinstance(sizes, list) or input.shape[axis] else []


@expansion("SequenceMap", since=17)
def expand_sequence_map(builder: Builder, *inputs: Value, body: Subgraph) -> list[Value]:
    graph = read_subgraph(builder, body, [Value("", value.dtype) for value in inputs]).graph
    if any(value.is_sequence for value in graph.outputs):
        raise ValueError("its body must give tensors, not sequences")
    node = Node(newest("SequenceMap"), inputs, {"body": graph, "count": len(graph.outputs)})
    return builder.append(node, *(Value("", value.dtype, None, True) for value in graph.outputs))


@op("SequenceMap", domain=INTERNAL)
def run_sequence_map(*inputs: Any, body: Body, count: int) -> tuple[list[Tensor], ...]:
    lengths = {len(each) for each in inputs if isinstance(each, list)}
    if len(lengths) > 1:
        raise ValueError(f"its sequences differ in length: {sorted(lengths)}")
    rows = [
        body(*(each[i] if isinstance(each, list) else each for each in inputs)) for i in range(len(inputs[0]))
    ]
    return tuple([row[column] for row in rows] for column in range(count))


@expansion("Optional", since=15)
def optional(builder: Builder, input: Value | None = None, *, type: Declaration | None = None) -> list[Value]:
    if input is not None:
        return [input]
    if type is None or type.dtype is None:
        raise ValueError("it needs an input or a type")
    return builder.append(Node(newest("EmptyOptional"), []), Value("", type.dtype, None, type.is_sequence))


@op("EmptyOptional", domain=INTERNAL)
def empty_optional() -> None:
    return None


@op("OptionalHasElement", since=15, kernel="copy", shape=lambda node: ())
def optional_has_element(input: Any = None) -> Tensor:
    return tl.tensor(input is not None)


@expansion("OptionalGetElement", since=15)
def expand_optional_get_element(builder: Builder, input: Value) -> list[Value]:
    return builder.append(Node(newest("OptionalGetElement"), [input]), fresh(input, input.shape))


@op("OptionalGetElement", domain=INTERNAL, kernel="copy")
def optional_get_element(input: Any) -> Any:
    if input is None:
        raise ValueError("the optional is empty")
    return input
