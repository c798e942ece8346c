"""Norms of a sum: of a residual, or of embeddings."""

from __future__ import annotations

from collections.abc import Callable
from typing import Literal

import tensorlib as tl
from onnx_frontend._building.builder import Builder
from onnx_frontend._graph.ir import Node, Value
from onnx_frontend._graph.operator import INTERNAL, InferredShape, op
from onnx_frontend.ops._rules import sizes_of
from onnx_frontend.ops.contrib._declare import contrib, plus, require_shape, require_together, width_of
from onnx_frontend.ops.normalization import row_statistics
from tensorlib import Tensor


def _skip_norm(
    builder: Builder,
    x: Value,
    skip: Value,
    gamma: Value,
    beta: Value | None,
    bias: Value | None,
    epsilon: float,
    centred: bool,
    count: int,
) -> list[Value]:
    for label, each in (("gamma", gamma), ("beta", beta), ("bias", bias)):
        require_shape(label, each, width_of(x))
    # The bias comes first, so that it can join the product that made x.
    total = builder.node("Add", plus(builder, x, bias), skip)
    name = "LayerNormalization" if centred else "RMSNormalization"
    result = builder.node(name, total, gamma, beta, epsilon=epsilon)
    if count == 1:
        return [result]
    # Models name the sum and leave out the statistics before it, which are then dead code.
    statistics = builder.nodes("SumStatistics", 2, x, skip, bias, epsilon=epsilon, centred=centred)
    return [result, *statistics, total]


@op("SumStatistics", domain=INTERNAL, dtypes=lambda node: (tl.float32, tl.float32))
def sum_statistics(
    x: Tensor, skip: Tensor, bias: Tensor | None = None, *, epsilon: float, centred: bool
) -> tuple[Tensor, Tensor]:
    total = x + skip if bias is None else x + bias + skip
    return row_statistics(total, axis=-1, epsilon=epsilon, centred=centred)


@contrib("SkipLayerNormalization")
def skip_layer_normalization(
    builder: Builder,
    x: Value,
    skip: Value,
    gamma: Value,
    beta: Value | None = None,
    bias: Value | None = None,
    *,
    epsilon: float = 1e-12,
    output_count: int,
) -> list[Value]:
    return _skip_norm(builder, x, skip, gamma, beta, bias, epsilon, True, output_count)


@contrib("SkipSimplifiedLayerNormalization")
def skip_simplified_layer_normalization(
    builder: Builder,
    x: Value,
    skip: Value,
    gamma: Value,
    bias: Value | None = None,
    *,
    epsilon: float = 1e-12,
    output_count: int,
) -> list[Value]:
    return _skip_norm(builder, x, skip, gamma, None, bias, epsilon, False, output_count)


def _embedded_shape(node: Node) -> InferredShape:
    return None if node[1].shape is None else (*node[1].shape, width_of(node[0]))


@op("Embedding", domain=INTERNAL, kernel="index_select", shape=_embedded_shape)
def embedding(table: Tensor, ids: Tensor, *, out_dtype: tl.dtype | None = None) -> Tensor:
    """Unlike Gather, it refuses negative ids."""
    return tl.nn.functional.embedding(ids, table).to(out_dtype or table.dtype)


@op("TokenCounts", domain=INTERNAL, shape=lambda node: (node.get("batch"),), dtypes=lambda node: tl.int32)
def token_counts(mask: Tensor | None = None, *, batch: int) -> Tensor:
    if mask is None:
        return tl.zeros(batch, dtype=tl.int32)
    return (mask == 1).sum(1, dtype=tl.int32).reshape(batch)


def _embedded_norm(
    builder: Builder,
    tables: tuple[Value | None, ...],
    ids: tuple[Value, Value | None, Value | None],
    gamma: Value | None,
    beta: Value | None,
    mask: Value | None,
    epsilon: float,
    as_floats: Callable[[Value, int], Value],
) -> list[Value]:
    """Tables and ids are those of words, positions and segments. `as_floats` gets rows, and which table's."""
    input_ids, position_ids, segment_ids = ids
    if not (tables[0] and tables[1] and gamma and beta):
        raise ValueError("it needs word_embedding, position_embedding, gamma and beta")
    require_together(segment_ids=segment_ids, segment_embedding=tables[2])
    require_shape("input_ids", input_ids, None, None)
    if input_ids.shape is None:
        input_ids = builder.node("Transpose", input_ids, perm=(0, 1))  # this settles the rank
    batch, length = sizes_of(input_ids)
    for label, each in (("segment_ids", segment_ids), ("mask", mask)):
        require_shape(label, each, batch, length)
    for each in tables:
        require_shape("embedding", each, None, width_of(gamma))
    positions = position_ids or builder.node("Arange", start=0, limit=length, delta=1, dtype=tl.int64)
    total = as_floats(builder.node("Embedding", tables[0], input_ids), 0)
    for index, places in (1, positions), (2, segment_ids):
        total = plus(
            builder, total, places and as_floats(builder.node("Embedding", tables[index], places), index)
        )
    result = builder.node("LayerNormalization", total, gamma, beta, epsilon=epsilon)
    return [result, builder.node("TokenCounts", mask, batch=batch), total]


@contrib("EmbedLayerNormalization", indices="input_ids segment_ids mask position_ids")
def embed_layer_normalization(
    builder: Builder,
    input_ids: Value,
    segment_ids: Value | None = None,
    word_embedding: Value | None = None,
    position_embedding: Value | None = None,
    segment_embedding: Value | None = None,
    gamma: Value | None = None,
    beta: Value | None = None,
    mask: Value | None = None,
    position_ids: Value | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: Literal[0, 1] = 1,
) -> list[Value]:
    tables = word_embedding, position_embedding, segment_embedding
    ids = input_ids, position_ids, segment_ids
    return _embedded_norm(builder, tables, ids, gamma, beta, mask, epsilon, lambda rows, table: rows)


@contrib(
    "QEmbedLayerNormalization",
    indices="input_ids segment_ids mask",
    quantized="words positions segments gamma beta word_zero position_zero segment_zero gamma_zero beta_zero",
)
def quantized_embed_layer_normalization(
    builder: Builder,
    input_ids: Value,
    segment_ids: Value | None = None,
    words: Value | None = None,
    positions: Value | None = None,
    segments: Value | None = None,
    gamma: Value | None = None,
    beta: Value | None = None,
    mask: Value | None = None,
    word_scale: Value | None = None,
    position_scale: Value | None = None,
    segment_scale: Value | None = None,
    gamma_scale: Value | None = None,
    beta_scale: Value | None = None,
    word_zero: Value | None = None,
    position_zero: Value | None = None,
    segment_zero: Value | None = None,
    gamma_zero: Value | None = None,
    beta_zero: Value | None = None,
    *,
    epsilon: float = 1e-12,
) -> list[Value]:
    """The tables stay in 8 bits, and only the rows that are looked up are widened."""
    scales = word_scale, position_scale, segment_scale, gamma_scale, beta_scale
    zeros = word_zero, position_zero, segment_zero, gamma_zero, beta_zero

    def widened(levels: Value, index: int) -> Value:
        return builder.node("DequantizeLinear", levels, scales[index], zeros[index])

    gamma, beta = gamma and widened(gamma, 3), beta and widened(beta, 4)
    tables, ids = (words, positions, segments), (input_ids, None, segment_ids)
    return _embedded_norm(builder, tables, ids, gamma, beta, mask, epsilon, widened)[:2]
