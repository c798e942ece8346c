"""Small ONNX models for tests, written in ONNX's text syntax."""

import numpy as np
import onnx
import onnx.parser

from onnx_frontend import GraphOptimizationLevel, InferenceSession, SessionOptions


def graph(text, opset=17, **constants):
    """`float[]` is a tensor of any rank. Keywords become initializers."""
    imports = f'["": {opset}, "com.microsoft": 1, "mine": 1]'
    model = onnx.parser.parse_model(f"<ir_version: 10, opset_import: {imports}> g {text}")
    for name, value in constants.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(value), name))
    return model


def load(model, optimize=True, **options):
    settings = SessionOptions()
    if not optimize:
        settings.graph_optimization_level = GraphOptimizationLevel.ORT_DISABLE_ALL
    return InferenceSession(model, settings, **options)


def run(model, **feeds):
    return load(model).run(None, feeds)


def step_names(session):
    return [step.op for step in session.explain().steps]


def normal(seed, shape, dtype=np.float32, scale=1.0, shift=0.0):
    return (np.random.default_rng(seed).standard_normal(shape) * scale + shift).astype(dtype)
