"""Symbolic integers: polynomials over sizes that are known only at run time."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any, cast

_MAX_DEPTH, _MAX_TERMS, _MAX_DEGREE = 24, 24, 16


class TooComplexError(ArithmeticError):
    """An expression has outgrown its use. The size is then read from its tensor at run time."""


class Leaf:
    """One dimension of a value or, if `is_element`, one of its elements."""

    __slots__ = ("index", "is_element", "is_size", "leaves", "value")
    depth = 0

    def __init__(self, value: Any, index: int, is_element: bool = False) -> None:
        self.value, self.index, self.is_element = value, index, is_element
        self.is_size = not is_element
        self.leaves = frozenset([self])


class Call:
    """One of FUNCTIONS, applied to integers of which some are symbolic."""

    __slots__ = ("_hash", "arguments", "depth", "function", "is_size", "leaves")

    def __init__(self, function: str, arguments: tuple[Dim, ...] | frozenset[Dim], is_size: bool) -> None:
        self.function, self.arguments, self.is_size = function, arguments, is_size
        self.leaves = leaves_of(arguments)
        self.depth: int = 1 + max(each.depth for each in arguments if isinstance(each, Symbol))
        self._hash = hash((function, arguments))
        if self.depth > _MAX_DEPTH:
            raise TooComplexError

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Call) or self._hash != other._hash:
            return False
        return self.function == other.function and self.arguments == other.arguments


Atom = Leaf | Call
Monomial = frozenset[tuple[Atom, int]]  # atoms and their powers
_ONE: Monomial = frozenset()


class Symbol:
    """A sum of monomials with integer coefficients. Equal symbols are equal at run time."""

    __slots__ = ("_hash", "depth", "leaves", "terms")

    def __init__(self, terms: dict[Monomial, int]) -> None:
        atoms = [atom for monomial in terms for atom, _ in monomial]
        if len(terms) > _MAX_TERMS or any(
            sum(power for _, power in each) > _MAX_DEGREE or abs(c) >> 64 for each, c in terms.items()
        ):
            raise TooComplexError
        self.terms = terms
        self.depth: int = max(atom.depth for atom in atoms)
        self.leaves: frozenset[Leaf] = frozenset().union(*(atom.leaves for atom in atoms))
        self._hash = hash(frozenset(terms.items()))

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Symbol) and self._hash == other._hash and self.terms == other.terms

    def __add__(self, other: Dim) -> Dim:
        total = Counter(self.terms)
        total.update(_terms(other))
        return _from_terms(total)

    def __mul__(self, other: Dim) -> Dim:
        if other == 1:
            return self
        total: Counter[Monomial] = Counter()
        for left, a in self.terms.items():
            for right, b in _terms(other).items():
                total[frozenset((Counter(dict(left)) + Counter(dict(right))).items())] += a * b
        return _from_terms(total)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Dim:
        return self * -1

    def __sub__(self, other: Dim) -> Dim:
        return self + -other

    def __rsub__(self, other: Dim) -> Dim:
        return -self + other

    def __floordiv__(self, other: Dim) -> Dim:
        return floor_divide(self, other)

    def __rfloordiv__(self, other: Dim) -> Dim:
        return floor_divide(other, self)

    def __repr__(self) -> str:
        return "?"


Dim = int | Symbol
Shape = tuple[Dim, ...]


def _terms(dim: Dim) -> dict[Monomial, int]:
    return dim.terms if isinstance(dim, Symbol) else {_ONE: dim}


def _from_terms(terms: dict[Monomial, int]) -> Dim:
    kept = {monomial: factor for monomial, factor in terms.items() if factor}
    return kept.get(_ONE, 0) if kept.keys() <= {_ONE} else Symbol(kept)


def symbol_of(atom: Atom) -> Symbol:
    return Symbol({frozenset([(atom, 1)]): 1})


def atom_of(dim: Dim) -> Atom | None:
    """The atom that `dim` consists of, if it is no more than that."""
    if isinstance(dim, Symbol) and len(dim.terms) == 1:
        ((monomial, factor),) = dim.terms.items()
        if factor == len(monomial) == 1 and next(iter(monomial))[1] == 1:
            return next(iter(monomial))[0]
    return None


def leaves_of(dims: Iterable[object]) -> frozenset[Leaf]:
    return frozenset().union(*(dim.leaves for dim in dims if isinstance(dim, Symbol)))


def is_static(dims: Iterable[object] | None) -> bool:
    return dims is not None and all(isinstance(dim, int) for dim in dims)


def static(dims: Iterable[object] | None) -> tuple[int, ...] | None:
    """The same dimensions, if all are known before the run."""
    known = None if dims is None else tuple(dims)
    return cast(tuple[int, ...], known) if is_static(known) else None


def is_size(dim: Dim) -> bool:
    """Whether it is provably not negative."""
    return all(c >= 0 and all(atom.is_size for atom, _ in each) for each, c in _terms(dim).items())


def product(dims: Iterable[Dim]) -> Dim:
    return math.prod(dims)


def broadcast_size(*sizes: int) -> int:
    return next((size for size in sizes if size != 1), 1)


def slice_range(size: int, start: int, end: int, step: int) -> range:
    """The indices that ONNX's Slice takes. Unlike Python, it clamps a start below the first element."""
    start, end = (bound + size if bound < 0 else bound for bound in (start, end))
    if step > 0:
        return range(min(max(start, 0), size), min(max(end, 0), size), step)
    return range(min(max(start, 0), size - 1), min(max(end, -1), size - 1), step)


def truncated_divide(a: int, b: int) -> int:
    return a // b if (a < 0) == (b < 0) else -(-a // b)


FUNCTIONS: dict[str, Callable[..., int]] = {
    "broadcast_size": broadcast_size,
    "floor_divide": lambda a, b: a // b,
    "truncated_divide": truncated_divide,
    "slice_size": lambda *arguments: len(slice_range(*arguments)),
    "max": max,
    "min": min,
    "is_zero": lambda a: int(a == 0),
    "as_int64": lambda a: (a + (1 << 63)) % (1 << 64) - (1 << 63),
}


def call(function: str, *arguments: Dim, is_size: bool) -> Dim:
    if is_static(arguments):
        return FUNCTIONS[function](*arguments)
    return symbol_of(Call(function, arguments, is_size))


def exact_quotient(a: Dim, b: Dim) -> Dim | None:
    """a / b, if b is a monomial that divides every term."""
    if a == b != 0:
        return 1
    if len(_terms(b)) != 1 or b == 0:
        return None
    ((divisor, factor),) = _terms(b).items()
    quotient = {}
    for monomial, coefficient in _terms(a).items():
        powers = Counter(dict(monomial))
        powers.subtract(dict(divisor))
        if coefficient % factor or min(powers.values(), default=0) < 0:
            return None
        quotient[frozenset((+powers).items())] = coefficient // factor
    return _from_terms(quotient)


def floor_divide(a: Dim, b: Dim) -> Dim:
    quotient = exact_quotient(a, b)
    return call("floor_divide", a, b, is_size=is_size(a) and is_size(b)) if quotient is None else quotient


def is_zero(dim: Dim) -> Dim:
    """1 or 0."""
    return 0 if is_size(dim - 1) or is_size(-dim - 1) else call("is_zero", dim, is_size=True)


def broadcast_dim(dims: Sequence[Dim]) -> Dim:
    sizes = set(dims) - {1}
    fixed = [size for size in sizes if isinstance(size, int)]
    if len(fixed) > 1:
        raise ValueError(f"sizes {sorted(fixed)} cannot be broadcast together")
    if fixed or len(sizes) <= 1:
        return next(iter(fixed or sizes), 1)
    members: set[Dim] = set()
    for size in sizes:
        atom = atom_of(size)
        members.update(
            atom.arguments if isinstance(atom, Call) and atom.function == "broadcast_size" else [size]
        )
    if len(members) > _MAX_TERMS * 8:
        raise TooComplexError
    return symbol_of(Call("broadcast_size", frozenset(members), True))


def broadcast(*shapes: Shape | None) -> Shape | None:
    known = [shape for shape in shapes if shape is not None]
    if len(known) < len(shapes):
        return None
    longest = max(known, key=len)
    if all(shape == longest[len(longest) - len(shape) :] for shape in known):
        return longest
    padded = [(1,) * (len(longest) - len(shape)) + shape for shape in known]
    return tuple(map(broadcast_dim, zip(*padded, strict=True)))
