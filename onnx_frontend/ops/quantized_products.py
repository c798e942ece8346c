"""Dynamic quantization, and products with 8-bit and 4-bit weights."""

from __future__ import annotations

import tensorlib as tl
from onnx_frontend._building.builder import Builder
from onnx_frontend._graph.ir import Node, Value
from onnx_frontend._graph.operator import INTERNAL, InferredShape, expansion, op
from onnx_frontend.ops._rules import leading_size
from onnx_frontend.ops.products import linear_shape, matmul_shape, packed_for_linear
from tensorlib import Tensor

op("DynamicQuantizeLinear", kernel="dynamic_quantize_linear", shape=lambda node: [node[0].shape, (), ()])(
    tl.dynamic_quantize_linear
)

_QUANTIZED_INPUTS = (
    "input",
    "weight",
    "bias",
    "input_zero_point",
    "residual",
    "input_scale",
    "weight_zero_point",
    "weight_scale",
)
op(
    "QuantizedLinear",
    domain=INTERNAL,
    kernel="quantized_linear",
    shape=lambda node: linear_shape(node, with_terms=False),
    dtypes=lambda node: tl.int32,
    prepack={1: packed_for_linear},
    inputs=_QUANTIZED_INPUTS,
)(tl.quantized_linear)


@expansion("MatMulInteger")
def matmul_integer(
    builder: Builder, a: Value, b: Value, a_zero_point: Value | None = None, b_zero_point: Value | None = None
) -> Value:
    is_plain = (
        b.rank == 2
        and (not a_zero_point or a_zero_point.shape in ((), (1,)))
        and (not b_zero_point or b_zero_point.rank in (0, 1))
    )
    if not is_plain:
        return builder.node("IntegerMatMul", a, b, a_zero_point, b_zero_point)
    weight = builder.node("Transpose", b, perm=(1, 0))
    return builder.node("QuantizedLinear", a, weight, None, a_zero_point, None, None, b_zero_point)


@op(
    "IntegerMatMul",
    domain=INTERNAL,
    shape=lambda node: matmul_shape(node[0], node[1]),
    dtypes=lambda node: tl.int32,
)
def integer_matmul(
    a: Tensor, b: Tensor, a_zero_point: Tensor | None = None, b_zero_point: Tensor | None = None
) -> Tensor:
    """The general form: batches of b, or a zero point for each row of a. float64 holds the sums exactly."""
    a, b = a.double(), b.double()
    if a_zero_point is not None:
        a = a - (a_zero_point.unsqueeze(-1) if a_zero_point.ndim == 1 and a.ndim > 1 else a_zero_point)
    return (a @ (b if b_zero_point is None else b - b_zero_point)).long().int()


def _four_bit_shape(node: Node) -> InferredShape:
    return (leading_size(node), node.get("in_features"))


@op(
    "FourBitWeight",
    domain=INTERNAL,
    kernel="linear",
    shape=_four_bit_shape,
    dtypes=lambda node: node[1].dtype,
)
def four_bit_weight(
    nibbles: Tensor, scales: Tensor, zero_points: Tensor | None = None, *, in_features: int
) -> Tensor:
    """A weight as `tl.pack_4bit_weight` takes it. For a Linear node it is packed, and never expanded."""
    levels = tl.stack([nibbles & 15, nibbles >> 4], -1).flatten(2)
    zeros = 8 if zero_points is None else zero_points.unsqueeze(-1)
    blocks = tl.dequantize_linear(levels, scales.unsqueeze(-1), zeros, scales.dtype)
    return blocks.flatten(1).narrow(1, 0, in_features)
