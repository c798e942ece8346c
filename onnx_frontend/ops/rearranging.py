"""Operators that move blocks between channels and space, or read bits as another type."""

from __future__ import annotations

from typing import Any, Literal

import numpy as np

import tensorlib as tl
from onnx_frontend._builder import Builder
from onnx_frontend._element_types import dtype_of, numpy_dtype
from onnx_frontend._ir import Node, Value
from onnx_frontend._operator import INTERNAL, InferredShape, Ints, expansion, op
from onnx_frontend.ops._arrays import tensor_of
from onnx_frontend.ops._rules import same_shape
from onnx_frontend.ops.constants import listed_shape
from tensorlib import Tensor

BlockOrder = Literal["DCR", "CRD"]


def _blocked_shape(shape: Any, block: int, to_space: bool) -> Any:
    if len(shape) != 4 or block < 1:
        raise ValueError(f"it needs four dimensions and a positive blocksize, not {list(shape)} and {block}")
    batch, channels, height, width = shape
    divided = [(channels, block * block)] if to_space else [(height, block), (width, block)]
    if any(isinstance(size, int) and size % divisor for size, divisor in divided):
        raise ValueError(f"a blocksize of {block} does not divide {list(shape)}")
    if to_space:
        return batch, channels // (block * block), height * block, width * block
    return batch, channels * block * block, height // block, width // block


def _block_rule(node: Node) -> InferredShape:
    if node[0].shape is None:
        return (None,) * 4
    return _blocked_shape(node[0].shape, node.get("blocksize"), node.kind == "DepthToSpace")


@op("DepthToSpace", kernel="copy", shape=_block_rule)
def depth_to_space(input: Tensor, *, blocksize: int, mode: BlockOrder = "DCR") -> Tensor:
    shape = _blocked_shape(input.shape, blocksize, True)
    if mode == "DCR":
        blocks = input.unflatten(1, (blocksize, blocksize, shape[1])).permute(0, 3, 4, 1, 5, 2)
    else:
        blocks = input.unflatten(1, (shape[1], blocksize, blocksize)).permute(0, 1, 4, 2, 5, 3)
    return blocks.reshape(shape)


@op("SpaceToDepth", kernel="copy", shape=_block_rule)
def space_to_depth(input: Tensor, *, blocksize: int, mode: BlockOrder = "DCR") -> Tensor:
    shape = _blocked_shape(input.shape, blocksize, False)
    blocks = input.reshape(*input.shape[:2], shape[2], blocksize, shape[3], blocksize)
    return blocks.permute((0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4)).reshape(shape)


@op(
    "BitCast",
    since=26,
    kernel="copy",
    shape=same_shape,
    dtypes=lambda node: dtype_of(node.get("to"), "its result"),
)
def bit_cast(input: Tensor, *, to: int) -> Tensor:
    dtype = dtype_of(to)
    if dtype.itemsize != input.dtype.itemsize:
        raise ValueError(f"{input.dtype.name} and {dtype.name} differ in width")
    if dtype is tl.bool:  # whose only bit patterns are 0 and 1
        return input.bool()
    return tl.from_numpy(input.numpy().view(numpy_dtype(dtype)))


@expansion("EyeLike", since=9)
def eye_like(builder: Builder, input: Value, *, dtype: int | None = None, k: int = 0) -> Value:
    element = dtype_of(dtype, "its result") if dtype else input.dtype
    return builder.node("Eye", builder.node("Shape", input), dtype=element, k=k)


@op(
    "Eye",
    domain=INTERNAL,
    shape=lambda node: listed_shape(node, "shape", 0),
    dtypes=lambda node: node.get("dtype"),
)
def eye(shape: Ints, *, dtype: tl.dtype, k: int) -> Tensor:
    if len(shape) != 2:
        raise ValueError(f"the input must be a matrix, not of shape {list(shape)}")
    return tensor_of(np.eye(shape[0], shape[1], k, bool)).to(dtype)
