"""Einstein summation, as native matrix products with float32 in between."""

from __future__ import annotations

import functools
import math
import re
import string
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from tensorlib._core import dispatch, dtypes
from tensorlib._core.arrays import through_numpy
from tensorlib._core.copying import cast
from tensorlib._core.dtypes import COMPUTED_IN_FLOAT32, NARROW_FLOATS, dtype, float32
from tensorlib._core.reducing import reduce_any_dtype
from tensorlib._core.tensor import Tensor, layout_in
from tensorlib.ops.formula import Formula
from tensorlib.ops.matmul import matmul
from tensorlib.ops.splitting import diagonal
from tensorlib.ops.views import permute, reshape, squeeze

__all__ = ["einsum"]

dispatch.register("einsum")

# A name for each dimension: a letter, or its place from the end of an ellipsis.
Labels = Sequence[Hashable]
_Term = tuple[Tensor, list[Hashable]]

_SUBSCRIPTS = re.compile(r"([a-zA-Z]*)(\.\.\.)?([a-zA-Z]*)")
_LETTERS = string.ascii_uppercase + string.ascii_lowercase
_PRODUCT = Formula("a * b", "a", "b")


def _split_subscripts(text: str) -> tuple[str, bool, str]:
    match = _SUBSCRIPTS.fullmatch(text)
    if not match:
        raise RuntimeError(f"einsum: the subscripts {text!r} must be letters and at most one ellipsis")
    return match[1], bool(match[2]), match[3]


@functools.lru_cache(maxsize=256)
def _parse(equation: str, ranks: tuple[int, ...]) -> tuple[list[Labels], Labels]:
    left, arrow, right = equation.replace(" ", "").partition("->")
    if left.count(",") + 1 != len(ranks):
        raise RuntimeError(f"einsum: {equation!r} does not have {len(ranks)} operands")
    inputs: list[Labels] = []
    widest = 0
    for text, rank in zip(left.split(","), ranks, strict=True):
        before, has_ellipsis, after = _split_subscripts(text)
        spare = rank - len(before + after)
        if spare < 0 or (spare and not has_ellipsis):
            raise RuntimeError(f"einsum: the subscripts {text!r} do not fit an operand of {rank} dimensions")
        inputs.append([*before, *range(-spare, 0), *after])
        widest = max(widest, spare)
    if not arrow:
        right = "..." + "".join(letter for letter in _LETTERS if left.count(letter) == 1)
    before, has_ellipsis, after = _split_subscripts(right)
    if len(set(before + after) & set(left)) != len(before + after):
        raise RuntimeError(f"einsum: an output subscript in {equation!r} is repeated, or is in no operand")
    return inputs, [*before, *range(-widest * has_ellipsis, 0), *after]


def _simplified(operation: str, tensor: Tensor, given: Labels, sizes: dict[Hashable, int]) -> _Term:
    """Take the diagonal for each repeated label, and drop dimensions of size 1, which broadcast."""
    labels = list(given)
    for label in given:
        if labels.count(label) > 1:
            first = labels.index(label)
            second = labels.index(label, first + 1)
            if tensor.shape[first] != tensor.shape[second]:
                raise RuntimeError(f"{operation}: subscript {label} has two sizes in {tensor._layout}")
            tensor = diagonal(tensor, 0, first, second)
            labels = [each for dim, each in enumerate(labels) if dim not in (first, second)] + [label]
    kept = []
    for label, size in zip(labels, tensor.shape, strict=True):
        if size != 1:
            if sizes.setdefault(label, size) != size:
                raise RuntimeError(f"{operation}: subscript {label} is both {sizes[label]} and {size} long")
            kept.append(label)
    return squeeze(tensor), kept


def _summed(term: _Term, needed: set[Hashable], element: dtype) -> _Term:
    tensor, labels = term
    dims = tuple(dim for dim, label in enumerate(labels) if label not in needed)
    if not dims:
        return term
    return reduce_any_dtype("sum", tensor, dims, False, element), [x for x in labels if x in needed]


def _multiplied(left: _Term, right: _Term, needed: set[Hashable], element: dtype) -> _Term:
    sizes = {label: size for x, labels in (left, right) for label, size in zip(labels, x.shape, strict=True)}
    shared = [label for label in left[1] if label in right[1]]
    batch, inner = [x for x in shared if x in needed], [x for x in shared if x not in needed]
    rows, columns = ([x for x in labels if x not in shared] for _, labels in (left, right))

    def as_matrices(term: _Term, first: list[Hashable], second: list[Hashable]) -> Tensor:
        ordered = permute(term[0], [term[1].index(label) for label in batch + first + second])
        merged = [math.prod(sizes[label] for label in group) for group in (first, second)]
        return reshape(ordered, *ordered.shape[: len(batch)], *merged)

    a, b = as_matrices(left, rows, inner), as_matrices(right, inner, columns)
    if element not in COMPUTED_IN_FLOAT32:
        product = through_numpy(np.matmul, a, b)
    else:
        product = matmul(a, b, out_dtype=element) if inner else _PRODUCT(a, b, out_dtype=element)
    labels = batch + rows + columns
    return reshape(product, [sizes[label] for label in labels]), labels


def contract(operation: str, operands: Sequence[Tensor], inputs: Sequence[Labels], output: Labels) -> Tensor:
    """Multiply from left to right, summing over each label as soon as nothing later needs it."""
    element = functools.reduce(dtypes.promote_types, [each.dtype for each in operands])
    wide = float32 if element in NARROW_FLOATS else element
    sizes: dict[Hashable, int] = {}
    terms = [
        _simplified(
            operation, x if wide is float32 and x.dtype.is_floating_point else cast(x, wide), labels, sizes
        )
        for x, labels in zip(operands, inputs, strict=True)
    ]
    result = terms.pop(0)
    while terms:
        other = terms.pop(0)
        needed = set(output).union(*(labels for _, labels in terms))
        result = _summed(result, needed.union(other[1]), wide)
        other = _summed(other, needed.union(result[1]), wide)
        result = _multiplied(result, other, needed, wide if terms else element)
    tensor, labels = _summed(result, set(output), element)
    tensor = permute(cast(tensor, element), [labels.index(label) for label in output if label in labels])
    return reshape(tensor, [sizes.get(label, 1) for label in output])


def _from_sublists(arguments: Sequence[Any]) -> tuple[str, Sequence[Tensor]]:
    def letters(sublist: Sequence[Any]) -> str:
        if not all(each is Ellipsis or each in range(len(_LETTERS)) for each in sublist):
            raise ValueError(f"einsum: the subscripts {sublist} are not all in [0, {len(_LETTERS)})")
        return "".join("..." if each is Ellipsis else _LETTERS[each] for each in sublist)

    output = f"->{letters(arguments[-1])}" if len(arguments) % 2 else ""
    return ",".join(map(letters, arguments[1::2])) + output, arguments[:-1:2]


def einsum(*args: Any) -> Tensor:
    """Sums of products named by an equation: `einsum("bij,bjk->bik", a, b)`. The result is rounded once.

    The operands may also be one list, or alternate with lists of integer subscripts.
    """
    if len(args) < 2:
        raise ValueError("einsum: expected an equation and at least one operand")
    equation, operands = (args[0], args[1:]) if isinstance(args[0], str) else _from_sublists(args)
    if len(operands) == 1 and isinstance(operands[0], (tuple, list)):
        operands = operands[0]
    ranks = tuple(len(layout_in("einsum", each).shape) for each in operands)
    return contract("einsum", operands, *_parse(equation, ranks))
