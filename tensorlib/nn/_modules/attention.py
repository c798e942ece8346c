"""Multi-head attention."""

from __future__ import annotations

from typing import Any, cast

from tensorlib._core import dtypes
from tensorlib._core.multipliers import Products
from tensorlib._core.tensor import Tensor
from tensorlib.nn import functional as F
from tensorlib.nn import init
from tensorlib.nn._modules.linear import Linear, packed_matrices
from tensorlib.nn._modules.module import Module
from tensorlib.nn._modules.parameter import blank
from tensorlib.nn.functional._multi_head import attended, projected
from tensorlib.ops.placement import Device

__all__ = ["MultiheadAttention"]


class MultiheadAttention(Module):
    """Attention with input and output projections. `need_weights=False` spares it the score matrix."""

    _products = "float32"
    add_zero_attn, bias_k, bias_v = False, None, None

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
        if num_heads < 1 or embed_dim % num_heads:
            raise ValueError(f"MultiheadAttention: {embed_dim} features do not make {num_heads} heads")
        self._configure(embed_dim=embed_dim, num_heads=num_heads, dropout=dropout, batch_first=batch_first)
        self.head_dim, self.kdim, self.vdim = embed_dim // num_heads, kdim or embed_dim, vdim or embed_dim
        widths = {"q_proj_weight": embed_dim, "k_proj_weight": self.kdim, "v_proj_weight": self.vdim}
        shapes = {name: (embed_dim, width) for name, width in widths.items()}
        self.add_zero_attn, self._qkv_same_embed_dim = add_zero_attn, self.kdim == self.vdim == embed_dim
        if self._qkv_same_embed_dim:
            shapes = {"in_proj_weight": (3 * embed_dim, embed_dim)}
        for name in ("in_proj_weight", *widths):
            self.register_parameter(name, blank(shapes[name], device, dtype) if name in shapes else None)
        self.register_parameter("in_proj_bias", blank((3 * embed_dim,), device, dtype) if bias else None)
        for name in ("bias_k", "bias_v") if add_bias_kv else ():
            self.register_parameter(name, blank((1, 1, embed_dim), device, dtype))
        self._reset_inputs()  # before `out_proj` draws: a seed promises its weights
        self.out_proj = Linear(embed_dim, embed_dim, bias, device, dtype)
        if type(self)._reset_parameters is not MultiheadAttention._reset_parameters:
            self._reset_parameters()
        elif bias:
            init.zeros_(self.out_proj.bias)

    def _reset_inputs(self) -> None:
        for name, parameter in self.named_parameters(recurse=False):
            fill = init.xavier_uniform_ if name.endswith("weight") else init.xavier_normal_
            (init.zeros_ if name == "in_proj_bias" else fill)(parameter)

    def _reset_parameters(self) -> None:
        self._reset_inputs()
        if self.out_proj.bias is not None:
            init.zeros_(self.out_proj.bias)

    def _packed_attributes(self, products: Products) -> dict[str, Any]:
        names = "q_proj_weight", "k_proj_weight", "v_proj_weight"
        joined = self.in_proj_weight
        weights = [getattr(self, name) for name in names] if joined is None else joined.chunk(3)
        packed = packed_matrices(products, **dict(zip(names, weights, strict=True)))
        is_half = weights[0].dtype is dtypes.float16
        return packed and packed | {"in_proj_weight": None, "_products": products if is_half else "float32"}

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
        separate = self.q_proj_weight, self.k_proj_weight, self.v_proj_weight
        merged, weights = attended(
            projected((query, key, value), self.in_proj_weight, separate, self.in_proj_bias),
            self.num_heads,
            batch_first=self.batch_first,
            last_key_and_value=(self.bias_k, self.bias_v),
            add_zero_attn=self.add_zero_attn,
            key_padding_mask=key_padding_mask,
            attn_mask=attn_mask,
            is_causal=is_causal,
            need_weights=need_weights,
            average_attn_weights=average_attn_weights,
            products=cast(Products, self._products),
        )
        return self.out_proj(merged), weights
