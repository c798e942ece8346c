"""Layers that read and write 8-bit activations. Their results are the same on every CPU."""

from __future__ import annotations

import math
import operator
from typing import Any, NamedTuple, TypedDict, Unpack

from tensorlib._core import dispatch, dtypes
from tensorlib._core.copying import copy_of, dense
from tensorlib._core.dtypes import float32, int8, int32, int64, uint8
from tensorlib._core.launching import Plan, launch
from tensorlib._core.layout import (
    Layout,
    Shape,
    broadcast_shape,
    channels_last_order,
    dense_layout,
    plan_cache,
)
from tensorlib._core.loops import broadcast_axes, elementwise_axes, fill_loop
from tensorlib._core.runtime import ffi, lib
from tensorlib._core.tensor import Tensor, allocate, layout_in, view_of
from tensorlib._core.windows import Padding, Sizes, Window, frozen, pads_for, sizes_for
from tensorlib.ops.conv_weights import check_filters
from tensorlib.ops.creation import zeros
from tensorlib.ops.packing import PackedLayout, PackedWeight, packed_layout, packed_weight
from tensorlib.ops.views import expand, permute

__all__ = [
    "Quantization", "pack_quantized_weight", "quantized_add", "quantized_avg_pool", "quantized_conv",
    "quantized_lookup", "quantized_max_pool", "quantized_mul", "requantized_linear",
]  # fmt: skip

dispatch.register(
    "quantized_conv", "requantized_linear", "quantized_pool", "quantized_binary", "quantized_lookup"
)

Bounds = tuple[int, int] | None

_RANGES = {uint8: (0, 255), int8: (-128, 127)}
_MAX_POOLED = 1 << 23  # their sum fits int32


class Quantization(NamedTuple):
    """An 8-bit level `q` stands for `(q - zero_point) * scale`."""

    scale: float
    zero_point: int = 0
    dtype: dtypes.dtype = uint8

    def is_valid(self) -> bool:
        """Whether the zero point is a level, and the scale between 2**-60 and 2**60."""
        low, high = _RANGES.get(self.dtype, (1, 0))
        return low <= operator.index(self.zero_point) <= high and 2.0**-60 <= self.scale <= 2.0**60


class Requantization(TypedDict, total=False):
    """What becomes of a layer's sums: see `quantized_conv`."""

    input_zero_point: Tensor | None
    scale: Tensor | None
    output_zero_point: Tensor | None
    bounds: Bounds


def _check_levels(name: str, x: Layout) -> None:
    if x.dtype not in _RANGES:
        raise RuntimeError(f"{name}: expected a uint8 or int8 tensor, got {x}")


def _bounds(name: str, element: dtypes.dtype, bounds: Bounds) -> tuple[int, int]:
    lowest, highest = _RANGES[element]
    low, high = map(operator.index, bounds or (lowest, highest))
    if not lowest <= low <= high <= highest:
        raise RuntimeError(f"{name}: bounds must be two levels of {element} in order, not {bounds}")
    return low, high


def _levels(name: str, given: Quantization, x: Layout | None, bounds: Bounds = None) -> tuple[Any, ...]:
    """The fields of a `tl_levels`."""
    scale, zero, element = given = Quantization(*given)
    if not given.is_valid():
        raise RuntimeError(
            f"{name}: expected a scale between 2**-60 and 2**60, and an 8-bit zero point; got {given}"
        )
    if x and x.dtype is not element:
        raise RuntimeError(f"{name}: {given} does not describe {x}")
    return element._code, zero, *_bounds(name, element, bounds), scale


def _window(name: str, kernel: Shape, stride: Sizes, padding: Padding, dilation: Sizes) -> Window:
    rank = len(kernel)
    steps, gaps = sizes_for(name, "stride", stride, rank), sizes_for(name, "dilation", dilation, rank)
    return Window(kernel, steps, pads_for(name, padding, rank), gaps)


def pack_quantized_weight(weight: Tensor, zero_point: Tensor | None = None, groups: int = 1) -> PackedWeight:
    """Pack an 8-bit weight for `quantized_conv`, or a matrix for `requantized_linear`.

    `zero_point` has the weight's dtype, and one value or one for each filter.
    """
    name = "pack_quantized_weight"
    _check_levels(name, layout := layout_in(name, weight))
    if len(layout.shape) != 2 or groups != 1:
        check_filters(name, layout, groups)
    filters, channels = layout.shape[:2]
    if zero_point is None:
        zero_point = zeros((), dtype=layout.dtype)
    if layout_in(name, zero_point).dtype is not layout.dtype or zero_point.shape not in (
        (),
        (1,),
        (filters,),
    ):
        raise RuntimeError(
            f"{name}: expected one {layout.dtype} zero point or {filters}, got {zero_point._layout}"
        )
    is_depthwise = channels == 1 and filters == groups > 1
    fields = filters, groups, math.prod(layout.shape[1:]), layout.dtype._code, is_depthwise
    native, size = ffi.new("tl_pack_quantized_plan *", fields), allocate(dense_layout(int64, ()))
    bound = ffi.new("int64_t *")
    lib.tl_pack_quantized(native, [0, int(ffi.cast("uintptr_t", bound)), 0, 0])
    plan = Plan("pack_quantized", native, dense_layout(uint8, (bound[0],)), results=2)
    rows = dense(permute(weight, channels_last_order(len(layout.shape))))
    data = launch(plan, size, rows, dense(expand(zero_point, filters), int32))
    if (used := int(size.item())) < bound[0]:
        data = copy_of(view_of(data, dense_layout(uint8, (used,))))
    packed = packed_layout("quantized layers", layout.dtype, layout.shape, groups, is_depthwise)
    return packed_weight(packed, data, "its weights are 8-bit")


def _result_dtype(name: str, bias: Layout | None, scale: Layout | None, zero: Layout | None) -> dtypes.dtype:
    if zero and (zero.numel != 1 or zero.dtype not in _RANGES or not scale):
        raise RuntimeError(
            f"{name}: the output takes one 8-bit zero point, together with a scale; got {zero}"
        )
    if scale and scale.dtype is not float32:
        raise RuntimeError(f"{name}: the scale must be float32, not {scale}")
    if bias and bias.dtype is not int32 and not (scale and bias.dtype is float32):
        raise RuntimeError(f"{name}: the bias must be int32, or with a scale float32; not {bias}")
    return zero.dtype if zero else float32 if scale else int32


@plan_cache
def _layer_plan(
    name: str,
    x: Layout,
    weight: PackedLayout,
    geometry: tuple[Any, ...],
    bounds: Bounds,
    bias: Layout | None,
    scale: Layout | None,
    in_zero: Layout | None,
    out_zero: Layout | None,
) -> tuple[Plan, Shape | None]:
    """The plan, and the order in which the input must lie. With no geometry, the layer is linear."""
    _check_levels(name, x)
    if weight.kind != "quantized layers" or (len(weight.shape) > 2) != bool(geometry):
        raise RuntimeError(f"{name}: cannot use a weight of {weight}")
    (groups, is_depthwise), (filters, channels, *kernel) = weight.details, weight.shape
    if in_zero and (in_zero.numel != 1 or in_zero.dtype is not x.dtype):
        raise RuntimeError(f"{name}: the input takes one zero point of its own dtype, not {in_zero}")
    if (bias and bias.shape != (filters,)) or (scale and scale.shape not in ((), (1,), (filters,))):
        raise RuntimeError(
            f"{name}: the bias needs {filters} values, and the scale one or as many; got {bias} and {scale}"
        )
    element, native = _result_dtype(name, bias, scale, out_zero), ffi.new("tl_quantized_conv_plan *")
    if geometry:
        if len(x.shape) != len(weight.shape) or x.shape[1] != channels * groups or geometry[3] != groups:
            raise RuntimeError(
                f"{name}: {weight} in {groups} groups does not suit the input {x} in {geometry[3]}"
            )
        window, order = _window(name, tuple(kernel), *geometry[:3]), channels_last_order(len(x.shape))
        output = window.output_size(name, x.shape[2:])
        window.fill(native.window, x.shape, output)
        result = dense_layout(element, (x.shape[0], filters, *output), order)
    else:
        if x.shape[-1:] != (channels,):
            raise RuntimeError(f"{name}: cannot multiply {x} by {weight}")
        rows, order = math.prod(x.shape[:-1]), None
        _window(name, (1,), 1, 0, 1).fill(native.window, (1, channels, rows), (rows,))
        result = dense_layout(element, (*x.shape[:-1], filters))
    native.filters, native.groups, native.is_depthwise = filters, groups, is_depthwise
    native.in_dtype, native.out_dtype = x.dtype._code, element._code
    native.bias_dtype = (bias.dtype if bias else int32)._code
    native.has_one_scale = bool(scale and scale.numel == 1)
    if out_zero:
        native.low, native.high = _bounds(name, element, bounds)
    elif bounds:
        raise RuntimeError(f"{name}: bounds are levels of the output, and so need its zero point")
    return Plan("quantized_conv" if result.numel else "nothing", native, result), order


def _layer(
    name: str,
    x: Tensor,
    weight: PackedWeight,
    bias: Tensor | None,
    geometry: tuple[Any, ...],
    options: Requantization,
) -> Tensor:
    if unknown := options.keys() - Requantization.__optional_keys__:
        raise TypeError(f"{name}() got an unexpected keyword argument {min(unknown)!r}")
    terms = bias, options.get("scale"), options.get("input_zero_point"), options.get("output_zero_point")
    layouts = [None if each is None else layout_in(name, each) for each in terms]
    bounds = frozen(options.get("bounds"))
    plan, order = _layer_plan(name, layout_in(name, x), weight._layout, geometry, bounds, *layouts)
    return launch(
        plan, dense(x, order=order), weight, *(None if each is None else dense(each) for each in terms)
    )


def quantized_conv(
    input: Tensor,
    weight: Tensor | PackedWeight,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Padding = 0,
    dilation: Sizes = 1,
    groups: int = 1,
    **requantization: Unpack[Requantization],
) -> Tensor:
    """Convolve 8-bit [batch, channels, *spatial], less its `input_zero_point`. The result is channels-last.

    The sums, with an int32 bias, are exact int32, and wrap beyond its range. A `scale`, one or one for each
    filter, makes them float32, and a float32 bias is added after it. An `output_zero_point` then rounds them
    to levels of its dtype, which saturate at `bounds`. Zero points are tensors; the weight's is given to
    `pack_quantized_weight`.
    """
    if not isinstance(weight, PackedWeight):
        weight = pack_quantized_weight(weight, groups=groups)
    geometry = frozen((stride, padding, dilation, groups))
    return _layer("quantized_conv", input, weight, bias, geometry, requantization)


def requantized_linear(
    input: Tensor,
    weight: Tensor | PackedWeight,
    bias: Tensor | None = None,
    **requantization: Unpack[Requantization],
) -> Tensor:
    """`input @ weight.T` on 8-bit operands, with the bias and the keywords of `quantized_conv`."""
    if not isinstance(weight, PackedWeight):
        weight = pack_quantized_weight(weight)
    return _layer("requantized_linear", input, weight, bias, (), requantization)


@plan_cache
def _pool_plan(
    name: str, pooling: int, x: Layout, geometry: tuple[Any, ...], given: Quantization, wanted: Quantization
) -> Plan:
    _check_levels(name, x)
    if not 3 <= len(x.shape) <= 5:
        raise RuntimeError(f"{name}: expected a batch with one to three spatial dimensions, got {x}")
    kernel, stride, padding, dilation, ceil_mode = geometry
    kernel = sizes_for(name, "kernel_size", kernel, len(x.shape) - 2)
    window = _window(name, kernel, kernel if stride is None else stride, padding, dilation)
    window = window._replace(ceil_mode=bool(ceil_mode))
    output = window.output_size(name, x.shape[2:])
    if pooling != lib.TL_POOL_MAX and math.prod(kernel) >= _MAX_POOLED:
        raise RuntimeError(f"{name}: a kernel of {list(kernel)} is too large")
    levels = {"in": _levels(name, given, x), "out": _levels(name, wanted, None)}
    native = ffi.new("tl_quantized_pool_plan *", {"pooling": pooling, **levels})
    window.fill(native.window, x.shape, output)
    result = dense_layout(
        Quantization(*wanted).dtype, (*x.shape[:2], *output), channels_last_order(len(x.shape))
    )
    return Plan("quantized_pool" if result.numel else "nothing", native, result)


def _pool(name: str, pooling: int, x: Tensor, geometry: tuple[Any, ...], *levels: Quantization) -> Tensor:
    plan = _pool_plan(name, pooling, layout_in(name, x), frozen(geometry), *levels)
    return launch(plan, dense(x, order=channels_last_order(x.ndim)))


def quantized_max_pool(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Padding = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
) -> Tensor:
    """The highest level in each window of 8-bit [batch, channels, *spatial]. The result is channels-last."""
    name = "quantized_max_pool"
    same = Quantization(1, 0, layout_in(name, input).dtype)
    return _pool(
        name, lib.TL_POOL_MAX, input, (kernel_size, stride, padding, dilation, ceil_mode), same, same
    )


def quantized_avg_pool(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Padding = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    *,
    quantization: Quantization,
    output: Quantization,
) -> Tensor:
    """The mean of each window, from an exact sum, as levels of `output`. They are channels-last."""
    pooling = lib.TL_POOL_MEAN_WITH_PADDING if count_include_pad else lib.TL_POOL_MEAN
    geometry = kernel_size, stride, padding, 1, ceil_mode
    return _pool("quantized_avg_pool", pooling, input, geometry, quantization, output)


@plan_cache
def _binary_layout(name: str, a: Layout, b: Layout, element: dtypes.dtype) -> tuple[Layout, bool, bool]:
    """The result, and whether each operand is contiguous along its rows."""
    shape = broadcast_shape(name, (a.shape, b.shape))
    result = dense_layout(element, shape, next((x.memory_order() for x in (a, b) if x.shape == shape), None))
    axes = broadcast_axes(shape, (a, b))
    steps = [axes[dim][1] for dim in result.memory_order() if shape[dim] > 1] or [(1, 1)]
    return result, steps[-1][0] == 1, steps[-1][1] == 1


@plan_cache
def _binary_plan(
    name: str, function: int, result: Layout, a: Layout, b: Layout, levels: tuple[Any, ...]
) -> Plan:
    native = ffi.new("tl_quantized_binary_plan *", {"function": function, "levels": levels})
    loop = fill_loop(native.loop, elementwise_axes((result, a, b)), (result.dtype, a.dtype, b.dtype))
    return Plan("quantized_binary" if result.numel else "nothing", native, result, loop)


def _binary(
    name: str,
    function: int,
    a: Tensor,
    b: Tensor,
    given: tuple[Quantization, Quantization],
    wanted: Quantization,
    bounds: Bounds,
) -> Tensor:
    layouts = layout_in(name, a), layout_in(name, b)
    levels = (
        _levels(name, wanted, None, bounds),
        *(_levels(name, *each) for each in zip(given, layouts, strict=True)),
    )
    result, *are_ready = _binary_layout(name, *layouts, Quantization(*wanted).dtype)
    a, b = (
        x if is_ready else dense(expand(x, result.shape), order=result.memory_order())
        for x, is_ready in zip((a, b), are_ready, strict=True)
    )
    return launch(_binary_plan(name, function, result, a._layout, b._layout, levels), a, b)


def quantized_add(
    input: Tensor,
    other: Tensor,
    *,
    quantizations: tuple[Quantization, Quantization],
    output: Quantization,
    bounds: Bounds = None,
) -> Tensor:
    """Dequantize, add in float32 and quantize, to the bit, in one pass. Operands broadcast.

    The result's levels saturate at `bounds`.
    """
    return _binary("quantized_add", lib.TL_ADD, input, other, quantizations, output, bounds)


def quantized_mul(
    input: Tensor,
    other: Tensor,
    *,
    quantizations: tuple[Quantization, Quantization],
    output: Quantization,
    bounds: Bounds = None,
) -> Tensor:
    """Like `quantized_add`, for a product."""
    return _binary("quantized_mul", lib.TL_MUL, input, other, quantizations, output, bounds)


@plan_cache
def _lookup_plan(x: Layout, table: Layout) -> Plan:
    for each in (x, table):
        _check_levels("quantized_lookup", each)
    if table.shape != (256,):
        raise RuntimeError(f"quantized_lookup: the table needs 256 entries, not {table}")
    native = ffi.new("tl_quantized_lookup_plan *", (x.numel, x.dtype._code))
    return Plan("quantized_lookup", native, dense_layout(table.dtype, x.shape, x.memory_order()))


def quantized_lookup(input: Tensor, table: Tensor) -> Tensor:
    """Any function of 8-bit levels. The 256 entries of `table` run from the input's lowest level up."""
    layout = layout_in("quantized_lookup", input)
    plan = _lookup_plan(layout, layout_in("quantized_lookup", table))
    return launch(plan, dense(input, order=layout.memory_order()), dense(table))
