"""The spellings of GELU."""

from __future__ import annotations

from onnx_frontend._building.builder import Builder
from onnx_frontend._graph.ir import Value
from onnx_frontend.ops.contrib._declare import contrib, plus, require_shape, width_of


@contrib("Gelu")
def gelu(builder: Builder, x: Value) -> Value:
    return builder.node("Gelu", x)


@contrib("BiasGelu")
def bias_gelu(builder: Builder, x: Value, bias: Value) -> Value:
    require_shape("bias", bias, width_of(x))
    return builder.node("Gelu", plus(builder, x, bias))


@contrib("FastGelu")
def fast_gelu(builder: Builder, x: Value, bias: Value | None = None) -> Value:
    require_shape("bias", bias, width_of(x))
    return builder.node("Gelu", plus(builder, x, bias), approximate="tanh")


@contrib("QuickGelu")
def quick_gelu(builder: Builder, x: Value, *, alpha: float = 1.702) -> Value:
    return builder.node("Swish", x, alpha=float(alpha))
