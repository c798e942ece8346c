"""Sizes that PyTorch has made dynamic: formulas over symbols, which a call's arguments give values to."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import sympy
import torch

from onnx_frontend._graph.errors import ModelError

Evaluator = Callable[[Any], Any]  # from a formula to its value
_SYMBOLIC = torch.SymInt, torch.SymBool, torch.SymFloat


def formula_of(size: Any) -> Any:
    return size.node.expr if isinstance(size, _SYMBOLIC) else size


def sizes_of(value: Any) -> Sequence[Any]:
    return value.shape if isinstance(value, torch.Tensor) else [value]


def is_dynamic(value: Any) -> bool:
    """Of a size, or of any size of a tensor."""
    return any(isinstance(x, torch.SymInt) and x.node.expr.free_symbols for x in sizes_of(value))


class Symbols:
    """The symbols of some traced sizes: each one's own, and any that tracing has found equal to it."""

    def __init__(self, sizes: Iterable[Any]) -> None:
        self._places = {
            formula: place
            for place, size in enumerate(sizes)
            if isinstance(size, torch.SymInt)
            for formula in (size.node._expr, size.node.expr)
            if formula.is_Symbol
        }

    def evaluator(self, actual: Sequence[int]) -> Evaluator:
        values = {symbol: sympy.Integer(actual[place]) for symbol, place in self._places.items()}

        @functools.cache  # a model has hundreds of sizes, and few that differ
        def evaluate_symbolic(formula: Any) -> Any:
            found = formula.xreplace(values)
            if found.free_symbols:
                raise ModelError("one of its results is a number, or has a size, that depends on the data")
            return int(found) if found.is_Integer else float(found) if found.is_number else bool(found)

        return lambda formula: evaluate_symbolic(formula) if isinstance(formula, sympy.Basic) else formula


class Assumptions:
    """What a trace took for granted about its inputs' sizes."""

    def __init__(self, inputs: Iterable[Any]) -> None:
        sizes = [size for each in inputs for size in sizes_of(each)]
        self._symbols, self._formulas = Symbols(sizes), list(map(formula_of, sizes))
        scope = next((x.node.shape_env for x in sizes if isinstance(x, torch.SymInt)), None)
        fixed = {x: value for x, value in scope.replacements.items() if value.is_number} if scope else {}
        self._guards = [each.expr.xreplace(fixed) for each in scope.guards] if scope else []
        ranges = scope.var_to_range if scope else {}
        self._ranges = {x: ranges[x] for x in self._formulas if x in ranges}

    def hold_for(self, inputs: Iterable[Any]) -> bool:
        actual = [size for each in inputs for size in sizes_of(each)]
        evaluate = self._symbols.evaluator(actual)
        return (
            list(map(evaluate, self._formulas)) == actual
            and all(evaluate(symbol) in allowed for symbol, allowed in self._ranges.items())
            and all(map(evaluate, self._guards))
        )
