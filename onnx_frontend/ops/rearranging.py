"""Operators that move blocks between channels and space."""

from __future__ import annotations

from typing import Any, Literal

from onnx_frontend._graph.ir import Node
from onnx_frontend._graph.operator import InferredShape, op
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
