"""Scores as probabilities, with the arguments that only `nn.functional` takes."""

from __future__ import annotations

import warnings

from tensorlib._core import dtypes
from tensorlib._core.tensor import Tensor, layout_in
from tensorlib.nn.functional._checks import floating_layout
from tensorlib.ops.creation import empty_like, zeros_like
from tensorlib.ops.softmax import log_softmax as log_softmax_along
from tensorlib.ops.softmax import softmax as softmax_along

__all__ = ["gumbel_softmax", "log_softmax", "softmax", "softmin"]


def _guessed_dim(operation: str, input: Tensor) -> int:
    warnings.warn(f"Implicit dimension choice for {operation} is deprecated: give dim=", stacklevel=3)
    return 0 if len(layout_in(operation, input).shape) in (0, 1, 3) else 1


def softmax(
    input: Tensor, dim: int | None = None, dtype: dtypes.dtype | None = None, *, out: Tensor | None = None
) -> Tensor:
    """`tensorlib.softmax`. With no `dim` it warns, and guesses as PyTorch does."""
    return softmax_along(input, _guessed_dim("softmax", input) if dim is None else dim, dtype, out=out)


def log_softmax(
    input: Tensor, dim: int | None = None, dtype: dtypes.dtype | None = None, *, out: Tensor | None = None
) -> Tensor:
    """`tensorlib.log_softmax`. With no `dim` it warns, and guesses as PyTorch does."""
    return log_softmax_along(
        input, _guessed_dim("log_softmax", input) if dim is None else dim, dtype, out=out
    )


def softmin(input: Tensor, dim: int | None = None, *, dtype: dtypes.dtype | None = None) -> Tensor:
    """The softmax of the negated input."""
    floating_layout("softmin", input)
    return softmax_along(-input, _guessed_dim("softmin", input) if dim is None else dim, dtype)


def gumbel_softmax(
    logits: Tensor, tau: float = 1, hard: bool = False, eps: float = 1e-10, dim: int = -1
) -> Tensor:
    """The softmax of the logits with random Gumbel noise, over `tau`. With `hard`, one-hot at its largest."""
    element = floating_layout("gumbel_softmax", logits).dtype
    noise = empty_like(logits, dtype=dtypes.wide_dtype(element)).exponential_().log()
    scores = (logits.to(noise.dtype) - noise) / tau
    if hard:
        return zeros_like(logits).scatter_(dim, scores.argmax(dim, keepdim=True), 1)
    return softmax_along(scores, dim, element)
