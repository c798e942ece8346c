"""Operations on boxes, under torchvision's names. A box is (x1, y1, x2, y2)."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence

import numpy as np

from tensorlib._core import dispatch
from tensorlib._core.arrays import Array, wide_array, wrap_array
from tensorlib._core.copying import cast, dense
from tensorlib._core.dtypes import COMPUTED_IN_FLOAT32, float32, wide_dtype
from tensorlib._core.launching import Plan, launch
from tensorlib._core.layout import (
    Layout,
    Shape,
    dense_layout,
    plan_cache,
)
from tensorlib._core.runtime import ffi, lib
from tensorlib._core.tensor import Tensor, layout_in
from tensorlib._core.windows import Sizes, sizes_for
from tensorlib.nn.functional._checks import floating_layout
from tensorlib.nn.functional._images import describe_images, sampled_images
from tensorlib.nn.functional._padding import pad
from tensorlib.ops.detection import suppress_boxes
from tensorlib.ops.joining import cat

__all__ = ["nms", "roi_align", "roi_pool"]

dispatch.register("roi_align")
dispatch.register_float32_only("nms", native=True)
dispatch.register_float32_only("roi_pool")


def nms(boxes: Tensor, scores: Tensor, iou_threshold: float, *, limit: int | None = None) -> Tensor:
    """The boxes, best first, that no better one overlaps by more than the threshold: at most `limit`."""
    layouts = floating_layout("nms", boxes), layout_in("nms", scores)
    if scores.ndim != 1 or boxes.shape != (len(scores), 4):
        raise ValueError(
            f"nms: expected [count, 4] boxes and a score for each, got {layouts[0]} and {layouts[1]}"
        )
    if scores.dtype not in COMPUTED_IN_FLOAT32:  # float32 may not tell them apart
        order = scores.argsort(descending=True)
        return order[
            nms(boxes[order], scores.new_zeros(len(order), dtype=float32), iou_threshold, limit=limit)
        ]
    return dense(suppress_boxes(boxes[None], scores[None, None], iou_threshold, limit=limit)[:, 2])


def _regions(name: str, x: Tensor, boxes: Tensor | Sequence[Tensor], size: Sizes) -> tuple[Tensor, Shape]:
    """Rows of an image's index and a box, and the size of each one's result."""
    layout, size = floating_layout(name, x), sizes_for(name, "output_size", size, 2)
    wide = wide_dtype(layout.dtype)
    if not isinstance(boxes, Tensor):
        boxes = cat([pad(cast(each, wide), (1, 0), value=i) for i, each in enumerate(boxes)])
    if x.ndim != 4 or 0 in x.shape[2:] or boxes.shape[1:] != (5,) or min(size) < 1:
        raise ValueError(
            f"{name}: cannot take regions of {list(boxes.shape)} from {layout} to a size of {list(size)}"
        )
    return dense(boxes, wide), size


@np.errstate(all="ignore")
def _checked_corners(name: str, rows: Tensor, images: int, scale: float) -> Array:
    owners, corners = wide_array(rows)[:, 0], wide_array(rows)[:, 1:] * scale
    if not np.isfinite(corners).all():
        raise ValueError(f"{name}: the corners of the regions must be finite") from None
    if not ((owners >= 0) & (owners < images)).all():
        raise IndexError(f"{name}: the batch indices must be from 0 to {images - 1}") from None
    return corners


@plan_cache
def _align_plan(
    images: Layout, count: int, size: Shape, scale: float, ratio: int, aligned: bool, mode: str
) -> Plan:
    result, native = (
        dense_layout(images.dtype, (count, images.shape[1], *size)),
        ffi.new("tl_sample_regions_plan *"),
    )
    describe_images(native.images, images)
    native.regions, native.bins, native.samples = (
        count,
        size,
        min(max(ratio, 0), lib.TL_MAX_REGION_SAMPLES + 1),
    )
    native.scale, native.is_aligned, native.takes_maximum = scale, aligned, mode == "max"
    return Plan("sample_regions" if result.numel else "nothing", native, result)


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
    (rows, size), ratio = _regions("roi_align", input, boxes, output_size), operator.index(sampling_ratio)
    images = sampled_images(input, len(rows) * math.prod(size) * 16)
    plan = _align_plan(images._layout, len(rows), size, float(spatial_scale), ratio, bool(aligned), mode)
    try:
        return cast(launch(plan, images, rows), input.dtype)
    except IndexError:
        _checked_corners("roi_align", rows, len(input), spatial_scale)
        raise ValueError(
            f"roi_align: a region has too many samples on an axis; the limit is {lib.TL_MAX_REGION_SAMPLES}"
        ) from None


def _whole_bins(first: int, last: int, bins: int, size: int) -> list[slice]:
    length = max(last - first + 1, 1)
    bounds = [(first + i * length // bins, first - (-(i + 1) * length // bins)) for i in range(bins)]
    return [slice(min(max(start, 0), size), min(max(end, 0), size)) for start, end in bounds]


@np.errstate(all="ignore")
def roi_pool(
    input: Tensor, boxes: Tensor | Sequence[Tensor], output_size: Sizes, spatial_scale: float = 1.0
) -> Tensor:
    """The maximum of each bin of whole pixels, or 0 for an empty one. `boxes` is as in `roi_align`."""
    regions, size = _regions("roi_pool", input, boxes, output_size)
    corners = _checked_corners("roi_pool", regions, len(input), spatial_scale)
    owners = wide_array(regions)[:, 0].astype(np.int64)
    images, corners = wide_array(input), np.trunc(corners + np.copysign(0.5, corners))
    result = np.zeros((len(owners), input.shape[1], *size), images.dtype)
    for pooled, owner, box in zip(result, owners, corners, strict=True):
        left, top, right, bottom = map(int, box)
        for i, rows in enumerate(_whole_bins(top, bottom, size[0], input.shape[2])):
            for j, columns in enumerate(_whole_bins(left, right, size[1], input.shape[3])):
                if (window := images[owner, :, rows, columns]).size:
                    pooled[:, i, j] = window.max((1, 2))
    return cast(wrap_array(result), input.dtype)
