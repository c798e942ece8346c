"""The NumPy pieces from which the float64 activations are made."""

from __future__ import annotations

import numpy as np

from tensorlib._core.arrays import Array


def logistic(x: Array) -> Array:
    """The sigmoid, with no overflow in either tail."""
    small = np.exp(-np.abs(x))
    return np.where(x >= 0, 1, small) / (1 + small)


def gated(x: Array, gate: Array) -> Array:
    """`x * gate`, which gives the limit and not NaN where a closed gate meets minus infinity."""
    return np.where(gate == 0, -0.0, x * gate)
