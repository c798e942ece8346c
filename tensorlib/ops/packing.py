"""Weights rearranged once for the kernels that use them."""

from __future__ import annotations

import operator
from typing import Any, NoReturn

from tensorlib._core import dtypes
from tensorlib._core.copying import cast, dense
from tensorlib._core.dtypes import KERNEL_FLOATS, float32, int8, uint8
from tensorlib._core.launching import Plan, launch
from tensorlib._core.layout import Size, dense_layout
from tensorlib._core.multipliers import Products, reason_for_float32
from tensorlib._core.runtime import lib, raise_status
from tensorlib._core.tensor import Tensor, allocate, layout_in, view_of
from tensorlib.ops.int16_weights import as_int16, too_small, verdict_of

__all__ = ["PackedWeight", "pack_4bit_weight", "pack_linear_weight"]


class PackedLayout:
    """How a packed weight is stored. It takes a Layout's place as the key of a plan."""

    __slots__ = ("details", "dtype", "kind", "shape")

    def __init__(self, kind: str, element: dtypes.dtype, shape: tuple[int, ...], *details: Any) -> None:
        self.kind, self.dtype, self.shape, self.details = kind, element, Size(shape), details

    def __repr__(self) -> str:
        return f"{self.dtype.name}{list(self.shape)} packed for {self.kind}"


_layouts: dict[tuple[object, ...], PackedLayout] = {}


def packed_layout(kind: str, element: dtypes.dtype, shape: tuple[int, ...], *details: Any) -> PackedLayout:
    """Equal weights share a layout, and so their plans."""
    if len(_layouts) > 4096:
        _layouts.clear()
    return _layouts.setdefault((kind, element, shape, details), PackedLayout(kind, element, shape, *details))


class PackedWeight:
    """An immutable copy of a weight, in the order in which this CPU's kernels read it.

    Made by `pack_linear_weight`, `pack_4bit_weight`, `pack_conv_weight` and `pack_conv_transpose_weight`.
    """

    __slots__ = ("_address", "_data", "_declined", "_layout", "_owner")
    _address: int
    _data: Tensor
    _declined: str
    _layout: PackedLayout
    _owner: object

    def __init__(self) -> None:
        raise TypeError("PackedWeight cannot be called: use tensorlib.pack_linear_weight or its relatives")

    @property
    def dtype(self) -> dtypes.dtype:
        """The dtype of the weight that was packed; for 4-bit weights, that of their scales."""
        return self._layout.dtype

    @property
    def shape(self) -> Size:
        """The shape of the weight that was packed."""
        return self._layout.shape

    @property
    def nbytes(self) -> int:
        """The memory that it takes."""
        return self._data.nbytes

    @property
    def products(self) -> str:
        """The multipliers that it is packed for: "int16", "float32" or "int8"."""
        if not self.dtype.is_floating_point:
            return "int8"
        return "float32" if self._declined else "int16"

    @property
    def declined(self) -> str:
        """Why its products are not "int16". Empty if they are."""
        return self._declined

    def __repr__(self) -> str:
        return f"PackedWeight({self._layout})"

    def __deepcopy__(self, memo: object) -> PackedWeight:
        return self

    def __reduce__(self) -> NoReturn:
        raise TypeError("a PackedWeight suits one kind of CPU: pickle the tensor, and pack it after loading")


def packed_weight(layout: PackedLayout, data: Tensor, declined: str) -> PackedWeight:
    weight = object.__new__(PackedWeight)
    weight._layout, weight._data, weight._address = layout, data, data._address
    weight._owner, weight._declined = data._owner, declined
    return weight


def pack_matrices(matrices: Tensor) -> Tensor:
    """The bytes of [count, n, k] matrices in panels, one matrix after another."""
    (count, n, k), (_, column_stride, row_stride) = matrices.shape, matrices._layout.byte_strides
    code = matrices.dtype._code
    size = lib.tl_packed_bytes(code, k, n)
    data = allocate(dense_layout(uint8, (count, size)))
    plan = Plan("pack", (code, k, n, row_stride, column_stride), dense_layout(uint8, (size,)))
    for i, matrix in enumerate(matrices if size else ()):
        launch(plan, matrix, out=view_of(data, plan.layout, i * size))
    return data


def pack_unless_declined(matrices: Tensor, declined: str, taps: int = 1) -> tuple[Tensor, str]:
    """The matrices as 16-bit integers; or as they are, with the reason, which the caller may already have."""
    panels = pack_matrices(matrices)
    outcome = declined or as_int16(matrices, panels, taps)
    return (panels, outcome) if isinstance(outcome, str) else (outcome, "")


def pack_linear_weight(weight: Tensor, *, products: Products = "float32") -> PackedWeight:
    """Pack an [out_features, in_features] weight: float for `linear`, 8-bit for `quantized_linear`.

    `products="auto"` puts a half weight on the 16-bit integer multipliers where they are the faster, and
    `"int16"` on any CPU. Either declines weights that would lose precision: see `PackedWeight.declined`.
    """
    declined = reason_for_float32("pack_linear_weight", products)
    layout = layout_in("pack_linear_weight", weight)
    if len(layout.shape) != 2 or layout.dtype not in (*KERNEL_FLOATS, int8, uint8):
        raise RuntimeError(f"pack_linear_weight: expected a float16, float32 or 8-bit matrix, got {layout}")
    data, declined = pack_unless_declined(weight.unsqueeze(0), declined)
    storage = lib.TL_PACKED if declined else lib.TL_PACKED_SHORTS
    return packed_weight(
        packed_layout("linear", layout.dtype, layout.shape, storage, 0, False), data, declined
    )


def pack_4bit_weight(
    nibbles: Tensor,
    scales: Tensor,
    zero_points: Tensor | None = None,
    *,
    in_features: int | None = None,
    products: Products = "float32",
) -> PackedWeight:
    """Pack block-quantized weights, `(nibble - zero_point) * scale`, for `linear`.

    `nibbles` is uint8 [out_features, blocks, block_size / 2], low nibble first, with a block size that is a
    multiple of 8. `scales` and `zero_points` (8 if absent) are [out_features, blocks]. `products` is as in
    `pack_linear_weight`, and applies to inputs of many rows.
    """
    declined = reason_for_float32("pack_4bit_weight", products)
    layout = layout_in("pack_4bit_weight", nibbles)
    if layout.dtype is not uint8 or len(layout.shape) != 3 or layout.shape[2] % 4 or not layout.shape[2]:
        raise RuntimeError(
            f"pack_4bit_weight: expected uint8 [features, blocks, 4 * n] nibbles, got {layout}"
        )
    n, blocks, block_size = layout.shape[0], layout.shape[1], 2 * layout.shape[2]
    k = blocks * block_size if in_features is None else operator.index(in_features)
    if k < 0 or -(-k // block_size) != blocks:
        raise RuntimeError(f"pack_4bit_weight: {blocks} blocks of {block_size} do not make {k} features")
    for each in (scales, scales if zero_points is None else zero_points):
        if layout_in("pack_4bit_weight", each).shape != (n, blocks):
            raise RuntimeError(
                f"pack_4bit_weight: scales and zero points must be {[n, blocks]}, not {each._layout}"
            )
    has_zeros = zero_points is not None
    nibbles, wide_scales = dense(nibbles), dense(cast(scales, float32))
    zeros = None if zero_points is None else dense(zero_points, float32)
    declined = declined or too_small(k, n)
    size = lib.tl_packed_nibble_bytes(k, n, block_size, has_zeros)
    data = allocate(dense_layout(uint8, (size if declined else size + lib.tl_nibble_scale_bytes(k, n),)))
    addresses = [0 if each is None else each.data_ptr() for each in (data, nibbles, wide_scales, zeros)]
    if status := lib.tl_pack_nibbles(k, n, block_size, *addresses):
        raise_status(status)
    element = scales.dtype if scales.dtype in KERNEL_FLOATS else float32
    declined = declined or verdict_of(lib.tl_scale_nibbles, k, n, block_size, has_zeros, data._address)
    details = lib.TL_PACKED_NIBBLES if declined else lib.TL_SCALED_NIBBLES, block_size, has_zeros
    return packed_weight(packed_layout("4-bit linear", element, (n, k), *details), data, declined)
