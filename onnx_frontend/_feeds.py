"""Feeds as people give them, and outputs that belong to the caller."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

import tensorlib as tl
from onnx_frontend._element_types import numpy_dtype
from onnx_frontend._errors import InputError, ModelError, printable, quoted
from onnx_frontend._loading.interface import Declaration


def _kind(dtype: np.dtype[Any]) -> str:
    return "f" if dtype.name == "bfloat16" else dtype.kind.replace("u", "i")


class Feed:
    """Checks and converts what is given for one input."""

    def __init__(self, declared: Declaration) -> None:
        assert declared.dtype is not None
        self.name, self._declared, self._dtype = declared.name, declared, numpy_dtype(declared.dtype)
        self._fixed = [
            (axis, size) for axis, size in enumerate(declared.shape or ()) if isinstance(size, int)
        ]
        self._accepted_shape: tuple[int, ...] | None = None

    def refuse(self, problem: str) -> InputError:
        described = self._declared.describe()
        shape = "" if self._declared.shape is None else f" of shape {printable(described.shape)}"
        return InputError(f"input {quoted(self.name)} expects {described.type}{shape}, but {problem}")

    def _converted(self, given: Any) -> NDArray[Any]:
        if np.ma.is_masked(given):
            raise self.refuse("got an array with masked elements")
        try:
            array = given.numpy() if isinstance(given, tl.Tensor) else np.asarray(given)
        except (ValueError, TypeError, RuntimeError, OverflowError) as error:
            raise self.refuse(f"got a {type(given).__name__} that is no array: {printable(error)}") from error
        if array.dtype == self._dtype:
            return array
        kinds = _kind(array.dtype) + _kind(self._dtype)
        # Plain Python numbers have no dtype of their own: [1, 2] suits a float input, and [] any.
        is_plain = not hasattr(given, "dtype") and (kinds == "if" or array.size == 0)
        if kinds not in ("ff", "ii") and not is_plain:
            raise self.refuse(f"got {array.dtype}")
        with np.errstate(all="ignore"):
            converted = array.astype(self._dtype)
        lost = np.isinf(converted) & ~np.isinf(array) if kinds[1] == "f" else converted != array
        if lost.any():
            raise self.refuse(f"got {array.dtype} with the value {array[lost][0]}, which does not fit")
        return converted

    def _tensor(self, given: Any) -> tl.Tensor:
        array = (
            given.view()
            if type(given) is np.ndarray and given.dtype == self._dtype
            else self._converted(given).view()
        )
        shape, declared = array.shape, self._declared.shape
        if shape != self._accepted_shape and declared is not None and not self._declared.is_sequence:
            if len(shape) != len(declared) or any(shape[axis] != size for axis, size in self._fixed):
                raise self.refuse(f"got the shape {list(shape)}")
            self._accepted_shape = shape
        array.setflags(write=False)  # an output that is a view of it will show by this
        try:
            return tl.from_numpy(array)
        except ValueError:  # negative strides, or unaligned
            return tl.from_numpy(array.copy())
        except RuntimeError as error:
            raise self.refuse(str(error)) from error

    def take(self, feeds: Mapping[str, Any]) -> Any:
        given = feeds.get(self.name)
        if given is None:
            if self._declared.is_optional:
                return None
            raise self.refuse(f"it is missing; the feeds are {printable(list(feeds))}")
        if not self._declared.is_sequence:
            return self._tensor(given)
        if not isinstance(given, (list, tuple)):
            raise self.refuse(f"got a {type(given).__name__}, not a list")
        return list(map(self._tensor, given))


class Feeds:
    """Checks and converts what is given for all of a model's inputs."""

    def __init__(self, inputs: Sequence[Declaration]) -> None:
        self._feeds = [Feed(declared) for declared in inputs]
        self._names = {declared.name for declared in inputs}

    def __call__(self, feeds: Mapping[str, Any]) -> list[Any]:
        if not isinstance(feeds, Mapping):
            raise InputError(f"feeds are a mapping from input names to arrays, not a {type(feeds).__name__}")
        if not self._names.issuperset(feeds):
            unknown = next(name for name in feeds if name not in self._names)
            known = printable([feed.name for feed in self._feeds], 600)
            raise InputError(f"the model has no input {quoted(unknown)}; it has {known}")
        return [feed.take(feeds) for feed in self._feeds]


def owned_arrays(results: Sequence[Any]) -> list[Any]:
    """Contiguous, writable arrays that share memory with no feed, no weight and no other output."""
    spans: list[tuple[int, int, list[Any], int]] = []

    def arrays(items: Sequence[Any]) -> list[Any]:
        found: list[Any] = []
        for item in items:
            if isinstance(item, tl.Tensor):
                array = item.numpy()
                if array.flags.carray:
                    spans.append((item.data_ptr(), array.nbytes, found, len(found)))
                else:
                    array = tl.empty(item.shape, dtype=item.dtype).copy_(item).numpy()
                found.append(array)
            else:
                found.append(None if item is None else arrays(item))
        return found

    try:
        outputs, end = arrays(results), 0
    except MemoryError as error:
        raise ModelError(f"an output needs too much memory: {printable(error)}") from error
    spans.sort(key=lambda span: span[0])
    for start, size, holder, index in spans:
        if start < end:
            holder[index] = holder[index].copy()
        end = max(end, start + size)
    return outputs
