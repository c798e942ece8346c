"""Operations that choose among their operands' values. A Python number among them is rounded once."""

from __future__ import annotations

from collections.abc import Callable
from math import copysign
from typing import Any, overload

import numpy as np

from tensorlib._core import dispatch
from tensorlib._core.arrays import through_numpy
from tensorlib._core.copying import cast, deliver, dense
from tensorlib._core.dtypes import COMPUTED_IN_FLOAT32, bool_, dtype, int32, int64, uint8
from tensorlib._core.elementwise import Operand, common_dtype
from tensorlib._core.integer_maps import has_integer_kernel, integer_plan
from tensorlib._core.launching import Plan, launch
from tensorlib._core.layout import Layout, broadcast_shape, layout_cache
from tensorlib._core.methods import alias, attach, method_and_in_place
from tensorlib._core.program import PROGRAMS, map_plan, run_program
from tensorlib._core.scalars import fill_value, stored_number, value_range
from tensorlib._core.tensor import Tensor, layout_in
from tensorlib._core.watching import watchers
from tensorlib.ops.binary import maximum, minimum

__all__ = ["clamp", "clamp_max", "clamp_min", "clip", "masked_fill", "where"]

dispatch.register("masked_fill", "clamp_min", "clamp_max", "clip")

_PLAIN_BOUNDS = frozenset({int, float, type(None)})


def _choose(
    function: str, fallback: Callable[..., Any], element: dtype, operands: list[Tensor], out: Tensor | None
) -> Tensor:
    if element in COMPUTED_IN_FLOAT32:
        return run_program(PROGRAMS[function], element, operands, out)
    if has_integer_kernel(function, element, operands):
        return deliver(
            function,
            launch(integer_plan(function, element, *[each._layout for each in operands]), *operands),
            out,
        )
    broadcast_shape(function, [each.shape for each in operands])
    return deliver(function, through_numpy(fallback, *operands), out)


def _candidate(operation: str, value: Operand, element: dtype) -> Tensor:
    if isinstance(value, Tensor):
        return cast(value, element)
    return stored_number(operation, value, element)


@overload
def where(condition: Tensor) -> tuple[Tensor, ...]: ...
@overload
def where(condition: Tensor, input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor: ...
def where(condition: Tensor, input: Any = None, other: Any = None, *, out: Tensor | None = None) -> Any:
    """`input` where the condition holds and `other` elsewhere; given neither, the indices where it holds."""
    layout = layout_in("where", condition)
    if input is None and other is None:
        return condition.nonzero(as_tuple=True)
    if layout.dtype not in (bool_, uint8):
        raise RuntimeError(f"where: the condition must be a bool tensor, not {layout}")
    element = common_dtype("where", (input, other))
    choices = [_candidate("where", each, element) for each in (input, other)]
    return _choose("where", np.where, element, [condition, *choices], out)


def _where_method(self: Tensor, condition: Tensor, other: Operand) -> Tensor:
    """This tensor where the condition holds, and `other` elsewhere."""
    return where(condition, self, other)


attach("where", _where_method)


@method_and_in_place
def masked_fill(input: Tensor, mask: Tensor, value: Operand, *, out: Tensor | None = None) -> Tensor:
    """`input` with `value` where the mask is true."""
    layout, mask_layout = layout_in("masked_fill", input), layout_in("masked_fill", mask)
    if mask_layout.dtype is not bool_:
        raise RuntimeError(f"masked_fill: the mask must be a bool tensor, not {mask_layout}")
    if mask_layout.shape != layout.shape:
        broadcast_shape("masked_fill", (layout.shape, mask_layout.shape))
    operands = [mask, fill_value("masked_fill", value, layout.dtype), input]
    result = _choose("where", np.where, layout.dtype, operands, out)
    return dense(result) if out is None else out  # contiguous, as in PyTorch


def _bound(value: Operand, element: dtype, is_upper: bool) -> Tensor:
    """An integer bound beyond the dtype's range on its own side limits nothing."""
    if not (element.is_floating_point or isinstance(value, Tensor)):
        low, high = value_range(element)
        value = min(value, high) if is_upper else max(value, low)
    return _candidate("clamp", value, element)


@layout_cache
def _clamp_calls(layout: Layout, low: Any, high: Any, *signs: object) -> list[tuple[Plan, list[Tensor]]]:
    """The launches for plain numbers as bounds, if no cast is needed. `signs` keep 0.0 and -0.0 apart."""
    element, given = layout.dtype, {"maximum": low, "minimum": high}
    given = {function: each for function, each in given.items() if each is not None}
    if element in COMPUTED_IN_FLOAT32 and given:
        bounds = [stored_number("clamp", each, element) for each in given.values()]
        program = PROGRAMS["clamp" if len(given) == 2 else next(iter(given))]
        return [(map_plan(program, element, layout, *[each._layout for each in bounds]), bounds)]
    calls = []
    if element in (int32, int64) and float not in (type(low), type(high)):
        for function, each in given.items():
            bound = _bound(each, element, function == "minimum")
            calls.append((plan := integer_plan(function, element, layout, bound._layout), [bound]))
            layout = plan.layout
    return calls


@method_and_in_place
def clamp(
    input: Tensor, min: Operand | None = None, max: Operand | None = None, *, out: Tensor | None = None
) -> Tensor:
    """`input` raised to `min`, then lowered to `max`. A NaN in any of them gives NaN."""
    # Bounds are mostly plain numbers, and tensors often small, so the call's own cost counts.
    layout = layout_in("clamp", input)
    if out is None and type(min) in _PLAIN_BOUNDS and type(max) in _PLAIN_BOUNDS and not watchers:
        signs = min == 0 and copysign(1, min), max == 0 and copysign(1, max)
        if calls := _clamp_calls(layout, min, max, *signs):
            for plan, bounds in calls:
                input = launch(plan, input, *bounds)
            return input
    if min is None and max is None:
        raise RuntimeError("clamp: at least one of min and max is needed")
    element = common_dtype("clamp", [input, *(each for each in (min, max) if each is not None)])
    operands = [cast(input, element)]
    operands += [
        _bound(each, element, upper) for each, upper in ((min, False), (max, True)) if each is not None
    ]
    if len(operands) == 3 and has_integer_kernel("maximum", element, ()):
        broadcast_shape("clamp", [each.shape for each in operands])
        return minimum(maximum(*operands[:2]), operands[2], out=out)
    if len(operands) == 3:
        return _choose(
            "clamp", lambda x, low, high: np.minimum(np.maximum(x, low), high), element, operands, out
        )
    if min is None:
        return _choose("minimum", np.minimum, element, operands, out)
    return _choose("maximum", np.maximum, element, operands, out)


@method_and_in_place
def clamp_min(input: Tensor, min: Operand, *, out: Tensor | None = None) -> Tensor:
    """`input` raised to `min`."""
    return clamp(input, min, None, out=out)


@method_and_in_place
def clamp_max(input: Tensor, max: Operand, *, out: Tensor | None = None) -> Tensor:
    """`input` lowered to `max`."""
    return clamp(input, None, max, out=out)


clip = alias("clip", clamp)
