"""Elementwise programs: one or more native functions, computed in float32 and rounded once."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

from tensorlib._core import dispatch
from tensorlib._core.copying import apart_from, check_destination
from tensorlib._core.dtypes import dtype, float32
from tensorlib._core.launching import Plan, launch
from tensorlib._core.layout import Layout, broadcast_shape, dense_layout, plan_cache
from tensorlib._core.loops import elementwise_axes, fill_loop
from tensorlib._core.runtime import ffi, lib, native_names
from tensorlib._core.tensor import Tensor, borrow

FUNCTION_CODES = native_names(lib.tl_function_name)
MAX_INPUTS: int = lib.TL_MAX_OPERANDS - 1
MAX_REGISTERS: int = lib.TL_MAX_REGISTERS
SCALAR = dense_layout(float32, ())
_layout_of = operator.attrgetter("_layout")

dispatch.register(*FUNCTION_CODES)

# A function's name, and the registers of its arguments.
Instruction = tuple[str, tuple[int, ...]]


def arity(function: str) -> int:
    return int(lib.tl_function_arity(FUNCTION_CODES[function]))


class Program:
    """Registers hold the inputs, then the constants, then each instruction's result in turn."""

    def __init__(
        self, name: str, inputs: int, constants: Sequence[float], code: Sequence[Instruction]
    ) -> None:
        first_result = inputs + len(constants)
        self.name = name
        self.inputs = inputs
        self.in_numpy: Callable[..., Any] | None = None  # the same function, which float64 can take
        self.registers = first_result + len(code)
        self.constants = ffi.new("float[]", list(constants))
        rows = [
            (FUNCTION_CODES[f], first_result + i, (*arguments, 0, 0)[:3])
            for i, (f, arguments) in enumerate(code)
        ]
        self.code = ffi.new("tl_instruction[]", rows)


PROGRAMS = {
    name: Program(name, arity(name), (), [(name, tuple(range(arity(name))))]) for name in FUNCTION_CODES
}


@plan_cache
def _plan_into(program: Program, out: Layout, *inputs: Layout) -> Plan:
    layouts, native = (out, *inputs), ffi.new("tl_map_plan *")
    arrays = fill_loop(native.loop, elementwise_axes(layouts), [each.dtype for each in layouts])
    native.constant_count, native.constants = len(program.constants), program.constants
    native.length, native.code = len(program.code), program.code
    native.register_count = program.registers
    return Plan("map", native, out, (program, arrays))


def result_layout(operation: str, element: dtype, inputs: Sequence[Layout]) -> Layout:
    """As in PyTorch, the result lies in memory as the first input of its full size does."""
    shape = broadcast_shape(operation, [each.shape for each in inputs])
    leader = next((each for each in inputs if each.shape == shape and 0 not in each.strides), None)
    return dense_layout(element, shape, leader.memory_order() if leader else None)


@plan_cache
def map_plan(program: Program, element: dtype, *inputs: Layout) -> Plan:
    return _plan_into(program, result_layout(program.name, element, inputs), *inputs)


@functools.lru_cache(maxsize=1024)
def _float_operand(value: float, sign_of_zero: float) -> Tensor:
    cell = ffi.new("float *", value)
    return borrow(cell, int(ffi.cast("uintptr_t", cell)), SCALAR, False)


def float_operand(value: float) -> Tensor:
    """A number as a float32 operand: it is never rounded to half."""
    return _float_operand(value, value or math.copysign(1, value))


def run_program(
    program: Program, element: dtype, inputs: Sequence[Tensor], out: Tensor | None = None
) -> Tensor:
    """Run on `program.inputs` tensors of any dtypes, for a result of dtype `element`."""
    plan = map_plan(program, element, *map(_layout_of, inputs))
    if out is None:
        return launch(plan, *inputs)
    check_destination(program.name, out, plan.layout.shape, element)
    inputs = [apart_from(out, each) for each in inputs]
    return launch(_plan_into(program, out._layout, *map(_layout_of, inputs)), *inputs, out=out)
