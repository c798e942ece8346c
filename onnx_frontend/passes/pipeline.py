"""The passes that run on a whole graph, in their order."""

from __future__ import annotations

from onnx_frontend._ir import Graph
from onnx_frontend._options import LoadOptions
from onnx_frontend.passes.dead_code import remove_dead_nodes
from onnx_frontend.passes.insert_casts import insert_casts
from onnx_frontend.passes.prepack import prepack


def run_passes(root: Graph, options: LoadOptions) -> None:
    for graph in root.walk():
        remove_dead_nodes(graph)
        insert_casts(graph, options.fp32_ops)
        remove_dead_nodes(graph)
    prepack(root)
