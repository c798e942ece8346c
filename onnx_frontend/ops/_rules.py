"""Shape rules and argument checks that several families share."""

from __future__ import annotations

from collections.abc import Iterable

from onnx_frontend._dims import Shape, broadcast
from onnx_frontend._ir import Node


def same_shape(node: Node) -> Shape | None:
    return node[0].shape


def same_rank(node: Node) -> tuple[None, ...] | None:
    return None if node[0].shape is None else (None,) * len(node[0].shape)


def broadcast_shape(node: Node) -> Shape | None:
    return broadcast(*(value.shape for value in node.operands))


def wrap_axis(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise ValueError(f"axis {axis} is out of range for {rank} dimensions")
    return axis % rank


def wrap_axes(axes: Iterable[int], rank: int) -> tuple[int, ...]:
    wrapped = tuple(wrap_axis(axis, rank) for axis in axes)
    if len(set(wrapped)) < len(wrapped):
        raise ValueError(f"an axis appears twice in {wrapped}")
    return wrapped
