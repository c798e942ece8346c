"""The softmax-weighted sum at the core of every attention operator, with its windows and masks."""

from __future__ import annotations

import math
from typing import Any

import tensorlib as tl
from onnx_frontend._building.builder import Builder
from onnx_frontend._graph.dims import Dim, Shape
from onnx_frontend._graph.ir import Node, Value
from onnx_frontend._graph.operator import INTERNAL, InferredShape, op
from onnx_frontend.ops._rules import sizes_of
from tensorlib import Tensor

F = tl.nn.functional
# The stages at which the scores can be asked for, numbered as ONNX's Attention does.
SCALED, CAPPED, MASKED, NORMALIZED = range(4)
MASKED_TO_ZERO = 4  # ONNX Runtime's form of MASKED


def _scores_shape(q: Any, k: Any, v: Any) -> Any:
    agreeing = (q[0], k[0]), (q[0], v[0]), (k[1], v[1]), (k[2], v[2]), (q[3], k[3])
    is_ungrouped = isinstance(q[1], int) and isinstance(k[1], int) and (not k[1] or q[1] % k[1])
    if is_ungrouped or any(a != b and isinstance(a, int) and isinstance(b, int) for a, b in agreeing):
        raise ValueError(f"the heads of query {list(q)}, key {list(k)} and value {list(v)} do not agree")
    return *q[:3], k[2]


def _attention_shapes(node: Node) -> list[InferredShape]:
    q, k, v = (sizes_of(node[index]) for index in range(3))
    return [(*q[:3], v[3]), _scores_shape(q, k, v)]


def _hidden_value(mask: Tensor) -> float:
    return False if mask.dtype is tl.bool else -math.inf


def _fitted(mask: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Keys beyond the end of a short mask are hidden."""
    if mask.ndim and mask.shape[-1] < shape[-1]:
        filler = mask.new_full((*mask.shape[:-1], shape[-1] - mask.shape[-1]), _hidden_value(mask))
        mask = tl.cat([mask, filler], -1)
    if tl.broadcast_shapes(mask.shape, shape) != shape:
        raise ValueError(f"a mask of shape {list(mask.shape)} does not suit scores of shape {list(shape)}")
    return mask if mask.ndim else mask.expand(shape[-1])


def _spans(
    shape: tuple[int, ...], lengths: Tensor | None, starts: Tensor | None, offset: int
) -> tuple[list[int], list[int]]:
    """For each sample, or for all at once: the first query's position, and the number of keys that count."""
    batch, _, queries, keys = shape
    if lengths is None:
        return [offset], [keys]
    ends = lengths.flatten().tolist()
    if len(ends) != batch or not all(0 <= end <= keys for end in ends):
        raise ValueError(f"expected {batch} lengths between 0 and {keys}, got {ends}")
    return [end - queries for end in ends] if starts is None else starts.tolist(), ends


def _restricted(
    mask: Tensor | None, queries: int, keys: int, starts: list[int], ends: list[int], left: int, right: int
) -> Tensor:
    columns = tl.arange(keys)
    places = tl.tensor(starts, dtype=tl.int64).reshape(-1, 1, 1, 1) + tl.arange(queries).unsqueeze(1)
    visible = columns < tl.tensor(ends, dtype=tl.int64).reshape(-1, 1, 1, 1)
    if left >= 0:
        visible = visible & (columns >= places - min(left, 1 << 62))
    if right >= 0:
        visible = visible & (columns <= places + min(right, 1 << 62))
    return visible if mask is None else tl.where(visible, mask, mask.new_full((), _hidden_value(mask)))


@op("WindowedAttention", domain=INTERNAL, kernel="scaled_dot_product_attention", shape=_attention_shapes)
def _windowed_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None = None,
    lengths: Tensor | None = None,
    starts: Tensor | None = None,
    *,
    scale: float | None,
    offset: int,
    left: int,
    right: int,
    out_dtype: tl.dtype | None = None,
) -> Tensor:
    """Keys that no query sees are cut off, and a mask is made only for what then remains to hide."""
    shape = _scores_shape(q.shape, k.shape, v.shape)
    firsts, ends = _spans(shape, lengths, starts, offset)
    mask = None if mask is None else _fitted(mask, shape)
    high = max(ends, default=0)
    low = 0 if left < 0 else min(max(min(firsts, default=0) - left, 0), high)
    if high - low < shape[3]:
        k, v = k.narrow(2, low, high - low), v.narrow(2, low, high - low)
        mask = None if mask is None else mask.narrow(-1, low, high - low)
        firsts, ends = [first - low for first in firsts], [end - low for end in ends]
    is_uniform = len(set(firsts)) == len(set(ends)) == 1 and (left < 0 or firsts[0] + shape[2] - 1 <= left)
    if not is_uniform:
        mask = _restricted(mask, shape[2], high - low, firsts, ends, left, right)
    return F.scaled_dot_product_attention(
        q,
        k,
        v,
        mask,
        is_causal=right >= 0,
        causal_offset=max(firsts, default=0) + right,
        scale=scale,
        enable_gqa=True,
        out_dtype=out_dtype,
    )


@op("ScoredAttention", domain=INTERNAL, shape=_attention_shapes)
def _scored_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None = None,
    lengths: Tensor | None = None,
    starts: Tensor | None = None,
    sinks: Tensor | None = None,
    *,
    scale: float | None,
    offset: int,
    left: int,
    right: int,
    softcap: float,
    stage: int,
) -> tuple[Tensor, Tensor]:
    """The form that stores its scores. A sink is one more score for each head, with no value."""
    shape = batch, heads, queries, keys = _scores_shape(q.shape, k.shape, v.shape)
    groups = batch, k.shape[1], heads // k.shape[1] * queries
    scale = 1 / math.sqrt(q.shape[3] or 1) if scale is None else scale
    scaled = (q.reshape(*groups, q.shape[3]) @ k.mT).reshape(shape) * scale
    capped = tl.tanh(scaled / softcap) * softcap if softcap > 0 else scaled
    mask = None if mask is None else _fitted(mask, shape)
    mask = _restricted(mask, queries, keys, *_spans(shape, lengths, starts, offset), left, right)
    masked = capped.masked_fill(~mask, -math.inf) if mask.dtype is tl.bool else capped + mask.to(q.dtype)
    logits = masked
    if sinks is not None:
        logits = tl.cat([masked, sinks.reshape(-1, 1, 1).expand(batch, heads, queries, 1)], -1)
    is_hidden = mask == _hidden_value(mask)
    weights = tl.softmax(logits, -1).narrow(-1, 0, keys).masked_fill(is_hidden.all(-1, keepdim=True), 0)
    result = weights.reshape(*groups, keys) @ v.to(q.dtype)
    stages = {SCALED: scaled, CAPPED: capped, MASKED: masked, NORMALIZED: weights}
    scores = masked.masked_fill(is_hidden, 0) if stage == MASKED_TO_ZERO else stages[stage]
    return result.reshape(batch, heads, queries, v.shape[3]), scores


def attend(
    builder: Builder,
    q: Value,
    k: Value,
    v: Value,
    mask: Value | None = None,
    *,
    scale: float | None,
    offset: Dim = 0,
    left: int = -1,
    right: int = -1,
    lengths: Value | None = None,
    starts: Value | None = None,
    softcap: float = 0.0,
    sinks: Value | None = None,
    stage: int | None = None,
) -> list[Value]:
    """The result and, if a `stage` is named, the scores at that stage.

    A query sees `left` keys before its own position and `right` after it; -1 is no limit. The first query is
    at `offset`. In a padded cache with `lengths` keys it is at `starts`; by default the queries come last.
    """
    scores = _scores_shape(sizes_of(q), sizes_of(k), sizes_of(v))
    window: dict[str, Any] = {"scale": scale, "offset": offset, "left": left, "right": right}
    if softcap > 0 or sinks or stage is not None:
        count, inputs = 1 if stage is None else 2, (q, k, v, mask, lengths, starts, sinks)
        return builder.nodes(
            "ScoredAttention", count, *inputs, softcap=softcap, stage=stage or SCALED, **window
        )
    if lengths or left >= 0 or (mask and not _is_known_to_fit(mask.shape, scores)):
        return [builder.node("WindowedAttention", q, k, v, mask, lengths, starts, **window)]
    causal = {"is_causal": True, "causal_offset": offset + right} if right >= 0 else {}
    return [builder.node("ScaledAttention", q, k, v, mask, scale=scale, enable_gqa=True, **causal)]


def _is_known_to_fit(mask: Shape | None, scores: Shape) -> bool:
    if not mask or len(mask) > 4 or mask[-1] != scores[-1]:
        return False
    return all(size in (1, full) for size, full in zip(mask[::-1], scores[::-1], strict=False))
