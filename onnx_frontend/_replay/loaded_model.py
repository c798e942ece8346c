"""A model that is ready to run: its interface, its planned graph and the function that replays it."""

from __future__ import annotations

import copy
import functools
import gc
from pathlib import Path

from onnx import ModelProto

import tensorlib as tl
from onnx_frontend._graph.errors import REFUSALS, ModelError, as_text, printable
from onnx_frontend._graph.interface import declaration_of, metadata_of
from onnx_frontend._graph.runtime_errors import InvalidGraph, InvalidProtobuf, NoSuchFile
from onnx_frontend._loading.files import ModelSource, read_model
from onnx_frontend._loading.importer import Importer
from onnx_frontend._loading.options import LoadOptions
from onnx_frontend._loading.tensors import TensorReader
from onnx_frontend._replay.overrides import NO_OVERRIDES, Overrides
from onnx_frontend._replay.replay import RecordedReplay, Replay
from onnx_frontend.ops._termination import stop_if_asked
from onnx_frontend.passes.pipeline import run_passes

_ELEMENTS_WORTH_COLLECTING = 1 << 20


def _promotions() -> int:
    """How many collections have moved objects to the oldest generation."""
    return sum(each["collections"] for each in gc.get_stats()[1:])


class _Garbage:
    """What a load leaves behind. Nodes and values form cycles, so only a collection frees their weights."""

    def __init__(self) -> None:
        gc.collect(1)  # puts off the next promotion
        self._promotions = _promotions()

    def collect(self) -> None:
        """A small graph's garbage is still young, which spares a walk over the whole process's objects."""
        gc.collect(1 if _promotions() == self._promotions else 2)


def _read(source: ModelSource) -> tuple[ModelProto, Path | None]:
    try:
        return read_model(source)
    except ModelError as error:
        is_absent = isinstance(error.__cause__, (FileNotFoundError, NotADirectoryError))
        raise (NoSuchFile if is_absent else InvalidProtobuf)(*error.args) from error.__cause__


class LoadedModel:
    def __init__(
        self, source: ModelSource, options: LoadOptions, overrides: Overrides = NO_OVERRIDES
    ) -> None:
        garbage = _Garbage()
        model, file = _read(source)
        reader = TensorReader(overrides.data_anchor(file))
        try:
            if overrides:
                model = copy.deepcopy(model) if model is source else model
                overrides.apply(model)
            self.graph, self.inputs, self.outputs = Importer(model, reader, options).run()
            self.metadata = metadata_of(model)
            fed = {each.name for each in self.inputs}
            self.defaulted = [
                declaration_of(each.name, each.type, is_strict=False)
                for each in model.graph.input
                if as_text(each.name) not in fed
            ]
            self.overridable = {each.name for each in self.defaulted}
            self.data_files = reader.files()
            del model
            self._plan(options)
            if reader.elements_read > _ELEMENTS_WORTH_COLLECTING:
                garbage.collect()
        except ModelError as error:
            if isinstance(error.__cause__, MemoryError):  # the graph may well be valid
                raise
            raise InvalidGraph(*error.args) from error.__cause__
        except MemoryError as error:
            raise ModelError(f"the model needs too much memory: {printable(error)}") from error
        finally:
            tl.empty_cache()
        reader.release_pages()

    def _plan(self, options: LoadOptions) -> None:
        try:
            run_passes(self.graph, options)
            self.replay = RecordedReplay(self.graph, [each.name for each in self.outputs])
        except REFUSALS as error:
            raise ModelError(f"the model cannot be planned: {printable(error, 600)}") from error

    @functools.cached_property
    def stepwise(self) -> Replay:
        """Never recorded, so it can stop after any step, and may write to its feeds."""
        return Replay(self.graph, lambda *step: stop_if_asked())

    @functools.cached_property
    def appending(self) -> Replay:
        """For bound caches. It is recorded in parts, between the steps that write to them."""
        return RecordedReplay(self.graph, None)

    @functools.cached_property
    def has_loops(self) -> bool:
        return any(x.subgraphs() and x.kind != "If" for graph in self.graph.walk() for x in graph.nodes)
