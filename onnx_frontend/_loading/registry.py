"""Users' own operators."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

import tensorlib as tl
from onnx_frontend._graph.operator import Operator, OperatorTable, add_operator

_Function = TypeVar("_Function", bound=Callable[..., Any])


class Registry:
    """Operators for the sessions that it is given to. They take precedence over the built-in ones."""

    def __init__(self) -> None:
        self._operators: OperatorTable = {}
        self._declarations: list[tuple[Any, ...]] = []

    def op(
        self,
        name: str,
        domain: str = "",
        since: int = 1,
        dtypes: Iterable[tl.dtype] = (tl.float16, tl.float32),
        output_dtypes: Sequence[tl.dtype | None] | None = None,
    ) -> Callable[[_Function], _Function]:
        """Register a function of Tensors, with attributes as keywords, for opsets from `since` on.

        `dtypes` lists the floating-point dtypes that it takes; in a half graph, an operator that lists only
        float32 gets Casts around it. Each output has the first input's dtype, unless `output_dtypes` names
        another in its place. The function must not write to its inputs.
        """
        taken, declared = list(dtypes), list(output_dtypes or ())
        if not isinstance(name, str):
            raise TypeError('Registry.op takes the operator\'s name: write @registry.op("Name")')
        if not isinstance(domain, str) or not isinstance(since, int):
            raise TypeError(f"Registry.op: domain is text and since an integer, not {domain!r} and {since!r}")
        if not all(isinstance(each, tl.dtype) for each in (*taken, *filter(None, declared))):
            raise TypeError(f"Registry.op: dtypes must be tensorlib dtypes, not {taken + declared}")

        def register(function: _Function) -> _Function:
            self._declarations.append((function, name, domain, since, taken, declared))
            operator = Operator(
                name,
                function,
                "" if domain == "ai.onnx" else domain,
                since,
                custom_dtypes=frozenset(taken),
                dtypes=lambda node: [
                    (declared[i] if i < len(declared) else None) or node[0].dtype
                    for i in range(len(node.outputs))
                ],
            )
            add_operator(self._operators, operator)
            return function

        return register

    def __getstate__(self) -> dict[str, Any]:
        return {"version": 1, "operators": self._declarations}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._operators, self._declarations = {}, []
        for function, *arguments in state["operators"]:
            self.op(*arguments)(function)


Registry.__module__ = "onnx_frontend"
