"""Operations on boxes, under torchvision's names. A box is (x1, y1, x2, y2)."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from tensorlib._core import dispatch
from tensorlib._core.arrays import Array, wide_array, wrap_array
from tensorlib._core.copying import cast
from tensorlib._core.layout import Shape
from tensorlib._core.tensor import Tensor, layout_in
from tensorlib._core.windows import Sizes, sizes_for
from tensorlib.nn.functional._checks import floating_layout

__all__ = ["nms", "roi_align", "roi_pool"]

dispatch.register_float32_only(*__all__)

_MAX_SAMPLES = 1 << 20  # along one axis of a region


def nms(boxes: Tensor, scores: Tensor, iou_threshold: float, *, limit: int | None = None) -> Tensor:
    """The boxes, best first, that no better one overlaps by more than the threshold: at most `limit`."""
    layouts = floating_layout("nms", boxes), layout_in("nms", scores)
    if scores.ndim != 1 or boxes.shape != (len(scores), 4):
        raise ValueError(
            f"nms: expected [count, 4] boxes and a score for each, got {layouts[0]} and {layouts[1]}"
        )
    kept: list[int] = []
    ranks = wide_array(scores)
    candidates = np.argsort(-ranks if scores.dtype.is_floating_point else ~ranks, kind="stable")
    with np.errstate(all="ignore"):
        corners = wide_array(boxes).T
        extents = np.vstack([corners, (corners[2:] - corners[:2]).prod(0)])  # the last row is the area
        while len(candidates) and (limit is None or len(kept) < limit):
            kept.append(candidates[0])
            best, others = extents[:, candidates[:1]], extents[:, candidates[1:]]
            overlap = (np.minimum(best[2:4], others[2:4]) - np.maximum(best[:2], others[:2])).clip(0).prod(0)
            # Two boxes without area give NaN, which suppresses nothing.
            candidates = candidates[1:][~(overlap / (best[4] + others[4] - overlap) > iou_threshold)]
    return wrap_array(np.array(kept, np.int64))


def _regions(
    name: str, x: Tensor, boxes: Tensor | Sequence[Tensor], size: Sizes, scale: float
) -> tuple[Array, Array, Shape]:
    """Each region's image and its scaled corners, and the size of its result."""
    layout, size = floating_layout(name, x), sizes_for(name, "output_size", size, 2)
    if isinstance(boxes, Tensor):
        rows = wide_array(boxes)
    else:
        rows = np.concatenate([np.insert(wide_array(each), 0, i, -1) for i, each in enumerate(boxes)])
    if x.ndim != 4 or 0 in x.shape[2:] or rows.shape[1:] != (5,) or min(size) < 1:
        raise ValueError(
            f"{name}: cannot take regions of {list(rows.shape)} from {layout} to a size of {list(size)}"
        )
    owners, corners = rows[:, 0], rows[:, 1:] * scale
    if not np.isfinite(corners).all():
        raise ValueError(f"{name}: the corners of the regions must be finite")
    if not ((owners >= 0) & (owners < len(x))).all():
        raise IndexError(f"{name}: the batch indices must be from 0 to {len(x) - 1}")
    return owners.astype(np.int64), corners, size


def _bin_taps(start: float, length: float, bins: int, ratio: int, size: int) -> tuple[Array, Array]:
    """Along one axis, the pixels that each bin's samples read, and their weights: [bins, 2 * samples]."""
    samples = ratio if ratio > 0 else max(math.ceil(length / bins), 0)
    if bins * samples > _MAX_SAMPLES:
        raise ValueError(
            f"roi_align: a region needs {bins * samples} samples along an axis; the limit is {_MAX_SAMPLES}"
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


@np.errstate(all="ignore")
def roi_align(
    input: Tensor,
    boxes: Tensor | Sequence[Tensor],
    output_size: Sizes,
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = False,
    *,
    mode: str = "avg",
) -> Tensor:
    """Bilinear samples of each region, averaged in bins.

    `boxes` has rows of an image's index and a box, or is a list with the boxes of each image.
    The mode "max" takes the largest weighted pixel that a bin's samples read.
    """
    if mode not in ("avg", "max"):
        raise ValueError(f"roi_align: the mode must be 'avg' or 'max', not {mode!r}")
    owners, corners, size = _regions("roi_align", input, boxes, output_size, spatial_scale)
    images, corners = wide_array(input), corners - 0.5 * bool(aligned)
    lengths = np.maximum(corners[:, 2:] - corners[:, :2], -np.inf if aligned else 1)
    result = np.zeros((len(owners), input.shape[1], *size), images.dtype)
    for pooled, owner, box, (width, height) in zip(result, owners, corners, lengths, strict=True):
        left, top = box[:2]
        rows, row_weights = _bin_taps(top, height, size[0], sampling_ratio, input.shape[2])
        columns, column_weights = _bin_taps(left, width, size[1], sampling_ratio, input.shape[3])
        if not (rows.size and columns.size):
            continue
        if mode == "max":
            terms = images[owner][:, rows[:, :, None, None], columns]
            pooled[...] = (terms * row_weights[:, :, None, None] * column_weights).max((2, 4))
        else:
            row_span, down = _bin_means(rows, row_weights, images.dtype)
            column_span, across = _bin_means(columns, column_weights, images.dtype)
            pooled[...] = down @ images[owner, :, row_span, column_span] @ across.T
    return cast(wrap_array(result), input.dtype)


def _whole_bins(first: int, last: int, bins: int, size: int) -> list[slice]:
    length = max(last - first + 1, 1)
    bounds = [(first + i * length // bins, first - (-(i + 1) * length // bins)) for i in range(bins)]
    return [slice(min(max(start, 0), size), min(max(end, 0), size)) for start, end in bounds]


@np.errstate(all="ignore")
def roi_pool(
    input: Tensor, boxes: Tensor | Sequence[Tensor], output_size: Sizes, spatial_scale: float = 1.0
) -> Tensor:
    """The maximum of each bin of whole pixels, or 0 for an empty one. `boxes` is as in `roi_align`."""
    owners, corners, size = _regions("roi_pool", input, boxes, output_size, spatial_scale)
    images, corners = wide_array(input), np.trunc(corners + np.copysign(0.5, corners))
    result = np.zeros((len(owners), input.shape[1], *size), images.dtype)
    for pooled, owner, box in zip(result, owners, corners, strict=True):
        left, top, right, bottom = map(int, box)
        for i, rows in enumerate(_whole_bins(top, bottom, size[0], input.shape[2])):
            for j, columns in enumerate(_whole_bins(left, right, size[1], input.shape[3])):
                if (window := images[owner, :, rows, columns]).size:
                    pooled[:, i, j] = window.max((1, 2))
    return cast(wrap_array(result), input.dtype)
