"""How a tensor looks, as text and in a notebook."""

from __future__ import annotations

import numpy as np

from tensorlib._core import dtypes
from tensorlib._core.arrays import Array, numpy
from tensorlib._core.dtypes import bool_, int64
from tensorlib._core.methods import method
from tensorlib._core.tensor import Tensor

__all__: list[str] = []

_SUMMARY_ABOVE, _EDGE, _WIDTH = 1000, 3, 80
_SURVEY_UP_TO = 1 << 24  # elements; an expanded view can have far more than memory holds


def _float_format(values: Array) -> str:
    """One notation for all the elements on show."""
    sizes = np.abs(values[np.isfinite(values) & (values != 0)])
    if sizes.size and (sizes.max() > min(1e8, 1000 * float(sizes.min())) or sizes.min() < 1e-4):
        return ".4e"
    return "#.0f" if (sizes == np.floor(sizes)).all() else ".4f"


def _elements_text(array: Array, is_float: bool, prefix: str = "tensor(") -> str:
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
        prefix=prefix,
        threshold=_SUMMARY_ABOVE,
        edgeitems=_EDGE,
        formatter={"all": lambda value: text(value).rjust(width)},
    )


@method
def __repr__(self: Tensor) -> str:
    if self.is_meta:
        return f"tensor(..., device='meta', size={tuple(self.shape)}, dtype={self.dtype})"
    empty = not self._layout.numel
    parts = ["[]" if empty else _elements_text(numpy(self), self.dtype.is_floating_point)]
    if empty and self.ndim != 1:
        parts.append(f"size={tuple(self.shape)}")
    if self.dtype not in ((dtypes.default,) if empty else (dtypes.default, int64, bool_)):
        parts.append(f"dtype={self.dtype}")
    return f"tensor({', '.join(parts)})"


def _survey(values: Array) -> list[str]:
    """The range of the elements, and in bold those that are not finite, which a summary may hide."""
    with np.errstate(invalid="ignore"):  # a signalling NaN
        finite = values[np.isfinite(values)]
        counts = {"NaN": np.count_nonzero(np.isnan(values)), "inf": np.count_nonzero(np.isinf(values))}
    notes = [f"from {float(finite.min()):.5g} to {float(finite.max()):.5g}"] if finite.size > 1 else []
    return notes + [f"<b>{count:,} {name}</b>" for name, count in counts.items() if count]


@method
def _repr_html_(self: Tensor) -> str:
    if self.is_meta:
        return f"<pre>{self!r}</pre>"
    array, is_float = numpy(self), self.dtype.is_floating_point
    notes = [f"{self.dtype.name}{list(self.shape)}", f"{self.nbytes:,} bytes"]
    if is_float and array.size <= _SURVEY_UP_TO:
        notes += _survey(array)
    text = _elements_text(array, is_float, prefix="") if array.size else "[]"
    return f'<div><small style="opacity:0.75">{" · ".join(notes)}</small><pre>{text}</pre></div>'
