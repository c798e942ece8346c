"""Where a mask is true."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorlib._core.arrays import Array
from tensorlib._core.copying import cast
from tensorlib._core.dtypes import KERNEL_FLOATS, bool_
from tensorlib._core.tensor import Tensor


def truth(tensor: Tensor) -> Tensor:
    """Which elements are not zero. For floats, a comparison is quicker than a cast."""
    return tensor.ne(0) if tensor._layout.dtype in KERNEL_FLOATS else cast(tensor, bool_)


def coordinates(mask: Array) -> Array:
    """A row of int64 for each dimension. NumPy's own `nonzero` is only quick for a vector."""
    places: Any = mask.ravel().nonzero()[0]
    if mask.ndim == 1:
        return places[None]
    rows = np.empty((mask.ndim, len(places)), np.int64)
    for dim in reversed(range(mask.ndim if len(places) else 0)):
        outer = places // mask.shape[dim]
        np.subtract(places, outer * mask.shape[dim], out=rows[dim])
        places = outer
    return rows
