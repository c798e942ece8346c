"""`install`, and the modules that it puts in the place of the onnxruntime package."""

from __future__ import annotations

import copy
import importlib.machinery
import importlib.metadata
import importlib.util
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

import tensorlib as tl
from onnx_frontend._graph import runtime_errors
from onnx_frontend._graph.errors import ModelError, printable
from onnx_frontend._graph.interface import ModelMetadata, NodeArg
from onnx_frontend._graph.ir import Products
from onnx_frontend._loading.files import ModelSource
from onnx_frontend._loading.options import load_options
from onnx_frontend._loading.registry import Registry
from onnx_frontend._session import options, runtime_api, session
from onnx_frontend._session.binding import IOBinding
from onnx_frontend._session.type_helper import TypeHelper
from onnx_frontend._session.values import OrtValue

_PACKAGE = "onnxruntime"
# The release whose calling convention this follows. Packages compare it with their minimum.
_VERSION = "1.32.0"
_RAISED = "Fail InvalidArgument InvalidGraph InvalidProtobuf NoSuchFile"
_ONLY_CAUGHT = """DeviceReset EPFail EngineError ModelLoadCanceled ModelLoaded ModelRequiresCompilation
    NoModel NotFound NotImplemented RuntimeException"""
# ONNX Runtime passes over any keyword that it does not know, and packages rely on that.
_OWN_KEYWORDS = ("fp32_ops", "registry", "weights", "products")


class InferenceSession(session.InferenceSession):
    """A session with the defaults that `install` was given, and the private fields that packages read."""

    _default_keywords: dict[str, Any] = {}
    _default_settings: dict[str, Any] = {}

    def __init__(
        self,
        path_or_bytes: ModelSource,
        sess_options: options.SessionOptions | None = None,
        providers: Sequence[Any] | None = None,
        provider_options: Sequence[Any] | None = None,
        **keywords: Any,
    ) -> None:
        if self._default_settings and isinstance(sess_options, options.SessionOptions | None):
            sess_options = copy.copy(sess_options or options.SessionOptions())
            for name, value in self._default_settings.items():
                if getattr(sess_options, name) == getattr(options.SessionOptions, name):
                    setattr(sess_options, name, value)
        ours = {name: value for name, value in keywords.items() if name in _OWN_KEYWORDS}
        super().__init__(path_or_bytes, sess_options, **self._default_keywords | ours)
        self._model_path = os.fspath(path_or_bytes) if isinstance(path_or_bytes, (str, os.PathLike)) else None
        self._model_bytes = path_or_bytes if isinstance(path_or_bytes, bytes) else None
        self._providers, self._provider_options = self.get_providers(), self.get_provider_options()
        self._inputs_meta, self._outputs_meta = self.get_inputs(), self.get_outputs()
        self._sess_options, self._model_meta = self.get_session_options(), self.get_modelmeta()

    def __reduce_ex__(self, protocol: Any) -> Any:
        """As the public class, which any later release has. A package's subclass stays its own."""
        if type(self) is not InferenceSession:
            return super().__reduce_ex__(protocol)
        return object.__new__, (session.InferenceSession,), self.__getstate__()


class _Distribution(importlib.metadata.Distribution):
    def read_text(self, filename: str) -> str | None:
        summary = f"tensorlib {tl.__version__}, in the place of ONNX Runtime"
        return {
            "METADATA": f"Metadata-Version: 2.1\nName: {_PACKAGE}\nVersion: {_VERSION}\nSummary: {summary}\n",
            "top_level.txt": f"{_PACKAGE}\n",
        }.get(filename)

    def locate_file(self, path: Any) -> Any:
        return Path(__file__).parent / path


class _MetadataFinder(importlib.metadata.DistributionFinder):
    """Packages ask importlib.metadata whether onnxruntime is there, and some then install it with pip."""

    def find_spec(self, *arguments: Any) -> None:
        return None

    def find_distributions(self, context: Any = None) -> Iterator[_Distribution]:
        if (getattr(context, "name", None) or _PACKAGE).lower() == _PACKAGE:
            yield _Distribution()


def _members(module: ModuleType, names: str) -> dict[str, Any]:
    return {name: getattr(module, name) for name in names.split()}


def _contents() -> dict[str, dict[str, Any]]:
    """What each module holds, by its name below the package."""
    errors = _members(runtime_errors, _RAISED)
    errors |= {name: type(name, (ModelError,), {}) for name in _ONLY_CAUGHT.split()}
    common = {
        **_members(options, "ExecutionMode ExecutionOrder GraphOptimizationLevel RunOptions SessionOptions"),
        **_members(runtime_api, " ".join(runtime_api.__all__)),
        "InferenceSession": InferenceSession,
        "IOBinding": IOBinding,
        "ModelMetadata": ModelMetadata,
        "NodeArg": NodeArg,
        "OrtValue": OrtValue,
        "SessionIOBinding": IOBinding,
        "get_version_string": lambda: _VERSION,
    }
    about = {"__version__": _VERSION, "package_name": _PACKAGE}
    return {
        "": common | about,
        ".capi": {},
        ".capi._pybind_state": common | errors,
        ".capi.build_and_package_info": about,
        ".capi.onnxruntime_inference_collection": common | {"Session": session.InferenceSession},
        ".capi.onnxruntime_pybind11_state": common | errors,
        ".transformers": {},
        ".transformers.io_binding_helper": {"TypeHelper": TypeHelper},
    }


def _add_modules() -> None:
    """Their search paths are empty, so nothing below them can come from the real package."""
    for suffix, members in _contents().items():
        spec = importlib.machinery.ModuleSpec(_PACKAGE + suffix, None, origin=__file__, is_package=True)
        spec.has_location = True
        module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        vars(module).update(members)
        parent, _, name = spec.name.rpartition(".")
        if parent:
            setattr(sys.modules[parent], name, module)
    sys.meta_path.insert(0, _MetadataFinder())


def install(
    *,
    fp32_ops: Iterable[str] = (),
    registry: Registry | None = None,
    weights: str | tl.dtype | None = None,
    products: Products = "auto",
    **session_options: Any,
) -> None:
    """Make `import onnxruntime` give tensorlib in this process, whether or not the real one is installed.

    Call it before importing anything that imports onnxruntime. The arguments are defaults for the sessions
    that are opened through that name: those of `InferenceSession`, and any field of `SessionOptions`.
    Another call replaces them.
    """
    present = sys.modules.get(_PACKAGE)
    opener = getattr(present, "InferenceSession", None)
    if present is not None and opener not in (InferenceSession, session.InferenceSession):
        raise RuntimeError(
            f"onnxruntime is already imported, from {printable(getattr(present, '__file__', present))}: call "
            "onnx_frontend.install() before importing it, or any package that does"
        )
    checked = load_options(fp32_ops, registry, weights, products)
    options.SessionOptions(**session_options)  # refuses a name that is no option
    InferenceSession._default_settings = session_options
    InferenceSession._default_keywords = {name: getattr(checked, name) for name in _OWN_KEYWORDS}
    if opener is not InferenceSession:
        _add_modules()


install.__module__ = "onnx_frontend"
