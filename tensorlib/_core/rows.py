"""The native kernels that normalize whole rows: softmax and the norms."""

from __future__ import annotations

import math
from typing import NamedTuple

from tensorlib._core import dispatch
from tensorlib._core.copying import cast, dense
from tensorlib._core.dtypes import KERNEL_FLOATS, dtype, float32
from tensorlib._core.launching import Plan, launch
from tensorlib._core.layout import Layout, Shape, channels_last_order, dense_layout, plan_cache
from tensorlib._core.loops import Axis, merge_axes
from tensorlib._core.runtime import ffi, lib
from tensorlib._core.tensor import Tensor

_FUNCTIONS = {
    "softmax": lib.TL_SOFTMAX,
    "log_softmax": lib.TL_LOG_SOFTMAX,
    "layer_norm": lib.TL_LAYER_NORM,
    "rms_norm": lib.TL_RMS_NORM,
}
dispatch.register(*_FUNCTIONS)


def kernel_dtype(element: dtype) -> dtype:
    """The dtype in which a floating-point kernel takes or gives this one."""
    return element if element in KERNEL_FLOATS else float32


def kernel_operand(tensor: Tensor, order: Shape | None = None) -> Tensor:
    return dense(tensor, kernel_dtype(tensor._layout.dtype), order)


def is_kernel_operand(layout: Layout | None) -> bool:
    return layout is None or (layout.is_contiguous and layout.dtype in KERNEL_FLOATS)


class _Plan(NamedTuple):
    kernel: Plan
    order: Shape
    reads_in_place: bool  # the input needs no copy
    is_direct: bool  # nor does any other operand, or the result


def _row_axes(x: Layout, order: Shape, row_rank: int) -> list[Axis] | None:
    """The three axes that lead to a row, if the kernel can read the rows where they are."""
    axes, outer_rank = [(x.shape[dim], (x.byte_strides[dim],)) for dim in order], len(order) - row_rank
    outer, row = merge_axes(axes[:outer_rank]), merge_axes(axes[outer_rank:])
    is_packed = [strides for _, strides in row] in ([], [(x.dtype.itemsize,)])
    if x.dtype not in KERNEL_FLOATS or not is_packed or len(outer) > 3:
        return None
    if len(outer) > 1 and outer[-1][0] < 4:  # a copy is quicker than such small batches of rows
        return None
    return [(1, (0,))] * (3 - len(outer)) + outer


@plan_cache
def _plan(
    function: str,
    x: Layout,
    dims: Shape,
    weight: Layout | None,
    bias: Layout | None,
    epsilon: float,
    element: dtype,
) -> _Plan:
    row = tuple(x.shape[dim] for dim in dims) if x.shape else ()
    for name, given in (("weight", weight), ("bias", bias)):
        if given and given.shape != row:
            raise RuntimeError(f"{function}: the {name} is {given}, but the normalized shape is {list(row)}")
    order = (*(dim for dim in range(len(x.shape)) if dim not in dims), *dims) if x.shape else ()
    native = ffi.new("tl_rows_plan *")
    native.function, native.epsilon = _FUNCTIONS[function], epsilon
    native.in_dtype, native.out_dtype = kernel_dtype(x.dtype)._code, kernel_dtype(element)._code
    native.weight_dtype = kernel_dtype((weight or x).dtype)._code
    native.bias_dtype = kernel_dtype((bias or x).dtype)._code
    native.length = math.prod(row)
    native.rows = x.numel // max(native.length, 1)
    axes = _row_axes(x, order, len(row))
    reads_in_place = axes is not None
    axes = axes or [(1, (0,)), (1, (0,)), (native.rows, (native.length * kernel_dtype(x.dtype).itemsize,))]
    native.inner_sizes, native.in_strides = [size for size, _ in axes[1:]], [step for _, (step,) in axes]
    is_direct = reads_in_place and order == tuple(sorted(order)) and element in KERNEL_FLOATS
    is_direct &= all(map(is_kernel_operand, (weight, bias)))
    result = dense_layout(kernel_dtype(element), x.shape, order)
    return _Plan(Plan("normalize_rows", native, result), order, reads_in_place, is_direct)


def normalize_rows(
    function: str,
    x: Tensor,
    dims: Shape,
    element: dtype,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    epsilon: float = 0.0,
) -> Tensor:
    """Normalize over the given non-negative dimensions in float32. The result is contiguous."""
    plan, order, reads_in_place, is_direct = _plan(
        function,
        x._layout,
        dims,
        None if weight is None else weight._layout,
        None if bias is None else bias._layout,
        epsilon,
        element,
    )
    if not is_direct:
        x = x if reads_in_place else kernel_operand(x, order)
        weight, bias = (None if each is None else kernel_operand(each) for each in (weight, bias))
    result = launch(plan, x, weight, bias)
    return result if is_direct else cast(dense(result), element)


@plan_cache
def _groups_plan(x: Layout, groups: int, epsilon: float, element: dtype) -> tuple[Plan, Shape | None]:
    is_planar = x.is_contiguous or x.shape[1] < 8  # so few channels would not fill a vector
    order = None if is_planar else channels_last_order(len(x.shape))
    sizes = x.shape[0], groups, x.shape[1] // groups, math.prod(x.shape[2:])
    fields = *sizes, kernel_dtype(x.dtype)._code, element._code, epsilon, order is not None
    native = ffi.new("tl_normalize_groups_plan *", fields)
    return Plan("normalize_groups", native, dense_layout(element, x.shape, order)), order


def normalize_groups(
    x: Tensor, groups: int, weight: Tensor | None, bias: Tensor | None, epsilon: float, element: dtype
) -> Tensor:
    """Standardize each group of channels of each image, and keep the memory order.

    `weight` and `bias` hold a value for each channel.
    """
    plan, order = _groups_plan(x._layout, groups, epsilon, kernel_dtype(element))
    terms = [None if each is None else dense(each, float32) for each in (weight, bias)]
    return dense(launch(plan, kernel_operand(x, order), *terms), element, x._layout.memory_order())
