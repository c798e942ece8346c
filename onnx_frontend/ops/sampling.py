"""Operators that read an image at computed places: grids, regions and deformable kernels."""

from __future__ import annotations

import math
from typing import Literal

import numpy as np

import tensorlib as tl
from onnx_frontend._ir import Node
from onnx_frontend._operator import InferredShape, Ints, op
from onnx_frontend.ops._formulas import Array, tensor_like
from onnx_frontend.ops._windows import Sizes, explicit_pads
from tensorlib import Tensor

F = tl.nn.functional

_MAX_SAMPLES = 1 << 20  # along one axis of a region


def _sampled_shape(node: Node) -> InferredShape:
    image, grid = node[0].shape, node[1].shape
    return image and grid and (*image[:2], *grid[1:-1])


@op("GridSample", kernel="grid_sample", shape=_sampled_shape)
def grid_sample(
    x: Tensor, grid: Tensor, *, align_corners: int = 0,
    mode: Literal["linear", "nearest", "cubic", "bilinear", "bicubic"] = "linear",
    padding_mode: Literal["zeros", "border", "reflection"] = "zeros",
) -> Tensor:  # fmt: skip
    name = f"bi{mode}" if mode in ("linear", "cubic") else mode
    image = x if x.dtype.is_floating_point else x.double()
    return F.grid_sample(image, grid, name, padding_mode, bool(align_corners)).to(x.dtype)


def _grid_shape(node: Node) -> InferredShape:
    size = node.get("size")
    return (size[0], *size[2:], len(size) - 2) if size else None


@op("AffineGrid", kernel="affine_grid", shape=_grid_shape)
def affine_grid(theta: Tensor, size: Ints, *, align_corners: int = 0) -> Tensor:
    return F.affine_grid(theta, size, bool(align_corners))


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
    points = start + (np.arange(bins)[:, None] + (np.arange(samples) + 0.5) / max(samples, 1)) * (
        length / bins
    )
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
    x: Tensor, rois: Tensor, batch_indices: Tensor, *,
    coordinate_transformation_mode: Literal["half_pixel", "output_half_pixel"] = "half_pixel",
    mode: Literal["avg", "max"] = "avg", output_height: int = 1, output_width: int = 1,
    sampling_ratio: int = 0, spatial_scale: float = 1.0, opset: int,
) -> Tensor:  # fmt: skip
    images, boxes, owners = x.numpy(), rois.numpy() * spatial_scale, batch_indices.numpy()
    _check_regions(x, boxes, owners)
    is_shifted = opset >= 16 and coordinate_transformation_mode == "half_pixel"
    boxes = boxes - 0.5 * is_shifted
    lengths = np.maximum(boxes[:, 2:] - boxes[:, :2], -np.inf if is_shifted else 1)
    result = np.zeros((len(boxes), x.shape[1], output_height, output_width), images.dtype)
    for pooled, owner, (left, top), (width, height) in zip(
        result, owners, boxes[:, :2], lengths, strict=True
    ):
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


def _tap_positions(
    sizes: Sizes, kernel: Sizes, strides: Sizes | None, pads: Sizes | None, dilations: Sizes | None
) -> Array:
    """[axes, *kernel, *blocks]: where each tap of each block lies in the image, padding included."""
    rank = len(sizes)
    strides, dilations = strides or (1,) * rank, dilations or (1,) * rank
    if (
        not 0 < rank == len(kernel) == len(strides) == len(dilations)
        or min(*kernel, *strides, *dilations) < 1
    ):
        raise ValueError(f"its kernel, strides and dilations must each be {rank} positive numbers")
    axes = []
    for dim, (before, after) in enumerate(explicit_pads(pads, rank)):
        starts = np.arange(-before, sizes[dim] + after - (kernel[dim] - 1) * dilations[dim], strides[dim])
        shape = [1] * (2 * rank)
        shape[dim], shape[rank + dim] = kernel[dim], len(starts)
        axes.append((np.arange(kernel[dim])[:, None] * dilations[dim] + starts).reshape(shape))
    return np.stack(np.broadcast_arrays(*axes))


def _deformed_shape(node: Node) -> InferredShape:
    weight, offset = node[1].shape, node[2].shape
    return weight and offset and (offset[0], weight[0], *offset[2:])


@op("DeformConv", shape=_deformed_shape)
def deform_conv(
    x: Tensor, w: Tensor, offset: Tensor, b: Tensor | None = None, mask: Tensor | None = None, *,
    dilations: Sizes | None = None, group: int = 1, kernel_shape: Sizes | None = None, offset_group: int = 1,
    pads: Sizes | None = None, strides: Sizes | None = None,
) -> Tensor:  # fmt: skip
    positions = _tap_positions(x.shape[2:], w.shape[2:], strides, pads, dilations)
    (batch, channels, *sizes), rank = x.shape, x.ndim - 2
    taps, blocks = math.prod(w.shape[2:]), positions.shape[1 + rank :]
    if (
        min(group, offset_group) < 1
        or w.shape[1] * group != channels
        or len(w) % group
        or channels % offset_group
        or kernel_shape not in (None, w.shape[2:])
        or offset.shape != (batch, offset_group * taps * rank, *blocks)
        or (mask is not None and mask.shape != (batch, offset_group * taps, *blocks))
        or (b is not None and b.shape != (len(w),))
    ):
        shapes = [list(each.shape) for each in (x, w, offset, b, mask) if each is not None]
        raise ValueError(f"the shapes {shapes} do not fit {group} groups and {offset_group} offset groups")
    images, count = batch * offset_group, math.prod(blocks)
    shifts = offset.numpy().reshape(images, taps, rank, count).transpose(0, 1, 3, 2)
    points = shifts + positions.reshape(rank, taps, count).transpose(1, 2, 0).astype(np.float64)
    grid = ((2 * points + 1) / sizes - 1)[..., ::-1].reshape(images, taps * count, *[1] * (rank - 1), rank)
    columns = F.grid_sample(x.reshape(images, channels // offset_group, *sizes), tl.tensor(grid))
    columns = columns.reshape(images, channels // offset_group, taps, count)
    if mask is not None:
        columns = columns * mask.reshape(images, 1, taps, count)
    depth = w.shape[1] * taps
    result = w.reshape(group, len(w) // group, depth) @ columns.reshape(batch, group, depth, count)
    result = result.reshape(batch, len(w), *blocks)
    return result if b is None else result + b.reshape(len(w), *[1] * rank)


def _image_shape(node: Node) -> InferredShape:
    columns, sizes = node[0].shape, node.get("image_shape")
    return sizes and (columns[0] if columns else None, None, *sizes)


@op("Col2Im", shape=_image_shape)
def columns_to_image(
    input: Tensor, image_shape: Ints, block_shape: Ints, *, dilations: Sizes | None = None,
    pads: Sizes | None = None, strides: Sizes | None = None,
) -> Tensor:  # fmt: skip
    positions = _tap_positions(image_shape, block_shape, strides, pads, dilations)
    taps, count = math.prod(block_shape), math.prod(positions.shape[1 + len(image_shape) :])
    if input.ndim != 3 or input.shape[1] % taps or input.shape[2] != count:
        raise ValueError(f"columns of {list(input.shape)} are not {count} blocks of {list(block_shape)}")
    columns = input.numpy().reshape(len(input), input.shape[1] // taps, taps, count)
    image = np.zeros((*columns.shape[:2], *image_shape), columns.dtype)
    for tap, places in enumerate(positions.reshape(len(image_shape), taps, count).swapaxes(0, 1)):
        is_inside = ((places >= 0) & (image_shape > places.T).T).all(0)
        image[(..., *places[:, is_inside])] += columns[:, :, tap, is_inside]
    return tensor_like(image, input)
