"""Sampling an image at the points of a grid."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Sequence

import numpy as np

from tensorlib._core import dispatch
from tensorlib._core.arrays import Array, through_numpy
from tensorlib._core.copying import dense
from tensorlib._core.tensor import Tensor
from tensorlib.nn.functional._checks import floating_layout
from tensorlib.nn.functional._resampling import cubic_weights

__all__ = ["affine_grid", "grid_sample"]

dispatch.register_float32_only(*__all__)

_MODES = ("bilinear", "nearest", "bicubic")
_PADDING_MODES = ("zeros", "border", "reflection")


def _bounded(positions: Array, size: int, padding: str, corners: bool) -> Array:
    if padding == "reflection":
        low, span = (0, size - 1) if corners else (-0.5, size)
        positions = low + span - abs(span - abs(positions - low) % max(2 * span, 1))
    return positions if padding == "zeros" else positions.clip(0, size - 1)


def _taps(grid: Array, size: int, mode: str, padding: str, corners: bool) -> list[tuple[Array, Array]]:
    """Along one dimension, the positions that each point reads, with their weights."""
    positions = (grid + 1) / 2 * (size - 1) if corners else ((grid + 1) * size - 1) / 2
    if mode == "bicubic":
        sources = [np.floor(positions) + offset for offset in (-1, 0, 1, 2)]
        return [(_bounded(each, size, padding, corners), cubic_weights(positions - each)) for each in sources]
    positions = _bounded(positions, size, padding, corners)
    if mode == "nearest":
        return [(np.rint(positions), np.ones_like(positions))]
    below = np.floor(positions)
    return [(below, below + 1 - positions), (below + 1, positions - below)]


def _sample(image: Array, grid: Array, mode: str, padding: str, corners: bool) -> Array:
    spatial, pixels = image.shape[2:], np.moveaxis(image, 1, -1)
    images = np.arange(len(image)).reshape(-1, *[1] * len(spatial))
    taps = [_taps(grid[..., -1 - dim], size, mode, padding, corners) for dim, size in enumerate(spatial)]
    total = np.zeros((*grid.shape[:-1], image.shape[1]), image.dtype)
    for corner in itertools.product(*taps):
        sources, weights = zip(*corner, strict=True)
        inside = np.all([(each >= 0) & (each < size) for each, size in zip(sources, spatial, strict=True)], 0)
        values = pixels[(images, *(np.where(inside, each, 0).astype(np.int64) for each in sources))]
        total += np.where(inside[..., None], values * np.prod(weights, 0)[..., None], 0)
    total[np.isnan(grid).any(-1)] = math.nan
    return np.moveaxis(total, -1, 1)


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
    ):
        raise RuntimeError(f"grid_sample: cannot sample {image} at the grid {points}")
    return dense(through_numpy(_sample, input, grid, mode, padding_mode, bool(align_corners)), image.dtype)


def affine_grid(theta: Tensor, size: Sequence[int], align_corners: bool | None = None) -> Tensor:
    """The grid that applies [batch, 2, 3] or [batch, 3, 4] affine maps to an image of this size."""
    layout, shape = floating_layout("affine_grid", theta), tuple(map(operator.index, size))
    rank = len(shape) - 2
    if rank not in (2, 3) or layout.shape != (shape[0], rank, rank + 1) or min(shape) < 1:
        raise ValueError(f"affine_grid: {layout} does not hold affine maps for a size of {list(shape)}")
    axes = [(2 * np.arange(n) + 1 - n) / (max(n - 1, 1) if align_corners else n) for n in shape[2:]]
    points = np.stack([*np.meshgrid(*axes, indexing="ij")[::-1], np.ones(shape[2:])], -1)
    return dense(through_numpy(lambda maps: np.einsum("...j,nij->n...i", points, maps), theta), layout.dtype)
