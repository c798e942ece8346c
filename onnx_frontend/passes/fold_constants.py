"""Computes at load time what depends on constants alone."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import tensorlib as tl
from onnx_frontend._dims import is_static
from onnx_frontend._ir import Node, Value
from onnx_frontend._limits import MAX_FOLDED_BYTES
from onnx_frontend._operator import CONVERTERS

if TYPE_CHECKING:
    from onnx_frontend._builder import Builder


def evaluate(node: Node, arguments: list[Any]) -> list[tl.Tensor]:
    """Call the node's function on these tensors, one for each input."""
    signature, keywords = node.operator.signature, dict(node.attributes)
    if not signature.is_variadic:
        for name, tensor in zip(node.operator.input_names, arguments, strict=False):
            if tensor is not None:
                keywords[name] = (
                    CONVERTERS[signature.converters[name]](tensor) if name in signature.converters else tensor
                )
        arguments = [keywords.pop(name) for name in signature.positional[:1] if name in keywords]
    if (
        node.operator.mixes_dtypes
        and len({v.dtype for v in (*node.operands, node.output) if v.dtype.is_floating_point}) > 1
    ):
        keywords["out_dtype"] = node.output.dtype
    result = node.operator.function(*arguments, **keywords)
    return [result] if isinstance(result, tl.Tensor) else list(result)


def fold_constants(builder: Builder, node: Node) -> list[Value] | None:
    operands = node.operands
    if not node.operator.is_pure or any(value.constant is None for value in operands) or node.leaves():
        return None
    if node.kind == "FourBitWeight" or not all(is_static(value.shape) for value in node.outputs):
        return None
    # A weight that would grow, as by dequantizing or by a Cast to float32, stays in its stored width.
    size = sum(math.prod(value.shape) * value.dtype.itemsize for value in node.outputs)  # type: ignore[arg-type, misc]
    if size > max(
        0 if node.kind == "Cast" and size > 4096 else MAX_FOLDED_BYTES,
        sum(value.constant.nbytes for value in operands),
    ):
        return None
    if not builder.folding.spend(size):
        return None
    try:
        results = evaluate(node, [value and value.constant for value in node.inputs])
    except (ValueError, LookupError, ArithmeticError, RuntimeError):
        if builder.depth:  # it is an error only if this subgraph runs
            return None
        raise
    return [
        builder.constant(tensor.to(value.dtype), value.is_mendable)
        for tensor, value in zip(results, node.outputs, strict=False)
    ]
