"""Replays ONNX graphs as eager tensorlib calls, with ONNX Runtime's calling convention."""

import sys as _sys

from onnx_frontend._display.plan import Plan, Step
from onnx_frontend._display.profile import Profile, StepProfile
from onnx_frontend._graph.errors import InputError, ModelError, ModelWarning
from onnx_frontend._graph.interface import ModelMetadata, NodeArg
from onnx_frontend._half.converting import Conversion, convert, to_half
from onnx_frontend._half.diagnosis import Diagnosis, NodeReport, diagnose
from onnx_frontend._loading.registry import Registry
from onnx_frontend._session.binding import IOBinding
from onnx_frontend._session.options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
)
from onnx_frontend._session.runtime_api import (
    disable_telemetry_events,
    get_all_providers,
    get_available_providers,
    get_device,
    set_default_logger_severity,
    set_default_logger_verbosity,
)
from onnx_frontend._session.session import InferenceSession
from onnx_frontend._session.stand_in import install
from onnx_frontend._session.values import OrtValue
from tensorlib import __version__

__all__ = [
    "Conversion",
    "Diagnosis",
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "InputError",
    "ModelError",
    "ModelMetadata",
    "ModelWarning",
    "NodeArg",
    "NodeReport",
    "OrtValue",
    "Plan",
    "Profile",
    "Registry",
    "RunOptions",
    "SessionOptions",
    "Step",
    "StepProfile",
    "__version__",
    "convert",
    "diagnose",
    "disable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_device",
    "install",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
    "to_half",
]

# Stored pickles of public classes and functions may name these modules.
for _stored, _current in {
    "_loading.interface": "_graph.interface",
    "_plan": "_display.plan",
    "_profile": "_display.profile",
    "_runtime_api": "_session.runtime_api",
    "_tables": "_display.tables",
}.items():
    _sys.modules[f"{__name__}.{_stored}"] = _sys.modules[f"{__name__}.{_current}"]
