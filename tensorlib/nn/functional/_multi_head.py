"""Multi-head attention with its projections."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from tensorlib._core import dtypes
from tensorlib._core.multipliers import Products
from tensorlib._core.tensor import Tensor, layout_in
from tensorlib.amp import autocast_input
from tensorlib.nn.functional._checks import refuse_training
from tensorlib.nn.functional._padding import pad
from tensorlib.ops.attention import scaled_dot_product_attention
from tensorlib.ops.joining import cat
from tensorlib.ops.matmul import linear

__all__ = ["multi_head_attention_forward"]


def _additive(name: str, mask: Tensor, *shapes: tuple[int, ...]) -> Tensor:
    """A float32 term for the scores. Here true means hidden."""
    if layout_in("MultiheadAttention", mask).shape not in shapes:
        raise RuntimeError(
            f"MultiheadAttention: {name} is {mask._layout}, not {' or '.join(map(str, shapes))}"
        )
    if mask.dtype is dtypes.bool_:
        return mask.float().masked_fill(mask, -math.inf)
    if not mask.dtype.is_floating_point:
        raise TypeError(f"MultiheadAttention: {name} must be bool or floating-point, not {mask.dtype}")
    return mask if mask.dtype is dtypes.float64 else mask.float()


def projected(inputs: Sequence[Tensor], joined: Any, separate: Sequence[Any], bias: Any) -> Sequence[Tensor]:
    """The queries, keys and values: by the `joined` weight, or if that is None by the `separate` ones."""
    if {len(layout_in("MultiheadAttention", each).shape) for each in inputs} not in ({2}, {3}):
        raise RuntimeError("MultiheadAttention: query, key and value must all have 2 dimensions, or all 3")
    if joined is not None and inputs[0] is inputs[1] is inputs[2]:
        return linear(autocast_input(inputs[0], joined), joined, bias).chunk(3, -1)
    weights = separate if joined is None else joined.chunk(3)
    biases = [None] * 3 if bias is None else bias.chunk(3)
    return list(map(linear, map(autocast_input, inputs, weights), weights, biases))


def attended(
    projections: Sequence[Tensor],
    heads: int,
    *,
    batch_first: bool = False,
    last_key_and_value: Sequence[Tensor | None],
    add_zero_attn: bool,
    key_padding_mask: Tensor | None,
    attn_mask: Tensor | None,
    is_causal: bool,
    need_weights: bool,
    average_attn_weights: bool,
    products: Products = "float32",
) -> tuple[Tensor, Tensor | None]:
    """The heads' results side by side, and the weights."""
    is_batched = projections[0].ndim == 3

    def split(x: Tensor) -> Tensor:
        """As [batch, heads, positions, depth]."""
        if x.ndim == 2:
            x = x.unsqueeze(0)
        elif not batch_first:
            x = x.transpose(0, 1)
        return x.unflatten(-1, (heads, x.shape[-1] // heads)).transpose(1, 2)

    def lengthened(x: Tensor, last: Tensor | None) -> Tensor:
        if last is not None:
            x = cat([x, split(last).to(x.dtype).expand(len(x), -1, -1, -1)], 2)
        return pad(x, (0, 0, 0, 1)) if add_zero_attn else x

    q, k, v = map(split, projections)
    (batch, _, queries, depth), keys = q.shape, k.shape[2]
    if is_causal and attn_mask is None:
        attn_mask = q.new_ones((queries, keys), dtype=dtypes.bool_).triu(1)
    mask = None
    if attn_mask is not None:
        mask = _additive("attn_mask", attn_mask, (queries, keys), (batch * heads, queries, keys))
        mask = mask.reshape(batch, heads, queries, keys) if mask.ndim == 3 else mask
    if key_padding_mask is not None:
        padding = _additive("key_padding_mask", key_padding_mask, (batch, keys) if is_batched else (keys,))
        mask = padding.reshape(batch, 1, 1, keys) + (0 if mask is None else mask)
    k, v = map(lengthened, (k, v), last_key_and_value)
    if mask is not None and k.shape[2] > keys:
        mask = pad(mask, (0, k.shape[2] - keys))
    merged = scaled_dot_product_attention(q, k, v, mask, products=products).transpose(1, 2).flatten(2)
    if not is_batched:
        merged = merged[0]
    elif not batch_first:
        merged = merged.transpose(0, 1)
    if not need_weights:
        return merged, None
    scores = q.matmul(k.transpose(2, 3), out_dtype=dtypes.wide_dtype(q.dtype))
    weights = (scores / math.sqrt(depth) + (0 if mask is None else mask)).softmax(-1)
    weights = (weights.mean(1) if average_attn_weights else weights).to(q.dtype)
    return merged, weights if is_batched else weights[0]


def multi_head_attention_forward(
    query: Tensor, key: Tensor, value: Tensor, embed_dim_to_check: int, num_heads: int,
    in_proj_weight: Tensor | None, in_proj_bias: Tensor | None, bias_k: Tensor | None, bias_v: Tensor | None,
    add_zero_attn: bool, dropout_p: float, out_proj_weight: Tensor, out_proj_bias: Tensor | None,
    training: bool = True, key_padding_mask: Tensor | None = None, need_weights: bool = True,
    attn_mask: Tensor | None = None, use_separate_proj_weight: bool = False,
    q_proj_weight: Tensor | None = None, k_proj_weight: Tensor | None = None,
    v_proj_weight: Tensor | None = None, *, average_attn_weights: bool = True, is_causal: bool = False,
) -> tuple[Tensor, Tensor | None]:  # fmt: skip
    """`nn.MultiheadAttention` as a function. Positions come before the batch."""
    name = "multi_head_attention_forward"
    if training and dropout_p:
        raise refuse_training(name)
    layout, width = layout_in(name, query), embed_dim_to_check
    if layout.shape[-1:] != (width,) or num_heads < 1 or width % num_heads:
        raise RuntimeError(f"{name}: {layout} is not {width} features in {num_heads} heads")
    joined = None if use_separate_proj_weight else in_proj_weight
    merged, weights = attended(
        projected((query, key, value), joined, (q_proj_weight, k_proj_weight, v_proj_weight), in_proj_bias),
        num_heads, last_key_and_value=(bias_k, bias_v), add_zero_attn=add_zero_attn,
        key_padding_mask=key_padding_mask, attn_mask=attn_mask, is_causal=is_causal,
        need_weights=need_weights, average_attn_weights=average_attn_weights,
    )  # fmt: skip
    return linear(merged, out_proj_weight, out_proj_bias), weights
