"""Einstein summation, as native matrix products with float32 in between."""

from __future__ import annotations

import functools
import math
import re
import string
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from tensorlib._core import dispatch, dtypes
from tensorlib._core.arrays import through_numpy
from tensorlib._core.copying import cast
from tensorlib._core.dtypes import COMPUTED_IN_FLOAT32, NARROW_FLOATS, dtype, float32
from tensorlib._core.layout import Layout, layout_of, plan_cache
from tensorlib._core.reducing import reduce_any_dtype
from tensorlib._core.tensor import Tensor, layout_in, view_of
from tensorlib.ops.formula import Formula
from tensorlib.ops.matmul import matmul
from tensorlib.ops.views import permute, reshape

__all__ = ["einsum"]

dispatch.register("einsum")

# A name for each dimension: a letter, or its place from the end of an ellipsis.
Labels = Sequence[Hashable]
_Step = Callable[[Tensor], Tensor]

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


class _Term:
    """An operand or a product while a contraction is planned: its labels, and the steps that led to them."""

    def __init__(self, labels: Labels, sizes: dict[Hashable, int]) -> None:
        self.labels, self.sizes = list(labels), sizes
        self.steps: list[_Step] = []

    def simplify(self, operation: str, layout: Layout) -> None:
        """Take the diagonal for each repeated label, and drop dimensions of size 1, which broadcast."""
        lengths: dict[Hashable, int] = {}
        strides: dict[Hashable, int] = {}
        for label, size, stride in zip(self.labels, layout.shape, layout.strides, strict=True):
            if lengths.setdefault(label, size) != size:
                raise RuntimeError(f"{operation}: subscript {label} has two sizes in {layout}")
            if size != 1:
                if self.sizes.setdefault(label, size) != size:
                    raise RuntimeError(
                        f"{operation}: subscript {label} is both {self.sizes[label]} and {size} long"
                    )
                strides[label] = strides.get(label, 0) + stride
        self.labels = list(strides)
        view = layout_of(layout.dtype, tuple(map(lengths.__getitem__, strides)), tuple(strides.values()))
        self.steps.append(lambda x: view_of(x, view))

    def sum(self, needed: set[Hashable], element: dtype) -> None:
        if dims := tuple(dim for dim, label in enumerate(self.labels) if label not in needed):
            self.steps.append(lambda x: reduce_any_dtype("sum", x, dims, False, element))
            self.labels = [label for label in self.labels if label in needed]

    def group(self, groups: Sequence[Labels]) -> None:
        """Give it one dimension for each of these groups of labels."""
        order = [self.labels.index(label) for group in groups for label in group if label in self.labels]
        shape = tuple(math.prod(self.sizes.get(label, 1) for label in group) for group in groups)
        if order != sorted(order):
            self.steps.append(lambda x: permute(x, *order))
        if len(order) != len(groups) or any(len(group) != 1 for group in groups):
            self.steps.append(lambda x: reshape(x, shape))

    def run(self, tensor: Tensor) -> Tensor:
        for step in self.steps:
            tensor = step(tensor)
        return tensor


def _product(
    left: _Term, right: _Term, needed: set[Hashable], element: dtype
) -> tuple[Callable[..., Tensor], _Term]:
    """Makes both terms matrices. Returns what multiplies them, and the term that it gives."""
    shared = [label for label in left.labels if label in right.labels]
    batch, inner = [x for x in shared if x in needed], [x for x in shared if x not in needed]
    rows, columns = ([x for x in term.labels if x not in shared] for term in (left, right))
    left.group([*([x] for x in batch), rows, inner])
    right.group([*([x] for x in batch), inner, columns])
    result = _Term(batch + rows + columns, left.sizes)
    if len(rows) != 1 or len(columns) != 1:
        shape = tuple(left.sizes[label] for label in result.labels)
        result.steps.append(lambda x: reshape(x, shape))
    if element not in COMPUTED_IN_FLOAT32:
        return functools.partial(through_numpy, np.matmul), result
    return functools.partial(matmul if inner else _PRODUCT, out_dtype=element), result


@plan_cache
def _plan(
    operation: str, inputs: tuple[Labels, ...], output: Labels, element: dtype, *layouts: Layout
) -> tuple[list[_Term], list[tuple[Callable[..., Tensor], _Term]]]:
    """A term for each operand, and a product for each but the first."""
    wide = float32 if element in NARROW_FLOATS else element
    sizes: dict[Hashable, int] = {}
    terms, products = [_Term(labels, sizes) for labels in inputs], []
    for term, layout in zip(terms, layouts, strict=True):
        term.simplify(operation, layout)
        if wide is not float32 or not layout.dtype.is_floating_point:
            term.steps.append(lambda x: cast(x, wide))
    result, *rest = terms
    while rest:
        other = rest.pop(0)
        needed = set(output).union(*(each.labels for each in rest))
        result.sum(needed.union(other.labels), wide)
        other.sum(needed.union(result.labels), wide)
        products.append(_product(result, other, needed, wide if rest else element))
        result = products[-1][1]
    result.sum(set(output), element)
    result.group([[label] for label in output])
    return terms, products


def contract(operation: str, operands: Sequence[Tensor], inputs: Sequence[Labels], output: Labels) -> Tensor:
    """Multiply from left to right, summing over each label as soon as nothing later needs it."""
    layouts = [each._layout for each in operands]
    element = functools.reduce(dtypes.promote_types, [each.dtype for each in layouts])
    terms, products = _plan(operation, tuple(map(tuple, inputs)), tuple(output), element, *layouts)
    result, *others = map(_Term.run, terms, operands)
    for other, (multiply, product) in zip(others, products, strict=True):
        result = product.run(multiply(result, other))
    return cast(result, element)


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
