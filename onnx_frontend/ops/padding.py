"""Operators that pad and crop."""

from __future__ import annotations

from typing import Any, Literal

import tensorlib as tl
from onnx_frontend._graph.dims import is_static
from onnx_frontend._graph.ir import Node
from onnx_frontend._graph.operator import InferredShape, Ints, Number, op
from onnx_frontend.ops._rules import same_rank, wrap_axes
from tensorlib import Tensor

_EAGER_MODES = {"constant": "constant", "reflect": "reflect", "edge": "replicate", "wrap": "circular"}


def _sides(rank: int, pads: Any, axes: Ints | None) -> list[tuple[Any, Any]]:
    """(before, after) for every axis."""
    chosen = range(rank) if axes is None else wrap_axes(axes, rank)
    if len(pads) != 2 * len(chosen):
        raise ValueError(f"{len(pads)} pads do not suit {len(chosen)} axes")
    given = {axis: (pads[i], pads[i + len(chosen)]) for i, axis in enumerate(chosen)}
    return [given.get(axis, (0, 0)) for axis in range(rank)]


def _padded_shape(node: Node) -> InferredShape:
    shape, pads, axes = node[0].shape, node.get("pads"), node.get("axes")
    if shape is None:
        return None
    if pads is None or node.is_dynamic("axes") or not is_static(axes or ()):
        return (None,) * len(shape)
    return tuple(size + sum(pair) for size, pair in zip(shape, _sides(len(shape), pads, axes), strict=True))


def _eager_pad(data: Tensor, sides: list[tuple[int, int]], mode: str, value: float | None = None) -> Tensor:
    last_axis_first = [side for pair in sides[::-1] for side in pair]
    return tl.nn.functional.pad(data, last_axis_first, _EAGER_MODES[mode], value)


@op("Pad", since=2, kernel="pad", shape=_padded_shape)
def pad(
    data: Tensor,
    pads: Ints,
    value: Number = 0,
    axes: Ints | None = None,
    *,
    mode: Literal["constant", "reflect", "edge", "wrap"] = "constant",
) -> Tensor:
    sides = _sides(data.ndim, pads, axes)
    if not any(pads):
        return data
    if mode == "constant":
        return _eager_pad(data, sides, mode, value)
    for axis, (before, after) in enumerate(sides):  # cropping comes first
        start, added = max(-before, 0), (max(before, 0), max(after, 0))
        size = data.shape[axis] - start - max(-after, 0)
        if size < 0 or (size == 0 and any(added)):
            raise ValueError(f"pads {list(pads)} leave nothing of axis {axis} to {mode}")
        data = data.narrow(axis, start, size)
        if (
            mode != "edge" and any(added) and max(added) >= size
        ):  # the pattern repeats, which PyTorch's pad refuses
            period = size if mode == "wrap" else max(2 * size - 2, 1)
            places = tl.arange(-added[0], size + added[1]) % period
            data = data.index_select(axis, tl.where(places < size, places, period - places))
            added = (0, 0)
        sides[axis] = added
    return _eager_pad(data, sides, mode)


@op("CenterCropPad", since=18, kernel="pad", shape=same_rank)
def center_crop_pad(input_data: Tensor, shape: Ints, *, axes: tuple[int, ...] | None = None) -> Tensor:
    chosen = range(input_data.ndim) if axes is None else wrap_axes(axes, input_data.ndim)
    if len(shape) != len(chosen):
        raise ValueError(f"the shape {list(shape)} does not suit {len(chosen)} axes")
    growth = [size - input_data.shape[axis] for size, axis in zip(shape, chosen, strict=True)]
    before = [each // 2 if each >= 0 else -(-each // 2) for each in growth]
    after = [total - first for total, first in zip(growth, before, strict=True)]
    return pad(input_data, (*before, *after), axes=axes)
