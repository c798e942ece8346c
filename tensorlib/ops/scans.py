"""Running sums, products and extremes, and differences between neighbours."""

from __future__ import annotations

import math
import operator

import numpy as np

from tensorlib._core import dispatch, dtypes
from tensorlib._core.arrays import Array, through_numpy
from tensorlib._core.copying import cast, deliver, dense
from tensorlib._core.launching import Plan, launch
from tensorlib._core.layout import (
    Layout,
    dense_layout,
    layout_cache,
    plan_cache,
    wrap_dim,
)
from tensorlib._core.methods import method
from tensorlib._core.positions import take_elements
from tensorlib._core.results import Pair, ValuesAndIndices, deliver_pair
from tensorlib._core.runtime import ffi, lib
from tensorlib._core.spelling import accepts_axis
from tensorlib._core.tensor import Tensor, layout_in
from tensorlib.ops.joining import cat
from tensorlib.ops.reductions import total_dtype

__all__ = ["cummax", "cummin", "cumprod", "cumsum", "diff", "logcumsumexp"]

dispatch.register("cummax", "cummin", "cumprod", "cumsum")
dispatch.register_float32_only("diff", "logcumsumexp")

_COMBINED_BY = {"cumsum": lib.TL_SUM, "cumprod": lib.TL_PRODUCT, "cummax": lib.TL_MAX, "cummin": lib.TL_MIN}


@plan_cache
def _plan(name: str, layout: Layout, dim: int, element: dtypes.dtype) -> tuple[Plan, dtypes.dtype]:
    """The plan, and the dtype in which it takes its terms."""
    shape, dim = layout.shape or (1,), wrap_dim(name, dim, len(layout.shape))
    terms, totals = layout.dtype, element
    if terms not in dtypes.KERNEL_FLOATS or totals not in dtypes.KERNEL_FLOATS:
        terms = totals = dtypes.float64 if element.is_floating_point else dtypes.int64
    if name in ("cummax", "cummin"):
        totals = dtypes.int64
    sizes = math.prod(shape[:dim]), shape[dim], math.prod(shape[dim + 1 :])
    fields = *sizes, _COMBINED_BY[name], terms._code, totals._code
    kernel = "scan" if layout.numel else "nothing"
    return Plan(kernel, ffi.new("tl_scan_plan *", fields), dense_layout(totals, layout.shape)), terms


@layout_cache
def _whole_plan(name: str, layout: Layout, dim: int) -> Plan | None:
    """The plan, if it needs no copy before it or after."""
    plan, terms = _plan(name, layout, dim, layout.dtype)
    return plan if layout.is_contiguous and terms is layout.dtype else None


def _scan(name: str, input: Tensor, dim: int, requested: dtypes.dtype | None, out: Tensor | None) -> Tensor:
    is_plain = requested is out is None and type(dim) is int and isinstance(input, Tensor)
    if is_plain and (whole := _whole_plan(name, input._layout, dim)):
        return launch(whole, input)
    element = total_dtype(name, input, requested)
    plan, terms = _plan(name, input._layout, operator.index(dim), element)
    totals = launch(plan, dense(cast(input, element) if element is dtypes.bool_ else input, terms))
    return deliver(name, cast(totals, element), out)


@method
@accepts_axis
def cumsum(
    input: Tensor, dim: int, *, dtype: dtypes.dtype | None = None, out: Tensor | None = None
) -> Tensor:
    """The running sum. Each element is rounded once."""
    return _scan("cumsum", input, dim, dtype, out)


@method
@accepts_axis
def cumprod(
    input: Tensor, dim: int, *, dtype: dtypes.dtype | None = None, out: Tensor | None = None
) -> Tensor:
    """The running product. Each element is rounded once."""
    return _scan("cumprod", input, dim, dtype, out)


@method
def cumsum_(self: Tensor, dim: int) -> Tensor:
    """`cumsum` in place."""
    return cumsum(self, dim, dtype=self.dtype, out=self)


@method
def cumprod_(self: Tensor, dim: int) -> Tensor:
    """`cumprod` in place."""
    return cumprod(self, dim, dtype=self.dtype, out=self)


@method
def logcumsumexp(input: Tensor, dim: int, *, out: Tensor | None = None) -> Tensor:
    """The running `logsumexp`."""
    if not layout_in("logcumsumexp", input).dtype.is_floating_point:
        raise RuntimeError(f"logcumsumexp: expected a floating-point tensor, got {input._layout}")
    dim = wrap_dim("logcumsumexp", dim, input.ndim)

    def accumulate(x: Array) -> Array:
        return np.logaddexp.accumulate(np.atleast_1d(x), dim).reshape(x.shape)

    return deliver(
        "logcumsumexp", through_numpy(accumulate, cast(input, dtypes.float64), result=input.dtype), out
    )


def _running_extreme(name: str, input: Tensor, dim: int, out: Pair | None) -> ValuesAndIndices:
    layout = layout_in(name, input)
    if layout.dtype.is_complex:
        raise NotImplementedError(f"{name}: not defined for {layout.dtype}")
    plan, terms = _plan(name, layout, operator.index(dim), layout.dtype)
    values = dense(input, terms)
    indices = launch(
        plan, values ^ -(1 << 63) if layout.dtype is dtypes.uint64 else values
    )  # in signed order
    return ValuesAndIndices(*deliver_pair(name, (take_elements(name, input, dim, indices), indices), out))


@method
def cummax(input: Tensor, dim: int, *, out: Pair | None = None) -> ValuesAndIndices:
    """The running maximum, and the last position at which it was seen."""
    return _running_extreme("cummax", input, dim, out)


@method
def cummin(input: Tensor, dim: int, *, out: Pair | None = None) -> ValuesAndIndices:
    """The running minimum, and the last position at which it was seen."""
    return _running_extreme("cummin", input, dim, out)


@method
def diff(
    input: Tensor,
    n: int = 1,
    dim: int = -1,
    prepend: Tensor | None = None,
    append: Tensor | None = None,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """Each element less the one before it, `n` times over."""
    if not layout_in("diff", input).shape or n < 0:
        raise RuntimeError(f"diff: cannot take differences of order {n} in {input._layout}")
    dim = wrap_dim("diff", dim, input.ndim)
    pieces = [each for each in ((prepend, input, append) if n else [input]) if each is not None]
    joined = input if n and len(pieces) == 1 else cat(pieces, dim)
    if n == 1 and joined.dtype in dtypes.COMPUTED_IN_FLOAT32 and (count := joined.shape[dim] - 1) > 0:
        return deliver("diff", joined.narrow(dim, 1, count) - joined.narrow(dim, 0, count), out)
    n = min(n, joined.shape[dim])  # by then nothing is left
    return deliver("diff", through_numpy(np.diff, joined, n, dim, result=joined.dtype), out)
