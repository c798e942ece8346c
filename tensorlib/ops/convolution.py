"""Convolution and transposed convolution in one to three dimensions."""

from __future__ import annotations

import math
from typing import Any, NamedTuple, TypedDict, Unpack

import numpy as np

from tensorlib._core import dispatch
from tensorlib._core.arrays import Array, through_numpy
from tensorlib._core.copying import cast, dense
from tensorlib._core.dtypes import NARROW_FLOATS, dtype, float32
from tensorlib._core.epilogue import Activation, fill_epilogue, finish_apart
from tensorlib._core.layout import Layout, Shape, channels_last_order, dense_layout, plan_cache
from tensorlib._core.rows import is_kernel_operand, kernel_dtype, kernel_operand
from tensorlib._core.runtime import ffi, lib, raise_status
from tensorlib._core.tensor import Tensor, allocate, layout_in
from tensorlib._core.windows import Padding, Sizes, Window, is_channels_last, pads_for, sizes_for
from tensorlib.ops.conv_weights import (
    check_filters,
    pack_conv_transpose_weight,
    pack_conv_weight,
    phase_filters,
)
from tensorlib.ops.matmul import product_dtype
from tensorlib.ops.packing import PackedLayout, PackedWeight, packed_weight
from tensorlib.ops.views import expand, narrow, permute, reshape, unsqueeze

__all__ = [
    "conv1d",
    "conv2d",
    "conv3d",
    "conv_transpose1d",
    "conv_transpose2d",
    "conv_transpose3d",
    "pack_conv_transpose_weight",
    "pack_conv_weight",
]

dispatch.register("conv", "conv_transpose")

Weight = Tensor | PackedWeight


class Fused(TypedDict, total=False):
    """`activation(conv(leaky_relu(input, input_slope)) * scale + bias + residual)`, rounded to `out_dtype`."""

    input_slope: float
    scale: Tensor | None
    residual: Tensor | None
    activation: Activation
    out_dtype: dtype | None


def _frozen(sizes: Any) -> Any:
    return tuple(map(_frozen, sizes)) if isinstance(sizes, (list, tuple)) else sizes


def _geometry(
    name: str,
    x: Layout,
    weight: Layout | PackedLayout,
    stride: Sizes,
    padding: Padding | str,
    dilation: Sizes,
    groups: int,
) -> tuple[Window, Shape]:
    """The window, and the result's shape."""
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
    native: Any  # None if the residual broadcasts
    result: Layout
    dtype: dtype
    is_direct: bool  # no operand needs a copy


@plan_cache
def _plan(
    name: str, x: Layout, weight: PackedLayout, stride: Sizes, padding: Padding | str, dilation: Sizes, groups: int,
    input_slope: float, activation: Activation, out_dtype: dtype | None, *terms: Layout | None,
) -> _Plan:  # fmt: skip
    scale, bias, residual = terms
    if weight.kind != "conv" or weight.details[2] != groups:
        raise RuntimeError(f"{name}: cannot use a weight of {weight} with {groups} groups")
    window, shape = _geometry(name, x, weight, stride, padding, dilation, groups)
    if any(each and each.shape != shape[1:2] for each in (scale, bias)):
        raise RuntimeError(f"{name}: a bias or scale needs {shape[1]} values, not {bias or scale}")
    method, weight_code, _ = weight.details
    if method == lib.TL_CONV_WINOGRAD and {*window.stride, *window.dilation} != {1}:
        raise RuntimeError(f"{name}: a weight packed for Winograd needs stride and dilation 1")
    if method != lib.TL_CONV_GEMM and input_slope != 1:
        raise RuntimeError(f"{name}: input_slope= is not for depthwise or Winograd weights")
    element, order = product_dtype(name, x.dtype, weight.dtype, out_dtype), channels_last_order(len(shape))
    result = dense_layout(kernel_dtype(element), shape, order)
    if residual and residual.shape != shape:
        return _Plan(None, result, element, False)
    native = ffi.new("tl_conv_plan *")
    window.fill(native.window, x.shape, shape[2:])
    native.filters, native.groups, native.method, native.input_slope = shape[1], groups, method, input_slope
    native.in_dtype, native.weight_dtype = kernel_dtype(x.dtype)._code, weight_code
    fill_epilogue(native.epilogue, result.dtype, activation, scale, bias, residual)
    is_direct = all(
        each.is_dense_in(order) and each.dtype is kernel_dtype(each.dtype) for each in (x, residual or x)
    )
    return _Plan(native, result, element, is_direct and is_kernel_operand(scale) and is_kernel_operand(bias))


def _convolve_packed(
    name: str, x: Tensor, weight: PackedWeight, bias: Tensor | None, *geometry: Any, input_slope: float = 1.0,
    scale: Tensor | None = None, residual: Tensor | None = None, activation: Activation = None,
    out_dtype: dtype | None = None,
) -> Tensor:  # fmt: skip
    terms = [None if each is None else layout_in(name, each) for each in (scale, bias, residual)]
    plan = _plan(name, x._layout, weight._layout, *geometry, input_slope, activation, out_dtype, *terms)
    if plan.native is None:
        sums = _convolve_packed(
            name, x, weight, bias, *geometry, input_slope=input_slope, scale=scale, out_dtype=float32
        )
        return finish_apart(sums, [residual], activation, plan.dtype)
    if not plan.is_direct:
        order = channels_last_order(x.ndim)
        x, residual = kernel_operand(x, order), None if residual is None else kernel_operand(residual, order)
        scale, bias = (None if each is None else kernel_operand(each) for each in (scale, bias))
    result = allocate(plan.result)
    addresses = [0 if each is None else each._address for each in (scale, bias, residual)]
    if plan.result.numel and (
        status := lib.tl_conv(plan.native, result._address, x._address, weight._address, *addresses)
    ):
        raise_status(status)
    return cast(result, plan.dtype)


def _convolve_arrays(x: Array, weight: Array, window: Window, groups: int) -> Array:
    """The cold path, for float64 and integers."""
    rank = len(window.kernel)
    reach = [(size - 1) * step + 1 for size, step in zip(window.kernel, window.dilation, strict=True)]
    padded = np.pad(x, ((0, 0), (0, 0), *window.pads))
    patches = np.lib.stride_tricks.sliding_window_view(padded, reach, tuple(range(2, 2 + rank)))  # type: ignore[call-overload]
    patches = patches[(..., *(slice(None, None, step) for step in (*window.stride, *window.dilation)))]
    axes = ([1, *range(2 + rank, 2 + 2 * rank)], list(range(1, 2 + rank)))
    parts = zip(np.split(patches, groups, 1), np.split(weight, groups), strict=True)
    return np.moveaxis(
        np.concatenate([np.tensordot(part, filters, axes) for part, filters in parts], -1), -1, 1
    )


def _convolve_batch(
    name: str, x: Tensor, weight: Weight, bias: Tensor | None, *geometry: Any, **fused: Unpack[Fused]
) -> Tensor:
    if isinstance(weight, PackedWeight):
        return _convolve_packed(name, x, weight, bias, *geometry, **fused)
    window, shape = _geometry(name, x._layout, weight._layout, *geometry)
    groups = geometry[-1]
    if weight.dtype in (*NARROW_FLOATS, float32):
        return _convolve_packed(name, x, pack_conv_weight(weight, groups), bias, *geometry, **fused)
    element = product_dtype(name, x.dtype, weight.dtype, fused.pop("out_dtype", None))
    if any(value is not None for value in fused.values()):
        raise RuntimeError(f"{name}: {', '.join(fused)} need half or float32 operands, not {element}")
    if bias is not None and layout_in(name, bias).shape != shape[1:2]:
        raise RuntimeError(f"{name}: the bias needs {shape[1]} values, not {bias._layout}")
    result = through_numpy(_convolve_arrays, x, weight, window, groups)
    return result if bias is None else result + reshape(cast(bias, element), shape[1], *[1] * len(shape[2:]))


def _transpose_batch(
    name: str, x: Tensor, weight: Weight, bias: Tensor | None, stride: Sizes, padding: Padding, output_padding: Sizes,
    groups: int, dilation: Sizes, **fused: Unpack[Fused],
) -> Tensor:  # fmt: skip
    check_filters(name, weight._layout, groups)
    (channels, filters, *kernel), rank = weight.shape, x.ndim - 2
    stride, dilation, extra = (
        sizes_for(name, "each size", each, rank) for each in (stride, dilation, output_padding)
    )
    if x.shape[1] != channels or 0 in x.shape[2:]:
        raise RuntimeError(f"{name}: the weight {weight._layout} does not suit the input {x._layout}")
    if min(*stride, *dilation) < 1 or any(
        not 0 <= e < max(s, d) for e, s, d in zip(extra, stride, dilation, strict=True)
    ):
        raise RuntimeError(
            f"{name}: stride {stride} and dilation {dilation} must be positive, and output_padding {extra} below one of them"
        )
    if any(
        not isinstance(each, tuple) and each < 0
        for each in (padding if isinstance(padding, tuple) else [padding])
    ):
        raise RuntimeError(f"{name}: padding {padding} is negative")
    if fused.get("residual") is not None:
        raise RuntimeError(f"{name}: residual= is not supported")
    plain: Weight
    if isinstance(weight, Tensor):
        plain = phase_filters(weight, stride, dilation, groups)
    elif weight._layout.details[1:] == (stride, dilation, groups):
        plain = packed_weight(weight._layout.details[0], weight._data)
    else:
        raise RuntimeError(
            f"{name}: the weight was not packed for this stride, dilation and number of groups"
        )

    pads, crops = [], []
    for dim, (before, after) in enumerate(pads_for(name, padding, rank)):
        size, step = x.shape[2 + dim], stride[dim]
        length = (size - 1) * step + (kernel[dim] - 1) * dilation[dim] + 1 - before - after + extra[dim]
        if length < 1:
            raise RuntimeError(f"{name}: padding {padding} leaves nothing of the output for {x._layout}")
        early = max(0, -(before // step))  # negative padding adds positions at the start
        pads.append((plain.shape[2 + dim] - 1 + early, max(0, -(-(before + length) // step) - size)))
        crops.append((before + early * step, length))

    def for_each_phase(vector: Tensor | None) -> Tensor | None:
        if vector is None:
            return None
        if layout_in(name, vector).shape != (groups * filters,):
            raise RuntimeError(
                f"{name}: a bias or scale needs {groups * filters} values, not {vector._layout}"
            )
        return reshape(
            expand(reshape(vector, groups, 1, filters), groups, math.prod(stride), filters), plain.shape[0]
        )

    fused["scale"] = for_each_phase(fused.get("scale"))
    phases = _convolve_batch(name, x, plain, for_each_phase(bias), 1, tuple(pads), 1, groups, **fused)
    batch, _, *steps = phases.shape
    split = reshape(permute(phases, channels_last_order(x.ndim)), batch, *steps, groups, *stride, filters)
    woven = permute(split, 0, *(d for i in range(rank) for d in (1 + i, rank + 2 + i)), rank + 1, -1)
    sizes = (count * step for count, step in zip(steps, stride, strict=True))
    result = permute(reshape(woven, batch, *sizes, groups * filters), 0, -1, *range(1, rank + 1))
    for dim, (start, length) in enumerate(crops, 2):
        result = narrow(result, dim, start, length)
    return result


def _run(
    function: Any,
    name: str,
    x: Tensor,
    weight: Weight,
    bias: Tensor | None,
    geometry: tuple[Any, ...],
    fused: Fused,
) -> Tensor:
    """Supply a missing batch dimension, and choose the result's memory format."""
    layout, rank, is_packed = layout_in(name, x), int(name[-2]), isinstance(weight, PackedWeight)
    shape = weight.shape if is_packed else layout_in(name, weight).shape
    if len(shape) != rank + 2 or len(layout.shape) not in (rank + 1, rank + 2):
        raise RuntimeError(
            f"{name}: expected an input of {rank + 1} or {rank + 2} dimensions and a weight of {rank + 2}, got {layout} and {weight._layout}"
        )
    is_batched = len(layout.shape) == rank + 2
    try:
        hash(geometry)
    except TypeError:
        geometry = _frozen(geometry)
    if not is_batched and (residual := fused.get("residual")) is not None:
        fused["residual"] = unsqueeze(residual, 0)
    result = function(name, x if is_batched else unsqueeze(x, 0), weight, bias, *geometry, **fused)
    result = dense(
        result,
        order=channels_last_order(rank + 2)
        if is_packed or (is_batched and is_channels_last(layout))
        else None,
    )
    return result if is_batched else reshape(result, result.shape[1:])


def conv1d(
    input: Tensor, weight: Weight, bias: Tensor | None = None, stride: Sizes = 1, padding: Padding | str = 0,
    dilation: Sizes = 1, groups: int = 1, **fused: Unpack[Fused],
) -> Tensor:  # fmt: skip
    """Convolve [batch, channels, length] in float32, and round once.

    Beyond PyTorch: the weight may be packed or narrower than the input; `padding` may hold a (before, after)
    pair for each dimension; and the keywords compute, in the same call and before the rounding to `out_dtype`,
    `activation(conv(leaky_relu(input, input_slope)) * scale + bias + residual)`.
    """
    return _run(_convolve_batch, "conv1d", input, weight, bias, (stride, padding, dilation, groups), fused)


def conv2d(
    input: Tensor, weight: Weight, bias: Tensor | None = None, stride: Sizes = 1, padding: Padding | str = 0,
    dilation: Sizes = 1, groups: int = 1, **fused: Unpack[Fused],
) -> Tensor:  # fmt: skip
    """Convolve over two spatial dimensions. See `conv1d`."""
    return _run(_convolve_batch, "conv2d", input, weight, bias, (stride, padding, dilation, groups), fused)


def conv3d(
    input: Tensor, weight: Weight, bias: Tensor | None = None, stride: Sizes = 1, padding: Padding | str = 0,
    dilation: Sizes = 1, groups: int = 1, **fused: Unpack[Fused],
) -> Tensor:  # fmt: skip
    """Convolve over three spatial dimensions. See `conv1d`."""
    return _run(_convolve_batch, "conv3d", input, weight, bias, (stride, padding, dilation, groups), fused)


def conv_transpose1d(
    input: Tensor, weight: Weight, bias: Tensor | None = None, stride: Sizes = 1, padding: Padding = 0,
    output_padding: Sizes = 0, groups: int = 1, dilation: Sizes = 1, **fused: Unpack[Fused],
) -> Tensor:  # fmt: skip
    """The transpose of `conv1d`, with its extensions except `residual`. A pair in `padding` may be negative."""
    geometry = stride, padding, output_padding, groups, dilation
    return _run(_transpose_batch, "conv_transpose1d", input, weight, bias, geometry, fused)


def conv_transpose2d(
    input: Tensor, weight: Weight, bias: Tensor | None = None, stride: Sizes = 1, padding: Padding = 0,
    output_padding: Sizes = 0, groups: int = 1, dilation: Sizes = 1, **fused: Unpack[Fused],
) -> Tensor:  # fmt: skip
    """The transpose of `conv2d`. See `conv_transpose1d`."""
    geometry = stride, padding, output_padding, groups, dilation
    return _run(_transpose_batch, "conv_transpose2d", input, weight, bias, geometry, fused)


def conv_transpose3d(
    input: Tensor, weight: Weight, bias: Tensor | None = None, stride: Sizes = 1, padding: Padding = 0,
    output_padding: Sizes = 0, groups: int = 1, dilation: Sizes = 1, **fused: Unpack[Fused],
) -> Tensor:  # fmt: skip
    """The transpose of `conv3d`. See `conv_transpose1d`."""
    geometry = stride, padding, output_padding, groups, dilation
    return _run(_transpose_batch, "conv_transpose3d", input, weight, bias, geometry, fused)
