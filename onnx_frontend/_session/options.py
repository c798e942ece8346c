"""ONNX Runtime's options for a session and for a run."""

from __future__ import annotations

import enum
import operator
import os
from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, NoReturn

from onnx import numpy_helper

from onnx_frontend._graph.errors import printable, quoted
from onnx_frontend._replay.overrides import NO_OVERRIDES, Overrides
from onnx_frontend._session.runtime_api import current_seed
from onnx_frontend._session.values import OrtValue, unwrapped

_DATA_FOLDER = "session.model_external_initializers_file_folder_path"
SAVED_DATA_FILE = "session.optimized_model_external_initializers_file_name"
# Entries whose other values would change what feeds, outputs or files mean.
_ONLY_VALUES = {"session.gqa_value_layout": "BNSH", "session.save_model_format": "ONNX"}


class _NoSuchEntry(RuntimeError, KeyError):
    """ONNX Runtime raises the one, and the first release raised the other."""


def _entry(entries: dict[str, str], key: str) -> str:
    if key not in entries:
        raise _NoSuchEntry(f"there is no config entry {quoted(key)}")
    return entries[key]


def _size(size: int) -> int:
    if not 0 <= operator.index(size) < 1 << 63:
        raise ValueError(f"a dimension cannot have the size {size}")
    return int(size)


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


class ExecutionOrder(enum.IntEnum):
    """Accepted for ONNX Runtime's sake: steps always run in the model's order."""

    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


@dataclass
class SessionOptions:
    """ONNX Runtime's options. Those for its memory arenas, its schedulers and its log have no effect.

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
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    use_per_session_threads: bool = True
    _entries: dict[str, str] = field(default_factory=dict, init=False, repr=False)
    _overrides = NO_OVERRIDES

    def add_session_config_entry(self, key: str, value: str) -> None:
        """Record a setting. Those that only tune ONNX Runtime's speed or memory have no effect."""
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        """A setting that was recorded."""
        return _entry(self._entries, key)

    def _override(self, kind: str, more: dict[str, Any]) -> None:
        """Sessions that were made before keep theirs."""
        self._overrides = replace(self._overrides, **{kind: getattr(self._overrides, kind) | more})

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        """Fix the size of the dimensions that have this name."""
        self._override("sizes_by_name", {name: _size(size)} if name else {})

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int) -> None:
        """Fix the size of the dimensions that have this denotation, such as "DATA_BATCH"."""
        self._override("sizes_by_denotation", {denotation.lower(): _size(size)} if denotation else {})

    def add_initializer(self, name: str, value: OrtValue) -> None:
        """Replace an initializer with a copy of this value, which must have its type and shape."""
        self.add_external_initializers([name], [value])

    def add_external_initializers(self, names: Sequence[str], values: Sequence[OrtValue]) -> None:
        """`add_initializer` for each. The files that the model names for them need not exist."""
        pairs = zip(names, map(unwrapped, values), strict=True)
        self._override("initializers", {name: numpy_helper.from_array(value, name) for name, value in pairs})

    def add_external_initializers_from_files_in_memory(
        self, names: Sequence[str], buffers: Sequence[Any], lengths: Sequence[int]
    ) -> None:
        """Give the contents of the files of external data, by the names that the model has for them."""
        files = zip(names, buffers, lengths, strict=True)
        self._override("data_files", {name: memoryview(x).tobytes()[:length] for name, x, length in files})

    def has_providers(self) -> bool:
        """Never: everything runs on the CPU."""
        return False

    def register_custom_ops_library(self, path: str) -> NoReturn:
        """Refused: such a library is written against ONNX Runtime's C interface."""
        raise NotImplementedError(
            f"tensorlib cannot load {printable(path)}: put your operators in an onnx_frontend.Registry"
        )


@dataclass
class RunOptions:
    """Setting `terminate`, from any thread, stops the runs that use these options. The rest has no effect."""

    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    terminate: bool = False
    only_execute_path_to_fetches: bool = False
    _entries: dict[str, str] = field(default_factory=dict, init=False, repr=False)

    def add_run_config_entry(self, key: str, value: str) -> None:
        """Record a setting."""
        self._entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        """A setting that was recorded."""
        return _entry(self._entries, key)


for _public in (GraphOptimizationLevel, ExecutionMode, ExecutionOrder, SessionOptions, RunOptions):
    _public.__module__ = "onnx_frontend"


def plain_settings(options: SessionOptions) -> dict[str, Any]:
    """The fields as built-in types, also where the options or their enums are ONNX Runtime's own."""
    settings = {}
    for each in fields(SessionOptions):
        if each.init:
            value: Any = getattr(options, each.name, each.default)
            value = os.fspath(value) if isinstance(value, os.PathLike) else value
            settings[each.name] = int(value) if isinstance(each.default, enum.IntEnum) else value
    return settings


def restored_settings(settings: dict[str, Any], config_entries: dict[str, str]) -> SessionOptions:
    """The reverse of `plain_settings`. A field that is not among them has its default."""
    options = SessionOptions()
    vars(options).update(settings, _entries=dict(config_entries))
    options.graph_optimization_level = GraphOptimizationLevel(options.graph_optimization_level)
    options.execution_mode = ExecutionMode(options.execution_mode)
    options.execution_order = ExecutionOrder(options.execution_order)
    return options


def config_entry(options: SessionOptions, key: str) -> str:
    """Empty if there is none. The options may be ONNX Runtime's own."""
    try:
        return options.get_session_config_entry(key)
    except RuntimeError:
        return ""


def overrides_of(options: SessionOptions) -> Overrides:
    """What the options change in the model. Raises for those that cannot be honoured."""
    for key, only in _ONLY_VALUES.items():
        if (value := config_entry(options, key)) not in ("", only):
            raise ValueError(f"tensorlib supports only {key}={only}, not {quoted(value)}")
    saved = os.fspath(options.optimized_model_filepath or "")
    if saved.lower().endswith(".ort") and not config_entry(options, "session.save_model_format"):
        raise ValueError(f"tensorlib cannot write the ORT format: give {printable(saved)} the suffix .onnx")
    folder = config_entry(options, _DATA_FOLDER)
    overrides = getattr(options, "_overrides", NO_OVERRIDES)
    return replace(overrides, data_folder=Path(folder).absolute() if folder else None, seed=current_seed())
