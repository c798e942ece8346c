"""Softmax, layer norm and RMS norm: the operators that fusions also write."""

from __future__ import annotations

import math

import tensorlib as tl
from onnx_frontend._builder import Builder
from onnx_frontend._dims import is_static
from onnx_frontend._element_types import ELEMENT_TYPES, dtype_of
from onnx_frontend._ir import Value
from onnx_frontend._operator import INTERNAL, expansion, op
from onnx_frontend.ops._rules import check_broadcasts_to, same_shape, wrap_axis
from tensorlib import Tensor

F = tl.nn.functional


@op("Softmax", kernel="softmax", shape=same_shape, reduces=True)
def softmax(
    input: Tensor, *, axis: int | None = None, opset: int, out_dtype: tl.dtype | None = None
) -> Tensor:
    if opset >= 13:
        return tl.softmax(input, wrap_axis(-1 if axis is None else axis, input.ndim), dtype=out_dtype)
    return tl.softmax(as_rows(input, 1 if axis is None else axis), 1, dtype=out_dtype).reshape(input.shape)


def as_rows(input: Tensor, axis: int) -> Tensor:
    """Before opset 13, all axes from `axis` on form one row."""
    axis = wrap_axis(axis, input.ndim)
    return input.reshape(math.prod(input.shape[:axis]), math.prod(input.shape[axis:]))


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
    row = x.shape[wrap_axis(axis, len(x.shape)) :] if x.shape is not None else None
    if (
        row is not None
        and is_static(row)
        and all(each.shape == row and each.dtype is x.dtype for each in weights)
    ):
        return builder.node(
            "LayerNorm" if centred else "RMSNorm", x, *weights, normalized_shape=row, eps=epsilon
        )
    result = builder.node("Standardize", x, axis=axis, epsilon=epsilon, centred=centred)
    result = builder.node("Cast", result, to=ELEMENT_TYPES[weights[0].dtype])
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
    if output_count > 1:
        wide = builder.node("Cast", x, to=ELEMENT_TYPES[tl.promote_types(x.dtype, tl.float32)])
        statistics = builder.nodes("RowStatistics", 2, wide, axis=axis, epsilon=epsilon)
        outputs += [builder.node("Cast", each, to=ELEMENT_TYPES[dtype_of(stash_type)]) for each in statistics]
    return outputs


@op("RowStatistics", domain=INTERNAL)
def row_statistics(x: Tensor, *, axis: int, epsilon: float) -> tuple[Tensor, Tensor]:
    """The mean and the inverse standard deviation."""
    axes = tuple(range(wrap_axis(axis, x.ndim), x.ndim))
    return x.mean(axes, keepdim=True), tl.rsqrt(x.var(axes, correction=0, keepdim=True) + epsilon)


@expansion("RMSNormalization", "SimplifiedLayerNormalization")
def rms_normalization(
    builder: Builder, x: Value, scale: Value, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Value:
    return _normalized(builder, x, [scale], axis, epsilon, centred=False)
