"""Running totals along an axis."""

from __future__ import annotations

from collections.abc import Callable

import tensorlib as tl
from onnx_frontend._graph.operator import Int, op
from onnx_frontend.ops._rules import same_shape, wrap_axis
from tensorlib import Tensor


def _running(name: str, scan: Callable[..., Tensor], start: int) -> None:
    @op(name, kernel=scan.__name__, shape=same_shape)
    def running(x: Tensor, axis: Int, *, exclusive: int = 0, reverse: int = 0) -> Tensor:
        axis = wrap_axis(axis, x.ndim)
        totals = scan(x.flip(axis) if reverse else x, axis, dtype=x.dtype)
        if exclusive and x.numel():
            first = tl.full_like(totals.narrow(axis, 0, 1), start)
            totals = tl.cat([first, totals.narrow(axis, 0, x.shape[axis] - 1)], axis)
        return totals.flip(axis) if reverse else totals


_running("CumSum", tl.cumsum, 0)
_running("CumProd", tl.cumprod, 1)


@op("LogCumSumExp", kernel="logcumsumexp", shape=same_shape)
def log_cum_sum_exp(x: Tensor, *, axis: int = 0) -> Tensor:
    return tl.logcumsumexp(x, wrap_axis(axis, x.ndim))
