"""Fourier transforms, in float32 or float64. The window operators run as their function bodies."""

from __future__ import annotations

import math

import tensorlib as tl
from onnx_frontend._graph.element_types import ELEMENT_TYPES, dtype_of
from onnx_frontend._graph.operator import Int, Number, op
from onnx_frontend.ops._formulas import wide_dtype
from onnx_frontend.ops._rules import dtype_named_by, leading_size, same_rank
from tensorlib import Tensor


@op("DFT", since=17, kernel="dft", shape=same_rank)
def dft(
    input: Tensor,
    dft_length: Int | None = None,
    axis: Int | None = None,
    *,
    inverse: int = 0,
    onesided: int = 0,
    opset: int,
) -> Tensor:
    default_axis = 1 if opset < 20 else -2
    dim = default_axis if axis is None else axis
    return tl.dft(input, dft_length, dim, inverse=bool(inverse), onesided=bool(onesided))


@op("STFT", since=17, kernel="frame_spectra", shape=lambda node: (leading_size(node), None, None, 2))
def stft(
    signal: Tensor,
    frame_step: Int,
    window: Tensor | None = None,
    frame_length: Int | None = None,
    *,
    onesided: int = 1,
) -> Tensor:
    # PyTorch's exporter leaves out the last dimension of a real signal.
    samples = signal.unsqueeze(-1) if signal.ndim == 2 else signal
    if frame_length is None:
        frame_length = samples.size(1) if window is None else window.numel()
    if samples.ndim != 3 or frame_step < 1 or not 0 < frame_length <= samples.shape[1]:
        raise ValueError(
            f"frames of {frame_length} in steps of {frame_step} do not suit {list(signal.shape)}"
        )
    if window is not None and window.shape != (frame_length,):
        raise ValueError(f"a window of shape {list(window.shape)} does not suit frames of {frame_length}")
    if samples.shape[2] == 1:
        return tl.frame_spectra(samples.squeeze(2), frame_length, frame_step, window, onesided=bool(onesided))
    frames = samples.to(wide_dtype(signal.dtype)).unfold(1, frame_length, frame_step).mT
    return tl.dft(frames if window is None else frames * window.unsqueeze(1), onesided=bool(onesided)).to(
        signal.dtype
    )


@op(
    "MelWeightMatrix",
    since=17,
    kernel="logspace",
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
    hertz = 700 * tl.linspace(ends[0], ends[1], num_mel_bins + 3, dtype=tl.float64)[:-1].expm1()
    corners = (dft_length + 1) * hertz // sample_rate
    left, peak, right = corners[:-2], corners[1:-1], corners[2:]
    bins = tl.arange(dft_length // 2 + 1).unsqueeze(1)
    width = tl.where(bins < peak, peak - left, right - peak).clamp(min=1)
    return (1 - abs(bins - peak) / width).clamp(min=0).to(dtype_of(output_datatype))
