"""Pooling over regions of interest."""

from __future__ import annotations

import math
from typing import Literal

import numpy as np

import tensorlib as tl
from onnx_frontend._graph.ir import Node
from onnx_frontend._graph.operator import InferredShape, op
from onnx_frontend.ops._arrays import Array
from onnx_frontend.ops._windows import Sizes
from tensorlib import Tensor

_MAX_SAMPLES = 1 << 20  # along one axis of a region


def _regions_shape(node: Node) -> InferredShape:
    image, regions = node[0].shape, node[1].shape
    size = node.get("pooled_shape") or (node.get("output_height"), node.get("output_width"))
    if len(size) != 2 or min(size) < 1:
        raise ValueError(f"its output size must be two positive numbers, not {list(size)}")
    return regions[0] if regions else None, image[1] if image else None, *size


def _check_regions(x: Tensor, boxes: Array, images: Array) -> None:
    if x.ndim != 4 or 0 in x.shape[2:] or images.ndim != 1 or boxes.shape != (len(images), 4):
        raise ValueError(f"it cannot take regions of {list(boxes.shape)} from images of {list(x.shape)}")
    if not np.isfinite(boxes).all():
        raise ValueError("the corners of its regions must be finite")
    if not ((images >= 0) & (images < len(x))).all():
        raise IndexError(f"its batch indices must be from 0 to {len(x) - 1}")


def _bin_taps(start: float, length: float, bins: int, ratio: int, size: int) -> tuple[Array, Array]:
    """Along one axis, the pixels that each bin's samples read, and their weights: [bins, 2 * samples]."""
    samples = ratio if ratio > 0 else max(math.ceil(length / bins), 0)
    if bins * samples > _MAX_SAMPLES:
        raise ValueError(
            f"a region needs {bins * samples} samples along an axis; the limit is {_MAX_SAMPLES}"
        )
    within_bin = (np.arange(samples) + 0.5) / max(samples, 1)
    points = start + (np.arange(bins)[:, None] + within_bin) * (length / bins)
    is_inside = (points >= -1) & (points <= size)
    points = points.clip(0, size - 1)
    below = points.astype(np.int64)
    weights = np.hstack([(below + 1 - points) * is_inside, (points - below) * is_inside])
    return np.hstack([below, np.minimum(below + 1, size - 1)]), weights


def _bin_means(pixels: Array, weights: Array, dtype: np.dtype[np.generic]) -> tuple[slice, Array]:
    """The span of pixels that is read, and the [bins, span] matrix that averages it."""
    first = pixels.min()
    matrix = np.zeros((len(pixels), pixels.max() + 1 - first))
    np.add.at(matrix, (np.arange(len(pixels))[:, None], pixels - first), weights / (pixels.shape[1] // 2))
    return slice(first, first + matrix.shape[1]), matrix.astype(dtype)


@op("RoiAlign", shape=_regions_shape)
def roi_align(
    x: Tensor,
    rois: Tensor,
    batch_indices: Tensor,
    *,
    coordinate_transformation_mode: Literal["half_pixel", "output_half_pixel"] = "half_pixel",
    mode: Literal["avg", "max"] = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
    opset: int,
) -> Tensor:
    images, boxes, owners = x.numpy(), rois.numpy() * spatial_scale, batch_indices.numpy()
    _check_regions(x, boxes, owners)
    is_shifted = opset >= 16 and coordinate_transformation_mode == "half_pixel"
    boxes = boxes - 0.5 * is_shifted
    lengths = np.maximum(boxes[:, 2:] - boxes[:, :2], -np.inf if is_shifted else 1)
    result = np.zeros((len(boxes), x.shape[1], output_height, output_width), images.dtype)
    for pooled, owner, box, (width, height) in zip(result, owners, boxes, lengths, strict=True):
        left, top = box[:2]
        rows, row_weights = _bin_taps(top, height, output_height, sampling_ratio, x.shape[2])
        columns, column_weights = _bin_taps(left, width, output_width, sampling_ratio, x.shape[3])
        if not (rows.size and columns.size):
            continue
        if mode == "max":  # of the weighted corners, not of the interpolated samples, as ONNX's tests have it
            terms = images[owner][:, rows[:, :, None, None], columns]
            pooled[...] = (terms * row_weights[:, :, None, None] * column_weights).max((2, 4))
        else:
            row_span, down = _bin_means(rows, row_weights, images.dtype)
            column_span, across = _bin_means(columns, column_weights, images.dtype)
            pooled[...] = down @ images[owner, :, row_span, column_span] @ across.T
    return tl.from_numpy(result)


def _whole_bins(first: int, last: int, bins: int, size: int) -> list[slice]:
    length = max(last - first + 1, 1)
    bounds = [(first + i * length // bins, first - (-(i + 1) * length // bins)) for i in range(bins)]
    return [slice(min(max(start, 0), size), min(max(end, 0), size)) for start, end in bounds]


@op("MaxRoiPool", shape=_regions_shape)
def max_roi_pool(x: Tensor, rois: Tensor, *, pooled_shape: Sizes, spatial_scale: float = 1.0) -> Tensor:
    if rois.ndim != 2 or rois.shape[1] != 5:
        raise ValueError(f"its regions must be [count, 5], not {list(rois.shape)}")
    images, owners, boxes = x.numpy(), rois.numpy()[:, 0], rois.numpy()[:, 1:] * spatial_scale
    _check_regions(x, boxes, owners)
    result = np.zeros((len(boxes), x.shape[1], *pooled_shape), images.dtype)
    for pooled, owner, box in zip(result, owners, np.trunc(boxes + np.copysign(0.5, boxes)), strict=True):
        left, top, right, bottom = map(int, box)
        for i, rows in enumerate(_whole_bins(top, bottom, pooled_shape[0], x.shape[2])):
            for j, columns in enumerate(_whole_bins(left, right, pooled_shape[1], x.shape[3])):
                if (window := images[int(owner), :, rows, columns]).size:
                    pooled[:, i, j] = window.max((1, 2))
    return tl.from_numpy(result)
