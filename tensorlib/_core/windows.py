"""The geometry of convolution and pooling, and the native pooling kernel."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

from tensorlib._core import dispatch
from tensorlib._core.copying import cast
from tensorlib._core.dtypes import dtype
from tensorlib._core.launching import Plan, launch
from tensorlib._core.layout import Layout, Shape, channels_last_order, dense_layout, plan_cache
from tensorlib._core.rows import kernel_dtype, kernel_operand
from tensorlib._core.runtime import ffi, lib
from tensorlib._core.tensor import Tensor

dispatch.register("max_pool", "avg_pool")

Sizes = int | Sequence[int]
# One size for all sides, or for each dimension a size or a (before, after) pair.
Padding = int | Sequence[int | Sequence[int]]
Pads = tuple[tuple[int, int], ...]

_LIMIT = 1 << 31  # keeps the kernels' index arithmetic within 64 bits
_POOLINGS = {
    "max": lib.TL_POOL_MAX,
    "mean": lib.TL_POOL_MEAN,
    "mean_with_padding": lib.TL_POOL_MEAN_WITH_PADDING,
    "sum": lib.TL_POOL_SUM,
}


def frozen(sizes: Any) -> Any:
    """Lists and tensors as tuples and numbers, so that sizes can be the key of a plan."""
    if isinstance(sizes, Tensor):
        sizes = sizes.tolist()
    return tuple(map(frozen, sizes)) if isinstance(sizes, (list, tuple)) else sizes


def per_dimension(operation: str, name: str, sizes: Any, rank: int) -> tuple[Any, ...]:
    listed = tuple(sizes) if isinstance(sizes, (tuple, list)) else (sizes,)
    if len(listed) not in (1, rank):
        raise RuntimeError(f"{operation}: {name} must have one value or {rank}, not {sizes}")
    return listed * (rank // len(listed))


def sizes_for(operation: str, name: str, sizes: Sizes, rank: int) -> Shape:
    return tuple(map(operator.index, per_dimension(operation, name, sizes, rank)))


def pads_for(operation: str, padding: Padding, rank: int) -> Pads:
    pairs = (
        sizes_for(operation, "padding", each, 2)
        for each in per_dimension(operation, "padding", padding, rank)
    )
    return tuple((before, after) for before, after in pairs)


class Window(NamedTuple):
    """A window over one to three spatial dimensions."""

    kernel: Shape
    stride: Shape
    pads: Pads
    dilation: Shape
    ceil_mode: bool = False

    def output_size(self, operation: str, spatial: Shape) -> Shape:
        flat_pads = [side for pair in self.pads for side in pair]
        positive = (*self.kernel, *self.stride, *self.dilation)
        if min(positive) < 1 or min(flat_pads) < 0 or max(*positive, *flat_pads) >= _LIMIT:
            raise RuntimeError(
                f"{operation}: kernel {self.kernel}, stride {self.stride} and dilation {self.dilation} must "
                f"be positive, padding {self.pads} must not be negative, and all must be below 2**31"
            )
        sizes = []
        for size, kernel, stride, (before, after), dilation in zip(spatial, *self[:4], strict=True):
            room = size + before + after - dilation * (kernel - 1) - 1
            count = (room + (stride - 1) * self.ceil_mode) // stride + 1
            sizes.append(count - (self.ceil_mode and (count - 1) * stride >= size + before))
        if min(sizes) < 1:
            raise RuntimeError(
                f"{operation}: a kernel of {list(self.kernel)} does not fit an input of {list(spatial)}"
            )
        return tuple(sizes)

    def fill(self, native: Any, shape: Shape, output: Shape) -> None:
        """Fill a `tl_window` for a batched input of this shape."""
        missing = 3 - len(output)
        native.images, native.channels = shape[:2]
        native.input, native.output, native.kernel, native.stride, native.dilation = (
            [1] * missing + list(sizes)
            for sizes in (shape[2:], output, self.kernel, self.stride, self.dilation)
        )
        native.pad_before, native.pad_after = (
            [0] * missing + list(side) for side in zip(*self.pads, strict=True)
        )


def is_channels_last(layout: Layout) -> bool:
    """Whether PyTorch would take this for the channels-last format, and keep it."""
    rank = len(layout.shape)
    return rank > 3 and not layout.is_contiguous and layout.is_dense_in(channels_last_order(rank))


def _suits_planes(x: Layout, window: Window) -> bool:
    """Whether vectors should run along the rows: the channels would not fill them, or the rows are long."""
    is_modest = max(*window.kernel, *window.stride, *window.dilation) <= 64
    is_long = len(x.shape) == 3 and x.shape[2] >= 128 * window.stride[0] and window.stride[0] <= 2
    return x.is_contiguous and is_modest and (x.shape[1] < 8 or is_long)


@plan_cache
def _pool_plan(operation: str, pooling: str, x: Layout, window: Window, element: dtype) -> tuple[Plan, Shape]:
    output, order = window.output_size(operation, x.shape[2:]), channels_last_order(len(x.shape))
    if math.prod(window.kernel) >= _LIMIT:
        raise RuntimeError(f"{operation}: a kernel of {list(window.kernel)} is too large")
    kernel = "pool"
    if _suits_planes(x, window):
        kernel, order = "pool_planes", tuple(range(len(x.shape)))
    result = dense_layout(kernel_dtype(element), (*x.shape[:2], *output), order)
    native = ffi.new("tl_pool_plan *")
    window.fill(native.window, x.shape, output)
    native.pooling = _POOLINGS[pooling]
    native.in_dtype, native.out_dtype = kernel_dtype(x.dtype)._code, result.dtype._code
    return Plan(kernel if result.numel else "nothing", native, result), order


def pool(operation: str, pooling: str, x: Tensor, window: Window, element: dtype) -> Tensor:
    """Pool [batch, channels, *spatial] in float32. The result is channels-last, or else contiguous."""
    plan, order = _pool_plan(operation, pooling, x._layout, window, element)
    return cast(launch(plan, kernel_operand(x, order)), element)
