"""One model in fp32 and in fp16, side by side."""

from __future__ import annotations

import statistics
from argparse import Namespace

from onnx import ModelProto, TensorProto

from onnx_frontend._cli.commands import Rows, feeds_for, machine, run_times
from onnx_frontend._cli.demo_model import transformer
from onnx_frontend._errors import printable
from onnx_frontend._half.converting import to_half
from onnx_frontend._half.flat_model import FlatModel
from onnx_frontend._half.limits import relative_error
from onnx_frontend._half.value_types import widened
from onnx_frontend._session import InferenceSession

_SECONDS_EACH = 1.0
_FEW_TOKENS = 2
_SUSPICIOUS_ERROR = 0.05


def _twins(model: ModelProto) -> tuple[ModelProto, ModelProto, str]:
    largest = max(
        (
            each
            for each in model.graph.initializer
            if each.data_type in (TensorProto.FLOAT, TensorProto.FLOAT16)
        ),
        key=lambda each: each.ByteSize(),
        default=None,
    )
    inputs = [each.type.tensor_type.elem_type for each in model.graph.input]
    if TensorProto.FLOAT16 in (*inputs, largest and largest.data_type):
        return widened(model), model, "the fp32 twin is the same model, widened"
    return model, to_half(model), "the fp16 twin is made by to_half"


def _weight_bytes(session: InferenceSession) -> int:
    values = [
        value for graph in session._model.graph.walk() for node in graph.nodes for value in node.operands
    ]
    held = {
        each.data_ptr() if hasattr(each, "data_ptr") else id(each): getattr(each, "nbytes", 0)
        for value in values
        if (each := value.constant) is not None
    }
    return sum(held.values())


def demo(options: Namespace) -> None:
    """Run a model in fp32 and in fp16, and compare time, memory and error."""
    model = FlatModel(options.model).model if options.model else transformer()
    *twins, origin = _twins(model)
    title = printable(options.model) if options.model else "A seeded 6-layer transformer"
    print(f"{title}: {len(model.graph.node)} nodes; {origin} ({machine()})", flush=True)
    rows, figures, feeds, expected = [], [], None, None
    short_times = []
    for label, twin in zip(("fp32", "fp16"), twins, strict=True):
        session = InferenceSession(twin)
        feeds = feeds_for(session, options) if feeds is None else feeds
        first = session.run(None, feeds)[:1]
        expected = expected or first
        seconds = statistics.median(run_times(session, feeds, None, _SECONDS_EACH))
        if not options.model:
            short = {name: ids[:, :_FEW_TOKENS] for name, ids in feeds.items()}
            short_times.append(statistics.median(run_times(session, short, None, _SECONDS_EACH / 2)))
        plan, size, error = session.explain(), _weight_bytes(session), relative_error(first, expected)
        figures.append((seconds, size or 1))
        shown = "reference" if first is expected else f"{error:.1e}"
        rows.append(
            [
                label,
                f"{seconds * 1e3:.2f} ms",
                f"{size / 1e6:.1f} MB",
                shown,
                str(len(plan.steps)),
                str(plan.inserted_casts),
            ]
        )
    (wide_time, wide_size), (half_time, half_size) = figures
    speed, share = wide_time / half_time, half_size / wide_size
    summary = f"fp16 runs at {speed:.2f} times the speed, in {share:.0%} of the memory"
    if short_times:
        gain = short_times[0] / short_times[1]
        summary += f"\nOn {_FEW_TOKENS} tokens, which memory bounds: at {gain:.2f} times the speed"
    if error > _SUSPICIOUS_ERROR:
        summary += "\nThe error is large: `tensorlib diagnose` finds where it comes from."
    print(Rows(["", "time", "weights in memory", "relative error", "steps", "inserted Casts"], rows, summary))
