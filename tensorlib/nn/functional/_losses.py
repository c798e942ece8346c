"""Losses, as measures of a model: for perplexity, say. They are computed in float32 and rounded once."""

from __future__ import annotations

import math
from collections.abc import Callable

from tensorlib._core.dtypes import dtype, float32, int64, promote_types, uint8, wide_dtype
from tensorlib._core.launching import Plan, launch
from tensorlib._core.layout import Layout, layout_cache, layout_of
from tensorlib._core.positions import take_plan
from tensorlib._core.program import Program, run_program
from tensorlib._core.reducing import reduce_any_dtype
from tensorlib._core.tensor import Tensor, layout_in
from tensorlib.nn.functional._activations import logsigmoid
from tensorlib.nn.functional._checks import floating_layout
from tensorlib.ops.formula import composite
from tensorlib.ops.selection import where

__all__ = [
    "binary_cross_entropy", "binary_cross_entropy_with_logits", "cross_entropy", "huber_loss", "kl_div",
    "l1_loss", "mse_loss", "nll_loss", "smooth_l1_loss",
]  # fmt: skip

_SQUARED = composite("mse_loss", "(x - y) ** 2", "x", "y")
_ABSOLUTE = composite("l1_loss", "abs(x - y)", "x", "y")
_OF_LOGITS = composite(
    "binary_cross_entropy_with_logits", "y * relu(-x) + (1 - y) * relu(x) - logsigmoid(abs(x))", "x", "y"
)


def _reduced(
    operation: str, losses: Tensor, reduction: str, element: dtype, total: Tensor | None = None
) -> Tensor:
    """`total` is what a mean divides by, where that is not the number of losses."""
    if reduction not in ("none", "mean", "sum"):
        raise ValueError(f"{operation}: reduction must be 'none', 'mean' or 'sum', not {reduction!r}")
    if reduction == "none":
        return losses.to(element)
    if reduction == "mean" and total is not None:
        return (losses.sum(dtype=wide_dtype(element)) / total).to(element)
    return reduce_any_dtype(reduction, losses, tuple(range(losses.ndim)), False, element)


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


@layout_cache
def _picking_plan(operation: str, scores: Layout, labels: Layout, dim: int) -> Plan:
    """Takes the score of each label."""
    shape, strides = ((*each[:dim], *each[dim + 1 :]) for each in (scores.shape, scores.strides))
    if labels.dtype is not int64:
        raise RuntimeError(f"{operation}: labels must be int64, not {labels.dtype}")
    if labels.shape != shape:
        raise ValueError(f"{operation}: labels of {labels} do not fit scores of shape {list(scores.shape)}")
    classes = scores.shape[dim], scores.byte_strides[dim], False
    return take_plan(layout_of(scores.dtype, shape, strides), labels, classes)


def _of_labels(
    operation: str, scores: Tensor, target: Tensor, weight: Tensor | None, ignore_index: int, smoothing: float
) -> tuple[Tensor, Tensor | None]:
    """The loss at each label, from log probabilities, and the labels' total weight unless each has 1."""
    dim, layout = _class_dim(operation, scores, weight), layout_in(operation, target)
    labels, classes = target.long() if layout.dtype is uint8 else target, scores._layout.shape[dim]
    if dim == 0 and layout.numel == 1:
        labels = labels.reshape(())
    if weight is None and not smoothing and not 0 <= ignore_index < classes:
        try:
            return -launch(
                _picking_plan(operation, scores._layout, labels._layout, dim), labels, scores
            ), None
        except IndexError:
            pass  # a label is ignored, or is out of range
    _picking_plan(operation, scores._layout, labels._layout, dim)  # which checks them
    counted = labels != ignore_index
    labels = where(counted, labels, 0)
    try:
        picked = launch(_picking_plan(operation, scores._layout, labels._layout, dim), labels, scores)
    except IndexError:
        outside = labels[(labels < 0) | (labels >= classes)].flatten()[0]
        raise IndexError(f"{operation}: label {outside} is outside {classes} classes") from None
    if weight is None and not smoothing:
        return where(counted, -picked, 0), counted.sum()
    shares = counted.to(wide_dtype(scores.dtype))
    if weight is not None:
        shares = where(counted, weight.to(shares.dtype)[labels], 0)
    losses = -picked.to(shares.dtype) * shares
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
    operation: str,
    loss: Callable[[Tensor, Tensor], Tensor],
    input: Tensor,
    target: Tensor,
    reduction: str,
    fused: Program | None = None,
) -> Tensor:
    """`fused` is the same loss in one pass, for where float32 is enough."""
    element = promote_types(floating_layout(operation, input).dtype, layout_in(operation, target).dtype)
    wide = wide_dtype(element)
    if fused and wide is float32:
        return _reduced(operation, run_program(fused, wide, (input, target)), reduction, element)
    return _reduced(operation, loss(input.to(wide), target.to(wide)), reduction, element)


def mse_loss(input: Tensor, target: Tensor, *, reduction: str = "mean") -> Tensor:
    """The squared differences."""
    return _pointwise("mse_loss", lambda x, y: (x - y).square(), input, target, reduction, _SQUARED)


def l1_loss(input: Tensor, target: Tensor, *, reduction: str = "mean") -> Tensor:
    """The absolute differences."""
    return _pointwise("l1_loss", lambda x, y: (x - y).abs(), input, target, reduction, _ABSOLUTE)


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
    fused: Program | None = None,
) -> Tensor:
    """`logs` gives the logarithms of the probabilities of yes and of no."""
    if layout_in(operation, input).shape != layout_in(operation, target).shape:
        raise ValueError(f"{operation}: the target {target._layout} has not the shape of {input._layout}")

    def loss(x: Tensor, y: Tensor) -> Tensor:
        yes, no = logs(x)
        return -(y * yes + (1 - y) * no) * (1 if weight is None else weight)

    return _pointwise(operation, loss, input, target, reduction, fused)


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

    fused = _OF_LOGITS if weight is None and pos_weight is None else None
    return _binary("binary_cross_entropy_with_logits", logs, input, target, weight, reduction, fused)


def kl_div(input: Tensor, target: Tensor, *, reduction: str = "mean", log_target: bool = False) -> Tensor:
    """The Kullback-Leibler divergence, from log probabilities. "batchmean" divides the sum by the batch."""
    is_by_batch = reduction == "batchmean"
    batch = math.prod(layout_in("kl_div", input).shape[:1]) if is_by_batch else 1

    def loss(x: Tensor, y: Tensor) -> Tensor:
        return (y.exp() * (y - x) if log_target else y.xlogy(y) - y * x) / batch

    return _pointwise("kl_div", loss, input, target, "sum" if is_by_batch else reduction)
