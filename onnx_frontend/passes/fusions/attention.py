"""softmax(q @ kᵀ * scale + mask) @ v, with repeated key heads read in place."""

from __future__ import annotations

import math
from collections.abc import Iterator

import tensorlib as tl
from onnx_frontend._dims import broadcast
from onnx_frontend._ir import MIXABLE, Node, Value, constant_value
from onnx_frontend.passes.fusions._rewriter import (
    NearMissError,
    Pattern,
    Rewriter,
    either_order,
    made_by,
    new_node,
    with_scalar,
)
from onnx_frontend.passes.usage import before_casts, before_widening, scalar_of

_MAX_MASKS = 3


def _miss(reason: str) -> NearMissError:
    return NearMissError(f"not fused into ScaledAttention: {reason}")


def _unscaled(value: Value) -> tuple[Value, float]:
    scale = 1.0
    while True:
        if product := with_scalar(value, "Mul"):
            value, scale = product[0], scale * product[1]
        elif (quotient := with_scalar(value, "Div")) and quotient[1]:
            value, scale = quotient[0], scale / quotient[1]
        else:
            return value, scale


def _masked_product(scores: Value, depth: int = _MAX_MASKS) -> tuple[Node, float, list[Value]] | None:
    """The product, its scale, and the masks that are then added."""
    product, scale = _unscaled(scores)
    if found := made_by(product, "MatMul"):
        return found, scale, []
    addition = made_by(scores, "Add")
    for inner, mask in either_order(addition) if addition and depth else ():
        if rest := _masked_product(inner, depth - 1):
            return *rest[:2], [*rest[2], before_widening(mask)]
    return None


def _filled(scores: Value, nodes: list[Node]) -> tuple[Value, Value | None]:
    """Scores before a masked_fill, and a mask that does the same."""
    choice = made_by(scores, "Where")
    for kept, filled in ((1, 2), (2, 1)) if choice else ():
        assert choice
        filler, condition = scalar_of(choice[filled], choice[kept]), choice[0]
        if filler is None:
            continue
        if not filler <= (-6e4 if choice[filled].dtype is tl.float16 else -1e30):
            raise _miss(f"its mask fills with {filler:g}, which a score could rival")
        # A finite filler leaves a row that is masked whole with equal weights, as one that absorbs scores does.
        numbers = {kept: 0.0, filled: filler if math.isinf(filler) else -1e35}
        mask = condition.like(tl.float32)
        nodes.append(
            new_node("Where", mask, condition, *(constant_value(tl.tensor(numbers[i])) for i in (1, 2)))
        )
        return choice[kept], mask
    return scores, None


def _without_nan_guard(weights: Value) -> tuple[Value, float]:
    """PyTorch's exporters turn the NaN of a row that is masked whole into 0."""
    choice = made_by(weights, "Where")
    test = choice and choice[0].producer
    if (
        choice
        and test
        and test.kind == "IsNaN"
        and before_casts(test[0]) is before_casts(choice[2])
        and scalar_of(choice[1], choice[2]) == 0
    ):
        return choice[2], 0.0
    return weights, math.nan


def _swapped(value: Value, nodes: list[Node]) -> Value:
    """The value with its last two dimensions exchanged."""
    assert value.shape
    rank, earlier = len(value.shape), value.producer
    source, perm = (
        (earlier[0], earlier.get("perm")) if earlier and earlier.kind == "Transpose" else (value, range(rank))
    )
    perm = (*perm[:-2], perm[-1], perm[-2])
    if perm == tuple(range(rank)):
        return source
    result = Value(value.name, value.dtype, (*value.shape[:-2], value.shape[-1], value.shape[-2]))
    nodes.append(new_node("Transpose", result, source, perm=perm))
    return result


def _before_repeat(value: Value, heads: object) -> Value | None:
    """x, if the value is x with each head repeated to make up this many."""
    source = value
    for kinds in (("Reshape",), ("Expand",), ("Unsqueeze", "Reshape")):
        if source.producer is None or source.producer.kind not in kinds:
            return None
        expanded, source = source, source.producer[0]
    if not source.shape or len(source.shape) != 4 or not isinstance(heads, int):
        return None
    batch, own_heads, *rest = source.shape
    repeated = value.producer and value.producer[0].shape
    if not isinstance(own_heads, int) or not own_heads or expanded.shape != (batch, own_heads, 1, *rest):
        return None
    return (
        source
        if repeated == (batch, own_heads, heads // own_heads, *rest) and value.shape == (batch, heads, *rest)
        else None
    )


def attention(rewriter: Rewriter, node: Node) -> Iterator[list[Node]]:
    weights, masked_row_value = _without_nan_guard(node[0])
    softmax = made_by(weights, "Softmax")
    if not softmax or node.output.dtype not in MIXABLE:
        return
    nodes: list[Node] = []
    scores, fill_mask = _filled(softmax[0], nodes)
    if not (found := _masked_product(scores)):
        return
    product, scale, masks = found
    (query, query_scale), (transposed_key, key_scale) = _unscaled(product[0]), _unscaled(product[1])
    value = before_widening(node[1])
    if (
        None in (query.rank, transposed_key.rank, value.rank)
        or min(query.rank, transposed_key.rank, value.rank) < 2
    ):  # type: ignore[type-var, operator]
        raise _miss("its operands are not known to be matrices")
    axis, rank = softmax.get("axis"), softmax[0].rank
    if (axis if axis is not None else -1 if softmax.get("opset") >= 13 else 1) not in (-1, rank and rank - 1):
        raise _miss("its softmax is not over the last axis")
    key, scale_before_swap = _unscaled(_swapped(before_widening(transposed_key), nodes))
    scale *= query_scale * key_scale * scale_before_swap
    if not 1e-30 < abs(scale) < 1e30:
        raise _miss(f"its scale is {scale:g}")
    mask, *others = [*masks, *filter(None, [fill_mask])] or [None]
    for other in others:
        assert mask and other
        nodes.append(
            new_node("Add", Value(mask.name, tl.float32, broadcast(mask.shape, other.shape)), mask, other)
        )
        mask = nodes[-1].output
    attributes = {"scale": scale, "masked_row_value": masked_row_value}
    key, heads = before_widening(key), query.shape and len(query.shape) == 4 and query.shape[1]
    if (own_keys := _before_repeat(key, heads)) and (own_values := _before_repeat(value, heads)):
        key, value, attributes["enable_gqa"] = own_keys, own_values, True
    yield [
        *nodes,
        new_node("ScaledAttention", node.output, before_widening(query), key, value, mask, **attributes),
    ]


SWEEPS: list[dict[str, Pattern]] = [{"MatMul": attention}]
