"""Replays ONNX graphs as eager tensorlib calls, with ONNX Runtime's calling convention."""

from onnx_frontend._errors import InputError, ModelError, ModelWarning
from onnx_frontend._loading.interface import ModelMetadata, NodeArg
from onnx_frontend._options import ExecutionMode, GraphOptimizationLevel, RunOptions, SessionOptions
from onnx_frontend._plan import Plan, Step
from onnx_frontend._registry import Registry
from onnx_frontend._session import InferenceSession

__all__ = [
    "ExecutionMode",
    "GraphOptimizationLevel",
    "InferenceSession",
    "InputError",
    "ModelError",
    "ModelMetadata",
    "ModelWarning",
    "NodeArg",
    "Plan",
    "Registry",
    "RunOptions",
    "SessionOptions",
    "Step",
]
