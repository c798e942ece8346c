"""Operators that older exporters wrote before ONNX had their like."""

from __future__ import annotations

from typing import Literal

import tensorlib as tl
from onnx_frontend._building.builder import Builder
from onnx_frontend._graph.ir import Value
from onnx_frontend._graph.operator import expansion, op
from onnx_frontend.ops.casts import cast
from onnx_frontend.ops.contrib._declare import DOMAIN, contrib
from tensorlib import Tensor

_DISTANCE_TERMS = 1 << 20


@expansion("ExpandDims", domain=DOMAIN)
def expand_dims(builder: Builder, x: Value, axis: Value) -> Value:
    return builder.node("Unsqueeze", x, cast(builder, axis, tl.int64))


@expansion("GatherND", domain=DOMAIN)
def gather_nd(builder: Builder, data: Value, indices: Value) -> Value:
    return builder.node("GatherND", data, cast(builder, indices, tl.int64))


@expansion("Range", domain=DOMAIN)
def counted(builder: Builder, start: Value, limit: Value, delta: Value | None = None) -> Value:
    return builder.node("Range", start, limit, delta or builder.constant(tl.ones((), dtype=start.dtype)))


@expansion("Trilu", domain=DOMAIN)
def triangle(builder: Builder, x: Value, k: Value | None = None, *, upper: Literal[0, 1] = 1) -> Value:
    return builder.node("Trilu", x, k, upper=upper)


@expansion("Pad", domain=DOMAIN)
def padded(
    builder: Builder, data: Value, pads: Value, value: Value | None = None, *, mode: str = "constant"
) -> Value:
    return builder.node("Pad", data, pads, value, mode=mode)


@contrib("GridSample")
def grid_sample(
    builder: Builder,
    x: Value,
    grid: Value,
    *,
    mode: Literal["bilinear", "nearest", "bicubic"] = "bilinear",
    padding_mode: str = "zeros",
    align_corners: Literal[0, 1] = 0,
) -> Value:
    mode_now = mode.removeprefix("bi")
    return builder.node(
        "GridSample", x, grid, mode=mode_now, padding_mode=padding_mode, align_corners=align_corners
    )


@op("UnfoldTensor", domain=DOMAIN, kernel="copy")
def unfold(x: Tensor, *, size: int, dim: int = -1, step: int = 1) -> Tensor:
    return x.unfold(dim, size, step)


@op("CDist", domain=DOMAIN)
def distances(a: Tensor, b: Tensor, *, metric: Literal["sqeuclidean", "euclidean"] = "sqeuclidean") -> Tensor:
    """From differences, since a product would cancel for near neighbours; a few rows at a time."""
    if a.ndim != 2 or a.shape[1:] != b.shape[1:]:
        raise ValueError(f"it needs two matrices of one width, not {list(a.shape)} and {list(b.shape)}")
    parts = a.split(max(_DISTANCE_TERMS // max(b.numel(), 1), 1))
    squares = tl.cat([(rows.unsqueeze(1) - b).square().sum(2) for rows in parts])
    return squares.sqrt() if metric == "euclidean" else squares
