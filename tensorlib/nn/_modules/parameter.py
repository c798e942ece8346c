"""Parameters and buffers: the tensors that a module registers."""

from __future__ import annotations

from typing import Any

from tensorlib._core.dtypes import dtype
from tensorlib._core.tensor import Tensor, rebind
from tensorlib.ops.creation import empty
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
