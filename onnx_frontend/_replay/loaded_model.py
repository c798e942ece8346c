"""A model that is ready to run: its interface, its planned graph and the function that replays it."""

from __future__ import annotations

import gc

import tensorlib as tl
from onnx_frontend._graph.errors import REFUSALS, ModelError, as_text, printable
from onnx_frontend._graph.interface import declaration_of, metadata_of
from onnx_frontend._loading.files import ModelSource, read_model
from onnx_frontend._loading.importer import Importer
from onnx_frontend._loading.options import LoadOptions
from onnx_frontend._loading.tensors import TensorReader
from onnx_frontend._replay.replay import RecordedReplay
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


class LoadedModel:
    def __init__(self, source: ModelSource, options: LoadOptions) -> None:
        garbage = _Garbage()
        model, file = read_model(source)
        reader = TensorReader(file)
        try:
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
