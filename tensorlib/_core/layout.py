"""Layouts: the shared, immutable description of how a tensor lies in memory."""

from __future__ import annotations

import functools
import math
import operator
import os
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar, cast

from tensorlib._core.dtypes import dtype
from tensorlib._core.methods import TensorMethods
from tensorlib._core.runtime import lib

MAX_RANK: int = lib.TL_MAX_RANK
_MAX_BYTES = 1 << 62
# A system that overcommits would grant more, and end the process when the pages are touched.
MAX_ALLOCATION = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
_MAX_LISTED = 1 << 22

Shape = tuple[int, ...]
_Function = TypeVar("_Function", bound=Callable[..., Any])
_caches: weakref.WeakSet[Any] = weakref.WeakSet()


def _holds_tensor(key: Iterable[object]) -> bool:
    return any(_holds_tensor(x) if isinstance(x, tuple) else isinstance(x, TensorMethods) for x in key)


def number_in(setting: Any) -> Any:
    """A setting with its one-element tensors as Python numbers, as PyTorch reads them."""
    if isinstance(setting, TensorMethods):
        if setting.numel() != 1:
            raise TypeError(f"a dimension or setting must be one number, not a tensor of {setting.numel()}")
        return setting.item()
    if isinstance(setting, tuple) and _holds_tensor(setting):
        return getattr(setting, "_make", tuple)(map(number_in, setting))
    return setting


def layout_cache(function: _Function) -> _Function:
    """`plan_cache` for a function that takes no settings, and so needs nothing around its cache."""
    _caches.add(remembered := functools.lru_cache(maxsize=1024, typed=True)(function))
    return cast(_Function, remembered)


def plan_cache(function: _Function) -> _Function:
    """Remember what was worked out for some layouts, within a bound, so that memory stays flat."""

    def by_value(*key: Any, **named: Any) -> Any:
        return remembered(*number_in(key), **{name: number_in(each) for name, each in named.items()})

    @layout_cache
    def remembered(*key: Any, **named: Any) -> Any:
        if not _holds_tensor((*key, *named.values())):
            return function(*key, **named)
        # A tensor hashes by identity, so its plan would outlive a change to it. From now on this cache
        # reads values first. Until now it ran no Python code on a hit, which small operations would feel.
        entry.__setstate__((by_value, (), {}, vars(entry)))
        return by_value(*key, **named)

    entry: Any = functools.update_wrapper(functools.partial(remembered), function)
    return cast(_Function, entry)


def forget_plans() -> None:
    for cache in list(_caches):
        cache.cache_clear()


_tuple_item: Any = tuple.__getitem__


class Size(tuple[int, ...]):
    """A tensor's shape."""

    __slots__ = ()

    def __getitem__(self, index: Any) -> Any:
        item = _tuple_item(self, index)
        return Size(item) if type(item) is tuple else item

    def numel(self) -> int:
        """The number of elements in a tensor of this shape."""
        return math.prod(self)

    def __repr__(self) -> str:
        return f"tensorlib.Size({list(self)})"


class Layout:
    """A dtype, a shape and strides in elements. Compared by identity: make one with `layout_of`."""

    __slots__ = (
        "byte_strides",
        "dtype",
        "extent",
        "is_contiguous",
        "nbytes",
        "numel",
        "request",
        "shape",
        "size",
        "strides",
    )

    def __init__(self, element: dtype, shape: Shape, strides: Shape) -> None:
        shape = tuple(map(operator.index, shape))
        if len(shape) > MAX_RANK:
            raise RuntimeError(f"a tensor has at most {MAX_RANK} dimensions, not {len(shape)}")
        if shape and min(shape) < 0:
            raise RuntimeError(f"a tensor cannot have a negative dimension: {list(shape)}")
        if math.prod(filter(None, shape)) * element.itemsize >= _MAX_BYTES:
            raise RuntimeError(f"the size of a tensor of shape {list(shape)} overflows")
        self.dtype = element
        self.shape: Shape = shape
        self.size = Size(shape)  # for callers: it is slower to index
        self.strides: Shape = tuple(map(operator.index, strides))
        self.byte_strides = tuple(stride * element.itemsize for stride in self.strides)
        self.numel = math.prod(shape)
        self.nbytes = self.numel * element.itemsize
        # What to ask the allocator for: past the limit, a size that it always refuses.
        self.request = self.nbytes if self.nbytes <= MAX_ALLOCATION else _MAX_BYTES
        self.is_contiguous = self.is_dense_in(range(len(shape)))
        # Bytes from the first element to the end of the last.
        reach = sum((size - 1) * stride for size, stride in zip(shape, self.byte_strides, strict=True))
        self.extent = reach + element.itemsize if self.numel else 0

    def is_dense_in(self, order: Sequence[int]) -> bool:
        """Whether the elements are packed, with dimensions in this order from the outermost."""
        expected = 1
        for dim in reversed(order):
            if self.shape[dim] != 1 and self.strides[dim] != expected:
                return self.numel == 0
            expected *= self.shape[dim]
        return True

    def memory_order(self) -> Shape:
        """Dimensions from the outermost in memory; those of size 1 or stride 0 keep their places."""
        order = list(range(len(self.shape)))
        if not self.is_contiguous:
            moving = [dim for dim in order if self.shape[dim] > 1 and self.strides[dim]]
            for place, dim in zip(moving, sorted(moving, key=lambda d: -self.strides[d]), strict=True):
                order[place] = dim
        return tuple(order)

    def __repr__(self) -> str:
        return f"{self.dtype.name}{list(self.shape)}"


@functools.lru_cache(maxsize=8192)
def layout_of(element: dtype, shape: Shape, strides: Shape) -> Layout:
    return Layout(element, shape, strides)


@functools.lru_cache(maxsize=4096)
def dense_layout(element: dtype, shape: Shape, order: Shape | None = None) -> Layout:
    """A packed layout: contiguous, or with dimensions in `order` from the outermost."""
    strides, stride = [0] * len(shape), 1
    for dim in reversed(order or range(len(shape))):
        strides[dim] = stride
        stride *= max(shape[dim], 1)
    return layout_of(element, shape, tuple(strides))


def memory_error(layout: Layout) -> MemoryError:
    cause = f": this machine's memory is {MAX_ALLOCATION:,} bytes" if layout.nbytes > MAX_ALLOCATION else ""
    return MemoryError(f"tensorlib: cannot allocate {layout.nbytes:,} bytes for a {layout} tensor{cause}")


def listable(operation: str, count: int) -> int:
    """Before making a tensor for each of `count` pieces: an empty tensor can have any number of them."""
    if count > _MAX_LISTED:
        raise MemoryError(f"{operation}: cannot make {count:,} tensors; the limit is {_MAX_LISTED:,}")
    return count


def channels_last_order(rank: int) -> Shape:
    return (0, *range(2, rank), 1)


def broadcast_shape(operation: str, shapes: Iterable[Sequence[int]]) -> Shape:
    shapes = list(shapes)
    result = [1] * max(map(len, shapes), default=0)
    for shape in shapes:
        for dim, size in enumerate(shape, len(result) - len(shape)):
            if result[dim] == 1:
                result[dim] = size
            elif size not in (1, result[dim]):
                listed = " and ".join(str(list(each)) for each in shapes)
                raise RuntimeError(f"{operation}: shapes {listed} cannot be broadcast together")
    return tuple(result)


def broadcast_strides(shape: Sequence[int], strides: Sequence[int], rank: int) -> Shape:
    """Strides under broadcasting to a shape of this rank."""
    kept = (0 if size == 1 else stride for size, stride in zip(shape, strides, strict=True))
    return (*[0] * (rank - len(shape)), *kept)


def wrap_dim(operation: str, dim: int, rank: int) -> int:
    """Resolve a negative dimension. As in PyTorch, a zero-dimensional tensor accepts 0 and -1."""
    dim, count = operator.index(dim), max(rank, 1)
    if not -count <= dim < count:
        raise IndexError(f"{operation}: dimension {dim} is out of range [{-count}, {count - 1}]")
    return dim % count


def wrap_dims(operation: str, dims: int | Iterable[int], rank: int) -> Shape:
    is_one = not isinstance(dims, Iterable) or getattr(dims, "ndim", None) == 0
    listed: list[Any] = [dims] if is_one else list(cast(Iterable[int], dims))
    wrapped = tuple(wrap_dim(operation, dim, rank) for dim in listed)
    if len(set(wrapped)) != len(wrapped):
        raise RuntimeError(f"{operation}: a dimension appears twice in {listed}")
    return wrapped


def int_tuple(values: Sequence[Any]) -> Shape:
    """Sizes given as `f(2, 3)` or as `f((2, 3))`."""
    if len(values) == 1 and isinstance(values[0], (tuple, list)):
        values = values[0]
    for each in values:  # quicker than converting what needs no conversion
        if type(each) is not int:
            return tuple(map(operator.index, values))
    return tuple(values)


def dims_key(dims: Any) -> int | Shape | None:
    """A `dim` argument as the key of a plan."""
    if dims is None or type(dims) is int:
        return dims
    return (
        tuple(map(operator.index, dims)) if isinstance(dims, (tuple, list, range)) else operator.index(dims)
    )
