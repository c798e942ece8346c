"""What the design is worth: one fp16 model with Casts around every operator, around all but the
products, and around none.

usage: design_effect.py [ZOO_MODEL ...]
"""

from __future__ import annotations

import statistics
import sys
from functools import partial

import onnx
import zoo
from engines import seconds_per_call, show

import tensorlib as tl
from onnx_frontend import InferenceSession, Registry

PRODUCTS = {"MatMul", "Gemm", "Conv"}


def with_casts(model: onnx.ModelProto, kept_in_half: set[str]) -> onnx.ModelProto:
    """Wraps each other operator in Casts of its own, which no pass may then absorb or fuse across."""
    model = onnx.shape_inference.infer_shapes(model)
    graph = model.graph
    typed = (*graph.value_info, *graph.input, *graph.output)
    halves = {each.name for each in typed if each.type.tensor_type.elem_type == onnx.TensorProto.FLOAT16}
    constants = {each.name for each in graph.initializer if each.data_type == onnx.TensorProto.FLOAT16}
    constants |= {node.output[0] for node in graph.node if node.op_type == "Constant"} & halves
    nodes = []
    for number, node in enumerate(graph.node):
        before, after = [], []
        if node.op_type not in {*kept_in_half, "Constant", "Cast", "Shape", "ConstantOfShape"}:
            for index, name in enumerate(node.input):
                if name in halves | constants:
                    node.input[index] = wide = f"{name}/wide{number}.{index}"
                    before.append(
                        onnx.helper.make_node("Cast", [name], [wide], to=onnx.TensorProto.FLOAT)
                        if name in constants
                        else onnx.helper.make_node("Widen", [name], [wide], domain="casts")
                    )
            for index, name in enumerate(node.output):
                if name in halves:
                    node.output[index] = f"{name}/wide"
                    after.append(onnx.helper.make_node("Narrow", [f"{name}/wide"], [name], domain="casts"))
        nodes += [*before, node, *after]
    graph.CopyFrom(onnx.helper.make_graph(nodes, graph.name, graph.input, graph.output, graph.initializer))
    return model


def opaque_casts() -> Registry:
    registry = Registry()
    registry.op("Widen", "casts", output_dtypes=[tl.float32])(lambda x: x.float())
    registry.op("Narrow", "casts", output_dtypes=[tl.float16])(lambda x: x.half())
    return registry


def sorted_model(name: str) -> onnx.ModelProto:
    from onnxruntime.transformers.onnx_model import OnnxModel

    wrapped = OnnxModel(onnx.load(zoo.fetch(name, "fp16")))
    wrapped.topological_sort()
    return wrapped.model


def main(names: list[str]) -> None:
    for name in names:
        model, feeds, registry = sorted_model(name), zoo.feeds(name, "fp16"), opaque_casts()
        sessions = {
            "Casts around every operator": InferenceSession(with_casts(model, set()), registry=registry),
            "only products in half": InferenceSession(with_casts(model, PRODUCTS), registry=registry),
            "all in half": InferenceSession(model),
        }
        turns = [
            [seconds_per_call(partial(each.run, None, feeds)) for each in sessions.values()] for _ in range(7)
        ]
        times = map(statistics.median, zip(*turns, strict=True))
        print(
            f"{name}: "
            + ", ".join(f"{label} {show(time)}" for label, time in zip(sessions, times, strict=True))
        )


if __name__ == "__main__":
    main(sys.argv[1:] or ["minilm", "vit", "smollm2-decode"])
