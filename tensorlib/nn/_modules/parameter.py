"""Parameters: the tensors that a module registers as its weights."""

from __future__ import annotations

import math
from typing import Any

from tensorlib._core.copying import copy_of
from tensorlib._core.dtypes import dtype
from tensorlib._core.tensor import Tensor, layout_in, view_of
from tensorlib.ops.creation import empty
from tensorlib.ops.placement import Device, check_options

__all__ = ["Parameter"]


class Parameter(Tensor):
    """A tensor that a Module registers when it is assigned to an attribute. It shares `data`'s memory."""

    __slots__ = ()

    def __init__(self, data: Tensor | None = None, requires_grad: bool = False) -> None:
        check_options("Parameter", None, requires_grad)
        self.data = empty(0) if data is None else data

    @property
    def data(self) -> Tensor:
        """The values as a plain tensor. Assigning gives the parameter other memory, wherever it is used."""
        return view_of(self, self._layout)

    @data.setter
    def data(self, tensor: Tensor) -> None:
        self._layout = layout_in("Parameter", tensor)
        self._owner, self._address = tensor._owner, tensor._address

    def __repr__(self) -> str:
        return f"Parameter containing:\n{self.data!r}"

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.data,)

    def __deepcopy__(self, memo: dict[int, Any]) -> Parameter:
        return type(self)(copy_of(self))


def filled(value: float, shape: tuple[int, ...], device: Device, element: dtype | None) -> Parameter:
    return Parameter(empty(shape, dtype=element, device=device).fill_(value))


def drawn(fan_in: int, shape: tuple[int, ...], device: Device, element: dtype | None) -> Parameter:
    """Starting values with PyTorch's default distribution."""
    bound = 1 / math.sqrt(fan_in) if fan_in > 0 else 0
    return Parameter(empty(shape, dtype=element, device=device).uniform_(-bound, bound))
