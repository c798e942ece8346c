"""Running sums, products and extremes, and differences between neighbours."""

from __future__ import annotations

import numpy as np

from tensorlib._core import dispatch, dtypes
from tensorlib._core.arrays import Array, through_numpy, wide_array
from tensorlib._core.copying import cast, deliver
from tensorlib._core.layout import wrap_dim
from tensorlib._core.methods import method
from tensorlib._core.positions import chosen_along
from tensorlib._core.results import Pair, ValuesAndIndices
from tensorlib._core.spelling import accepts_axis
from tensorlib._core.tensor import Tensor, layout_in
from tensorlib.ops.joining import cat
from tensorlib.ops.reductions import total_dtype

__all__ = ["cummax", "cummin", "cumprod", "cumsum", "diff", "logcumsumexp"]

dispatch.register_float32_only(*__all__)


def _scan(
    name: str, ufunc: np.ufunc, input: Tensor, dim: int, element: dtypes.dtype, out: Tensor | None
) -> Tensor:
    """A running total is one long chain of roundings, so floats keep it in float64."""
    dim = wrap_dim(name, dim, input.ndim)

    def accumulate(x: Array) -> Array:
        return ufunc.accumulate(np.atleast_1d(x), dim, x.dtype).reshape(x.shape)

    wide = cast(input, dtypes.float64 if element.is_floating_point else element)
    return deliver(name, through_numpy(accumulate, wide, result=element), out)


@method
@accepts_axis
def cumsum(
    input: Tensor, dim: int, *, dtype: dtypes.dtype | None = None, out: Tensor | None = None
) -> Tensor:
    """The running sum. Each element is rounded once."""
    return _scan("cumsum", np.add, input, dim, total_dtype("cumsum", input, dtype), out)


@method
@accepts_axis
def cumprod(
    input: Tensor, dim: int, *, dtype: dtypes.dtype | None = None, out: Tensor | None = None
) -> Tensor:
    """The running product. Each element is rounded once."""
    return _scan("cumprod", np.multiply, input, dim, total_dtype("cumprod", input, dtype), out)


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
    return _scan("logcumsumexp", np.logaddexp, input, dim, input.dtype, out)


def _running_extreme(
    name: str, ufunc: np.ufunc, input: Tensor, dim: int, out: Pair | None
) -> ValuesAndIndices:
    dim = wrap_dim(name, dim, len(layout_in(name, input).shape))
    rows = np.moveaxis(np.atleast_1d(wide_array(input)), dim, -1)
    is_record = (rows == ufunc.accumulate(rows, -1)) | (rows != rows)
    positions = np.maximum.accumulate(is_record * np.arange(rows.shape[-1]), -1)
    return chosen_along(name, input, dim, positions, True, out)


@method
def cummax(input: Tensor, dim: int, *, out: Pair | None = None) -> ValuesAndIndices:
    """The running maximum, and the last position at which it was seen."""
    return _running_extreme("cummax", np.maximum, input, dim, out)


@method
def cummin(input: Tensor, dim: int, *, out: Pair | None = None) -> ValuesAndIndices:
    """The running minimum, and the last position at which it was seen."""
    return _running_extreme("cummin", np.minimum, input, dim, out)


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
    joined = cat([each for each in ((prepend, input, append) if n else [input]) if each is not None], dim)
    return deliver("diff", through_numpy(np.diff, joined, n, dim, result=joined.dtype), out)
