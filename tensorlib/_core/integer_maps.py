"""Native elementwise functions of masks, counters and indices."""

from __future__ import annotations

from collections.abc import Sequence

from tensorlib._core.dtypes import bool_, dtype, int32, int64, uint8
from tensorlib._core.launching import Plan
from tensorlib._core.layout import Layout, plan_cache
from tensorlib._core.loops import elementwise_axes, fill_loop
from tensorlib._core.program import result_layout
from tensorlib._core.runtime import ffi, lib

_ON_BOOL = frozenset({
    "bitwise_and", "bitwise_or", "bitwise_xor", "eq", "ge", "gt", "le", "logical_and", "logical_not",
    "logical_or", "logical_xor", "lt", "maximum", "minimum", "mul", "ne", "where",
})  # fmt: skip
_ON_INTEGERS = _ON_BOOL | {"abs", "add", "div", "floor_divide", "fmod", "neg", "remainder", "sub"}
_FUNCTIONS = {bool_: _ON_BOOL, uint8: _ON_INTEGERS, int32: _ON_INTEGERS, int64: _ON_INTEGERS}


def has_integer_kernel(function: str, common: dtype, operands: Sequence[object]) -> bool:
    return function in _FUNCTIONS.get(common, ()) and (len(operands) < 3 or function == "where")


@plan_cache
def integer_plan(function: str, element: dtype, *inputs: Layout) -> Plan:
    layouts = result_layout(function, element, inputs), *inputs
    native = ffi.new("tl_integer_map_plan *")
    native.function = getattr(lib, f"TL_{function.upper()}")
    arrays = fill_loop(native.loop, elementwise_axes(layouts), [each.dtype for each in layouts])
    return Plan("map_integers", native, layouts[0], arrays)
