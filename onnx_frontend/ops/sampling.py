"""Reading an image at the places that a grid names."""

from __future__ import annotations

from typing import Literal

import tensorlib as tl
from onnx_frontend._graph.ir import Node
from onnx_frontend._graph.operator import InferredShape, Ints, op
from tensorlib import Tensor

F = tl.nn.functional


def _sampled_shape(node: Node) -> InferredShape:
    image, grid = node[0].shape, node[1].shape
    return image and grid and (*image[:2], *grid[1:-1])


@op("GridSample", kernel="grid_sample", shape=_sampled_shape)
def grid_sample(
    x: Tensor,
    grid: Tensor,
    *,
    align_corners: int = 0,
    mode: Literal["linear", "nearest", "cubic", "bilinear", "bicubic"] = "linear",
    padding_mode: Literal["zeros", "border", "reflection"] = "zeros",
) -> Tensor:
    name = f"bi{mode}" if mode in ("linear", "cubic") else mode
    image = x if x.dtype.is_floating_point else x.double()
    return F.grid_sample(image, grid, name, padding_mode, bool(align_corners)).to(x.dtype)


def _grid_shape(node: Node) -> InferredShape:
    size = node.get("size")
    return (size[0], *size[2:], len(size) - 2) if size else None


@op("AffineGrid", kernel="affine_grid", shape=_grid_shape)
def affine_grid(theta: Tensor, size: Ints, *, align_corners: int = 0) -> Tensor:
    return F.affine_grid(theta, size, bool(align_corners))
