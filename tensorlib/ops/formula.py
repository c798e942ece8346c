"""Several elementwise operations as one call."""

from __future__ import annotations

import ast
import functools
import math
import numbers

from tensorlib._core import dispatch
from tensorlib._core.dtypes import PARTS, checked_dtype, dtype, float32, float64, promote_types
from tensorlib._core.program import (
    FUNCTION_CODES,
    MAX_INPUTS,
    MAX_REGISTERS,
    Program,
    arity,
    float_operand,
    run_program,
)
from tensorlib._core.tensor import Tensor

__all__ = ["Formula"]

_TOO_WIDE = frozenset({float64, *PARTS})

_OPERATORS: dict[type[ast.AST], str] = {
    ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "div", ast.USub: "neg",
    ast.Eq: "eq", ast.NotEq: "ne", ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge",
}  # fmt: skip
_NAMED_NUMBERS = {"inf": math.inf, "nan": math.nan}

# ("input" | "constant" | "result", its number among those)
_Term = tuple[str, int]


class _Compiler:
    def __init__(self, inputs: tuple[str, ...]) -> None:
        self.names: dict[str, _Term] = {name: ("input", i) for i, name in enumerate(inputs)}
        self.constants: dict[str, _Term] = {}  # by repr, which tells the two zeros apart
        self.results: dict[tuple[str, tuple[_Term, ...]], _Term] = {}

    def constant(self, value: float) -> _Term:
        return self.constants.setdefault(repr(float(value)), ("constant", len(self.constants)))

    def call(self, function: str, *arguments: _Term) -> _Term:
        if function not in FUNCTION_CODES:
            raise ValueError(f"Formula: there is no function {function!r}")
        if arity(function) != len(arguments):
            raise ValueError(f"Formula: {function} takes {arity(function)} arguments, not {len(arguments)}")
        return self.results.setdefault((function, arguments), ("result", len(self.results)))

    def power(self, base: _Term, exponent: ast.expr) -> _Term:
        match exponent:
            case ast.Constant(2):
                return self.call("square", base)
            case ast.Constant(3):
                return self.call("mul", self.call("square", base), base)
        return self.call("pow", base, self.term(exponent))

    def term(self, node: ast.AST) -> _Term:
        match node:
            case ast.Name(name) if name in self.names:
                return self.names[name]
            case ast.Name(name) if name in _NAMED_NUMBERS:
                return self.constant(_NAMED_NUMBERS[name])
            case ast.Constant(int(value) | float(value)):
                return self.constant(value)
            case ast.UnaryOp(ast.USub(), ast.Constant(int(value) | float(value))):
                return self.constant(-value)
            case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
                return self.call(_OPERATORS[type(op)], self.term(operand))
            case ast.BinOp(left, ast.Pow(), right):
                return self.power(self.term(left), right)
            case ast.BinOp(left, sign, right) | ast.Compare(left, [sign], [right]) if (
                type(sign) in _OPERATORS
            ):
                return self.call(_OPERATORS[type(sign)], self.term(left), self.term(right))
            case ast.Call(ast.Name(name), arguments, []):
                return self.call(name, *map(self.term, arguments))
            case ast.Expr(expression):
                return self.term(expression)
            case ast.Assign([ast.Name(name)], expression):
                self.names[name] = self.term(expression)
                return self.names[name]
        raise ValueError(f"Formula: cannot compute {ast.unparse(node)!r}")


@functools.lru_cache(maxsize=1024)
def _compile(text: str, inputs: tuple[str, ...], operation: str = "Formula") -> Program:
    if not 1 <= len(set(inputs)) == len(inputs) <= MAX_INPUTS:
        raise ValueError(f"Formula: expected 1 to {MAX_INPUTS} distinct input names, got {inputs}")
    compiler = _Compiler(inputs)
    try:
        terms = [compiler.term(statement) for statement in ast.parse(text.strip()).body]
    except (SyntaxError, RecursionError) as error:
        raise ValueError(f"Formula: cannot read {text[:200]!r}: {error}") from None
    if not terms:
        raise ValueError("Formula: the text is empty")
    code = list(compiler.results)
    if terms[-1] != ("result", len(code) - 1):
        code.append(("identity", (terms[-1],)))
    first = {"input": 0, "constant": len(inputs), "result": len(inputs) + len(compiler.constants)}
    if first["result"] + len(code) > MAX_REGISTERS:
        raise ValueError(f"Formula: more than {MAX_REGISTERS} inputs, constants and operations")
    instructions = [(name, tuple(first[kind] + i for kind, i in arguments)) for name, arguments in code]
    return Program(operation, len(inputs), list(map(float, compiler.constants)), instructions)


def composite(operation: str, text: str, *inputs: str) -> Program:
    """The program of one of the library's own operations, entered in the dispatch table."""
    dispatch.register(operation)
    return _compile(text, inputs, operation)


class Formula:
    """An elementwise expression that runs in one pass, in float32, and rounds once.

    `Formula("silu(gate) * up", "gate", "up")(a, b)` broadcasts its operands, which may differ in dtype.
    The text may hold numbers, arithmetic, comparisons (which give 0 or 1), calls of the native
    elementwise functions, and assignments before the last expression, separated by semicolons.
    """

    __slots__ = ("_inputs", "_program", "_text")

    def __init__(self, text: str, *inputs: str) -> None:
        self._text, self._inputs = text, inputs
        self._program = _compile(text, inputs)

    def __call__(
        self, *operands: Tensor | float, out_dtype: dtype | None = None, out: Tensor | None = None
    ) -> Tensor:
        """The result is of `out_dtype`, or else of the widest floating-point operand's dtype."""
        if len(operands) != len(self._inputs):
            raise TypeError(f"{self!r} takes {len(self._inputs)} operands, not {len(operands)}")
        tensors = []
        for operand in operands:
            if isinstance(operand, Tensor) and operand._layout.dtype not in _TOO_WIDE:
                tensors.append(operand)
            elif isinstance(operand, (float, numbers.Real)):
                tensors.append(float_operand(float(operand)))
            else:
                given = (
                    f"a {operand.dtype.name} tensor"
                    if isinstance(operand, Tensor)
                    else type(operand).__name__
                )
                raise TypeError(f"{self!r} computes in float32 on tensors and numbers, and was given {given}")
        if out_dtype is None:
            floats = [
                each.dtype for each in operands if isinstance(each, Tensor) and each.dtype.is_floating_point
            ]
            out_dtype = functools.reduce(promote_types, floats or [float32])
        return run_program(self._program, checked_dtype("Formula", out_dtype), tensors, out)

    def __repr__(self) -> str:
        return f"Formula({', '.join(map(repr, (self._text, *self._inputs)))})"

    def __reduce__(self) -> tuple[type[Formula], tuple[str, ...]]:
        return Formula, (self._text, *self._inputs)
