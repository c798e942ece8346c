"""Weights that are quantized to a few bits, with a scale for each block."""

from __future__ import annotations

from typing import Any, Literal

import tensorlib as tl
from onnx_frontend._building.builder import Builder
from onnx_frontend._graph.ir import Node, Value
from onnx_frontend._graph.operator import INTERNAL, InferredShape, op
from onnx_frontend.ops._rules import sizes_of, wrap_axis
from onnx_frontend.ops.contrib._declare import contrib, require_shape, width_of
from tensorlib import Tensor


def _block_count(size: int, block_size: int) -> int:
    if block_size < 16 or block_size & (block_size - 1):
        raise ValueError(f"block_size must be a power of two from 16 on, not {block_size}")
    return (size + block_size - 1) // block_size


@op("UnpackBits", domain=INTERNAL, shape=lambda node: (*sizes_of(node[0])[:-1], node.get("width")))
def unpack_bits(packed: Tensor, *, bits: int, width: int) -> Tensor:
    """The first `width` fields of each row of bytes, lowest bits first."""
    if bits < 8:
        fields = [(packed >> shift) & (2**bits - 1) for shift in range(0, 8, bits)]
        packed = tl.stack(fields, -1).flatten(-2)
    return packed.narrow(-1, 0, width)


def _unpacked(builder: Builder, packed: Value, bits: int, width: int) -> Value:
    # Folded whatever its size, since a weight is packed only if all its parts are constant.
    if packed.constant is not None:
        return builder.constant(unpack_bits(packed.constant, bits=bits, width=width))
    return builder.node("UnpackBits", packed, bits=bits, width=width)


@op(
    "BlockWeight",
    domain=INTERNAL,
    kernel="dequantize_linear",
    dtypes=lambda node: node[1].dtype,
    shape=lambda node: (sizes_of(node[0])[0], node.get("in_features")),
)
def block_weight(
    packed: Tensor,
    scales: Tensor,
    zero_points: Tensor | None = None,
    groups: Tensor | None = None,
    *,
    bits: int,
    in_features: int,
) -> Tensor:
    """The general form of FourBitWeight. `groups` names the block whose scale each input feature takes."""
    levels = unpack_bits(packed, bits=bits, width=packed.shape[2] * 8 // bits)
    if groups is not None:
        levels, groups = levels.flatten(1).narrow(1, 0, in_features), groups.narrow(0, 0, in_features)

    def spread(each: Tensor) -> Tensor:
        return each.unsqueeze(-1) if groups is None else each.index_select(1, groups)

    zeros = 2 ** (bits - 1) if zero_points is None else spread(zero_points)
    weight = tl.dequantize_linear(levels, spread(scales), zeros, scales.dtype)
    return weight.flatten(1).narrow(1, 0, in_features)


def in_nibbles(packed: Tensor, scales: Tensor, zero_points: Tensor | None, bits: int) -> list[Tensor]:
    """A 2-bit or 8-bit weight as a 4-bit one, exactly.

    A byte is 16 * high + low, so an 8-bit row becomes its high nibbles and then its low ones, and is to be
    multiplied by the input repeated twice.
    """
    levels = unpack_bits(packed, bits=bits, width=packed.shape[2] * 8 // bits)
    zeros = tl.full(scales.shape, 2 ** (bits - 1), dtype=tl.uint8) if zero_points is None else zero_points
    if bits == 8:
        levels = tl.cat([levels >> 4, levels & 15], 1)
        scales, zeros = tl.cat([scales * 16, scales], 1), tl.cat([zeros // 16, zeros % 16], 1)
    return [levels[..., ::2] | (levels[..., 1::2] << 4), scales, zeros]


@contrib("MatMulNBits", quantized="b", indices="g_idx", unchecked="zero_points")
def matmul_n_bits(
    builder: Builder,
    a: Value,
    b: Value,
    scales: Value,
    zero_points: Value | None = None,
    g_idx: Value | None = None,
    bias: Value | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: Literal[2, 4, 8] = 4,
    accuracy_level: Literal[0, 1, 2, 3, 4] = 0,
    weight_prepacked: Literal[0] = 0,
) -> Value:
    """accuracy_level only permits less precision, so the input is never quantized."""
    if b.dtype is not tl.uint8 or min(K, N) <= 0:
        raise ValueError(f"it needs uint8 weights and positive sizes, not {b} with K={K} and N={N}")
    require_shape("bias", bias, N)
    require_shape("g_idx", g_idx, None)
    if isinstance(depth := width_of(a), int) and depth != K:
        raise ValueError(f"{a} cannot be multiplied by a weight with K={K}")
    blocks = _block_count(K, block_size)
    b = builder.node("Reshape", b, shape=(N, blocks, block_size * bits // 8))
    scales = builder.node("Reshape", scales, shape=(N, blocks))
    if zero_points and zero_points.dtype is tl.uint8:
        rows = builder.node("Reshape", zero_points, shape=(N, (blocks * bits + 7) // 8))
        zero_points = _unpacked(builder, rows, bits, blocks)
    elif zero_points and zero_points.dtype is a.dtype:
        zero_points = builder.node("Reshape", zero_points, shape=(N, blocks))
    elif zero_points:
        raise ValueError(f"its zero points must be uint8 or {a.dtype.name}, not {zero_points}")
    if g_idx and g_idx.constant is not None:
        is_in_order = tl.equal(g_idx.constant[:K], tl.arange(K) // block_size)
        g_idx = None if is_in_order else g_idx
    is_constant = all(each.constant is not None for each in (b, scales, zero_points) if each)
    if is_constant and not g_idx and (bits == 2 or (bits == 8 and K % block_size == 0)):
        parts = in_nibbles(b.constant, scales.constant, zero_points.constant if zero_points else None, bits)
        if bits == 8:
            a, K = builder.node("Concat", a, a, axis=-1), 2 * K
        weight = builder.node("FourBitWeight", *map(builder.constant, parts), in_features=K)
    elif bits == 4 and not g_idx:
        weight = builder.node("FourBitWeight", b, scales, zero_points, in_features=K)
    else:
        weight = builder.node("BlockWeight", b, scales, zero_points, g_idx, bits=bits, in_features=K)
    return builder.node("Linear", a, weight, bias)


_FP4_SIZES = 0, 1 / 192, 2 / 3, 1, 1 / 3, 1 / 2, 1 / 6, 1 / 4
# What each code of bitsandbytes stands for: FP4, and then NF4's quantiles of the normal distribution.
_CODE_BOOKS = (
    (*_FP4_SIZES, *(-each for each in _FP4_SIZES)),
    (
        -1.0, -0.6961928009986877, -0.5250730514526367, -0.39491748809814453, -0.28444138169288635,
        -0.18477343022823334, -0.09105003625154495, 0.0, 0.07958029955625534, 0.16093020141124725,
        0.24611230194568634, 0.33791524171829224, 0.44070982933044434, 0.5626170039176941,
        0.7229568362236023, 1.0,
    ),
)  # fmt: skip


@op(
    "CodedWeight",
    domain=INTERNAL,
    kernel="mul",
    dtypes=lambda node: node[1].dtype,
    shape=lambda node: node.get("shape"),
)
def coded_weight(
    packed: Tensor, peaks: Tensor, *, book: int, block_size: int, shape: tuple[int, int]
) -> Tensor:
    """Blocks run on from row to row, and the high nibble comes first."""
    count = shape[0] * shape[1]
    blocks = _block_count(count, block_size)
    if packed.numel() < (count + 1) // 2 or peaks.numel() < blocks:
        raise ValueError(f"{packed.numel()} bytes and {peaks.numel()} maxima are too few for {list(shape)}")
    values, codes = tl.tensor(_CODE_BOOKS[book], dtype=tl.float32), tl.arange(256)
    pairs = tl.stack([values[codes >> 4], values[codes & 15]], 1)
    width = min(block_size, count + count % 2) // 2
    padded = tl.nn.functional.pad(packed.flatten().int(), (0, blocks * width - packed.numel()))
    weight = tl.nn.functional.embedding(padded, pairs).reshape(blocks, -1) * peaks.flatten()[:blocks, None]
    return weight.flatten()[:count].reshape(shape).to(peaks.dtype)


@contrib("MatMulBnb4", quantized="b")
def matmul_bitsandbytes(
    builder: Builder,
    a: Value,
    b: Value,
    absmax: Value,
    *,
    K: int,
    N: int,
    block_size: int,
    quant_type: Literal[0, 1],
    transB: Literal[0, 1] = 1,
    training_mode: Literal[0, 1] = 0,
) -> Value:
    """No kernel reads these codes, so a constant weight is decoded once, and then takes its full width."""
    if b.dtype is not tl.uint8 or min(K, N) <= 0:
        raise ValueError(f"it needs uint8 weights and positive sizes, not {b} with K={K} and N={N}")
    coding: dict[str, Any] = {"book": quant_type, "block_size": block_size, "shape": (N, K)}
    if b.constant is None or absmax.constant is None:
        weight = builder.node("CodedWeight", b, absmax, **coding)
    else:
        weight = builder.constant(coded_weight(b.constant, absmax.constant, **coding))
    return builder.node("Linear", a, weight if transB else builder.node("Transpose", weight, perm=(1, 0)))


def _gathered_shape(node: Node) -> InferredShape:
    *leading, last = sizes_of(node[0])
    shape, indices, axis = (*leading, last * (8 // node.get("bits"))), node[1].shape, node.get("gather_axis")
    return None if indices is None else (*shape[:axis], *indices, *shape[axis + 1 :])


@op(
    "GatherBlocks",
    domain=INTERNAL,
    kernel="dequantize_linear",
    shape=_gathered_shape,
    dtypes=lambda node: node[2].dtype,
    takes_4bit=True,
)
def gather_blocks(
    data: Tensor,
    indices: Tensor,
    scales: Tensor,
    zero_points: Tensor | None = None,
    *,
    bits: int,
    block_size: int,
    gather_axis: int,
    quantize_axis: int,
    default_zero: int,
) -> Tensor:
    """Dequantizes only the slices that are asked for. An index out of range gives zeros."""
    size, wanted = data.shape[gather_axis], indices.flatten().long()
    is_outside = (wanted < -size) | (wanted >= size)
    places = wanted.masked_fill(is_outside, 0) % max(size, 1)
    levels = data.index_select(gather_axis, places)
    levels = unpack_bits(levels, bits=bits, width=levels.shape[-1] * 8 // bits)
    along = places if gather_axis == quantize_axis else tl.arange(levels.shape[quantize_axis])

    def spread(each: Tensor) -> Tensor:
        taken = each if gather_axis == quantize_axis else each.index_select(gather_axis, places)
        return taken.index_select(quantize_axis, along // block_size)

    zeros = default_zero if zero_points is None else spread(zero_points)
    result = tl.dequantize_linear(levels, spread(scales), zeros, scales.dtype)
    if is_outside.any():
        result = result.masked_fill(is_outside.reshape(-1, *[1] * (result.ndim - 1 - gather_axis)), 0)
    return result.reshape((*result.shape[:gather_axis], *indices.shape, *result.shape[gather_axis + 1 :]))


@contrib("GatherBlockQuantized", quantized="data zero_points", indices="indices", takes_4bit=True)
def gather_block_quantized(
    builder: Builder,
    data: Value,
    indices: Value,
    scales: Value,
    zero_points: Value | None = None,
    *,
    bits: Literal[2, 4, 8] = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Value:
    shape: list[Any] = list(sizes_of(data))
    gather_axis, quantize_axis = wrap_axis(gather_axis, len(shape)), wrap_axis(quantize_axis, len(shape))
    if zero_points and (zero_points.dtype, zero_points.bits) != (data.dtype, data.bits):
        raise ValueError(f"its data and zero points must be of one type, but {data} and {zero_points} differ")
    has_packed_rows = data.dtype is tl.uint8 and gather_axis == 0 and quantize_axis == len(shape) - 1 > 0
    if not (data.bits or has_packed_rows):
        raise ValueError("its data must be 4-bit, or uint8 with gather_axis first and quantize_axis last")
    default_zero, bits = (0, 8) if data.bits else (2 ** (bits - 1), bits)  # 4-bit tensors arrive unpacked
    shape[quantize_axis] = _block_count(shape[quantize_axis] * (8 // bits), block_size)
    require_shape("scales", scales, *shape)
    require_shape("zero_points", zero_points, *shape[:-1], (shape[-1] * bits + 7) // 8)
    if zero_points and not data.bits:
        zero_points = _unpacked(builder, zero_points, bits, shape[-1])
    return builder.node(
        "GatherBlocks",
        data,
        indices,
        scales,
        zero_points,
        bits=bits,
        block_size=block_size,
        gather_axis=gather_axis,
        quantize_axis=quantize_axis,
        default_zero=default_zero,
    )
