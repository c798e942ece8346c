"""Measures, on samples, the range of each value and the error that half would add at each node."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

import tensorlib as tl
from onnx_frontend._building.fold_constants import evaluate
from onnx_frontend._display.progress import Progress
from onnx_frontend._graph.errors import InputError
from onnx_frontend._graph.ir import Node, Value
from onnx_frontend._half.flat_model import FlatModel
from onnx_frontend._half.limits import (
    LARGE_ERROR,
    LARGEST,
    SAFE_HEADROOM,
    finite_part,
    fits,
    peak_of,
    relative_error,
)
from onnx_frontend._half.tracing import Sample, Tracer
from onnx_frontend._loading.sensitivity import MOVES
from onnx_frontend._loading.wiring import WiredNode
from onnx_frontend._replay.outputs import owned_arrays


def listed_samples(samples: Sample | Iterable[Sample]) -> list[Sample]:
    if isinstance(samples, (str, bytes, np.ndarray)) or not isinstance(samples, Iterable):
        raise InputError(f"samples are a list of feeds, not a {type(samples).__name__}")
    listed = [samples] if isinstance(samples, Mapping) else list(samples)
    if not listed:
        raise InputError("samples are a list of feeds, and this one is empty")
    return listed


@dataclass
class Measurement:
    """Of the finite elements of one value, over all samples."""

    minimum: float = math.inf
    maximum: float = -math.inf
    error: float = 0.0

    @property
    def peak(self) -> float:
        return max(self.maximum, -self.minimum, 0.0)

    @property
    def is_risky(self) -> bool:
        return not fits(self.peak) or self.peak * SAFE_HEADROOM > LARGEST

    def include(self, tensor: tl.Tensor) -> None:
        finite = finite_part(tensor.numpy())
        self.minimum = min(self.minimum, float(finite.min(initial=math.inf)))
        self.maximum = max(self.maximum, float(finite.max(initial=-math.inf)))


def _is_float(item: Any) -> bool:
    return isinstance(item, tl.Tensor) and item.dtype is tl.float32


def _rounded(item: Any) -> Any:
    """What is out of range stays as it is: that is the fault of the node that made it."""
    return item.half().float() if _is_float(item) and fits(peak_of(item.numpy())) else item


def _in_half(node: Node, operands: list[Any], results: list[Any]) -> list[Any]:
    """The node's results if its operands were half. A half kernel computes in float32 and rounds once."""
    has_sequence = any(value.is_sequence for value in (*node.operands, *node.outputs))
    if not node.operator.is_pure or node.subgraphs() or node.leaves() or has_sequence:
        return results
    given = iter(map(_rounded, operands))
    return evaluate(node, [value and next(given) for value in node.inputs])


def measure(tracer: Tracer, samples: Sequence[Sample]) -> tuple[dict[str, Measurement], list[list[Any]]]:
    """Each float32 value that was computed, by name, and the outputs for each sample."""
    found: dict[Value, Measurement] = defaultdict(Measurement)

    def observe(node: Node, operands: list[Any], results: list[Any]) -> None:
        progress.advance()
        if any(map(_is_float, results)):
            only_moves = node.operator.kernel == "copy"
            in_half = results if only_moves else _in_half(node, operands, results)
            for value, wide, narrow in zip(node.outputs, results, in_half, strict=False):
                if _is_float(wide):
                    found[value].include(wide)
                    if not only_moves:
                        error = relative_error(_rounded(narrow).numpy(), wide.numpy())
                        found[value].error = max(found[value].error, error)

    run, outputs = tracer.runner(observe), []
    with Progress("measuring", tracer.step_count * len(samples)) as progress:
        for sample in samples:
            inputs, results = run(sample)
            outputs.append(owned_arrays(results))
            for value, item in inputs.items():
                if _is_float(item):
                    found[value].include(item)
    for value in tracer.named.values():
        if _is_float(value.constant):
            found[value].include(value.constant)
    return {name: found[value] for name, value in tracer.named.items() if value in found}, outputs


def nodes_to_keep_wide(flat: FlatModel, measured: Mapping[str, Measurement]) -> set[WiredNode]:
    """A value stays float32 only if the node that makes it and all that read it do."""
    risky = {name for name, each in measured.items() if each.is_risky and name in flat.producers}
    risky |= {x.name for x in flat.model.graph.input if x.name in measured and measured[x.name].is_risky}
    found = {node for name in risky for node in flat.consumers[name] if node.kind not in ("Shape", "Size")}
    found.update(flat.producers[name] for name in risky & flat.producers.keys())
    # A node that magnifies its operands' rounding, as a softmax of large scores does, needs them unrounded.
    pending = [flat.producers.get(name) for name, each in measured.items() if each.error > LARGE_ERROR]
    followed = set(pending)
    while pending:
        if node := pending.pop():
            sources = {flat.producers[x] for x in node.inputs if x in measured and x in flat.producers}
            found.update([node, *sources])
            moves = {each for each in sources - followed if each.kind in MOVES}
            pending += moves
            followed |= moves
    return found
