"""Fourier transforms, in float32 or float64. The window operators run as their function bodies."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

import tensorlib as tl
from onnx_frontend._graph.element_types import ELEMENT_TYPES, dtype_of
from onnx_frontend._graph.operator import Int, Number, op
from onnx_frontend.ops._arrays import Array, tensor_of
from onnx_frontend.ops._rules import dtype_named_by, leading_size, same_rank, wrap_axis
from tensorlib import Tensor


def _signal(pairs: Tensor) -> Array:
    """The real or complex numbers that the last dimension spells."""
    if pairs.ndim < 2 or pairs.shape[-1] not in (1, 2):
        raise ValueError(
            f"the last dimension of a signal has size 1 or 2, unlike that of {list(pairs.shape)}"
        )
    parts = pairs.contiguous().numpy()
    return (parts if pairs.shape[-1] == 1 else parts.view(np.result_type(parts, np.complex64)))[..., 0]


def _pairs(signal: Array, dtype: tl.dtype) -> Tensor:
    return tensor_of(np.ascontiguousarray(signal).reshape(*signal.shape, 1).view(signal.real.dtype)).to(dtype)


def _spectrum(signal: Array, length: int | None, axis: int, onesided: int) -> Array:
    if onesided and np.iscomplexobj(signal):
        raise ValueError("a one-sided transform needs a real signal")
    transform: Any = np.fft.rfft if onesided else np.fft.fft
    return transform(signal, length, axis)


@op("DFT", since=17, shape=same_rank)
def dft(
    input: Tensor,
    dft_length: Int | None = None,
    axis: Int | None = None,
    *,
    inverse: int = 0,
    onesided: int = 0,
    opset: int,
) -> Tensor:
    signal = _signal(input)
    default_axis = 1 if opset < 20 else -2
    axis = wrap_axis(default_axis if axis is None else axis, input.ndim)
    if axis == signal.ndim:
        raise ValueError("the last axis holds real and imaginary parts, and cannot be transformed")
    if not inverse:
        return _pairs(_spectrum(signal, dft_length, axis, onesided), input.dtype)
    return _pairs((np.fft.irfft if onesided else np.fft.ifft)(signal, dft_length, axis), input.dtype)


@op("STFT", since=17, shape=lambda node: (leading_size(node), None, None, 2))
def stft(
    signal: Tensor,
    frame_step: Int,
    window: Tensor | None = None,
    frame_length: Int | None = None,
    *,
    onesided: int = 1,
) -> Tensor:
    # PyTorch's exporter leaves out the last dimension of a real signal.
    samples = _signal(signal.unsqueeze(-1) if signal.ndim == 2 else signal)
    if frame_length is None:
        frame_length = samples.shape[-1] if window is None else window.numel()
    if samples.ndim != 2 or frame_step < 1 or not 0 < frame_length <= samples.shape[1]:
        raise ValueError(
            f"frames of {frame_length} in steps of {frame_step} do not suit {list(signal.shape)}"
        )
    if window is not None and window.shape != (frame_length,):
        raise ValueError(f"a window of shape {list(window.shape)} does not suit frames of {frame_length}")
    frames = np.lib.stride_tricks.sliding_window_view(samples, frame_length, 1)[:, ::frame_step]
    if window is not None:
        frames = frames * window.numpy()
    return _pairs(_spectrum(frames, None, 2, onesided), signal.dtype)


@op(
    "MelWeightMatrix",
    since=17,
    kernel="copy",
    shape=lambda node: (None, node.get("num_mel_bins")),
    dtypes=dtype_named_by("output_datatype"),
)
def mel_weight_matrix(
    num_mel_bins: Int,
    dft_length: Int,
    sample_rate: Int,
    lower_edge_hertz: Number,
    upper_edge_hertz: Number,
    *,
    output_datatype: int = ELEMENT_TYPES[tl.float32],
) -> Tensor:
    """Triangles between whole bins, spaced as ONNX's tests and ONNX Runtime space them."""
    are_edges_in_order = 0 <= lower_edge_hertz <= upper_edge_hertz <= sample_rate / 2
    if num_mel_bins < 0 or dft_length < 1 or sample_rate < 1 or not are_edges_in_order:
        raise ValueError(
            f"{num_mel_bins} bands from {lower_edge_hertz} to {upper_edge_hertz} Hz do not suit "
            f"{dft_length} samples at {sample_rate} Hz"
        )
    ends = [math.log1p(hertz / 700) for hertz in (lower_edge_hertz, upper_edge_hertz)]
    hertz = 700 * np.expm1(np.linspace(ends[0], ends[1], num_mel_bins + 2, endpoint=False))
    corners = (dft_length + 1) * hertz // sample_rate
    left, peak, right = corners[:-2], corners[1:-1], corners[2:]
    bins = np.arange(dft_length // 2 + 1)[:, None]
    width = np.maximum(np.where(bins < peak, peak - left, right - peak), 1)
    return tensor_of(np.maximum(1 - abs(bins - peak) / width, 0)).to(dtype_of(output_datatype))
