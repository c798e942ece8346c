"""DeformConv and Col2Im, which see an image as a column of taps for each place of a kernel."""

from __future__ import annotations

import math

import numpy as np

import tensorlib as tl
from onnx_frontend._graph.ir import Node
from onnx_frontend._graph.operator import InferredShape, Ints, op
from onnx_frontend.ops._arrays import Array, tensor_like
from onnx_frontend.ops._windows import Sizes, explicit_pads
from tensorlib import Tensor

F = tl.nn.functional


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
    x: Tensor,
    w: Tensor,
    offset: Tensor,
    b: Tensor | None = None,
    mask: Tensor | None = None,
    *,
    dilations: Sizes | None = None,
    group: int = 1,
    kernel_shape: Sizes | None = None,
    offset_group: int = 1,
    pads: Sizes | None = None,
    strides: Sizes | None = None,
) -> Tensor:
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
    input: Tensor,
    image_shape: Ints,
    block_shape: Ints,
    *,
    dilations: Sizes | None = None,
    pads: Sizes | None = None,
    strides: Sizes | None = None,
) -> Tensor:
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
