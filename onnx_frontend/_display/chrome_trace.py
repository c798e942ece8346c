"""A session's runs, step by step, as a trace that Chrome and Perfetto open."""

from __future__ import annotations

import json
import os
import threading
import time
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

from onnx_frontend._graph.ir import Graph, Node
from onnx_frontend._loading.output_files import check_destination, whole_file
from onnx_frontend._replay.replay import Replay
from onnx_frontend.ops._termination import stop_if_asked

_MAX_EVENTS = 1_000_000


class ChromeTrace:
    """Its events have ONNX Runtime's names and categories, for the tools that read those."""

    def __init__(self, prefix: str) -> None:
        moment = datetime.now().strftime("%Y-%m-%d_%H-%M-%S_%f")
        self.name = f"{prefix}_{moment}.json"
        self._path = Path(self.name).absolute()
        check_destination(self._path, ())
        self.start_time_ns, self._origin = time.time_ns(), time.perf_counter_ns()
        self._events: list[tuple[str, dict[str, Any], int, int, int]] = []
        self._labels: dict[Node, tuple[str, dict[str, Any]]] = {}
        self._replays: dict[Graph, Replay] = {}
        self._thread = threading.local()

    def note(self, name: str, started: int | None = None, details: dict[str, Any] | None = None) -> None:
        """An event that ends now. Only a step's has details."""
        if len(self._events) < _MAX_EVENTS:
            times = started or self._origin, time.perf_counter_ns()
            self._events.append((name, details or {}, *times, threading.get_native_id()))

    def _after_step(self, node: Node, operands: list[Any], results: list[Any]) -> None:
        if node not in self._labels:
            kind = node.operator.name
            details = {"op_name": kind, "provider": "CPUExecutionProvider", "nodes": node.origins}
            self._labels[node] = f"{(*node.origins, kind)[0]}_kernel_time", details
        name, details = self._labels[node]
        self.note(name, self._thread.started, details)
        stop_if_asked()
        self._thread.started = time.perf_counter_ns()

    def run(self, graph: Graph, inputs: Sequence[Any]) -> list[Any]:
        if graph not in self._replays:
            self._replays[graph] = Replay(graph, self._after_step)
        self._thread.started = started = time.perf_counter_ns()
        try:
            return self._replays[graph](inputs)
        finally:
            self.note("model_run", started)

    def write(self) -> None:
        events = [
            {
                "cat": "Node" if details else "Session",
                "name": name,
                "ph": "X",
                "ts": (start - self._origin) // 1000,
                "dur": (end - start) // 1000,
                "pid": os.getpid(),
                "tid": thread,
                "args": details,
            }
            for name, details, start, end, thread in list(self._events)
        ]
        with whole_file(self._path) as file:
            file.write(json.dumps(events).encode())
