"""Comparisons, tests of single elements, and logical and bitwise operations."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorlib._core import dispatch
from tensorlib._core.arrays import through_numpy
from tensorlib._core.dtypes import INTEGER, INTEGERS, bool_
from tensorlib._core.elementwise import NOT_FLOAT, ColdElementwise, Elementwise, Operand
from tensorlib._core.layout import broadcast_shape
from tensorlib._core.methods import alias, method, method_and_in_place
from tensorlib._core.runtime import ffi
from tensorlib._core.tensor import Tensor, layout_in
from tensorlib.ops.formula import composite

__all__ = [
    "allclose", "bitwise_and", "bitwise_left_shift", "bitwise_not", "bitwise_or", "bitwise_right_shift",
    "bitwise_xor", "eq", "equal", "ge", "greater", "greater_equal", "gt", "isclose", "isfinite", "isinf",
    "isnan", "isneginf", "isposinf", "le", "less", "less_equal", "logical_and", "logical_not", "logical_or",
    "logical_xor", "lt", "ne", "not_equal", "signbit",
]  # fmt: skip

dispatch.register("equal", native=False)
dispatch.register_float32_only("isclose", "allclose")

_BYTES = ffi.typeof("char *")

EQ: Elementwise = Elementwise("eq", np.equal, predicate=True)
NE: Elementwise = Elementwise("ne", np.not_equal, predicate=True)
LT: Elementwise = Elementwise("lt", np.less, predicate=True)
LE: Elementwise = Elementwise("le", np.less_equal, predicate=True)
GT: Elementwise = Elementwise("gt", np.greater, predicate=True)
GE: Elementwise = Elementwise("ge", np.greater_equal, predicate=True)
_isnan = Elementwise("isnan", np.isnan, predicate=True)
_isinf = Elementwise("isinf", np.isinf, predicate=True)
_isfinite = Elementwise("isfinite", np.isfinite, predicate=True)
_isposinf = Elementwise(composite("isposinf", "x == inf", "x"), np.isposinf, predicate=True)
_isneginf = Elementwise(composite("isneginf", "x == -inf", "x"), np.isneginf, predicate=True)
_signbit = ColdElementwise("signbit", np.signbit, predicate=True)
_logical_not = Elementwise(composite("logical_not", "x == 0", "x"), np.logical_not, predicate=True)
_logical_and = Elementwise(
    composite("logical_and", "(a != 0) * (b != 0)", "a", "b"), np.logical_and, predicate=True
)
_logical_or = Elementwise(
    composite("logical_or", "maximum(a != 0, b != 0)", "a", "b"), np.logical_or, predicate=True
)
_logical_xor = Elementwise(
    composite("logical_xor", "(a != 0) != (b != 0)", "a", "b"), np.logical_xor, predicate=True
)
_bitwise_not = ColdElementwise("bitwise_not", np.invert, kinds=NOT_FLOAT)
BITWISE_AND: Elementwise = ColdElementwise("bitwise_and", np.bitwise_and, kinds=NOT_FLOAT)
BITWISE_OR: Elementwise = ColdElementwise("bitwise_or", np.bitwise_or, kinds=NOT_FLOAT)
BITWISE_XOR: Elementwise = ColdElementwise("bitwise_xor", np.bitwise_xor, kinds=NOT_FLOAT)
_bitwise_left_shift = ColdElementwise("bitwise_left_shift", np.left_shift, kinds=[INTEGER])
_bitwise_right_shift = ColdElementwise("bitwise_right_shift", np.right_shift, kinds=[INTEGER])


@method_and_in_place
def eq(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """Where input == other."""
    return EQ.binary(input, other, out)


@method_and_in_place
def ne(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """Where input != other."""
    return NE.binary(input, other, out)


@method_and_in_place
def lt(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """Where input < other."""
    return LT.binary(input, other, out)


@method_and_in_place
def le(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """Where input <= other."""
    return LE.binary(input, other, out)


@method_and_in_place
def gt(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """Where input > other."""
    return GT.binary(input, other, out)


@method_and_in_place
def ge(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """Where input >= other."""
    return GE.binary(input, other, out)


@method
def isnan(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """Where an element is NaN."""
    return _isnan.unary(input, out)


@method
def isinf(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """Where an element is infinite."""
    return _isinf.unary(input, out)


@method
def isfinite(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """Where an element is neither infinite nor NaN."""
    return _isfinite.unary(input, out)


@method
def isposinf(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """Where an element is positive infinity."""
    return _isposinf.unary(input, out)


@method
def isneginf(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """Where an element is negative infinity."""
    return _isneginf.unary(input, out)


@method
def signbit(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """Where the sign bit is set, as it is in -0.0."""
    return _signbit.unary(input, out)


@method_and_in_place
def logical_not(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """Where an element is zero."""
    return _logical_not.unary(input, out)


@method_and_in_place
def logical_and(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """Where both are nonzero."""
    return _logical_and.binary(input, other, out)


@method_and_in_place
def logical_or(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """Where either is nonzero."""
    return _logical_or.binary(input, other, out)


@method_and_in_place
def logical_xor(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """Where exactly one is nonzero."""
    return _logical_xor.binary(input, other, out)


@method_and_in_place
def bitwise_not(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """Every bit of an integer or bool inverted."""
    element = layout_in("bitwise_not", input).dtype
    if element is bool_:
        return _logical_not.unary(input, out)
    return BITWISE_XOR.binary(input, -1, out) if element in INTEGERS else _bitwise_not.unary(input, out)


@method_and_in_place
def bitwise_and(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """The bits that are set in both."""
    return BITWISE_AND.binary(input, other, out)


@method_and_in_place
def bitwise_or(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """The bits that are set in either."""
    return BITWISE_OR.binary(input, other, out)


@method_and_in_place
def bitwise_xor(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """The bits that are set in exactly one."""
    return BITWISE_XOR.binary(input, other, out)


@method_and_in_place
def bitwise_left_shift(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """`input` shifted left by `other` bits."""
    return _bitwise_left_shift.binary(input, other, out)


@method_and_in_place
def bitwise_right_shift(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """`input` shifted right by `other` bits, keeping its sign."""
    return _bitwise_right_shift.binary(input, other, out)


@method
def isclose(
    input: Tensor, other: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Tensor:
    """Where |input - other| <= atol + rtol * |other|, or the two are equal."""
    first, second = layout_in("isclose", input), layout_in("isclose", other)
    if first.dtype is not second.dtype:
        raise RuntimeError(f"isclose: the dtypes of {first} and {second} differ")
    if not (rtol >= 0 and atol >= 0):
        raise RuntimeError(f"isclose: tolerances cannot be negative, got rtol={rtol} and atol={atol}")
    broadcast_shape("isclose", (first.shape, second.shape))
    return through_numpy(np.isclose, input, other, rtol, atol, equal_nan)


@method
def allclose(
    input: Tensor, other: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> bool:
    """Whether `isclose` holds everywhere."""
    return bool(isclose(input, other, rtol, atol, equal_nan).numpy().all())


def _bytes_of(tensor: Tensor) -> Any:
    """The memory of a dense tensor, which is quicker to reach than a NumPy view."""
    return ffi.buffer(ffi.cast(_BYTES, tensor.data_ptr()), tensor._layout.nbytes)


@method
def equal(input: Tensor, other: Tensor) -> bool:
    """Whether the two tensors have the same shape and equal elements."""
    first, second = layout_in("equal", input), layout_in("equal", other)
    if first is second and first.is_contiguous and first.dtype in INTEGERS:
        return bool(_bytes_of(input) == _bytes_of(other))
    if first.shape != second.shape:
        return False
    differs = NE.binary(input, other)
    return 1 not in _bytes_of(differs)[:]


not_equal = alias("not_equal", ne)
less = alias("less", lt)
less_equal = alias("less_equal", le)
greater = alias("greater", gt)
greater_equal = alias("greater_equal", ge)
