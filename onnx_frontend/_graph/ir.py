"""The graph that passes work on. It holds no protobuf object, since one would pin the whole file."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

import tensorlib as tl
from onnx_frontend._graph.dims import Dim, Leaf, Shape, Symbol, leaves_of, symbol_of
from onnx_frontend._graph.errors import printable, quoted

if TYPE_CHECKING:
    from onnx_frontend._graph.operator import Operator
    from onnx_frontend._graph.stand_ins import StandIn

NARROW_FLOATS = (tl.float16, tl.bfloat16)
# The dtypes that an operator with `out_dtype` may mix.
MIXABLE = (tl.float16, tl.float32)
# The steps that multiply floating-point matrices.
PRODUCTS = frozenset(
    {"Linear", "ScaledLinear", "MatMul", "Conv", "ConvTranspose", "ScaledAttention", "LSTM", "GRU", "RNN"}
)
Products = Literal["auto", "int16", "float32"]


class Value:
    """A tensor or a sequence of tensors. At run time an optional that is empty is None."""

    __slots__ = (
        "bits",
        "constant",
        "dtype",
        "ints",
        "is_mendable",
        "is_sequence",
        "name",
        "producer",
        "shape",
        "stands_for",
        "unrounded",
    )

    def __init__(
        self, name: str, dtype: tl.dtype, shape: Shape | None = None, is_sequence: bool = False
    ) -> None:
        self.name = name
        self.dtype = dtype
        self.shape = shape  # None if even the rank is unknown, and for sequences
        self.is_sequence = is_sequence
        self.constant: Any = None  # a read-only Tensor or, after prepacking, whatever was made of one
        self.ints: tuple[Dim, ...] | None = None  # the elements of a small integer tensor, flattened
        self.producer: Node | None = None
        self.is_mendable = False  # whether its dtype comes only from Casts and constant-producing nodes
        self.unrounded: float | None = None  # what a half scalar was before a Cast
        self.bits = 0  # 4 for a 4-bit initializer, which is held with one element in each byte
        self.stands_for: StandIn | None = None  # the strings or maps that its numbers encode

    def set_shape(self, dims: Sequence[Dim | None] | None) -> None:
        """A dimension given as None is read from this value at run time."""
        if dims is not None:
            self.shape = tuple(symbol_of(Leaf(self, i)) if dim is None else dim for i, dim in enumerate(dims))

    @property
    def rank(self) -> int | None:
        return None if self.shape is None else len(self.shape)

    def like(self, dtype: tl.dtype | None = None) -> Value:
        """A new value of the same shape."""
        return Value(self.name, dtype or self.dtype, self.shape, self.is_sequence)

    def __repr__(self) -> str:
        kind = self.stands_for.type_name if self.stands_for else self.dtype.name
        return f"{quoted(self.name)}: {kind}{'' if self.shape is None else list(self.shape)}"


def read_only(tensor: tl.Tensor) -> tl.Tensor:
    array = tensor.numpy()
    array.flags.writeable = False
    return tl.from_numpy(array)


def constant_value(tensor: tl.Tensor, name: str = "") -> Value:
    value = Value(name, tensor.dtype, tuple(tensor.shape))
    value.constant = read_only(tensor)
    return value


class Node:
    """One call. `attributes` are its keyword arguments; they may hold Symbols and Graphs."""

    __slots__ = (
        "attributes",
        "cast_reason",
        "in_float32",
        "why_in_float32",
        "inputs",
        "kind",
        "note",
        "operator",
        "origins",
        "outputs",
        "products",
    )

    def __init__(
        self,
        operator: Operator,
        inputs: Sequence[Value | None],
        attributes: dict[str, Any] | None = None,
        origins: tuple[str, ...] = (),
    ) -> None:
        self.operator = operator
        self.kind = operator.kind  # what passes match on
        self.inputs = list(inputs)
        self.attributes = attributes or {}
        self.outputs: list[Value] = []
        self.origins = origins  # the names of the model's nodes that it stands for
        self.in_float32 = False  # the user asked for it
        self.why_in_float32 = ""  # unless the user asked
        self.products: Products | None = None  # the session's option, on a product that it applies to
        self.cast_reason = ""  # set on an inserted Cast
        self.note = ""  # why a near miss did not fuse

    def producing(self, *outputs: Value) -> Node:
        self.outputs = list(outputs)
        for value in outputs:
            value.producer = self
        return self

    def input(self, index: int) -> Value | None:
        """An optional input."""
        return self.inputs[index] if index < len(self.inputs) else None

    def __getitem__(self, index: int) -> Value:
        """A required input."""
        value = self.input(index)
        if value is None:
            raise ValueError(f"input {index} is missing")
        return value

    @property
    def operands(self) -> list[Value]:
        return [value for value in self.inputs if value is not None]

    @property
    def output(self) -> Value:
        return self.outputs[0]

    def get(self, name: str) -> Any:
        """An attribute, or its default. None for a parameter that is fed at run time."""
        if name in self.attributes:
            return self.attributes[name]
        return None if self.is_dynamic(name) else self.operator.signature.defaults.get(name)

    def named_inputs(self) -> dict[str, Value]:
        """The inputs that are given, by their parameters' names."""
        pairs = zip(self.operator.input_names, self.inputs, strict=False)
        return {name: value for name, value in pairs if value}

    def is_dynamic(self, name: str) -> bool:
        """Whether this parameter is an input whose value is not known before the run."""
        names = self.operator.input_names
        return name in names and self.input(names.index(name)) is not None

    def subgraphs(self) -> list[Graph]:
        return [each for each in self.attributes.values() if isinstance(each, Graph)]

    def leaves(self) -> frozenset[Leaf]:
        """The run-time sizes in the attributes."""
        found: frozenset[Leaf] = frozenset()
        for each in self.attributes.values():
            if isinstance(each, (tuple, Symbol)):
                found |= leaves_of(each if isinstance(each, tuple) else [each])
        return found

    def hidden_reads(self) -> list[Value]:
        """Values that it needs besides its inputs: for their sizes, or inside its subgraphs."""
        if not self.attributes:
            return []
        captured = [value for graph in self.subgraphs() for value in graph.captures()]
        return [leaf.value for leaf in self.leaves()] + captured

    def __repr__(self) -> str:
        kind = f"{printable(self.operator.name)} node"
        return f"{kind} {quoted(self.origins[0])}" if self.origins else kind


def origins_of(nodes: Iterable[Node]) -> tuple[str, ...]:
    """For a node that takes the place of these."""
    return tuple(dict.fromkeys(name for node in nodes for name in node.origins))


@dataclass(eq=False)
class Graph:
    inputs: list[Value]
    outputs: list[Value] = field(default_factory=list)
    nodes: list[Node] = field(default_factory=list)

    def captures(self) -> list[Value]:
        """The values of enclosing graphs, and the constants, that it reads."""
        own = {*self.inputs, *(value for node in self.nodes for value in node.outputs)}
        read = [value for node in self.nodes for value in (*node.operands, *node.hidden_reads())]
        return [value for value in dict.fromkeys(read + self.outputs) if value not in own]

    def walk(self) -> Iterator[Graph]:
        """All subgraphs, innermost first, and then this graph."""
        for node in self.nodes:
            for graph in node.subgraphs():
                yield from graph.walk()
        yield self
