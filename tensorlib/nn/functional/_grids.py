"""Sampling an image at the points of a grid."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence

import numpy as np

from tensorlib._core import dispatch
from tensorlib._core.arrays import through_numpy
from tensorlib._core.copying import cast, dense
from tensorlib._core.dtypes import float32, wide_dtype
from tensorlib._core.launching import Plan, launch
from tensorlib._core.layout import (
    Layout,
    Shape,
    dense_layout,
    plan_cache,
)
from tensorlib._core.runtime import ffi, lib
from tensorlib._core.tensor import Tensor
from tensorlib.nn.functional._checks import floating_layout
from tensorlib.nn.functional._images import describe_images, sampled_images

__all__ = ["affine_grid", "grid_sample"]

dispatch.register("grid_sample")
dispatch.register_float32_only("affine_grid")

_MODES = {"bilinear": lib.TL_LINEAR, "nearest": lib.TL_NEAREST, "bicubic": lib.TL_CUBIC}
_PADDING_MODES = {"zeros": lib.TL_ZEROS, "border": lib.TL_BORDER, "reflection": lib.TL_REFLECTION}
_MOST_TAPS = 1 << 20  # for one point


@plan_cache
def _plan(images: Layout, grid: Shape, mode: str, padding: str, corners: bool) -> Plan:
    native = ffi.new("tl_sample_grid_plan *")
    describe_images(native.images, images)
    native.points, native.aligns_corners = math.prod(grid[1:-1]), corners
    native.filter, native.padding = _MODES[mode], _PADDING_MODES[padding]
    result = dense_layout(images.dtype, (*images.shape[:2], *grid[1:-1]))
    return Plan("sample_grid" if result.numel else "nothing", native, result)


def grid_sample(
    input: Tensor,
    grid: Tensor,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool | None = None,
) -> Tensor:
    """Sample [batch, channels, *spatial] at [batch, *points, (x, y[, z])], where -1 and 1 are the edges."""
    image, points = floating_layout("grid_sample", input), floating_layout("grid_sample", grid)
    if mode not in _MODES or padding_mode not in _PADDING_MODES:
        raise ValueError(f"grid_sample: unknown mode {mode!r} or padding_mode {padding_mode!r}")
    rank = len(image.shape) - 2
    ranks_agree = rank >= 1 and len(points.shape) == rank + 2
    if (
        not ranks_agree
        or 0 in image.shape[2:]
        or points.shape[0] != image.shape[0]
        or points.shape[-1] != rank
        or _MODES[mode] ** rank > _MOST_TAPS
    ):
        raise RuntimeError(f"grid_sample: cannot sample {image} at the grid {points}")
    wide = wide_dtype(image.dtype, points.dtype)
    reads = points.numel // rank * _MODES[mode] ** rank
    if rank == 2 and mode == "bilinear" and padding_mode != "reflection":
        reads //= 16  # these are quick in planes too
    input = sampled_images(input if wide is float32 else cast(input, wide), reads)
    plan = _plan(input._layout, points.shape, mode, padding_mode, bool(align_corners))
    return cast(launch(plan, input, dense(grid, wide)), image.dtype)


def affine_grid(theta: Tensor, size: Sequence[int], align_corners: bool | None = None) -> Tensor:
    """The grid that applies [batch, 2, 3] or [batch, 3, 4] affine maps to an image of this size."""
    layout, shape = floating_layout("affine_grid", theta), tuple(map(operator.index, size))
    rank = len(shape) - 2
    if rank not in (2, 3) or layout.shape != (shape[0], rank, rank + 1) or min(shape) < 1:
        raise ValueError(f"affine_grid: {layout} does not hold affine maps for a size of {list(shape)}")
    axes = [(2 * np.arange(n) + 1 - n) / (max(n - 1, 1) if align_corners else n) for n in shape[2:]]
    points = np.stack([*np.meshgrid(*axes, indexing="ij", copy=False)[::-1], np.ones(shape[2:])])
    planes = through_numpy(
        np.matmul, theta, points.reshape(rank + 1, -1).astype(wide_dtype(layout.dtype).name)
    )
    return dense(cast(planes, layout.dtype).mT).reshape(shape[0], *shape[2:], rank)
