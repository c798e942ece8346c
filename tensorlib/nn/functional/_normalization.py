"""The norms. Statistics are float32, and the result is rounded once."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence

import numpy as np

from tensorlib import linalg
from tensorlib._core import dispatch
from tensorlib._core.arrays import Array, through_numpy
from tensorlib._core.copying import cast, copy_of, deliver, dense
from tensorlib._core.dtypes import KERNEL_FLOATS, dtype, float32, float64, promote_types, wide_dtype
from tensorlib._core.launching import Plan, launch
from tensorlib._core.layout import Layout, Shape, broadcast_shape, dense_layout, plan_cache, wrap_dim
from tensorlib._core.rows import is_kernel_operand, normalize_groups, normalize_rows
from tensorlib._core.runtime import ffi
from tensorlib._core.tensor import Tensor, layout_in
from tensorlib._core.windows import Window
from tensorlib.nn.functional._checks import floating_layout, refuse_training, result_dtype
from tensorlib.nn.functional._windows import pool_any_dtype
from tensorlib.ops.formula import Formula

__all__ = [
    "batch_norm", "cosine_similarity", "group_norm", "instance_norm", "layer_norm", "local_response_norm",
    "normalize", "pairwise_distance", "rms_norm",
]  # fmt: skip

dispatch.register("batch_norm", "group_norm", "instance_norm")
dispatch.register_float32_only(
    "cosine_similarity", "local_response_norm", "normalize", "pairwise_distance", native=True
)

_AFFINE = Formula("x * weight + bias", "x", "weight", "bias")
_DIVIDE = Formula("x / norm", "x", "norm")
_FLOOR = Formula("maximum(norm, eps)", "norm", "eps")
_GAIN = Formula("weight / sqrt(variance + eps)", "weight", "variance", "eps")
_GAP = Formula("x - y + eps", "x", "y", "eps")
_STANDARDIZE = Formula("(x - mean) * gain + bias", "x", "mean", "gain", "bias")


def _wide(tensor: Tensor) -> Tensor:
    return cast(tensor, wide_dtype(tensor.dtype))


def _in_float64(
    x: Tensor,
    dims: Shape,
    weight: Tensor | None,
    bias: Tensor | None,
    eps: float,
    element: dtype,
    centered: bool = True,
) -> Tensor:
    def compute(values: Array, gain: Array | None, shift: Array | None) -> Array:
        count = math.prod(values.shape[dim] for dim in dims)
        values = values - values.sum(dims, keepdims=True) / count if centered else values
        values = values / np.sqrt(np.square(values).sum(dims, keepdims=True) / count + eps)
        return values * (1 if gain is None else gain) + (0 if shift is None else shift)

    return through_numpy(compute, x, weight, bias, result=element)


@plan_cache
def _row_dims(
    operation: str, x: Layout, weight: Layout | None, bias: Layout | None, out_dtype: dtype | None, *row: int
) -> tuple[Shape, dtype]:
    rank, row = len(x.shape), tuple(map(operator.index, row))
    if not row or x.shape[-len(row) :] != row:
        raise RuntimeError(f"{operation}: {x} does not end in the normalized shape {list(row)}")
    for given in (weight, bias):
        if given and given.shape != row:
            raise RuntimeError(f"{operation}: a weight or bias must have the shape {list(row)}, not {given}")
    return tuple(range(rank - len(row), rank)), result_dtype(operation, x, out_dtype)


def _row_norm(
    operation: str,
    x: Tensor,
    shape: int | Sequence[int],
    weight: Tensor | None,
    bias: Tensor | None,
    eps: float,
    out_dtype: dtype | None,
) -> Tensor:
    try:
        dims, element = _row_dims(
            operation,
            x._layout,
            None if weight is None else weight._layout,
            None if bias is None else bias._layout,
            out_dtype,
            *((shape,) if isinstance(shape, (int, Tensor)) else shape),
        )
    except AttributeError:
        given = ", ".join(type(each).__name__ for each in (x, weight, bias) if each is not None)
        raise TypeError(f"{operation}: expected Tensors, got {given}") from None
    if x._layout.dtype is float64:
        return _in_float64(x, dims, weight, bias, eps, element, centered=operation == "layer_norm")
    return normalize_rows(operation, x, dims, element, weight, bias, eps)


def layer_norm(
    input: Tensor,
    normalized_shape: int | Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    *,
    out_dtype: dtype | None = None,
) -> Tensor:
    """Standardize over the last dimensions. The weight and bias may differ in dtype from the input."""
    return _row_norm("layer_norm", input, normalized_shape, weight, bias, eps, out_dtype)


def rms_norm(
    input: Tensor,
    normalized_shape: int | Sequence[int],
    weight: Tensor | None = None,
    eps: float | None = None,
    *,
    out_dtype: dtype | None = None,
) -> Tensor:
    """Divide by the root mean square of the last dimensions. `eps` defaults to that of the computation."""
    if eps is None:
        eps = 2.0**-52 if layout_in("rms_norm", input).dtype is float64 else 2.0**-23
    return _row_norm("rms_norm", input, normalized_shape, weight, None, eps, out_dtype)


def _per_channel(operation: str, x: Tensor, *vectors: Tensor | None) -> list[Tensor | None]:
    """Vectors of a value per channel, shaped to broadcast against `x`."""
    if x.ndim < 2:
        raise RuntimeError(f"{operation}: expected [batch, channels, ...], got {x._layout}")
    for each in vectors:
        if each is not None and layout_in(operation, each).numel != x.shape[1]:
            raise RuntimeError(f"{operation}: {each._layout} is not a value for each channel of {x._layout}")
    shape = (x.shape[1], *[1] * (x.ndim - 2))
    return [None if each is None else each.reshape(shape) for each in vectors]


def _standardize(
    x: Tensor,
    mean: Tensor,
    variance: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    eps: float,
    element: dtype,
) -> Tensor:
    terms = (mean, variance, 1.0 if weight is None else weight, -0.0 if bias is None else bias)
    if any(isinstance(each, Tensor) and each.dtype is float64 for each in (x, *terms)):
        return through_numpy(
            lambda x, m, v, w, b: (x - m) / np.sqrt(v.astype(float) + eps) * w + b, x, *terms, result=element
        )
    gain = _GAIN(terms[2], variance, eps, out_dtype=float32)
    return _STANDARDIZE(x, mean, gain, terms[3], out_dtype=element)


def _group_norm(
    operation: str,
    x: Tensor,
    groups: int,
    weight: Tensor | None,
    bias: Tensor | None,
    eps: float,
    element: dtype,
) -> Tensor:
    weight, bias = _per_channel(operation, x, weight, bias)
    if groups < 1 or x.shape[1] % groups:
        raise RuntimeError(f"{operation}: the channels of {x._layout} do not make {groups} groups")
    is_wide = any(each is not None and each.dtype is float64 for each in (x, weight, bias))
    if not is_wide and x.ndim > 2 and (math.prod(x.shape[2:]) >= 32 or not x._layout.is_contiguous):
        return normalize_groups(x, groups, weight, bias, eps, element)
    rows = x.reshape(x.shape[0], groups, math.prod(x.shape[1:]) // groups)
    terms = 1.0 if weight is None else weight, -0.0 if bias is None else bias
    if is_wide:
        unit = _in_float64(rows, (2,), None, None, eps, float64).reshape(x.shape)
        return dense(unit * terms[0] + terms[1], element, x._layout.memory_order())
    if weight is None and bias is None:
        return normalize_rows("layer_norm", rows, (2,), element, epsilon=eps).reshape(x.shape)
    unit = normalize_rows("layer_norm", rows, (2,), float32, epsilon=eps).reshape(x.shape)
    return _AFFINE(unit, *terms, out_dtype=element)


def group_norm(
    input: Tensor,
    num_groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    *,
    out_dtype: dtype | None = None,
) -> Tensor:
    """Standardize each group of channels of each image. The memory order is kept."""
    element = result_dtype("group_norm", layout_in("group_norm", input), out_dtype)
    return _group_norm("group_norm", input, operator.index(num_groups), weight, bias, eps, element)


def instance_norm(
    input: Tensor,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
    *,
    out_dtype: dtype | None = None,
) -> Tensor:
    """Standardize each channel of each image. Running statistics are never updated."""
    element = result_dtype("instance_norm", layout_in("instance_norm", input), out_dtype)
    if not use_input_stats:
        return batch_norm(input, running_mean, running_var, weight, bias, eps=eps, out_dtype=element)
    if input.ndim < 3:
        raise ValueError(f"instance_norm: expected [batch, channels, *spatial], got {input._layout}")
    return _group_norm("instance_norm", input, max(input.shape[1], 1), weight, bias, eps, element)


@plan_cache
def _channels_plan(x: Layout, epsilon: float, element: dtype, *terms: Layout | None) -> Plan | None:
    """For a batch norm whose operands need no copy. The terms are mean, variance, weight and bias."""
    order, channels = x.memory_order(), x.shape[1]
    inner = math.prod(x.shape[dim] for dim in order[order.index(1) + 1 :])
    is_direct = x.dtype in KERNEL_FLOATS and element in KERNEL_FLOATS and x.is_dense_in(order)
    if not is_direct or not all(
        is_kernel_operand(each) and (not each or each.numel == channels) for each in terms
    ):
        return None
    if (channels if inner == 1 else inner) < 16:
        return None
    sizes, codes = (
        (x.numel // channels // inner, channels, inner),
        [(each or x).dtype._code for each in terms],
    )
    native = ffi.new("tl_normalize_channels_plan *", (*sizes, x.dtype._code, element._code, codes, epsilon))
    return Plan("normalize_channels", native, dense_layout(element, x.shape, order))


def batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
    *,
    out_dtype: dtype | None = None,
) -> Tensor:
    """Standardize each channel by the running statistics; with `training` and none, by the batch's own."""
    element = result_dtype("batch_norm", layout_in("batch_norm", input), out_dtype)
    if not input._layout.numel:
        return copy_of(input, element)
    vectors = running_mean, running_var, weight, bias
    if not training and running_mean is not None and running_var is not None and input.ndim > 1:
        layouts = [None if each is None else layout_in("batch_norm", each) for each in vectors]
        if plan := _channels_plan(input._layout, eps, element, *layouts):
            return launch(plan, input, *vectors)
    mean, variance, weight, bias = _per_channel("batch_norm", input, *vectors)
    if training:
        if mean is not None or variance is not None:
            raise refuse_training("batch_norm")
        one_image = input.transpose(0, 1).unsqueeze(0)
        result = _group_norm("batch_norm", one_image, max(input.shape[1], 1), weight, bias, eps, element)
        return dense(result.reshape(one_image.shape[1:]).transpose(0, 1))
    if mean is None or variance is None:
        raise RuntimeError("batch_norm: running_mean and running_var are needed for inference")
    return _standardize(input, mean, variance, weight, bias, eps, element)


def _unit_vectors(x: Tensor, p: float, dim: int | Sequence[int] | None, eps: float) -> Tensor:
    wide = _wide(x)
    return wide / linalg.vector_norm(wide, p, dim, keepdim=True).clamp_min(eps)


def normalize(
    input: Tensor,
    p: float = 2.0,
    dim: int | Sequence[int] | None = 1,
    eps: float = 1e-12,
    out: Tensor | None = None,
) -> Tensor:
    """Divide by the p-norm along `dim`, or by `eps` if that is larger."""
    element = floating_layout("normalize", input).dtype
    if element is not float64:
        norms = linalg.vector_norm(input, p, dim, keepdim=True, dtype=float32)
        return deliver("normalize", _DIVIDE(input, _FLOOR(norms, eps), out_dtype=element), out)
    return deliver("normalize", cast(_unit_vectors(input, p, dim, eps), element), out)


def cosine_similarity(x1: Tensor, x2: Tensor, dim: int = 1, eps: float = 1e-8) -> Tensor:
    """The cosine of the angle between vectors along `dim`."""
    first, second = (floating_layout("cosine_similarity", each) for each in (x1, x2))
    shape = broadcast_shape("cosine_similarity", (first.shape, second.shape))
    dim = wrap_dim("cosine_similarity", dim, len(shape))
    products = _unit_vectors(x1.expand(shape), 2, dim, eps) * _unit_vectors(x2.expand(shape), 2, dim, eps)
    return cast(products.sum(dim), first.dtype if first.dtype is second.dtype else products.dtype)


def pairwise_distance(
    x1: Tensor, x2: Tensor, p: float = 2.0, eps: float = 1e-6, keepdim: bool = False
) -> Tensor:
    """The p-norm of `x1 - x2 + eps` along the last dimension."""
    element = promote_types(*(floating_layout("pairwise_distance", each).dtype for each in (x1, x2)))
    gaps = x1.double() - x2 + eps if element is float64 else _GAP(x1, x2, eps, out_dtype=float32)
    return linalg.vector_norm(gaps, p, -1, keepdim, dtype=element)


def local_response_norm(
    input: Tensor, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0
) -> Tensor:
    """Divide by `(k + alpha * mean) ** beta`, where the mean is of the squares in `size` nearby channels."""
    layout = floating_layout("local_response_norm", input)
    if len(layout.shape) < 3:
        raise ValueError(f"local_response_norm: expected [batch, channels, *spatial], got {layout}")
    if not layout.numel:
        return input
    wide = _wide(input)
    squares = (wide * wide).reshape(*layout.shape[:2], -1).transpose(1, 2)
    window = Window((operator.index(size),), (1,), ((size // 2, (size - 1) // 2),), (1,))
    means = pool_any_dtype("local_response_norm", "mean_with_padding", squares, window, wide.dtype)
    return cast(wide / (means.transpose(1, 2).reshape(layout.shape) * alpha + k) ** beta, layout.dtype)
