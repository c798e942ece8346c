"""The session: ONNX Runtime's calling convention over a replayed graph."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import tensorlib as tl
from onnx_frontend._errors import InputError, printable, quoted
from onnx_frontend._feeds import Feed, owned_arrays
from onnx_frontend._loading.files import ModelSource
from onnx_frontend._loading.interface import ModelMetadata, NodeArg
from onnx_frontend._options import GraphOptimizationLevel, LoadOptions, RunOptions, SessionOptions
from onnx_frontend._plan import Plan, step_of
from onnx_frontend._registry import Registry
from onnx_frontend._replay import LoadedModel


class InferenceSession:
    """An ONNX model, planned once and replayed as eager calls. Many threads may run it at once.

    `fp32_ops` names operators or nodes to treat as having no half kernel. `registry` holds your own
    operators. `weights="float16"` holds a float32 model's large weights in half, and leaves its activations
    in float32. `providers` is accepted for ONNX Runtime's sake: everything runs on the CPU.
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
    ) -> None:
        if weights not in (None, "float16", tl.float16):
            raise ValueError(f"weights must be None or 'float16', not {weights!r}")
        self._session_options = sess_options = sess_options or SessionOptions()
        self._options = LoadOptions(
            frozenset([fp32_ops] if isinstance(fp32_ops, str) else fp32_ops),
            registry,
            tl.float16 if weights else None,
            int(sess_options.graph_optimization_level) != GraphOptimizationLevel.ORT_DISABLE_ALL,
        )
        if sess_options.intra_op_num_threads > 0:
            tl.set_num_threads(sess_options.intra_op_num_threads)
        self._model = LoadedModel(path_or_bytes, self._options)
        self._feeds = [Feed(declared) for declared in self._model.inputs]
        self._input_names = {feed.name for feed in self._feeds}
        self._output_numbers = {declared.name: i for i, declared in enumerate(self._model.outputs)}

    def _inputs_from(self, feeds: Mapping[str, Any]) -> list[Any]:
        if not isinstance(feeds, Mapping):
            raise InputError(f"feeds are a mapping from input names to arrays, not a {type(feeds).__name__}")
        if not self._input_names.issuperset(feeds):
            unknown = next(name for name in feeds if name not in self._input_names)
            raise InputError(
                f"the model has no input {quoted(unknown)}; it has {printable([f.name for f in self._feeds], 600)}"
            )
        return [feed.take(feeds) for feed in self._feeds]

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[Any]:
        """The named outputs, or all of them, as NumPy arrays that belong to the caller."""
        if isinstance(output_names, str):
            raise InputError(f"output_names is a list of names or None: write [{quoted(output_names)}]")
        for name in output_names or ():
            if name not in self._output_numbers:
                raise InputError(
                    f"the model has no output {quoted(name)}; it has {printable(list(self._output_numbers), 600)}"
                )
        results = self._model.replay(self._inputs_from(input_feed))
        return owned_arrays(
            [results[self._output_numbers[name]] for name in output_names] if output_names else results
        )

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
        return ["CPUExecutionProvider"]

    def get_session_options(self) -> SessionOptions:
        """The options that the session was made with."""
        return self._session_options

    def explain(self) -> Plan:
        """The steps of a run, and the Casts that were inserted among them."""
        return Plan(tuple(map(step_of, self._model.replay.steps)))

    def source(self) -> str:
        """The eager Python that is replayed. `v` names values, `w` constants and `n` sizes."""
        return self._model.replay.source


InferenceSession.__module__ = "onnx_frontend"
