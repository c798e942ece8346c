"""The discrete Fourier transform. A last dimension holds the two parts of a number."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorlib._core import dispatch
from tensorlib._core.arrays import Array, through_numpy
from tensorlib._core.copying import dense
from tensorlib._core.layout import wrap_dim
from tensorlib._core.tensor import Tensor, layout_in

__all__ = ["dft"]

dispatch.register_float32_only("dft")


def dft(
    input: Tensor, n: int | None = None, dim: int = -2, *, inverse: bool = False, onesided: bool = False
) -> Tensor:
    """`torch.fft.fft` or `ifft`; with `onesided`, `rfft` or `irfft`.

    The last dimension of the input and of the result holds a real number, or a real and an imaginary part.
    """
    layout = layout_in("dft", input)
    if len(layout.shape) < 2 or layout.shape[-1] not in (1, 2) or not layout.dtype.is_floating_point:
        raise ValueError(
            f"dft: a signal holds floats, and its last dimension has size 1 or 2, unlike {layout}"
        )
    dim, is_complex = wrap_dim("dft", dim, input.ndim), layout.shape[-1] == 2
    if dim == input.ndim - 1:
        raise ValueError("dft: the last axis holds real and imaginary parts, and cannot be transformed")
    if onesided and is_complex and not inverse:
        raise ValueError("dft: a one-sided transform needs a real signal")
    function: Any = getattr(np.fft, "i" * bool(inverse) + "r" * bool(onesided) + "fft")

    def transform(parts: Array) -> Array:
        signal = parts.view(np.result_type(parts, np.complex64)) if is_complex else parts
        result = np.ascontiguousarray(function(signal[..., 0], n, dim))
        return result[..., None].view(result.real.dtype)

    return through_numpy(transform, dense(input), result=layout.dtype)
