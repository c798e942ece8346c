"""Mixtures of experts: each token goes through the few feed-forward networks that its router prefers."""

from __future__ import annotations

import functools
import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, Literal

import tensorlib as tl
from onnx_frontend._building.builder import Builder
from onnx_frontend._graph.ir import Node, Value
from onnx_frontend._graph.operator import INTERNAL, expansion, op
from onnx_frontend.ops._rules import same_shape
from onnx_frontend.ops.contrib._declare import contrib
from onnx_frontend.ops.contrib.blocks import in_nibbles, unpack_bits
from onnx_frontend.ops.products import packed_for_linear
from tensorlib import Tensor

_Activation = Literal["relu", "relu2", "gelu", "silu", "identity", "swiglu", "geglu"]
_Bits = Literal[2, 4, 8]
_LAYER_INPUTS = 4  # weights, biases, scales and zero points
_FIRST_LAYER = 3

_TEXTS = {
    "relu": "relu(x)",
    "relu2": "relu(x) * relu(x)",
    "gelu": "gelu_tanh(x)",
    "geglu": "gelu_tanh(x)",
    "silu": "silu(x)",
    "identity": "x",
}
_GATED = {name: tl.Formula(f"{text} * value", "x", "value") for name, text in _TEXTS.items()}
_GATE, _VALUE = "minimum(x, limit)", "maximum(minimum(value, limit), -limit)"
_SWIGLU = tl.Formula(
    f"{_GATE} * sigmoid({_GATE} * alpha) * ({_VALUE} + beta)", "x", "value", "alpha", "beta", "limit"
)


class _Experts(tuple[Any, ...]):
    """One layer's weight for each expert."""

    @property
    def nbytes(self) -> int:
        return sum(each.nbytes for each in self)


def _four_bit_weights(packed: Tensor, scales: Tensor, zeros: Tensor | None, bits: int) -> _Experts:
    """Scales are for each row, or for each block of a row. Zero points are packed along their last size."""
    experts, rows, width = packed.shape
    if scales.shape[:2] != (experts, rows) or width % (blocks := math.prod(scales.shape[2:])):
        raise ValueError(f"scales of shape {list(scales.shape)} do not suit weights of {list(packed.shape)}")
    if zeros is not None:
        zeros = unpack_bits(zeros, bits=bits, width=scales.shape[-1]).reshape(experts, rows, blocks)
    weights = []
    for expert in range(experts):
        levels, steps = packed[expert].reshape(rows, blocks, -1), scales[expert].reshape(rows, blocks).float()
        parts = levels, steps, None if zeros is None else zeros[expert]
        weights.append(tl.pack_4bit_weight(*(parts if bits == 4 else in_nibbles(*parts, bits))))
    return _Experts(weights)


def _by_expert(weights: Any, scales: Tensor | None, zeros: Tensor | None, bits: int) -> Sequence[Any]:
    if isinstance(weights, _Experts):
        return weights
    if weights.ndim != 3:
        raise ValueError(f"its weights must be [experts, outputs, inputs], not {list(weights.shape)}")
    return tl.unbind(weights) if scales is None else _four_bit_weights(weights, scales, zeros, bits)


def _packed(layer: int, weights: Tensor, node: Node) -> Tensor | _Experts:
    scales, zeros = (node.input(_FIRST_LAYER + layer * _LAYER_INPUTS + each) for each in (2, 3))
    if any(each and each.constant is None for each in (scales, zeros)):
        return weights
    steps, offsets = (each.constant if each else None for each in (scales, zeros))
    parts = _by_expert(weights, steps, offsets, node.get("bits")[layer])
    return _Experts(parts if scales else map(packed_for_linear, parts))


class _Layer:
    def __init__(
        self,
        weights: Any,
        biases: Tensor | None,
        scales: Tensor | None,
        zeros: Tensor | None,
        bits: int,
        count: int,
    ) -> None:
        self._weights, self._biases = _by_expert(weights, scales, zeros, bits), biases
        self._doubles_input = bits == 8  # see in_nibbles
        if len(self._weights) != count or (
            biases is not None and biases.shape != (count, self._weights[0].shape[0])
        ):
            raise ValueError(f"its weights or biases do not suit a router for {count} experts")

    def __call__(self, expert: int, x: Tensor) -> Tensor:
        bias = None if self._biases is None else self._biases[expert]
        x = tl.cat([x, x], -1) if self._doubles_input else x
        return tl.nn.functional.linear(x, self._weights[expert], bias, out_dtype=tl.float32)


def _routes(router: Tensor, mixing: Tensor | None, k: int, normalizes: bool) -> tuple[list[int], Tensor]:
    """Each token's `k` experts and their shares, flattened. Of equals, the later expert is taken."""
    chosen = tl.argsort(router, dim=1, stable=True)[:, -k:]
    shares = (tl.softmax(router.float(), 1) if mixing is None else mixing.float()).gather(1, chosen)
    return chosen.flatten().tolist(), (
        shares / shares.sum(1, keepdim=True) if normalizes else shares
    ).flatten()


@op(
    "Experts",
    domain=INTERNAL,
    kernel="linear",
    shape=same_shape,
    prepack={_FIRST_LAYER + i * _LAYER_INPUTS: functools.partial(_packed, i) for i in range(3)},
)
def mix_experts(
    x: Tensor,
    router: Tensor,
    mixing: Tensor | None = None,
    up: Any = None,
    up_bias: Tensor | None = None,
    up_scales: Tensor | None = None,
    up_zeros: Tensor | None = None,
    down: Any = None,
    down_bias: Tensor | None = None,
    down_scales: Tensor | None = None,
    down_zeros: Tensor | None = None,
    third: Any = None,
    third_bias: Tensor | None = None,
    third_scales: Tensor | None = None,
    third_zeros: Tensor | None = None,
    *,
    k: int,
    normalizes: bool,
    activation: str,
    fusion: int,
    swiglu: tuple[float, ...],
    bits: tuple[int, ...],
    out_dtype: tl.dtype | None = None,
) -> Tensor:
    """The activation is multiplied by the `third` layer or, with a `fusion`, by half of the first one."""
    tokens = x.flatten(0, -2)
    if router.ndim != 2 or len(router) != len(tokens) or not 1 <= k <= (count := router.shape[1]):
        raise ValueError(f"a router of shape {list(router.shape)} cannot choose {k} for {len(tokens)} tokens")
    if mixing is not None and mixing.shape != router.shape:
        raise ValueError(f"router_weights {list(mixing.shape)} differ in shape from {list(router.shape)}")
    first = _Layer(up, up_bias, up_scales, up_zeros, bits[0], count)
    last = _Layer(down, down_bias, down_scales, down_zeros, bits[1], count)
    beside = None if third is None else _Layer(third, third_bias, third_scales, third_zeros, bits[2], count)
    experts, shares = _routes(router, mixing, k, normalizes)
    routes = defaultdict(list)
    for route, expert in enumerate(experts):
        routes[expert].append(route)
    outputs = tl.empty((len(experts), x.shape[-1]), dtype=tl.float32)
    for expert, taken in routes.items():
        places = tl.tensor(taken)
        rows = tokens.index_select(0, places // k)
        gate = first(expert, rows)
        value = beside(expert, rows) if beside else 1.0
        if fusion:
            gate, value = gate.unflatten(1, (-1, 2) if fusion == 1 else (2, -1)).unbind(
                2 if fusion == 1 else 1
            )
        hidden = _SWIGLU(gate, value, *swiglu) if activation == "swiglu" else _GATED[activation](gate, value)
        outputs.index_copy_(0, places, last(expert, hidden))
    weighted = (outputs * shares.unsqueeze(1)).reshape(len(tokens), k, x.shape[-1])
    return weighted.sum(1, dtype=out_dtype or x.dtype).reshape(x.shape)


@expansion("Mixture", domain=INTERNAL)
def _mixture(
    builder: Builder,
    *inputs: Value | None,
    bits: tuple[int, ...],
    always_normalizes: bool,
    k: int = 1,
    normalize_routing_weights: Literal[0, 1] = 0,
    use_sparse_mixer: Literal[0] = 0,
    activation_type: _Activation = "relu",
    activation_alpha: float = 1.0,
    activation_beta: float = 0.0,
    swiglu_fusion: Literal[0, 1, 2] = 0,
    swiglu_limit: float = math.inf,
    swiglu_limit_after_activation: Literal[0] = 0,
) -> Value:
    """The inputs of Experts, with the attributes that MoE and QMoE share."""
    is_gated, third = activation_type in ("swiglu", "geglu"), _FIRST_LAYER + 2 * _LAYER_INPUTS
    if is_gated and bool(swiglu_fusion) == any(inputs[third : third + 1]):
        raise ValueError(f"{activation_type} needs either a swiglu_fusion or a third layer")
    normalizes = always_normalizes or bool(normalize_routing_weights)
    swiglu = tuple(map(float, (activation_alpha, activation_beta, swiglu_limit)))
    return builder.node(
        "Experts", *inputs, bits=bits, k=int(k), normalizes=normalizes, activation=activation_type,
        fusion=swiglu_fusion * is_gated, swiglu=swiglu,
    )  # fmt: skip


@contrib("MoE")
def mixture_of_experts(
    builder: Builder,
    x: Value,
    router: Value,
    up: Value,
    up_bias: Value | None = None,
    down: Value | None = None,
    down_bias: Value | None = None,
    third: Value | None = None,
    third_bias: Value | None = None,
    **settings: Any,
) -> Value:
    if not down:
        raise ValueError("it needs the weights of a second layer")
    layers = up, up_bias, None, None, down, down_bias, None, None, third, third_bias
    return builder.node(
        "Mixture", x, router, None, *layers, bits=(0, 0, 0), always_normalizes=False, **settings
    )


@contrib(
    "QMoE",
    quantized="up down third up_zeros down_zeros third_zeros",
    unchecked="up_scales down_scales third_scales",
)
def quantized_mixture_of_experts(
    builder: Builder,
    x: Value,
    router: Value,
    up: Value,
    up_scales: Value | None = None,
    up_bias: Value | None = None,
    down: Value | None = None,
    down_scales: Value | None = None,
    down_bias: Value | None = None,
    third: Value | None = None,
    third_scales: Value | None = None,
    third_bias: Value | None = None,
    up_zeros: Value | None = None,
    down_zeros: Value | None = None,
    third_zeros: Value | None = None,
    router_weights: Value | None = None,
    *,
    expert_weight_bits: _Bits = 4,
    fc1_expert_weight_bits: _Bits | None = None,
    fc2_expert_weight_bits: _Bits | None = None,
    fc3_expert_weight_bits: _Bits | None = None,
    block_size: int = 0,
    quant_type: Literal["int"] = "int",
    weights_prepacked: Literal[-1, 0] = -1,
    accuracy_level: int = 0,
    **settings: Any,
) -> Value:
    """The shapes of the scales give the block size. accuracy_level only permits less precision."""
    if not (down and up_scales and down_scales) or bool(third) != bool(third_scales):
        raise ValueError("it needs two layers, and scales for each layer")
    always = not router_weights  # as ONNX Runtime's CPU kernel has it
    widths = fc1_expert_weight_bits, fc2_expert_weight_bits, fc3_expert_weight_bits
    layers = (
        *(up, up_bias, up_scales, up_zeros),
        *(down, down_bias, down_scales, down_zeros),
        *(third, third_bias, third_scales, third_zeros),
    )
    bits = tuple(each or expert_weight_bits for each in widths)
    return builder.node(
        "Mixture", x, router, router_weights, *layers, bits=bits, always_normalizes=always, **settings
    )
