"""softmax(q @ kᵀ * scale + mask) @ v, with repeated key heads read in place."""

from __future__ import annotations

import math
from collections.abc import Iterator

import tensorlib as tl
from onnx_frontend._graph.dims import atom_of, broadcast, is_static
from onnx_frontend._graph.ir import MIXABLE, Node, Value, constant_value
from onnx_frontend._graph.usage import before_casts, before_widening, made_directly_by, scalar_of
from onnx_frontend.passes.fusions._rewriter import (
    NearMissError,
    Pattern,
    Rewriter,
    either_order,
    made_by,
    new_node,
    with_scalar,
)

_MAX_MASKS, _MAX_SCALES = 3, 4
_LOWEST_HALF = -6e4
_ABSORBING = -1e30  # adding a score to it changes nothing


def _miss(reason: str) -> NearMissError:
    return NearMissError(f"not fused into ScaledAttention: {reason}")


def _unscaled(value: Value) -> tuple[Value, float]:
    scale = 1.0
    for _ in range(_MAX_SCALES):
        if product := with_scalar(value, "Mul"):
            value, scale = product[0], scale * product[1]
        elif (quotient := with_scalar(value, "Div")) and quotient[1]:
            value, scale = quotient[0], scale / quotient[1]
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


def _before_fill(scores: Value) -> tuple[Value, Node | None]:
    """Scores before a masked_fill, and its Where."""
    choice = made_by(scores, "Where")
    for kept, filled in ((choice[1], choice[2]), (choice[2], choice[1])) if choice else ():
        if scalar_of(filled, kept) is not None:
            return kept, choice
    return scores, None


def _one_mask(masks: list[Value], fill: Node | None, scores: Value, nodes: list[Node]) -> Value | None:
    """A mask that does the work of these, and then of a masked_fill of the scores."""
    mask = None
    for each in masks:
        if mask is None:
            mask = each
        else:
            total = Value(each.name, tl.float32, broadcast(mask.shape, each.shape))
            nodes.append(new_node("Add", total, mask, each))
            mask = total
    if fill is None:
        return mask
    filled = fill[2] if fill[1] is scores else fill[1]
    filler, is_half = filled.constant.item(), filled.dtype is tl.float16
    if filler == -math.inf and not mask:  # a bool mask discards a score, even an infinite one
        if fill[1] is scores:
            return fill[0]
        nodes.append(new_node("Not", fill[0].like(), fill[0]))
        return nodes[-1].output
    # Half's lowest number hides a score, but not one to which a mask has added as much.
    if not filler <= (_LOWEST_HALF if is_half and not mask else _ABSORBING):
        raise _miss(f"its mask fills with {filler:g}, which a score could rival")
    # A finite filler leaves a row that is masked whole with equal weights, as one that absorbs scores does.
    choices = [
        mask or constant_value(tl.tensor(0.0, dtype=tl.float32)),
        constant_value(tl.tensor(min(filler, _ABSORBING), dtype=tl.float32)),
    ]
    result = Value(fill[0].name, tl.float32, broadcast(fill[0].shape, choices[0].shape))
    nodes.append(new_node("Where", result, fill[0], *(choices if fill[1] is scores else choices[::-1])))
    return result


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
    rank, earlier = len(value.shape), made_directly_by(value, "Transpose")
    source, perm = (earlier[0], earlier.get("perm")) if earlier else (value, range(rank))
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
    is_repeat = repeated == (batch, own_heads, heads // own_heads, *rest) and value.shape == (
        batch,
        heads,
        *rest,
    )
    return source if is_repeat else None


def _key_for_each_value(key: Value, value: Value, nodes: list[Node]) -> Value:
    """A mask can broadcast the scores of a single key to as many as there are values.

    Caches that grow are taken to be of one length, and a run in which they are not is refused.
    """
    assert value.shape
    count, wanted = key.shape and key.shape[-2], value.shape[-2]
    if key.shape and (count == wanted or (count != 1 and atom_of(key.shape[-2]) is None)):
        return key
    result = Value(key.name, key.dtype, key.shape and (*key.shape[:-2], wanted, key.shape[-1]))
    nodes.append(new_node("BroadcastKeys", result, key, value))
    return result


def attention(rewriter: Rewriter, node: Node) -> Iterator[list[Node]]:
    weights, masked_row_value = _without_nan_guard(node[0])
    softmax = made_by(weights, "Softmax")
    if not softmax or node.output.dtype not in MIXABLE:
        return
    nodes: list[Node] = []
    scores, fill = _before_fill(softmax[0])
    if not (found := _masked_product(scores)):
        return
    product, scale, masks = found
    (query, query_scale), (transposed_key, key_scale) = _unscaled(product[0]), _unscaled(product[1])
    value = before_widening(node[1])
    if min(each.rank or 0 for each in (query, transposed_key, value)) < 2:
        raise _miss("its operands are not known to be matrices")
    axis, rank = softmax.get("axis"), softmax[0].rank
    if axis is None:
        axis = -1 if softmax.get("opset") >= 13 else 1
    if axis != -1 and (not rank or axis != rank - 1):
        raise _miss("its softmax is not over the last axis")
    key, scale_before_swap = _unscaled(_swapped(before_widening(transposed_key), nodes))
    scale *= query_scale * key_scale * scale_before_swap
    if not 1e-30 < abs(scale) < 1e30:
        raise _miss(f"its scale is {scale:g}")
    mask = _one_mask(masks, fill, scores, nodes)
    attributes = {"scale": scale, "masked_row_value": masked_row_value}
    if fill and mask and mask.dtype is not tl.bool:
        attributes["mask_fills"] = True
    if masked_row_value == 0:
        attributes["hide_nan"] = True
    key, heads = before_widening(key), query.shape and len(query.shape) == 4 and query.shape[1]
    if (own_keys := _before_repeat(key, heads)) and (own_values := _before_repeat(value, heads)):
        key, value, attributes["enable_gqa"] = own_keys, own_values, True
    key = _key_for_each_value(key, value, nodes) if mask else key
    yield [
        *nodes,
        new_node("ScaledAttention", node.output, before_widening(query), key, value, mask, **attributes),
    ]


def repeated_heads(rewriter: Rewriter, node: Node) -> Iterator[list[Node]]:
    """The Attention operator groups heads itself, but models repeat them for it all the same."""
    key, value = before_widening(node[1]), before_widening(node[2])
    heads = key.shape and len(key.shape) == 4 and key.shape[1]
    keys, values = _before_repeat(key, heads), _before_repeat(value, heads)
    # Only a known number of query heads has been checked against the repeated ones.
    is_checked = node[0].rank == 4 and is_static((node[0].shape or ())[1:2])
    is_grouping = is_checked and (node.kind == "WindowedAttention" or node.get("enable_gqa"))
    if is_grouping and keys and values and (keys.shape or ())[1] == (values.shape or ())[1]:
        yield [new_node(node.kind, node.output, node[0], keys, values, *node.inputs[3:], **node.attributes)]


SWEEPS: list[dict[str, Pattern]] = [
    {"MatMul": attention, "ScaledAttention": repeated_heads, "WindowedAttention": repeated_heads}
]
