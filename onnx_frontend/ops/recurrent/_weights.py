"""The weights and biases of a recurrent operator, by direction."""

from __future__ import annotations

from typing import Any

import tensorlib as tl
from onnx_frontend._graph.ir import Node
from onnx_frontend.ops._formulas import wide_dtype
from onnx_frontend.ops.products import packed_for_linear
from onnx_frontend.ops.recurrent._loop import direction_count
from tensorlib import Tensor


class ByDirection(tuple[Any, ...]):
    """What was made of a weight for each direction."""

    @property
    def nbytes(self) -> int:
        return sum(each.nbytes for each in self)


def matrices_of(weights: Tensor) -> tuple[Tensor, ...]:
    if weights.ndim != 3:
        raise ValueError(f"its weights must have three dimensions, not a shape of {list(weights.shape)}")
    return weights.unbind(0)


def pack_input_matrices(weights: Tensor, node: Node) -> ByDirection:
    return ByDirection(packed_for_linear(each, node) for each in matrices_of(weights))


def pack_state_matrices(weights: Tensor, node: Node) -> ByDirection:
    """The state feeds its own errors back, so it keeps float32 products."""
    return ByDirection(map(packed_for_linear, matrices_of(weights)))


def bias_halves(bias: Tensor) -> Tensor:
    if bias.ndim != 2 or bias.shape[1] % 2:
        raise ValueError(f"its bias cannot have the shape {list(bias.shape)}")
    return bias.reshape(len(bias), 2, bias.shape[1] // 2)


def bias_sums(bias: Tensor, node: Node | None = None) -> ByDirection:
    """The input's and the recurrence's bias, added."""
    return ByDirection(tl.sum(bias_halves(bias), 1, dtype=wide_dtype(bias.dtype)).unbind(0))


def checked_weights(
    w: Any, r: Any, b: Any, gates: int, hidden_size: int | None, direction: str
) -> tuple[Any, Any, Any, int]:
    """W, R and the bias by direction, whether or not they were prepacked, and the hidden size."""
    w = matrices_of(w) if isinstance(w, Tensor) else w
    r = matrices_of(r) if isinstance(r, Tensor) else r
    if b is None:
        b = (None,) * len(w)
    elif isinstance(b, Tensor):
        b = bias_sums(b)
    if not len(w) == len(r) == len(b) == direction_count(direction):
        raise ValueError(f"its weights and bias are not for the direction {direction}")
    hidden = r[0].shape[1] if hidden_size is None else hidden_size
    rows = gates * hidden
    if r[0].shape != (rows, hidden) or w[0].shape[0] != rows or (b[0] is not None and b[0].shape != (rows,)):
        raise ValueError(f"its weights or bias do not fit a hidden size of {hidden}")
    return w, r, b, hidden
