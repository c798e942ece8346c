"""Cuts a replay's functions into parts that can be recorded, at the steps that cannot.

It works on the syntax tree, where statements keep their line numbers, and so their steps.
"""

from __future__ import annotations

import ast
import itertools
import re
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass

_LOCAL = re.compile(r"(v|n|body)\d+")
RECORD = "record_part"  # the decorator that the parts are given


@dataclass
class _Unit:
    """A step with the functions of its subgraphs, or a part's call."""

    statements: list[ast.stmt]
    reads: set[str]
    writes: set[str]
    is_break: bool = False


def _names(tree: ast.AST, context: type[ast.expr_context]) -> set[str]:
    found = (x.id for x in ast.walk(tree) if isinstance(x, ast.Name) and isinstance(x.ctx, context))
    return set(filter(_LOCAL.fullmatch, found))


def _statement(text: str, line: int) -> ast.stmt:
    statement = ast.parse(text).body[0]
    return ast.increment_lineno(statement, line - 1)


def _listed(names: Iterable[str]) -> str:
    return ", ".join(sorted(names))


def _needed(units: Sequence[_Unit], at_end: set[str]) -> tuple[set[str], list[set[str]]]:
    """What must be known beforehand; and what is needed no more after each unit."""
    live, expiring = set(at_end), []
    for unit in reversed(units):
        expiring.append((unit.reads | unit.writes) - live)
        live -= unit.writes
        live |= unit.reads
    return live, expiring[::-1]


def _body(units: Sequence[_Unit], own: set[str], result: ast.stmt) -> list[ast.stmt]:
    """The statements, with each tensor deleted after its last use."""
    own, statements = own.union(*(unit.writes for unit in units)), list[ast.stmt]()
    for unit, expiring in zip(units, _needed(units, _names(result, ast.Load))[1], strict=True):
        statements += unit.statements
        if tensors := [name for name in expiring & own if name[0] == "v"]:
            statements.append(_statement(f"del {_listed(tensors)}", unit.statements[-1].lineno))
    return [*statements, result]


class _Cutter:
    def __init__(self, breaks: Container[int]) -> None:
        self._breaks = breaks
        self.parts: list[ast.stmt] = []

    def _units(self, statements: Sequence[ast.stmt]) -> list[_Unit]:
        units, bodies = [], dict[str, _Unit]()
        for statement in statements:
            if isinstance(statement, ast.FunctionDef):
                bodies[statement.name] = self.function(statement, True)
            elif isinstance(statement, ast.Assign):
                reads = _names(statement, ast.Load)
                own = [bodies.pop(name) for name in sorted(reads & bodies.keys())]
                reads = {name for name in reads if name[0] != "b"}.union(*(each.reads for each in own))
                is_break = statement.lineno in self._breaks or any(each.is_break for each in own)
                written = [*(each.statements[0] for each in own), statement]
                units.append(_Unit(written, reads, _names(statement, ast.Store), is_break))
        return units

    def _part(self, units: list[_Unit], wanted: set[str]) -> _Unit:
        reads, line, name = _needed(units, set())[0], units[0].statements[-1].lineno, f"part{len(self.parts)}"
        part = _statement(f"def {name}({_listed(reads)}): return [{_listed(wanted)}]", line)
        assert isinstance(part, ast.FunctionDef)
        part.body = _body(units, reads, part.body[0])
        part.decorator_list = [ast.copy_location(ast.Name(RECORD, ast.Load()), part)]
        self.parts.append(part)
        return _Unit([_statement(f"[{_listed(wanted)}] = {name}({_listed(reads)})", line)], reads, wanted)

    def function(self, function: ast.FunctionDef, is_body: bool) -> _Unit:
        """A root with no break stays whole, since its caller records it."""
        *statements, result = function.body
        units, parameters = self._units(statements), {each.arg for each in function.args.args}
        is_broken = any(unit.is_break for unit in units)
        free = _needed(units, _names(result, ast.Load))[0]
        if is_broken or is_body:
            groups = [list(run) for _, run in itertools.groupby(units, key=lambda unit: unit.is_break)]
            units, live = [], _names(result, ast.Load)
            for members in reversed(groups):
                written = set[str]().union(*(unit.writes for unit in members))
                units[:0] = members if members[0].is_break else [self._part(members, written & live)]
                live = _needed(members, live)[0]
        function.body = _body(units, parameters, result)
        return _Unit([function], free - parameters, set(), is_broken)


def cut_into_parts(source: str, breaks: Container[int]) -> ast.Module:
    """`breaks` are the lines of the steps that have to run in Python."""
    module, cutter = ast.parse(source), _Cutter(breaks)
    root = module.body[0]
    assert isinstance(root, ast.FunctionDef)
    cutter.function(root, False)
    module.body = [root, *cutter.parts]
    return module
