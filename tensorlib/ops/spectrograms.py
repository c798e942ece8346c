"""Windows, and the short-time Fourier transform."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from tensorlib import fft
from tensorlib._core import dispatch, dtypes
from tensorlib._core.arrays import Array, through_numpy, wide_array, wrap_array
from tensorlib._core.methods import method
from tensorlib._core.tensor import Tensor, layout_in
from tensorlib.ops.complex_numbers import view_as_complex, view_as_real
from tensorlib.ops.creation import tensor
from tensorlib.ops.spectra import frame_spectra

__all__ = [
    "bartlett_window", "blackman_window", "hamming_window", "hann_window", "istft", "kaiser_window", "stft",
]  # fmt: skip

dispatch.register_float32_only("stft", "istft")

_PAD_MODES = {"reflect": "reflect", "constant": "constant", "replicate": "edge", "circular": "wrap"}


def _window(
    name: str, shape: Callable[[int], Array], length: int, periodic: bool, options: dict[str, Any]
) -> Tensor:
    element = dtypes.checked_dtype(name, options.pop("dtype", None) or dtypes.default)
    if operator.index(length) < 0 or not element.is_floating_point:
        raise RuntimeError(f"{name}: there is no window of {length} elements of {element}")
    values = np.ones(length) if length < 2 else shape(int(length) + bool(periodic))[:length]
    return tensor(values, dtype=element, **options)


def hann_window(window_length: int, periodic: bool = True, **options: Any) -> Tensor:
    """A raised cosine. A periodic window is one longer, less its end. The options are those of `tensor`."""
    return _window("hann_window", np.hanning, window_length, periodic, options)


def hamming_window(
    window_length: int, periodic: bool = True, alpha: float = 0.54, beta: float = 0.46, **options: Any
) -> Tensor:
    """`alpha - beta * cos`, with the other arguments of `hann_window`."""
    return _window(
        "hamming_window", lambda n: alpha - beta * (1 - 2 * np.hanning(n)), window_length, periodic, options
    )


def blackman_window(window_length: int, periodic: bool = True, **options: Any) -> Tensor:
    """Blackman's window, with the arguments of `hann_window`."""
    return _window("blackman_window", np.blackman, window_length, periodic, options)


def bartlett_window(window_length: int, periodic: bool = True, **options: Any) -> Tensor:
    """A triangle, with the arguments of `hann_window`."""
    return _window("bartlett_window", np.bartlett, window_length, periodic, options)


def kaiser_window(window_length: int, periodic: bool = True, beta: float = 12.0, **options: Any) -> Tensor:
    """Kaiser's window, with the other arguments of `hann_window`."""
    return _window("kaiser_window", lambda n: np.kaiser(n, beta), window_length, periodic, options)


def _framing(
    name: str, n_fft: int, hop: int | None, width: int | None, window: Tensor | None
) -> tuple[int, Array]:
    """The hop, and the window in the middle of a frame."""
    hop, width = n_fft // 4 if hop is None else int(hop), n_fft if width is None else int(width)
    if hop < 1 or not 0 < width <= n_fft:
        raise RuntimeError(
            f"{name}: needs hop_length > 0 and 0 < win_length <= n_fft, not {hop}, {width} and {n_fft}"
        )
    if window is not None and layout_in(name, window).shape != (width,):
        raise RuntimeError(
            f"{name}: the window must have win_length={width} elements, but is {window._layout}"
        )
    values, before = (
        np.ones(width, np.float32) if window is None else wide_array(window),
        (n_fft - width) // 2,
    )
    return hop, np.pad(values, (before, n_fft - width - before))


@method
def stft(
    input: Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    center: bool = True,
    pad_mode: str = "reflect",
    normalized: bool = False,
    onesided: bool | None = None,
    return_complex: bool | None = None,
) -> Tensor:
    """The spectra of overlapping frames of a signal, or of a batch, as [frequencies, frames]."""
    layout, n_fft = layout_in("stft", input), operator.index(n_fft)
    hop, weights = _framing("stft", n_fft, hop_length, win_length, window)
    is_complex, margin = layout.dtype.is_complex or weights.dtype.kind == "c", n_fft // 2 if center else 0
    if len(layout.shape) not in (1, 2) or layout.dtype._kind < dtypes.FLOATING:
        raise RuntimeError(f"stft: expected a signal of floats, or a batch of them, got {layout}")
    if return_complex is None and not is_complex:
        raise RuntimeError("stft: a real signal needs return_complex=True, or False for pairs of parts")
    if pad_mode not in _PAD_MODES:
        raise ValueError(f"stft: pad_mode must be one of {', '.join(_PAD_MODES)}, not {pad_mode!r}")
    if layout.shape[-1] + 2 * margin < n_fft or (pad_mode == "reflect" and margin >= layout.shape[-1]):
        raise RuntimeError(f"stft: {layout} is too short for frames of {n_fft}")

    def padded(signal: Array) -> Array:
        mode: Any = _PAD_MODES[pad_mode]
        return np.pad(signal, [(0, 0)] * (signal.ndim - 1) + [(margin, margin)], mode)

    def windowed(signal: Array) -> Array:
        return np.lib.stride_tricks.sliding_window_view(padded(signal), n_fft, -1)[..., ::hop, :] * weights

    onesided = not is_complex if onesided is None else onesided
    if layout.dtype in dtypes.COMPUTED_IN_FLOAT32 and weights.dtype == np.float32:
        scaled = wrap_array(weights * n_fft**-0.5 if normalized else weights)
        parts = frame_spectra(through_numpy(padded, input), n_fft, hop, scaled, onesided=onesided)
        spectra = view_as_complex(parts).mT
    else:
        transform = fft.rfft if onesided else fft.fft
        spectra = transform(through_numpy(windowed, input), norm="ortho" if normalized else None).mT
    return view_as_real(spectra) if return_complex is False else spectra


def _overlapped(frames: Array, hop: int) -> Array:
    """The sum of frames that start `hop` apart."""
    *batch, count, size = frames.shape
    total = np.zeros((*batch, count + (size - 1) // hop, hop), frames.dtype)
    for number, start in enumerate(range(0, size, hop)):
        total[..., number : number + count, : size - start] += frames[..., start : start + hop]
    return total.reshape(*batch, -1)[..., : size + hop * (count - 1)]


@method
def istft(
    input: Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    center: bool = True,
    normalized: bool = False,
    onesided: bool | None = None,
    length: int | None = None,
    return_complex: bool = False,
) -> Tensor:
    """The signal whose `stft` is nearest to these spectra, cut or padded to `length`."""
    layout, n_fft = layout_in("istft", input), operator.index(n_fft)
    hop, weights = _framing("istft", n_fft, hop_length, win_length, window)
    if len(layout.shape) not in (2, 3) or not layout.dtype.is_complex or not layout.numel:
        raise RuntimeError(f"istft: expected complex [frequencies, frames], or a batch of them, got {layout}")
    onesided = layout.shape[-2] != n_fft if onesided is None else onesided
    if layout.shape[-2] != (n_fft // 2 + 1 if onesided else n_fft):
        raise RuntimeError(f"istft: {layout} has not the frequencies of n_fft={n_fft}")
    if onesided and return_complex:
        raise RuntimeError("istft: one-sided spectra give a real signal, so return_complex must be False")
    if length is not None and length < 0:
        raise RuntimeError(f"istft: the length cannot be negative, got {length}")
    margin = n_fft // 2 if center else 0
    kept = slice(margin, (-margin or None) if length is None else margin + length)
    envelope = _overlapped(np.broadcast_to(weights * weights.conj(), (layout.shape[-1], n_fft)), hop)[kept]
    if (np.abs(envelope) < 1e-11).any():
        raise RuntimeError("istft: the overlapping windows leave gaps, in which the signal is unknown")

    def joined(frames: Array) -> Array:
        signal = _overlapped(frames * weights, hop)[..., kept] / envelope
        return np.pad(signal, [(0, 0)] * (signal.ndim - 1) + [(0, (length or len(envelope)) - len(envelope))])

    inverse = fft.ifft if return_complex else fft.irfft
    return through_numpy(joined, inverse(input.mT, n_fft, norm="ortho" if normalized else None))
