"""ONNX's element types, and their tensorlib and NumPy counterparts."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from onnx import TensorProto

import tensorlib as tl
from onnx_frontend._graph.errors import ModelError

DTYPES: dict[int, tl.dtype] = {
    TensorProto.BOOL: tl.bool,
    TensorProto.UINT8: tl.uint8,
    TensorProto.UINT16: tl.uint16,
    TensorProto.UINT32: tl.uint32,
    TensorProto.UINT64: tl.uint64,
    TensorProto.INT8: tl.int8,
    TensorProto.INT16: tl.int16,
    TensorProto.INT32: tl.int32,
    TensorProto.INT64: tl.int64,
    TensorProto.FLOAT16: tl.float16,
    TensorProto.BFLOAT16: tl.bfloat16,
    TensorProto.FLOAT: tl.float32,
    TensorProto.DOUBLE: tl.float64,
}
ELEMENT_TYPES = {dtype: element for element, dtype in DTYPES.items()}
FOUR_BIT: dict[int, tl.dtype] = {TensorProto.UINT4: tl.uint8, TensorProto.INT4: tl.int8}


def dtype_of(element: int, holder: str = "a tensor") -> tl.dtype:
    if element not in DTYPES:
        is_named = element in TensorProto.DataType.values()
        name = TensorProto.DataType.Name(element).lower() if is_named else f"number {element}"
        raise ModelError(f"{holder} has the element type {name}, which tensorlib does not support")
    return DTYPES[element]


@functools.cache
def numpy_dtype(dtype: tl.dtype) -> np.dtype[Any]:
    return tl.empty(0, dtype=dtype).numpy().dtype


@functools.cache
def type_name(dtype: tl.dtype, is_sequence: bool = False) -> str:
    """As schemas and ONNX Runtime write it: tensor(float16)."""
    name = f"tensor({TensorProto.DataType.Name(ELEMENT_TYPES[dtype]).lower()})"
    return f"seq({name})" if is_sequence else name
