"""The classification losses."""

from __future__ import annotations

from typing import Literal

import tensorlib as tl
from onnx_frontend._graph.ir import Node
from onnx_frontend._graph.operator import InferredShape, op
from onnx_frontend.ops._formulas import wide_dtype
from onnx_frontend.ops._rules import wrap_axis
from tensorlib import Tensor

Reduction = Literal["none", "sum", "mean"]


def _loss_shape(node: Node) -> list[InferredShape]:
    return [node[1].shape if node.get("reduction") == "none" else (), node[0].shape]


@op("NegativeLogLikelihoodLoss", kernel="__getitem__", shape=_loss_shape)
def negative_log_likelihood(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    *,
    ignore_index: int | None = None,
    reduction: Reduction = "mean",
) -> Tensor:
    if input.ndim < 2 or target.shape != (input.shape[0], *input.shape[2:]):
        raise ValueError(f"targets of {list(target.shape)} do not fit scores of {list(input.shape)}")
    labels, classes = target.long(), input.shape[1]
    if weight is not None and weight.shape != (classes,):
        raise ValueError(f"weights of {list(weight.shape)} do not fit {classes} classes")
    is_counted = tl.ones_like(labels, dtype=tl.bool) if ignore_index is None else labels != ignore_index
    chosen = labels[is_counted]
    if (is_outside := (chosen < 0) | (chosen >= classes)).any():
        raise IndexError(f"the target {chosen[is_outside][0].item()} is not one of {classes} classes")
    weights = tl.ones(len(chosen), dtype=tl.float64) if weight is None else weight.double()[chosen]
    losses = -input.movedim(1, -1)[*is_counted.nonzero(as_tuple=True), chosen] * weights
    if reduction == "none":
        return tl.zeros(labels.shape, dtype=input.dtype).masked_scatter_(is_counted, losses.to(input.dtype))
    return (losses.sum() / (weights.sum() if reduction == "mean" else 1)).to(input.dtype)


@op("SoftmaxCrossEntropyLoss", kernel=("log_softmax", "__getitem__"), shape=_loss_shape)
def softmax_cross_entropy(
    scores: Tensor,
    labels: Tensor,
    weights: Tensor | None = None,
    *,
    ignore_index: int | None = None,
    reduction: Reduction = "mean",
) -> tuple[Tensor, Tensor]:
    logs = tl.log_softmax(scores, wrap_axis(1, scores.ndim), wide_dtype(scores.dtype))
    loss = negative_log_likelihood(logs, labels, weights, ignore_index=ignore_index, reduction=reduction)
    return loss.to(scores.dtype), logs.to(scores.dtype)
