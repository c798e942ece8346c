"""A first look at a model: what each node stands for, what is unsupported, and how large it would grow."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from onnx import FunctionProto, ModelProto, NodeProto, OperatorSetIdProto

from onnx_frontend._graph.errors import ModelError, abridged, as_text, printable, quoted
from onnx_frontend._graph.limits import MAX_EXPANDED_NODES, MAX_NESTING
from onnx_frontend._graph.operator import BUILT_IN, INTERNAL, Operator, OperatorTable, find_operator
from onnx_frontend._graph.schemas import NEWEST_OPSET, Schema, schema_of
from onnx_frontend._loading.ordering import label_of, subgraphs_of

FunctionKey = tuple[str, str, str]

_MAX_NAMED = 100


def domain_of(proto: NodeProto | FunctionProto | OperatorSetIdProto) -> str:
    return "" if proto.domain == "ai.onnx" else as_text(proto.domain)


def opsets_of(imports: Iterable[OperatorSetIdProto]) -> dict[str, int]:
    return {domain_of(entry): entry.version for entry in imports}


def function_key(proto: NodeProto | FunctionProto) -> FunctionKey:
    """A call and its function have the same one."""
    return domain_of(proto), proto.op_type if isinstance(proto, NodeProto) else proto.name, proto.overload


def functions_of(model: ModelProto) -> dict[FunctionKey, FunctionProto]:
    functions = {function_key(each): each for each in model.functions}
    if len(functions) < len(model.functions):
        raise ModelError("two functions have the same name")
    return functions


def check_nesting(depth: int) -> None:
    if depth > MAX_NESTING:
        raise ModelError(f"subgraphs and functions nest more than {MAX_NESTING} deep")


class Survey:
    """Refuses, before any weight is read, a model with unsupported operators or runaway functions."""

    def __init__(self, model: ModelProto, custom: OperatorTable) -> None:
        self._custom = custom
        self._functions = functions_of(model)
        self._function_sizes: dict[FunctionKey, int | None] = {}
        self._unsupported: dict[str, None] = {}
        self.names = {name for _, name in (*BUILT_IN, *custom)}  # of operators and of nodes
        self.node_count, added = self._visit(model.graph.node, opsets_of(model.opset_import), 0)
        if self._unsupported:
            raise ModelError(f"unsupported operators: {abridged(list(self._unsupported), _MAX_NAMED)}")
        if added > MAX_EXPANDED_NODES:
            raise ModelError(f"its functions expand to {added:,} nodes; the limit is {MAX_EXPANDED_NODES:,}")

    def resolve(
        self, node: NodeProto, opsets: Mapping[str, int]
    ) -> tuple[Operator | FunctionProto | None, Schema | None]:
        domain, name = domain_of(node), node.op_type
        opset = opsets.get(domain, 1 if domain else 0)
        custom = find_operator(self._custom, domain, name, opset)
        if found := custom or self._functions.get((domain, name, node.overload)):
            return found, None
        schema = schema_of(domain, name, opset)
        operator = None if domain == INTERNAL else find_operator(BUILT_IN, domain, name, opset)
        # ONNX Runtime's own files use a few operators of the default domain that have no schema there.
        is_newest = operator and operator is find_operator(BUILT_IN, domain, name, NEWEST_OPSET)
        return operator, schema or (schema_of(domain, name, NEWEST_OPSET) if is_newest else None)

    def _function_size(self, function: FunctionProto, opsets: Mapping[str, int], depth: int) -> int:
        key = function_key(function)
        if key not in self._function_sizes:
            self._function_sizes[key] = None
            inner = {**opsets, **opsets_of(function.opset_import)}
            self._function_sizes[key] = sum(self._visit(function.node, inner, depth + 1))
        if (size := self._function_sizes[key]) is None:
            raise ModelError(f"the function {quoted(function.name)} calls itself")
        return size

    def _visit(self, nodes: Sequence[NodeProto], opsets: Mapping[str, int], depth: int) -> tuple[int, int]:
        """The number of nodes, and how many more functions add."""
        check_nesting(depth)
        count, added = len(nodes), 0
        for node in nodes:
            self.names.update((label_of(node), node.op_type))
            found, schema = self.resolve(node, opsets)
            if isinstance(found, FunctionProto):
                added += self._function_size(found, opsets, depth)
            elif found is None and not (schema and schema.has_body):
                domain, name = domain_of(node), as_text(node.op_type)
                name = f"{domain}.{name}" if domain else f"{name} (opset {opsets.get('', 'missing')})"
                self._unsupported[printable(name)] = None
            for graph in subgraphs_of(node):
                inner = self._visit(graph.node, opsets, depth + 1)
                count, added = count + inner[0], added + inner[1]
        return count, added
