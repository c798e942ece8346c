"""The native distances between rows."""

from __future__ import annotations

import math

from tensorlib._core.copying import cast, dense
from tensorlib._core.dtypes import dtype, float32
from tensorlib._core.launching import Plan, launch
from tensorlib._core.layout import Shape, dense_layout, plan_cache
from tensorlib._core.rows import kernel_dtype
from tensorlib._core.runtime import ffi
from tensorlib._core.tensor import Tensor


@plan_cache
def _plan(batch: Shape, m: int, n: int, k: int, element: dtype, order: int) -> Plan:
    native = ffi.new("tl_distances_plan *", (math.prod(batch), m, n, k, element._code, order))
    result = dense_layout(element, (*batch, m, n))
    return Plan("distances" if result.numel else "nothing", native, result)


def row_distances(first: Tensor, second: Tensor, batch: Shape, element: dtype, order: int = 2) -> Tensor:
    """Of order 1 or 2, from each row of one matrix to each row of the other. Both broadcast to `batch`."""
    a, b = (dense(each.expand(*batch, *each.shape[-2:]), float32) for each in (first, second))
    plan = _plan(batch, a.shape[-2], b.shape[-2], b.shape[-1], kernel_dtype(element), order)
    return cast(launch(plan, a, b), element)
