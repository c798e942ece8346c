"""What a session will do on each run, for people to read."""

from __future__ import annotations

from dataclasses import dataclass

import tensorlib as tl
from onnx_frontend._display.tables import Contents, Table
from onnx_frontend._graph.errors import abridged
from onnx_frontend._graph.ir import MIXABLE, PRODUCTS, Node


@dataclass(frozen=True)
class Step:
    """One eager call.

    `op` is an ONNX operator or a fused one, and `nodes` names the model's nodes that it stands for. `note`
    gives the reason for an inserted Cast, what was fused in, why a near miss did not fuse, and a product's
    arithmetic.
    """

    op: str
    input_dtypes: tuple[tl.dtype, ...]
    output_dtypes: tuple[tl.dtype, ...]
    nodes: tuple[str, ...]
    is_inserted_cast: bool
    note: str


def _what_is_fused(node: Node) -> str:
    if node.kind == "Formula":
        return repr(node.attributes["formula"])
    if node.operator.custom_dtypes is not None:
        return ""
    extras = ["residual"] if node.is_dynamic("residual") else []
    if activation := node.attributes.get("activation"):
        extras.append(activation if isinstance(activation, str) else activation[0])
    return f"with {' and '.join(extras)}" if extras else ""


def _why_float32(node: Node) -> str:
    """For a product that the session's option applies to. Empty if it runs on 16-bit integers."""
    if node.products == "float32":
        return "float32 was asked for"
    if node.kind == "ScaledAttention":
        return "" if node.products == "int16" or tl.has_fast_int16() else "int16 is no faster on this CPU"
    constant = node[1].constant
    weights = constant if isinstance(constant, tuple) else [constant]  # a recurrent layer's, by direction
    if not all(isinstance(each, tl.PackedWeight) for each in weights):
        return "it has no packed weight"
    return next((each.declined for each in weights if each.declined), "")


def _arithmetic(node: Node) -> str:
    if node.kind not in PRODUCTS or node.output.dtype not in MIXABLE:
        return ""
    if node.products is None:
        return "float32 products"
    if reason := _why_float32(node):
        return f"float32 products: {reason}"
    depends_on_length = node.kind == "ScaledAttention" and node.products == "auto"
    return "int16 products for long sequences" if depends_on_length else "int16 products"


def step_of(node: Node) -> Step:
    note = "; ".join(filter(None, (node.note, _what_is_fused(node), _arithmetic(node))))
    return Step(
        op=node.operator.name,
        input_dtypes=tuple(value.dtype for value in node.operands),
        output_dtypes=tuple(value.dtype for value in node.outputs),
        nodes=node.origins,
        is_inserted_cast=bool(node.cast_reason),
        note=f"inserted: {node.cast_reason}" if node.cast_reason else note,
    )


def node_summary(step: Step) -> str:
    return abridged(step.nodes, 1)


@dataclass(frozen=True, repr=False)
class Plan(Table):
    """The steps of a run, those of subgraphs included. It prints as a table."""

    steps: tuple[Step, ...]

    @property
    def inserted_casts(self) -> int:
        """The Casts that tensorlib added and executes on each run. One in a subgraph counts once."""
        return sum(step.is_inserted_cast for step in self.steps)

    def _table(self) -> Contents:
        def names(dtypes: tuple[tl.dtype, ...]) -> str:
            return ", ".join(dict.fromkeys(dtype.name for dtype in dtypes))

        rows = [
            [
                str(number),
                step.op,
                names(step.input_dtypes),
                names(step.output_dtypes),
                node_summary(step),
                step.note,
            ]
            for number, step in enumerate(self.steps)
        ]
        summary = f"{len(rows)} steps, {self.inserted_casts} inserted Casts"
        return ["step", "op", "in", "out", "nodes", "note"], rows, [summary]
