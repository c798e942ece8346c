"""Resize and Upsample."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any, Literal

import tensorlib as tl
from onnx_frontend._graph.dims import is_static
from onnx_frontend._graph.ir import Node
from onnx_frontend._graph.operator import Floats, InferredShape, Ints, op
from onnx_frontend.ops._resampling import Axis, Method, resample
from onnx_frontend.ops._rules import wrap_axes
from tensorlib import Tensor

_MAX_SIZE = 1 << 26  # of a resized axis, whose table is built before the result is allocated
_Coordinates = Literal[
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_half_pixel_for_nn",
    "tf_crop_and_resize",
]


def _chosen_axes(rank: int, scales: Floats | None, sizes: Any, axes: Ints | None) -> Sequence[int]:
    chosen = wrap_axes(axes, rank) if axes else range(rank)
    if rank and bool(scales) == bool(sizes):
        raise ValueError("it needs either scales or sizes")
    if len(scales or sizes or ()) != len(chosen):
        raise ValueError(f"it needs {len(chosen)} scales or sizes, not {len(scales or sizes)}")
    if not all(0 < scale < math.inf for scale in scales or ()):
        raise ValueError(f"scales must be positive, not {scales}")
    return chosen


@functools.lru_cache(maxsize=256)
def _geometry(
    shape: Ints,
    scales: Floats | None,
    sizes: Ints | None = None,
    axes: Ints | None = None,
    policy: str = "stretch",
    roi: Floats | None = None,
) -> list[Axis]:
    chosen = _chosen_axes(len(shape), scales, sizes, axes)
    count, result = len(chosen), [Axis(size, size) for size in shape]
    if roi is None:
        roi = (0.0,) * count + (1.0,) * count
    if len(roi) != 2 * count or not all(map(math.isfinite, roi)):
        raise ValueError(f"roi must be {2 * count} finite numbers, not {list(roi)}")
    for i, dim in enumerate(chosen):
        old, start, end, scale = shape[dim], roi[i], roi[count + i], None
        if scales:
            scale = scales[i]
            exact = min(old * abs(end - start) * scale, 1e30)
            # In float32, so that 10 * 0.7 is 7 although the scale is stored as a little less.
            new = int(exact if exact.is_integer() else tl.tensor(exact, dtype=tl.float32).item())
        elif sizes and policy != "stretch":
            ratios = [size / shape[each] for size, each in zip(sizes, chosen, strict=True) if shape[each]]
            scale = (min if policy == "not_larger" else max)(ratios or [1.0])
            new = int(scale * old + 0.5)
        else:
            new = (sizes or shape)[i]
        if new != old and not 0 <= new <= _MAX_SIZE:
            raise ValueError(f"axis {dim} cannot be resized to {new}: the limit is {_MAX_SIZE}")
        result[dim] = Axis(old, new, scale, start, end)
    return result


def _resized_shape(node: Node) -> InferredShape:
    shape, scales, sizes, axes = node[0].shape, node.get("scales"), node.get("sizes"), node.get("axes")
    if shape is None:
        return None
    policy = node.get("keep_aspect_ratio_policy") or "stretch"
    is_cropped = node.get("coordinate_transformation_mode") == "tf_crop_and_resize"
    if not (scales or sizes) or (scales and is_cropped):
        return (None,) * len(shape)
    chosen, result = _chosen_axes(len(shape), scales, sizes, axes), list[Any](shape)
    if is_static(shape) and is_static(sizes or ()):
        return tuple(axis.new for axis in _geometry(shape, scales, sizes, axes, policy))
    for i, dim in enumerate(chosen):
        size = shape[dim]
        if sizes:
            result[dim] = sizes[i] if policy == "stretch" else None
        elif isinstance(size, int):
            result[dim] = _geometry((size,), (scales[i],))[0].new
        else:
            result[dim] = size * int(scales[i]) if scales[i].is_integer() else None
    return tuple(result)


@op("Upsample", since=7, kernel="resample", shape=_resized_shape)
@op("Resize", since=10, kernel="resample", shape=_resized_shape)
def upsample(
    x: Tensor, scales: Floats, *, mode: Literal["nearest", "linear", "bilinear"] = "nearest"
) -> Tensor:
    return resample(x, _geometry(tuple(x.shape), scales), Method(mode, "asymmetric", ""))


@op("Resize", since=11, kernel="resample", shape=_resized_shape)
def resize(
    x: Tensor,
    roi: Floats | None = None,
    scales: Floats | None = None,
    sizes: Ints | None = None,
    *,
    antialias: int = 0,
    axes: tuple[int, ...] | None = None,
    coordinate_transformation_mode: _Coordinates = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: Literal["stretch", "not_larger", "not_smaller"] = "stretch",
    mode: Literal["nearest", "linear", "cubic"] = "nearest",
    nearest_mode: Literal["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"] = "round_prefer_floor",
) -> Tensor:
    if not roi or coordinate_transformation_mode != "tf_crop_and_resize":
        roi = None
    geometry = _geometry(tuple(x.shape), scales, sizes, axes, keep_aspect_ratio_policy, roi)
    method = Method(
        mode, coordinate_transformation_mode, nearest_mode, cubic_coeff_a, exclude_outside, antialias
    )
    return resample(x, geometry, method, extrapolation_value)
