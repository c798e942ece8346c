"""The experimental operators that ONNX dropped at opset 10. Early image models still have them."""

from __future__ import annotations

from typing import Any, Literal

import tensorlib as tl
from onnx_frontend._building.builder import Builder
from onnx_frontend._graph.ir import Node, Value
from onnx_frontend._graph.operator import InferredShape, expansion, op
from onnx_frontend.ops._formulas import wide_dtype
from onnx_frontend.ops._rules import check_broadcasts_to
from onnx_frontend.ops.casts import cast
from tensorlib import Tensor


def _with_numbers(builder: Builder, x: Value, *steps: tuple[str, float | Value | None]) -> Value:
    """Applies operators in turn, each with a second operand or none. Numbers are not rounded to half."""
    if not x.dtype.is_floating_point:
        raise ValueError(f"its input cannot be {x}")
    result = cast(builder, x, wide_dtype(x.dtype))
    for name, other in steps:
        if other is not None and not isinstance(other, Value):
            other = builder.constant(tl.tensor(float(other), dtype=result.dtype))
        result = builder.node(name, result, other and cast(builder, other, result.dtype))
    return cast(builder, result, x.dtype)


@expansion("Affine")
def affine(builder: Builder, x: Value, *, alpha: float = 1.0, beta: float = 0.0) -> Value:
    return _with_numbers(builder, x, ("Mul", alpha), ("Add", beta))


@expansion("Scale")
def scaled(builder: Builder, x: Value, *, scale: float = 1.0) -> Value:
    return _with_numbers(builder, x, ("Mul", scale))


@expansion("ScaledTanh")
def scaled_tanh(builder: Builder, x: Value, *, alpha: float, beta: float) -> Value:
    return _with_numbers(builder, x, ("Mul", beta), ("Tanh", None), ("Mul", alpha))


@expansion("ParametricSoftplus")
def parametric_softplus(builder: Builder, x: Value, *, alpha: float, beta: float) -> Value:
    return _with_numbers(builder, x, ("Mul", beta), ("Softplus", None), ("Mul", alpha))


def _image(builder: Builder, x: Value) -> Value:
    return builder.node("Transpose", x, perm=(0, 1, 2, 3))  # this checks the rank, or settles it


@expansion("ImageScaler")
def image_scaler(
    builder: Builder, x: Value, *, scale: float = 1.0, bias: tuple[float, ...] = (0.0,)
) -> Value:
    x, by_channel = _image(builder, x), builder.constant(tl.tensor(bias, dtype=tl.float32).reshape(-1, 1, 1))
    check_broadcasts_to(by_channel, x.shape)
    return _with_numbers(builder, x, ("Mul", scale), ("Add", by_channel))


def _cropped(shape: Any, border: tuple[int, ...], scale: tuple[int, ...]) -> Any:
    if len(shape) != 4 or len(border) != 4 or len(scale) not in (0, 2) or min(border + scale) < 0:
        raise ValueError(f"it cannot crop {list(shape)} by a border of {list(border)} to {list(scale)}")
    left, top, right, bottom = border
    return *shape[:2], *(scale or (shape[2] - top - bottom, shape[3] - left - right))


def _cropped_shape(node: Node) -> InferredShape:
    return node[0].shape and _cropped(node[0].shape, node.get("border"), node.get("scale"))


@op("Crop", kernel="copy", shape=_cropped_shape)
def crop(x: Tensor, *, border: tuple[int, ...], scale: tuple[int, ...] = ()) -> Tensor:
    """`border` is left, top, right and bottom. With `scale`, that is the result's height and width."""
    height, width = _cropped(x.shape, border, scale)[2:]
    return x.narrow(2, border[1], height).narrow(3, border[0], width)


@expansion("DynamicSlice")
def dynamic_slice(
    builder: Builder, data: Value, starts: Value, ends: Value, axes: Value | None = None
) -> Value:
    return builder.node("Slice", data, starts, ends, axes)


@expansion("MeanVarianceNormalization")
def early_mean_variance_normalization(
    builder: Builder, x: Value, *, across_channels: Literal[0, 1] = 0, normalize_variance: Literal[0, 1] = 1
) -> Value:
    axes = (0, 1, 2, 3) if across_channels else (0, 2, 3)
    if normalize_variance:
        return builder.node("MeanVarianceNormalization", x, axes=axes)
    return builder.node("Sub", x, builder.node("ReduceMean", x, axes=axes))
