#!/usr/bin/env python3
"""Race tensorlib's eager calls against every peer's fp16 and fp32 version of the same work.

usage: race_ops.py [--rounds N] [--peers A,B] [NAME_PREFIX ...]
tensorlib's result is checked against float64 before it is timed.
"""

from __future__ import annotations

import argparse
import importlib
import math
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from engines import THREADS, Entry, open_onnx, race, serve, verdict

PEERS = (
    "torch-fp16,torch-fp32,onnxruntime-fp16,onnxruntime-fp32,"
    "openvino-fp16,openvino-fp32,opencv-fp32,numpy-fp32"
)


@dataclass
class Work:
    target: float  # speed-up over the fastest peer, whichever dtype that peer prefers
    shapes: list[tuple[int, ...]]
    eager: Callable[..., Any]  # (tensorlib or torch, *tensors)
    exact: Callable[..., np.ndarray]  # on float64 arrays
    node: str | None = None  # the ONNX operator, for the graph engines
    attributes: dict[str, Any] = field(default_factory=dict)
    weights: int = 0  # trailing operands that a graph engine holds as constants, and may prepack
    numpy: Callable[..., Any] | None = None
    dtype: str = "float16"  # tensorlib's
    tolerance: float = 2e-3


def gelu(x: np.ndarray) -> np.ndarray:
    return x * 0.5 * np.vectorize(math.erfc)(-x / math.sqrt(2))


def softmax(x: np.ndarray) -> np.ndarray:
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


def layer_norm(x: np.ndarray, w: np.ndarray, b: np.ndarray) -> np.ndarray:
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5) * w + b


def quantized(x: np.ndarray) -> np.ndarray:
    scale = (x.max() - x.min()) / 255
    return np.clip(np.rint(x / scale) + np.rint(-x.min() / scale), 0, 255)


def linear(target: float, m: int, k: int, n: int, dtype: str = "float16") -> Work:
    def product(x: np.ndarray, w: np.ndarray) -> np.ndarray:
        return x @ w.T

    return Work(
        target,
        [(m, k), (n, k)],
        lambda lib, x, w: lib.nn.functional.linear(x, w),
        product,
        "Gemm",
        {"transB": 1},
        1,
        product,
        dtype,
    )


def matmul(target: float, *shapes: tuple[int, ...], dtype: str = "float16") -> Work:
    return Work(
        target, list(shapes), lambda lib, a, b: a @ b, np.matmul, "MatMul", numpy=np.matmul, dtype=dtype
    )


def gelu_of(target: float, *shape: int, dtype: str = "float16") -> Work:
    return Work(target, [shape], lambda lib, x: lib.nn.functional.gelu(x), gelu, "Gelu", dtype=dtype)


def quantize(target: float, *shape: int, dtype: str) -> Work:
    return Work(
        target,
        [shape],
        lambda lib, x: lib.dynamic_quantize_linear(x)[0],
        quantized,
        "DynamicQuantizeLinear",
        dtype=dtype,
        tolerance=1.01 / 255,
    )


def add(target: float, *shape: int) -> Work:
    return Work(target, [shape, shape], lambda lib, a, b: a + b, np.add, "Add", numpy=np.add)


WORK = {
    "gelu-1x50x3072": gelu_of(2.5, 1, 50, 3072),
    "gelu-8x512x3072": gelu_of(2.5, 8, 512, 3072),
    "gelu-fp32-1x50x3072": gelu_of(1.1, 1, 50, 3072, dtype="float32"),
    "matmul-1024": matmul(1.0, (1024, 1024), (1024, 1024)),
    "matmul-fp32-1024": matmul(1.0, (1024, 1024), (1024, 1024), dtype="float32"),
    "matmul-12x197x64x197": matmul(1.0, (12, 197, 64), (12, 64, 197)),
    "linear-197x768x3072": linear(1.0, 197, 768, 3072),
    "linear-8x4096x11008": linear(1.3, 8, 4096, 11008),
    "linear-1x4096x11008": linear(1.3, 1, 4096, 11008),
    "aminmax-512x768": Work(
        3.0, [(512, 768)], lambda lib, x: lib.aminmax(x)[1], np.max, numpy=lambda x: (x.min(), x.max())
    ),
    "quantize-512x768": quantize(1.5, 512, 768, dtype="float16"),
    "quantize-fp32-512x768": quantize(1.2, 512, 768, dtype="float32"),
    "softmax-12x197x197": Work(1.2, [(12, 197, 197)], lambda lib, x: lib.softmax(x, -1), softmax, "Softmax"),
    "layernorm-512x768": Work(
        1.2,
        [(512, 768), (768,), (768,)],
        lambda lib, x, w, b: lib.nn.functional.layer_norm(x, (768,), w, b),
        layer_norm,
        "LayerNormalization",
        weights=2,
    ),
    "add-4096x4096": add(1.2, 4096, 4096),
    "call-add-8": Work(1.0, [(8,), (8,)], lambda lib, a, b: a + b, np.add),
}


def one_node(work: Work, arrays: list[np.ndarray]) -> tuple[bytes, dict[str, np.ndarray]]:
    import onnx
    from onnx import helper

    named = {f"x{i}": array for i, array in enumerate(arrays)}
    feeds = dict(list(named.items())[: len(named) - work.weights])
    outputs = ["y", "scale", "zero"] if work.node == "DynamicQuantizeLinear" else ["y"]
    graph = helper.make_graph(
        [helper.make_node(work.node, list(named), outputs, **work.attributes)],
        "one",
        [
            helper.make_tensor_value_info(n, helper.np_dtype_to_tensor_dtype(a.dtype), a.shape)
            for n, a in feeds.items()
        ],
        [helper.make_empty_tensor_value_info(name) for name in outputs],
        [onnx.numpy_helper.from_array(a, n) for n, a in named.items() if n not in feeds],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=9)
    return onnx.shape_inference.infer_shapes(model).SerializeToString(), feeds


def prepare(entrant: str, work: Work) -> Entry | None:
    engine, _, precision = entrant.partition("-")
    dtype = {"": work.dtype, "fp16": "float16", "fp32": "float32"}[precision]
    only_fp32 = work.dtype == "float32" or work.node == "DynamicQuantizeLinear"
    if precision == "fp16" and only_fp32 or engine == "torch" and work.node == "DynamicQuantizeLinear":
        return None
    if (
        engine == "numpy"
        and not work.numpy
        or engine in ("onnxruntime", "openvino", "opencv")
        and not work.node
    ):
        return None
    rng = np.random.default_rng(0)
    arrays = [rng.standard_normal(shape, np.float32).astype(dtype) for shape in work.shapes]
    if engine == "numpy":
        return lambda: work.numpy(*arrays), ""
    if engine not in ("tensorlib", "torch"):
        model, feeds = one_node(work, arrays)
        run = open_onnx(engine, model)
        return lambda: run(feeds), ""
    lib = importlib.import_module(engine)
    lib.set_num_threads(THREADS)
    tensors = [lib.from_numpy(array).clone() for array in arrays]
    if engine == "tensorlib":
        want = work.exact(*(array.astype(np.float64) for array in arrays))
        got = work.eager(lib, *tensors).numpy().astype(np.float64)
        if got.shape != np.shape(want) or not np.abs(got - want).max() <= work.tolerance * np.abs(want).max():
            raise ValueError("wrong result")
    return lambda: work.eager(lib, *tensors), ""


def main(script: str = __file__, table: dict[str, Work] = WORK) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--rounds", type=int, default=11)
    parser.add_argument("--peers", default=PEERS)
    parser.add_argument("--worker", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.worker:
        return serve(lambda name: prepare(args.worker, table[name]))
    names = [name for name in table if name.startswith(tuple(args.names) or "")]
    if not names:
        parser.error(f"no such workload; choose from {', '.join(table)}")
    results = race(script, ["tensorlib", *args.peers.split(",")], names, args.rounds)
    return verdict(results, {name: table[name].target for name in names})


if __name__ == "__main__":
    sys.exit(main())
