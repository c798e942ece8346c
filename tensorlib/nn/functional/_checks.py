"""Argument checks that the families share."""

from __future__ import annotations

from tensorlib._core.dtypes import checked_dtype, dtype
from tensorlib._core.layout import Layout
from tensorlib._core.tensor import layout_in


def floating_layout(operation: str, value: object) -> Layout:
    """The layout of an argument that has to be a floating-point Tensor."""
    layout = layout_in(operation, value)
    if not layout.dtype.is_floating_point:
        raise RuntimeError(f"{operation}: expected a floating-point tensor, got {layout}")
    return layout


def result_dtype(operation: str, input: Layout, out_dtype: dtype | None) -> dtype:
    element = input.dtype if out_dtype is None else checked_dtype(operation, out_dtype)
    if not (input.dtype.is_floating_point and element.is_floating_point):
        raise RuntimeError(
            f"{operation}: expected floating-point input and output, got {input} and {element}"
        )
    return element


def refuse_training(operation: str) -> NotImplementedError:
    return NotImplementedError(
        f"{operation}: tensorlib only runs inference; pass training=False, or call eval() on the module"
    )
