"""Looks for cliffs: odd shapes, few rows, batches and long sequences, beside PyTorch and ONNX Runtime.

usage: [THREADS=1] sweep.py [products | attention | models ...]
"""

from __future__ import annotations

import resource
import statistics
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import zoo
from engines import THREADS, open_onnx, seconds_per_call, settle, show

import tensorlib as tl


def compare(ours: Callable[[], Any], theirs: Callable[[], Any], turns: int = 3) -> tuple[float, float]:
    """Our time, and our speed-up."""
    pairs = []
    for _ in range(turns):
        pair = []
        for call in (ours, theirs):
            pair.append(seconds_per_call(call, 0.05))
            settle()
        pairs.append(pair)
    return statistics.median(a for a, _ in pairs), statistics.median(b / a for a, b in pairs)


def products() -> None:
    import torch

    torch.set_num_threads(THREADS)
    shapes = [(m, 2048, 5632) for m in (1, 2, 3, 4, 5, 6, 7, 8, 12, 13, 16, 24, 25, 32, 48, 64)]
    shapes += [
        (127, 257, 509),
        (333, 77, 1001),
        (1000, 1000, 17),
        (1000, 17, 1000),
        (65, 4099, 65),
        (512, 512, 512),
    ]
    for m, k, n in shapes:
        x, weight = tl.randn(m, k).half(), tl.randn(n, k).half()
        wide = [torch.from_numpy(each.float().numpy()) for each in (x, weight)]
        cells = []
        for label, right in (("plain", weight), ("packed", tl.pack_linear_weight(weight))):
            time, ratio = compare(
                partial(tl.nn.functional.linear, x, right), partial(torch.nn.functional.linear, *wide)
            )
            cells.append(f"{label} {2e-9 * m * k * n / time:5.0f} GFLOP/s {ratio:5.2f}x")
        print(f"linear {m}x{k}x{n}".ljust(24), *cells, sep="   ", flush=True)


def attention() -> None:
    for length in (128, 1280, 12800):
        q, k, v = (tl.randn(1, 4, length, 64).half() for _ in range(3))
        time = seconds_per_call(partial(tl.nn.functional.scaled_dot_product_attention, q, k, v))
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3
        print(
            f"attention over {length}: {1024e-9 * length**2 / time:.0f} GFLOP/s, process peak {peak:.0f} MB",
            flush=True,
        )


def _resized(name: str, feeds: dict[str, np.ndarray], batch: int, length: int) -> dict[str, np.ndarray]:
    def fitted(key: str, value: np.ndarray) -> np.ndarray:
        shape = [batch, *value.shape[1:]]
        if name == "minilm" or (name == "smollm2-decode" and key == "attention_mask"):
            shape[1] = length
        elif key.startswith("past"):
            shape[2] = length - 1
        return np.resize(value, shape)

    return {key: fitted(key, value) for key, value in feeds.items()}


def models() -> None:
    cases = {
        "minilm": [(1, 7), (1, 51), (1, 510), (8, 128)],
        "smollm2-decode": [(1, 1280), (8, 128)],
        "mobilenetv2": [(8, 0)],
        "resnet50": [(8, 0)],
    }
    for name, sizes in cases.items():
        engines = {"fp16": "tensorlib", "fp32": "onnxruntime"}
        runs = {
            variant: open_onnx(engine, str(zoo.fetch(name, variant))) for variant, engine in engines.items()
        }
        for batch, length in sizes:
            calls = [
                partial(run, _resized(name, zoo.feeds(name, v), batch, length)) for v, run in runs.items()
            ]
            time, ratio = compare(*calls)
            print(
                f"{name}, batch {batch}{f', length {length}' * bool(length)}: {show(time)}, {ratio:.2f}x",
                flush=True,
            )


if __name__ == "__main__":
    tl.set_num_threads(THREADS)
    for part in (attention, products, models):
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            part()
