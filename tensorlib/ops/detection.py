"""Selecting among boxes."""

from __future__ import annotations

import operator
from typing import Any

from tensorlib._core import dispatch
from tensorlib._core.copying import copy_of, dense
from tensorlib._core.dtypes import float32, int64, wide_dtype
from tensorlib._core.launching import Plan, launch
from tensorlib._core.layout import Layout, dense_layout, plan_cache
from tensorlib._core.runtime import ffi, lib
from tensorlib._core.tensor import Tensor, allocate, layout_in

__all__ = ["suppress_boxes"]

_NAME = "suppress_boxes"
dispatch.register_float32_only(_NAME, native=True)

_FORMATS = {"xyxy": lib.TL_ORDERED_CORNERS, "corners": lib.TL_ANY_CORNERS, "cxcywh": lib.TL_CENTRE_AND_SIZE}
_COUNT = dense_layout(int64, ())


@plan_cache
def _plan(
    boxes: Layout, scores: Layout, overlap: float, least: float | None, limit: int | None, box_format: str
) -> Plan:
    if len(scores.shape) != 3 or boxes.shape != (scores.shape[0], scores.shape[2], 4):
        raise ValueError(
            f"{_NAME}: boxes of shape {list(boxes.shape)} do not suit scores of {list(scores.shape)}"
        )
    if box_format not in _FORMATS:
        raise ValueError(f"{_NAME}: box_format must be one of {', '.join(_FORMATS)}, not {box_format!r}")
    if scores.shape[2] >= (1 << 31) - 64:
        raise ValueError(f"{_NAME}: {scores.shape[2]} boxes are too many")
    native: Any = ffi.new("tl_suppress_plan *")
    native.images, native.classes, native.boxes = scores.shape
    native.limit = native.boxes if limit is None else min(max(limit, 0), native.boxes)
    native.dtype, native.format, native.most_overlap = boxes.dtype._code, _FORMATS[box_format], overlap
    native.has_least_score, native.least_score = least is not None, least or 0
    rows = dense_layout(int64, (native.images * native.classes * native.limit, 3))
    return Plan("suppress", native, rows, results=2)


def suppress_boxes(
    boxes: Tensor,
    scores: Tensor,
    iou_threshold: float,
    *,
    score_threshold: float | None = None,
    limit: int | None = None,
    box_format: str = "xyxy",
) -> Tensor:
    """Non-maximum suppression for each class of each image, as rows of (image, class, box), best boxes first.

    `boxes` is [images, count, 4], and `scores` [images, classes, count], which are compared as float32.
    A class keeps at most `limit` boxes, whose scores exceed `score_threshold`. A box is "xyxy", with its low
    corner first; any two opposite "corners"; or "cxcywh", a centre and a size.
    """
    layout_in(_NAME, scores)
    boxes, scores = dense(boxes, wide_dtype(layout_in(_NAME, boxes).dtype)), dense(scores, float32)
    least = None if score_threshold is None else float(score_threshold)
    most = None if limit is None else operator.index(limit)
    plan = _plan(boxes._layout, scores._layout, float(iou_threshold), least, most, box_format)
    count = allocate(_COUNT)
    return copy_of(launch(plan, count, boxes, scores)[: int(count)])
