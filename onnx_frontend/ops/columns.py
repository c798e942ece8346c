"""DeformConv and Col2Im, which see an image as a column of taps for each place of a kernel."""

from __future__ import annotations

import math

import tensorlib as tl
from onnx_frontend._graph.ir import Node
from onnx_frontend._graph.operator import InferredShape, Ints, op
from onnx_frontend.ops._windows import Sizes, explicit_pads
from tensorlib import Tensor

F = tl.nn.functional


def _tap_positions(
    sizes: Sizes, kernel: Sizes, strides: Sizes | None, pads: Sizes | None, dilations: Sizes | None
) -> Tensor:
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
        end = sizes[dim] + after - (kernel[dim] - 1) * dilations[dim]
        starts = tl.arange(-before, max(end, -before), strides[dim])
        shape = [1] * (2 * rank)
        shape[dim], shape[rank + dim] = kernel[dim], len(starts)
        axes.append((tl.arange(kernel[dim])[:, None] * dilations[dim] + starts).reshape(shape))
    return tl.stack(tl.broadcast_tensors(*axes))


def _deformed_shape(node: Node) -> InferredShape:
    weight, offset = node[1].shape, node[2].shape
    return weight and offset and (offset[0], weight[0], *offset[2:])


# Like affine_grid, it makes its grid in NumPy. That also keeps its several steps in float32.
@op("DeformConv", kernel=("affine_grid", "grid_sample", "matmul"), shape=_deformed_shape)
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
    shifts = offset.reshape(images, taps, rank, count).mT
    points = shifts + positions.reshape(rank, taps, count).permute(1, 2, 0).double()
    grid = (
        ((2 * points + 1) / tl.tensor(sizes) - 1)
        .flip(-1)
        .reshape(images, taps * count, *[1] * (rank - 1), rank)
    )
    columns = F.grid_sample(x.reshape(images, channels // offset_group, *sizes), grid)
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


@op("Col2Im", kernel="fold", shape=_image_shape)
def columns_to_image(
    input: Tensor,
    image_shape: Ints,
    block_shape: Ints,
    *,
    dilations: Sizes | None = None,
    pads: Sizes | None = None,
    strides: Sizes | None = None,
) -> Tensor:
    rank = len(image_shape)
    settings = block_shape, dilations or (1,) * rank, strides or (1,) * rank
    if input.ndim != 3 or {len(each) for each in settings} != {rank} or not rank:
        raise ValueError(f"it needs 3 dimensions, and {rank} sizes in its block_shape, dilations and strides")
    # A leading axis of 1 makes a row an image.
    size, kernel, dilation, stride = ((1, *each) for each in (image_shape, *settings))
    return F.fold(input, size, kernel, dilation, ((0, 0), *explicit_pads(pads, rank)), stride).squeeze(2)
