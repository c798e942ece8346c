"""Compiles a graph's source, and says which step a run failed in."""

from __future__ import annotations

import traceback
import weakref
from collections.abc import Callable, Sequence
from typing import Any

from onnx_frontend._graph.errors import REFUSALS, InputError, ModelError, printable
from onnx_frontend._graph.ir import Graph, Node
from onnx_frontend._replay.source import SourceWriter

# Called after each step with its node, its operands and its results.
Observer = Callable[[Node, list[Any], list[Any]], None]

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
