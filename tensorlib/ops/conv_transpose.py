"""Transposed convolution: a plain one for each phase of the stride, with the results woven together."""

from __future__ import annotations

import math
from typing import Any, NamedTuple, Unpack

from tensorlib._core import dispatch
from tensorlib._core.copying import dense
from tensorlib._core.layout import Layout, Shape, channels_last_order, plan_cache
from tensorlib._core.tensor import Tensor, layout_in
from tensorlib._core.windows import Padding, Pads, Sizes, pads_for, sizes_for
from tensorlib.ops.conv_weights import check_filters, pack_conv_transpose_weight, phase_filters
from tensorlib.ops.convolution import Fused, Weight, convolve_batch, run_batched
from tensorlib.ops.packing import PackedLayout, packed_weight
from tensorlib.ops.views import expand, narrow, permute, reshape

__all__ = ["conv_transpose1d", "conv_transpose2d", "conv_transpose3d", "pack_conv_transpose_weight"]

dispatch.register("conv_transpose")


class _Plan(NamedTuple):
    stride: Shape
    dilation: Shape
    groups: int
    pads: Pads  # of the plain convolution
    crops: Pads  # the start and length of the result within the woven phases


@plan_cache
def _plan(name: str, x: Layout, weight: Layout | PackedLayout, geometry: tuple[Any, ...]) -> _Plan:
    stride, padding, output_padding, groups, dilation = geometry
    check_filters(name, weight, groups)
    (channels, _, *kernel), rank = weight.shape, len(x.shape) - 2
    stride, dilation, extra = (
        sizes_for(name, "each size", each, rank) for each in (stride, dilation, output_padding)
    )
    if x.shape[1] != channels or 0 in x.shape[2:]:
        raise RuntimeError(f"{name}: the weight {weight} does not suit the input {x}")
    if min(*stride, *dilation) < 1 or any(
        not 0 <= e < max(s, d) for e, s, d in zip(extra, stride, dilation, strict=True)
    ):
        raise RuntimeError(
            f"{name}: stride {stride} and dilation {dilation} must be positive, "
            f"and output_padding {extra} below one of them"
        )
    if any(
        not isinstance(each, tuple) and each < 0
        for each in (padding if isinstance(padding, tuple) else [padding])
    ):
        raise RuntimeError(f"{name}: padding {padding} is negative")
    if isinstance(weight, PackedLayout) and weight.details[1:] != (stride, dilation, groups):
        raise RuntimeError(
            f"{name}: the weight was not packed for this stride, dilation and number of groups"
        )
    pads, crops = [], []
    for dim, (before, after) in enumerate(pads_for(name, padding, rank)):
        size, step, reach = x.shape[2 + dim], stride[dim], (kernel[dim] - 1) * dilation[dim] + 1
        length = (size - 1) * step + reach - before - after + extra[dim]
        if length < 1:
            raise RuntimeError(f"{name}: padding {padding} leaves nothing of the output for {x}")
        early = max(0, -(before // step))  # negative padding adds positions at the start
        pads.append(((reach - 1) // step + early, max(0, -(-(before + length) // step) - size)))
        crops.append((before + early * step, length))
    return _Plan(stride, dilation, groups, tuple(pads), tuple(crops))


def _transpose_batch(
    name: str, x: Tensor, weight: Weight, bias: Tensor | None, geometry: tuple[Any, ...], fused: Fused
) -> Tensor:
    stride, dilation, groups, pads, crops = _plan(name, x._layout, weight._layout, geometry)
    rank, filters, order = len(stride), weight.shape[1], channels_last_order(x.ndim)
    if fused.get("residual") is not None:
        raise RuntimeError(f"{name}: residual= is not supported")
    plain: Weight
    if isinstance(weight, Tensor):
        plain = phase_filters(weight, stride, dilation, groups)
    else:
        plain = packed_weight(weight._layout.details[0], weight._data, weight.declined)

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
    phases = convolve_batch(name, x, plain, for_each_phase(bias), (1, pads, 1, groups), fused)
    batch, _, *steps = phases.shape
    split = reshape(permute(phases, order), batch, *steps, groups, *stride, filters)
    woven = permute(split, 0, *(d for i in range(rank) for d in (1 + i, rank + 2 + i)), rank + 1, -1)
    sizes = (count * step for count, step in zip(steps, stride, strict=True))
    result = permute(reshape(woven, batch, *sizes, groups * filters), 0, -1, *range(1, rank + 1))
    for dim, (start, length) in enumerate(crops, 2):
        result = narrow(result, dim, start, length)
    return result if isinstance(weight, Tensor) else dense(result, order=order)


def conv_transpose1d(
    input: Tensor,
    weight: Weight,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Padding = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
    **fused: Unpack[Fused],
) -> Tensor:
    """The transpose of `conv1d`, with its extensions except `residual`. Pairs of padding may be negative."""
    geometry = stride, padding, output_padding, groups, dilation
    return run_batched(_transpose_batch, "conv_transpose1d", 1, input, weight, bias, geometry, fused)


def conv_transpose2d(
    input: Tensor,
    weight: Weight,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Padding = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
    **fused: Unpack[Fused],
) -> Tensor:
    """The transpose of `conv2d`. See `conv_transpose1d`."""
    geometry = stride, padding, output_padding, groups, dilation
    return run_batched(_transpose_batch, "conv_transpose2d", 2, input, weight, bias, geometry, fused)


def conv_transpose3d(
    input: Tensor,
    weight: Weight,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Padding = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
    **fused: Unpack[Fused],
) -> Tensor:
    """The transpose of `conv3d`. See `conv_transpose1d`."""
    geometry = stride, padding, output_padding, groups, dilation
    return run_batched(_transpose_batch, "conv_transpose3d", 3, input, weight, bias, geometry, fused)
