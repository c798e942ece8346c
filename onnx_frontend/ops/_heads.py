"""Splitting, caching and rotating attention's heads. Tensors here are [batch, heads, sequence, depth]."""

from __future__ import annotations

from typing import Any

import tensorlib as tl
from onnx_frontend._building.builder import Builder
from onnx_frontend._graph.dims import Dim
from onnx_frontend._graph.ir import Node, Value
from onnx_frontend._graph.operator import INTERNAL, InferredShape, op
from onnx_frontend.ops._rules import sizes_of
from tensorlib import Tensor

F = tl.nn.functional


def _heads_shape(shape: Any, heads: int) -> Any:
    if len(shape) == 4:
        return shape
    if len(shape) != 3 or heads <= 0 or (isinstance(shape[2], int) and shape[2] % heads):
        raise ValueError(f"the shape {list(shape)} cannot be split into {heads} heads")
    return shape[0], heads, shape[1], shape[2] // heads


def _split_shape(node: Node) -> InferredShape:
    return (None,) * 4 if node[0].shape is None else _heads_shape(node[0].shape, node.get("heads"))


@op("SplitHeads", domain=INTERNAL, kernel="copy", shape=_split_shape)
def _split_heads(x: Tensor, *, heads: int) -> Tensor:
    batch, _, length, depth = _heads_shape(x.shape, heads)
    return x if x.ndim == 4 else x.reshape(batch, length, heads, depth).transpose(1, 2)


def split_heads(builder: Builder, x: Value, heads: int) -> Value:
    """A view of [batch, sequence, heads * depth]. A value that has its heads already is left alone."""
    return x if x.rank == 4 else builder.node("SplitHeads", x, heads=heads)


def _joined_shape(shape: Any) -> Any:
    return shape and (shape[0], shape[2], shape[1] * shape[3])


@op("JoinHeads", domain=INTERNAL, kernel="copy", shape=lambda node: _joined_shape(node[0].shape))
def _join_heads(x: Tensor) -> Tensor:
    return x.transpose(1, 2).reshape(_joined_shape(x.shape))


def with_past(
    builder: Builder, key: Value, value: Value, past_key: Value | None, past_value: Value | None
) -> tuple[Value, Value, Dim]:
    """The whole keys and values, and how many of them are past."""
    if not past_key and not past_value:
        return key, value, 0
    if not past_key or not past_value:
        raise ValueError("past keys and past values must be given together")
    keys, values = (builder.node("Concat", *pair, axis=2) for pair in ((past_key, key), (past_value, value)))
    return keys, values, sizes_of(keys)[2] - sizes_of(key)[2]


def _rotary_table_shape(node: Node) -> InferredShape:
    return node.get("batch"), 1, node.get("length"), node.get("width")


@op("RotaryTable", domain=INTERNAL, kernel="index_select", shape=_rotary_table_shape)
def _rotary_table(
    cache: Tensor, positions: Tensor | None = None, *, batch: int, length: int, width: int, interleaved: bool
) -> Tensor:
    """A cosine or sine for each feature, from a cache with one for each pair. Layers share the result."""
    rows = cache if positions is None else F.embedding(positions, cache)
    if not 2 <= rows.ndim <= 3 or 2 * rows.shape[-1] != width:
        raise ValueError(f"a cache of shape {list(cache.shape)} does not suit {width} rotated features")
    if not length:  # keys that a layer shares with another, while the positions are its queries'
        return cache.new_empty((batch, 1, 0, width))
    doubled = tl.stack([rows, rows], -1).flatten(-2) if interleaved else tl.cat([rows, rows], -1)
    return doubled.expand(batch, length, width).unsqueeze(1)


def rotated(
    builder: Builder, x: Value, cos: Value, sin: Value, positions: Value | None, width: Dim, interleaved: int
) -> Value:
    """Rotates the first `width` features of each head, or all of them if that is 0."""
    batch, _, length, depth = sizes_of(x)
    sizes = {"batch": batch, "length": length, "width": width or depth}
    tables = [
        builder.node("RotaryTable", cache, positions, interleaved=bool(interleaved), **sizes)
        for cache in (cos, sin)
    ]
    return builder.node("Rotary", x, *tables, interleaved=bool(interleaved))
