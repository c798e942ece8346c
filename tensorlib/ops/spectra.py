"""The short-time Fourier transform of real signals."""

from __future__ import annotations

import math
import operator

import numpy as np

from tensorlib._core import dispatch
from tensorlib._core.copying import cast, dense
from tensorlib._core.dtypes import COMPUTED_IN_FLOAT32, float32, wide_dtype
from tensorlib._core.launching import Plan, launch
from tensorlib._core.layout import Layout, dense_layout, plan_cache
from tensorlib._core.rows import kernel_operand
from tensorlib._core.runtime import ffi
from tensorlib._core.tensor import Tensor, layout_in
from tensorlib.ops.fourier import dft

__all__ = ["frame_spectra"]

_NAME = "frame_spectra"
dispatch.register(_NAME, native=False)  # for lengths that the kernel does not suit

# The kernel's time grows with a length's prime factors, and its memory with the length.
_SMALL_PRIMES, _LONGEST = math.factorial(43), 1 << 14


@plan_cache
def _plan(signal: Layout, length: int, hop: int, onesided: bool) -> Plan | None:
    if length > _LONGEST or pow(_SMALL_PRIMES, length.bit_length(), length):
        return None
    *batch, samples = signal.shape
    roots = ffi.from_buffer("float[]", np.exp(-2j * np.pi * np.arange(length) / length).astype(np.complex64))
    frames, bins = (samples - length) // hop + 1, length // 2 + 1 if onesided else length
    fields = math.prod(batch), samples, frames, min(hop, samples), length, bins, roots, signal.dtype._code
    result = dense_layout(signal.dtype, (*batch, frames, bins, 2))
    return Plan("spectra", ffi.new("tl_spectra_plan *", fields), result, roots)


def frame_spectra(
    input: Tensor, length: int, hop: int, window: Tensor | None = None, *, onesided: bool = True
) -> Tensor:
    """The Fourier transforms of frames that start every `hop` samples of [..., samples], times the window.

    The result is [..., frames, bins, 2], with real and imaginary parts. Nothing is padded.
    """
    layout, length, hop = layout_in(_NAME, input), operator.index(length), operator.index(hop)
    if (
        not layout.dtype.is_floating_point
        or not layout.shape
        or hop < 1
        or not 0 < length <= layout.shape[-1]
    ):
        raise ValueError(f"{_NAME}: frames of {length} in steps of {hop} do not suit {layout}")
    if window is not None and layout_in(_NAME, window).shape != (length,):
        raise ValueError(f"{_NAME}: a window of shape {list(window.shape)} does not suit frames of {length}")
    if layout.dtype in COMPUTED_IN_FLOAT32:
        signal = kernel_operand(input)
        if plan := _plan(signal._layout, length, hop, bool(onesided)):
            return cast(
                launch(plan, signal, None if window is None else dense(window, float32)), layout.dtype
            )
    frames = cast(input, wide_dtype(layout.dtype)).unfold(-1, length, hop)
    frames = frames if window is None else frames * window
    return cast(dft(frames.unsqueeze(-1), onesided=onesided), layout.dtype)
