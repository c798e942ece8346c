"""Turns feeds, as people give them, into read-only Tensors."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

import tensorlib as tl
from onnx_frontend._graph.element_types import DTYPES, numpy_dtype
from onnx_frontend._graph.errors import InputError, printable, quoted
from onnx_frontend._graph.interface import Declaration
from onnx_frontend._graph.stand_ins import Map


def _kind(dtype: np.dtype[Any]) -> str:
    return "f" if dtype.name == "bfloat16" else dtype.kind.replace("u", "i")


class Inputs(list[Any]):
    """A run's tensors, and the codes of the strings in them that the model does not know."""

    def __init__(self) -> None:
        self.new_strings: dict[str, int] = {}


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

    def _codes(self, given: Any, inputs: Inputs) -> NDArray[Any]:
        """As in ONNX Runtime, any other object in an array, such as a missing value, counts as its text."""
        try:
            array = np.asarray(given, None if hasattr(given, "dtype") else object)
            items = array.ravel().tolist()
            texts = [each.decode() if isinstance(each, bytes) else str(each) for each in items]
        except (ValueError, TypeError, RuntimeError) as error:
            raise self._refusal(f"got what is no array of text: {printable(error)}") from error
        if array.dtype.kind not in "OSTU":
            raise self._refusal(f"got {array.dtype}")
        if array is not given and any(isinstance(each, (list, tuple, Mapping, np.ndarray)) for each in items):
            raise self._refusal(f"got a {type(given).__name__} that is no array")
        codes = self._declared.vocabulary.codes_of_fed(texts, inputs.new_strings)
        return np.array(codes, np.int64).reshape(array.shape)

    def _pairs(self, given: Any, kind: Map, inputs: Inputs) -> NDArray[Any]:
        if isinstance(given, list) and len(given) == 1:  # ONNX Runtime takes either
            given = given[0]
        if not isinstance(given, Mapping):
            raise self._refusal(f"got a {type(given).__name__}, not a dictionary")
        rows = []
        for element, items in (kind.key, list(given)), (kind.value, list(given.values())):
            if element in DTYPES:
                numbers = _Feed(replace(self._declared, dtype=DTYPES[element]))._converted(items)
                rows.append(numbers.astype(float).view(np.int64) if numbers.dtype.kind == "f" else numbers)
            elif all(isinstance(each, str) for each in items):
                rows.append(self._codes(items, inputs))
            else:
                raise self._refusal(f"got {printable(items)} where strings belong")
            if rows[-1].ndim != 1:
                raise self._refusal("got a dictionary of arrays")
        return np.stack(rows)

    def take(self, feeds: Mapping[str, Any], inputs: Inputs) -> Any:
        given = feeds.get(self.name)
        if given is None:
            if self._declared.is_optional:
                return None
            raise self._refusal(f"it is missing; the feeds are {printable(list(feeds))}")
        if kind := self._declared.stands_for:
            given = self._pairs(given, kind, inputs) if isinstance(kind, Map) else self._codes(given, inputs)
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
        self.are_numbers = not any(declared.stands_for for declared in inputs)

    def __call__(self, feeds: Mapping[str, Any]) -> Inputs:
        if not isinstance(feeds, Mapping):
            raise InputError(f"feeds are a mapping from input names to arrays, not a {type(feeds).__name__}")
        if not self._names.issuperset(feeds):
            unknown = next(name for name in feeds if name not in self._names)
            known = printable([feed.name for feed in self._feeds], 600)
            raise InputError(f"the model has no input {quoted(unknown)}; it has {known}")
        inputs = Inputs()
        inputs += [feed.take(feeds, inputs) for feed in self._feeds]
        return inputs
