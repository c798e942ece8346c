"""Moves what follows a product into its epilogue: scale, bias, residual and activation."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import tensorlib as tl
from onnx_frontend._graph.dims import static
from onnx_frontend._graph.ir import MIXABLE, Node, Value, constant_value
from onnx_frontend._graph.usage import before_widening, made_directly_by
from onnx_frontend.ops.unary import clip_bounds
from onnx_frontend.passes.fusions._rewriter import NearMissError, Pattern, Rewriter, either_order, new_node

_CONVOLUTIONS = ("Conv", "ConvTranspose")
_PRODUCTS = ("Linear", "QuantizedLinear", *_CONVOLUTIONS)
_ACTIVATIONS = {
    "Relu": "relu",
    "Sigmoid": "sigmoid",
    "Tanh": "tanh",
    "Silu": "silu",
    "HardSwish": "hardswish",
    "Mish": "mish",
}


def _scale_name(product: Node) -> str:
    return "weight_scale" if product.kind == "QuantizedLinear" else "scale"


def _extended(
    product: Node, result: Value, attributes: dict[str, Any] | None = None, /, **inputs: Value
) -> list[Node]:
    ordered = map((product.named_inputs() | inputs).get, product.operator.input_names)
    return [new_node(product.kind, result, *ordered, **product.attributes | (attributes or {}))]


def _open_product(rewriter: Rewriter, value: Value) -> Node | None:
    """The product that gives this value to one user alone, if it has no activation yet."""
    node = value.producer
    if node is None or node.kind not in _PRODUCTS or node.get("activation") or value.dtype not in MIXABLE:
        return None
    return node if len(rewriter.users[value]) == 1 else None


def _channel_count(product: Node) -> int | None:
    shape = product[1].shape
    count = shape and (shape[1] * product.get("groups") if product.kind == "ConvTranspose" else shape[0])
    return count if isinstance(count, int) else None


def _per_channel(product: Node, value: Value) -> tl.Tensor | None:
    """A constant as one float32 for each of the product's channels, if that is how it broadcasts."""
    count, tensor = _channel_count(product), value.constant
    if tensor is None or count is None or tensor.ndim > (product.output.rank or 1):
        return None
    trailing = (1,) * len(product.get("stride")) if product.kind in _CONVOLUTIONS else ()
    is_vector = tensor.numel() == count and tensor.shape[-1 - len(trailing) :] == (count, *trailing)
    return tensor.reshape(-1).float().expand(count) if is_vector or tensor.numel() == 1 else None


def _in_float32(exact: tl.Tensor, may_round: bool) -> tl.Tensor:
    """A constant that stands for two steps of the graph, given in float64."""
    rounded = exact.float()
    allowed = exact.abs() * (2.0**-23 if may_round else 0)
    if not ((rounded.double() - exact).abs() <= allowed).all():
        raise NearMissError("not fused into the product: its constants would be rounded, or are not finite")
    return rounded.contiguous()


def _with_affine(
    product: Node, result: Value, factor: tl.Tensor | None, shift: tl.Tensor | None, may_round: bool
) -> Iterator[list[Node]]:
    """The weights stay as they are: scale and bias are float32 vectors.

    Unless `may_round`, a result that the graph's own steps give exactly has to stay exact.
    """
    inputs, changes = product.named_inputs(), {}
    scale, bias = inputs.get(_scale_name(product)), inputs.get("bias")
    count = _channel_count(product)
    if any(
        each and (each.constant is None or each.shape not in ((), (1,), (count,))) for each in (scale, bias)
    ):
        return
    if factor is not None:
        if "residual" in inputs:
            return
        combined = factor.double() * scale.constant.double() if scale else factor.double()
        changes[_scale_name(product)] = _in_float32(combined, may_round)
    if shift is not None and not may_round and (bias or "residual" in inputs):
        raise NearMissError("not fused into the product: its terms would be added in another order")
    if bias:
        scaled = bias.constant.double() if factor is None else bias.constant.double() * factor.double()
        changes["bias"] = _in_float32(scaled if shift is None else scaled + shift.double(), may_round)
    elif shift is not None:
        changes["bias"] = shift.contiguous()
    yield _extended(product, result, **{name: constant_value(each) for name, each in changes.items()})


def linear_layer(rewriter: Rewriter, node: Node) -> Iterator[list[Node]]:
    weight = before_widening(node[1])
    if weight.constant is not None and weight.rank == 2 and node.output.dtype in MIXABLE:
        yield [new_node("Linear", node.output, node[0], constant_value(weight.constant.T, weight.name))]


def flattened_rows(rewriter: Rewriter, node: Node) -> Iterator[list[Node]]:
    """Gemm takes only a matrix, so it comes between two Reshapes, which hide it from what follows."""
    product = made_directly_by(node[0], "Linear")
    flattening = product and made_directly_by(product[0], "Reshape", "Flatten")
    if not product or not flattening or any(each.rank not in (0, 1) for each in product.operands[2:]):
        return
    shape, weight = node.output.shape, static(product[1].shape)
    if not weight or 0 in weight or not shape or shape[-1] != weight[0] or shape != node.get("shape"):
        return
    x, flat, rows = flattening[0], product[0].shape, (*shape[:-1], weight[1])
    if not flat or flat[-1] != weight[1]:  # rows of another length would be cut anew, and not refused
        return
    if x.shape == rows and flat[:-1] == (math.prod(rows[:-1]),):
        yield _extended(product, node.output, input=x)
    else:
        x = Value(x.name, x.dtype, rows)
        reshape = new_node("Reshape", x, product[0], shape=rows, allowzero=1)
        yield [reshape, *_extended(product, node.output, input=x)]


def _may_have_shape_of(value: Value, other: Value) -> bool:
    if value.shape is None or other.shape is None:
        return True
    if value.rank != other.rank:
        return False
    pairs = list(zip(value.shape, other.shape, strict=True))
    if pairs and pairs[0][0] == 1 and other.constant is None:  # a batch that is not known is likely 1 too
        del pairs[0]
    return all((size == 1) == (other_size == 1) for size, other_size in pairs)


def addition(rewriter: Rewriter, node: Node) -> Iterator[list[Node]]:
    for value, term in either_order(node):
        if not (product := _open_product(rewriter, value)):
            continue
        if (shift := _per_channel(product, term)) is not None:
            yield from _with_affine(
                product, node.output, None, shift, node.output not in rewriter.shown_exactly
            )
        elif (
            product.kind != "ConvTranspose"
            and "residual" not in product.named_inputs()
            and _may_have_shape_of(value, term)
        ):
            yield _extended(product, node.output, residual=term)
    yield from _transposed_residual(rewriter, node)


def _transposed_residual(rewriter: Rewriter, node: Node) -> Iterator[list[Node]]:
    """A linear layer over an image's channels. A sum that a norm reads stays apart, and so in float32."""
    if any(user and user.operator.reduces for user in rewriter.users[node.output]):
        return
    for value, term in either_order(node):
        view = made_directly_by(value, "Transpose")
        product = view and _open_product(rewriter, view[0])
        if not view or not product or product.kind != "Linear" or "residual" in product.named_inputs():
            continue
        if (
            (perm := view.get("perm"))
            and term.shape
            and term.shape == value.shape
            and len(rewriter.users[value]) == 1
        ):
            moved, total = view[0].like(term.dtype), view[0].like(node.output.dtype)
            yield [
                new_node("Transpose", moved, term, perm=tuple(map(perm.index, range(len(perm))))),
                *_extended(product, total, residual=moved),
                new_node("Transpose", node.output, total, perm=perm),
            ]


def _dequantizing_scales(product: Node, factor: Value) -> dict[str, Value] | None:
    """A run-time scale for the input, alone or times constant scales for the weight."""
    taken = product.named_inputs().keys() & {"bias", "residual", "input_scale", "weight_scale"}
    if product.kind != "QuantizedLinear" or taken:
        return None
    both = factor.producer
    for dynamic, fixed in either_order(both) if both and both.kind == "Mul" else ():
        if dynamic.shape in ((), (1,)) and (vector := _per_channel(product, fixed)) is not None:
            return {"input_scale": dynamic, "weight_scale": constant_value(vector.contiguous())}
    return {"input_scale": factor} if factor.shape in ((), (1,)) else None


def scaling(rewriter: Rewriter, node: Node) -> Iterator[list[Node]]:
    for value, factor in either_order(node):
        if not (product := _open_product(rewriter, value)):
            continue
        if (vector := _per_channel(product, factor)) is not None:
            may_round = node.output not in rewriter.shown_exactly
            vector = vector if node.kind == "Mul" else _in_float32(1 / vector.double(), may_round)
            yield from _with_affine(product, node.output, vector, None, may_round)
        elif node.kind == "Mul" and (scales := _dequantizing_scales(product, factor)):
            yield _extended(product, node.output, **scales)
            if factor.shape in ((), (1,)):  # the product of the scales has other users
                yield _extended(product, node.output, input_scale=factor)


def batch_norm(rewriter: Rewriter, node: Node) -> Iterator[list[Node]]:
    product = _open_product(rewriter, node[0])
    is_by_channel = product and (product.kind in _CONVOLUTIONS or node[0].rank == 2)
    if (
        product
        and is_by_channel
        and all(node[i].constant is not None and node[i].shape == (_channel_count(product),) for i in (1, 2))
    ):
        yield from _with_affine(product, node.output, node[1].constant, node[2].constant, may_round=True)


def dequantizing_cast(rewriter: Rewriter, node: Node) -> Iterator[list[Node]]:
    product = node[0].producer
    if (
        product
        and product.kind == "QuantizedLinear"
        and (node[0].dtype, node.output.dtype) == (tl.int32, tl.float32)
    ):
        yield _extended(product, node.output, {"out_dtype": tl.float32})


def _activation_of(node: Node) -> Any:
    match node.kind:
        case "Gelu":
            return "gelu_tanh" if node.get("approximate") == "tanh" else "gelu"
        case "LeakyRelu":
            return "leaky_relu", node.get("alpha")
        case "Clip":
            bounds = clip_bounds(node)
            return ("clamp", *bounds) if bounds and not any(map(math.isnan, bounds)) else None
    return _ACTIVATIONS[node.kind]


def activation(rewriter: Rewriter, node: Node) -> Iterator[list[Node]]:
    if (product := _open_product(rewriter, node[0])) and (function := _activation_of(node)):
        yield _extended(product, node.output, {"activation": function})


def _fixed_zero_pads(node: Node | None) -> tuple[int, ...] | None:
    if not node or node.kind != "Pad" or len(node.operands) > 1 or node.leaves() or node.get("axes"):
        return None
    is_zero = node.get("mode") == "constant" and not node.get("constant_value") and not node.get("value")
    return node.get("pads") if is_zero else None


def zero_padding(rewriter: Rewriter, node: Node) -> Iterator[list[Node]]:
    """A Pad before a convolution becomes the convolution's own padding."""
    pad, rank = node[0].producer, len(node.get("stride")) + 2
    pads = _fixed_zero_pads(pad)
    if not pad or not pads or len(pads) != 2 * rank or node.get("same"):
        return
    if min(pads) >= 0 and not any(pads[:2] + pads[rank : rank + 2]):
        sides = zip(node.get("padding"), pads[2:rank], pads[rank + 2 :], strict=True)
        padding = tuple((own[0] + before, own[1] + after) for own, before, after in sides)
        yield _extended(node, node.output, {"padding": padding}, x=pad[0])


SWEEPS: list[dict[str, Pattern]] = [
    {"MatMul": linear_layer, "Conv": zero_padding, "Reshape": flattened_rows},
    {"Add": addition, "Mul": scaling, "Div": scaling, "ChannelAffine": batch_norm, "Cast": dequantizing_cast}
    | dict.fromkeys([*_ACTIVATIONS, "Gelu", "LeakyRelu", "Clip"], activation),
]
