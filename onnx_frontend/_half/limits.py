"""The range in which half can be trusted."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

LARGEST = 65504.0
SMALLEST_NORMAL = 2.0**-14
SMALLEST_SUBNORMAL = 2.0**-24
# A tensor whose largest element is below this has fewer than 7 significant bits left.
VANISHING = 2.0**-17
# Other inputs will go further than the samples did.
SAFE_HEADROOM = 2.0
# A hundred times what rounding costs a well-conditioned node.
LARGE_ERROR = 0.05
# Between the errors of models that half suits and of those that it harms: see docs/converting.md.
DEFAULT_TOLERANCE = 2e-2


def finite_part(array: NDArray[Any]) -> NDArray[Any]:
    is_finite = np.isfinite(array)
    return array if is_finite.all() else array[is_finite]


def peak_of(array: NDArray[Any]) -> float:
    """The largest finite magnitude: half holds infinities and NaN as they are."""
    finite = finite_part(array)
    return max(float(finite.max(initial=0)), -float(finite.min(initial=0)))


def fits(peak: float) -> bool:
    return peak == 0 or VANISHING <= peak <= LARGEST


def have_same_shapes(got: Any, want: Any) -> bool:
    if isinstance(got, list) and isinstance(want, list):
        return len(got) == len(want) and all(map(have_same_shapes, got, want))
    return getattr(got, "shape", None) == getattr(want, "shape", None)


def relative_error(got: Any, want: Any) -> float:
    """In the L2 norm, over the elements that should be finite. inf if one is not, or the shapes differ.

    An index is right or wrong, so for integers, booleans and text it is the share of elements that differ.
    """
    if not have_same_shapes(got, want):
        return np.inf
    if isinstance(want, list):
        return max(map(relative_error, got, want), default=0.0)
    if isinstance(want, dict):
        return relative_error(*(np.array(list(each.values())) for each in (got, want)))
    if want is None or not want.size:
        return 0.0
    if want.dtype.kind in "biuOSU":
        return float(np.mean(got != want))
    got, want = got.astype(np.float64), want.astype(np.float64)
    if not (is_finite := np.isfinite(want)).all():
        if (got != want)[np.isinf(want)].any():
            return np.inf
        got, want = got[is_finite], want[is_finite]
    with np.errstate(all="ignore"):
        distance, size = np.linalg.norm(got - want), np.linalg.norm(want)
    return float(distance / (size or 1)) if np.isfinite(distance) else np.inf
