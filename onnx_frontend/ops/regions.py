"""Pooling over regions of interest, and the last step of an object detector."""

from __future__ import annotations

from typing import Literal

import tensorlib as tl
from onnx_frontend._graph.ir import Node
from onnx_frontend._graph.operator import InferredShape, Int, Number, op
from onnx_frontend.ops._windows import Sizes
from tensorlib import Tensor

F = tl.nn.functional


def _regions_shape(node: Node) -> InferredShape:
    image, regions = node[0].shape, node[1].shape
    size = node.get("pooled_shape") or (node.get("output_height"), node.get("output_width"))
    if len(size) != 2 or min(size) < 1:
        raise ValueError(f"its output size must be two positive numbers, not {list(size)}")
    return regions[0] if regions else None, image[1] if image else None, *size


@op("RoiAlign", kernel="roi_align", shape=_regions_shape)
def roi_align(
    x: Tensor,
    rois: Tensor,
    batch_indices: Tensor,
    *,
    coordinate_transformation_mode: Literal["half_pixel", "output_half_pixel"] = "half_pixel",
    mode: Literal["avg", "max"] = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
    opset: int,
) -> Tensor:
    if batch_indices.ndim != 1 or rois.shape != (len(batch_indices), 4):
        raise ValueError(
            f"it cannot take regions of {list(rois.shape)} from the images {list(batch_indices.shape)}"
        )
    boxes = tl.cat([batch_indices.unsqueeze(1).float(), rois], 1)  # a half cannot count past 2,048
    aligned = opset >= 16 and coordinate_transformation_mode == "half_pixel"
    return F.roi_align(
        x, boxes, (output_height, output_width), spatial_scale, sampling_ratio, aligned, mode=mode
    )


@op("MaxRoiPool", kernel="roi_pool", shape=_regions_shape)
def max_roi_pool(x: Tensor, rois: Tensor, *, pooled_shape: Sizes, spatial_scale: float = 1.0) -> Tensor:
    return F.roi_pool(x, rois, pooled_shape, spatial_scale)


@op("NonMaxSuppression", since=10, kernel="suppress_boxes", shape=lambda node: (None, 3))
def non_max_suppression(
    boxes: Tensor,
    scores: Tensor,
    max_output_boxes_per_class: Int = 0,
    iou_threshold: Number = 0.0,
    score_threshold: Number | None = None,
    *,
    center_point_box: Literal[0, 1] = 0,
) -> Tensor:
    if not 0 <= iou_threshold <= 1:
        raise ValueError(f"iou_threshold must be between 0 and 1, not {iou_threshold}")
    return tl.suppress_boxes(
        boxes,
        scores,
        iou_threshold,
        score_threshold=score_threshold,
        limit=max_output_boxes_per_class,
        box_format="cxcywh" if center_point_box else "corners",
    )
