"""The native copy that pads, reverses and rotates."""

from __future__ import annotations

from collections.abc import Sequence

from tensorlib._core.launching import Plan
from tensorlib._core.layout import Layout, Shape, dense_layout
from tensorlib._core.runtime import ffi, lib

# Along one dimension of the result: a length, where it starts in the source, and the source's step.
Run = tuple[int, int, int]
FILLED: int = lib.TL_FILLED  # as a start: the run holds the filler


def runs_plan(source: Layout, runs: Sequence[Sequence[Run]], order: Shape | None = None) -> Plan:
    """Up to three runs for each dimension. The kernel takes the source, and the filler if there is one."""
    result = dense_layout(source.dtype, tuple(sum(run[0] for run in each) for each in runs), order)
    axes: list[list[Run]] = []  # in bytes, from the innermost
    for dim in reversed(order or range(len(runs))):
        stride = source.byte_strides[dim]
        axis = [(n, FILLED if at == FILLED else at * stride, step * stride) for n, at, step in runs[dim] if n]
        if len(axis) == 1 and axis[0][:2] == (1, 0):
            continue
        if axes and len(axes[-1]) == 1:
            [(width, start, pitch)] = axes[-1]
            if start == 0 and all(n == 1 or at == FILLED or step == width * pitch for n, at, step in axis):
                axes[-1] = [(n * width, at, pitch) for n, at, _ in axis]
                continue
        axes.append(axis)
    axes += [[(1, 0, 0)]] * (2 - len(axes))
    table = ffi.new("tl_runs[]", [(axis,) for axis in reversed(axes)])
    native = ffi.new("tl_rearrange_plan *", (table, len(axes), source.dtype.itemsize))
    return Plan("rearrange" if result.numel else "nothing", native, result, table)
