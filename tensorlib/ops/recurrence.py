"""The loop of an LSTM or a GRU over time, as one native call."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tensorlib._core import dispatch
from tensorlib._core.copying import cast, dense
from tensorlib._core.dtypes import (
    COMPUTED_IN_FLOAT32,
    INTEGERS,
    bfloat16,
    checked_dtype,
    dtype,
    float32,
    int64,
)
from tensorlib._core.launching import Plan, launch
from tensorlib._core.layout import Layout, dense_layout, plan_cache
from tensorlib._core.rows import kernel_dtype, kernel_operand
from tensorlib._core.runtime import ffi
from tensorlib._core.tensor import Tensor, allocate, layout_in
from tensorlib.ops.matmul import product_plan
from tensorlib.ops.packing import PackedLayout, PackedWeight

_NAME = "recurrent_scan"
_LSTM, _GRU = "ifgo", "rzn"

dispatch.register(_NAME)


@plan_cache
def _plan(
    gates: str,
    reverse: bool,
    element: dtype,
    projected: Layout,
    weight: Layout | PackedLayout,
    bias: Layout | None,
    candidate: Layout | PackedLayout | None,
    *state: Layout,
) -> Plan:
    order = next((each for each in (_LSTM, _GRU) if sorted(each) == sorted(gates)), None)
    if order is None:
        raise ValueError(f"{_NAME}: gates must be an order of {_LSTM!r} or of {_GRU!r}, not {gates!r}")
    if candidate and not (order == _GRU and gates.endswith("n")):
        raise ValueError(f"{_NAME}: a candidate_weight needs the gates 'rzn' or 'zrn', not {gates!r}")
    parts = len(gates) - bool(candidate)
    if len(weight.shape) != 2 or weight.shape[0] != parts * weight.shape[1]:
        raise RuntimeError(f"{_NAME}: the weight must be [{parts} * hidden, hidden], not {weight}")
    width, size = weight.shape
    if candidate and candidate.shape != (size, size):
        raise RuntimeError(f"{_NAME}: the candidate_weight must be {[size, size]}, not {candidate}")
    if len(projected.shape) != 3 or projected.shape[2] != len(gates) * size:
        raise RuntimeError(f"{_NAME}: the input must be [steps, batch, {len(gates) * size}], not {projected}")
    if bias and bias.shape != (width,):
        raise RuntimeError(f"{_NAME}: the bias needs {width} values, not {bias}")
    (steps, batch, _), count = projected.shape, 2 if order == _LSTM else 1
    if len(state) != count or any(each.shape not in ((batch, size), (1, batch, size)) for each in state):
        raise RuntimeError(
            f"{_NAME}: the state must be {count} tensor(s) of {[batch, size]}, not {list(state)}"
        )
    hidden, native = dense_layout(float32, (batch, size)), ffi.new("tl_recurrence_plan *")
    product = product_plan("linear", hidden, weight, float32, None, None, bias)[0]
    second = product_plan("linear", hidden, candidate, float32)[0] if candidate else None
    assert product
    native.candidate = second.native if second else ffi.NULL
    native.product, native.steps, native.reverse = product.native, steps, reverse
    native.gate_places = [gates.index(each) for each in order]
    native.hidden_dtype, native.cell_dtype = state[0].dtype._code, state[-1].dtype._code
    native.out_dtype = element._code
    return Plan(
        "recurrence", native, dense_layout(element, (steps, batch, size)), (product, second), results=3
    )


def _bad_lengths(projected: Tensor) -> ValueError:
    steps, batch, _ = projected.shape
    return ValueError(f"{_NAME}: the sequences need {batch} integer lengths from 0 to {steps}")


def recurrent_scan(
    projected: Tensor,
    state: Sequence[Tensor],
    weight: Tensor | PackedWeight,
    bias: Tensor | None = None,
    *,
    gates: str = "ifgo",
    reverse: bool = False,
    lengths: Tensor | None = None,
    candidate_weight: Tensor | PackedWeight | None = None,
    out_dtype: dtype | None = None,
) -> tuple[Tensor, ...]:
    """Run an LSTM or a GRU over a sequence. Returns every step's hidden state, and then the last state.

    `projected` is the input's share of the gates, [steps, batch, len(gates) * hidden]; each step adds
    `linear(hidden, weight, bias)` as PyTorch's layers do. `gates` is the order of the parts: of "ifgo" for an
    LSTM, whose `state` is (hidden, cell), or of "rzn" for a GRU, whose `state` is (hidden,). The state is
    float32 between steps. Results are rounded once to `out_dtype`, or else to the hidden state's dtype.

    With `lengths`, each sequence runs over its own first steps and gives zeros after them. An empty one ends
    in zeros. With a `candidate_weight`, a GRU's reset gate acts on the state before the product with that
    matrix, and `weight` and `bias` are for the other two gates.
    """
    if not isinstance(state, (tuple, list)) or not state:
        raise TypeError(f"{_NAME}: the state must be a tuple of one or two Tensors")
    if not isinstance(gates, str):
        raise TypeError(f"{_NAME}: gates must be a string such as {_LSTM!r}, not {gates!r}")
    tensors = [projected, *state]
    if not isinstance(weight, PackedWeight):
        tensors.append(weight)
    if not isinstance(candidate_weight, PackedWeight | None):
        tensors.append(candidate_weight)
    if bias is not None:
        tensors.append(bias)
    for each in tensors:
        if (layout := layout_in(_NAME, each)).dtype not in COMPUTED_IN_FLOAT32:
            raise RuntimeError(f"{_NAME}: expected half or float32 operands, got {layout}")
    element = checked_dtype(_NAME, out_dtype or state[0].dtype)
    if element not in COMPUTED_IN_FLOAT32:
        raise RuntimeError(f"{_NAME}: the result is half or float32, not {element}")
    if isinstance(weight, Tensor) and weight.dtype is bfloat16:
        weight = cast(weight, float32)
    if isinstance(candidate_weight, Tensor) and candidate_weight.dtype is bfloat16:
        candidate_weight = cast(candidate_weight, float32)
    projected, state = dense(projected, float32), [kernel_operand(each) for each in state]
    bias = None if bias is None else kernel_operand(bias)
    layouts: list[Any] = [
        None if each is None else each._layout for each in (projected, weight, bias, candidate_weight)
    ]
    plan = _plan(gates, bool(reverse), kernel_dtype(element), *layouts, *[each._layout for each in state])
    last = [allocate(dense_layout(plan.layout.dtype, each.shape)) for each in state]
    no_cell = [None] * (2 - len(state))
    if lengths is not None:
        if layout_in(_NAME, lengths).shape != projected.shape[1:2] or lengths.dtype not in INTEGERS:
            raise _bad_lengths(projected)
        lengths = dense(lengths, int64)
    try:
        steps = launch(
            plan, *last, *no_cell, projected, *state, *no_cell, weight, bias, candidate_weight, lengths
        )
    except IndexError:
        raise _bad_lengths(projected) from None
    return tuple(cast(each, element) for each in (steps, *last))
