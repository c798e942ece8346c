"""A seeded transformer encoder, spelled out node by node as PyTorch's exporter writes one at opset 14."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from onnx import ModelProto, TensorProto, helper, numpy_helper


class _Writer:
    def __init__(self, width: int, heads: int) -> None:
        self.model = helper.make_model(
            helper.make_graph([], "transformer", [], []),
            opset_imports=[helper.make_opsetid("", 14)],
            ir_version=8,
        )
        self.scope, self._width, self._heads = "", width, heads
        self._random = np.random.default_rng(0)

    def constant(self, value: Any, dtype: type = np.float32) -> str:
        tensors = self.model.graph.initializer
        tensors.append(numpy_helper.from_array(np.asarray(value, dtype), f"constant_{len(tensors)}"))
        return tensors[-1].name

    def weight(self, *shape: int, scale: float, shift: float = 0.0) -> str:
        return self.constant(self._random.standard_normal(shape, np.float32) * scale + shift)

    def node(self, op: str, *inputs: str, **attributes: Any) -> str:
        name = f"{self.scope}/{op}_{len(self.model.graph.node)}"
        self.model.graph.node.append(helper.make_node(op, inputs, [f"{name}_output"], name, **attributes))
        return f"{name}_output"

    def size(self, x: str, axis: int) -> str:
        size = self.node("Gather", self.node("Shape", x), self.constant(axis, np.int64))
        return self.node("Unsqueeze", size, self.constant([0], np.int64))

    def reshape_rows(self, x: str, *row: int) -> str:
        shape = self.node("Concat", self.size(x, 0), self.size(x, 1), self.constant(row, np.int64), axis=0)
        return self.node("Reshape", x, shape)

    def linear(self, x: str, inputs: int, outputs: int) -> str:
        product = self.node("MatMul", x, self.weight(inputs, outputs, scale=inputs**-0.5))
        return self.node("Add", self.weight(outputs, scale=0.02), product)

    def layer_norm(self, x: str) -> str:
        centred = self.node("Sub", x, self.node("ReduceMean", x, axes=[-1]))
        variance = self.node("ReduceMean", self.node("Pow", centred, self.constant(2)), axes=[-1])
        normal = self.node(
            "Div", centred, self.node("Sqrt", self.node("Add", variance, self.constant(1e-12)))
        )
        scaled = self.node("Mul", normal, self.weight(self._width, scale=0.1, shift=1))
        return self.node("Add", scaled, self.weight(self._width, scale=0.02))

    def gelu(self, x: str) -> str:
        gate = self.node(
            "Add", self.node("Erf", self.node("Div", x, self.constant(math.sqrt(2)))), self.constant(1)
        )
        return self.node("Mul", self.node("Mul", x, gate), self.constant(0.5))

    def attention(self, x: str, mask: str) -> str:
        width, depth = self._width, self._width // self._heads
        query, key, value = (
            self.node(
                "Transpose", self.reshape_rows(self.linear(x, width, width), self._heads, depth), perm=order
            )
            for order in ([0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3])
        )
        scores = self.node("Div", self.node("MatMul", query, key), self.constant(math.sqrt(depth)))
        context = self.node("MatMul", self.node("Softmax", self.node("Add", scores, mask), axis=-1), value)
        return self.linear(
            self.reshape_rows(self.node("Transpose", context, perm=[0, 2, 1, 3]), width), width, width
        )


def transformer(layers: int = 6, width: int = 384, heads: int = 6, vocabulary: int = 4096) -> ModelProto:
    writer = _Writer(width, heads)
    node, constant = writer.node, writer.constant
    mask = node("Cast", node("Unsqueeze", "attention_mask", constant([1, 2], np.int64)), to=TensorProto.FLOAT)
    mask = node("Mul", node("Sub", constant(1), mask), constant(np.finfo(np.float32).min))
    start = constant([0], np.int64)
    positions = node("Slice", writer.weight(512, width, scale=1), start, writer.size("input_ids", 1), start)
    x = writer.layer_norm(
        node("Add", node("Gather", writer.weight(vocabulary, width, scale=1), "input_ids"), positions)
    )
    for layer in range(layers):
        writer.scope = f"/layer.{layer}"
        x = writer.layer_norm(node("Add", writer.attention(x, mask), x))
        hidden = writer.gelu(writer.linear(x, width, 4 * width))
        x = writer.layer_norm(node("Add", writer.linear(hidden, 4 * width, width), x))
    graph = writer.model.graph
    graph.node[-1].output[0] = "last_hidden_state"
    for name in ("input_ids", "attention_mask"):
        graph.input.append(helper.make_tensor_value_info(name, TensorProto.INT64, ["batch", "sequence"]))
    graph.output.append(
        helper.make_tensor_value_info("last_hidden_state", TensorProto.FLOAT, ["batch", "sequence", width])
    )
    return writer.model
