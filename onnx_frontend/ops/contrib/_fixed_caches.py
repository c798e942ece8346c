"""Caches with more rows than tokens: padded or sliding, and perhaps quantized."""

from __future__ import annotations

import functools

import tensorlib as tl
from onnx_frontend._graph.ir import Node
from onnx_frontend._graph.operator import INTERNAL, InferredShape, op
from onnx_frontend.ops._caches import appended_in_place, claim_room
from onnx_frontend.ops._rules import sizes_of
from onnx_frontend.ops._windows import Sizes
from onnx_frontend.ops.contrib.blocks import unpack_bits
from tensorlib import Tensor


def _as_spans(starts: list[int], ends: list[int]) -> tuple[Tensor, Tensor]:
    return tl.tensor(starts, dtype=tl.int64), tl.tensor(ends, dtype=tl.int64)


@op(
    "CacheSpans",
    domain=INTERNAL,
    shape=lambda node: [(node.get("batch"),)] * 2,
    dtypes=lambda node: (tl.int64, tl.int64),
)
def cache_spans(
    last_places: Tensor,
    total: Tensor,
    counts: Tensor | None = None,
    *,
    batch: int,
    length: int,
    new_keys: int,
) -> tuple[Tensor, Tensor]:
    """For each sample, its first query's position and its number of keys. Padding is on the right."""
    if new_keys not in (0, length):
        raise ValueError(f"{length} queries need as many new keys or none, not {new_keys}")
    ends, limit = [place + 1 for place in last_places.flatten().tolist()], int(total.item())
    if counts is None:
        starts = [0 if length == limit else end - length for end in ends]
    else:
        valid = counts.flatten().tolist()
        if len(valid) != len(ends) or not all(0 <= each <= length for each in valid):
            raise ValueError(f"query_seqlens {valid} does not suit {batch} samples of {length} new tokens")
        starts = [end - count for end, count in zip(ends, valid, strict=True)]
    if len(ends) != batch or min(starts + ends, default=0) < 0 or max(ends, default=0) > limit:
        raise ValueError(
            f"seqlens_k {[end - 1 for end in ends]} does not suit {batch} samples of {length} new tokens and "
            f"a total_sequence_length of {limit}"
        )
    return _as_spans(starts, ends)


@functools.lru_cache(maxsize=16)  # all layers of a step ask the same
def _present_shape(past: Sizes, new: Sizes, places: Sizes, size: int) -> tuple[Sizes, bool]:
    """Also whether the present is the whole past followed by what is new."""
    (*leading, length, depth), rows = new, past[-2]
    if (*past[:-2], past[-1]) != (*leading, depth) or not (
        min(places, default=0) >= 0 and max(places, default=0) <= min(rows, size - length)
    ):
        raise ValueError(f"a cache of shape {list(past)} cannot take {list(new)} at {list(places)}")
    return (*leading, size, depth), size == rows + length and all(place == rows for place in places)


def _written(past: Tensor, new: Tensor, places: list[int], size: int) -> Tensor:
    """`size` rows, with `new` at one place for all samples or one for each. A copy is zero after those."""
    shape, is_joined = _present_shape(past.shape, new.shape, tuple(places), size)
    if not (length := new.shape[-2]):
        return past
    if is_joined:
        present = appended_in_place((past, new), -2)
        return tl.cat([past, new], -2) if present is None else present
    room = claim_room(past, shape)
    present = new.new_zeros(shape) if room is None else room
    whole = present, past, new
    samples = (
        [(*whole, places[0])] if len(set(places)) == 1 else zip(*map(tl.unbind, whole), places, strict=True)
    )
    for target, old, added, place in samples:
        if room is None:
            target.narrow(-2, 0, place).copy_(old.narrow(-2, 0, place))
        target.narrow(-2, place, length).copy_(added)
    return present


def _cache_shape(node: Node) -> InferredShape:
    *leading, _, depth = sizes_of(node[0])
    return *leading, None, depth


@op("UpdateCache", domain=INTERNAL, kernel="copy", shape=_cache_shape)
def update_cache(new: Tensor, starts: Tensor, total: Tensor, past: Tensor | None = None) -> Tensor:
    """A cache that has room keeps its size."""
    past = new.narrow(2, 0, 0) if past is None else past
    size, rows = total.item(), past.shape[2]
    if size > rows and size > (available := rows + new.shape[2]):
        raise ValueError(f"total_sequence_length is {size}, but there are {available} tokens")
    return _written(past, new, starts.tolist(), max(size, rows))


@op("FillCache", domain=INTERNAL, kernel="copy", shape=lambda node: [node[1].shape, _cache_shape(node)])
def fill_cache(new: Tensor, past: Tensor, used: Tensor) -> tuple[Tensor, Tensor]:
    """A cache that never grows, and the part of it that is then in use."""
    place = int(used.item())
    present = _written(past, new, [place], past.shape[-2])
    return present, present.narrow(-2, 0, place + new.shape[-2])


@op("FollowBeams", domain=INTERNAL, kernel="__getitem__", shape=lambda node: node[0].shape)
def follow_beams(cache: Tensor, beams: Tensor, *, new_keys: int) -> Tensor:
    """`beams` is [samples, beams, rows], and says which beam of its sample holds each past row."""
    batch, rows = len(cache), cache.shape[2] - new_keys
    if beams.ndim != 3 or beams.shape[0] * beams.shape[1] != batch or beams.shape[2] < rows:
        raise ValueError(
            f"cache_indirection {list(beams.shape)} does not suit {batch} beams of {rows} tokens"
        )
    width, own = beams.shape[1], tl.arange(batch).unsqueeze(1)
    chosen = beams.flatten(0, 1)[:, :rows]
    if ((chosen < 0) | (chosen >= width)).any():
        raise ValueError(f"cache_indirection names a beam outside the {width} that there are")
    sources = tl.cat([own // width * width + chosen, own.expand(batch, new_keys)], 1)
    return cache[sources, :, tl.arange(rows + new_keys)].transpose(1, 2)


def _resident(tokens: int, capacity: int, window: int) -> int:
    """How many of the latest tokens a sliding cache holds. When full, it drops all that it can spare."""
    spare = capacity - window + 1
    return tokens if tokens <= capacity else tokens + (capacity - tokens) // spare * spare


@op(
    "ResidentSpans",
    domain=INTERNAL,
    shape=lambda node: [node[0].shape] * 2,
    dtypes=lambda node: (tl.int64, tl.int64),
)
def resident_spans(starts: Tensor, ends: Tensor, *, capacity: int, window: int) -> tuple[Tensor, Tensor]:
    """Spans as rows of a sliding cache that has not yet dropped anything in this step."""
    if capacity < window:
        raise ValueError(f"a cache of {capacity} rows cannot hold a local_window_size of {window}")
    spans = zip(starts.tolist(), ends.tolist(), strict=True)
    shifted = [(row := _resident(start, capacity, window), row + end - start) for start, end in spans]
    return _as_spans([start for start, _ in shifted], [end for _, end in shifted])


@op("StageCache", domain=INTERNAL, kernel="copy", shape=_cache_shape)
def stage_cache(new: Tensor, starts: Tensor, past: Tensor) -> Tensor:
    """A sliding cache with all of a step's tokens, for which it may have to grow."""
    places = starts.tolist()
    return _written(past, new, places, max(past.shape[2], max(places, default=0) + new.shape[2]))


@op("SlideCache", domain=INTERNAL, kernel="copy", shape=lambda node: node[1].shape)
def slide_cache(staged: Tensor, past: Tensor, ends: Tensor, *, window: int) -> Tensor:
    """Brings a staged cache back to its size."""
    if staged.shape == past.shape:
        return staged
    present = claim_room(past, past.shape)
    present = staged.new_zeros(past.shape) if present is None else present
    for sample, end in enumerate(ends.tolist()):
        kept = _resident(end, past.shape[2], window)
        present[sample, :, :kept] = staged[sample, :, end - kept : end]
    return present


@op("ResidentColumns", domain=INTERNAL, kernel="take_along_dim", shape=lambda node: (None,) * 4)
def resident_columns(bias: Tensor, ends: Tensor, resident_ends: Tensor, *, rows: int) -> Tensor:
    """A bias has a column for each token so far. These are the ones for a staged cache's rows."""
    if bias.ndim != 4 or bias.shape[3] < max(ends.tolist(), default=1):
        raise ValueError(
            f"an attention_bias of shape {list(bias.shape)} does not cover {ends.tolist()} tokens"
        )
    columns = (ends - resident_ends).reshape(-1, 1, 1, 1) + tl.arange(rows)
    return tl.take_along_dim(bias, columns.clamp(max=bias.shape[3] - 1), 3)


def _by_channel(scale: Tensor, heads: int, depth: int) -> Tensor:
    if scale.numel() not in (1, heads * depth):
        raise ValueError(
            f"a scale of shape {list(scale.shape)} does not suit {heads} heads of {depth} features"
        )
    return scale.reshape(()) if scale.numel() == 1 else scale.reshape(heads, 1, depth)


@op(
    "CacheLevels",
    domain=INTERNAL,
    shape=lambda node: (*sizes_of(node[0])[:3], sizes_of(node[0])[3] * node.get("bits") // 8),
    dtypes=lambda node: tl.int8 if node.get("bits") == 8 else tl.uint8,
)
def cache_levels(x: Tensor, scale: Tensor, *, bits: int) -> Tensor:
    """4-bit levels are stored with 8 added, the first of two in the low nibble."""
    levels = tl.quantize_linear(x, _by_channel(scale, x.shape[1], x.shape[3]), 0, tl.int8)
    if bits == 8:
        return levels
    low, high = (levels.clamp(-8, 7) + 8).to(tl.uint8).unflatten(3, (x.shape[3] // 2, 2)).unbind(4)
    return low | (high << 4)


@op(
    "CacheValues",
    domain=INTERNAL,
    kernel="dequantize_linear",
    shape=lambda node: (*sizes_of(node[0])[:3], sizes_of(node[0])[3] * 8 // node.get("bits")),
    dtypes=lambda node: node.get("dtype"),
)
def cache_values(cache: Tensor, scale: Tensor, *, bits: int, dtype: tl.dtype) -> Tensor:
    levels = unpack_bits(cache, bits=bits, width=cache.shape[3] * 8 // bits)
    scale = _by_channel(scale.float(), levels.shape[1], levels.shape[3])
    return tl.dequantize_linear(levels, scale, 8 if bits == 4 else 0, dtype)
