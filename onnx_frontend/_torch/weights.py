"""Notices that a weight has changed since it was packed."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

import tensorlib as tl

# A write through `.data` or NumPy leaves PyTorch's version counter alone, so values are compared too.
# Comparing all of a large weight would take as long as running the model.
_COMPARED_WHOLE, _SAMPLES = 1 << 16, 64


def array_of(argument: Any) -> NDArray[Any]:
    if isinstance(argument, torch.Tensor):
        return tl.from_dlpack(argument.detach().resolve_neg()).numpy()
    return np.array(argument)


def _watched_part(weight: torch.Tensor) -> NDArray[Any]:
    """A view, which also keeps the memory's address from going to another tensor."""
    values = array_of(weight)
    if values.nbytes <= _COMPARED_WHOLE:
        return values
    span = 1 + sum((size - 1) * step for size, step in zip(weight.shape, weight.stride(), strict=True))
    step = max(span // _SAMPLES, 1)
    while math.gcd(step, span) > 1:  # so that the samples lie in different columns
        step += 1
    return array_of(weight.detach().as_strided([span], [1]))[::step]


def _stamp(weight: torch.Tensor) -> tuple[int, int]:
    return weight.data_ptr(), 0 if weight.is_inference() else weight._version


class WeightWatch:
    def __init__(self, arguments: Sequence[Any], places: Iterable[int]) -> None:
        self._watched = [
            (place, _stamp(arguments[place]), part := _watched_part(arguments[place]), part.tobytes())
            for place in places
        ]

    def changed(self, arguments: Sequence[Any]) -> list[int]:
        """The stamp goes first: a storage that was resized has freed the memory under our view."""
        return [
            place
            for place, stamp, part, contents in self._watched
            if _stamp(arguments[place]) != stamp or part.tobytes() != contents
        ]
