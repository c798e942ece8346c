"""Strings and maps. Inside a graph, tensors of numbers stand for them, so every step is an eager call."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from onnx import TensorProto, TypeProto

ML = "ai.onnx.ml"
_MAP_KEYS = (TensorProto.STRING, TensorProto.INT64)
_MAP_VALUES = (*_MAP_KEYS, TensorProto.FLOAT, TensorProto.DOUBLE)


@dataclass(frozen=True)
class Text:
    """Strings, as int64 codes that are equal where the strings are."""

    type_name = "tensor(string)"


@dataclass(frozen=True)
class Map:
    """A dictionary that is fed, as an int64 row of keys above one of values. A float is a float64's bits."""

    key: int  # ONNX's element types
    value: int

    @property
    def type_name(self) -> str:
        key, value = (TensorProto.DataType.Name(each).lower() for each in (self.key, self.value))
        return f"map({key},tensor({value}))"


@dataclass(frozen=True)
class Rows:
    """A list of dictionaries with these keys, as a matrix of their values."""

    keys: tuple[str, ...] | tuple[int, ...]

    @property
    def type_name(self) -> str:
        return f"seq(map({'string' if isinstance(self.keys[0], str) else 'int64'},tensor(float)))"


StandIn = Text | Map | Rows
TEXT = Text()


def declared_stand_in(declared: TypeProto) -> StandIn | None:
    key, value = declared.map_type.key_type, declared.map_type.value_type.tensor_type.elem_type
    if key in _MAP_KEYS and value in _MAP_VALUES:
        return Map(key, value)
    return TEXT if declared.tensor_type.elem_type == TensorProto.STRING else None


class Vocabulary:
    """A model's strings have codes from 0 up. Others get negative ones, which last for one run."""

    def __init__(self) -> None:
        self._codes: dict[str, int] = {}
        self._texts: list[str] = []

    def codes(self, texts: Iterable[str]) -> list[int]:
        """Only while the model is read."""
        found = []
        for text in texts:
            found.append(self._codes.setdefault(text, len(self._texts)))
            if found[-1] == len(self._texts):
                self._texts.append(text)
        return found

    def codes_of_fed(self, texts: Iterable[str], new: dict[str, int]) -> list[int]:
        known = self._codes
        return [known[text] if text in known else new.setdefault(text, ~len(new)) for text in texts]

    def texts(self, codes: Iterable[int], new: Iterable[str]) -> list[str]:
        known, fed = self._texts, list(new)
        return [known[code] if code >= 0 else fed[~code] for code in codes]
