"""Einsum, Det and Inverse."""

from __future__ import annotations

import re
from collections import defaultdict

import tensorlib as tl
from onnx_frontend._graph.dims import Dim, Shape, broadcast, broadcast_dim
from onnx_frontend._graph.errors import quoted
from onnx_frontend._graph.ir import Node
from onnx_frontend._graph.operator import InferredShape, op
from onnx_frontend.ops._rules import same_shape
from tensorlib import Tensor

_TERM = r"[a-zA-Z]*(\.\.\.[a-zA-Z]*)?"
_EQUATION = re.compile(rf"{_TERM}(,{_TERM})*(->{_TERM})?")


def _check_einsum(node: Node) -> None:
    equation = node.attributes["equation"] = str(node.get("equation")).replace(" ", "")
    if not _EQUATION.fullmatch(equation) or equation.count(",") + 1 != len(node.inputs):
        raise ValueError(f"{quoted(equation)} is not an equation for {len(node.inputs)} operands")


def _einsum_shape(node: Node) -> InferredShape:
    left, arrow, right = node.get("equation").replace("...", ".").partition("->")
    sizes: dict[str, list[Dim]] = defaultdict(list)
    batches: list[Shape] = [()]
    for term, value in zip(left.split(","), node.operands, strict=True):
        if (shape := value.shape) is None:
            return None
        head, dots, tail = term.partition(".")
        end = len(shape) - len(tail)
        if end < len(head) or (end > len(head) and not dots):
            raise ValueError(f"the subscripts {quoted(term.replace('.', '...'))} do not fit {value}")
        batches.append(shape[len(head) : end])
        for letter, size in zip(head + tail, shape[: len(head)] + shape[end:], strict=True):
            sizes[letter].append(size)
    if not arrow:
        right = "." + "".join(sorted(letter for letter, seen in sizes.items() if len(seen) == 1))
    if unknown := set(right) - {".", *sizes}:
        raise ValueError(f"the output's subscript {min(unknown)} is in no operand")
    parts = [broadcast(*batches) or () if each == "." else (broadcast_dim(sizes[each]),) for each in right]
    return tuple(size for part in parts for size in part)


@op("Einsum", kernel="einsum", shape=_einsum_shape, check=_check_einsum)
def einsum(*inputs: Tensor, equation: str) -> Tensor:
    return tl.einsum(equation, *inputs).to(inputs[0].dtype)


@op("Det", kernel="det", shape=lambda node: node[0].shape and node[0].shape[:-2])
def determinant(x: Tensor) -> Tensor:
    return tl.linalg.det(x)


@op("Inverse", domain="com.microsoft", kernel="inv", shape=same_shape)
def inverse(x: Tensor) -> Tensor:
    return tl.linalg.inv(x)
