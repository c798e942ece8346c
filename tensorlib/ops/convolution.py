"""Convolution in one to three dimensions."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, TypedDict, Unpack

import numpy as np

from tensorlib._core import dispatch
from tensorlib._core.arrays import Array, through_numpy
from tensorlib._core.copying import cast, dense
from tensorlib._core.dtypes import COMPUTED_IN_FLOAT32, dtype, float32
from tensorlib._core.epilogue import Activation, fill_epilogue, finish_apart
from tensorlib._core.launching import Plan, launch
from tensorlib._core.layout import Layout, Shape, channels_last_order, dense_layout, plan_cache
from tensorlib._core.rows import is_kernel_operand, kernel_dtype, kernel_operand
from tensorlib._core.runtime import ffi, lib
from tensorlib._core.tensor import Tensor, layout_in
from tensorlib._core.windows import Padding, Sizes, Window, frozen, is_channels_last, pads_for, sizes_for
from tensorlib.ops.conv_weights import check_filters, pack_conv_weight
from tensorlib.ops.matmul import product_dtype
from tensorlib.ops.packing import PackedLayout, PackedWeight
from tensorlib.ops.views import reshape, unsqueeze

__all__ = ["conv1d", "conv2d", "conv3d", "pack_conv_weight"]

dispatch.register("conv")

Weight = Tensor | PackedWeight
# Stride, padding, dilation and groups, with no lists among them.
Geometry = tuple[Any, Any, Any, int]


class Fused(TypedDict, total=False):
    """`activation(conv(input) * scale + bias + residual)`, rounded to `out_dtype`."""

    scale: Tensor | None
    residual: Tensor | None
    activation: Activation
    out_dtype: dtype | None


def _window(name: str, x: Layout, weight: Layout | PackedLayout, geometry: Geometry) -> tuple[Window, Shape]:
    """The window, and the result's shape."""
    stride, padding, dilation, groups = geometry
    check_filters(name, weight, groups)
    if x.shape[1] != weight.shape[1] * groups:
        raise RuntimeError(f"{name}: the weight {weight} in {groups} groups does not suit the input {x}")
    kernel = tuple(weight.shape[2:])
    stride, dilation = (
        sizes_for(name, "stride and dilation", each, len(kernel)) for each in (stride, dilation)
    )
    if padding == "same" and set(stride) == {1}:
        totals = (step * (size - 1) for size, step in zip(kernel, dilation, strict=True))
        padding = [(total // 2, total - total // 2) for total in totals]
    elif isinstance(padding, str):
        if padding != "valid":
            raise RuntimeError(f"{name}: padding is sizes, 'valid', or 'same' at stride 1; not {padding!r}")
        padding = 0
    window = Window(kernel, stride, pads_for(name, padding, len(kernel)), dilation)
    return window, (x.shape[0], weight.shape[0], *window.output_size(name, x.shape[2:]))


class _Plan(NamedTuple):
    kernel: Plan | None  # None if the residual broadcasts
    dtype: dtype
    is_direct: bool  # no operand needs a copy


@plan_cache
def _plan(
    name: str,
    x: Layout,
    weight: PackedLayout,
    geometry: Geometry,
    activation: Activation,
    out_dtype: dtype | None,
    scale: Layout | None,
    bias: Layout | None,
    residual: Layout | None,
) -> _Plan:
    groups = geometry[-1]
    if weight.kind != "conv" or weight.details[2] != groups:
        raise RuntimeError(f"{name}: cannot use a weight of {weight} with {groups} groups")
    window, shape = _window(name, x, weight, geometry)
    if any(each and each.shape != shape[1:2] for each in (scale, bias)):
        raise RuntimeError(f"{name}: a bias or scale needs {shape[1]} values, not {bias or scale}")
    method, weight_code, _ = weight.details
    if method == lib.TL_CONV_WINOGRAD and {*window.stride, *window.dilation} != {1}:
        raise RuntimeError(f"{name}: a weight packed for Winograd needs stride and dilation 1")
    element, order = product_dtype(name, x.dtype, weight.dtype, out_dtype), channels_last_order(len(shape))
    result = dense_layout(kernel_dtype(element), shape, order)
    if residual and residual.shape != shape:
        return _Plan(None, element, False)
    native = ffi.new("tl_conv_plan *")
    window.fill(native.window, x.shape, shape[2:])
    native.filters, native.groups, native.method = shape[1], groups, method
    native.in_dtype, native.weight_dtype = kernel_dtype(x.dtype)._code, weight_code
    fill_epilogue(native.epilogue, result.dtype, activation, scale, bias, residual)
    images = x, residual or x
    is_direct = all(each.is_dense_in(order) and each.dtype is kernel_dtype(each.dtype) for each in images)
    plan = Plan("conv" if result.numel else "nothing", native, result)
    return _Plan(plan, element, is_direct and is_kernel_operand(scale) and is_kernel_operand(bias))


def _convolve_packed(
    name: str,
    x: Tensor,
    weight: PackedWeight,
    bias: Tensor | None,
    geometry: Geometry,
    scale: Tensor | None = None,
    residual: Tensor | None = None,
    activation: Activation = None,
    out_dtype: dtype | None = None,
) -> Tensor:
    plan, element, is_direct = _plan(
        name,
        x._layout,
        weight._layout,
        geometry,
        activation,
        out_dtype,
        None if scale is None else scale._layout,
        None if bias is None else bias._layout,
        None if residual is None else residual._layout,
    )
    if plan is None:
        sums = _convolve_packed(name, x, weight, bias, geometry, scale, out_dtype=float32)
        return finish_apart(sums, [residual], activation, element)
    if not is_direct:
        order = channels_last_order(x.ndim)
        x, residual = kernel_operand(x, order), None if residual is None else kernel_operand(residual, order)
        scale, bias = (None if each is None else kernel_operand(each) for each in (scale, bias))
    result = launch(plan, x, weight, scale, bias, residual)
    return result if plan.layout.dtype is element else cast(result, element)


def _convolve_arrays(x: Array, weight: Array, window: Window, groups: int) -> Array:
    """The cold path, for float64 and integers."""
    rank = len(window.kernel)
    reach = [(size - 1) * step + 1 for size, step in zip(window.kernel, window.dilation, strict=True)]
    padded = np.pad(x, ((0, 0), (0, 0), *window.pads))
    patches = np.lib.stride_tricks.sliding_window_view(padded, reach, tuple(range(2, 2 + rank)))
    patches = patches[tuple(slice(None, None, step) for step in (1, 1, *window.stride, *window.dilation))]
    axes = ([1, *range(2 + rank, 2 + 2 * rank)], list(range(1, 2 + rank)))
    parts = zip(np.split(patches, groups, 1), np.split(weight, groups), strict=True)
    return np.moveaxis(
        np.concatenate([np.tensordot(part, filters, axes) for part, filters in parts], -1), -1, 1
    )


def convolve_batch(
    name: str, x: Tensor, weight: Weight, bias: Tensor | None, geometry: Geometry, fused: Fused
) -> Tensor:
    if isinstance(weight, PackedWeight):
        return _convolve_packed(name, x, weight, bias, geometry, **fused)
    window, shape = _window(name, x._layout, weight._layout, geometry)
    groups = geometry[-1]
    if x.is_meta:
        return x.new_empty(shape, dtype=product_dtype(name, x.dtype, weight.dtype, fused.get("out_dtype")))
    if weight.dtype in COMPUTED_IN_FLOAT32:
        return _convolve_packed(name, x, pack_conv_weight(weight, groups), bias, geometry, **fused)
    element = product_dtype(name, x.dtype, weight.dtype, fused.pop("out_dtype", None))
    if any(value is not None for value in fused.values()):
        raise RuntimeError(f"{name}: {', '.join(fused)} need half or float32 operands, not {element}")
    if bias is not None and bias.shape != shape[1:2]:
        raise RuntimeError(f"{name}: the bias needs {shape[1]} values, not {bias._layout}")
    result = through_numpy(_convolve_arrays, x, weight, window, groups)
    return result if bias is None else result + reshape(cast(bias, element), shape[1], *[1] * len(shape[2:]))


def run_batched(
    function: Callable[..., Tensor],
    name: str,
    rank: int,
    x: Tensor,
    weight: Weight,
    bias: Tensor | None,
    geometry: tuple[Any, ...],
    fused: Fused,
) -> Tensor:
    """Supply a missing batch dimension, and choose the result's memory format."""
    layout, is_packed = layout_in(name, x), isinstance(weight, PackedWeight)
    weight_layout = weight._layout if is_packed else layout_in(name, weight)
    if unknown := fused.keys() - Fused.__optional_keys__:
        raise TypeError(f"{name}() got an unexpected keyword argument {min(unknown)!r}")
    for each in (bias, fused.get("scale"), fused.get("residual")):
        if each is not None:
            layout_in(name, each)
    if len(weight_layout.shape) != rank + 2 or not rank < len(layout.shape) <= rank + 2:
        raise RuntimeError(
            f"{name}: expected an input of {rank + 1} or {rank + 2} dimensions and a weight of {rank + 2}, "
            f"got {layout} and {weight_layout}"
        )
    try:
        hash(geometry)
    except TypeError:
        geometry = frozen(geometry)
    if len(layout.shape) == rank + 2:
        result = function(name, x, weight, bias, geometry, fused)
        return (
            result
            if is_packed
            else dense(result, order=layout.memory_order() if is_channels_last(layout) else None)
        )
    if (residual := fused.get("residual")) is not None:
        fused["residual"] = unsqueeze(residual, 0)
    result = function(name, unsqueeze(x, 0), weight, bias, geometry, fused)
    return reshape(result if is_packed else dense(result), result.shape[1:])


def _convolve(
    name: str, rank: int, x: Tensor, weight: Weight, bias: Tensor | None, geometry: Geometry, fused: Fused
) -> Tensor:
    """A model's calls take the short way: between kernels, each Python frame runs from a cold cache."""
    try:
        if isinstance(weight, PackedWeight) and len(x._layout.shape) == len(weight._layout.shape) == rank + 2:
            return _convolve_packed(name, x, weight, bias, geometry, **fused)
    except (AttributeError, TypeError):
        pass  # the long way copes with lists, and names a wrong argument
    return run_batched(convolve_batch, name, rank, x, weight, bias, geometry, fused)


def conv1d(
    input: Tensor,
    weight: Weight,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Padding | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
    **fused: Unpack[Fused],
) -> Tensor:
    """Convolve [batch, channels, length] in float32, and round once.

    Beyond PyTorch: the weight may be packed or narrower than the input; `padding` may hold a (before, after)
    pair for each dimension; and the keywords compute `activation(conv(input) * scale + bias + residual)` in
    the same call, before the rounding to `out_dtype`.
    """
    return _convolve("conv1d", 1, input, weight, bias, (stride, padding, dilation, groups), fused)


def conv2d(
    input: Tensor,
    weight: Weight,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Padding | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
    **fused: Unpack[Fused],
) -> Tensor:
    """Convolve over two spatial dimensions. See `conv1d`."""
    return _convolve("conv2d", 2, input, weight, bias, (stride, padding, dilation, groups), fused)


def conv3d(
    input: Tensor,
    weight: Weight,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Padding | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
    **fused: Unpack[Fused],
) -> Tensor:
    """Convolve over three spatial dimensions. See `conv1d`."""
    return _convolve("conv3d", 3, input, weight, bias, (stride, padding, dilation, groups), fused)
