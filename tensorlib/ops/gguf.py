"""GGUF's block formats, apart from those that need large codebooks."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from tensorlib._core import dispatch
from tensorlib._core.arrays import Array, through_numpy
from tensorlib._core.copying import dense
from tensorlib._core.dtypes import checked_dtype, dtype, float32, uint8
from tensorlib._core.tensor import Tensor, layout_in

__all__ = ["dequantize_gguf"]

dispatch.register_float32_only(*__all__)

_NONLINEAR_LEVELS = np.array(
    [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113], np.int8
)
_DOUBLED_FP4 = np.outer([1, -1], [0, 1, 2, 3, 4, 6, 8, 12]).ravel().astype(np.int8)


# These take a row of bytes for each block, and give a row of numbers.
def _half(blocks: Array, offset: int) -> Array:
    return blocks[:, offset : offset + 2].copy().view("<f2").astype(np.float32)


def _fields(data: Array, bits: int, run: int) -> Array:
    """Of every `run` bytes: the lowest field of each, then the next field of each, and so on."""
    runs = data.reshape(len(data), -1, 1, run)
    shifts = np.arange(0, 8, bits, dtype=np.uint8)[:, None]
    return ((runs >> shifts) & (2**bits - 1)).reshape(len(data), -1).view(np.int8)


def _five_bits(data: Array) -> Array:
    return _fields(data[:, :4], 1, 1) * 16 + _fields(data[:, 4:], 4, 16)


def _q4_k(blocks: Array, levels: Array) -> Array:
    """Eight 6-bit scales and eight 6-bit offsets share 12 bytes."""
    first, shared = blocks[:, 4:12], _fields(blocks[:, 12:16], 4, 4).view(np.uint8)
    early, late = first & 63, (first >> 6 << 4) | shared
    scales, offsets = (
        np.hstack([early[:, at : at + 4], late[:, at : at + 4]]).repeat(32, 1) for at in (0, 4)
    )
    return _half(blocks, 0) * scales * levels - _half(blocks, 2) * offsets


def _q2_k(blocks: Array) -> Array:
    pairs = blocks[:, :16].repeat(16, 1)
    scales, offsets = _half(blocks, 80) * (pairs & 15), _half(blocks, 82) * (pairs >> 4)
    return scales * _fields(blocks[:, 16:80], 2, 32) - offsets


def _q3_k(blocks: Array) -> Array:
    scales = _fields(blocks[:, 96:104], 4, 8) + _fields(blocks[:, 104:108], 2, 4) * 16 - 32
    levels = _fields(blocks[:, 32:96], 2, 32) + _fields(blocks[:, :32], 1, 32) * 4 - 4
    return _half(blocks, 108) * scales.repeat(16, 1) * levels


def _q6_k(blocks: Array) -> Array:
    levels = _fields(blocks[:, :128], 4, 64) + _fields(blocks[:, 128:192], 2, 32) * 16 - 32
    return _half(blocks, 208) * blocks[:, 192:208].view(np.int8).repeat(16, 1) * levels


def _iq4_xs(blocks: Array) -> Array:
    scales = _fields(blocks[:, 4:8], 4, 1) + _fields(blocks[:, 2:4], 2, 1) * 16 - 32
    return _half(blocks, 0) * scales.repeat(32, 1) * _NONLINEAR_LEVELS[_fields(blocks[:, 8:], 4, 16)]


def _mxfp4(blocks: Array) -> Array:
    half_scale = np.ldexp(np.float32(1), blocks[:, :1].astype(np.int32) - 128)
    return half_scale * _DOUBLED_FP4[_fields(blocks[:, 1:], 4, 16)]


# The elements and the bytes of a block, and its decoder.
_FORMATS: dict[str, tuple[int, int, Callable[[Array], Array]]] = {
    "q1_0": (128, 18, lambda b: _half(b, 0) * (_fields(b[:, 2:], 1, 1) * 2 - 1)),
    "q2_0": (64, 18, lambda b: _half(b, 0) * (_fields(b[:, 2:], 2, 1) - 1)),
    "q4_0": (32, 18, lambda b: _half(b, 0) * (_fields(b[:, 2:], 4, 16) - 8)),
    "q4_1": (32, 20, lambda b: _half(b, 0) * _fields(b[:, 4:], 4, 16) + _half(b, 2)),
    "q5_0": (32, 22, lambda b: _half(b, 0) * (_five_bits(b[:, 2:]) - 16)),
    "q5_1": (32, 24, lambda b: _half(b, 0) * _five_bits(b[:, 4:]) + _half(b, 2)),
    "q8_0": (32, 34, lambda b: _half(b, 0) * b[:, 2:].view(np.int8)),
    "q8_1": (32, 36, lambda b: _half(b, 0) * b[:, 4:].view(np.int8)),
    "q2_k": (256, 84, _q2_k),
    "q3_k": (256, 110, _q3_k),
    "q4_k": (256, 144, lambda b: _q4_k(b, _fields(b[:, 16:], 4, 32))),
    "q5_k": (256, 176, lambda b: _q4_k(b, _fields(b[:, 48:], 4, 32) + _fields(b[:, 16:48], 1, 32) * 16)),
    "q6_k": (256, 210, _q6_k),
    "q8_k": (256, 292, lambda b: b[:, :4].copy().view("<f4") * b[:, 4:260].view(np.int8)),
    "tq2_0": (256, 66, lambda b: _half(b, 64) * (_fields(b[:, :64], 2, 32) - 1)),
    "iq4_nl": (32, 18, lambda b: _half(b, 0) * _NONLINEAR_LEVELS[_fields(b[:, 2:], 4, 16)]),
    "iq4_xs": (256, 136, _iq4_xs),
    "mxfp4": (32, 17, _mxfp4),
}


def dequantize_gguf(input: Tensor, format: str, shape: Sequence[int], dtype: dtype = float32) -> Tensor:
    """The tensor of this shape that a vector of bytes holds, in a block format such as "q4_k"."""
    name = "dequantize_gguf"
    layout, element = layout_in(name, input), checked_dtype(name, dtype)
    if format not in _FORMATS:
        raise ValueError(
            f"{name}: tensorlib does not support the format {format!r:.80}; it has {', '.join(_FORMATS)}"
        )
    elements, size, decode = _FORMATS[format]
    if not shape or min(shape) < 0 or shape[-1] % elements:
        raise ValueError(f"{name}: the shape {list(shape)} does not end in whole blocks of {elements}")
    count = math.prod(shape) // elements
    if layout.dtype is not uint8 or layout.shape != (count * size,):
        raise ValueError(f"{name}: {list(shape)} in {format} takes {count * size} bytes, not {layout}")
    if not count:
        return input.new_empty(shape, dtype=element)
    return through_numpy(decode, dense(input).reshape(count, size), result=element).reshape(shape)
