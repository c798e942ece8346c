"""Notices that a weight has changed since it was packed."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from onnx_frontend._torch.sharing import array_of

# A write through `.data` or NumPy leaves PyTorch's version counter alone, so values are compared too.
# Comparing all of a large weight would take as long as running the model.
_COMPARED_WHOLE, _SAMPLES = 1 << 16, 64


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


class WeightWatch:
    def __init__(self, arguments: Sequence[Any], places: Iterable[int]) -> None:
        self._stamps: list[tuple[int, int, int]] = []
        self._dense: list[tuple[int, bytes, memoryview]] = []
        self._strided: list[tuple[int, bytes, NDArray[Any]]] = []
        for place in places:
            weight, part = arguments[place], _watched_part(arguments[place])
            self._stamps.append((place, weight.data_ptr(), 0 if weight.is_inference() else weight._version))
            if part.flags.c_contiguous:
                self._dense.append((place, part.tobytes(), part.reshape(-1).view(np.uint8).data))
            else:
                self._strided.append((place, part.tobytes(), part))

    def changed(self, arguments: Sequence[Any]) -> list[int]:
        """The stamps go first: a storage that was resized has freed the memory under our view."""
        return [
            place
            for place, address, version in self._stamps
            if (weight := arguments[place]).data_ptr() != address
            or (not weight.is_inference() and weight._version != version)
        ] or [
            *[place for place, contents, part in self._dense if not contents.startswith(part)],  # no copy
            *[place for place, contents, part in self._strided if part.tobytes() != contents],
        ]
