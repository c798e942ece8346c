"""Losses, and other measures of two tensors, as layers."""

from __future__ import annotations

from typing import Any

from tensorlib._core.tensor import Tensor
from tensorlib.nn import functional as F
from tensorlib.nn._modules.stateless import Stateless

__all__ = [
    "BCELoss", "BCEWithLogitsLoss", "CosineSimilarity", "CrossEntropyLoss", "HuberLoss", "KLDivLoss",
    "L1Loss", "MSELoss", "NLLLoss", "SmoothL1Loss",
]  # fmt: skip


class _Loss(Stateless):
    _inputs = 2

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        for name in ("weight", "pos_weight"):
            if name in self._shown:
                self.register_buffer(name, getattr(self, name))

    def forward(self, input: Tensor, target: Tensor) -> Tensor:  # type: ignore[override]
        return type(self)._function(input, target, **{name: getattr(self, name) for name in self._shown})


class BCELoss(_Loss):
    """`functional.binary_cross_entropy` as a layer."""

    _function = F.binary_cross_entropy


class BCEWithLogitsLoss(_Loss):
    """`functional.binary_cross_entropy_with_logits` as a layer."""

    _function = F.binary_cross_entropy_with_logits


class CosineSimilarity(_Loss):
    """`functional.cosine_similarity` as a layer."""

    _function = F.cosine_similarity


class CrossEntropyLoss(_Loss):
    """`functional.cross_entropy` as a layer."""

    _function = F.cross_entropy


class HuberLoss(_Loss):
    """`functional.huber_loss` as a layer."""

    _function = F.huber_loss


class KLDivLoss(_Loss):
    """`functional.kl_div` as a layer."""

    _function = F.kl_div


class L1Loss(_Loss):
    """`functional.l1_loss` as a layer."""

    _function = F.l1_loss


class MSELoss(_Loss):
    """`functional.mse_loss` as a layer."""

    _function = F.mse_loss


class NLLLoss(_Loss):
    """`functional.nll_loss` as a layer."""

    _function = F.nll_loss


class SmoothL1Loss(_Loss):
    """`functional.smooth_l1_loss` as a layer."""

    _function = F.smooth_l1_loss
