"""One model in fp32 and in fp16, side by side."""

from __future__ import annotations

import statistics
from argparse import Namespace
from dataclasses import dataclass
from typing import Any

from onnx import ModelProto, TensorProto

import tensorlib as tl
from onnx_frontend._cli.commands import feeds_for, machine, run_times
from onnx_frontend._cli.demo_model import transformer
from onnx_frontend._display.plan import Plan
from onnx_frontend._display.tables import FixedTable
from onnx_frontend._graph.errors import printable
from onnx_frontend._half.converting import to_half
from onnx_frontend._half.flat_model import FlatModel
from onnx_frontend._half.limits import relative_error
from onnx_frontend._half.value_types import widened
from onnx_frontend._loading.protos import stored_size
from onnx_frontend._session.session import InferenceSession

_SECONDS_EACH = 1.0
_FEW_TOKENS = 2
_SUSPICIOUS_ERROR = 0.05


def _is_half(model: ModelProto) -> bool:
    """Whether an input is, or the largest weight."""
    floats = [x for x in model.graph.initializer if x.data_type in (TensorProto.FLOAT, TensorProto.FLOAT16)]
    types = [each.type.tensor_type.elem_type for each in model.graph.input]
    if floats:
        types.append(max(floats, key=stored_size).data_type)
    return TensorProto.FLOAT16 in types


def _weight_bytes(session: InferenceSession) -> int:
    held = {}
    for graph in session._model.graph.walk():
        for weight in (value.constant for node in graph.nodes for value in node.operands):
            address = weight.data_ptr() if isinstance(weight, tl.Tensor) else id(weight)
            held[address] = getattr(weight, "nbytes", 0)
    return sum(held.values())


@dataclass
class _Result:
    first_output: list[Any]
    seconds: float
    seconds_on_few_tokens: float | None
    weight_bytes: int
    plan: Plan

    def row(self, label: str, error: str) -> list[str]:
        time, size = f"{self.seconds * 1e3:.2f} ms", f"{self.weight_bytes / 1e6:.1f} MB"
        return [label, time, size, error, str(len(self.plan.steps)), str(self.plan.inserted_casts)]


def _measured(session: InferenceSession, feeds: dict[str, Any], is_built_in: bool) -> _Result:
    seconds = statistics.median(run_times(session, feeds, None, _SECONDS_EACH))
    short_seconds = None
    if is_built_in:
        short = {name: ids[:, :_FEW_TOKENS] for name, ids in feeds.items()}
        short_seconds = statistics.median(run_times(session, short, None, _SECONDS_EACH / 2))
    first_output = session.run(None, feeds)[:1]
    return _Result(first_output, seconds, short_seconds, _weight_bytes(session), session.explain())


def _comparison(wide: _Result, half: _Result) -> FixedTable:
    error = relative_error(half.first_output, wide.first_output)
    speed, share = wide.seconds / half.seconds, (half.weight_bytes or 1) / (wide.weight_bytes or 1)
    summary = [f"fp16 runs at {speed:.2f} times the speed, in {share:.0%} of the memory"]
    if wide.seconds_on_few_tokens and half.seconds_on_few_tokens:
        gain = wide.seconds_on_few_tokens / half.seconds_on_few_tokens
        summary.append(f"On {_FEW_TOKENS} tokens, which memory bounds: at {gain:.2f} times the speed")
    if error > _SUSPICIOUS_ERROR:
        summary.append("The error is large: `tensorlib diagnose` finds where it comes from.")
    headings = ["", "time", "weights in memory", "relative error", "steps", "inserted Casts"]
    return FixedTable(headings, [wide.row("fp32", "reference"), half.row("fp16", f"{error:.1e}")], summary)


def demo(options: Namespace) -> None:
    """Run a model in fp32 and in fp16, and compare time, memory and error."""
    model = FlatModel(options.model).whole() if options.model else transformer()
    if _is_half(model):
        twins, origin = (widened(model), model), "the fp32 twin is the same model, widened"
    else:
        twins, origin = (model, to_half(model)), "the fp16 twin is made by to_half"
    title = printable(options.model) if options.model else "A seeded 6-layer transformer"
    print(f"{title}: {len(model.graph.node)} nodes; {origin} ({machine()})", flush=True)
    results, feeds = [], None
    for twin in twins:
        session = InferenceSession(twin)
        feeds = feeds_for(session, options) if feeds is None else feeds
        results.append(_measured(session, feeds, is_built_in=not options.model))
    print(_comparison(*results))
