"""The part of `onnxruntime.transformers.io_binding_helper` that packages use to bind their buffers."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

import tensorlib as tl
from onnx_frontend._graph.element_types import ELEMENT_TYPES, numpy_dtype, type_name
from onnx_frontend._graph.errors import quoted

_BY_NAME = {type_name(dtype): dtype for dtype in ELEMENT_TYPES}


def _dtype_named(ort_type: str) -> tl.dtype:
    if ort_type not in _BY_NAME:
        raise ValueError(f"{quoted(ort_type)} is no tensor type that tensorlib has")
    return _BY_NAME[ort_type]


class TypeHelper:
    """Whoever asks for torch's types has imported torch: tensorlib does not."""

    @staticmethod
    def ort_type_to_onnx_type(ort_type: str) -> int:
        return ELEMENT_TYPES[_dtype_named(ort_type)]

    @staticmethod
    def ort_type_to_numpy_type(ort_type: str) -> type:
        return numpy_dtype(_dtype_named(ort_type)).type

    @staticmethod
    def ort_type_to_torch_type(ort_type: str) -> Any:
        return getattr(sys.modules["torch"], _dtype_named(ort_type).name)

    @staticmethod
    def numpy_type_to_torch_type(numpy_type: Any) -> Any:
        return getattr(sys.modules["torch"], np.dtype(numpy_type).name)

    @staticmethod
    def torch_type_to_numpy_type(torch_type: Any) -> type:
        return np.dtype(str(torch_type).removeprefix("torch.")).type

    @staticmethod
    def get_io_numpy_type_map(ort_session: Any) -> dict[str, type]:
        ends = (*ort_session.get_inputs(), *ort_session.get_outputs())
        return {each.name: TypeHelper.ort_type_to_numpy_type(each.type) for each in ends}
