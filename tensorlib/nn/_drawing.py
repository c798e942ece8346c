"""Starting values for large weights. Kernels shape raw random bits, several times faster than NumPy does."""

from __future__ import annotations

import math

from tensorlib._core.arrays import from_numpy
from tensorlib._core.dtypes import COMPUTED_IN_FLOAT32
from tensorlib._core.tensor import Tensor
from tensorlib.ops.formula import Formula
from tensorlib.ops.random import Generator, random_words

_SCALED = Formula("word * scale", "word", "scale")
# Box and Muller's method. The share of the range is never 0, and never above 1.
_RADIUS = Formula(f"std * sqrt(-2 * log((abs(word) + 0.5) * {2.0**-31}))", "word", "std")
_SIDES = [
    Formula(f"mean + radius * {side}(word * {math.pi * 2.0**-31})", "word", "radius", "mean")
    for side in ("cos", "sin")
]


def _suits_kernels(weight: Tensor) -> bool:
    return weight.dtype in COMPUTED_IN_FLOAT32 and weight.is_cpu


def draw(fan_in: int, *weights: Tensor | None) -> None:
    """Give starting values with the distribution that is PyTorch's default for layers."""
    bound = 1 / math.sqrt(fan_in) if fan_in > 0 else 0
    for each in weights:
        if each is not None and _suits_kernels(each):
            _SCALED(from_numpy(random_words(each.shape)), bound * 2.0**-31, out=each)
        elif each is not None:
            each.uniform_(-bound, bound)


def draw_normal(
    weight: Tensor, mean: float = 0, std: float = 1, generator: Generator | None = None
) -> Tensor:
    if not (_suits_kernels(weight) and std >= 0):
        return weight.normal_(mean, std, generator=generator)
    count = weight.numel()
    lengths, angles = from_numpy(random_words((2, (count + 1) // 2), generator))
    radius, pairs = _RADIUS(lengths, std), weight.new_empty(2, len(angles))
    for side, out in zip(_SIDES, pairs, strict=True):
        side(angles, radius, mean, out=out)
    return weight.copy_(pairs.flatten()[:count].view(weight.shape))
