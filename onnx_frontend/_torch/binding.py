"""An export with one module's weights in it, loaded as a session."""

from __future__ import annotations

import math
import tempfile
import weakref
from collections.abc import Container, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from numpy.typing import NDArray

import tensorlib as tl
from onnx_frontend._half.converting import to_half
from onnx_frontend._session.session import InferenceSession
from onnx_frontend._torch.editing import lookups, with_weights
from onnx_frontend._torch.exporting import Export
from onnx_frontend._torch.sharing import array_of
from onnx_frontend._torch.weights import WeightWatch

# In powers of two: how much smaller, and larger, an input may be than one on which half was found right.
_FAMILIAR = range(-4, 2)

Feeds = dict[str, NDArray[Any]]


def _magnitude(values: NDArray[Any]) -> float:
    """The largest value's power of two. Zero, and what is not finite, get one that no number has."""
    peak = max(float(values.max(initial=0)), -float(values.min(initial=0)))
    return math.frexp(peak)[1] if 0 < peak < math.inf else math.inf if peak else -math.inf


class Binding:
    """Given `samples`, its float32 parts run in half, as far as those and the present arguments allow."""

    def __init__(
        self, export: Export, arguments: Sequence[Any], weights: Container[int],
        samples: list[Feeds] | None,
    ) -> None:  # fmt: skip
        # An embedding gains nothing from being packed, so it is read where PyTorch keeps it.
        tables = {x: nodes for x, nodes in lookups(export.model.graph).items() if export.places[x] in weights}
        held = {x: place for x, place in export.places.items() if place in weights and x not in tables}
        self._fed = {name: place for name, place in export.places.items() if name not in held}
        self.watch = WeightWatch(arguments, held.values())
        self.runs = 0
        self.parameters: list[weakref.ref[Any]] = []  # it is dropped when one of them is
        self.samples: list[Feeds] = []
        model = with_weights(export.model, {x: array_of(arguments[place]) for x, place in held.items()})
        self._is_narrowed = samples is not None
        if samples is not None:
            feeds = self.feeds(arguments)
            # No view of a table is kept: PyTorch may free the memory under it.
            self.samples = [*samples, {x: feeds[x].copy() for x in feeds.keys() - tables.keys()}]
            lookup_nodes = [x for nodes in tables.values() for x in nodes]
            model = to_half(model, [feeds | each for each in self.samples], fp32_ops=lookup_nodes)
        self._narrowed_inputs = [
            name
            for name, values in self.feeds(arguments).items()
            if self._is_narrowed and name not in tables and values.dtype in (np.float32, np.float64)
        ]
        self._familiar: set[tuple[str, float]] = set()
        self._masks: set[int] = set()  # the outputs in which PyTorch too has had -inf
        with tempfile.TemporaryDirectory() as folder:  # a session keeps a copy of any model but a file
            path = Path(folder, "model.onnx")
            onnx.save(model, path, save_as_external_data=True)
            del model
            self._session = InferenceSession(path)

    def feeds(self, arguments: Sequence[Any]) -> Feeds:
        return {name: array_of(arguments[place]) for name, place in self._fed.items()}

    def run(self, feeds: Feeds) -> list[NDArray[Any]]:
        self.runs += 1
        with tl.num_threads(min(tl.get_num_threads(), torch.get_num_threads())):
            return self._session.run(None, feeds)

    def is_trusted(self, feeds: Feeds, outputs: list[NDArray[Any]]) -> bool:
        """Whether nothing hints at a value beyond half's range."""
        return not self._is_narrowed or (
            all((name, _magnitude(feeds[name])) in self._familiar for name in self._narrowed_inputs)
            and all(
                (values < np.inf if number in self._masks else np.isfinite(values)).all()
                for number, values in enumerate(outputs)
                if values.dtype.kind == "f"
            )
        )

    def found_right(self, feeds: Feeds, expected: list[NDArray[Any]]) -> None:
        for name in self._narrowed_inputs:
            magnitude = _magnitude(feeds[name])
            self._familiar.update((name, magnitude + step) for step in _FAMILIAR)
        self._masks.update(number for number, values in enumerate(expected) if (values == -np.inf).any())
