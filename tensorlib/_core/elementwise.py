"""Eager elementwise calls: promotion, then the native kernel, or NumPy for float64 and rare integers."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensorlib._core import dispatch, dtypes
from tensorlib._core.arrays import from_numpy, through_numpy
from tensorlib._core.converting import converted
from tensorlib._core.copying import cast, deliver, overlaps
from tensorlib._core.dtypes import (
    BOOLEAN,
    COMPLEX,
    COMPUTED_IN_FLOAT32,
    FLOATING,
    INTEGER,
    bool_,
    dtype,
    float32,
    int64,
    promote_operands,
    scalar_dtype,
    to_numpy_dtype,
)
from tensorlib._core.integer_maps import has_integer_kernel, integer_plan
from tensorlib._core.launching import Plan, launch
from tensorlib._core.layout import Layout, broadcast_shape, dense_layout, layout_cache
from tensorlib._core.program import PROGRAMS, SCALAR, Program, float_operand, map_plan, run_program
from tensorlib._core.tensor import NOWHERE, Tensor, meta_tensor

Number = bool | int | float
Operand = Tensor | Number

NOT_BOOL, NOT_FLOAT, FLOAT_ONLY = (INTEGER, FLOATING), (BOOLEAN, INTEGER), (FLOATING,)
_DIVISIONS = ("div", "floor_divide", "fmod", "remainder")  # which can fail on integers
_ON_COMPLEX = frozenset({
    "abs", "add", "addcmul", "cos", "cosh", "div", "eq", "exp", "isfinite", "isinf", "isnan", "log", "mul",
    "ne", "neg", "pow", "reciprocal", "rsqrt", "sin", "sinh", "sqrt", "square", "sub", "tan", "tanh",
})  # fmt: skip


@layout_cache
def _common_of(*kinds: Layout | dtype) -> dtype:
    """Tensors appear as their layouts, and numbers as the dtypes that they stand for."""
    layouts = [each for each in kinds if isinstance(each, Layout)]
    return promote_operands(
        [each.dtype for each in layouts if each.shape],
        [each.dtype for each in layouts if not each.shape],
        [dtypes.with_default(each) for each in kinds if isinstance(each, dtype)],
    )


def _kinds_of(operation: str, operands: Sequence[object]) -> list[Layout | dtype]:
    kinds = []
    for each in operands:
        if (kind := each._layout if isinstance(each, Tensor) else scalar_dtype(each)) is None:
            given = ", ".join(type(each).__name__ for each in operands)
            raise TypeError(f"{operation}: expected Tensors or numbers, got {given}")
        kinds.append(kind)
    return kinds


def common_dtype(operation: str, operands: Sequence[object]) -> dtype:
    return _common_of(*_kinds_of(operation, operands))


class Elementwise:
    """One eager operation.

    `program` is a native function's name, or a Program. `fallback` computes it on arrays of the common
    dtype when that is not a native one. `makes_float` gives integer operands the default dtype, a
    `predicate` gives bool, and `kinds` are the kinds of common dtype that it accepts.
    """

    def __init__(
        self,
        program: str | Program,
        fallback: Callable[..., Any],
        *,
        makes_float: bool = False,
        predicate: bool = False,
        kinds: Sequence[int] = (BOOLEAN, INTEGER, FLOATING),
    ) -> None:
        self.name = program if isinstance(program, str) else program.name
        self.program = self._find(program)
        self.fallback, self.makes_float, self.predicate, self.kinds = fallback, makes_float, predicate, kinds
        if self.program:
            self.program.in_numpy = fallback
        self._can_fail = self.name in _DIVISIONS and not makes_float
        self._known_dtypes = layout_cache(lambda *kinds: self._dtypes(kinds))
        self._quick_plan = layout_cache(self._make_quick_plan)
        self._integer_call = layout_cache(self._make_integer_call)

    def _find(self, program: str | Program) -> Program | None:
        return PROGRAMS[program] if isinstance(program, str) else program

    def _dtypes(self, operands: Sequence[Layout | dtype]) -> tuple[dtype, dtype]:
        """The dtypes of the computation and of its result."""
        common = _common_of(*operands)
        if common._kind == COMPLEX and self.name in _ON_COMPLEX:
            return common, dtypes.bool_ if self.predicate else dtypes.PARTS[
                common
            ] if self.name == "abs" else common
        if common._kind not in self.kinds:
            raise NotImplementedError(f"{self.name}: not defined for {common}")
        if self.makes_float and not common.is_floating_point:
            common = dtypes.default
        return common, dtypes.bool_ if self.predicate else common

    def _make_quick_plan(self, *kinds: Layout | dtype) -> Plan | None:
        """The plan, if one launch does it all. Numbers then enter as `_as_operand` makes them."""
        common, result = self._dtypes(kinds)
        if not any(isinstance(each, Layout) for each in kinds):
            return None
        if common in COMPUTED_IN_FLOAT32 and self.program:
            return map_plan(self.program, result, *(x if isinstance(x, Layout) else SCALAR for x in kinds))
        layouts = [x if isinstance(x, Layout) else dense_layout(common, ()) for x in kinds]
        if has_integer_kernel(self.name, common, kinds) and all(x.dtype is common for x in layouts):
            return integer_plan(self.name, result, *layouts)
        return None

    def _make_integer_call(self, layout: Layout, number: int) -> tuple[Plan, Tensor] | None:
        plan = self._quick_plan(layout, dtypes.int64)
        return (plan, _as_operand(number, plan, layout)) if plan and not self._can_fail else None

    def __call__(self, *operands: Operand, out: Tensor | None = None) -> Tensor:
        """The general way in. `unary` and `binary` are quicker on small tensors."""
        common, result = self._known_dtypes(*_kinds_of(self.name, operands))
        if common in COMPUTED_IN_FLOAT32:
            if self.program:
                inputs = [x if isinstance(x, Tensor) else float_operand(float(x)) for x in operands]
                return run_program(self.program, result, inputs, out)
            common = float32
        if has_integer_kernel(self.name, common, operands):
            inputs = [cast(x, common) if isinstance(x, Tensor) else _number(int(x), common) for x in operands]
            plan = integer_plan(self.name, result, *[each._layout for each in inputs])
            try:
                return deliver(self.name, launch(plan, *inputs), out)
            except ZeroDivisionError:
                pass  # the fallback names it
        tensors = [each for each in operands if isinstance(each, Tensor)]
        shape = broadcast_shape(self.name, [each.shape for each in tensors])
        if any(each._address is NOWHERE for each in tensors):
            return deliver(self.name, meta_tensor(dense_layout(result, shape)), out)
        arrays = [
            converted(x, common) if isinstance(x, Tensor) else _number_array(x, common) for x in operands
        ]
        return deliver(self.name, through_numpy(self.fallback, *arrays, result=result), out)

    def unary(self, x: Tensor, out: Tensor | None = None) -> Tensor:
        if not isinstance(x, Tensor):
            raise TypeError(f"{self.name}: expected a Tensor, got {type(x).__name__}")
        plan = self._quick_plan(x._layout)
        if plan and out is None:
            return launch(plan, x)
        if plan and out is x and _can_update(x, 0, plan):
            return launch(plan, x, out=x)
        return self(x, out=out)

    def binary(self, a: Operand, b: Operand, out: Tensor | None = None) -> Tensor:
        if (
            type(b) is int
            and out is None
            and isinstance(a, Tensor)
            and (call := self._integer_call(a._layout, b))
        ):
            return launch(call[0], a, call[1])
        first = a._layout if isinstance(a, Tensor) else scalar_dtype(a)
        second = b._layout if isinstance(b, Tensor) else scalar_dtype(b)
        if not (first and second and (plan := self._quick_plan(first, second))):
            return self(a, b, out=out)
        if out is not None and (out is not a or self._can_fail or not _can_update(out, b, plan)):
            return self(a, b, out=out)
        try:
            if not isinstance(b, Tensor):
                return launch(plan, a, _as_operand(b, plan, first), out=out)
            return launch(plan, a if isinstance(a, Tensor) else _as_operand(a, plan, second), b, out=out)
        except ZeroDivisionError:
            return self(a, b, out=out)  # which names it

    def as_operator(self, general: Callable[[Tensor, Any], Tensor]) -> Callable[[Tensor, Any], Tensor]:
        """`general`, with a shorter way for the usual operands: between small ones, each frame counts."""
        takes_masks = self.name in ("add", "mul")

        @functools.wraps(general)
        def operator(a: Tensor, b: Any) -> Tensor:
            if isinstance(b, Tensor):
                if plan := self._quick_plan(a._layout, b._layout):
                    return launch(plan, a, b)
                if a._layout.dtype is int64 and b._layout.dtype is bool_ and takes_masks:
                    return operator(a, cast(b, int64))
            elif type(b) is int and (call := self._integer_call(a._layout, b)):
                return launch(call[0], a, call[1])
            elif type(b) is float and (plan := self._quick_plan(a._layout, float32)):
                return launch(plan, a, float_operand(b))
            return general(a, b)

        return general if self._can_fail else operator


class ColdElementwise(Elementwise):
    """An operation with no native form: NumPy computes it, and gets half operands as float32."""

    def _find(self, program: str | Program) -> None:
        dispatch.register_float32_only(self.name)


def _can_update(target: Tensor, other: Operand, plan: Plan) -> bool:
    """Whether the plan for a fresh result may as well write over its first operand."""
    shared = isinstance(other, Tensor) and overlaps(target, other)
    return plan.layout is target._layout and target._owner.writable and not shared


def _as_operand(number: Any, plan: Plan, beside: Any) -> Tensor:
    if plan.kernel == "map":
        return float_operand(float(number))
    return _number(int(number), beside.dtype)


@functools.lru_cache(maxsize=256)
def _number(value: int, element: dtype) -> Tensor:
    array = _number_array(value, element)
    array.flags.writeable = False
    return from_numpy(array)


def _number_array(value: Number, element: dtype) -> Any:
    """As in PyTorch, a number wraps around to an integer dtype that cannot hold it."""
    with np.errstate(over="ignore"):
        return np.asarray(value).astype(to_numpy_dtype(element))
