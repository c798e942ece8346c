"""The last step of an object detector."""

from __future__ import annotations

from typing import Literal

import numpy as np

import tensorlib as tl
from onnx_frontend._graph.operator import Int, Number, op
from onnx_frontend.ops._arrays import Array, tensor_of
from tensorlib import Tensor


def _extents(boxes: Array, are_centered: int) -> Array:
    """Rows of two lower bounds, two upper bounds and the area, with a column for each box."""
    first, second = boxes.T[:2], boxes.T[2:]
    if are_centered:
        first, second = first - second / 2, first + second / 2
    low, high = np.minimum(first, second), np.maximum(first, second)
    return np.vstack([low, high, (high - low).prod(0)])


def _ranked(scores: Array, threshold: float | None) -> Array:
    """The boxes that pass the threshold, best first."""
    passing = np.arange(len(scores)) if threshold is None else np.flatnonzero(scores > threshold)
    return passing[np.argsort(-scores[passing], kind="stable")]


def _survivors(extents: Array, candidates: Array, limit: int, iou_threshold: float) -> list[int]:
    """`candidates` come best first."""
    kept: list[int] = []
    while len(candidates) and len(kept) < limit:
        kept.append(candidates[0])
        best, others = extents[:, candidates[:1]], extents[:, candidates[1:]]
        overlap = (np.minimum(best[2:4], others[2:4]) - np.maximum(best[:2], others[:2])).clip(0).prod(0)
        # Two boxes without area give NaN, which suppresses nothing.
        candidates = candidates[1:][~(overlap / (best[4] + others[4] - overlap) > iou_threshold)]
    return kept


@op("NonMaxSuppression", since=10, shape=lambda node: (None, 3))
def non_max_suppression(
    boxes: Tensor,
    scores: Tensor,
    max_output_boxes_per_class: Int = 0,
    iou_threshold: Number = 0.0,
    score_threshold: Number | None = None,
    *,
    center_point_box: Literal[0, 1] = 0,
) -> Tensor:
    if scores.ndim != 3 or boxes.shape != (scores.shape[0], scores.shape[2], 4):
        raise ValueError(f"boxes of shape {list(boxes.shape)} do not suit scores of {list(scores.shape)}")
    if not 0 <= iou_threshold <= 1:
        raise ValueError(f"iou_threshold must be between 0 and 1, not {iou_threshold}")
    selected = []
    with np.errstate(all="ignore"):
        for image, (corners, classes) in enumerate(zip(boxes.numpy(), scores.numpy(), strict=True)):
            extents = _extents(corners, center_point_box)
            for label, row in enumerate(classes):
                ranked = _ranked(row, score_threshold)
                kept = _survivors(extents, ranked, max_output_boxes_per_class, iou_threshold)
                selected += [(image, label, box) for box in kept]
    return tensor_of(selected, tl.int64).reshape(len(selected), 3)
