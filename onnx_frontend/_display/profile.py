"""Where a run's time goes, and how near each step comes to the machine's limits."""

from __future__ import annotations

import math
import statistics
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from time import perf_counter
from typing import Any

import tensorlib as tl
from onnx_frontend._display.plan import Step, node_summary, step_of
from onnx_frontend._display.tables import Contents, FixedTable, Table
from onnx_frontend._graph.ir import Graph, Node
from onnx_frontend._replay.replay import Replay

_READS_WHAT_IT_WRITES = ("Gather", "GatherElements", "GatherND", "Slice")


@dataclass(frozen=True)
class StepProfile:
    """One step's share of a run. In a loop's body, that is the sum over its `calls`.

    `shape` is that of its first result. `flops` counts two for each multiply-add of a product, a convolution,
    attention or a recurrent layer, and nothing else. `nbytes` counts each operand and result, and is 0
    for a view.
    """

    step: Step
    shape: tuple[int, ...]
    calls: int
    seconds: float
    flops: int
    nbytes: int


def _flops(node: Node, operands: list[Any], results: list[Any]) -> int:
    if not results or not isinstance(results[0], tl.Tensor) or len(operands) < 2:
        return 0
    size = results[0].numel()
    match node.kind:
        case "Linear" | "ScaledLinear" | "QuantizedLinear" | "MatMul" | "IntegerMatMul":
            return 2 * size * operands[0].shape[-1]
        case "ScaledAttention":
            query, key, value = operands[:3]
            return 2 * math.prod(results[0].shape[:-1]) * key.shape[-2] * (query.shape[-1] + value.shape[-1])
        case "Conv":
            return 2 * size * math.prod(operands[1].shape[1:])
        case "ConvTranspose":
            return 2 * operands[0].numel() * math.prod(operands[1].shape[1:])
        case "LSTM" | "GRU" | "RNN":
            return 2 * math.prod(operands[0].shape[:2]) * sum(map(_weight_count, operands[1:3]))
    return 0


def _weight_count(weight: Any) -> int:
    if isinstance(weight, (list, tuple)):
        return sum(map(_weight_count, weight))
    return math.prod(getattr(weight, "shape", (0,)))


def _size(item: Any) -> int:
    return sum(map(_size, item)) if isinstance(item, (list, tuple)) else getattr(item, "nbytes", 0)


def _traffic(node: Node, operands: list[Any], results: list[Any]) -> int:
    if operands and isinstance(operands[0], tl.Tensor) and isinstance(results[0], tl.Tensor):
        source = operands[0]
        span = 1 + sum((size - 1) * step for size, step in zip(source.shape, source.stride(), strict=True))
        if 0 <= results[0].data_ptr() - source.data_ptr() < span * source.element_size():
            return 0
    if node.kind in _READS_WHAT_IT_WRITES:
        return 2 * _size(results)
    return 0 if node.subgraphs() else _size(operands) + _size(results)


class _Stopwatch:
    """An observer whose own work falls between one step's stop and the next one's start."""

    def __init__(self) -> None:
        self.seconds: dict[Node, float] = defaultdict(float)
        self.work: dict[Node, tuple[tuple[int, ...], int, int, int]] = {}
        self.is_counting = True
        self.started = 0.0

    def __call__(self, node: Node, operands: list[Any], results: list[Any]) -> None:
        elapsed = perf_counter() - self.started
        self.seconds[node] += elapsed
        if self.is_counting:
            _, calls, flops, nbytes = self.work.get(node, ((), 0, 0, 0))
            self.work[node] = (
                tuple(getattr(results[0], "shape", ())),
                calls + 1,
                flops + _flops(node, operands, results),
                nbytes + _traffic(node, operands, results),
            )
        self.started = perf_counter()


def profile_graph(graph: Graph, inputs: Sequence[Any], runs: int) -> Profile:
    if runs < 1:
        raise ValueError(f"runs must be at least 1, not {runs}")
    watch = _Stopwatch()
    replay = Replay(graph, watch)
    replay(inputs)  # counts the work, and warms the caches of plans and buffers
    watch.is_counting = False
    laps = []
    for _ in range(runs):
        watch.seconds = defaultdict(float)
        watch.started = perf_counter()
        replay(inputs)
        laps.append(watch.seconds)
    steps = []
    for node in replay.steps:
        shape, calls, flops, nbytes = watch.work.get(node, ((), 0, 0, 0))
        seconds = statistics.median(lap[node] for lap in laps)
        steps.append(StepProfile(step_of(node), shape, calls, seconds, flops, nbytes))
    return Profile(tuple(steps), runs)


def _figures(steps: Sequence[StepProfile], total: float) -> list[str]:
    seconds = sum(each.seconds for each in steps)
    amounts = sum(each.flops for each in steps), sum(each.nbytes for each in steps)
    rates = [f"{amount / seconds / 1e9:.1f}" if amount and seconds else "" for amount in amounts]
    return [f"{seconds * 1e3:.3f}", f"{seconds / (total or 1):.1%}", *rates]


_FIGURES = ["ms", "share", "GFLOP/s", "GB/s"]


@dataclass(frozen=True, repr=False)
class Profile(Table):
    """The time of each step of a run. It prints as a table of steps, followed by one of operators."""

    steps: tuple[StepProfile, ...]
    runs: int

    @property
    def seconds(self) -> float:
        """The sum over all steps."""
        return sum(each.seconds for each in self.steps)

    def by_operator(self) -> Table:
        """The summary alone, slowest operator first."""
        groups, total = defaultdict(list), self.seconds
        for each in self.steps:
            groups[each.step.op].append(each)
        ranked = sorted(groups.items(), key=lambda item: -sum(each.seconds for each in item[1]))
        rows = [[op, str(sum(each.calls for each in steps)), *_figures(steps, total)] for op, steps in ranked]
        summary = f"{total * 1e3:.3f} ms in {len(self.steps)} steps; each is the median of {self.runs} runs"
        return FixedTable(["op", "calls", *_FIGURES], rows, [summary])

    def _table(self) -> Contents:
        total = self.seconds
        rows = [
            [
                str(number),
                each.step.op,
                str(list(each.shape)),
                *_figures([each], total),
                node_summary(each.step),
            ]
            for number, each in enumerate(self.steps)
        ]
        return ["step", "op", "result", *_FIGURES, "nodes"], rows, []

    def __repr__(self) -> str:
        return f"{super().__repr__()}\n\n{self.by_operator()!r}"

    def _repr_html_(self) -> str:
        return super()._repr_html_() + self.by_operator()._repr_html_()
