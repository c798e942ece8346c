"""Runs the fusions. Larger patterns come first, before their parts are taken by smaller ones."""

from __future__ import annotations

from onnx_frontend._graph.ir import Graph
from onnx_frontend.passes.fusions import (
    activations,
    angles,
    attention,
    dequantization,
    epilogues,
    guards,
    integer_layers,
    norms,
    rotary,
)
from onnx_frontend.passes.fusions._rewriter import Rewriter


def fuse(graph: Graph, fp32_ops: frozenset[str]) -> None:
    rewriter = Rewriter(graph, fp32_ops)
    calls = norms, activations, rotary, attention, angles
    for family in (*calls, integer_layers, dequantization, guards, epilogues):
        for patterns in family.SWEEPS:
            rewriter.sweep(patterns)
