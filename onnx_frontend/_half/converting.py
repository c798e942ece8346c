"""Converts a float32 model to a half one that any engine can run."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from onnx import ModelProto

from onnx_frontend._display.tables import Contents, Table
from onnx_frontend._half.flat_model import FlatModel
from onnx_frontend._half.limits import LARGEST
from onnx_frontend._half.measuring import (
    describe_errors,
    listed_samples,
    measure,
    nodes_to_keep_wide,
    output_errors,
)
from onnx_frontend._half.precision import Precision, Reason
from onnx_frontend._half.rewriting import rewritten
from onnx_frontend._half.tracing import Sample, Tracer
from onnx_frontend._half.value_types import tensor_types
from onnx_frontend._loading.files import ModelSource
from onnx_frontend._loading.output_files import check_destination, save_model, tensor_bytes
from onnx_frontend._loading.registry import Registry


@dataclass(frozen=True, repr=False)
class Conversion(Table):
    """What a conversion did. It prints as a table of the constants that did not fit, and a summary.

    `bytes_before` and `bytes_after` are of the files where there are files, and otherwise of the tensors.
    `output_errors` has each output's worst relative L2 error over the samples, and is empty without samples.
    `unfit_constants` has the largest magnitude of each constant that half cannot hold, and `float32_nodes`
    says why each node that makes a float32 value still does.
    """

    bytes_before: int
    bytes_after: int
    output_errors: dict[str, float]
    unfit_constants: dict[str, float]
    float32_nodes: dict[str, str]

    def _table(self) -> Contents:
        rows = [
            [name, f"{peak:.3g}", "too large" if peak > LARGEST else "too small"]
            for name, peak in self.unfit_constants.items()
        ]
        reasons = ", ".join(
            f"{text} ({count})" for text, count in Counter(self.float32_nodes.values()).most_common()
        )
        share = self.bytes_after / (self.bytes_before or 1)
        summary = [
            f"size: {self.bytes_before / 1e6:.1f} MB to {self.bytes_after / 1e6:.1f} MB ({share:.0%})",
            f"relative error: {describe_errors(self.output_errors)}",
            f"nodes kept in float32: {reasons or 'none'}",
        ]
        headings = (
            ["constant kept in float32", "magnitude", "for half"] if rows else ["every constant fits in half"]
        )
        return headings, rows, summary


def _converted(
    flat: FlatModel, samples: Iterable[Sample] | None, keep_io_types: bool, fp32_ops: Iterable[str],
    registry: Registry | None, is_compared: bool,
) -> tuple[ModelProto, Conversion]:  # fmt: skip
    listed = [] if samples is None else listed_samples(samples)
    precision = Precision(flat, tensor_types(flat, registry), fp32_ops)
    if listed:
        measured, expected = measure(Tracer(flat.model, registry), listed)
        precision.keep(nodes_to_keep_wide(flat, measured), Reason.SAMPLES)
        for declared in () if keep_io_types else (*flat.model.graph.input, *flat.model.graph.output):
            if declared.name in measured and measured[declared.name].peak > LARGEST:
                precision.wide_interface.add(declared.name)
    model = rewritten(precision, keep_io_types)
    errors = output_errors(model, registry, listed, expected) if listed and is_compared else {}
    wide = {
        node.proto.name: precision.wide[node].value
        for node in flat.nodes
        if node in precision.wide and any(map(precision.is_float, node.outputs))
    }
    return model, Conversion(tensor_bytes(flat.model), tensor_bytes(model), errors, precision.unfit, wide)


def to_half(
    model: ModelSource, samples: Iterable[Sample] | None = None, keep_io_types: bool = True, *,
    fp32_ops: Iterable[str] = (), registry: Registry | None = None, verbose: bool = False,
) -> ModelProto:  # fmt: skip
    """A half copy of a float32 model, in standard ONNX. The original is left as it is.

    Norm regions, shape arithmetic, constants that do not fit, whatever `samples` (a list of feeds) show to
    come near half's limits, and the operators or nodes in `fp32_ops` stay float32 between explicit Casts.
    With `keep_io_types=False` the inputs and outputs become half too, unless the samples overflow them.
    `verbose` prints the report that `convert` returns.
    """
    result, report = _converted(FlatModel(model), samples, keep_io_types, fp32_ops, registry, verbose)
    if verbose:
        print(report)
    return result


def convert(
    model: ModelSource, path: str | os.PathLike[str], samples: Iterable[Sample] | None = None,
    keep_io_types: bool = True, *, fp32_ops: Iterable[str] = (), registry: Registry | None = None,
    external_data: bool = False,
) -> Conversion:  # fmt: skip
    """Write what `to_half` gives to a file, which appears whole or not at all, and is never the input.

    The weights go to `path` + ".data" if `external_data` is set, or if one file cannot hold them.
    """
    flat, destination = FlatModel(model), Path(path)
    check_destination(destination, flat.files)
    result, report = _converted(flat, samples, keep_io_types, fp32_ops, registry, is_compared=True)
    written = save_model(result, destination, flat.files, external_data)
    before, after = (sum(each.stat().st_size for each in files) for files in (flat.files, written))
    return replace(report, bytes_before=before or report.bytes_before, bytes_after=after)
