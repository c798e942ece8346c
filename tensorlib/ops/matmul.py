"""`matmul` and `linear`, on which the rest of the family is built."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tensorlib._core import dispatch
from tensorlib._core.arrays import through_numpy
from tensorlib._core.copying import cast, deliver
from tensorlib._core.dtypes import (
    COMPUTED_IN_FLOAT32,
    KERNEL_FLOATS,
    bfloat16,
    bool_,
    checked_dtype,
    dtype,
    float32,
)
from tensorlib._core.epilogue import Activation, fill_epilogue, finish_apart, per_column
from tensorlib._core.launching import Plan, launch
from tensorlib._core.layout import Layout, broadcast_shape, broadcast_strides, dense_layout, plan_cache
from tensorlib._core.loops import fill_loop, merge_axes
from tensorlib._core.methods import method
from tensorlib._core.rows import is_kernel_operand, kernel_dtype, kernel_operand
from tensorlib._core.runtime import ffi
from tensorlib._core.tensor import Tensor
from tensorlib.ops.packing import PackedLayout, PackedWeight

__all__ = ["matmul"]

dispatch.register("matmul", "linear")


def product_dtype(operation: str, first: dtype, second: dtype, out_dtype: dtype | None) -> dtype:
    """Narrow weights go with float32 activations; any other mixture has to name its result."""
    mixable = first in COMPUTED_IN_FLOAT32 and second in COMPUTED_IN_FLOAT32
    if out_dtype is not None and not (out_dtype is first is second):
        if not mixable or checked_dtype(operation, out_dtype) not in COMPUTED_IN_FLOAT32:
            raise RuntimeError(f"{operation}: cannot multiply {first} by {second} into {out_dtype}")
        return out_dtype
    if first is second and first is not bool_:
        return first
    if mixable and (first is float32 or (second is float32 and operation == "matmul")):
        return float32
    raise RuntimeError(f"{operation}: cannot multiply {first} by {second}")


def _right_matrices(operation: str, b: Layout | PackedLayout) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The shape and byte strides of the right operand as [..., k, n]."""
    if isinstance(b, PackedLayout):
        if operation != "linear" or not b.kind.endswith("linear") or b.dtype not in KERNEL_FLOATS:
            raise RuntimeError(f"{operation}: cannot use a weight of {b}")
        return b.shape[::-1], (0, 0)
    if len(b.shape) == 1:
        return (*b.shape, 1), (*b.byte_strides, 0)
    if operation == "matmul":
        return b.shape, b.byte_strides
    if len(b.shape) != 2:
        raise RuntimeError(f"linear: the weight must have one or two dimensions, not {b}")
    return b.shape[::-1], b.byte_strides[::-1]


@plan_cache
def product_plan(
    operation: str,
    a: Layout,
    b: Layout | PackedLayout,
    out_dtype: dtype | None,
    activation: Activation = None,
    scale: Layout | None = None,
    bias: Layout | None = None,
    residual: Layout | None = None,
) -> tuple[Plan | None, Layout]:
    """The plan, unless the operands are not ready for the kernel, and the result."""
    if not a.shape or not b.shape:
        raise RuntimeError(f"{operation}: operands need at least one dimension, got {a} and {b}")
    (*b_batch, k, n), b_strides = _right_matrices(operation, b)
    (*a_batch, m, a_depth), a_strides = (
        (a.shape, a.byte_strides) if len(a.shape) > 1 else ((1, *a.shape), (0, *a.byte_strides))
    )
    if a_depth != k:
        raise RuntimeError(f"{operation}: {a} and {b} cannot be multiplied: {a_depth} is not {k}")
    batch = broadcast_shape(operation, (a_batch, b_batch))
    shape = (*batch, *[m] * (len(a.shape) > 1), *[n] * (len(b.shape) > 1))
    result = dense_layout(product_dtype(operation, a.dtype, b.dtype, out_dtype), shape)
    fits = all(
        each is None or (each.shape == (n,) == shape[-1:] and is_kernel_operand(each))
        for each in (scale, bias)
    )
    fits &= residual is None or (residual.shape == shape and is_kernel_operand(residual))
    if not (fits and all(each in KERNEL_FLOATS for each in (a.dtype, b.dtype, result.dtype))):
        return None, result

    steps = zip(
        broadcast_strides(a_batch, a_strides[:-2], len(batch)),
        broadcast_strides(b_batch, b_strides[:-2], len(batch)),
        strict=True,
    )
    axes = merge_axes([(size, (0, *step)) for size, step in zip(batch, steps, strict=True)])
    row_stride = a_strides[-2]
    if axes and axes[-1][1][2] == 0 and (m == 1 or axes[-1][1][1] == m * row_stride):
        size, (_, step, _) = axes.pop()  # these batches share b, so they are just more rows
        m, row_stride = m * size, step if m == 1 else row_stride
    native = ffi.new("tl_gemm_plan *")
    arrays = fill_loop(native.batches, axes, (result.dtype, a.dtype, b.dtype))
    native.m, native.n, native.k = m, n, k
    native.a_row_stride, native.a_column_stride = row_stride, a_strides[-1]
    native.b_row_stride, native.b_column_stride = b_strides[-2:]
    if isinstance(b, PackedLayout):
        native.b_storage, native.block_size, native.has_zero_points = b.details
    fill_epilogue(native.epilogue, result.dtype, activation, scale, bias, residual)
    return Plan("gemm", native, result, arrays), result


def _widened(operand: Any) -> Any:
    return cast(operand, float32) if operand.dtype is bfloat16 else operand


def _not_tensors(operation: str, *operands: object) -> TypeError:
    given = ", ".join(type(each).__name__ for each in operands if each is not None)
    return TypeError(f"{operation}: expected Tensors, got {given}")


@method
def matmul(
    input: Tensor, other: Tensor, *, out_dtype: dtype | None = None, out: Tensor | None = None
) -> Tensor:
    """The matrix product, with batches broadcast. Sums are float32, and are rounded once to `out_dtype`.

    One operand may be half and the other float32.
    """
    if not (isinstance(input, Tensor) and isinstance(other, Tensor)):
        raise _not_tensors("matmul", input, other)
    plan, layout = product_plan("matmul", input._layout, other._layout, out_dtype)
    element = layout.dtype
    if plan:
        result = launch(plan, input, other)
    elif element in COMPUTED_IN_FLOAT32:
        result = cast(matmul(_widened(input), _widened(other), out_dtype=kernel_dtype(element)), element)
    else:
        result = through_numpy(np.matmul, input, other)
    return result if out is None else deliver("matmul", result, out)


def linear(
    input: Tensor,
    weight: Tensor | PackedWeight,
    bias: Tensor | None = None,
    *,
    scale: Tensor | None = None,
    residual: Tensor | None = None,
    activation: Activation = None,
    out_dtype: dtype | None = None,
) -> Tensor:
    """`activation(input @ weight.T * scale + bias + residual)`, computed in float32 and rounded once.

    The weight may be half beside a float32 input, and may be packed. `scale` has a value for each output
    feature. `activation` is a unary function's name, `("leaky_relu", slope)` or `("clamp", low, high)`.
    """
    try:
        plan, layout = product_plan(
            "linear",
            input._layout,
            weight._layout,
            out_dtype,
            activation,
            None if scale is None else scale._layout,
            None if bias is None else bias._layout,
            None if residual is None else residual._layout,
        )
    except AttributeError:
        raise _not_tensors("linear", input, weight, bias, scale, residual) from None
    if plan is None:
        return _linear_with_copies(input, weight, scale, bias, residual, activation, layout)
    return launch(plan, input, weight, scale, bias, residual)


def _linear_with_copies(
    input: Tensor,
    weight: Any,
    scale: Tensor | None,
    bias: Tensor | None,
    residual: Tensor | None,
    activation: Activation,
    result: Layout,
) -> Tensor:
    element, n = result.dtype, weight.shape[0]
    if element not in COMPUTED_IN_FLOAT32:
        if activation is not None:
            raise RuntimeError(f"linear: activation= needs half or float32 operands, not {element}")
        product = matmul(input, weight.transpose(0, -1))
        product = product if scale is None else product * scale
        return cast(sum((term for term in (bias, residual) if term is not None), product), element)

    def is_vector(each: Tensor) -> bool:
        return (
            len(weight.shape) == 2
            and each.ndim <= len(result.shape)
            and math.prod(each.shape[:-1]) == 1
            and each.shape[-1:] in ((), (1,), (n,))
        )

    def as_vector(each: Tensor | None) -> Tensor | None:
        return per_column(each if each is None else each.reshape(-1), n)

    if scale is not None and not is_vector(scale):
        raise RuntimeError(f"linear: the scale must have one value or {n}, not {scale._layout}")
    input, weight, scale = _widened(input), _widened(weight), as_vector(scale)
    if (bias is None or is_vector(bias)) and (residual is None or residual.shape == result.shape):
        residual = None if residual is None else kernel_operand(residual)
        sums = linear(
            input,
            weight,
            as_vector(bias),
            scale=scale,
            residual=residual,
            activation=activation,
            out_dtype=kernel_dtype(element),
        )
        return cast(sums, element)
    return finish_apart(
        linear(input, weight, scale=scale, out_dtype=float32), [bias, residual], activation, element
    )
