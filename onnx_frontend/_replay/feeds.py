"""Turns feeds, as people give them, into read-only Tensors."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

import tensorlib as tl
from onnx_frontend._graph.element_types import numpy_dtype
from onnx_frontend._graph.errors import InputError, printable, quoted
from onnx_frontend._graph.interface import Declaration


def _kind(dtype: np.dtype[Any]) -> str:
    return "f" if dtype.name == "bfloat16" else dtype.kind.replace("u", "i")


class _Feed:
    """Checks and converts what is given for one input."""

    def __init__(self, declared: Declaration) -> None:
        assert declared.dtype is not None
        self.name, self._declared, self._dtype = declared.name, declared, numpy_dtype(declared.dtype)
        self._fixed = [
            (axis, size) for axis, size in enumerate(declared.shape or ()) if isinstance(size, int)
        ]
        self._accepted_shape: tuple[int, ...] | None = None

    def _refusal(self, problem: str) -> InputError:
        described = self._declared.describe()
        shape = "" if self._declared.shape is None else f" of shape {printable(described.shape)}"
        return InputError(f"input {quoted(self.name)} expects {described.type}{shape}, but {problem}")

    def _converted(self, given: Any) -> NDArray[Any]:
        if np.ma.is_masked(given):
            raise self._refusal("got an array with masked elements")
        try:
            array = given.numpy() if isinstance(given, tl.Tensor) else np.asarray(given)
        except (ValueError, TypeError, RuntimeError, OverflowError) as error:
            raise self._refusal(
                f"got a {type(given).__name__} that is no array: {printable(error)}"
            ) from error
        if array.dtype == self._dtype:
            return array
        kinds = _kind(array.dtype) + _kind(self._dtype)
        # Plain Python numbers have no dtype of their own: [1, 2] suits a float input, and [] any.
        is_plain = not hasattr(given, "dtype") and (kinds == "if" or array.size == 0)
        if kinds not in ("ff", "ii") and not is_plain:
            raise self._refusal(f"got {array.dtype}")
        with np.errstate(all="ignore"):
            converted = array.astype(self._dtype)
        lost = np.isinf(converted) & ~np.isinf(array) if kinds[1] == "f" else converted != array
        if lost.any():
            raise self._refusal(f"got {array.dtype} with the value {array[lost][0]}, which does not fit")
        return converted

    def _tensor(self, given: Any) -> tl.Tensor:
        is_ready = type(given) is np.ndarray and given.dtype == self._dtype
        array = (given if is_ready else self._converted(given)).view()
        shape, declared = array.shape, self._declared.shape
        if shape != self._accepted_shape and declared is not None and not self._declared.is_sequence:
            if len(shape) != len(declared) or any(shape[axis] != size for axis, size in self._fixed):
                raise self._refusal(f"got the shape {list(shape)}")
            self._accepted_shape = shape
        array.setflags(write=False)  # an output that is a view of it will show by this
        try:
            return tl.from_numpy(array)
        except ValueError:  # negative strides, or unaligned
            return tl.from_numpy(array.copy())
        except RuntimeError as error:
            raise self._refusal(str(error)) from error

    def take(self, feeds: Mapping[str, Any]) -> Any:
        given = feeds.get(self.name)
        if given is None:
            if self._declared.is_optional:
                return None
            raise self._refusal(f"it is missing; the feeds are {printable(list(feeds))}")
        if not self._declared.is_sequence:
            return self._tensor(given)
        if not isinstance(given, (list, tuple)):
            raise self._refusal(f"got a {type(given).__name__}, not a list")
        return list(map(self._tensor, given))


class Feeds:
    """Checks and converts what is given for all of a model's inputs."""

    def __init__(self, inputs: Sequence[Declaration]) -> None:
        self._feeds = [_Feed(declared) for declared in inputs]
        self._names = {declared.name for declared in inputs}

    def __call__(self, feeds: Mapping[str, Any]) -> list[Any]:
        if not isinstance(feeds, Mapping):
            raise InputError(f"feeds are a mapping from input names to arrays, not a {type(feeds).__name__}")
        if not self._names.issuperset(feeds):
            unknown = next(name for name in feeds if name not in self._names)
            known = printable([feed.name for feed in self._feeds], 600)
            raise InputError(f"the model has no input {quoted(unknown)}; it has {known}")
        return [feed.take(feeds) for feed in self._feeds]
