"""Python's operators on tensors."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tensorlib._core.arrays import Array, wrap_array
from tensorlib._core.elementwise import Elementwise, Operand
from tensorlib._core.methods import attach, method
from tensorlib._core.tensor import Tensor
from tensorlib.ops import binary, comparison, unary
from tensorlib.ops.matmul import matmul

__all__: list[str] = []

_OPERANDS = (Tensor, float, int, np.floating, np.integer, np.bool_, complex, np.complexfloating)


def _attach_operator(name: str, function: Callable[..., Tensor], *, arithmetic: bool = True) -> None:
    """Attach `__name__`, and for arithmetic its reflected and in-place forms too."""

    def forward(self: Tensor, other: Operand | Array) -> Tensor:
        if isinstance(other, _OPERANDS):
            return function(self, other)
        return function(self, wrap_array(other)) if isinstance(other, np.ndarray) else NotImplemented

    def reflected(self: Tensor, other: Operand | Array) -> Tensor:
        if isinstance(other, _OPERANDS):
            return function(other, self)
        return function(wrap_array(other), self) if isinstance(other, np.ndarray) else NotImplemented

    def in_place(self: Tensor, other: Operand | Array) -> Tensor:
        if isinstance(other, _OPERANDS):
            return function(self, other, out=self)
        if isinstance(other, np.ndarray):
            return function(self, wrap_array(other), out=self)
        return NotImplemented

    owner = getattr(function, "__self__", None)
    attach(f"__{name}__", owner.as_operator(forward) if isinstance(owner, Elementwise) else forward)
    if arithmetic:
        attach(f"__r{name}__", reflected)
        attach(f"__i{name}__", in_place)


_attach_operator("add", binary.ADD.binary)
_attach_operator("sub", binary.SUB.binary)
_attach_operator("mul", binary.MUL.binary)
_attach_operator("truediv", binary.DIV.binary)
_attach_operator("floordiv", binary.FLOOR_DIVIDE.binary)
_attach_operator("mod", binary.REMAINDER.binary)
_attach_operator("pow", binary.pow)
_attach_operator("and", comparison.BITWISE_AND.binary)
_attach_operator("or", comparison.BITWISE_OR.binary)
_attach_operator("xor", comparison.BITWISE_XOR.binary)
_attach_operator("lshift", comparison.bitwise_left_shift)
_attach_operator("rshift", comparison.bitwise_right_shift)
_attach_operator("eq", comparison.EQ.binary, arithmetic=False)
_attach_operator("ne", comparison.NE.binary, arithmetic=False)
_attach_operator("lt", comparison.LT.binary, arithmetic=False)
_attach_operator("le", comparison.LE.binary, arithmetic=False)
_attach_operator("gt", comparison.GT.binary, arithmetic=False)
_attach_operator("ge", comparison.GE.binary, arithmetic=False)
attach("__rdiv__", Tensor.__rtruediv__)  # PyTorch keeps this name
attach("__neg__", unary.neg)
attach("__pos__", unary.positive)
attach("__abs__", unary.abs)
attach("__invert__", comparison.bitwise_not)
attach("__array_priority__", 1000)  # NumPy then leaves `array * tensor` to the reflected operators


@method
def __matmul__(self: Tensor, other: Any) -> Tensor:
    return matmul(self, wrap_array(other) if isinstance(other, np.ndarray) else other)


@method
def __rmatmul__(self: Tensor, other: Tensor | Array) -> Tensor:
    return matmul(wrap_array(other) if isinstance(other, np.ndarray) else other, self)


@method
def __contains__(self: Tensor, element: Operand) -> bool:
    return bool(comparison.eq(self, element).numpy().any())


@method
def __hash__(self: Tensor) -> int:
    return object.__hash__(self)
