"""The Tensor: an address, a layout, and an owner that keeps the memory alive."""

from __future__ import annotations

import functools
import math
import operator
from typing import Any, NoReturn, overload

from tensorlib._core import dtypes
from tensorlib._core.layout import Layout, Shape, Size, memory_error, wrap_dim
from tensorlib._core.methods import TensorMethods
from tensorlib._core.runtime import lib
from tensorlib._core.watching import tell, watchers

new_object = object.__new__
_allocate, _release = lib.tl_allocate, lib.tl_release


class Buffer(functools.partial[None]):
    """Memory from the native pool, as the call that releases it.

    Its finalizer runs no Python code: a KeyboardInterrupt that arrived there would be dropped.
    """

    __slots__ = ()
    __del__ = functools.partial.__call__
    writable = True


class Borrowed:
    """Memory that belongs to another object."""

    __slots__ = ("__weakref__", "source", "writable")

    def __init__(self, source: object, writable: bool) -> None:
        self.source = source
        self.writable = writable


class _Nowhere:
    """The address of a tensor on the meta device. It can be offset, but no kernel can be given it."""

    def __add__(self, offset: int) -> _Nowhere:
        return self

    def __sub__(self, other: object) -> float:
        return math.inf  # it overlaps nothing

    __rsub__ = __sub__

    def __mod__(self, alignment: int) -> int:
        return 0

    def __index__(self) -> NoReturn:
        raise NoDataError(
            "a tensor on the meta device has no data: use load_state_dict(assign=True) or to_empty() first"
        )

    __int__ = __index__


class NoDataError(RuntimeError):
    """The elements of a tensor on the meta device were needed."""


NOWHERE: Any = _Nowhere()


class Tensor(TensorMethods):
    """A strided array on the CPU. Make one with `tensor`, `from_numpy`, `zeros`, `randn` and so on."""

    __slots__ = ("__weakref__", "_address", "_layout", "_owner")
    _address: int
    _layout: Layout
    _owner: Buffer | Borrowed

    @property
    def dtype(self) -> dtypes.dtype:
        """The type of the elements."""
        return self._layout.dtype

    @property
    def shape(self) -> Size:
        """The size of each dimension."""
        return self._layout.size

    @property
    def ndim(self) -> int:
        """The number of dimensions."""
        return len(self._layout.shape)

    @property
    def nbytes(self) -> int:
        """The number of elements times their size."""
        return self._layout.nbytes

    def dim(self) -> int:
        """The number of dimensions."""
        return len(self._layout.shape)

    @overload
    def size(self) -> Size: ...
    @overload
    def size(self, dim: int) -> int: ...
    def size(self, dim: int | None = None) -> Size | int:
        """The shape, or the size of one dimension."""
        layout = self._layout
        if dim is None:
            return layout.size
        try:
            return layout.shape[operator.index(dim)]
        except IndexError:
            return layout.shape[wrap_dim("size", dim, len(layout.shape))]  # which names the range

    @overload
    def stride(self) -> Shape: ...
    @overload
    def stride(self, dim: int) -> int: ...
    def stride(self, dim: int | None = None) -> Shape | int:
        """The strides in elements, or that of one dimension."""
        strides = self._layout.strides
        return strides if dim is None else strides[wrap_dim("stride", dim, self.ndim)]

    def element_size(self) -> int:
        """The size of one element in bytes."""
        return self._layout.dtype.itemsize

    def data_ptr(self) -> int:
        """The address of the first element. It is valid while this tensor lives."""
        if watchers:
            tell("exposed", self)
        return int(self._address)

    def __len__(self) -> int:
        if not self._layout.shape:
            raise TypeError("len() of a zero-dimensional tensor")
        return self._layout.shape[0]


def allocate(layout: Layout) -> Tensor:
    """A new uninitialised tensor with a dense layout."""
    tensor = new_object(Tensor)
    tensor._layout = layout
    tensor._address = address = _allocate(layout.request)
    tensor._owner = Buffer(_release, address)
    if not address:
        raise memory_error(layout)
    if watchers:
        tell("allocated", tensor)
    return tensor


def view_of(base: Tensor, layout: Layout, byte_offset: int = 0) -> Tensor:
    """Another look at `base`'s memory. The caller makes sure that it stays inside."""
    tensor = new_object(Tensor)
    tensor._layout = layout
    tensor._owner = base._owner
    tensor._address = base._address + byte_offset
    return tensor


def borrow(source: object, address: int, layout: Layout, writable: bool) -> Tensor:
    """A tensor over memory that `source` keeps alive."""
    tensor = new_object(Tensor)
    tensor._layout = layout
    tensor._owner = Borrowed(source, writable)
    tensor._address = address
    if watchers:
        tell("borrowed", tensor)
    return tensor


def meta_tensor(layout: Layout) -> Tensor:
    """A tensor with a layout and no memory."""
    tensor = new_object(Tensor)
    tensor._layout, tensor._owner, tensor._address = layout, Borrowed(None, True), NOWHERE
    return tensor


def rebind(tensor: Tensor, source: Tensor) -> None:
    """Make `tensor` another look at the whole of `source`, wherever it is used."""
    tensor._layout = layout_in("data", source)
    tensor._owner, tensor._address = source._owner, source._address


def layout_in(operation: str, value: object) -> Layout:
    """The layout of an argument that has to be a Tensor."""
    if not isinstance(value, Tensor):
        raise TypeError(f"{operation}: expected a Tensor, got {type(value).__name__}")
    return value._layout
