"""Layer norm and RMS norm, which fusions also write."""

from __future__ import annotations

import tensorlib as tl
from onnx_frontend._building.builder import Builder
from onnx_frontend._graph.dims import is_static
from onnx_frontend._graph.element_types import dtype_of
from onnx_frontend._graph.ir import Value
from onnx_frontend._graph.operator import INTERNAL, expansion, op
from onnx_frontend.ops._rules import check_broadcasts_to, same_shape, wrap_axis
from onnx_frontend.ops.casts import cast
from tensorlib import Tensor

F = tl.nn.functional


op(
    "LayerNorm",
    domain=INTERNAL,
    kernel="layer_norm",
    shape=same_shape,
    reduces=True,
    inputs=("input", "weight", "bias"),
)(F.layer_norm)
op("RMSNorm", domain=INTERNAL, kernel="rms_norm", shape=same_shape, reduces=True, inputs=("input", "weight"))(
    F.rms_norm
)


@op("Standardize", domain=INTERNAL, kernel=("layer_norm", "rms_norm"), shape=same_shape, reduces=True)
def standardize(
    x: Tensor, *, axis: int, epsilon: float, centred: bool, out_dtype: tl.dtype | None = None
) -> Tensor:
    """A norm with no weights, over sizes that are known only at run time."""
    norm = F.layer_norm if centred else F.rms_norm
    return norm(x, x.shape[wrap_axis(axis, x.ndim) :], eps=epsilon, out_dtype=out_dtype)


def _normalized(
    builder: Builder, x: Value, weights: list[Value], axis: int, epsilon: float, centred: bool
) -> Value:
    for weight in weights:
        check_broadcasts_to(weight, x.shape)
    row = None if x.shape is None else x.shape[wrap_axis(axis, len(x.shape)) :]
    if is_static(row) and all(each.shape == row and each.dtype is x.dtype for each in weights):
        name = "LayerNorm" if centred else "RMSNorm"
        return builder.node(name, x, *weights, normalized_shape=row, eps=epsilon)
    result = builder.node("Standardize", x, axis=axis, epsilon=epsilon, centred=centred)
    result = cast(builder, result, weights[0].dtype)
    for name, weight in zip(("Mul", "Add"), weights, strict=False):
        result = builder.node(name, result, weight)
    return result


@expansion("LayerNormalization")
def layer_normalization(
    builder: Builder,
    x: Value,
    scale: Value,
    bias: Value | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
    output_count: int,
) -> list[Value]:
    outputs = [_normalized(builder, x, [scale, bias] if bias else [scale], axis, epsilon, centred=True)]
    return outputs + (_statistics(builder, x, axis, epsilon, stash_type, True) if output_count > 1 else [])


def _statistics(
    builder: Builder, x: Value, axis: int, epsilon: float, stash_type: int, centred: bool
) -> list[Value]:
    wide = cast(builder, x, tl.promote_types(x.dtype, tl.float32))
    statistics = builder.nodes("RowStatistics", 2, wide, axis=axis, epsilon=epsilon, centred=centred)
    return [cast(builder, each, dtype_of(stash_type)) for each in statistics]


@op("RowStatistics", domain=INTERNAL)
def row_statistics(x: Tensor, *, axis: int, epsilon: float, centred: bool) -> tuple[Tensor, Tensor]:
    """The mean that the norm subtracts, and the factor that it then applies."""
    axes = tuple(range(wrap_axis(axis, x.ndim), x.ndim))
    mean = x.mean(axes, keepdim=True)
    mean = mean if centred else tl.zeros_like(mean)
    return mean, tl.rsqrt((x - mean).square().mean(axes, keepdim=True) + epsilon)


@expansion("RMSNormalization", "SimplifiedLayerNormalization")
def rms_normalization(
    builder: Builder,
    x: Value,
    scale: Value,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
    output_count: int,
) -> list[Value]:
    outputs = [_normalized(builder, x, [scale], axis, epsilon, centred=False)]
    return outputs + (
        _statistics(builder, x, axis, epsilon, stash_type, False)[1:] if output_count > 1 else []
    )
