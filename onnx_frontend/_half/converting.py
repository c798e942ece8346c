"""Converts a float32 model to a half one that any engine can run."""

from __future__ import annotations

import math
import os
import warnings
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from onnx import ModelProto

from onnx_frontend._display.tables import Contents, Table
from onnx_frontend._graph.errors import ModelWarning, abridged
from onnx_frontend._half.comparing import Comparison, Errors, checked_tolerance, describe_errors
from onnx_frontend._half.flat_model import FlatModel
from onnx_frontend._half.limits import LARGEST
from onnx_frontend._half.measuring import listed_samples, nodes_to_keep_wide
from onnx_frontend._half.precision import Precision, Reason
from onnx_frontend._half.rewriting import rewritten
from onnx_frontend._half.searching import Found, search
from onnx_frontend._half.tracing import Sample
from onnx_frontend._half.value_types import tensor_types
from onnx_frontend._loading.files import ModelSource
from onnx_frontend._loading.output_files import check_destination, save_model, tensor_bytes
from onnx_frontend._loading.registry import Registry

_MAX_NAMED = 12


class ToleranceWarning(ModelWarning):
    """No choice of float32 nodes brings the half model within the tolerance."""


@dataclass(frozen=True, repr=False)
class Conversion(Table):
    """What a conversion did. It prints as a table of the constants that did not fit, and a summary.

    `bytes_before` and `bytes_after` are of the files where there are files, and otherwise of the tensors.
    `output_errors` has each output's worst relative L2 error over the samples, and is empty without samples.
    `unfit_constants` has the largest magnitude of each constant that half cannot hold, and `float32_nodes`
    says why each node that makes a float32 value still does. `culprits` names the weights and nodes that a
    search kept, because the error was `error_before_search`. `changed_shapes` names the outputs whose shape
    is not the original's.
    """

    bytes_before: int
    bytes_after: int
    output_errors: dict[str, float]
    unfit_constants: dict[str, float]
    float32_nodes: dict[str, str]
    tolerance: float = math.inf
    error_before_search: float = 0.0
    culprits: tuple[str, ...] = ()
    changed_shapes: tuple[str, ...] = ()

    @property
    def is_within_tolerance(self) -> bool:
        """Whether every output was, on every sample. True without samples."""
        return all(error <= self.tolerance for error in self.output_errors.values())

    def _table(self) -> Contents:
        rows = [
            [name, f"{peak:.3g}", "too large" if peak > LARGEST else "too small"]
            for name, peak in self.unfit_constants.items()
        ]
        reasons = ", ".join(
            f"{text} ({count})" for text, count in Counter(self.float32_nodes.values()).most_common()
        )
        share = self.bytes_after / (self.bytes_before or 1)
        verdict = "" if self.is_within_tolerance else f", ABOVE THE TOLERANCE of {self.tolerance:g}"
        summary = [
            f"size: {self.bytes_before / 1e6:.1f} MB to {self.bytes_after / 1e6:.1f} MB ({share:.0%})",
            f"relative error: {describe_errors(self.output_errors, self.changed_shapes)}{verdict}",
            f"nodes kept in float32: {reasons or 'none'}",
        ]
        if self.culprits:
            before = self.error_before_search
            harm = f"errs by {before:.1e}" if math.isfinite(before) else "overflows or changes a shape"
            summary.append(f"without these the model {harm}: {abridged(list(self.culprits), _MAX_NAMED)}")
        headings = (
            ["constant kept in float32", "magnitude", "for half"] if rows else ["every constant fits in half"]
        )
        return headings, rows, summary


def _converted(
    flat: FlatModel, samples: Iterable[Sample] | None, keep_io_types: bool, fp32_ops: Iterable[str],
    registry: Registry | None, tolerance: float | None,
) -> tuple[ModelProto, Conversion]:  # fmt: skip
    """The model's large weights are still held by `flat`."""
    if samples is None and tolerance is not None:
        raise ValueError("a tolerance needs samples to be checked on")
    tolerance = checked_tolerance(tolerance)
    precision = Precision(flat, tensor_types(flat, registry), fp32_ops, keep_io_types)
    if samples is None:
        precision.spare_digits()
        first, found = Errors({}), Found(precision.keeping(), Errors({}))
    else:
        comparison = Comparison(flat, listed_samples(samples), registry)
        precision.half_interface -= {x for x, each in comparison.measured.items() if each.peak > LARGEST}
        precision.keep(nodes_to_keep_wide(flat, comparison.measured), Reason.SAMPLES)
        precision.spare_digits()
        first, found = search(precision, comparison, tolerance)
    model, reasons = rewritten(found.precision), found.precision.wide
    wide = {
        node.proto.name: reasons[node].value
        for node in flat.nodes
        if node in reasons and any(map(precision.is_float, node.outputs))
    }
    report = Conversion(
        tensor_bytes(flat.model), tensor_bytes(model), found.errors.by_output, precision.unfit, wide,
        tolerance, first.worst, found.culprits, found.errors.changed_shapes,
    )  # fmt: skip
    if not report.is_within_tolerance:
        errors = describe_errors(report.output_errors, report.changed_shapes)
        hint = "" if keep_io_types else "; float32 inputs and outputs may help"
        warnings.warn(
            f"no conversion is within the tolerance of {tolerance:g}: the error is {errors}{hint}",
            ToleranceWarning,
            stacklevel=3,
        )
    return model, report


def to_half(
    model: ModelSource, samples: Iterable[Sample] | None = None, keep_io_types: bool = True, *,
    fp32_ops: Iterable[str] = (), registry: Registry | None = None, verbose: bool = False,
    tolerance: float | None = None,
) -> ModelProto:  # fmt: skip
    """A half copy of a float32 model, in standard ONNX. The original is left as it is.

    Weights, products and what lies between them become half. Norms, angles, indices, running sums, a loop's
    state, constants that do not fit and the operators or nodes in `fp32_ops` stay float32 between Casts.
    Given `samples`, a list of feeds, the result is run, and more stays float32 until each output's relative
    L2 error is within `tolerance` (0.02 by default). If that cannot be, there is a ModelWarning.
    With `keep_io_types=False` the inputs and outputs become half too, unless the samples overflow them.
    `verbose` prints the report that `convert` returns.
    """
    flat = FlatModel(model)
    result, report = _converted(flat, samples, keep_io_types, fp32_ops, registry, tolerance)
    if verbose:
        print(report)
    return flat.reader.embedded(result)


def convert(
    model: ModelSource, path: str | os.PathLike[str], samples: Iterable[Sample] | None = None,
    keep_io_types: bool = True, *, fp32_ops: Iterable[str] = (), registry: Registry | None = None,
    external_data: bool = False, tolerance: float | None = None,
) -> Conversion:  # fmt: skip
    """Write what `to_half` gives to a file, which appears whole or not at all, and is never the input.

    The weights go to `path` + ".data" if `external_data` is set, or if one file cannot hold them.
    """
    flat, destination = FlatModel(model), Path(path)
    check_destination(destination, flat.files)
    result, report = _converted(flat, samples, keep_io_types, fp32_ops, registry, tolerance)
    written = save_model(result, flat.reader, destination, flat.files, external_data)
    before, after = (sum(each.stat().st_size for each in files) for files in (flat.files, written))
    return replace(report, bytes_before=before or report.bytes_before, bytes_after=after)
