"""The commands. Each docstring is its line in `--help`."""

from __future__ import annotations

import statistics
import sys
import textwrap
import time
import warnings
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

import onnx_frontend
import tensorlib as tl
from onnx_frontend._cli.feed_files import files_of, flattened, read_feeds, split_argument, write_arrays
from onnx_frontend._cli.generated_feeds import generate_feeds
from onnx_frontend._display.tables import FixedTable
from onnx_frontend._graph.errors import InputError, printable
from onnx_frontend._graph.interface import Declaration, declaration_of, inputs_to_feed
from onnx_frontend._half.converting import ToleranceWarning
from onnx_frontend._half.limits import finite_part
from onnx_frontend._half.plotting import new_axes
from onnx_frontend._loading.held_weights import HeldWeights
from onnx_frontend._loading.output_files import check_destination, whole_file
from onnx_frontend._session.session import InferenceSession

_BENCH_SECONDS, _MIN_RUNS, _MAX_RUNS = 2.0, 3, 1000


def _session(options: Namespace) -> InferenceSession:
    return InferenceSession(
        options.model, fp32_ops=options.fp32_ops, weights=options.weights, products=options.products
    )


def _generated(inputs: Sequence[Declaration], options: Namespace) -> dict[str, Any]:
    feeds = generate_feeds(inputs, dict(options.dim), dict(options.shape))
    listed = ", ".join(f"{name} {list(np.shape(array))}" for name, array in feeds.items())
    print(f"generated feeds: {printable(listed, 300)}", file=sys.stderr)
    return feeds


def _refuse_sizes(options: Namespace, flag: str) -> None:
    if options.dim or options.shape:
        raise InputError(f"--dim and --shape are for generated feeds, and cannot go with {flag}")


def feeds_for(session: InferenceSession, options: Namespace) -> dict[str, Any]:
    inputs = session._model.inputs
    if not options.feeds:
        return _generated(inputs, options)
    _refuse_sizes(options, "--feeds")
    return read_feeds(list(map(split_argument, options.feeds)), [each.name for each in inputs])


def _declared_inputs(path: Path) -> list[Declaration]:
    return [declaration_of(each.name, each.type) for each in inputs_to_feed(HeldWeights(path).model.graph)]


def _samples(options: Namespace) -> list[dict[str, Any]]:
    names = [each.name for each in _declared_inputs(options.model)] if options.samples else []
    return [read_feeds([("", path)], names) for path in options.samples]


def _input_files(options: Namespace) -> list[Path]:
    return [options.model, *(file for each in options.samples for file in files_of(each))]


def run_times(
    session: InferenceSession, feeds: dict[str, Any], runs: int | None, budget: float
) -> list[float]:
    """Seconds for each run, after one to warm up."""
    session.run(None, feeds)
    times: list[float] = []
    while len(times) < (runs or _MIN_RUNS) or (not runs and sum(times) < budget and len(times) < _MAX_RUNS):
        start = time.perf_counter()
        session.run(None, feeds)
        times.append(time.perf_counter() - start)
    return times


def machine() -> str:
    threads = tl.get_num_threads()
    return f"{tl.cpu_target()}, {threads} thread{'s' * (threads != 1)}"


def _described(name: str, array: Any) -> list[str]:
    if array.dtype.kind == "U":
        return [name, "string", str(list(array.shape)), "", "", "", ""]
    finite = finite_part(array.astype(np.float64))
    figures = [f"{each(finite):.6g}" if finite.size else "" for each in (np.min, np.mean, np.max)]
    return [name, array.dtype.name, str(list(array.shape)), *figures, str(array.size - finite.size)]


def run(options: Namespace) -> None:
    """Run a model once, and summarize or save its outputs."""
    session = _session(options)
    if options.output:
        feeds = [file for each in options.feeds for file in files_of(split_argument(each)[1])]
        check_destination(options.output, [options.model, *session._model.data_files, *feeds])
        if options.output.suffix.lower() != ".npz":
            raise ValueError(f"outputs are saved as .npz, not as {printable(options.output)}")
    results = session.run(None, feeds_for(session, options))
    arrays = flattened(dict(zip((each.name for each in session.get_outputs()), results, strict=True)))
    if options.output:
        write_arrays(options.output, arrays)
    rows = [_described(name, array) for name, array in arrays.items()]
    headings = ["output", "dtype", "shape", "min", "mean", "max", "inf or NaN"]
    print(FixedTable(headings, rows, [f"saved to {options.output}"] if options.output else []))


def explain(options: Namespace) -> None:
    """List a model's steps, and the reason for each inserted Cast."""
    session = _session(options)
    print(session.source().rstrip() if options.source else session.explain())


def bench(options: Namespace) -> None:
    """Time a model."""
    start = time.perf_counter()
    session = _session(options)
    loading, feeds = time.perf_counter() - start, feeds_for(session, options)
    times = run_times(session, feeds, options.runs, _BENCH_SECONDS)
    if options.profile:
        print(session.profile(feeds, options.runs or min(len(times), 15)), end="\n\n")
    print(
        f"median {statistics.median(times) * 1e3:.3f} ms, fastest {min(times) * 1e3:.3f} ms, slowest "
        f"{max(times) * 1e3:.3f} ms over {len(times)} runs; loaded in {loading:.2f} s ({machine()})"
    )


def info(options: Namespace) -> None:
    """Show the CPU target, the threads, and which operations have fp16 kernels."""
    print(f"tensorlib {tl.__version__}")
    print(f"CPU target: {tl.cpu_target()} (available: {', '.join(tl.cpu_targets())})")
    print(f"threads: {tl.get_num_threads()}")
    for title, has_half in (("with fp16 kernels", True), ("computed on a float32 copy", False)):
        names = [name for name, dtypes in tl.kernel_table().items() if (tl.float16 in dtypes) == has_half]
        print(f"\n{len(names)} operations {title}:")
        print(textwrap.fill(", ".join(names), 100, initial_indent="  ", subsequent_indent="  "))


def diagnose(options: Namespace) -> None:
    """Find the nodes at which half precision breaks a model."""
    if options.samples:
        _refuse_sizes(options, "--samples")
    if options.plot:
        check_destination(options.plot, _input_files(options))
        axes = new_axes(is_shown=False)
        if options.plot.suffix[1:].lower() not in axes.figure.canvas.get_supported_filetypes():
            raise ValueError(f"a plot is saved as .png, .svg or .pdf, not as {printable(options.plot)}")
    samples = _samples(options) or [_generated(_declared_inputs(options.model), options)]
    diagnosis = onnx_frontend.diagnose(options.model, samples, tolerance=options.tolerance)
    print(diagnosis.table() if options.all else diagnosis)
    if options.plot:
        with whole_file(options.plot) as file:
            diagnosis.plot(axes).figure.savefig(file, format=options.plot.suffix[1:].lower(), dpi=150)


def convert(options: Namespace) -> None:
    """Convert a float32 model to half."""
    check_destination(options.output, _input_files(options))
    warnings.simplefilter("error", ToleranceWarning)
    try:
        report = onnx_frontend.convert(
            options.model, options.output, _samples(options) or None, not options.half_io,
            fp32_ops=options.fp32_ops, external_data=options.external_data, tolerance=options.tolerance,
        )  # fmt: skip
    except ToleranceWarning as warning:
        raise ValueError(f"{warning}. Nothing was written; --tolerance accepts more") from None
    print(report)
