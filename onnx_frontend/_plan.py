"""What a session will do on each run, for people to read."""

from __future__ import annotations

from dataclasses import dataclass

import tensorlib as tl
from onnx_frontend._ir import Node
from onnx_frontend._tables import Contents, Table


@dataclass(frozen=True)
class Step:
    """One eager call. `nodes` names the model's nodes that it stands for."""

    op: str
    input_dtypes: tuple[tl.dtype, ...]
    output_dtypes: tuple[tl.dtype, ...]
    nodes: tuple[str, ...]
    is_inserted_cast: bool
    note: str  # the reason for an inserted Cast, what was fused in, or why a near miss did not fuse


def step_of(node: Node) -> Step:
    activation = node.attributes.get("activation")
    extras = ["residual"] * node.is_dynamic("residual") + (
        [activation if isinstance(activation, str) else activation[0]] if node.kind and activation else []
    )
    fused = (
        repr(node.attributes["formula"])
        if node.kind == "Formula"
        else f"with {' and '.join(extras)}"
        if extras
        else ""
    )
    return Step(
        node.operator.name,
        tuple(value.dtype for value in node.operands),
        tuple(value.dtype for value in node.outputs),
        node.origins,
        bool(node.cast_reason),
        f"inserted: {node.cast_reason}" if node.cast_reason else "; ".join(filter(None, (node.note, fused))),
    )


def node_summary(step: Step) -> str:
    return "".join(step.nodes[:1]) + (f" and {len(step.nodes) - 1} more" if len(step.nodes) > 1 else "")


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
