"""Products with an activation, as ONNX Runtime leaves them in the optimized models that it saves."""

from __future__ import annotations

from typing import Any

from onnx_frontend._building.builder import Builder
from onnx_frontend._graph.errors import quoted
from onnx_frontend._graph.ir import Value
from onnx_frontend.ops.contrib._declare import contrib, plus
from onnx_frontend.ops.convolution import expand_conv
from onnx_frontend.ops.products import expand_gemm

# With their attributes, in the order of FusedConv's activation_params.
_ACTIVATIONS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(["Relu", "Sigmoid", "Tanh", "Softplus", "Softsign", "HardSwish"], ()),
    **dict.fromkeys(["LeakyRelu", "Elu", "Celu", "ThresholdedRelu"], ("alpha",)),
    **dict.fromkeys(["HardSigmoid", "ScaledTanh", "ParametricSoftplus"], ("alpha", "beta")),
    "Selu": ("alpha", "gamma"),
    "Clip": ("min", "max"),
}


def _parameters(activation: str) -> tuple[str, ...]:
    if activation not in _ACTIVATIONS:
        raise ValueError(f"the activation {quoted(activation)} is not one of {', '.join(_ACTIVATIONS)}")
    return _ACTIVATIONS[activation]


@contrib("FusedConv")
def fused_conv(
    builder: Builder,
    x: Value,
    w: Value,
    b: Value | None = None,
    z: Value | None = None,
    *,
    activation: str = "",
    activation_params: tuple[float, ...] = (),
    **window: Any,
) -> Value:
    total = plus(builder, expand_conv(builder, x, w, b, **window), z)
    if not activation:
        return total
    if len(names := _parameters(activation)) > len(activation_params):
        raise ValueError(f"{activation} needs {len(names)} activation_params, not {len(activation_params)}")
    return builder.node(activation, total, **dict(zip(names, map(float, activation_params), strict=False)))


@contrib("FusedGemm")
def fused_gemm(
    builder: Builder,
    a: Value,
    b: Value,
    c: Value | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    activation: str = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
) -> Value:
    total = expand_gemm(builder, a, b, c, alpha=float(alpha), beta=float(beta), transA=transA, transB=transB)
    if not activation:
        return total
    given = {"alpha": activation_alpha, "beta": activation_beta, "gamma": activation_gamma}
    if not given.keys() >= set(names := _parameters(activation)):
        raise ValueError(f"it has no attributes for the {' and '.join(names)} of {activation}")
    numbers = {name: float(each) for name in names if (each := given[name]) is not None}
    return builder.node(activation, total, **numbers)
