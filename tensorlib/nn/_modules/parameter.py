"""Parameters and buffers: the tensors that a module registers."""

from __future__ import annotations

import math
from typing import Any

from tensorlib._core.dtypes import dtype, float32
from tensorlib._core.tensor import Tensor, rebind
from tensorlib.ops.creation import empty
from tensorlib.ops.formula import Formula
from tensorlib.ops.placement import Device

__all__ = ["Buffer", "Parameter"]


class Parameter(Tensor):
    """A tensor that a Module registers when it is assigned to an attribute. It shares `data`'s memory.

    Model code asks for gradients as a matter of course, so `requires_grad` is accepted. It stays False.
    """

    def __init__(self, data: Tensor | None = None, requires_grad: bool = False) -> None:
        rebind(self, empty(0) if data is None else data)

    @property
    def requires_grad(self) -> bool:
        """Always False."""
        return False

    @requires_grad.setter
    def requires_grad(self, value: bool) -> None:
        pass

    def requires_grad_(self, requires_grad: bool = True) -> Parameter:
        """The parameter itself."""
        return self

    def __repr__(self) -> str:
        return f"Parameter containing:\n{self.data!r}"

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.data,), vars(self) or None

    def __deepcopy__(self, memo: dict[int, Any]) -> Parameter:
        return type(self)(self.data.to(copy=True))


class Buffer(Tensor):
    """A tensor that a Module registers as a buffer when it is assigned. It shares `data`'s memory."""

    def __init__(self, data: Tensor | None = None, *, persistent: bool = True) -> None:
        rebind(self, empty(0) if data is None else data)
        self.persistent = persistent


def blank(shape: tuple[int, ...], device: Device, element: dtype | None) -> Parameter:
    return Parameter(empty(shape, dtype=element, device=device))


def draw(fan_in: int, *weights: Tensor | None) -> None:
    """Give starting values with PyTorch's default distribution."""
    bound = 1 / math.sqrt(fan_in) if fan_in > 0 else 0
    for each in weights:
        if each is not None:
            each.uniform_(-bound, bound)


_RADIUS = Formula("sqrt(-2 * log(1 - unit))", "unit")
_SIDES = [Formula(f"radius * {side}({math.tau} * unit)", "radius", "unit") for side in ("cos", "sin")]


def draw_normal(weight: Tensor) -> None:
    """Give standard normal values, by Box and Muller's method: its kernels beat NumPy on a large table."""
    if not weight.is_meta:
        pairs = empty(2, (weight.numel() + 1) // 2, dtype=float32, device="cpu").uniform_()
        radius = _RADIUS(pairs[0])
        for side, out in zip(_SIDES, pairs, strict=True):
            side(radius, pairs[1], out=out)
        weight.copy_(pairs.flatten()[: weight.numel()].view(weight.shape))
