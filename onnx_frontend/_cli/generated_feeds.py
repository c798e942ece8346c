"""Makes up plausible feeds from the names, types and shapes that a model declares."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

import tensorlib as tl
from onnx_frontend._graph.element_types import numpy_dtype
from onnx_frontend._graph.errors import InputError, printable, quoted
from onnx_frontend._graph.interface import Declaration
from onnx_frontend._graph.stand_ins import Map

_LENGTH, _IMAGE_SIDE = 128, 224
_SMALL_VOCABULARY = 20
_MAX_ELEMENTS = 1 << 30


def _usual_size(name: str, axis: int, is_image: bool) -> int:
    if "batch" in name or (axis == 0 and "seq" not in name):
        return 1
    if "channel" in name:
        return 3
    return _IMAGE_SIDE if is_image or name in ("height", "width") else _LENGTH


class _Sizes:
    """Dimensions of the same name get the same size. A decoder gets one new token after its past ones."""

    def __init__(self, inputs: Sequence[Declaration], chosen: Mapping[str, int]) -> None:
        names = {dim for each in inputs for dim in each.shape or () if isinstance(dim, str)}
        self._known = dict(chosen)
        if unknown := chosen.keys() - names:
            raise InputError(
                f"the model has no dimension {quoted(min(unknown))}; it has {printable(sorted(names))}"
            )
        plain = sorted(name for name in names if "+" not in name)
        pasts = [name for name in plain if "past" in name.lower()]
        self.past = chosen.get(pasts[0], _LENGTH - 1) if pasts else 0
        if pasts:
            new = [x for x in plain if "seq" in x.lower() and x not in pasts and "total" not in x.lower()]
            self._known = dict.fromkeys(pasts, self.past) | dict.fromkeys(new, 1) | self._known
            total = self.past + (self._known[new[0]] if new else 1)
            self._known = {x: total for x in names if "total" in x.lower() or "+" in x} | self._known

    def shape(self, declared: Declaration) -> tuple[int, ...]:
        if declared.shape is None:
            raise InputError(f"input {quoted(declared.name)} declares no shape: give --shape or --feeds")
        is_image = len(declared.shape) == 4 and any(dim in (1, 3) for dim in declared.shape[1::2])
        sizes = []
        for axis, dim in enumerate(declared.shape):
            if not isinstance(dim, int):
                usual = _usual_size(str(dim).lower(), axis, is_image)
                dim = self._known.setdefault(dim, usual) if dim else usual
            sizes.append(dim)
        return tuple(sizes)


def _values(name: str, dtype: tl.dtype, shape: tuple[int, ...], length: int, past: int, seed: int) -> Any:
    random = np.random.default_rng(seed)
    if dtype is tl.bool:  # other masks mark what to leave out
        return np.full(shape, "attention_mask" in name or "cache" in name)
    if "mask" in name or "scale" in name:
        return np.ones(shape)
    if dtype.is_floating_point:
        return random.standard_normal(shape, np.float32)
    if "position" in name and shape:
        return np.broadcast_to(np.arange(past, past + shape[-1]), shape)
    if "len" in name:
        return np.full(shape, length)
    if "type" in name or "segment" in name or len(shape) < 2:
        return np.zeros(shape)
    return random.integers(1, 256 if dtype is tl.uint8 else _SMALL_VOCABULARY, shape)


def generate_feeds(
    inputs: Sequence[Declaration], dims: Mapping[str, int], shapes: Mapping[str, tuple[int, ...]]
) -> dict[str, Any]:
    names = [each.name for each in inputs]
    if unknown := shapes.keys() - names:
        raise InputError(f"the model has no input {quoted(min(unknown))}; it has {printable(names, 600)}")
    implied = {
        dim: size
        for each in inputs
        for dim, size in zip(each.shape or (), shapes.get(each.name, ()), strict=False)
        if isinstance(dim, str)
    }
    sizes = _Sizes(inputs, implied | dict(dims))
    feeds: dict[str, Any] = {each.name: {} for each in inputs if isinstance(each.stands_for, Map)}
    needed = [each for each in inputs if not each.is_optional and each.name not in feeds]
    chosen = {each.name: shapes[each.name] if each.name in shapes else sizes.shape(each) for each in needed}
    length = next((shape[1] for shape in chosen.values() if len(shape) > 1), 1)
    for seed, each in enumerate(needed):
        shape, dtype = chosen[each.name], each.dtype or tl.float32
        if math.prod(shape) > _MAX_ELEMENTS:
            raise InputError(f"input {quoted(each.name)} of shape {list(shape)} is too large to generate")
        array = np.array(
            _values(each.name.lower(), dtype, shape, length, sizes.past, seed), numpy_dtype(dtype)
        )
        array = array.astype(str) if each.stands_for else array
        feeds[each.name] = [array] if each.is_sequence else array
    return feeds
