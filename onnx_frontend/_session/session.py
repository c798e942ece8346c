"""The session: ONNX Runtime's calling convention over a replayed graph."""

from __future__ import annotations

import copy
import functools
import time
import weakref
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

import tensorlib as tl
from onnx_frontend._display.chrome_trace import ChromeTrace
from onnx_frontend._display.plan import Plan, step_of
from onnx_frontend._display.profile import Profile, profile_graph
from onnx_frontend._graph.errors import InputError, ModelError, printable, quoted
from onnx_frontend._graph.interface import ModelMetadata, NodeArg
from onnx_frontend._graph.ir import Products
from onnx_frontend._graph.runtime_errors import InvalidArgument, MissingInput, as_run_error
from onnx_frontend._loading.files import ModelSource
from onnx_frontend._loading.options import LoadOptions, load_options
from onnx_frontend._loading.registry import Registry
from onnx_frontend._replay.feeds import Feeds, Inputs
from onnx_frontend._replay.loaded_model import LoadedModel
from onnx_frontend._replay.outputs import as_arrays, decoded, owned_results
from onnx_frontend._session.background import Callback, run_in_background
from onnx_frontend._session.binding import IOBinding
from onnx_frontend._session.options import (
    SAVED_DATA_FILE,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
    config_entry,
    overrides_of,
    plain_settings,
    restored_settings,
)
from onnx_frontend._session.runtime_api import get_available_providers
from onnx_frontend._session.stored_model import StoredModel
from onnx_frontend._session.values import OrtValue, unwrapped
from onnx_frontend.ops._caches import in_place
from onnx_frontend.ops._termination import stopping_on

_STATE_VERSION = 1
# A recorded run cannot be terminated midway. One that takes this long gains next to nothing from a recording.
_LONG_RUN_SECONDS = 0.25


class InferenceSession:
    """An ONNX model, planned once and replayed as eager calls. Many threads may run it at once.

    `fp32_ops` names operators or nodes to treat as having no half kernel. `registry` holds your own
    operators. `weights="float16"` holds a float32 model's large weights in half, and leaves its activations
    in float32. Half products run on the 16-bit integer multipliers where those are the faster;
    `products="float32"` keeps them off, and `"int16"` uses them on any CPU. `providers` is accepted for ONNX
    Runtime's sake: everything runs on the CPU.
    """

    def __init__(
        self,
        path_or_bytes: ModelSource,
        sess_options: SessionOptions | None = None,
        providers: Sequence[Any] | None = None,
        provider_options: Sequence[Any] | None = None,
        *,
        fp32_ops: Iterable[str] = (),
        registry: Registry | None = None,
        weights: str | tl.dtype | None = None,
        products: Products = "auto",
    ) -> None:
        if sess_options is None:
            sess_options = SessionOptions()
        elif not hasattr(sess_options, "graph_optimization_level"):  # ONNX Runtime's own class will do
            raise TypeError(
                f"sess_options must be a SessionOptions or None, not a {type(sess_options).__name__}"
            )
        self._session_options = sess_options
        optimize = int(sess_options.graph_optimization_level) != GraphOptimizationLevel.ORT_DISABLE_ALL
        self._options = replace(load_options(fp32_ops, registry, weights, products), optimize=optimize)
        self._stored = StoredModel(path_or_bytes, overrides=overrides_of(sess_options))
        self._load(path_or_bytes)
        if path := sess_options.optimized_model_filepath:
            self._stored.save(Path(path), external_data=bool(config_entry(sess_options, SAVED_DATA_FILE)))

    def _own_threads(self) -> AbstractContextManager[None]:
        return tl.num_threads(self._threads) if self._threads else nullcontext()

    def _load(self, source: ModelSource) -> None:
        settings = self._session_options
        self._threads = max(settings.intra_op_num_threads, 0)
        self._trace = ChromeTrace(settings.profile_file_prefix) if settings.enable_profiling else None
        with self._own_threads():
            self._model = LoadedModel(source, self._options, self._stored.overrides)
        self._input_names = [declared.name for declared in self._model.inputs]
        self._stored.watch(self._model.data_files)
        self._take_feeds = Feeds(self._model.inputs)
        self._decodes = any(declared.stands_for for declared in self._model.outputs)
        self._output_numbers = {declared.name: i for i, declared in enumerate(self._model.outputs)}
        self._variant: tuple[frozenset[str], LoadedModel, Feeds] | None = None
        self._runs_are_long = True  # until one shows otherwise
        if self._trace:
            self._trace.note("session_initialization")
            self._write_trace = weakref.finalize(self, self._trace.write)

    def _overriding(self, names: frozenset[str]) -> tuple[LoadedModel, Feeds]:
        """The model with these initializers as inputs. Only the latest is kept: each has its own weights."""
        variant = self._variant
        if variant is None or variant[0] != names:
            options = replace(self._options, overridden=names)
            model = LoadedModel(self._stored.source(), options, self._stored.overrides)
            self._variant = variant = names, model, Feeds(model.inputs)
        return variant[1:]

    def _prepared(self, feeds: Mapping[str, Any]) -> tuple[LoadedModel, Inputs]:
        model, take = self._model, self._take_feeds
        if model.overridable and isinstance(feeds, Mapping) and not model.overridable.isdisjoint(feeds):
            model, take = self._overriding(frozenset(model.overridable.intersection(feeds)))
        try:
            return model, take(feeds)
        except InputError as error:
            needed = {each.name for each in model.inputs if not each.is_optional}
            is_missing = isinstance(feeds, Mapping) and not needed.issubset(feeds)
            raise (MissingInput if is_missing else InvalidArgument)(*error.args) from error.__cause__

    def _numbers_of(self, output_names: Iterable[str]) -> list[int]:
        if isinstance(output_names, str):
            raise InvalidArgument(f"output_names is a list of names or None: write [{quoted(output_names)}]")
        numbers = []
        for name in output_names:
            if not isinstance(name, str) or name not in self._output_numbers:
                known = printable(list(self._output_numbers), 600)
                raise InvalidArgument(f"the model has no output {quoted(name)}; it has {known}")
            numbers.append(self._output_numbers[name])
        return numbers

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[Any]:
        """The named outputs, or all of them, as NumPy arrays that belong to the caller."""
        numbers = () if output_names is None else self._numbers_of(output_names)
        if run_options is not None or self._trace:
            arrays = self._outputs(input_feed, run_options)
        elif self._threads:
            with tl.num_threads(self._threads):
                arrays = self._all_outputs(input_feed)
        else:
            arrays = self._all_outputs(input_feed)
        if not numbers:
            return arrays
        if len(set(numbers)) < len(numbers):
            return [copy.deepcopy(arrays[number]) for number in numbers]
        return [arrays[number] for number in numbers]

    def _all_outputs(self, feeds: Mapping[str, Any]) -> list[Any]:
        """Arrays that a recording takes are like some that were checked before."""
        if type(feeds) is dict and len(feeds) == len(self._input_names) and self._take_feeds.are_numbers:
            arrays = self._model.replay.repeat_on_arrays(list(map(feeds.get, self._input_names)))
            if arrays is not None:
                return decoded(arrays, self._model.outputs) if self._decodes else arrays
        model, inputs = self._prepared(feeds)
        try:
            return decoded(as_arrays(model.replay(inputs)), model.outputs, inputs.new_strings)
        except InputError as error:
            raise as_run_error(error) from error.__cause__

    def _special_outputs(
        self, feeds: Mapping[str, Any], caches: Mapping[str, NDArray[Any]], may_stop_midway: bool
    ) -> list[Any]:
        """An output that was written into its array among the `caches` is that very array."""
        model, inputs = self._prepared(feeds)
        names = [declared.name for declared in model.outputs]
        offered = {name: tl.from_numpy(array.view()) for name, array in caches.items()}
        try:
            with in_place(offered.values()):
                if self._trace:
                    results = self._trace.run(model.graph, inputs)
                else:
                    results = (model.stepwise if may_stop_midway else model.appending)(inputs)
            placed = [name in offered and x is offered[name] for name, x in zip(names, results, strict=True)]
            others = [None if is_placed else x for x, is_placed in zip(results, placed, strict=True)]
            arrays = decoded(as_arrays(owned_results(others, names)), model.outputs, inputs.new_strings)
        except InputError as error:
            raise as_run_error(error) from error.__cause__
        return [caches[name] if here else x for name, x, here in zip(names, arrays, placed, strict=True)]

    def _outputs(
        self,
        feeds: Mapping[str, Any],
        run_options: RunOptions | None,
        caches: Mapping[str, NDArray[Any]] | None = None,
    ) -> list[Any]:
        if run_options is not None and not hasattr(run_options, "terminate"):
            raise TypeError(f"run_options must be a RunOptions or None, not a {type(run_options).__name__}")
        # Loops stop by themselves, and their bodies are too small to go unrecorded.
        may_stop_midway = run_options is not None and self._runs_are_long and not self._model.has_loops
        started = time.perf_counter()
        with self._own_threads(), stopping_on(run_options):
            if caches or self._trace or may_stop_midway:
                arrays = self._special_outputs(feeds, caches or {}, may_stop_midway)
            else:
                arrays = self._all_outputs(feeds)
        self._runs_are_long = time.perf_counter() - started > _LONG_RUN_SECONDS
        return arrays

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callback,
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """Run on another thread, which then calls `callback(outputs, user_data, error)`.

        `error` is "", or a message that comes with no outputs. Leave the fed arrays as they are until then.
        """
        run = functools.partial(self.run, copy.copy(output_names), dict(input_feed), run_options)
        run_in_background(run, callback, user_data)

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        """`run`, from OrtValues to OrtValues."""
        feeds = {name: unwrapped(value) for name, value in input_dict_ort_values.items()}
        return list(map(OrtValue, self.run(output_names, feeds, run_options)))

    def io_binding(self) -> IOBinding:
        """A new binding, for one thread at a time."""
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: RunOptions | None = None) -> None:
        """Run on the bound inputs, and fill the bound outputs."""
        iobinding._run(self, run_options)

    def end_profiling(self) -> str:
        """Write the trace that `enable_profiling` began, and return its file's name; "" if there is none."""
        if not (trace := self._trace):
            return ""
        trace.write()
        self._write_trace.detach()
        self._trace = None
        return trace.name

    def get_profiling_start_time_ns(self) -> int:
        """When the trace began, on the clock of `time.time_ns`; 0 if there is none."""
        return self._trace.start_time_ns if self._trace else 0

    def get_inputs(self) -> list[NodeArg]:
        """The inputs that have to be fed."""
        return [declared.describe() for declared in self._model.inputs]

    def get_outputs(self) -> list[NodeArg]:
        """The outputs, with their inferred types and their declared shapes."""
        return [declared.describe() for declared in self._model.outputs]

    def get_modelmeta(self) -> ModelMetadata:
        """What the model says about itself."""
        return self._model.metadata

    def get_providers(self) -> list[str]:
        """Always the CPU."""
        return get_available_providers()

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        """The CPU has none."""
        return {name: {} for name in get_available_providers()}

    def set_providers(
        self, providers: Sequence[Any] | None = None, provider_options: Sequence[Any] | None = None
    ) -> None:
        """Accepted for ONNX Runtime's sake: everything runs on the CPU."""

    def disable_fallback(self) -> None:
        """Accepted for ONNX Runtime's sake: there is no other provider to fall back to."""

    def enable_fallback(self) -> None:
        """Accepted for ONNX Runtime's sake: there is no other provider to fall back to."""

    def get_overridable_initializers(self) -> list[NodeArg]:
        """The inputs that have a default. The first run that feeds one plans the model again."""
        return [declared.describe() for declared in self._model.defaulted]

    def get_session_options(self) -> SessionOptions:
        """The options that the session was made with."""
        return self._session_options

    def explain(self) -> Plan:
        """The steps of a run, and the Casts that were inserted among them."""
        return Plan(tuple(map(step_of, self._model.replay.steps)))

    def source(self) -> str:
        """The eager Python that is replayed. `v` names values, `w` constants and `n` sizes."""
        return self._model.replay.source

    def profile(self, input_feed: Mapping[str, Any], runs: int = 9) -> Profile:
        """The time, GFLOP/s and GB/s of each step: the median of `runs` runs, after one to warm up."""
        model, inputs = self._prepared(input_feed)
        with self._own_threads():
            return profile_graph(model.graph, inputs, runs)

    def __getstate__(self) -> dict[str, Any]:
        """Standard ONNX and plain options, so that a pickle suits any CPU and any later release."""
        model, external_data = self._stored.contents()
        return {
            "version": _STATE_VERSION,
            "model": model,
            "external_data": external_data,
            "fp32_ops": sorted(self._options.fp32_ops),
            "registry": self._options.registry,
            "weights": self._options.weights and self._options.weights.name,
            "optimize": self._options.optimize,
            "products": self._options.products,
            "config_entries": dict(getattr(self._session_options, "_entries", {})),
            "session_options": plain_settings(self._session_options),
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state.get("version") != _STATE_VERSION:
            raise ModelError(
                f"the session was pickled in format {printable(state.get('version'))}, and this release "
                f"reads format {_STATE_VERSION}: upgrade tensorlib"
            )
        self._session_options = restored_settings(state["session_options"], state["config_entries"])
        weights = tl.float16 if state["weights"] else None
        self._options = LoadOptions(
            frozenset(state["fp32_ops"]),
            state["registry"],
            weights,
            state["optimize"],
            state.get("products", "auto"),
        )
        self._stored = StoredModel(state["model"], state["external_data"])
        self._load(self._stored.source())


InferenceSession.__module__ = "onnx_frontend"
