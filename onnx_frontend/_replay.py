"""A model that is ready to run: its interface, its planned graph and the function that replays it."""

from __future__ import annotations

import gc
import traceback
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import onnx_frontend.ops  # noqa: F401 (fills the table of operators)
import tensorlib as tl
from onnx_frontend._errors import REFUSALS, InputError, ModelError, as_text, printable
from onnx_frontend._ir import Graph, Node
from onnx_frontend._loading.files import ModelSource, read_model
from onnx_frontend._loading.importer import Importer
from onnx_frontend._loading.interface import declaration_of, metadata_of
from onnx_frontend._loading.tensors import TensorReader
from onnx_frontend._options import LoadOptions
from onnx_frontend._source import SourceWriter
from onnx_frontend.passes.pipeline import run_passes

# Called after each step with its node, its operands and its results.
Observer = Callable[[Node, list[Any], list[Any]], None]

_ELEMENTS_WORTH_COLLECTING = 1 << 20
_FILE_NAME = "<onnx_frontend replay>"


class Replay:
    """The generated function of a graph."""

    def __init__(self, graph: Graph, observer: Observer | None = None) -> None:
        writer = SourceWriter(graph, observer is not None)
        self.source, self.steps, self._step_at_line = writer.text, writer.steps, writer.step_at_line
        namespace, steps = writer.namespace, writer.steps
        if observer:
            namespace["observe"] = lambda number, inputs, outputs: observer(steps[number], inputs, outputs)
        exec(compile(self.source, _FILE_NAME, "exec"), namespace)
        self._function = namespace["replay"]
        # Functions and their globals form a cycle, which would keep the weights until a collection.
        weakref.finalize(self, namespace.clear).atexit = False

    def __call__(self, inputs: Sequence[Any]) -> list[Any]:
        try:
            return self._function(*inputs)
        except (*REFUSALS, AttributeError, MemoryError) as error:
            frames = traceback.walk_tb(error.__traceback__)
            lines = [line for frame, line in frames if frame.f_code.co_filename == _FILE_NAME]
            where = self._step_at_line.get(lines[-1], "shape arithmetic") if lines else "the model"
            if isinstance(error, FloatingPointError):  # from tl.detect_overflow
                error.args = (f"{where}: {error}",)
                raise
            if isinstance(error, MemoryError):
                raise ModelError(f"{where} needs too much memory: {printable(error)}") from error
            cause = printable(error, 600)
            if isinstance(error, AttributeError) and error.obj is None and error.name:
                raise InputError(f"{where} was given an optional value that is empty") from None
            raise InputError(f"{where} cannot run on these inputs: {cause}") from error


class LoadedModel:
    def __init__(self, source: ModelSource, options: LoadOptions) -> None:
        model, self.file = read_model(source)
        reader = TensorReader(self.file)
        try:
            self.graph, self.inputs, self.outputs = Importer(model, reader, options).run()
            self.metadata = metadata_of(model)
            self.overridable = {as_text(each.name) for each in model.graph.input}
            self.overridable -= {each.name for each in self.inputs}
            self.defaulted = [
                declaration_of(each.name, each.type, is_strict=False)
                for each in model.graph.input
                if as_text(each.name) in self.overridable
            ]
            self.data_files = reader.files()
            del model
            self._plan(options)
            # Nodes and values form cycles, so only a collection frees the weights that were packed.
            if reader.elements_read > _ELEMENTS_WORTH_COLLECTING:
                gc.collect()
        except MemoryError as error:
            raise ModelError(f"the model needs too much memory: {printable(error)}") from error
        finally:
            tl.empty_cache()
        reader.release_pages()

    def _plan(self, options: LoadOptions) -> None:
        try:
            run_passes(self.graph, options)
            self.replay = Replay(self.graph)
        except REFUSALS as error:
            raise ModelError(f"the model cannot be planned: {printable(error, 600)}") from error
