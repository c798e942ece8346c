"""Attention that never stores its score matrix, and rotary position embedding."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from tensorlib._core import dispatch
from tensorlib._core.arrays import Array, through_numpy
from tensorlib._core.copying import cast, dense
from tensorlib._core.dtypes import COMPUTED_IN_FLOAT32, bool_, dtype, float64
from tensorlib._core.launching import Plan, launch
from tensorlib._core.layout import Layout, Shape, broadcast_shape, broadcast_strides, dense_layout, plan_cache
from tensorlib._core.loops import fill_loop, merge_axes
from tensorlib._core.multipliers import Products, reason_for_float32
from tensorlib._core.rows import kernel_dtype, kernel_operand
from tensorlib._core.runtime import ffi
from tensorlib._core.tensor import Tensor, allocate, layout_in
from tensorlib.ops.views import expand, reshape

__all__ = ["rotary_embedding"]

dispatch.register("scaled_dot_product_attention", "rotary_embedding")

_NAME = "scaled_dot_product_attention"


def _has_dense_rows(layout: Layout) -> bool:
    is_readable = layout.dtype is bool_ or layout.dtype is kernel_dtype(layout.dtype)
    return is_readable and (not layout.shape or layout.shape[-1] <= 1 or layout.strides[-1] == 1)


def _with_dense_rows(tensor: Tensor) -> Tensor:
    if _has_dense_rows(tensor._layout):
        return tensor
    return dense(tensor) if tensor.dtype is bool_ else kernel_operand(tensor)


def _rows_last(layout: Layout, rank: int) -> Shape | None:
    """The operand's memory order for a result, so that heads split from one row join again for free."""
    order = layout.memory_order()
    return order if len(order) == rank and order[-1] == rank - 1 else None


class _Masking(NamedTuple):
    row_value: float
    fills: bool
    hides_nan: bool


class _Plan(NamedTuple):
    kernel: Plan | None  # None if the operands are not ready for the kernel
    result: Layout
    key_heads: int
    scale: float


def _head_count(layout: Layout) -> int:
    return layout.shape[-3] if len(layout.shape) > 2 else 1


def _repays_int16(rows: int, keys: int, depths: int) -> bool:
    """Keys and values are scaled once for the `rows` that share them, and each score whatever its depth."""
    return rows >= 512 and keys >= 256 and depths >= 128


@plan_cache
def _plan(
    q: Layout,
    k: Layout,
    v: Layout,
    mask: Layout | None,
    causal_offset: int | None,
    scale: float | None,
    enable_gqa: bool,
    masking: tuple[float, bool, bool],
    out_dtype: dtype | None,
    products: Products,
) -> _Plan:
    may_use_int16 = not reason_for_float32(_NAME, products)
    operands = f"query {q}, key {k}, value {v}" + (f" and mask {mask}" if mask else "")
    if (
        min(len(each.shape) for each in (q, k, v)) < 2
        or q.shape[-1] != k.shape[-1]
        or k.shape[-2] != v.shape[-2]
    ):
        raise RuntimeError(f"{_NAME}: the shapes of {operands} do not agree")
    element, kinds = out_dtype or q.dtype, {q.dtype, k.dtype, v.dtype}
    same = kinds == {element} and element.is_floating_point
    if not (same or (out_dtype and {element, *kinds} <= {*COMPUTED_IN_FLOAT32})) or (
        mask and mask.dtype is not bool_ and not mask.dtype.is_floating_point
    ):
        raise RuntimeError(f"{_NAME}: the dtypes of {operands} do not agree")
    heads, keys = _head_count(q), k.shape[-2]

    def leading(layout: Layout) -> Shape:
        is_grouped = enable_gqa and _head_count(layout) > 1 and heads % _head_count(layout) == 0
        return (*layout.shape[:-3], heads, 1, 1) if is_grouped else (*layout.shape[:-2], 1, 1)

    scores = broadcast_shape(
        _NAME, [(*q.shape[:-1], keys), leading(k), leading(v), mask.shape if mask else ()]
    )
    if scores[-1] != keys:
        raise RuntimeError(f"{_NAME}: the shapes of {operands} do not agree")
    shape, key_heads = (*scores[:-1], v.shape[-1]), math.lcm(_head_count(k), _head_count(v))
    result = dense_layout(element, shape, _rows_last(q, len(shape)))
    scale = 1 / math.sqrt(q.shape[-1] or 1) if scale is None else scale
    is_ready = all(_has_dense_rows(each) for each in (q, k, v, mask or q)) and element is kernel_dtype(
        element
    )
    is_ready &= {_head_count(k), _head_count(v)} <= {1, key_heads} and (
        not mask or mask.shape[-1:] == (keys,)
    )
    if not is_ready or len(shape) > 4:
        return _Plan(None, result, key_heads, scale)

    native = ffi.new("tl_attention_plan *")
    native.batches, native.heads, native.queries, native.keys = (1, 1, *scores)[-4:]
    native.key_heads, native.depth, native.value_depth = key_heads, q.shape[-1], v.shape[-1]
    fields = native.out, native.query, native.key, native.value, native.mask
    for field, layout in zip(fields, (result, q, k, v, mask or q), strict=True):
        field.dtype = layout.dtype._code
        field.batch_stride, field.head_stride, field.row_stride, _ = broadcast_strides(
            layout.shape, layout.byte_strides, 4
        )
    native.scale, native.masked_row_value, native.mask_fills, native.hides_nan = scale, *masking
    rows = native.queries * native.heads // max(key_heads, 1)
    native.uses_shorts = may_use_int16 and (
        products == "int16" or _repays_int16(rows, keys, q.shape[-1] + v.shape[-1])
    )
    native.causal = causal_offset is not None
    native.causal_offset = max(-scores[-2], min(causal_offset or 0, keys))
    return _Plan(Plan("attention", native, result), result, key_heads, scale)


def _attend_arrays(
    q: Array,
    k: Array,
    v: Array,
    mask: Array | None,
    causal_offset: int | None,
    scale: float,
    masking: _Masking,
) -> Array:
    """The cold path, for float64."""
    k, v = (np.repeat(x, q.shape[1] // x.shape[1], 1) for x in (k, v))
    scores = q @ k.swapaxes(-1, -2) * scale
    if mask is not None:
        scores = np.where(mask <= -1e30, 0, scores) if masking.fills else scores
        scores = np.where(mask, scores, -np.inf) if mask.dtype == bool else scores + mask
    if causal_offset is not None:
        scores = np.where(np.tri(q.shape[-2], k.shape[-2], causal_offset, bool), scores, -np.inf)
    top = scores.max(-1, keepdims=True, initial=-np.inf)
    weights = np.exp(scores - top)
    is_blind = ~np.isfinite(top) if masking.hides_nan else top == -np.inf
    return np.where(is_blind, masking.row_value, weights / weights.sum(-1, keepdims=True) @ v)


def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
    *,
    causal_offset: int = 0,
    masked_row_value: float = 0.0,
    mask_fills: bool = False,
    hide_nan: bool = False,
    out_dtype: dtype | None = None,
    products: Products = "float32",
) -> Tensor:
    """`softmax(query @ key.mT * scale + attn_mask) @ value` in float32, rounded once, in linear memory.

    A bool mask keeps the keys where it is true. With `is_causal`, query i sees the keys up to
    `i + causal_offset`. A query that sees no key gives `masked_row_value`. With `out_dtype`, the operands may
    mix half and float32. `products="auto"` puts long sequences on the 16-bit integer multipliers where those
    are the faster, and `"int16"` any sequence on any CPU. The error is then like that of half operands.

    With `mask_fills`, a mask's entries of at most -1e30 replace their scores, as `masked_fill` would. With
    `hide_nan`, a query whose weights are NaN gives `masked_row_value` too.
    """
    if dropout_p:
        raise RuntimeError(f"{_NAME}: tensorlib is for inference, so dropout_p must be 0")
    offset = causal_offset if is_causal else None
    plan = _plan(
        layout_in(_NAME, query),
        layout_in(_NAME, key),
        layout_in(_NAME, value),
        None if attn_mask is None else layout_in(_NAME, attn_mask),
        offset,
        scale,
        enable_gqa,
        (masked_row_value, mask_fills, hide_nan),
        out_dtype,
        products,
    )
    if plan.kernel is None:
        masking = _Masking(masked_row_value, mask_fills, hide_nan)
        return _attend_with_copies(plan, query, key, value, attn_mask, offset, masking, products)
    return launch(plan.kernel, query, key, value, attn_mask)


def _attend_with_copies(
    plan: _Plan,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    offset: int | None,
    masking: _Masking,
    products: Products,
) -> Tensor:
    shape, element = plan.result.shape, plan.result.dtype
    if not plan.result.numel:
        return allocate(plan.result)
    *batch, heads, queries, _ = (1, 1, *shape)[-max(4, len(shape)) :]

    def as_4d(tensor: Tensor, head_count: int, rows: int, columns: int) -> Tensor:
        own = (1, 1, 1, *tensor.shape)[-max(3, tensor.ndim) :]
        repeated = reshape(tensor, *own[:-2], 1, *own[-2:])
        repeated = expand(repeated, *batch, own[-3], head_count // own[-3], rows, columns)
        return reshape(repeated, math.prod(batch), head_count, rows, columns)

    q = as_4d(query, heads, queries, query.shape[-1])
    k, v = (as_4d(each, plan.key_heads, *each.shape[-2:]) for each in (key, value))
    if mask is not None:
        mask_heads, mask_rows = (1, 1, 1, *mask.shape)[-3:-1]
        mask = as_4d(mask, mask_heads, mask_rows, key.shape[-2])
    if element is float64:
        result = through_numpy(_attend_arrays, q, k, v, mask, offset, plan.scale, masking)
    else:
        result = scaled_dot_product_attention(
            _with_dense_rows(q),
            _with_dense_rows(k),
            _with_dense_rows(v),
            None if mask is None else _with_dense_rows(mask),
            is_causal=offset is not None,
            scale=plan.scale,
            enable_gqa=True,
            causal_offset=offset or 0,
            masked_row_value=masking.row_value,
            mask_fills=masking.fills,
            hide_nan=masking.hides_nan,
            out_dtype=kernel_dtype(element),
            products=products,
        )
    return reshape(cast(result, element), shape)


@plan_cache
def _rotary_plan(x: Layout, cos: Layout, sin: Layout, interleaved: bool, element: dtype) -> Plan | None:
    operands = x, cos, sin
    if (
        not all(each.shape for each in operands)
        or cos.shape[-1] != sin.shape[-1]
        or cos.shape[-1] % 2
        or cos.shape[-1] > x.shape[-1]
    ):
        raise RuntimeError(
            f"rotary_embedding: cos {cos} and sin {sin} need an even row length within that of {x}"
        )
    if not {element, x.dtype, cos.dtype, sin.dtype} <= {*COMPUTED_IN_FLOAT32}:
        raise RuntimeError(f"rotary_embedding: expected half or float32 operands, got {x}, {cos} and {sin}")
    rows = broadcast_shape("rotary_embedding", [each.shape[:-1] for each in operands])
    result = dense_layout(kernel_dtype(element), (*rows, x.shape[-1]), _rows_last(x, len(rows) + 1))
    if not all(map(_has_dense_rows, operands)):
        return None
    layouts = result, *operands
    strides = list(
        zip(
            *(broadcast_strides(each.shape[:-1], each.byte_strides[:-1], len(rows)) for each in layouts),
            strict=True,
        )
    )
    axes = merge_axes([(rows[dim], strides[dim]) for dim in result.memory_order() if dim < len(rows)])
    native = ffi.new("tl_rotary_plan *")
    native.length, native.rotated, native.interleaved = x.shape[-1], cos.shape[-1], bool(interleaved)
    return Plan("rotary", native, result, fill_loop(native.loop, axes, [each.dtype for each in layouts]))


def rotary_embedding(
    input: Tensor, cos: Tensor, sin: Tensor, *, interleaved: bool = False, out_dtype: dtype | None = None
) -> Tensor:
    """`input * cos + rotate_half(input) * sin`, in float32 and rounded once.

    Only the first `cos.shape[-1]` features of a row rotate. They pair by halves, or as neighbours if
    `interleaved`. `cos` and `sin` hold a value for each feature, and broadcast over the other dimensions.
    """
    name = "rotary_embedding"
    layout = layout_in(name, input)
    element = out_dtype or layout.dtype
    plan = _rotary_plan(layout, layout_in(name, cos), layout_in(name, sin), interleaved, element)
    if plan is None:
        return rotary_embedding(
            *map(_with_dense_rows, (input, cos, sin)), interleaved=interleaved, out_dtype=element
        )
    return cast(launch(plan, input, cos, sin), element)
