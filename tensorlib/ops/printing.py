"""The text of a tensor."""

from __future__ import annotations

import numpy as np

from tensorlib._core.arrays import Array, numpy
from tensorlib._core.dtypes import bool_, float32, int64
from tensorlib._core.methods import method
from tensorlib._core.tensor import Tensor

__all__: list[str] = []

_SUMMARY_ABOVE, _EDGE, _WIDTH = 1000, 3, 80


def _float_format(values: Array) -> str:
    """One notation for all the elements on show."""
    sizes = np.abs(values[np.isfinite(values) & (values != 0)])
    if sizes.size and (sizes.max() > min(1e8, 1000 * float(sizes.min())) or sizes.min() < 1e-4):
        return ".4e"
    return "#.0f" if (sizes == np.floor(sizes)).all() else ".4f"


def _elements_text(array: Array, is_float: bool) -> str:
    summarise = array.size > _SUMMARY_ABOVE
    shown = array
    for dim, size in enumerate(array.shape if summarise else ()):
        if size > 2 * _EDGE:
            shown = shown[(slice(None),) * dim + (np.r_[:_EDGE, -_EDGE:0],)]
    with np.errstate(invalid="ignore"):  # a signalling NaN
        spec = _float_format(shown.astype(np.float64)) if is_float else ""

    def text(value: object) -> str:
        return format(float(value), spec) if is_float else str(value)  # type: ignore[arg-type]

    width = max(len(text(value)) for value in shown.flat)
    return np.array2string(
        array,
        max_line_width=_WIDTH,
        separator=", ",
        prefix="tensor(",
        threshold=_SUMMARY_ABOVE,
        edgeitems=_EDGE,
        formatter={"all": lambda value: text(value).rjust(width)},
    )


@method
def __repr__(self: Tensor) -> str:
    empty = not self._layout.numel
    parts = ["[]" if empty else _elements_text(numpy(self), self.dtype.is_floating_point)]
    if empty and self.ndim != 1:
        parts.append(f"size={tuple(self.shape)}")
    if self.dtype not in ((float32,) if empty else (float32, int64, bool_)):
        parts.append(f"dtype={self.dtype}")
    return f"tensor({', '.join(parts)})"
