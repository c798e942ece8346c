"""ONNX Runtime's options for a session and for a run."""

from __future__ import annotations

import enum
from dataclasses import dataclass, field, fields
from typing import Any


class GraphOptimizationLevel(enum.IntEnum):
    """ORT_DISABLE_ALL turns fusion off; every other level means all of it."""

    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    """Accepted for ONNX Runtime's sake: steps always run one after another."""

    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


@dataclass
class SessionOptions:
    """ONNX Runtime's options. Only `intra_op_num_threads` and `graph_optimization_level` have an effect.

    A thread count other than 0 applies to that session alone.
    """

    intra_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    inter_op_num_threads: int = 0
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    enable_profiling: bool = False
    use_deterministic_compute: bool = False
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    optimized_model_filepath: str = ""
    profile_file_prefix: str = "onnxruntime_profile_"
    _entries: dict[str, str] = field(default_factory=dict, init=False, repr=False)

    def add_session_config_entry(self, key: str, value: str) -> None:
        """Record a setting. None has an effect."""
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        """A setting that was recorded."""
        return self._entries[key]


@dataclass
class RunOptions:
    """Accepted for ONNX Runtime's sake. No field has an effect."""

    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""


for _public in (GraphOptimizationLevel, ExecutionMode, SessionOptions, RunOptions):
    _public.__module__ = "onnx_frontend"


def plain_settings(options: SessionOptions) -> dict[str, Any]:
    """The fields as built-in types, also where the options or their enums are ONNX Runtime's own."""
    settings = {}
    for each in fields(SessionOptions):
        if each.init:
            value: Any = getattr(options, each.name, each.default)
            settings[each.name] = int(value) if isinstance(each.default, enum.IntEnum) else value
    return settings


def restored_settings(settings: dict[str, Any], config_entries: dict[str, str]) -> SessionOptions:
    """The reverse of `plain_settings`. A field that is not among them has its default."""
    options = SessionOptions()
    vars(options).update(settings, _entries=dict(config_entries))
    options.graph_optimization_level = GraphOptimizationLevel(options.graph_optimization_level)
    options.execution_mode = ExecutionMode(options.execution_mode)
    return options
