"""Normalizations by channel, by group and along chosen axes."""

from __future__ import annotations

import math
from typing import Literal

import tensorlib as tl
from onnx_frontend._building.builder import Builder
from onnx_frontend._graph.ir import Node, Value
from onnx_frontend._graph.operator import INTERNAL, expansion, op
from onnx_frontend.ops._formulas import SQUARE, Step, wide_dtype
from onnx_frontend.ops._rules import distinct_axes, same_shape, wrap_axis
from tensorlib import Tensor

F = tl.nn.functional

_AFFINE = tl.Formula("x * scale + shift", "x", "scale", "shift")
_CENTRE = Step("x - mean", "x mean")
_OVER_NORM = Step("where(norm == 0, 0, x / norm)", "x norm")
_OVER_DEVIATION = Step("x / (norm * k + epsilon)", "x norm k epsilon")
_LRN_INPUTS = "x mean alpha beta bias"
_LRN = Step("x / (bias + alpha * mean) ** beta", _LRN_INPUTS)
# The same for a positive base, from vectorized functions.
_POSITIVE_LRN = tl.Formula("x * exp(-beta * log(bias + alpha * mean))", *_LRN_INPUTS.split())


@expansion("BatchNormalization", since=7)
def batch_normalization(
    builder: Builder,
    x: Value,
    scale: Value,
    bias: Value,
    mean: Value,
    variance: Value,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: int = 1,
    training_mode: int = 0,
    opset: int,
    output_count: int,
) -> list[Value]:
    vectors = scale, bias, mean, variance
    if training_mode:
        return builder.nodes("TrainingBatchNorm", 3, x, *vectors, epsilon=epsilon, momentum=momentum)
    if output_count > 1:
        raise ValueError("only training gives more than one output, and it needs training_mode (opset 14)")
    if x.dtype is tl.float64 or any(each.constant is None or each.rank != 1 for each in vectors):
        return [builder.node("BatchNorm", x, *vectors, epsilon=epsilon, spatial=spatial)]
    if len({each.shape for each in vectors}) > 1:
        raise ValueError(f"its scale, bias, mean and variance differ in length: {list(vectors)}")
    weight, shift, centre, spread = (each.constant.double() for each in vectors)
    gain = weight / tl.sqrt(spread + epsilon)
    terms = (builder.constant(each.float()) for each in (gain, shift - centre * gain))
    return [builder.node("ChannelAffine", x, *terms)]


def _check_channels(channels: object, length: object) -> None:
    if isinstance(channels, int) and channels != length:
        raise ValueError(f"its input has {channels} channels, but its parameters are for {length}")


def _check_affine(node: Node) -> None:
    if (shape := node[0].shape) is not None and node[1].shape:
        _check_channels(shape[1] if len(shape) > 1 else 1, node[1].shape[0])


@op("ChannelAffine", domain=INTERNAL, kernel="mul", shape=same_shape, check=_check_affine)
def channel_affine(x: Tensor, scale: Tensor, shift: Tensor, *, out_dtype: tl.dtype | None = None) -> Tensor:
    """`x * scale + shift`, with a float32 scale and shift for each index of axis 1."""
    _check_channels(x.shape[1] if x.ndim > 1 else 1, len(scale))
    shape = (len(scale), *(1,) * (x.ndim - 2))
    return _AFFINE(x, scale.reshape(shape), shift.reshape(shape), out_dtype=out_dtype or x.dtype)


@op("BatchNorm", domain=INTERNAL, kernel="batch_norm", shape=same_shape)
def batch_norm(
    x: Tensor, scale: Tensor, bias: Tensor, mean: Tensor, variance: Tensor, *, epsilon: float, spatial: int
) -> Tensor:
    """Unless `spatial`, every position of every channel has statistics of its own."""
    if x.ndim > 1 and spatial:
        return F.batch_norm(x, mean, variance, scale, bias, eps=epsilon)
    rows = x.reshape(len(x), math.prod(x.shape[1:]))
    return F.batch_norm(rows, mean, variance, scale, bias, eps=epsilon).reshape(x.shape)


@op(
    "TrainingBatchNorm",
    domain=INTERNAL,
    shape=lambda node: [node[i].shape for i in (0, 3, 4)],
    dtypes=lambda node: [node[i].dtype for i in (0, 3, 4)],
)
def training_batch_norm(
    x: Tensor, scale: Tensor, bias: Tensor, mean: Tensor, variance: Tensor, *, epsilon: float, momentum: float
) -> tuple[Tensor, ...]:
    channels = x if x.ndim > 1 else x.unsqueeze(1)
    if not mean.shape == variance.shape == channels.shape[1:2]:
        raise ValueError(f"its input has {channels.shape[1]} channels, unlike its mean or its variance")
    own_variance, own_mean = tl.var_mean(channels, (0, *range(2, x.ndim)), correction=0)
    running = (
        (old * momentum + new * (1 - momentum)).to(old.dtype)
        for old, new in ((mean, own_mean), (variance, own_variance))
    )
    return batch_norm(x, scale, bias, own_mean, own_variance, epsilon=epsilon, spatial=1), *running


@op("InstanceNormalization", kernel="instance_norm", shape=same_shape, reduces=True)
def instance_normalization(
    input: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float = 1e-5, out_dtype: tl.dtype | None = None
) -> Tensor:
    return F.instance_norm(input, weight=scale, bias=bias, eps=epsilon, out_dtype=out_dtype)


@op("GroupNormalization", kernel="group_norm", shape=same_shape, reduces=True)
def group_normalization(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    *,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: int = 1,
    opset: int,
    out_dtype: tl.dtype | None = None,
) -> Tensor:
    if opset < 21 and x.ndim > 1 and 0 < num_groups == scale.numel():  # one value for each group
        scale, bias = (each.repeat_interleave(x.shape[1] // num_groups) for each in (scale, bias))
    return F.group_norm(x, num_groups, scale, bias, epsilon, out_dtype=out_dtype)


@op("LpNormalization", kernel="vector_norm", shape=same_shape, reduces=True)
def lp_normalization(
    input: Tensor, *, axis: int = -1, p: Literal[1, 2] = 2, out_dtype: tl.dtype | None = None
) -> Tensor:
    norm = tl.linalg.vector_norm(input, p, wrap_axis(axis, input.ndim), True, dtype=wide_dtype(input.dtype))
    return _OVER_NORM(input, norm, out_dtype=out_dtype)


@op("MeanVarianceNormalization", since=9, kernel="mean", shape=same_shape, reduces=True)
def mean_variance_normalization(
    x: Tensor, *, axes: tuple[int, ...] = (0, 2, 3), epsilon: float = 1e-9, out_dtype: tl.dtype | None = None
) -> Tensor:
    dims, wide = distinct_axes(axes or range(x.ndim), x.ndim), wide_dtype(x.dtype)
    centred = _CENTRE(x, tl.mean(x, dims, True, dtype=wide), out_dtype=wide)
    count = max(math.prod(x.shape[dim] for dim in dims), 1)
    norm = tl.linalg.vector_norm(centred, 2, dims, True)
    return _OVER_DEVIATION(centred, norm, count**-0.5, epsilon, out_dtype=out_dtype or x.dtype)


@op("LRN", kernel="avg_pool", shape=same_shape)
def local_response_normalization(
    x: Tensor, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Tensor:
    if x.ndim < 2 or size < 1:
        raise ValueError(f"it cannot take windows of {size} channels from a shape of {list(x.shape)}")
    if not x.numel():
        return x
    # With the channels as the pooled axis, the positions are what the kernel vectorizes over.
    squares = SQUARE(x, out_dtype=tl.float32).reshape(*x.shape[:2], -1).transpose(1, 2)
    means = F.avg_pool1d(squares, size, 1, (((size - 1) // 2, size // 2),), channels_last=True)
    step = _POSITIVE_LRN if bias > 0 and alpha >= 0 and x.dtype is not tl.float64 else _LRN
    return step(x, means.transpose(1, 2).reshape(x.shape), alpha, beta, bias, out_dtype=x.dtype)
