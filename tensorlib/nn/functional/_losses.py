"""Losses, as measures of a model: for perplexity, say. They are computed in float32 and rounded once."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable

from tensorlib._core.dtypes import dtype, int64, promote_types, uint8, wide_dtype
from tensorlib._core.tensor import Tensor, layout_in
from tensorlib.nn.functional._activations import logsigmoid
from tensorlib.nn.functional._checks import floating_layout
from tensorlib.ops.selection import where

__all__ = [
    "binary_cross_entropy", "binary_cross_entropy_with_logits", "cross_entropy", "huber_loss", "kl_div",
    "l1_loss", "mse_loss", "nll_loss", "smooth_l1_loss",
]  # fmt: skip


def _reduced(
    operation: str, losses: Tensor, reduction: str, element: dtype, total: Tensor | None = None
) -> Tensor:
    """`total` is what a mean divides by, where that is not the number of losses."""
    if reduction not in ("none", "mean", "sum"):
        raise ValueError(f"{operation}: reduction must be 'none', 'mean' or 'sum', not {reduction!r}")
    if reduction == "mean":
        return (losses.sum() / (losses.numel() if total is None else total)).to(element)
    return (losses.sum() if reduction == "sum" else losses).to(element)


def _class_dim(operation: str, input: Tensor, weight: Tensor | None) -> int:
    layout = floating_layout(operation, input)
    if not layout.shape:
        raise ValueError(f"{operation}: the input has no dimension of classes")
    dim = min(len(layout.shape) - 1, 1)
    if weight is not None and layout_in(operation, weight).shape != (layout.shape[dim],):
        raise RuntimeError(f"{operation}: {weight._layout} is not a weight for each class of {layout}")
    return dim


def _weighted(scores: Tensor, weight: Tensor | None) -> Tensor:
    return scores if weight is None else scores * weight.reshape(-1, *[1] * (scores.ndim - 2))


def _of_labels(
    operation: str, scores: Tensor, target: Tensor, weight: Tensor | None, ignore_index: int, smoothing: float
) -> tuple[Tensor, Tensor | None]:
    """The loss at each label, from log probabilities, and the labels' total weight unless each has 1."""
    dim, layout = _class_dim(operation, scores, weight), layout_in(operation, target)
    classes, shape = scores.shape[dim], (*scores.shape[:dim], *scores.shape[dim + 1 :])
    if layout.dtype not in (int64, uint8):
        raise RuntimeError(f"{operation}: labels must be int64, not {layout.dtype}")
    if layout.shape != shape and (shape or layout.numel != 1):
        raise ValueError(f"{operation}: labels of {layout} do not fit scores of shape {list(scores.shape)}")
    labels = target.long().reshape(shape)
    if weight is None and not smoothing and not 0 <= ignore_index < classes:
        with contextlib.suppress(RuntimeError):  # unless a label is ignored, or is out of range
            return -scores.gather(dim, labels.unsqueeze(dim)).squeeze(dim).to(wide_dtype(scores.dtype)), None
    counted = labels != ignore_index
    if (outside := counted & ((labels < 0) | (labels >= classes))).any():
        raise IndexError(f"{operation}: label {labels[outside].flatten()[0]} is outside {classes} classes")
    labels = where(counted, labels, 0)
    shares = counted.to(wide_dtype(scores.dtype))
    if weight is not None:
        shares = where(counted, weight.to(shares.dtype)[labels], 0)
    losses = -scores.gather(dim, labels.unsqueeze(dim)).squeeze(dim).to(shares.dtype) * shares
    if smoothing:
        losses = (1 - smoothing) * losses - smoothing * _weighted(scores, weight).mean(dim)
    return where(counted, losses, 0), shares.sum()


def nll_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
) -> Tensor:
    """Minus the input's value at each label. The classes lie along the second dimension."""
    losses, total = _of_labels("nll_loss", input, target, weight, ignore_index, 0)
    return _reduced("nll_loss", losses, reduction, input.dtype, total)


def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """`nll_loss` of the `log_softmax`. The target holds labels, or a probability for each class."""
    name, dim = "cross_entropy", _class_dim("cross_entropy", input, weight)
    if not 0 <= label_smoothing <= 1:
        raise RuntimeError(f"{name}: label_smoothing must be between 0 and 1, not {label_smoothing}")
    scores = input.log_softmax(dim, wide_dtype(input.dtype))
    if layout_in(name, target).shape == input.shape and target.dtype.is_floating_point:
        shares = target.to(scores.dtype) * (1 - label_smoothing) + label_smoothing / max(input.shape[dim], 1)
        return _reduced(name, -_weighted(scores * shares, weight).sum(dim), reduction, input.dtype)
    losses, total = _of_labels(name, scores, target, weight, ignore_index, label_smoothing)
    return _reduced(name, losses, reduction, input.dtype, total)


def _pointwise(
    operation: str, loss: Callable[[Tensor, Tensor], Tensor], input: Tensor, target: Tensor, reduction: str
) -> Tensor:
    element = promote_types(floating_layout(operation, input).dtype, layout_in(operation, target).dtype)
    wide = wide_dtype(element)
    return _reduced(operation, loss(input.to(wide), target.to(wide)), reduction, element)


def mse_loss(input: Tensor, target: Tensor, *, reduction: str = "mean") -> Tensor:
    """The squared differences."""
    return _pointwise("mse_loss", lambda x, y: (x - y).square(), input, target, reduction)


def l1_loss(input: Tensor, target: Tensor, *, reduction: str = "mean") -> Tensor:
    """The absolute differences."""
    return _pointwise("l1_loss", lambda x, y: (x - y).abs(), input, target, reduction)


def _rounded_distance(x: Tensor, y: Tensor, width: float) -> Tensor:
    distance = (x - y).abs()
    return where(distance < width, distance.square() / (2 * width), distance - width / 2)


def smooth_l1_loss(input: Tensor, target: Tensor, *, reduction: str = "mean", beta: float = 1.0) -> Tensor:
    """`l1_loss`, with a parabola for differences below `beta`."""
    if not beta >= 0:
        raise RuntimeError(f"smooth_l1_loss: beta cannot be negative, got {beta}")
    return _pointwise("smooth_l1_loss", lambda x, y: _rounded_distance(x, y, beta), input, target, reduction)


def huber_loss(input: Tensor, target: Tensor, reduction: str = "mean", delta: float = 1.0) -> Tensor:
    """`delta` times `smooth_l1_loss` with `beta=delta`."""
    if not delta > 0:
        raise RuntimeError(f"huber_loss: delta must be positive, got {delta}")
    return _pointwise(
        "huber_loss", lambda x, y: delta * _rounded_distance(x, y, delta), input, target, reduction
    )


def _binary(
    operation: str,
    logs: Callable[[Tensor], tuple[Tensor, Tensor]],
    input: Tensor,
    target: Tensor,
    weight: Tensor | None,
    reduction: str,
) -> Tensor:
    """`logs` gives the logarithms of the probabilities of yes and of no."""
    if layout_in(operation, input).shape != layout_in(operation, target).shape:
        raise ValueError(f"{operation}: the target {target._layout} has not the shape of {input._layout}")

    def loss(x: Tensor, y: Tensor) -> Tensor:
        yes, no = logs(x)
        return -(y * yes + (1 - y) * no) * (1 if weight is None else weight)

    return _pointwise(operation, loss, input, target, reduction)


def binary_cross_entropy(
    input: Tensor, target: Tensor, weight: Tensor | None = None, *, reduction: str = "mean"
) -> Tensor:
    """The cross entropy of probabilities of yes. Logarithms stop at -100."""

    def logs(x: Tensor) -> tuple[Tensor, Tensor]:
        if not ((x >= 0) & (x <= 1)).all():
            raise RuntimeError("binary_cross_entropy: every input must lie in [0, 1]")
        return x.log().clamp_min(-100), (-x).log1p().clamp_min(-100)

    return _binary("binary_cross_entropy", logs, input, target, weight, reduction)


def binary_cross_entropy_with_logits(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    *,
    reduction: str = "mean",
    pos_weight: Tensor | None = None,
) -> Tensor:
    """`binary_cross_entropy` of the sigmoid. `pos_weight` multiplies the term for yes."""

    def logs(x: Tensor) -> tuple[Tensor, Tensor]:
        return logsigmoid(x) * (1 if pos_weight is None else pos_weight), logsigmoid(-x)

    return _binary("binary_cross_entropy_with_logits", logs, input, target, weight, reduction)


def kl_div(input: Tensor, target: Tensor, *, reduction: str = "mean", log_target: bool = False) -> Tensor:
    """The Kullback-Leibler divergence, from log probabilities. "batchmean" divides the sum by the batch."""
    is_by_batch = reduction == "batchmean"
    batch = math.prod(layout_in("kl_div", input).shape[:1]) if is_by_batch else 1

    def loss(x: Tensor, y: Tensor) -> Tensor:
        return (y.exp() * (y - x) if log_target else y.xlogy(y) - y * x) / batch

    return _pointwise("kl_div", loss, input, target, "sum" if is_by_batch else reduction)
