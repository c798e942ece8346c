"""Turns a run's results into arrays that belong to the caller."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

import tensorlib as tl
from onnx_frontend._graph.errors import ModelError, printable, quoted
from onnx_frontend._graph.interface import Declaration
from onnx_frontend._graph.stand_ins import TEXT, Rows


def _tensors(items: Sequence[Any]) -> Iterator[tl.Tensor]:
    for item in items:
        yield from [item] if isinstance(item, tl.Tensor) else item or ()


def owned_results(results: Sequence[Any], names: Sequence[str]) -> list[Any]:
    """Tensors that share memory with no feed, no weight and no other output, and pin no larger buffer."""
    own, found = tl.unshared(_tensors(results)), list[Any]()
    for item, name in zip(results, names, strict=True):
        try:
            found.append(next(own) if isinstance(item, tl.Tensor) else item and [next(own) for _ in item])
        except MemoryError as error:
            raise ModelError(f"output {quoted(name)} needs too much memory: {printable(error)}") from error
    return found


def as_arrays(items: Sequence[Any]) -> list[Any]:
    return [x.numpy() if isinstance(x, tl.Tensor) else None if x is None else as_arrays(x) for x in items]


def decoded(arrays: list[Any], outputs: Sequence[Declaration], new_strings: Iterable[str] = ()) -> list[Any]:
    """Turns the arrays that stand for strings or dictionaries into those."""
    for index, declared in enumerate(outputs):
        if (kind := declared.stands_for) is TEXT:
            texts = declared.vocabulary.texts(arrays[index].ravel().tolist(), new_strings)
            arrays[index] = np.array(texts, object).reshape(arrays[index].shape)
        elif isinstance(kind, Rows):
            arrays[index] = [dict(zip(kind.keys, row, strict=True)) for row in arrays[index].tolist()]
    return arrays


def owned_arrays(results: Sequence[Any]) -> list[Any]:
    return as_arrays(owned_results(results, list(map(str, range(len(results))))))
