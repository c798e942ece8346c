"""Which weights go on the 16-bit integer multipliers, and why the others do not."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tensorlib._core.arrays import numpy
from tensorlib._core.dtypes import float16, uint8
from tensorlib._core.layout import dense_layout
from tensorlib._core.runtime import ffi, lib, raise_status
from tensorlib._core.tensor import Tensor, allocate

_VERDICTS = {
    lib.TL_SUITS: "",
    lib.TL_OUT_OF_RANGE: "some weights are extreme or not finite",
    lib.TL_SPARSE: "the weights are sparse",
    lib.TL_UNEVEN: "the weights are too uneven",
    lib.TL_ONE_SIGNED: "the weights mostly have one sign",
}
_FEWEST_VALUES = 32


def too_small(k: int, n: int, taps: int = 1) -> str:
    """Scaling an input costs as much as multiplying it by 20 columns, and widening a sum as 10 more terms."""
    return "the weights are small" if k < 64 or n < 32 or n * taps < 48 else ""


def _has_few_values(matrices: Tensor) -> bool:
    """Such weights count or select, and their users expect exact sums."""
    bits = numpy(matrices).view(np.uint16)
    if len(np.unique(bits[0, :16, :16])) >= _FEWEST_VALUES:
        return False
    is_present = np.zeros(1 << 16, bool)
    for matrix in bits:
        is_present[matrix] = True
    return int(is_present.sum()) < _FEWEST_VALUES


def verdict_of(pack: Callable[..., int], *arguments: Any) -> str:
    """Run a native packer that judges its weights, and give its reason if it declines them."""
    verdict = ffi.new("int32_t *")
    if status := pack(*arguments, verdict):
        raise_status(status)
    return _VERDICTS[verdict[0]]


def as_int16(matrices: Tensor, panels: Tensor, taps: int) -> Tensor | str:
    """[count, n, k] matrices, given also as `panels`, packed as integers; or the reason why not."""
    count, n, k = matrices.shape
    if matrices.dtype is not float16:
        return "the weights are not half"
    if reason := too_small(k, n, taps):
        return reason
    if _has_few_values(matrices):
        return "the weights have few values"
    data = allocate(dense_layout(uint8, (count, lib.tl_packed_short_bytes(k, n, taps))))
    for i in range(count):
        addresses = (each.data_ptr() + i * each.shape[1] for each in (data, panels))
        if reason := verdict_of(lib.tl_pack_shorts, k, n, taps, *addresses):
            return reason
    return data
