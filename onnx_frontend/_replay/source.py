"""Writes a graph as one straight-line Python function.

No string from the model reaches the source: values are numbered, and text attributes are named constants.
"""

from __future__ import annotations

import math
from collections import ChainMap, defaultdict
from collections.abc import Callable, Iterable
from typing import Any

import tensorlib as tl
from onnx_frontend._graph.dims import FUNCTIONS, Atom, Call, Leaf, Symbol, atom_of, leaves_of
from onnx_frontend._graph.errors import ModelError
from onnx_frontend._graph.ir import Graph, Node, Value
from onnx_frontend._graph.operator import CONVERTERS, INTERNAL

F = tl.nn.functional
_MAX_LISTED = 64
_Numbers = ChainMap[Symbol | Atom, str]


def _checked(node: Node) -> Callable[..., Any]:
    """A user's function, held to the dtypes that were planned for it."""
    function, label, dtypes = node.operator.function, repr(node), [value.dtype for value in node.outputs]

    def call(*inputs: Any, **attributes: Any) -> Any:
        result = function(*inputs, **attributes)
        results = list(result)[: len(dtypes)] if isinstance(result, (tuple, list)) else [result]
        given = [each.dtype if isinstance(each, tl.Tensor) else type(each).__name__ for each in results]
        if given != dtypes:
            raise ModelError(
                f"{label} returned {given}, not Tensors of {dtypes}: see output_dtypes in Registry.op"
            )
        return results if len(dtypes) > 1 else results[0]

    return call


def _first_outputs(result: Any, count: int) -> Any:
    """An operator with optional outputs may return one result or all of them."""
    results = result[:count] if isinstance(result, tuple) else (result,)
    return results if count > 1 else results[0]


def _called(function: str, arguments: Iterable[str]) -> str:
    return f"{function}({', '.join(arguments)})"


def _expiring_values(graph: Graph) -> dict[Node, list[Value]]:
    """The results that are needed no more after each node."""
    last_use: dict[Value, Node] = {}
    for node in graph.nodes:
        captured = [value for each in node.subgraphs() for value in each.captures()]
        last_use.update({value: node for value in (*node.operands, *captured) if value in last_use})
        last_use.update(dict.fromkeys(node.outputs, node))
    expiring, outputs = defaultdict(list), set(graph.outputs)
    for value, node in last_use.items():
        if value not in outputs:
            expiring[node].append(value)
    return expiring


class SourceWriter:
    """With `is_observed`, each step is followed by `observe(step number, inputs, outputs)`."""

    def __init__(self, root: Graph, is_observed: bool = False) -> None:
        self.namespace: dict[str, Any] = {
            "tl": tl,
            "F": F,
            "inf": math.inf,
            "nan": math.nan,
            "first": _first_outputs,
            **FUNCTIONS,
        }
        self.namespace |= {f"as_{kind}": converter for kind, converter in CONVERTERS.items()}
        self.steps: list[Node] = []
        self.step_at_line: dict[int, Node] = {}
        self._is_observed = is_observed
        self._lines: list[str] = []
        self._definitions: list[str] = []
        self._names: dict[Any, str] = {}
        self._count = 0
        self._spare_names: dict[tuple[str, str], list[str]] = {}
        self._bodies: dict[str, list[str]] = defaultdict(list)  # of the step that is being written
        self._leaves: dict[Value, list[Leaf]] = defaultdict(list)
        for leaf in {leaf for graph in root.walk() for node in graph.nodes for leaf in node.leaves()}:
            self._leaves[leaf.value].append(leaf)
        self._function(root, "replay", "", ChainMap())
        self.text = "\n".join([*self._lines, *(f"\n{each}" for each in self._definitions), ""])

    def _fresh(self, prefix: str) -> str:
        self._count += 1
        return f"{prefix}{self._count}"

    def _local(self, prefix: str, indent: str) -> str:
        """A name in the function whose lines have this indent."""
        spare = self._spare_names.get((prefix, indent))
        name = spare.pop() if spare else self._fresh(prefix)
        if prefix == "body":
            self._bodies[indent].append(name)
        return name

    def _bind(self, prefix: str, item: Any, key: Any = None) -> str:
        if (key := key or id(item)) not in self._names:
            self.namespace[self._names.setdefault(key, self._fresh(prefix))] = item
        return self._names[key]

    def _value(self, value: Value) -> str:
        return self._names[value] if value.constant is None else self._bind("w", value.constant)

    def _polynomial(self, symbol: Symbol, indent: str, numbers: _Numbers) -> str:
        terms = []
        for monomial, coefficient in symbol.terms.items():
            atoms = [atom for atom, power in monomial for _ in range(power)]
            factors = sorted(self._number(atom, indent, numbers) for atom in atoms)
            if coefficient != 1 or not factors:
                factors.insert(0, repr(coefficient))
            terms.append(" * ".join(factors))
        return " + ".join(sorted(terms, reverse=True)).replace("+ -", "- ")

    def _number(self, item: Symbol | Atom | int, indent: str, numbers: _Numbers) -> str:
        if isinstance(item, int):
            return repr(item)
        if isinstance(item, Symbol) and (atom := atom_of(item)):
            item = atom
        if item not in numbers:
            if isinstance(item, Symbol):
                text = self._polynomial(item, indent, numbers)
            elif isinstance(item, Call):
                arguments = [self._number(each, indent, numbers) for each in item.arguments]
                text = _called(
                    item.function, arguments if isinstance(item.arguments, tuple) else sorted(arguments)
                )
            else:
                name = self._value(item.value)
                text = f"as_ints({name})[{item.index}]" if item.is_element else f"{name}.shape[{item.index}]"
            numbers[item] = self._fresh("n")
            self._lines.append(f"{indent}{numbers[item]} = {text}")
        return numbers[item]

    def _attribute(self, item: Any, is_ours: bool, indent: str, numbers: _Numbers) -> str:
        if isinstance(item, Symbol):
            return self._number(item, indent, numbers)
        if item is None or isinstance(item, (int, float)) or (is_ours and isinstance(item, str)):
            return repr(item)
        if isinstance(item, tl.dtype):
            return f"tl.{item.name}"
        if isinstance(item, tuple) and (len(item) <= _MAX_LISTED or leaves_of(item)):
            listed = [self._attribute(each, is_ours, indent, numbers) for each in item]
            return f"({listed[0]},)" if len(item) == 1 else _called("", listed)
        if isinstance(item, Graph):
            self._function(item, name := self._local("body", indent), indent, numbers.new_child())
            return name
        return self._bind("setting", item)

    def _callee(self, node: Node) -> str:
        function = node.operator.function
        if node.operator.custom_dtypes is not None:
            return self._bind("custom", _checked(node), node)
        if node.kind == "Formula":
            formula = node.attributes["formula"]
            if (key := repr(formula)) not in self._names:
                self._definitions.append(f"{self._names.setdefault(key, self._fresh('formula'))} = tl.{key}")
            return self._names[key]
        if node.operator.shortcut:
            function = node.operator.shortcut(node) or function
        name = getattr(function, "__name__", "")
        for prefix, module in (("tl", tl), ("F", F)):
            if getattr(module, name, None) is function:
                return f"{prefix}.{name}"
        name = node.operator.name
        if self.namespace.setdefault(name, function) is function:
            return name
        return self._bind(f"{name}_", function)

    def _view_function(self, step: Node) -> str:
        """Layers whose views read alike share one function."""
        sizes: _Numbers = ChainMap(
            {atom_of(size) or size: f"size{i}" for i, size in enumerate(step.attributes["sizes"])}
        )
        values = [step[0], *(value for node in step.attributes["chain"].nodes for value in node.outputs)]
        outer = {value: self._names.get(value) for value in values}
        self._names |= {value: f"x{i}" for i, value in enumerate(values)}
        lines = [_called("", ["x0", *sizes.values()]) + ":"]
        for node in step.attributes["chain"].nodes:
            lines.append(f"{', '.join(map(self._value, node.outputs))} = {self._call(node, '', sizes)}")
        text = "\n    ".join([*lines, f"return [{', '.join(map(self._value, step.outputs))}]"])
        for value, name in outer.items():
            del self._names[value]
            self._names.update({value: name} if name else {})
        if text not in self._names:
            self._names[text] = self._fresh("views")
            self._definitions.append(f"@tl.remember_views\ndef {self._names[text]}{text}")
        return self._names[text]

    def _operands(self, node: Node) -> tuple[list[str], dict[str, str]]:
        """By position as far as they follow the function's parameters, and from there on by keyword."""
        signature = node.operator.signature
        if signature.is_variadic or node.operator.custom_dtypes is not None:
            return ["None" if value is None else self._value(value) for value in node.inputs], {}
        arguments: list[str] = []
        keywords = {}
        for index, (name, value) in enumerate(zip(node.operator.input_names, node.inputs, strict=False)):
            if value is None:
                continue
            text = self._value(value)
            if name in signature.converters:
                text = f"as_{signature.converters[name]}({text})"
            if index == len(arguments) and signature.positional[index : index + 1] == [name]:
                arguments.append(text)
            else:
                keywords[name] = text
        return arguments, keywords

    def _call(self, node: Node, indent: str, numbers: _Numbers) -> str:
        if node.kind == "Views":
            sizes = [self._number(size, indent, numbers) for size in node.attributes["sizes"]]
            call = _called(self._view_function(node), [self._value(node[0]), *sizes])
            return call if len(node.outputs) > 1 else f"{call}[0]"
        arguments, keywords = self._operands(node)
        is_ours = node.operator.domain == INTERNAL
        attributes = {} if node.kind == "Formula" else dict(node.attributes)
        floats = {value.dtype for value in node.operands if value.dtype.is_floating_point}
        is_mixed = node.output.dtype.is_floating_point and floats != {node.output.dtype}
        if node.operator.mixes_dtypes and (is_mixed or node.kind == "Formula" or "out_dtype" in attributes):
            attributes["out_dtype"] = node.output.dtype
        if node.operator.custom_dtypes is not None:
            arguments += [f"**{self._bind('settings', attributes)}"] if attributes else []
        else:
            keywords |= {
                name: self._attribute(item, is_ours, indent, numbers) for name, item in attributes.items()
            }
        call = _called(self._callee(node), arguments + [f"{name}={text}" for name, text in keywords.items()])
        return f"first({call}, {len(node.outputs)})" if node.operator.returns_tuple else call

    def _define(self, values: list[Value], indent: str = "") -> list[str]:
        return [self._names.setdefault(value, self._local("v", indent)) for value in values]

    def _read_sizes(self, values: list[Value], indent: str, numbers: _Numbers) -> None:
        """At once, so that a size keeps no tensor alive."""
        for value in values:
            for leaf in sorted(self._leaves.get(value, ()), key=lambda leaf: leaf.index):
                self._number(leaf, indent, numbers)

    def _function(self, graph: Graph, name: str, indent: str, numbers: _Numbers) -> None:
        self._lines.append(f"{indent}def {name}({', '.join(self._define(graph.inputs))}):")
        indent += "    "
        self._read_sizes(graph.inputs, indent, numbers)
        # Python's compiler copies a function's names for each function inside it, so there they are reused.
        reuses_names = sum(len(node.subgraphs()) for node in graph.nodes) > _MAX_LISTED
        spare_values = self._spare_names["v", indent] = []
        spare_bodies = self._spare_names["body", indent] = []
        expiring = _expiring_values(graph)
        for node in graph.nodes:
            number = len(self.steps)
            self.steps.append(node)
            call, results = self._call(node, indent, numbers), self._define(node.outputs, indent)
            self._lines.append(f"{indent}{', '.join(results)} = {call}")
            self.step_at_line[len(self._lines)] = node
            if self._is_observed:
                operands = ", ".join(map(self._value, node.operands))
                self._lines.append(f"{indent}observe({number}, [{operands}], [{', '.join(results)}])")
            self._read_sizes(node.outputs, indent, numbers)
            if node in expiring:
                self._lines.append(f"{indent}del {', '.join(map(self._value, expiring[node]))}")
            bodies = self._bodies.pop(indent, [])
            if reuses_names:
                spare_bodies += bodies
                spare_values += map(self._value, expiring.get(node, ()))
        self._lines.append(f"{indent}return [{', '.join(map(self._value, graph.outputs))}]")
