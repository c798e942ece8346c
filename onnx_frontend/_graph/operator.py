"""How an operator is declared: one function, whose parameters are its inputs and its attributes."""

from __future__ import annotations

import functools
import inspect
import types
import typing
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, TypeVar

import tensorlib as tl
from onnx_frontend._graph.dims import Dim
from onnx_frontend._graph.ir import Node

# An input annotated with one of these arrives as plain Python. If it is known before the run it
# becomes an attribute, which is also how older opsets give it.
Ints = Annotated[tuple[int, ...], "ints"]
Int = Annotated[int, "int"]
Floats = Annotated[tuple[float, ...], "floats"]
Number = Annotated[float, "number"]

InferredShape = tuple[Dim | None, ...] | None
# The shape of the first output, or a list with one for each output. None stands for "unknown".
ShapeRule = Callable[[Node], InferredShape | list[InferredShape]]
DtypeRule = Callable[[Node], tl.dtype | Sequence[tl.dtype]]
_Function = TypeVar("_Function", bound=Callable[..., Any])

CONVERTERS: dict[str, Callable[[tl.Tensor], Any]] = {
    "ints": lambda tensor: tuple(map(int, tensor.reshape(-1).tolist())),
    "int": lambda tensor: int(tensor.item()),
    "floats": lambda tensor: tuple(map(float, tensor.reshape(-1).tolist())),
    "number": lambda tensor: tensor.item(),
}


class Signature:
    """What a function's parameters and annotations say."""

    def __init__(self, function: Callable[..., Any], reads_annotations: bool) -> None:
        parameters = inspect.signature(function).parameters.values()
        named = [each for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
        self.positional = [each.name for each in named if each.kind is not each.KEYWORD_ONLY]
        self.names = {each.name for each in named}
        self.defaults = {each.name: each.default for each in named if each.default is not each.empty}
        self.is_variadic = any(each.kind is each.VAR_POSITIONAL for each in parameters)
        self.takes_any_keyword = any(each.kind is each.VAR_KEYWORD for each in parameters)
        self.converters: dict[str, str] = {}
        self.choices: dict[str, tuple[Any, ...]] = {}
        hints = typing.get_type_hints(function, include_extras=True) if reads_annotations else {}
        for name, hint in hints.items():
            is_union = typing.get_origin(hint) in (typing.Union, types.UnionType)
            for option in typing.get_args(hint) if is_union else [hint]:
                if typing.get_origin(option) is Annotated:
                    self.converters[name] = option.__metadata__[0]
                elif typing.get_origin(option) is Literal:
                    self.choices[name] = typing.get_args(option)


@dataclass(eq=False)
class Operator:
    """An operator from one opset version on.

    Three keyword parameters of `function` are special. `opset` and `output_count` are filled in. `out_dtype`
    promises that any mix of half and float32 inputs is computed in float32 and rounded once to that dtype; it
    is passed whenever the dtypes differ.
    """

    name: str
    function: Callable[..., Any]
    domain: str = ""
    since: int = 1
    # The operations of tensorlib's kernel table that its data passes through. With none, it is float32-only.
    kernel: str | tuple[str, ...] = ()
    shape: ShapeRule | None = None
    # Needed where ONNX's schema does not settle the outputs' dtypes. With no schema: the first input's.
    dtypes: DtypeRule | None = None
    # For an elementwise operator, the text of a tl.Formula with {0}, {1}... for inputs and {name} for
    # attributes, or a function that gives such a text (or None).
    formula: str | Callable[[Node], str | None] | None = None
    # Whether it belongs inside a decomposed norm or softmax, as a reduction or as a normalization.
    reduces: bool = False
    # What to make, once, of a constant input: {input index: function(tensor, node)}.
    prepack: Mapping[int, Callable[[tl.Tensor, Node], Any]] = field(default_factory=dict)
    # Raises ValueError for a node that cannot run. It may rewrite the node's attributes.
    check: Callable[[Node], None] | None = None
    # Gives a quicker function with the same parameters, where what is known of the node allows one.
    shortcut: Callable[[Node], Callable[..., Any] | None] | None = None
    is_random: bool = False
    takes_4bit: bool = False
    # The parameters that the inputs go to, if they are not the positional ones in order.
    inputs: tuple[str, ...] = ()
    # If true, `function(builder, *values, **attributes)` writes other nodes in its place.
    is_expansion: bool = False
    # A user's operator: the floating-point dtypes that it takes.
    custom_dtypes: frozenset[tl.dtype] | None = None

    def __post_init__(self) -> None:
        for name in self.kernels:
            tl.is_native(name)  # raises unless the table has it

    @property
    def kernels(self) -> tuple[str, ...]:
        return (self.kernel,) if isinstance(self.kernel, str) else self.kernel

    @property
    def is_native(self) -> bool:
        """Whether half and float32 data stay out of NumPy."""
        return all(map(tl.is_native, self.kernels))

    @functools.cached_property
    def kind(self) -> str:
        if self.custom_dtypes is not None:
            return ""
        return f"{self.domain}.{self.name}" if self.domain not in ("", INTERNAL) else self.name

    @functools.cached_property
    def signature(self) -> Signature:
        is_ours = self.function.__module__.startswith("onnx_frontend.") if self.kind else False
        return Signature(self.function, is_ours)

    @property
    def input_names(self) -> Sequence[str]:
        return self.inputs or self.signature.positional[self.is_expansion :]

    @functools.cached_property
    def returns_tuple(self) -> bool:
        """Several outputs come as a tuple, which may be longer than the node needs. A list is a sequence."""
        return (
            bool(self.kind) and typing.get_origin(typing.get_type_hints(self.function).get("return")) is tuple
        )

    @property
    def is_pure(self) -> bool:
        return not self.is_random and self.custom_dtypes is None

    @functools.cached_property
    def mixes_dtypes(self) -> bool:
        return self.custom_dtypes is None and "out_dtype" in self.signature.names

    def takes(self, dtype: tl.dtype) -> bool:
        """Whether it runs on this narrow dtype as it is."""
        if self.custom_dtypes is not None:
            return dtype in self.custom_dtypes
        return bool(self.kernel) and all(tl.has_kernel(name, dtype) for name in self.kernels)


# The domain of the operators that only passes and expansions write.
INTERNAL = "<internal>"
OperatorTable = dict[tuple[str, str], list[Operator]]
BUILT_IN: OperatorTable = {}


def add_operator(table: OperatorTable, operator: Operator) -> None:
    versions = table.setdefault((operator.domain, operator.name), [])
    others = [each for each in versions if each.since != operator.since]
    versions[:] = sorted([*others, operator], key=lambda each: -each.since)


def find_operator(table: OperatorTable, domain: str, name: str, opset: int) -> Operator | None:
    return next((each for each in table.get((domain, name), ()) if each.since <= opset), None)


def newest(name: str) -> Operator:
    """An internal operator, or the newest version of one from the default domain."""
    return (BUILT_IN.get((INTERNAL, name)) or BUILT_IN["", name])[0]


def op(*names: str, **options: Any) -> Callable[[_Function], _Function]:
    """Declare a built-in operator. The options are the fields of Operator."""

    def register(function: _Function) -> _Function:
        for name in names:
            add_operator(BUILT_IN, Operator(name, function, **options))
        return function

    return register


def expansion(*names: str, **options: Any) -> Callable[[_Function], _Function]:
    """Declare an operator that is written as others, which can then fuse with its neighbours."""
    return op(*names, is_expansion=True, **options)
