"""Computes at load time what depends on constants alone."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import tensorlib as tl
from onnx_frontend._graph.dims import is_static, static
from onnx_frontend._graph.ir import MIXABLE, NARROW_FLOATS, Node, Value, constant_value
from onnx_frontend._graph.limits import MAX_FOLDED_BYTES
from onnx_frontend._graph.operator import CONVERTERS

if TYPE_CHECKING:
    from onnx_frontend._building.builder import Builder


_MAX_WIDENED_BYTES = 4096


def evaluate(node: Node, tensors: list[Any]) -> list[tl.Tensor]:
    """Call the node's function on these tensors, one for each input."""
    signature, keywords, arguments = node.operator.signature, dict(node.attributes), tensors
    if not signature.is_variadic:
        for name, tensor in zip(node.operator.input_names, tensors, strict=False):
            if tensor is not None:
                keywords[name] = (
                    CONVERTERS[signature.converters[name]](tensor) if name in signature.converters else tensor
                )
        arguments = [keywords.pop(name) for name in signature.positional[:1] if name in keywords]
    dtypes = {node.output.dtype, *(each.dtype for each in tensors if each is not None)}
    if node.operator.mixes_dtypes and dtypes >= {*MIXABLE}:
        keywords["out_dtype"] = node.output.dtype
    result = node.operator.function(*arguments, **keywords)
    return [result] if isinstance(result, tl.Tensor) else list(result)


def _is_worth_folding(node: Node, size: int) -> bool:
    """A weight that would grow, as by dequantizing or by a Cast to float32, stays in its stored width."""
    limit = _MAX_WIDENED_BYTES if node.kind == "Cast" and node[0].dtype is not tl.bool else MAX_FOLDED_BYTES
    return size <= max(limit, sum(value.constant.nbytes for value in node.operands))


def _argument(builder: Builder, node: Node, value: Value, keeps_wide: bool) -> tl.Tensor:
    if keeps_wide and value.dtype.is_floating_point:
        return builder.wide_constants.get(value, value.constant).double()
    lacks_kernel = value.dtype in NARROW_FLOATS and not node.operator.takes(value.dtype)
    return value.constant.float() if lacks_kernel else value.constant


def fold_constants(builder: Builder, node: Node) -> list[Value] | None:
    if not node.operator.is_pure or any(value.constant is None for value in node.operands) or node.leaves():
        return None
    if node.kind == "FourBitWeight" or any(
        value.bits or not is_static(value.shape) for value in node.outputs
    ):
        return None
    size = sum(math.prod(static(value.shape) or ()) * value.dtype.itemsize for value in node.outputs)
    if not _is_worth_folding(node, size) or not builder.folding.spend(size):
        return None
    if node.kind == "Cast":
        return [builder.constant(node[0].constant, node.output.is_mendable, node.output.dtype)]
    # As at run time, a decomposed norm is not rounded step by step.
    keeps_wide = (
        node.output.dtype is tl.float16
        and (node.operator.formula is not None or node.operator.reduces)
        and max(size, *(value.constant.nbytes for value in node.operands)) <= MAX_FOLDED_BYTES
    )
    try:
        results = evaluate(node, [v and _argument(builder, node, v, keeps_wide) for v in node.inputs])
    except (ValueError, LookupError, ArithmeticError, RuntimeError):
        if builder.depth:  # it is an error only if this subgraph runs
            return None
        raise
    if keeps_wide:
        rounded = constant_value(results[0].half())
        rounded.is_mendable, builder.wide_constants[rounded] = node.output.is_mendable, results[0]
        return [rounded]
    return [
        builder.constant(tensor.to(value.dtype), value.is_mendable)
        for tensor, value in zip(results, node.outputs, strict=False)
    ]
