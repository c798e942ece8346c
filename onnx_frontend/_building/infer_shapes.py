"""Applies an operator's shape rule."""

from __future__ import annotations

from onnx_frontend._graph.dims import TooComplexError
from onnx_frontend._graph.ir import Node
from onnx_frontend._graph.limits import MAX_RANK


def infer_shapes(node: Node, is_lenient: bool) -> None:
    """In a subgraph, shapes that cannot work are no error yet: the branch may never be taken."""
    if node.operator.shape is None:
        return
    try:
        shapes = node.operator.shape(node)
    except TooComplexError:
        return
    except (ValueError, IndexError, ZeroDivisionError):
        if is_lenient:
            return
        raise
    for value, shape in zip(node.outputs, shapes if isinstance(shapes, list) else [shapes], strict=False):
        if shape is not None and len(shape) > MAX_RANK:
            raise ValueError(f"its result has {len(shape)} dimensions; the limit is {MAX_RANK}")
        if shape is not None and any(isinstance(dim, int) and not 0 <= dim < 1 << 62 for dim in shape):
            if is_lenient:
                continue
            raise ValueError(f"its result would have the shape {list(shape)}")
        value.set_shape(shape)
