"""Runs a half model on the samples, and compares its outputs with the original's."""

from __future__ import annotations

import gc
import math
import zlib
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from onnx import ModelProto, helper

import tensorlib as tl
from onnx_frontend._display.progress import Progress
from onnx_frontend._graph.errors import InputError, quoted
from onnx_frontend._half.flat_model import FlatModel
from onnx_frontend._half.limits import DEFAULT_TOLERANCE, have_same_shapes, relative_error
from onnx_frontend._half.measuring import measure
from onnx_frontend._half.tracing import Sample, Tracer
from onnx_frontend._loading.importer import Importer
from onnx_frontend._loading.options import LoadOptions
from onnx_frontend._loading.protos import nodes_in
from onnx_frontend._loading.registry import Registry
from onnx_frontend._replay.feeds import Feeds
from onnx_frontend._replay.outputs import owned_arrays
from onnx_frontend._replay.replay import Replay
from onnx_frontend.passes.insert_casts import insert_casts
from onnx_frontend.passes.pipeline import run_passes

_RANDOM = (
    "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike", "Bernoulli", "Multinomial",
)  # fmt: skip


def checked_tolerance(tolerance: float | None) -> float:
    if tolerance is None:
        return DEFAULT_TOLERANCE
    if not isinstance(tolerance, (int, float, np.floating)) or not tolerance >= 0:
        raise ValueError(f"tolerance is a relative error, such as {DEFAULT_TOLERANCE}, not {tolerance!r}")
    return float(tolerance)


def seeded(model: ModelProto) -> ModelProto:
    """A copy that draws the same noise as every other conversion of the same model."""
    copy = ModelProto()
    copy.CopyFrom(model)
    for node in nodes_in(copy.graph):
        if node.op_type in _RANDOM and all(each.name != "seed" for each in node.attribute):
            node.attribute.append(helper.make_attribute("seed", float(zlib.crc32(node.name.encode()) >> 8)))
    return copy


class Errors(NamedTuple):
    by_output: dict[str, float]  # the largest over the samples
    changed_shapes: tuple[str, ...] = ()

    @property
    def worst(self) -> float:
        return max(self.by_output.values(), default=0.0)


class Comparison:
    """`measured` is what the original's values were on the samples."""

    def __init__(self, flat: FlatModel, samples: Sequence[Sample], registry: Registry | None) -> None:
        self._reader, self._samples, self._registry = flat.reader, samples, registry
        self._names = [each.name for each in flat.model.graph.output]
        self.measured, self._expected = measure(Tracer(seeded(flat.model), flat.reader, registry), samples)
        for number, outputs in enumerate(self._expected):
            for name, each in zip(self._names, outputs, strict=True):
                is_float = isinstance(each, np.ndarray) and each.dtype.kind == "f"
                if is_float and each.size and np.isnan(each).all():
                    raise InputError(
                        f"sample {number} gives only NaN in {quoted(name)} even in float32, "
                        "so there is nothing to compare"
                    )

    def errors(self, model: ModelProto, is_fused: bool = True) -> Errors:
        """As a session runs this model, or as an engine that rounds after every node does."""
        with Progress("comparing", 1 + len(self._samples)) as progress:
            return self.quiet_errors(model, is_fused, progress.advance)

    def quiet_errors(
        self, model: ModelProto, is_fused: bool = True, advance: Callable[[], None] = lambda: None
    ) -> Errors:
        gc.collect()  # the last graph's nodes form cycles, which keep its weights
        tl.empty_cache()
        options = LoadOptions(registry=self._registry, optimize=is_fused)
        graph, inputs, _ = Importer(seeded(model), self._reader, options).run()
        if is_fused:
            run_passes(graph, options)
        for each in () if is_fused else graph.walk():
            insert_casts(each, frozenset())
        run, take = Replay(graph), Feeds(inputs)
        advance()
        errors, changed = dict.fromkeys(self._names, 0.0), dict[str, None]()
        for sample, wanted in zip(self._samples, self._expected, strict=True):
            feeds = take(sample)
            try:
                results: list[Any] = owned_arrays(run(feeds))
            except InputError:  # the original ran, so rounding has moved an index or a size
                return Errors(dict.fromkeys(self._names, math.inf))
            for name, got, want in zip(self._names, results, wanted, strict=True):
                errors[name] = max(errors[name], relative_error(got, want))
                changed |= {} if have_same_shapes(got, want) else {name: None}
            advance()
        return Errors(errors, tuple(changed))


def describe_errors(errors: Mapping[str, float], changed_shapes: Collection[str] = ()) -> str:
    if not errors:
        return "not measured, for lack of samples"

    def described(name: str) -> str:
        return f"another shape in {name}" if name in changed_shapes else f"{errors[name]:.1e} in {name}"

    first, worst = next(iter(errors)), max(errors, key=errors.__getitem__)
    return described(first) if worst == first else f"{described(first)}, and at worst {described(worst)}"
