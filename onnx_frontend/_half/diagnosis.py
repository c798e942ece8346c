"""Says, node by node, where half precision breaks a model."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

from onnx import ModelProto, TensorProto

from onnx_frontend._display.tables import Contents, FixedTable, Table
from onnx_frontend._half.comparing import Comparison, checked_tolerance, describe_errors, seeded
from onnx_frontend._half.flat_model import FlatModel
from onnx_frontend._half.limits import LARGE_ERROR, LARGEST, fits
from onnx_frontend._half.measuring import Measurement, listed_samples, nodes_to_keep_wide
from onnx_frontend._half.plotting import plot_ranges
from onnx_frontend._half.precision import Precision, Reason
from onnx_frontend._half.rewriting import rewritten
from onnx_frontend._half.searching import AIM, search
from onnx_frontend._half.tracing import Sample, Tracer
from onnx_frontend._half.value_types import tensor_types, widened
from onnx_frontend._loading.files import ModelSource
from onnx_frontend._loading.registry import Registry
from onnx_frontend._loading.tensors import TensorReader
from onnx_frontend._loading.wiring import WiredNode

_MAX_ROWS = 30
# Values that vanish are often harmless, so they are blamed only if nothing worse happens.
_BLAME = {"overflows": 0, "gives inf or NaN": 0, "loses digits": 1, "vanishes": 2}


@dataclass(frozen=True)
class NodeReport:
    """One floating-point result of one node, as float32 computes it over all samples.

    `name` is the node's, as `fp32_ops` takes it, and `value` the result's, as `Diagnosis.value` takes it.
    `error` is the relative L2 error from rounding this node's operands and result alone. `problem` is
    "overflows", "vanishes", "gives inf or NaN", "loses digits" (that an output needs), "imprecise" (its
    own error is large, but a session's outputs are right), "near the limit" or "".
    `protection` says why the node is computed in float32 all the same, or is "".
    """

    name: str
    op: str
    value: str
    minimum: float
    maximum: float
    error: float
    problem: str
    protection: str

    @property
    def magnitude(self) -> float:
        """The largest finite one."""
        return max(self.maximum, -self.minimum, 0.0)

    @property
    def headroom(self) -> float:
        """How many times larger the result could be and still fit in half. Below 1, it does not."""
        return LARGEST / self.magnitude if self.magnitude else math.inf

    @property
    def breaks(self) -> bool:
        """Whether the half model goes wrong here."""
        return self.problem in _BLAME and not self.protection


def _problem(measured: Measurement, is_culprit: bool) -> str:
    if not fits(measured.peak):
        return "overflows" if measured.peak > LARGEST else "vanishes"
    if math.isinf(measured.error):
        return "gives inf or NaN"
    if is_culprit or measured.error > LARGE_ERROR:
        return "loses digits" if is_culprit else "imprecise"
    return "near the limit" if measured.is_risky else ""


def _verdict(report: NodeReport) -> str:
    return "; ".join(filter(None, (report.problem, report.protection and f"float32: {report.protection}")))


class _Subject(NamedTuple):
    """What it takes to compute any value again."""

    wide_model: ModelProto
    half_model: ModelProto
    samples: list[Sample]
    registry: Registry | None


class Diagnosis(Table):
    """What `diagnose` found; only that makes one. It prints the nodes that matter most.

    `nodes` has a NodeReport for each result, in running order. `first_break` is the first that half gets
    wrong, or None. `fp32_ops` names the nodes to keep wide. `output_errors` is the relative L2 error of each
    output of the half model when none of those is.
    """

    def __init__(
        self,
        nodes: Iterable[NodeReport],
        fp32_ops: set[str],
        output_errors: dict[str, float],
        subject: _Subject,
    ) -> None:
        self.nodes, self.fp32_ops, self.output_errors = tuple(nodes), fp32_ops, output_errors
        broken = [each for each in self.nodes if each.breaks]
        self.first_break = min(broken, key=lambda each: _BLAME[each.problem], default=None)
        self._subject = subject
        self._tracers: dict[bool, Tracer] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_tracers": {}}

    def value(self, name: str, sample: int = 0, *, half: bool = False) -> Any:
        """Any of the model's values for one sample, in float32 or as half nodes compute it one by one.

        Inside a loop it is that of the last iteration.
        """
        subject, count = self._subject, len(self._subject.samples)
        if not -count <= sample < count:
            raise IndexError(f"there is no sample {sample}: the diagnosis has {count}")
        if half not in self._tracers:
            model = subject.half_model if half else subject.wide_model
            self._tracers[half] = Tracer(model, TensorReader(None), subject.registry)
        return self._tracers[half].fetch(name, subject.samples[sample])

    def plot(self, axes: Any = None) -> Any:
        """Draw each result's magnitude and added error, with half's limits, and return matplotlib's Axes."""
        return plot_ranges(self.nodes, self.first_break, axes)

    def table(self) -> Table:
        """Every node."""
        return FixedTable(*self._tabulate(self.nodes))

    def _summary(self) -> list[str]:
        lines = [f"relative error in half: {describe_errors(self.output_errors)}"]
        if first := self.first_break:
            lines.append(
                f"first to break: {first.op} node {first.name!r} {first.problem}, at {first.magnitude:.3g}"
            )
        else:
            lines.append("no node breaks")
        if saved := [x for x in self.nodes if x.problem == "overflows" and x.protection == Reason.NORM.value]:
            lines.append(
                f"{len(saved)} results inside norms overflow half, the first at {saved[0].op} node "
                f"{saved[0].name!r}: tensorlib and to_half compute norms in float32, but others may not"
            )
        if self.fp32_ops:
            names = list(dict.fromkeys(x.name for x in self.nodes if x.name in self.fp32_ops))
            names += sorted(self.fp32_ops.difference(names))
            more = f", and {len(names) - _MAX_ROWS} more" if len(names) > _MAX_ROWS else ""
            lines.append(f"keep wide: fp32_ops={names[:_MAX_ROWS]}{more}")
        return lines

    def _tabulate(self, nodes: Iterable[NodeReport], *notes: str) -> Contents:
        rows = [
            [
                each.name, each.op, f"{each.minimum:.3g}", f"{each.maximum:.3g}", f"{each.headroom:.3g}",
                f"{each.error:.1e}", _verdict(each),
            ]
            for each in nodes
        ]  # fmt: skip
        headings = ["node", "op", "min", "max", "headroom", "added error", "verdict"]
        return headings, rows, [*notes, *self._summary()]

    def _table(self) -> Contents:
        if len(self.nodes) <= _MAX_ROWS:
            return self._tabulate(self.nodes)
        exposed, third = [each for each in self.nodes if not each.protection], _MAX_ROWS // 3
        chosen = {
            *[each for each in exposed if each.breaks][:third],
            *sorted(exposed, key=lambda each: each.headroom)[:third],
            *sorted(exposed, key=lambda each: -each.error)[:third],
        }
        note = f"{len(chosen)} of {len(self.nodes)} results: first breaks, least headroom and most error"
        return self._tabulate((each for each in self.nodes if each in chosen), note)


def diagnose(
    model: ModelSource, samples: Iterable[Sample], *, registry: Registry | None = None,
    tolerance: float | None = None,
) -> Diagnosis:  # fmt: skip
    """Run a model in float32 and in half on `samples`, a list of feeds, and report on each node.

    A half model is compared with its own float32 twin. A float32 model is compared with a plain conversion,
    in which only norms, integer and shape arithmetic, and constants that do not fit stay float32. If an
    output's error is above half of `tolerance` (0.02 by default), a search finds the nodes that lose digits.
    """
    flat, listed, tolerance = FlatModel(model), listed_samples(samples), checked_tolerance(tolerance)
    original, types = flat, tensor_types(flat, registry)
    is_half = any(types.get(name) == TensorProto.FLOAT16 for name in flat.producers)
    wide_types = {name: TensorProto.FLOAT if x == TensorProto.FLOAT16 else x for name, x in types.items()}
    if is_half:
        flat = FlatModel(widened(original.whole()))
    precision = Precision(flat, wide_types)
    half = original.reader.embedded(original.model if is_half else rewritten(precision))
    comparison = Comparison(flat, listed, registry)
    measured, errors = comparison.measured, comparison.errors(half)

    def protection(node: WiredNode, name: str) -> str:
        reason = precision.wide.get(node)
        if is_half and reason is not Reason.NORM:
            return "as the model says" if types.get(name) == TensorProto.FLOAT else ""
        is_read_wide = all(user in precision.wide for user in flat.consumers[name])
        return reason.value if reason and (is_read_wide or fits(measured[name].peak)) else ""

    results = [(node, name) for node in flat.nodes for name in node.outputs if name in measured]
    protections = {name: protection(node, name) for node, name in results}
    keep = nodes_to_keep_wide(flat, {x: each for x, each in measured.items() if not protections.get(x)})
    narrow = {node for node, name in results if not protections[name] and precision.has_half_form(node)}
    if is_half:  # the model says what is wide, and the rules do not
        precision.wide = {node: why for node, why in precision.wide.items() if node not in narrow}
    precision.keep(keep, Reason.SAMPLES)
    found = search(precision, comparison, tolerance)[1]
    blamed = {node for node in narrow if found.precision.wide.get(node) is Reason.TOLERANCE}
    if errors.worst > tolerance * AIM:
        blamed |= {node for node, name in results if measured[name].error > LARGE_ERROR}
    if blamed:
        keep |= blamed | {node for node in narrow if found.precision.wide.get(node) is Reason.PASSING}
    labels = {node.proto.name: original.origin(node).label for node in original.nodes}
    reports = [
        NodeReport(
            labels[node.proto.name], node.proto.op_type, name, each.minimum, each.maximum, each.error,
            _problem(each, node in blamed), protections[name],
        )
        for node, name in results
        if (each := measured[name]).minimum <= each.maximum
    ]  # fmt: skip
    subject = _Subject(seeded(flat.whole()), seeded(half), listed, registry)
    return Diagnosis(reports, {labels[node.proto.name] for node in keep}, errors.by_output, subject)
