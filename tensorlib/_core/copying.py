"""Native copies and casts, and the checks that make a write safe."""

from __future__ import annotations

from tensorlib._core import dispatch, dtypes
from tensorlib._core.dtypes import dtype
from tensorlib._core.launching import Plan, launch
from tensorlib._core.layout import (
    Layout,
    Shape,
    broadcast_shape,
    dense_layout,
    plan_cache,
)
from tensorlib._core.loops import elementwise_axes, fill_loop
from tensorlib._core.runtime import ffi
from tensorlib._core.tensor import Tensor

dispatch.register("copy", dtypes=dtypes.ALL)


@plan_cache
def copy_plan(target: Layout, source: Layout) -> Plan:
    if broadcast_shape("copy_", (target.shape, source.shape)) != target.shape:
        raise RuntimeError(f"copy_: {source} cannot be broadcast to {target}")
    axes = elementwise_axes((target, source))
    # In a transposing copy, the source's innermost axis joins the tile.
    nearest = min(axes[:-1], key=lambda axis: axis[1][1] or 1 << 62, default=None)
    if nearest and 0 < nearest[1][1] < axes[-1][1][1]:
        axes.insert(-1, axes.pop(axes.index(nearest)))
    loop = ffi.new("tl_loop *")
    return Plan("copy", loop, target, fill_loop(loop, axes, (target.dtype, source.dtype)))


def copy_unchecked(target: Tensor, source: Tensor) -> Tensor:
    """Broadcast and convert `source` into fresh memory."""
    return launch(copy_plan(target._layout, source._layout), source, out=target)


@plan_cache
def _like_plan(source: Layout, element: dtype) -> Plan:
    return copy_plan(dense_layout(element, source.shape, source.memory_order()), source)


def copy_of(tensor: Tensor, element: dtype | None = None) -> Tensor:
    """A dense copy that keeps the order of the dimensions in memory."""
    return launch(_like_plan(tensor._layout, element or tensor._layout.dtype), tensor)


def cast(tensor: Tensor, element: dtype) -> Tensor:
    """The tensor itself, or a copy in another dtype."""
    return tensor if tensor._layout.dtype is element else copy_of(tensor, element)


def dense(tensor: Tensor, element: dtype | None = None, order: Shape | None = None) -> Tensor:
    """The tensor itself if it is contiguous (or dense in `order`) and of this dtype; else such a copy."""
    layout = tensor._layout
    element = element or layout.dtype
    if element is layout.dtype and (layout.is_dense_in(order) if order else layout.is_contiguous):
        return tensor
    return launch(copy_plan(dense_layout(element, layout.shape, order), layout), tensor)


@plan_cache
def _may_overlap_itself(layout: Layout) -> bool:
    reach = 0
    for stride, size in sorted(zip(layout.strides, layout.shape, strict=True)):
        if size > 1 and stride <= reach:
            return layout.numel > 0
        reach += stride * (size - 1)
    return False


def check_writable(operation: str, target: Tensor) -> None:
    if not target._owner.writable:
        raise RuntimeError(f"{operation}: the tensor is read-only; clone() it first")
    if not target._layout.is_contiguous and _may_overlap_itself(target._layout):
        raise RuntimeError(f"{operation}: elements of the written tensor share memory; clone() it first")


def overlaps(first: Tensor, second: Tensor) -> bool:
    """Whether the two tensors' address ranges meet."""
    return -first._layout.extent < first._address - second._address < second._layout.extent


def apart_from(target: Tensor, source: Tensor) -> Tensor:
    """`source`, or a copy if an elementwise write to `target` could change it before it is read."""
    same_elements = source._address == target._address and source._layout is target._layout
    return copy_of(source) if overlaps(target, source) and not same_elements else source


def write(operation: str, target: Tensor, source: Tensor) -> Tensor:
    """Broadcast and convert `source` into a caller's tensor."""
    check_writable(operation, target)
    return copy_unchecked(target, copy_of(source) if overlaps(target, source) else source)


def check_destination(operation: str, out: Tensor, shape: Shape, element: dtype) -> None:
    """Check the tensor given as `out=`, or the left side of an in-place operation."""
    if not isinstance(out, Tensor):
        raise TypeError(f"{operation}: out must be a Tensor, not {type(out).__name__}")
    if element._kind > out.dtype._kind:
        raise RuntimeError(f"{operation}: a result of {element} cannot be stored in {out.dtype}")
    if out.shape != shape:
        raise RuntimeError(f"{operation}: a result of shape {list(shape)} does not fit {out._layout}")
    check_writable(operation, out)


def deliver(operation: str, result: Tensor, out: Tensor | None) -> Tensor:
    """Honour `out=` for an operation that has computed its result apart."""
    if out is None:
        return result
    check_destination(operation, out, result.shape, result.dtype)
    return write(operation, out, result)
