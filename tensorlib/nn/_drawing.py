"""Starting values for the weights of layers."""

from __future__ import annotations

import math

from tensorlib._core.tensor import Tensor


def draw(fan_in: int, *weights: Tensor | None) -> None:
    """Give starting values with the distribution that is PyTorch's default for layers."""
    bound = 1 / math.sqrt(fan_in) if fan_in > 0 else 0
    for each in weights:
        if each is not None:
            each.uniform_(-bound, bound)
