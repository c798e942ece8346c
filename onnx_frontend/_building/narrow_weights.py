"""Holds a float32 model's weights in half, behind Casts that their users then absorb."""

from __future__ import annotations

from onnx import TensorProto

import tensorlib as tl
from onnx_frontend._building.builder import Builder
from onnx_frontend._graph.ir import Value, constant_value

_MIN_ELEMENTS = 4096
# Below this, even the largest weight loses digits to half's subnormal range.
_SMALLEST_SCALE = 2.0**-10


def narrowed_weight(builder: Builder, value: Value, dtype: tl.dtype | None) -> Value:
    """Small tensors, vectors, and tensors whose values do not suit half stay as they are."""
    tensor = value.constant
    if dtype is None or value.dtype is not tl.float32 or tensor.ndim < 2 or tensor.numel() < _MIN_ELEMENTS:
        return value
    low, high = (end.item() for end in tl.aminmax(tensor))
    if not _SMALLEST_SCALE <= max(-low, high) <= tl.finfo(dtype).max:
        return value
    builder.origin, builder.in_float32 = value.name, False
    widened = builder.node("Cast", constant_value(tensor.to(dtype), value.name), to=TensorProto.FLOAT)
    widened.name, widened.is_mendable = value.name, False
    return widened
