"""Shape rules, dtype rules and argument checks that several families share."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from onnx_frontend._graph.dims import Dim, Shape, broadcast, is_size, is_static
from onnx_frontend._graph.element_types import dtype_of
from onnx_frontend._graph.ir import Node, Value
from onnx_frontend._graph.operator import DtypeRule, InferredShape


def same_shape(node: Node) -> Shape | None:
    return node[0].shape


def same_rank(node: Node) -> tuple[None, ...] | None:
    return None if node[0].shape is None else (None,) * len(node[0].shape)


def broadcast_shape(node: Node) -> Shape | None:
    return broadcast(*(value.shape for value in node.operands))


def leading_size(node: Node) -> Dim | None:
    """The first size of the first input."""
    shape = node[0].shape
    return shape[0] if shape else None


def listed_shape(node: Node, name: str = "shape") -> InferredShape:
    """The shape that an input lists, or at least its rank."""
    if not node.is_dynamic(name):
        return tuple(size if isinstance(size, int) or is_size(size) else None for size in node.get(name))
    match node[node.operator.input_names.index(name)].shape:
        case (int(rank),) if rank <= 64:  # a huge length must not become a huge tuple
            return (None,) * rank
    return None


def dtype_named_by(attribute: str) -> DtypeRule:
    """For an attribute that holds one of ONNX's element types."""
    return lambda node: dtype_of(node.get(attribute), "its result")


def wrap_axis(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise ValueError(f"axis {axis} is out of range for {rank} dimensions")
    return axis % rank


def wrap_axes(axes: Iterable[int], rank: int) -> tuple[int, ...]:
    wrapped = tuple(wrap_axis(axis, rank) for axis in axes)
    if len(set(wrapped)) < len(wrapped):
        raise ValueError(f"an axis appears twice in {wrapped}")
    return wrapped


def distinct_axes(axes: Iterable[int], rank: int) -> tuple[int, ...]:
    """For operators that treat each axis alike, where naming one twice changes nothing."""
    return tuple(dict.fromkeys(wrap_axis(axis, rank) for axis in axes))


def check_broadcasts_to(term: Value, shape: Sequence[Dim | None] | None) -> None:
    """Refuses a bias or a scale that is known to enlarge the result."""
    if term.shape is None or shape is None:
        return
    pairs = zip(term.shape[::-1], shape[::-1], strict=False)
    differs = any(is_static((size, full)) and size not in (1, full) for size, full in pairs)
    if differs or len(term.shape) > len(shape):
        raise ValueError(f"{term} does not broadcast to the result's shape {list(shape)}")


def sizes_of(value: Value) -> Shape:
    if value.shape is None:
        raise ValueError(f"the rank of {value} must be known before the run")
    return value.shape
