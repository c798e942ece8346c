"""Complex tensors: making them, and taking them apart."""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np

from tensorlib._core import dispatch, dtypes
from tensorlib._core.arrays import through_numpy
from tensorlib._core.layout import broadcast_shape, layout_of
from tensorlib._core.methods import attach, method
from tensorlib._core.tensor import Tensor, layout_in, view_of
from tensorlib.ops.creation import empty

__all__ = [
    "angle", "complex", "conj", "imag", "is_complex", "polar", "real", "view_as_complex", "view_as_real",
]  # fmt: skip

dispatch.register_float32_only("angle")


@method
def is_complex(input: Tensor) -> bool:
    """Whether the dtype is a complex one."""
    return layout_in("is_complex", input).dtype.is_complex


def view_as_real(input: Tensor) -> Tensor:
    """A view of a complex tensor, with a last dimension for the real and the imaginary part."""
    layout = layout_in("view_as_real", input)
    if not layout.dtype.is_complex:
        raise RuntimeError(f"view_as_real: expected a complex tensor, got {layout}")
    strides = (*(2 * each for each in layout.strides), 1)
    return view_of(input, layout_of(dtypes.PARTS[layout.dtype], (*layout.shape, 2), strides))


def view_as_complex(input: Tensor) -> Tensor:
    """A complex view of float32 or float64 pairs in the last dimension."""
    layout = layout_in("view_as_complex", input)
    if layout.dtype not in dtypes.PARTS.values() or layout.shape[-1:] != (2,):
        raise RuntimeError(f"view_as_complex: expected pairs of float32 or float64, got {layout}")
    steps = [stride for size, stride in zip(layout.shape, layout.strides[:-1], strict=False) if size > 1]
    if layout.numel and (layout.strides[-1] != 1 or any(each % 2 for each in steps)):
        raise RuntimeError(
            f"view_as_complex: strides {layout.strides} do not keep the pairs: use contiguous()"
        )
    strides = tuple(each // 2 for each in layout.strides[:-1])
    return view_of(input, layout_of(dtypes.complex_dtype(layout.dtype), layout.shape[:-1], strides))


def real(input: Tensor) -> Tensor:
    """A view of the real parts."""
    return view_as_real(input)[..., 0] if is_complex(input) else input


def imag(input: Tensor) -> Tensor:
    """A view of the imaginary parts."""
    if not is_complex(input):
        raise RuntimeError(f"imag: expected a complex tensor, got {input._layout}")
    return view_as_real(input)[..., 1]


def _assign(part: Callable[[Tensor], Tensor], tensor: Tensor, value: Tensor | float) -> None:
    part(tensor).copy_(value)


for _part in real, imag:
    attach(_part.__name__, property(_part, functools.partial(_assign, _part)))


def complex(real: Tensor, imag: Tensor) -> Tensor:
    """Complex numbers from their parts. Halves give complex64."""
    layouts = layout_in("complex", real), layout_in("complex", imag)
    if not all(each.dtype.is_floating_point for each in layouts):
        raise RuntimeError(f"complex: expected floating-point parts, got {layouts[0]} and {layouts[1]}")
    shape = broadcast_shape("complex", [each.shape for each in layouts])
    place = "meta" if real.is_meta or imag.is_meta else "cpu"
    result = empty(shape, dtype=dtypes.complex_dtype(real.dtype, imag.dtype), device=place)
    result.real, result.imag = real, imag
    return result


def polar(abs: Tensor, angle: Tensor) -> Tensor:
    """Complex numbers from their magnitudes and angles."""
    wide = dtypes.wide_dtype(layout_in("polar", abs).dtype, layout_in("polar", angle).dtype)
    abs, angle = abs.to(wide), angle.to(wide)
    return complex(abs * angle.cos(), abs * angle.sin())


@method
def conj(input: Tensor) -> Tensor:
    """The complex conjugate, as a copy. A real tensor stays as it is."""
    return complex(real(input), -imag(input)) if is_complex(input) else input


@method
def angle(input: Tensor) -> Tensor:
    """The angle of each number in the complex plane."""
    if is_complex(input):
        return imag(input).atan2(real(input))
    element = input.dtype if input.dtype.is_floating_point else dtypes.default
    return through_numpy(lambda x: np.where(x == x, np.pi * (x < 0), np.nan), input, result=element)
