"""Makes one call of a layer norm, RMS norm or group norm that is spelled out in elementary operators."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

from onnx_frontend._graph.dims import TooComplexError, is_static
from onnx_frontend._graph.ir import MIXABLE, Node, Value, constant_value
from onnx_frontend._graph.usage import (
    before_widening,
    made_directly_by,
)
from onnx_frontend.passes.fusions._rewriter import (
    NearMissError,
    Pattern,
    Rewriter,
    either_order,
    made_by,
    new_node,
)
from onnx_frontend.passes.norm_forms import exact_norms


def _norm_nodes(x: Value, result: Value, axes: tuple[int, ...], epsilon: float, centred: bool) -> list[Node]:
    if axes == tuple(range(-len(axes), 0)):
        row = x.shape and x.shape[axes[0] :]
        if is_static(row):
            return [
                new_node("LayerNorm" if centred else "RMSNorm", result, x, normalized_shape=row, eps=epsilon)
            ]
        return [new_node("Standardize", result, x, axis=axes[0], epsilon=epsilon, centred=centred)]
    if x.shape is None:
        raise NearMissError("not fused into a norm: the rank of its input is not known")
    rank = len(x.shape)
    perm = tuple(sorted(range(rank), key=lambda axis: axis - rank in axes))
    shape = tuple(x.shape[axis] for axis in perm)
    moved, normalized = Value(x.name, x.dtype, shape), Value(result.name, result.dtype, shape)
    return [
        new_node("Transpose", moved, x, perm=perm),
        *_norm_nodes(moved, normalized, tuple(range(-len(axes), 0)), epsilon, centred),
        new_node("Transpose", result, normalized, perm=tuple(map(perm.index, range(rank)))),
    ]


def normalization(rewriter: Rewriter, node: Node) -> Iterator[list[Node]]:
    return (_norm_nodes(x, node.output, axes, eps, centred) for x, axes, eps, centred in exact_norms(node))


def affine(rewriter: Rewriter, node: Node) -> Iterator[list[Node]]:
    """A norm's weight, and then a layer norm's bias."""
    for normalized, term in either_order(node):
        norm = made_by(normalized, "LayerNorm", "RMSNorm")
        if not norm or term.constant is None or node.output.dtype not in MIXABLE or norm.input(2):
            continue
        row, shape = norm.get("normalized_shape"), tuple(term.constant.shape)
        if shape[-len(row) :] != row or set(shape[: -len(row)]) - {1} or len(shape) > (norm[0].rank or 0):
            continue
        vector = constant_value(term.constant.reshape(row), term.name)
        if node.kind == "Mul" and not norm.input(1):
            yield [new_node(norm.kind, node.output, norm[0], vector, **norm.attributes)]
        elif node.kind == "Add" and norm.kind == "LayerNorm":
            yield [new_node(norm.kind, node.output, norm[0], norm.input(1), vector, **norm.attributes)]


def _always_fits(reshape: Node) -> bool:
    """Whether it suits every input. If not, it has to stay, so that it can refuse one."""
    before: Any = reshape[0].shape
    after: Any = reshape.output.shape
    try:
        return -1 in (reshape.get("shape") or ()) or math.prod(before) == math.prod(after)
    except TooComplexError:
        return False


def group_norm(rewriter: Rewriter, node: Node) -> Iterator[list[Node]]:
    """Exporters normalize [batch, groups, the rest] by instance, at the cost of two copies."""
    norm = made_directly_by(before_widening(node[0]), "InstanceNormalization")
    split = norm and made_directly_by(before_widening(norm[0]), "Reshape")
    if not norm or not split or node.output.dtype not in MIXABLE:
        return
    x, grouped = before_widening(split[0]), split.output.shape
    if not x.shape or not grouped or min(len(x.shape), len(grouped)) < 2:
        return
    if x.shape != node.output.shape or x.shape[0] != grouped[0] or not _always_fits(split):
        return
    channels, groups = x.shape[1], grouped[1]
    vectors = [before_widening(norm[index]).constant for index in (1, 2)]
    if (
        not (isinstance(channels, int) and isinstance(groups, int) and 0 < groups <= channels)
        or channels % groups
    ):
        return
    if all(each is not None and each.shape == (groups,) for each in vectors):
        scale, bias = (constant_value(each.repeat_interleave(channels // groups)) for each in vectors)
        settings = {"num_groups": groups, "epsilon": norm.get("epsilon"), "opset": 21}
        yield [new_node("GroupNormalization", node.output, x, scale, bias, **settings)]


SWEEPS: list[dict[str, Pattern]] = [
    {"Div": normalization, "Mul": normalization, "Reshape": group_norm},
    {"Mul": affine, "Add": affine},
]
