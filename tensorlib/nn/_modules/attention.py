"""Multi-head attention."""

from __future__ import annotations

import math
from typing import Any

from tensorlib._core import dtypes
from tensorlib._core.multipliers import Products
from tensorlib._core.tensor import Tensor, layout_in
from tensorlib.nn import functional as F
from tensorlib.nn import init
from tensorlib.nn._modules.linear import Linear, packed_matrices
from tensorlib.nn._modules.module import Module
from tensorlib.nn._modules.parameter import blank
from tensorlib.ops.placement import Device

__all__ = ["MultiheadAttention"]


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


class MultiheadAttention(Module):
    """Attention with input and output projections. `need_weights=False` spares it the score matrix."""

    _products: Products = "float32"

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        add_bias_kv: bool = False,
        add_zero_attn: bool = False,
        kdim: int | None = None,
        vdim: int | None = None,
        batch_first: bool = False,
        device: Device = None,
        dtype: dtypes.dtype | None = None,
    ) -> None:
        super().__init__()
        if add_bias_kv or add_zero_attn:
            raise NotImplementedError("MultiheadAttention: add_bias_kv and add_zero_attn are not supported")
        if num_heads < 1 or embed_dim % num_heads:
            raise ValueError(f"MultiheadAttention: {embed_dim} features do not make {num_heads} heads")
        self._configure(embed_dim=embed_dim, num_heads=num_heads, dropout=dropout, batch_first=batch_first)
        self.head_dim, self.kdim, self.vdim = embed_dim // num_heads, kdim or embed_dim, vdim or embed_dim
        widths = {"q_proj_weight": embed_dim, "k_proj_weight": self.kdim, "v_proj_weight": self.vdim}
        shapes = {name: (embed_dim, width) for name, width in widths.items()}
        if self.kdim == self.vdim == embed_dim:
            shapes = {"in_proj_weight": (3 * embed_dim, embed_dim)}
        for name in ("in_proj_weight", *widths):
            self.register_parameter(name, blank(shapes[name], device, dtype) if name in shapes else None)
        self.register_parameter("in_proj_bias", blank((3 * embed_dim,), device, dtype) if bias else None)
        self.out_proj = Linear(embed_dim, embed_dim, bias, device, dtype)
        self._reset_parameters()

    def _reset_parameters(self) -> None:
        for name, parameter in self.named_parameters(recurse=False):
            (init.zeros_ if name == "in_proj_bias" else init.xavier_uniform_)(parameter)
        if self.out_proj.bias is not None:
            init.zeros_(self.out_proj.bias)

    def _packed_attributes(self, products: Products) -> dict[str, Any]:
        names = "q_proj_weight", "k_proj_weight", "v_proj_weight"
        joined = self.in_proj_weight
        weights = [getattr(self, name) for name in names] if joined is None else joined.chunk(3)
        packed = packed_matrices(products, **dict(zip(names, weights, strict=True)))
        is_half = weights[0].dtype is dtypes.float16
        return packed and packed | {"in_proj_weight": None, "_products": products if is_half else "float32"}

    def _project(self, query: Tensor, key: Tensor, value: Tensor) -> list[Tensor]:
        if self.in_proj_weight is None:
            weights = self.q_proj_weight, self.k_proj_weight, self.v_proj_weight
        elif query is key is value:
            return list(F.linear(query, self.in_proj_weight, self.in_proj_bias).chunk(3, -1))
        else:
            weights = self.in_proj_weight.chunk(3)
        biases = [None] * 3 if self.in_proj_bias is None else self.in_proj_bias.chunk(3)
        return list(map(F.linear, (query, key, value), weights, biases))

    def _heads(self, x: Tensor) -> Tensor:
        """As [batch, heads, positions, depth]."""
        if x.ndim == 2:
            x = x.unsqueeze(0)
        elif not self.batch_first:
            x = x.transpose(0, 1)
        return x.unflatten(-1, (self.num_heads, self.head_dim)).transpose(1, 2)

    def forward(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        key_padding_mask: Tensor | None = None,
        need_weights: bool = True,
        attn_mask: Tensor | None = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        F.dropout(query, self.dropout, self.training)  # refuses training mode
        ranks = {len(layout_in("MultiheadAttention", each).shape) for each in (query, key, value)}
        if ranks not in ({2}, {3}):
            raise RuntimeError(
                "MultiheadAttention: query, key and value must all have 2 dimensions, or all 3"
            )
        q, k, v = map(self._heads, self._project(query, key, value))
        (batch, heads, queries, _), keys = q.shape, k.shape[2]
        if is_causal and attn_mask is None:
            attn_mask = q.new_ones((queries, keys), dtype=dtypes.bool_).triu(1)
        mask = None
        if attn_mask is not None:
            mask = _additive("attn_mask", attn_mask, (queries, keys), (batch * heads, queries, keys))
            mask = mask.reshape(batch, heads, queries, keys) if mask.ndim == 3 else mask
        if key_padding_mask is not None:
            expected = (keys,) if query.ndim == 2 else (batch, keys)
            padding = _additive("key_padding_mask", key_padding_mask, expected)
            mask = padding.reshape(batch, 1, 1, keys) + (0 if mask is None else mask)
        merged = (
            F.scaled_dot_product_attention(q, k, v, mask, products=self._products).transpose(1, 2).flatten(2)
        )
        if query.ndim == 2:
            merged = merged[0]
        elif not self.batch_first:
            merged = merged.transpose(0, 1)
        output = self.out_proj(merged)
        if not need_weights:
            return output, None
        scores = q.matmul(k.transpose(2, 3), out_dtype=dtypes.wide_dtype(q.dtype))
        weights = (scores / math.sqrt(self.head_dim) + (0 if mask is None else mask)).softmax(-1)
        weights = (weights.mean(1) if average_attn_weights else weights).to(q.dtype)
        return output, weights[0] if query.ndim == 2 else weights
