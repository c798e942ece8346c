"""Compiles a graph's source, has its runs recorded, and says which step a run failed in."""

from __future__ import annotations

import traceback
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import tensorlib as tl
from onnx_frontend._graph.errors import REFUSALS, InputError, ModelError, printable
from onnx_frontend._graph.ir import Graph, Node
from onnx_frontend._replay.outputs import owned_results
from onnx_frontend._replay.parts import RECORD, cut_into_parts
from onnx_frontend._replay.source import SourceWriter

# Called after each step with its node, its operands and its results.
Observer = Callable[[Node, list[Any], list[Any]], None]

_FILE_NAME = "<onnx_frontend replay>"


class _Program:
    """The function `replay`, with its globals."""

    def __init__(self, code: Any, namespace: dict[str, Any]) -> None:
        self.parts = parts = list[tl.Recorded]()

        def record(function: Callable[..., Any]) -> tl.Recorded:
            parts.append(tl.record(function))
            return parts[-1]

        self.namespace = namespace = namespace | {RECORD: record}
        exec(compile(code, _FILE_NAME, "exec"), namespace)
        self.function = namespace["replay"]
        # Functions and their globals form a cycle, which would keep the weights until a collection.
        weakref.finalize(self, namespace.clear).atexit = False


class Replay:
    """The generated function of a graph."""

    def __init__(self, graph: Graph, observer: Observer | None = None) -> None:
        writer = SourceWriter(graph, observer is not None)
        self.source, self.steps, self._step_at_line = writer.text, writer.steps, writer.step_at_line
        namespace, steps = writer.namespace, writer.steps
        if observer:
            namespace["observe"] = lambda number, inputs, outputs: observer(steps[number], inputs, outputs)
        self._plain = _Program(self.source, namespace)

    def __call__(self, inputs: Sequence[Any]) -> list[Any]:
        return self._call(self._plain.function, inputs)

    def _call(self, function: Callable[..., list[Any]], inputs: Sequence[Any]) -> list[Any]:
        try:
            return function(*inputs)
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


class RecordedReplay(Replay):
    """Its results are the caller's. Runs are recorded whole, or in parts between steps that cannot be.

    Most such steps show only when a recording meets them, and the source is then cut again.
    """

    def __init__(self, graph: Graph, output_names: Sequence[str] | None) -> None:
        """Without names, results are left as they are, and may be feeds."""
        super().__init__(graph)
        self._names = output_names
        self._breaks = {line for line, node in self._step_at_line.items() if not node.operator.is_pure}
        self._cut_at: frozenset[int] = frozenset()
        self._needs_cut = any(node.subgraphs() for node in graph.nodes)  # a body repeats within the first run
        self._use(self._plain, not self._breaks)

    def _use(self, program: _Program, is_whole: bool) -> None:
        names = self._names

        def run(*inputs: Any) -> list[Any]:
            results = program.function(*inputs)
            return results if names is None else owned_results(results, names)

        whole = tl.record(run)
        self._current = (whole if is_whole else run), [whole, *program.parts]
        self.repeat_on_arrays = whole.repeat_on_arrays

    def __call__(self, inputs: Sequence[Any]) -> list[Any]:
        if self._needs_cut:
            self._needs_cut, self._cut_at = False, frozenset(self._breaks)
            parts = cut_into_parts(self.source, self._cut_at)
            self._use(_Program(parts, self._plain.namespace), not self._cut_at)
        function, recorded = self._current
        results = self._call(function, inputs)
        for part in recorded:
            for _, stack in part.obstacles:
                self._breaks.update([line for file, line in stack if file == _FILE_NAME][:1])
        self._needs_cut = len(self._breaks) > len(self._cut_at)
        return results
