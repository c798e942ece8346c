"""Eager elementwise calls: promotion, then the native kernel, or NumPy for integers and float64."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensorlib._core import dtypes
from tensorlib._core.arrays import through_numpy
from tensorlib._core.copying import cast, deliver
from tensorlib._core.dtypes import (
    NARROW_FLOATS,
    dtype,
    float32,
    promote_operands,
    scalar_dtype,
    to_numpy_dtype,
)
from tensorlib._core.layout import Layout, broadcast_shape, plan_cache
from tensorlib._core.program import PROGRAMS, SCALAR, MapPlan, Program, float_operand, map_plan, run_program
from tensorlib._core.runtime import lib, raise_status
from tensorlib._core.tensor import Tensor, allocate

Number = bool | int | float
Operand = Tensor | Number

_NATIVE = (*NARROW_FLOATS, float32)
_map2, _map_scalar = lib.tl_map2, lib.tl_map_scalar


def _common_of(kinds: Sequence[Layout | dtype]) -> dtype:
    """Tensors appear as their layouts, and numbers as the dtypes that they stand for."""
    layouts = [each for each in kinds if isinstance(each, Layout)]
    return promote_operands(
        [each.dtype for each in layouts if each.shape],
        [each.dtype for each in layouts if not each.shape],
        [each for each in kinds if isinstance(each, dtype)],
    )


def common_dtype(operation: str, operands: Sequence[object]) -> dtype:
    kinds = [each._layout if isinstance(each, Tensor) else scalar_dtype(each) for each in operands]
    known = [each for each in kinds if each is not None]
    if len(known) < len(kinds):
        given = ", ".join(type(each).__name__ for each in operands)
        raise TypeError(f"{operation}: expected Tensors or numbers, got {given}")
    return _common_of(known)


class Elementwise:
    """One eager operation.

    `program` is a native function's name, or a Program. `fallback` computes it on arrays of the common
    dtype when that is not a native one. `makes_float` turns integer operands into float32, and a
    `predicate` gives bool.
    """

    def __init__(
        self,
        program: str | Program,
        fallback: Callable[..., Any],
        *,
        makes_float: bool = False,
        predicate: bool = False,
    ) -> None:
        self.program = PROGRAMS[program] if isinstance(program, str) else program
        self.name = self.program.name
        self.fallback, self.makes_float, self.predicate = fallback, makes_float, predicate
        self._quick_plan = plan_cache(self._make_quick_plan)

    def _dtypes(self, common: dtype) -> tuple[dtype, dtype]:
        """The dtypes of the computation and of its result."""
        if self.makes_float and not common.is_floating_point:
            common = float32
        return common, dtypes.bool_ if self.predicate else common

    def _make_quick_plan(self, *kinds: Layout | dtype) -> MapPlan | None:
        common, result = self._dtypes(_common_of(kinds))
        if common not in _NATIVE:
            return None
        return map_plan(
            self.program, result, *(each if isinstance(each, Layout) else SCALAR for each in kinds)
        )

    def __call__(self, *operands: Operand, out: Tensor | None = None) -> Tensor:
        """The general way in. `unary` and `binary` are quicker on small tensors."""
        common, result = self._dtypes(common_dtype(self.name, operands))
        if common in _NATIVE:
            inputs = [each if isinstance(each, Tensor) else float_operand(float(each)) for each in operands]
            return run_program(self.program, result, inputs, out)
        broadcast_shape(self.name, [each.shape for each in operands if isinstance(each, Tensor)])
        # As in PyTorch, a number wraps around to an integer dtype that cannot hold it.
        arrays = [
            cast(each, common)
            if isinstance(each, Tensor)
            else np.asarray(each).astype(to_numpy_dtype(common))
            for each in operands
        ]
        return deliver(self.name, through_numpy(self.fallback, *arrays, result=result), out)

    def unary(self, x: Tensor, out: Tensor | None = None) -> Tensor:
        if not isinstance(x, Tensor):
            raise TypeError(f"{self.name}: expected a Tensor, got {type(x).__name__}")
        plan = self._quick_plan(x._layout) if out is None else None
        if plan is None:
            return self(x, out=out)
        result = allocate(plan.layout)
        if status := _map2(plan.native, result._address, x._address, 0):
            raise_status(status)
        return result

    def binary(self, a: Operand, b: Operand, out: Tensor | None = None) -> Tensor:
        if out is None and isinstance(a, Tensor):
            if isinstance(b, Tensor):
                if plan := self._quick_plan(a._layout, b._layout):
                    result = allocate(plan.layout)
                    if status := _map2(plan.native, result._address, a._address, b._address):
                        raise_status(status)
                    return result
            elif (kind := scalar_dtype(b)) and (plan := self._quick_plan(a._layout, kind)):
                result = allocate(plan.layout)
                if status := _map_scalar(plan.native, result._address, a._address, float(b)):
                    raise_status(status)
                return result
        return self(a, b, out=out)
