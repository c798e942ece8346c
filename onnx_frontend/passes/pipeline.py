"""The passes that run on a whole graph, in their order."""

from __future__ import annotations

from onnx_frontend._graph.ir import Graph
from onnx_frontend._loading.options import LoadOptions
from onnx_frontend.passes.absorb_casts import absorb_operand_casts, absorb_result_casts
from onnx_frontend.passes.chain_views import chain_views
from onnx_frontend.passes.choose_arithmetic import choose_arithmetic
from onnx_frontend.passes.dead_code import remove_dead_nodes
from onnx_frontend.passes.fuse import fuse
from onnx_frontend.passes.group_elementwise import group_elementwise
from onnx_frontend.passes.insert_casts import insert_casts
from onnx_frontend.passes.keep_sizes import keep_sizes_wide
from onnx_frontend.passes.keep_wide import keep_regions_wide
from onnx_frontend.passes.merge_linears import merge_linears
from onnx_frontend.passes.prepack import prepack
from onnx_frontend.passes.share_masks import merge_mask_sums, share_masks
from onnx_frontend.passes.simplify_masks import simplify_masks
from onnx_frontend.passes.take_rows_early import take_rows_early


def run_passes(root: Graph, options: LoadOptions) -> None:
    for graph in root.walk():
        remove_dead_nodes(graph)
    # Outer graphs settle their values' dtypes first, and a value that a subgraph reads keeps its own.
    for graph in reversed(list(root.walk())):
        if options.optimize:
            fuse(graph, options.fp32_ops)
            simplify_masks(graph)
            merge_mask_sums(graph)
            remove_dead_nodes(graph)
        keep_sizes_wide(graph)
        choose_arithmetic(graph, options)
        keep_regions_wide(graph, options.fp32_ops)  # part of the numerical contract, and so never off
        absorb_operand_casts(graph)
        remove_dead_nodes(graph)
        absorb_result_casts(graph)
        group_elementwise(graph, joins=options.optimize)
        insert_casts(graph, options.fp32_ops)
        # These add steps that move data. Before dtypes are final, a value would be rounded for passing one.
        if options.optimize:
            remove_dead_nodes(graph)
            share_masks(graph)
            take_rows_early(graph)
            merge_linears(graph)
    for graph in root.walk():
        remove_dead_nodes(graph)
    prepack(root)
    for graph in root.walk() if options.optimize else ():
        chain_views(graph)
