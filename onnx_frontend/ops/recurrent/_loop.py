"""The loop over time and directions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Literal

import tensorlib as tl
from onnx_frontend._graph.ir import Node
from onnx_frontend._graph.operator import InferredShape
from onnx_frontend.ops.indexing import reverse_sequence
from tensorlib import Tensor

Direction = Literal["forward", "reverse", "bidirectional"]
State = tuple[Tensor, ...]  # the hidden state first; each is [1, batch, hidden]
# (direction, one step's projected input, the state, the new hidden state's dtype) -> the new state
Cell = Callable[[int, Tensor, State, tl.dtype], State]
# (direction, every step's projected input, the state, whether in reverse, the dtype) -> as `_run_full`.
# It knows the lengths.
Scan = Callable[[int, Tensor, State, bool, tl.dtype], State]


def direction_count(direction: str) -> int:
    return 2 if direction == "bidirectional" else 1


def recurrent_shapes(node: Node) -> list[InferredShape]:
    """Y and the final states, for a node whose first input is X."""
    shape = node[0].shape if node[0].rank == 3 else None
    first, second = shape[:2] if shape else (None, None)
    directions, hidden = direction_count(node.get("direction")), node.get("hidden_size")
    if node.get("layout"):
        return [(first, second, directions, hidden), *[(first, directions, hidden)] * 2]
    return [(first, directions, second, hidden), *[(directions, second, hidden)] * 2]


def _ragged_lengths(lengths: Tensor | None, steps: int, batch: int) -> Tensor | None:
    """None if every sequence is of full length."""
    if lengths is None:
        return None
    listed = lengths.tolist() if lengths.shape == (batch,) else None
    if listed is None or not all(0 <= length <= steps for length in listed):
        raise ValueError(f"sequence_lens must be {batch} lengths from 0 to {steps}")
    return None if all(length == steps for length in listed) else lengths


def _run_full(
    cell: Cell, index: int, projected: Tensor, state: State, is_reverse: bool, dtype: tl.dtype
) -> State:
    """All hidden states as [steps, batch, hidden], and then the last state."""
    steps = projected.shape[0]
    if steps == 1:
        hidden, *others = cell(index, projected, state, dtype)
        return hidden, hidden, *[each.to(dtype) for each in others]
    outputs = tl.empty((steps, *state[0].shape[1:]), dtype=dtype)
    for step in reversed(range(steps)) if is_reverse else range(steps):
        state = cell(index, projected.narrow(0, step, 1), state, projected.dtype)
        outputs.narrow(0, step, 1).copy_(state[0])
    return outputs, *[each.to(dtype) for each in state]


def _run_ragged(
    cell: Cell,
    index: int,
    projected: Tensor,
    state: State,
    is_reverse: bool,
    lengths: Tensor,
    outputs: Tensor,
) -> State:
    """The same for sequences that end early. `outputs` comes in as zeros.

    As in ONNX Runtime, all sequences start together in either direction, a finished one goes on from zeros,
    and an empty one ends in zeros. The first two matter to a cell that quantizes the whole batch's state.
    """
    if is_reverse:
        projected = reverse_sequence(projected, lengths)
    finals = [tl.zeros_like(each, dtype=projected.dtype) for each in state]
    for step in range(len(projected)):
        is_active = (lengths > step).unsqueeze(1)
        new = cell(index, projected.narrow(0, step, 1), state, projected.dtype)
        state = tuple(tl.where(is_active, each, 0) for each in new)
        finals = [tl.where(is_active, now, before) for now, before in zip(new, finals, strict=True)]
        outputs.narrow(0, step, 1).copy_(state[0])
    if is_reverse:
        outputs = reverse_sequence(outputs, lengths)
    return outputs, *[each.to(outputs.dtype) for each in finals]


def recur(
    cell: Cell,
    project: Callable[[int, Tensor], Tensor],
    x: Tensor,
    initial: Sequence[Tensor | None],
    lengths: Tensor | None,
    hidden: int,
    direction: str,
    layout: int,
    scan: Scan | None = None,
) -> State:
    """Y and the final states. `project(direction, x)` gives the input's share of the gates for all steps.

    `scan` is a quicker way than `cell`.
    """
    if x.ndim != 3:
        raise ValueError(f"its input must have three dimensions, not a shape of {list(x.shape)}")
    if layout:
        initial = [each if each is None else each.transpose(0, 1) for each in initial]
        y, *finals = recur(cell, project, x.transpose(0, 1), initial, lengths, hidden, direction, 0, scan)
        return y.permute(2, 0, 1, 3), *[each.transpose(0, 1) for each in finals]
    steps, batch, _ = x.shape
    dtype = x.dtype
    shape = (direction_count(direction), batch, hidden)
    state = tuple([tl.zeros(shape, dtype=dtype) if each is None else each for each in initial])
    for each in state:
        if each.shape != shape:
            raise ValueError(f"an initial state must be {list(shape)}, not {list(each.shape)}")
    lengths = None if scan else _ragged_lengths(lengths, steps, batch)

    def run(index: int, start: State) -> State:
        is_reverse = index == 1 or direction == "reverse"
        if scan:
            return scan(index, project(index, x), start, is_reverse, dtype)
        if lengths is None:
            return _run_full(cell, index, project(index, x), start, is_reverse, dtype)
        projected = project(index, x.narrow(0, 0, int(lengths.max())))
        outputs = tl.zeros((steps, batch, hidden), dtype=dtype)
        return _run_ragged(cell, index, projected, start, is_reverse, lengths, outputs)

    if shape[0] == 1:
        y, *finals = run(0, state)
        return y.unsqueeze(1), *finals
    both = [run(index, tuple(each.narrow(0, index, 1) for each in state)) for index in range(2)]
    outputs, *pairs = zip(*both, strict=True)
    return tl.stack(outputs, 1), *[tl.cat(pair) for pair in pairs]
