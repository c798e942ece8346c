"""The softmax-weighted sum at the core of every attention operator, with its windows and masks."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any, NamedTuple

import tensorlib as tl
from onnx_frontend._building.builder import Builder
from onnx_frontend._graph.dims import Dim, Shape
from onnx_frontend._graph.ir import Node, Value
from onnx_frontend._graph.operator import INTERNAL, InferredShape, op
from onnx_frontend.ops._rules import sizes_of
from onnx_frontend.ops._windows import Sizes
from tensorlib import Tensor

F = tl.nn.functional
# Stages of the scores, numbered as ONNX's Attention does. Scaling and capping come before.
MASKED, NORMALIZED = 2, 3
MASKED_TO_ZERO = 4  # ONNX Runtime's form of MASKED
# Queries go in blocks wherever a mask or scores are stored, so that memory is linear in the sequence.
_BLOCK_ROWS = 64


def _scores_shape(q: Any, k: Any, v: Any) -> Any:
    agreeing = (q[0], k[0]), (q[0], v[0]), (k[1], v[1]), (k[2], v[2]), (q[3], k[3])
    is_ungrouped = isinstance(q[1], int) and isinstance(k[1], int) and (not k[1] or q[1] % k[1])
    if is_ungrouped or any(a != b and isinstance(a, int) and isinstance(b, int) for a, b in agreeing):
        raise ValueError(f"the heads of query {list(q)}, key {list(k)} and value {list(v)} do not agree")
    return *q[:3], k[2]


def _result_shape(node: Node) -> InferredShape:
    return *sizes_of(node[0])[:3], sizes_of(node[2])[3]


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


def _listed(integers: Tensor | None) -> Sizes | None:
    return None if integers is None else tuple(integers.flatten().tolist())


def _spans(shape: Sizes, ends: Sizes | None, starts: Sizes | None, offset: int) -> list[tuple[int, int]]:
    """For each sample, or for all at once: the first query's position, and the number of keys that count."""
    batch, _, queries, keys = shape
    if ends is None:
        return [(offset, keys)]
    if len(ends) != batch or not all(0 <= end <= keys for end in ends):
        raise ValueError(f"expected {batch} lengths between 0 and {keys}, got {list(ends)}")
    return list(zip(starts or [end - queries for end in ends], ends, strict=True))


class _Block(NamedTuple):
    """Some queries of some samples, with the keys that any of them sees."""

    samples: slice
    queries: slice
    keys: slice
    first: int  # the first query's position among those keys


@functools.lru_cache(maxsize=16)  # all layers of a step ask the same
def _blocks(
    shapes: tuple[Sizes, Sizes, Sizes], ends: Sizes | None, starts: Sizes | None, offset: int, left: int,
    right: int, rows: int,
) -> list[_Block]:  # fmt: skip
    """Samples of other lengths go apart, so that a cache's unused rows are never read.

    With `rows` at 0, the queries are only cut where a window slides.
    """
    shape = _, _, queries, _ = _scores_shape(*shapes)
    spans = _spans(shape, ends, starts, offset)
    if not rows:
        slides = any(0 <= left < first + queries - 1 for first, _ in spans)
        rows = min(max(left // 4, _BLOCK_ROWS), 8 * _BLOCK_ROWS) if slides else max(queries, 1)
    is_uniform, blocks = len(set(spans)) == 1, []
    for sample, (first, end) in enumerate(spans[:1] if is_uniform else spans):
        samples = slice(None) if is_uniform else slice(sample, sample + 1)
        for start in range(0, queries, rows):
            stop = min(start + rows, queries)
            high = end if right < 0 else min(max(first + stop + right, 0), end)
            low = 0 if left < 0 else min(max(first + start - left, 0), high)
            blocks.append(_Block(samples, slice(start, stop), slice(low, high), first + start - low))
    return blocks


def _band(queries: int, keys: int, first: int, left: int, right: int) -> Tensor:
    """Which keys each query sees."""
    columns, places = tl.arange(keys), tl.arange(first, first + queries).unsqueeze(1)
    left, right = (1 << 62 if side < 0 else min(side, 1 << 62) for side in (left, right))
    return (columns >= places - left) & (columns <= places + right)


def _restricted(mask: Tensor | None, visible: Tensor) -> Tensor:
    return visible if mask is None else tl.where(visible, mask, mask.new_full((), _hidden_value(mask)))


def _cut(block: _Block, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None) -> tuple[Any, ...]:
    samples, queries, keys, first = block
    mask = None if mask is None else mask[samples, :, queries, keys]
    if samples.stop is not None:
        q, k, v = q[samples], k[samples], v[samples]
    # Quicker than subscripts.
    q, count = q.narrow(2, queries.start, queries.stop - queries.start), keys.stop - keys.start
    return q, k.narrow(2, keys.start, count), v.narrow(2, keys.start, count), mask, first


def _by_blocks(
    attend_block: Callable[..., Tensor],
    operands: tuple[Tensor, Tensor, Tensor, Tensor | None],
    blocks: list[_Block],
    dtype: tl.dtype,
) -> Tensor:
    q, k, v, mask = operands
    batch, heads, queries, _ = q.shape
    if mask is not None:
        mask = _fitted(mask, (batch, heads, queries, k.shape[2]))
        mask = mask.expand(batch, (1, 1, *mask.shape)[-3], queries, k.shape[2])
    if len(blocks) == 1:
        return attend_block(*_cut(blocks[0], q, k, v, mask))
    result = tl.empty((batch, queries, heads, v.shape[3]), dtype=dtype).transpose(1, 2)
    for block in blocks:
        result[block.samples, :, block.queries] = attend_block(*_cut(block, q, k, v, mask))
    return result


@op("WindowedAttention", domain=INTERNAL, kernel="scaled_dot_product_attention", shape=_result_shape)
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
    """Keys that no query of a block sees are cut off, and a mask is made only for a window's left edge."""
    bands: dict[tuple[int, int, int], Tensor] = {}

    def attend_block(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, first: int) -> Tensor:
        if 0 <= left < first + q.shape[2] - 1:
            if (sizes := (q.shape[2], k.shape[2], first)) not in bands:
                bands.clear()
                bands[sizes] = _band(*sizes, left, -1)
            mask = _restricted(mask, bands[sizes])
        return F.scaled_dot_product_attention(
            q,
            k,
            v,
            mask,
            is_causal=right >= 0,
            causal_offset=first + right,
            scale=scale,
            enable_gqa=True,
            out_dtype=out_dtype,
        )

    blocks = _blocks((q.shape, k.shape, v.shape), _listed(lengths), _listed(starts), offset, left, right, 0)
    return _by_blocks(attend_block, (q, k, v, mask), blocks, out_dtype or q.dtype)


def _score_stages(
    q: Tensor, k: Tensor, mask: Tensor, sinks: Tensor | None, scale: float | None, softcap: float
) -> Iterator[Tensor]:
    """The scores at each stage in turn. A sink is one more score for each head, with no value."""
    (batch, heads, queries, depth), keys = q.shape, k.shape[2]
    grouped = q.reshape(batch, k.shape[1], heads // k.shape[1] * queries, depth)
    scale = 1 / math.sqrt(depth or 1) if scale is None else scale
    yield (scores := (grouped @ k.mT).reshape(batch, heads, queries, keys) * scale)
    yield (scores := tl.tanh(scores / softcap) * softcap if softcap > 0 else scores)
    is_hidden = mask == _hidden_value(mask)
    scores = scores if mask.dtype is tl.bool else scores + mask.to(q.dtype)
    yield (scores := scores.masked_fill(is_hidden, -math.inf))
    if sinks is not None:
        scores = tl.cat([scores, sinks.reshape(-1, 1, 1).expand(batch, heads, queries, 1)], -1)
    yield tl.softmax(scores, -1).narrow(-1, 0, keys).masked_fill(is_hidden.all(-1, keepdim=True), 0)


@op("CappedAttention", domain=INTERNAL, shape=_result_shape)
def _capped_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None = None,
    lengths: Tensor | None = None,
    starts: Tensor | None = None,
    sinks: Tensor | None = None,
    *,
    offset: int,
    **scoring: Any,
) -> Tensor:
    """With a cap or sinks, which the native kernel lacks. It stores one block's scores at a time."""

    def attend_block(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, first: int) -> Tensor:
        (batch, heads, queries, _), (_, key_heads, keys, depth) = q.shape, v.shape
        weights = _attention_scores(q, k, mask, sinks=sinks, offset=first, stage=NORMALIZED, **scoring)
        grouped = weights.reshape(batch, key_heads, heads // key_heads * queries, keys)
        return (grouped @ v.to(q.dtype)).reshape(batch, heads, queries, depth)

    window = offset, scoring["left"], scoring["right"]
    blocks = _blocks((q.shape, k.shape, v.shape), _listed(lengths), _listed(starts), *window, _BLOCK_ROWS)
    return _by_blocks(attend_block, (q, k, v, mask), blocks, q.dtype)


@op("AttentionScores", domain=INTERNAL, shape=lambda node: (*sizes_of(node[0])[:3], sizes_of(node[1])[2]))
def _attention_scores(
    q: Tensor,
    k: Tensor,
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
) -> Tensor:
    shape = _, _, queries, keys = _scores_shape(q.shape, k.shape, k.shape)
    spans = _spans(shape, _listed(lengths), _listed(starts), offset) or [(0, 0)]
    visible = [_band(queries, keys, first, left, right) & (tl.arange(keys) < end) for first, end in spans]
    mask = _restricted(None if mask is None else _fitted(mask, shape), tl.stack(visible).unsqueeze(1))
    stages = _score_stages(q, k, mask, sinks, scale, softcap)
    if stage == MASKED_TO_ZERO:
        return next(islice(stages, MASKED, None)).masked_fill(mask == _hidden_value(mask), 0)
    return next(islice(stages, stage, None))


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
    shaped = mask, lengths, starts, sinks
    if softcap > 0 or sinks:
        result = builder.node("CappedAttention", q, k, v, *shaped, softcap=softcap, **window)
    elif lengths or left >= 0 or (mask and not _is_known_to_fit(mask.shape, scores)):
        result = builder.node("WindowedAttention", q, k, v, mask, lengths, starts, **window)
    else:
        causal = {"is_causal": True, "causal_offset": offset + right} if right >= 0 else {}
        result = builder.node("ScaledAttention", q, k, v, mask, scale=scale, enable_gqa=True, **causal)
    if stage is None:
        return [result]
    return [result, builder.node("AttentionScores", q, k, *shaped, softcap=softcap, stage=stage, **window)]


def _is_known_to_fit(mask: Shape | None, scores: Shape) -> bool:
    if not mask or len(mask) > 4 or mask[-1] != scores[-1]:
        return False
    return all(size in (1, full) for size, full in zip(mask[::-1], scores[::-1], strict=False))
