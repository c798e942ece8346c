"""Calls that the exporter cannot translate, written as calls that it can. They are traced, never run."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as functional
from torch import Tensor

_KEY_PADDING = 1  # the `mask_type` of a mask of shape (batch, keys)


def _attention(
    query: Tensor, key: Tensor, value: Tensor, attn_mask: Tensor | None = None, *rest: Any, **options: Any
) -> Tensor:
    """ONNX's takes four dimensions alone, and pads a mask that PyTorch would broadcast over the keys."""
    added = (None,) * (4 - query.ndim)
    query, key, value = (each[(None,) * (4 - each.ndim)] for each in (query, key, value))
    if attn_mask is not None and isinstance(keys := attn_mask.shape[-1], int) and keys == 1:
        attn_mask = attn_mask.expand(*attn_mask.shape[:-1], key.shape[-2])
    result = functional.scaled_dot_product_attention(query, key, value, attn_mask, *rest, **options)
    return result[(0,) * len(added)]


def _multi_head_attention(
    query: Tensor, key: Tensor, value: Tensor, width: int, heads: int, in_weight: Tensor, in_bias: Tensor,
    out_weight: Tensor, out_bias: Tensor, mask: Tensor | None = None, need_weights: bool = True,
    average_attn_weights: bool = True, mask_type: int | None = None,
) -> tuple[Tensor, Tensor | None]:  # fmt: skip
    """The fast path of `nn.MultiheadAttention`, in which every nonzero element of a mask hides its key."""
    q, k, v = (
        functional.linear(x, weight, bias).unflatten(-1, (heads, -1)).transpose(1, 2)
        for x, weight, bias in zip((query, key, value), in_weight.chunk(3), in_bias.chunk(3), strict=True)
    )
    seen = None if mask is None else ~(mask[:, None, None] if mask_type == _KEY_PADDING else mask).bool()
    weights = None
    if need_weights:
        scores = (q * (width // heads) ** -0.5) @ k.transpose(2, 3)
        weights = (scores if seen is None else scores.where(seen, -torch.inf)).softmax(-1)
        mixed, weights = weights @ v, weights.mean(1) if average_attn_weights else weights
    else:
        mixed = _attention(q, k, v, seen)
    return functional.linear(mixed.transpose(1, 2).flatten(2), out_weight, out_bias), weights


def _encoder_layer(
    x: Tensor, width: int, heads: int, in_weight: Tensor, in_bias: Tensor, out_weight: Tensor,
    out_bias: Tensor, use_gelu: bool, norm_first: bool, eps: float, scale_1: Tensor, shift_1: Tensor,
    scale_2: Tensor, shift_2: Tensor, up_weight: Tensor, up_bias: Tensor, down_weight: Tensor,
    down_bias: Tensor, mask: Tensor | None = None, mask_type: int | None = None,
) -> Tensor:  # fmt: skip
    """The fast path of `nn.TransformerEncoderLayer`."""

    def attend(x: Tensor) -> Tensor:
        weights = in_weight, in_bias, out_weight, out_bias
        return _multi_head_attention(x, x, x, width, heads, *weights, mask, False, False, mask_type)[0]

    def feed_forward(x: Tensor) -> Tensor:
        x = functional.linear(x, up_weight, up_bias)
        return functional.linear(functional.gelu(x) if use_gelu else x.relu(), down_weight, down_bias)

    for block, scale, shift in (attend, scale_1, shift_1), (feed_forward, scale_2, shift_2):
        if norm_first:
            x = x + block(functional.layer_norm(x, [width], scale, shift, eps))
        else:
            x = functional.layer_norm(x + block(x), [width], scale, shift, eps)
    return x


COMPOSITES: dict[Any, Callable[..., Any]] = {
    functional.scaled_dot_product_attention: _attention,
    torch._C._autograd._get_data_attr: torch.detach,  # `tensor.data`
    torch._native_multi_head_attention: _multi_head_attention,
    torch._transformer_encoder_layer_fwd: _encoder_layer,
}
