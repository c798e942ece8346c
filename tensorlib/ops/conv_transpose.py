"""Transposed convolution: plain ones for the phases of the stride, with the results woven together.

Tap j of input i lands on position `i * stride + j * dilation`. The taps that land on one phase of the stride
form a plain filter. None is filled up with zeros, which would cost work and turn an infinity into NaNs.
"""

from __future__ import annotations

import itertools
import math
from typing import Any, NamedTuple, Unpack

import numpy as np

from tensorlib._core import dispatch
from tensorlib._core.arrays import from_numpy, numpy
from tensorlib._core.copying import copy_unchecked, dense
from tensorlib._core.dtypes import COMPUTED_IN_FLOAT32, dtype
from tensorlib._core.epilogue import Activation, finish_apart
from tensorlib._core.layout import Layout, Shape, channels_last_order, dense_layout, layout_of, plan_cache
from tensorlib._core.multipliers import Products, reason_for_float32
from tensorlib._core.tensor import Tensor, allocate, layout_in, view_of
from tensorlib._core.windows import Padding, Pads, Sizes, pads_for, sizes_for
from tensorlib.ops.conv_weights import check_filters, pack_conv_weight
from tensorlib.ops.convolution import Fused, Weight, convolve_batch, run_batched
from tensorlib.ops.creation import zeros
from tensorlib.ops.matmul import product_dtype
from tensorlib.ops.packing import PackedLayout, PackedWeight, packed_layout
from tensorlib.ops.views import expand, narrow, permute, reshape

__all__ = ["conv_transpose1d", "conv_transpose2d", "conv_transpose3d", "pack_conv_transpose_weight"]

dispatch.register("conv_transpose")


class _Phases(NamedTuple):
    """Along one dimension, phases with equally many taps. They share a plain convolution."""

    first_taps: range
    taps: int
    period: int  # from one tap of a phase to its next


def _phase_sets(kernel: Shape, stride: Shape, dilation: Shape) -> list[tuple[_Phases, ...]]:
    """One for each plain convolution, of which there is just one if the strides divide the kernel."""
    choices = []
    for size, step, gap in zip(kernel, stride, dilation, strict=True):
        period = step // math.gcd(step, gap)
        taps, longer = divmod(size, period)
        both = _Phases(range(longer), taps + 1, period), _Phases(range(longer, period), taps, period)
        choices.append([each for each in both if each.first_taps and each.taps])
    return list(itertools.product(*choices))


def _plain_filters(weight: Tensor, phases: tuple[_Phases, ...], groups: int) -> Tensor:
    """[groups * phases * filters, channels / groups, *taps]"""
    (channels, filters), rank = weight.shape[:2], len(phases)
    chosen = numpy(weight).reshape(groups, channels // groups, *weight.shape[1:])
    for dim, (first_taps, taps, period) in enumerate(phases):
        chosen = chosen.take(np.add.outer(first_taps, np.arange(taps)[::-1] * period), 3 + 2 * dim)
    ordered = chosen.transpose(0, *range(3, 3 + 2 * rank, 2), 2, 1, *range(4, 4 + 2 * rank, 2))
    count = groups * math.prod(len(each.first_taps) for each in phases) * filters
    return from_numpy(ordered.copy().reshape(count, channels // groups, *(each.taps for each in phases)))


class _PackedPhases(PackedWeight):
    __slots__ = ("parts",)
    parts: list[PackedWeight]

    @property
    def nbytes(self) -> int:
        return sum(each.nbytes for each in self.parts)


def pack_conv_transpose_weight(
    weight: Tensor, stride: Sizes = 1, dilation: Sizes = 1, groups: int = 1, *, products: Products = "float32"
) -> PackedWeight:
    """Pack an [in_channels, out_channels / groups, *kernel] weight for the `conv_transpose` functions."""
    name = "pack_conv_transpose_weight"
    reason_for_float32(name, products)
    layout = layout_in(name, weight)
    check_filters(name, layout, groups)
    stride, dilation = (
        sizes_for(name, "stride and dilation", each, weight.ndim - 2) for each in (stride, dilation)
    )
    if min(*stride, *dilation) < 1:
        raise RuntimeError(f"{name}: stride {stride} and dilation {dilation} must be positive")
    packed = object.__new__(_PackedPhases)
    packed.parts = [
        pack_conv_weight(_plain_filters(weight, phases, groups), groups, products=products)
        for phases in _phase_sets(layout.shape[2:], stride, dilation)
    ]
    packed._layout = packed_layout("conv_transpose", layout.dtype, layout.shape, stride, dilation, groups)
    packed._declined = min(each.declined for each in packed.parts)
    packed._data, packed._address, packed._owner = (
        getattr(packed.parts[0], each) for each in ("_data", "_address", "_owner")
    )
    return packed


class _Part(NamedTuple):
    phases: tuple[_Phases, ...]
    pads: Pads
    dilation: Shape
    starts: Shape  # where its first output lands, counted from the result's first position


class _Plan(NamedTuple):
    stride: Shape
    dilation: Shape
    groups: int
    parts: list[_Part]
    sizes: Shape
    margins: Pads  # how far the parts land outside the result
    has_gaps: bool  # positions that no part lands on


def _span(phases: _Phases, size: int, step: int, gap: int, before: int, length: int) -> tuple[Any, ...]:
    """A part's padding and dilation in one dimension, and the first and last position that it lands on."""
    first, last = (phases.first_taps[end] * gap - before for end in (0, -1))
    spacing = phases.period * gap // step if phases.taps > 1 else 1
    reach = (phases.taps - 1) * spacing
    skipped = min(max(-(last // step), 0), reach)
    after = min(max((length - 1 - first) // step + 1 - size, skipped + 1 - size, 0), reach)
    return (reach - skipped, after), spacing, first + skipped * step, last + (size + after - 1) * step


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
    if isinstance(weight, PackedLayout) and weight.details != (stride, dilation, groups):
        raise RuntimeError(
            f"{name}: the weight was not packed for this stride, dilation and number of groups"
        )
    axes, has_gaps = [], False
    for dim, (before, after) in enumerate(pads_for(name, padding, rank)):
        size, step, gap = x.shape[2 + dim], stride[dim], dilation[dim]
        length = (size - 1) * step + (kernel[dim] - 1) * gap + 1 - before - after + extra[dim]
        if length < 1:
            raise RuntimeError(f"{name}: padding {padding} leaves nothing of the output for {x}")
        axes.append((size, step, gap, before, length))
        has_gaps |= before < 0 or after < extra[dim] or (step > 1 and (gap > 1 or kernel[dim] < step))
    parts, sizes, margins = [], tuple(axis[-1] for axis in axes), ((0, 0),) * rank
    for phases in _phase_sets(tuple(kernel), stride, dilation):
        spans = [_span(each, *axis) for each, axis in zip(phases, axes, strict=True)]
        pads, spacing, starts, ends = zip(*spans, strict=True)
        parts.append(_Part(phases, pads, spacing, starts))
        margins = tuple(
            (max(low, -start), max(high, end + 1 - size))
            for (low, high), start, end, size in zip(margins, starts, ends, sizes, strict=True)
        )
    return _Plan(stride, dilation, groups, parts, sizes, margins, has_gaps)


def _for_each_phase(vector: Tensor | None, groups: int, phases: int) -> Tensor | None:
    if vector is None or phases == 1:
        return vector
    filters = len(vector) // groups
    return reshape(expand(reshape(vector, groups, 1, filters), groups, phases, filters), len(vector) * phases)


def _unreached(channels: int, bias: Tensor | None, activation: Activation, element: dtype) -> Tensor:
    """Each channel's value where no tap lands."""
    sums = zeros(channels, dtype=element) if bias is None else bias
    return finish_apart(sums, [], activation, element) if element in COMPUTED_IN_FLOAT32 else sums


def _weave(canvas: Tensor, outputs: Tensor, part: _Part, plan: _Plan) -> None:
    """Both are seen as [batch, *steps, groups, *phases, filters]."""
    (batch, channels, *_), (image, _, *axes) = canvas.shape, canvas.stride()
    filters, counts = channels // plan.groups, [len(each.first_taps) for each in part.phases]
    shape = batch, *outputs.shape[2:], plan.groups, *counts, filters
    steps, gaps = (map(math.prod, zip(axes, each, strict=True)) for each in (plan.stride, plan.dilation))
    offset = sum(
        (start + low) * axis for start, (low, _), axis in zip(part.starts, plan.margins, axes, strict=True)
    )
    layout = layout_of(canvas.dtype, shape, (image, *steps, filters, *gaps, 1))
    source = reshape(permute(outputs, channels_last_order(canvas.ndim)), shape)
    copy_unchecked(view_of(canvas, layout, offset * canvas.element_size()), source)


def _transpose_batch(
    name: str, x: Tensor, weight: Weight, bias: Tensor | None, geometry: tuple[Any, ...], fused: Fused
) -> Tensor:
    plan = _plan(name, x._layout, weight._layout, geometry)
    groups, order, scale = plan.groups, channels_last_order(x.ndim), fused.get("scale")
    channels = groups * weight.shape[1]
    if fused.get("residual") is not None:
        raise RuntimeError(f"{name}: residual= is not supported")
    for vector in bias, scale:
        if vector is not None and vector.shape != (channels,):
            raise RuntimeError(f"{name}: a bias or scale needs {channels} values, not {vector._layout}")
    if x.is_meta:
        element = product_dtype(name, x.dtype, weight.dtype, fused.get("out_dtype"))
        return x.new_empty(len(x), channels, *plan.sizes, dtype=element)
    x = dense(x, order=order)  # once for all parts

    def convolved(index: int) -> Tensor:
        phases, pads, spacing, _ = plan.parts[index]
        plain = _plain_filters(weight, phases, groups) if isinstance(weight, Tensor) else weight.parts[index]  # type: ignore[attr-defined]
        count = math.prod(len(each.first_taps) for each in phases)
        terms: Fused = {**fused, "scale": _for_each_phase(scale, groups, count)}
        shift = _for_each_phase(bias, groups, count)
        return convolve_batch(name, x, plain, shift, (1, pads, spacing, groups), terms)

    result = first = convolved(0)
    if plan.has_gaps or max(plan.stride) > 1:
        sizes = (size + sum(margin) for size, margin in zip(plan.sizes, plan.margins, strict=True))
        result = allocate(dense_layout(first.dtype, (len(x), channels, *sizes), order))
        if plan.has_gaps:
            filler = _unreached(channels, bias, fused.get("activation"), result.dtype)
            copy_unchecked(result, reshape(filler, channels, *[1] * len(plan.sizes)))
        for index, part in enumerate(plan.parts):
            _weave(result, convolved(index) if index else first, part, plan)
    for dim, ((start, _), length) in enumerate(zip(plan.margins, plan.sizes, strict=True), 2):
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
