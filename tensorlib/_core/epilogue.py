"""What a product does with its float32 sums before it rounds them: scale, bias, residual, activation."""

from __future__ import annotations

import math
from typing import Any

from tensorlib._core.copying import copy_unchecked
from tensorlib._core.dtypes import dtype
from tensorlib._core.layout import Layout, dense_layout
from tensorlib._core.program import FUNCTION_CODES, arity
from tensorlib._core.rows import kernel_dtype, kernel_operand
from tensorlib._core.tensor import Tensor, allocate
from tensorlib.ops.formula import Formula

# A native unary function's name, ("leaky_relu", slope) or ("clamp", low, high).
Activation = str | tuple[str, float] | tuple[str, float, float] | None


def parse_activation(activation: Activation) -> tuple[str | None, float, float, float]:
    """A function, its argument, and the bounds of its result."""
    match activation:
        case None:
            return None, 0, -math.inf, math.inf
        case "relu":
            return None, 0, 0, math.inf
        case ("clamp", float() | int() as low, float() | int() as high) if not (
            math.isnan(low) or math.isnan(high)
        ):
            return None, 0, float(low), float(high)
        case ("leaky_relu", float() | int() as slope):
            return "leaky_relu", float(slope), -math.inf, math.inf
        case str(name) if name in FUNCTION_CODES and arity(name) == 1:
            return name, 0, -math.inf, math.inf
    raise ValueError(
        f"unknown activation {activation!r}: give a unary function's name, ('leaky_relu', slope) "
        "or ('clamp', low, high)"
    )


def fill_epilogue(
    native: Any,
    element: dtype,
    activation: Activation,
    scale: Layout | None,
    bias: Layout | None,
    residual: Layout | None,
) -> None:
    function, native.argument, native.low, native.high = parse_activation(activation)
    native.function = FUNCTION_CODES[function] if function else -1
    native.out_dtype = element._code
    native.has_one_scale = scale is not None and scale.numel == 1
    native.scale_dtype, native.bias_dtype, native.residual_dtype = (
        kernel_dtype(each.dtype if each else element)._code for each in (scale, bias, residual)
    )


def per_column(vector: Tensor | None, columns: int) -> Tensor | None:
    """A scale or bias as the kernel takes it. One value stands for all columns."""
    if vector is None:
        return None
    if vector._layout.numel == columns:
        return kernel_operand(vector)
    return copy_unchecked(
        allocate(dense_layout(kernel_dtype(vector.dtype), (1,) * (vector.ndim - 1) + (columns,))), vector
    )


def finish_apart(sums: Tensor, terms: list[Tensor | None], activation: Activation, element: dtype) -> Tensor:
    """The epilogue as a call of its own, for a bias or residual that broadcasts in an unusual way."""
    function, argument, low, high = parse_activation(activation)
    operands = [sums, *(term for term in terms if term is not None)]
    names = [f"x{i}" for i in range(len(operands))]
    text = " + ".join(names)
    if function:
        text = f"{function}({text}{f', {argument!r}' if arity(function) == 2 else ''})"
    return Formula(f"clamp({text}, {low!r}, {high!r})", *names)(*operands, out_dtype=element)
