"""Casts, copies and fills."""

from __future__ import annotations

from tensorlib._core import dispatch, dtypes
from tensorlib._core.converting import converted
from tensorlib._core.copying import check_writable, copy_of, copy_unchecked, dense, write
from tensorlib._core.dtypes import checked_dtype, dtype
from tensorlib._core.layout import dense_layout
from tensorlib._core.methods import attach, attribute, method
from tensorlib._core.scalars import fill_value
from tensorlib._core.tensor import NOWHERE, Tensor, allocate, layout_in, meta_tensor
from tensorlib.ops.memory_formats import CHANNELS_LAST_RANKS, contiguous_format, order_for, preserve_format
from tensorlib.ops.memory_formats import memory_format as MemoryFormat
from tensorlib.ops.placement import Device, placed

__all__ = ["clone", "is_floating_point", "is_tensor", "numel"]

dispatch.register("to", "clone", "contiguous", "copy_", "fill_", "zero_", dtypes=dtypes.ALL)


def _copy_in(operation: str, source: Tensor, element: dtype, wanted: MemoryFormat) -> Tensor:
    if wanted is preserve_format:
        return copy_of(source, element)
    order = order_for(operation, wanted, source._layout)
    return copy_unchecked(allocate(dense_layout(element, source.shape, order)), source)


@method
def to(
    self: Tensor,
    *targets: dtype | Tensor | Device | bool,
    dtype: dtype | None = None,
    device: Device = None,
    non_blocking: bool = False,
    copy: bool = False,
    memory_format: MemoryFormat = preserve_format,
) -> Tensor:
    """Convert, as `to(dtype)`, `to(device, dtype)` or `to(other)`. With nothing to change, return self."""
    flags = []  # non_blocking, then copy
    for target in targets:
        if isinstance(target, dtypes.dtype):
            dtype = target
        elif isinstance(target, type) and target in dtypes.BY_PYTHON_TYPE:
            dtype = dtypes.BY_PYTHON_TYPE[target]
        elif isinstance(target, Tensor):
            dtype, device = target.dtype, target.device
        elif isinstance(target, bool):
            flags.append(target)
        else:
            device = target
    element = self._layout.dtype if dtype is None else checked_dtype("to", dtype)
    if device is not None and device is not self.device:
        self = placed("to", device, self)
    if self._address is NOWHERE:
        order = order_for("to", memory_format, self._layout)
        return meta_tensor(dense_layout(element, self.shape, order))
    if element.is_complex:
        self = converted(self, element)
    if copy or (len(flags) > 1 and flags[1]):
        return _copy_in("to", self, element, memory_format)
    if memory_format is preserve_format:
        return self if element is self._layout.dtype else copy_of(self, element)
    return dense(self, element, order_for("to", memory_format, self._layout))


def _attach_cast(name: str, element: dtype) -> None:
    def convert(self: Tensor, *, memory_format: MemoryFormat = preserve_format) -> Tensor:
        if memory_format is preserve_format:
            return self if self._layout.dtype is element else copy_of(self, element)
        return to(self, element, memory_format=memory_format)

    convert.__name__ = convert.__qualname__ = name
    convert.__doc__ = f"The tensor as {element.name}: itself, or a copy."
    attach(name, convert)


_attach_cast("half", dtypes.float16)
_attach_cast("bfloat16", dtypes.bfloat16)
_attach_cast("float", dtypes.float32)
_attach_cast("double", dtypes.float64)
_attach_cast("long", dtypes.int64)
_attach_cast("int", dtypes.int32)
_attach_cast("short", dtypes.int16)
_attach_cast("char", dtypes.int8)
_attach_cast("byte", dtypes.uint8)
_attach_cast("bool", dtypes.bool_)


@method
def type_as(self: Tensor, other: Tensor) -> Tensor:
    """The tensor in the dtype of `other`: itself, or a copy."""
    element = layout_in("type_as", other).dtype
    return self if element is self._layout.dtype else converted(self, element)


@method
def contiguous(self: Tensor, memory_format: MemoryFormat = contiguous_format) -> Tensor:
    """The tensor itself if it is packed in this memory format, else such a copy."""
    if memory_format is contiguous_format:
        return self if self._layout.is_contiguous else dense(self)
    return dense(self, None, order_for("contiguous", memory_format, self._layout))


@method
def is_contiguous(self: Tensor, memory_format: MemoryFormat = contiguous_format) -> bool:
    """Whether the elements are packed in this memory format."""
    if memory_format in (contiguous_format, preserve_format):
        return self._layout.is_contiguous
    if CHANNELS_LAST_RANKS.get(memory_format, self.ndim) != self.ndim:
        return False
    return self._layout.is_dense_in(order_for("is_contiguous", memory_format, self._layout))


@method
def clone(input: Tensor, *, memory_format: MemoryFormat = preserve_format) -> Tensor:
    """A copy with memory of its own."""
    return _copy_in("clone", input, layout_in("clone", input).dtype, memory_format)


@method
def copy_(self: Tensor, src: Tensor | float, non_blocking: bool = False) -> Tensor:
    """Broadcast and convert `src` into this tensor."""
    if not isinstance(src, Tensor):
        return fill_(self, src)
    return write("copy_", self, converted(src, self.dtype) if self._layout.dtype.is_complex else src)


@method
def fill_(self: Tensor, value: Tensor | float) -> Tensor:
    """Set every element to a number, or to the value of a zero-dimensional tensor."""
    element = fill_value("fill_", value, self._layout.dtype)
    if self._address is NOWHERE:
        return self
    if isinstance(value, Tensor):
        return write("fill_", self, element)
    check_writable("fill_", self)
    return copy_unchecked(self, element)


@method
def zero_(self: Tensor) -> Tensor:
    """Set every element to zero."""
    return fill_(self, 0)


@method
def numel(input: Tensor) -> int:
    """The number of elements."""
    return layout_in("numel", input).numel


attach("nelement", numel)
attach("ndimension", Tensor.dim)


@attribute
def itemsize(self: Tensor) -> int:
    """The size of one element in bytes."""
    return self.dtype.itemsize


@method
def is_floating_point(input: Tensor) -> bool:
    """Whether the dtype is a floating-point one."""
    return layout_in("is_floating_point", input).dtype.is_floating_point


def is_tensor(obj: object) -> bool:
    """Whether this is a Tensor."""
    return isinstance(obj, Tensor)
