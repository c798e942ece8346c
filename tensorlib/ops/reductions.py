"""Sums, products, extremes and counts. Floats accumulate in float32 and round once."""

from __future__ import annotations

from typing import Any, overload

import numpy as np

from tensorlib._core import dispatch, dtypes
from tensorlib._core.arrays import numpy, through_numpy, wide_array, wrap_array
from tensorlib._core.copying import cast, deliver, dense
from tensorlib._core.dtypes import KERNEL_FLOATS
from tensorlib._core.masks import truth
from tensorlib._core.methods import method
from tensorlib._core.positions import from_result
from tensorlib._core.reducing import (
    Dims,
    min_and_max,
    reduce_any_dtype,
    reduce_floats,
    reduced_dims,
    require_elements,
)
from tensorlib._core.results import MinAndMax, Pair, ValuesAndIndices, deliver_pair
from tensorlib._core.spelling import accepts_axis
from tensorlib._core.tensor import Tensor, layout_in

__all__ = [
    "all", "amax", "amin", "aminmax", "any", "argmax", "argmin", "count_nonzero", "max", "mean", "min",
    "nanmean", "nansum", "prod", "sum",
]  # fmt: skip

dispatch.register("all", "any", "count_nonzero", dtypes=dtypes.ALL)
dispatch.register("max", "min")
dispatch.register_float32_only("nanmean", "nansum")

_new_tuple = tuple.__new__
_SEARCHED_NATIVELY = frozenset({*dtypes.COMPUTED_IN_FLOAT32, dtypes.int32, dtypes.int64})


def total_dtype(operation: str, input: Tensor, requested: dtypes.dtype | None) -> dtypes.dtype:
    """The dtype of a sum or product: integers widen to int64 unless one is asked for."""
    element = layout_in(operation, input).dtype
    if requested is not None:
        return dtypes.checked_dtype(operation, requested)
    return element if element._kind >= dtypes.FLOATING else dtypes.int64


def _total(
    kind: str, input: Tensor, dim: Dims, keepdim: bool, element: dtypes.dtype | None, out: Tensor | None
) -> Tensor:
    element = total_dtype(kind, input, out.dtype if element is None and isinstance(out, Tensor) else element)
    if kind == "mean" and element._kind < dtypes.FLOATING:
        raise RuntimeError(f"mean: expected a floating-point input or dtype=, got {input._layout}")
    result = reduce_any_dtype(kind, input, reduced_dims(kind, input, dim), keepdim, element)
    return result if out is None else deliver(kind, result, out)


@method
@accepts_axis
def sum(
    input: Tensor,
    dim: Dims = None,
    keepdim: bool = False,
    *,
    dtype: dtypes.dtype | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """The sum. A floating-point `dtype` is the result's: the input is not rounded to it first."""
    return _total("sum", input, dim, keepdim, dtype, out)


@method
@accepts_axis
def mean(
    input: Tensor,
    dim: Dims = None,
    keepdim: bool = False,
    *,
    dtype: dtypes.dtype | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """The mean. `dtype` is the result's: the input is not rounded to it first."""
    return _total("mean", input, dim, keepdim, dtype, out)


@method
@accepts_axis
def prod(
    input: Tensor,
    dim: Dims = None,
    keepdim: bool = False,
    *,
    dtype: dtypes.dtype | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """The product. A floating-point `dtype` is the result's: the input is not rounded to it first."""
    return _total("prod", input, dim, keepdim, dtype, out)


@method
def nansum(
    input: Tensor,
    dim: Dims = None,
    keepdim: bool = False,
    *,
    dtype: dtypes.dtype | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """The sum of the elements that are not NaN."""
    element = total_dtype("nansum", input, dtype)
    numbers = through_numpy(lambda x: np.where(x == x, x, np.zeros_like(x)), input)
    return sum(numbers, dim, keepdim, dtype=element, out=out)


@method
def nanmean(
    input: Tensor,
    dim: Dims = None,
    keepdim: bool = False,
    *,
    dtype: dtypes.dtype | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """The mean of the elements that are not NaN."""
    element = total_dtype("nanmean", input, dtype)
    if not element.is_floating_point:
        raise RuntimeError(f"nanmean: expected a floating-point input or dtype=, got {input._layout}")
    total = nansum(input, dim, keepdim, dtype=dtypes.float64)
    count = sum(through_numpy(lambda x: x == x, input), dim, keepdim)
    return deliver("nanmean", through_numpy(np.divide, total, count, result=element), out)


def _extreme(kind: str, input: Tensor, dim: Dims, keepdim: bool, out: Tensor | None) -> Tensor:
    result = reduce_any_dtype(kind, input, require_elements(kind, input, dim), keepdim, input._layout.dtype)
    return result if out is None else deliver(kind, result, out)


@method
@accepts_axis
def amax(input: Tensor, dim: Dims = None, keepdim: bool = False, *, out: Tensor | None = None) -> Tensor:
    """The largest element, or NaN if there is one."""
    return _extreme("amax", input, dim, keepdim, out)


@method
@accepts_axis
def amin(input: Tensor, dim: Dims = None, keepdim: bool = False, *, out: Tensor | None = None) -> Tensor:
    """The smallest element, or NaN if there is one."""
    return _extreme("amin", input, dim, keepdim, out)


@method
def aminmax(input: Tensor, *, dim: Dims = None, keepdim: bool = False, out: Pair | None = None) -> MinAndMax:
    """The smallest and the largest element. Over a whole tensor it takes one pass."""
    layout = layout_in("aminmax", input)
    if dim is None and out is None and not keepdim and layout.numel and layout.dtype in KERNEL_FLOATS:
        return _new_tuple(MinAndMax, min_and_max(input))
    require_elements("aminmax", input, dim)
    return MinAndMax(*deliver_pair("aminmax", (amin(input, dim, keepdim), amax(input, dim, keepdim)), out))


def _position(name: str, largest: bool, input: Tensor, dim: int | None, keepdim: bool) -> Tensor:
    if isinstance(dim, (tuple, list)):
        raise TypeError(f"{name}: dim must be one integer, not {dim}")
    if dim is None and not layout_in(name, input).numel:
        raise IndexError(f"{name}: there is nothing to choose from in {input._layout}")
    dims = require_elements(name, input, dim)
    if input._layout.dtype in _SEARCHED_NATIVELY and 0 < input._layout.numel <= 1 << 30:
        ordered = input if len(dims) == 1 else dense(input)
        return dense(reduce_floats("argmax" if largest else "argmin", ordered, dims, keepdim, dtypes.int64))
    find = np.argmax if largest else np.argmin
    return from_result(find(wide_array(input), dims[0] if len(dims) == 1 else None, keepdims=bool(keepdim)))


@method
@accepts_axis
def argmax(
    input: Tensor, dim: int | None = None, keepdim: bool = False, *, out: Tensor | None = None
) -> Tensor:
    """The first position of the largest element, or of a NaN. With no `dim`, in the flattened input."""
    return deliver("argmax", _position("argmax", True, input, dim, keepdim), out)


@method
@accepts_axis
def argmin(
    input: Tensor, dim: int | None = None, keepdim: bool = False, *, out: Tensor | None = None
) -> Tensor:
    """The first position of the smallest element, or of a NaN. With no `dim`, in the flattened input."""
    return deliver("argmin", _position("argmin", False, input, dim, keepdim), out)


def _max_or_min(name: str, input: Tensor, dim: int | Tensor | None, keepdim: bool, out: Any) -> Any:
    layout_in(name, input)
    if isinstance(dim, Tensor):
        return (input.maximum if name == "max" else input.minimum)(dim, out=out)
    values = _extreme(f"a{name}", input, dim, keepdim, out if dim is None else None)
    if dim is None:
        return values
    indices = _position(name, name == "max", input, dim, keepdim)
    return ValuesAndIndices(*deliver_pair(name, (values, indices), out))


@overload
def max(input: Tensor, *, out: Tensor | None = None) -> Tensor: ...
@overload
def max(input: Tensor, dim: int, keepdim: bool = False, *, out: Pair | None = None) -> ValuesAndIndices: ...
@overload
def max(input: Tensor, other: Tensor, /, *, out: Tensor | None = None) -> Tensor: ...
@overload
def max(input: Tensor, *, other: Tensor, out: Tensor | None = None) -> Tensor: ...
@method
@accepts_axis
def max(
    input: Tensor,
    dim: int | Tensor | None = None,
    keepdim: bool = False,
    *,
    other: Tensor | None = None,
    out: Tensor | Pair | None = None,
) -> Any:
    """The largest element; with `dim`, `(values, indices)` along it; with a second tensor, `maximum`."""
    return _max_or_min("max", input, dim if other is None else other, keepdim, out)


@overload
def min(input: Tensor, *, out: Tensor | None = None) -> Tensor: ...
@overload
def min(input: Tensor, dim: int, keepdim: bool = False, *, out: Pair | None = None) -> ValuesAndIndices: ...
@overload
def min(input: Tensor, other: Tensor, /, *, out: Tensor | None = None) -> Tensor: ...
@overload
def min(input: Tensor, *, other: Tensor, out: Tensor | None = None) -> Tensor: ...
@method
@accepts_axis
def min(
    input: Tensor,
    dim: int | Tensor | None = None,
    keepdim: bool = False,
    *,
    other: Tensor | None = None,
    out: Tensor | Pair | None = None,
) -> Any:
    """The smallest element; with `dim`, `(values, indices)` along it; with a second tensor, `minimum`."""
    return _max_or_min("min", input, dim if other is None else other, keepdim, out)


def _test(name: str, ufunc: np.ufunc, input: Tensor, dim: Dims, keepdim: bool, out: Tensor | None) -> Tensor:
    dims = () if dim in ((), []) else reduced_dims(name, input, dim)  # here an empty list names nothing
    result = wrap_array(ufunc.reduce(numpy(truth(input)), axis=dims, keepdims=bool(keepdim)))
    return deliver(name, cast(result, dtypes.uint8) if input.dtype is dtypes.uint8 else result, out)


@method
@accepts_axis
def all(input: Tensor, dim: Dims = None, keepdim: bool = False, *, out: Tensor | None = None) -> Tensor:
    """Whether no element is zero."""
    return _test("all", np.logical_and, input, dim, keepdim, out)


@method
@accepts_axis
def any(input: Tensor, dim: Dims = None, keepdim: bool = False, *, out: Tensor | None = None) -> Tensor:
    """Whether some element is not zero."""
    return _test("any", np.logical_or, input, dim, keepdim, out)


@method
def count_nonzero(input: Tensor, dim: Dims = None) -> Tensor:
    """The number of elements that are not zero."""
    dims = reduced_dims("count_nonzero", input, dim)
    return sum(truth(input), dims)
