"""Replays ONNX graphs as eager tensorlib calls, with ONNX Runtime's calling convention."""

from onnx_frontend._errors import InputError, ModelError, ModelWarning
from onnx_frontend._half.converting import Conversion, convert, to_half
from onnx_frontend._half.diagnosis import Diagnosis, NodeReport, diagnose
from onnx_frontend._loading.interface import ModelMetadata, NodeArg
from onnx_frontend._options import ExecutionMode, GraphOptimizationLevel, RunOptions, SessionOptions
from onnx_frontend._plan import Plan, Step
from onnx_frontend._profile import Profile, StepProfile
from onnx_frontend._registry import Registry
from onnx_frontend._runtime_api import (
    disable_telemetry_events,
    get_all_providers,
    get_available_providers,
    get_device,
    set_default_logger_severity,
    set_default_logger_verbosity,
)
from onnx_frontend._session import InferenceSession
from tensorlib import __version__

__all__ = [
    "Conversion",
    "Diagnosis",
    "ExecutionMode",
    "GraphOptimizationLevel",
    "InferenceSession",
    "InputError",
    "ModelError",
    "ModelMetadata",
    "ModelWarning",
    "NodeArg",
    "NodeReport",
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
    "set_default_logger_severity",
    "set_default_logger_verbosity",
    "to_half",
]
