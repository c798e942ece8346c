"""The native kernels that normalize whole rows: softmax and the norms."""

from __future__ import annotations

import math
from typing import NamedTuple

from tensorlib._core import dispatch
from tensorlib._core.copying import cast, dense
from tensorlib._core.dtypes import KERNEL_FLOATS, dtype, float32
from tensorlib._core.launching import Plan, launch
from tensorlib._core.layout import Layout, Shape, dense_layout, plan_cache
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
    is_direct: bool  # no operand needs a copy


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
    is_direct = order == tuple(sorted(order)) and element in KERNEL_FLOATS
    is_direct &= all(map(is_kernel_operand, (x, weight, bias)))
    result = dense_layout(kernel_dtype(element), x.shape, order)
    return _Plan(Plan("normalize_rows", native, result), order, is_direct)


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
    plan, order, is_direct = _plan(
        function,
        x._layout,
        dims,
        None if weight is None else weight._layout,
        None if bias is None else bias._layout,
        epsilon,
        element,
    )
    if not is_direct:
        x = kernel_operand(x, order)
        weight, bias = (None if each is None else kernel_operand(each) for each in (weight, bias))
    result = launch(plan, x, weight, bias)
    return result if is_direct else cast(dense(result), element)


@plan_cache
def _groups_plan(x: Layout, groups: int, epsilon: float, element: dtype) -> Plan:
    sizes = x.shape[0], groups, x.shape[1] // groups, math.prod(x.shape[2:])
    native = ffi.new("tl_normalize_groups_plan *", (*sizes, x.dtype._code, element._code, epsilon))
    return Plan("normalize_groups", native, dense_layout(element, x.shape))


def normalize_groups(
    x: Tensor, groups: int, weight: Tensor | None, bias: Tensor | None, epsilon: float, element: dtype
) -> Tensor:
    """Standardize each group of channels of each image. `weight` and `bias` hold a value for each channel."""
    x, terms = kernel_operand(x), [None if each is None else dense(each, float32) for each in (weight, bias)]
    return cast(launch(_groups_plan(x._layout, groups, epsilon, kernel_dtype(element)), x, *terms), element)
