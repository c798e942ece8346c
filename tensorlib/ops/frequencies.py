"""How values are distributed: histograms, quantiles, the commonest value, and membership."""

from __future__ import annotations

import functools
import math
import operator

import numpy as np

from tensorlib._core import dispatch
from tensorlib._core.arrays import Array, through_numpy, wide_array
from tensorlib._core.copying import deliver, dense
from tensorlib._core.dtypes import float64, int64
from tensorlib._core.elementwise import Operand, common_dtype
from tensorlib._core.layout import Layout, wrap_dim
from tensorlib._core.methods import method
from tensorlib._core.reducing import require_elements
from tensorlib._core.results import ValuesAndIndices
from tensorlib._core.tensor import Tensor, layout_in
from tensorlib.ops.creation import as_tensor

__all__ = ["histc", "isin", "mode", "quantile"]

dispatch.register_float32_only(*__all__)

_FEW_TESTS = 16  # up to which a comparison with each is quicker than a table or a sort


def _ordered(operation: str, input: Tensor) -> Layout:
    if (layout := layout_in(operation, input)).dtype.is_complex:
        raise NotImplementedError(f"{operation}: not defined for {layout.dtype}")
    return layout


@method
def histc(
    input: Tensor, bins: int = 100, min: float = 0, max: float = 0, *, out: Tensor | None = None
) -> Tensor:
    """Counts in equal bins from `min` to `max`, in the input's dtype. With no range, that of the data."""
    element, values = _ordered("histc", input).dtype, wide_array(input).ravel()
    low, high = (
        (float(values.min()), float(values.max())) if min == max and values.size else (float(min), float(max))
    )
    low, high = (low - 1, high + 1) if low == high else (low, high)
    if bins < 1 or not (low < high and math.isfinite(high - low)):
        raise RuntimeError(f"histc: cannot cut the range [{low}, {high}] into {bins} bins")

    def counts(x: Array) -> Array:
        places = ((x[(x >= low) & (x <= high)] - low) * int(bins) / (high - low)).astype(np.int64)
        return np.bincount(np.minimum(places, int(bins) - 1), minlength=bins)

    return deliver("histc", through_numpy(counts, values, result=element), out)


def isin(
    elements: Operand, test_elements: Operand, *, assume_unique: bool = False, invert: bool = False
) -> Tensor:
    """Whether each element is among the test elements."""
    if (
        isinstance(elements, Tensor)
        and isinstance(test_elements, Tensor)
        and elements.dtype is test_elements.dtype is int64
        and 0 < test_elements.numel() <= _FEW_TESTS
    ):
        found = functools.reduce(operator.or_, [elements == each for each in test_elements.ravel().tolist()])
        return dense(~found if invert else found)
    common = common_dtype("isin", (elements, test_elements))
    # A number is not rounded to half, as in a comparison.
    exact = float64 if common.is_floating_point and common.itemsize < 4 else common
    operands = [as_tensor(each, exact, "cpu") for each in (elements, test_elements)]
    return through_numpy(lambda x, tests: np.isin(x, tests, invert=invert), *operands)


@method
def mode(input: Tensor, dim: int = -1, keepdim: bool = False) -> ValuesAndIndices:
    """The commonest value along a dimension, the least of them in a tie, and the last place where it is."""
    shape = _ordered("mode", input).shape
    require_elements("mode", input, dim)
    dim = wrap_dim("mode", dim, len(shape))

    def places(x: Array) -> Array:
        rows = np.moveaxis(x, dim, -1)
        order = np.argsort(rows, kind="stable")
        ordered, position = np.take_along_axis(rows, order, -1), np.arange(rows.shape[-1])
        starts = np.maximum.accumulate(position * (ordered != np.roll(ordered, 1, -1)), -1)
        return np.moveaxis(
            np.take_along_axis(order, (position - starts).argmax(-1, keepdims=True), -1), -1, dim
        )

    rows = input.reshape(shape or (1,))
    indices = through_numpy(places, rows)
    results = rows.gather(dim, indices), indices
    return ValuesAndIndices(*(each if keepdim and shape else each.squeeze(dim) for each in results))


@method
def quantile(
    input: Tensor,
    q: float | Tensor,
    dim: int | None = None,
    keepdim: bool = False,
    *,
    interpolation: str = "linear",
    out: Tensor | None = None,
) -> Tensor:
    """The values below which the shares `q` of the elements lie. A vector `q` adds a first dimension."""
    layout, shares = layout_in("quantile", input), wide_array(as_tensor(q, float64, "cpu"))
    if not (layout.dtype.is_floating_point and layout.numel):
        raise RuntimeError(f"quantile: expected floating-point elements, got {layout}")
    if shares.ndim > 1 or not ((shares >= 0) & (shares <= 1)).all():
        raise RuntimeError(f"quantile: q must be a number or a vector in [0, 1], not {q}")
    if interpolation not in ("linear", "lower", "higher", "midpoint", "nearest"):
        raise RuntimeError(f"quantile: unknown interpolation {interpolation!r}")
    axis = None if dim is None else wrap_dim("quantile", dim, len(layout.shape))
    function = functools.partial(np.quantile, method=interpolation, keepdims=bool(keepdim))
    result = through_numpy(
        function, input.double(), shares, axis if layout.shape else None, result=layout.dtype
    )
    return deliver("quantile", result, out)
