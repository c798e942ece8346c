"""Casts that also take real numbers to complex ones, which the native copy does not."""

from __future__ import annotations

import numpy as np

from tensorlib._core.arrays import through_numpy
from tensorlib._core.copying import cast
from tensorlib._core.dtypes import PARTS, dtype
from tensorlib._core.tensor import Tensor


def converted(tensor: Tensor, element: dtype) -> Tensor:
    """The tensor itself, or a copy in another dtype."""
    if element.is_complex and not tensor._layout.dtype.is_complex:
        return through_numpy(np.asarray, cast(tensor, PARTS[element]), element.name)
    return cast(tensor, element)
