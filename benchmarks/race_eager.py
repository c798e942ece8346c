#!/usr/bin/env python3
"""Race lines of ordinary PyTorch code: tensorlib in half against the faster of torch in half and in float32.

usage: race_eager.py [--rounds N] [NAME_PREFIX ...]
Both evaluate the same text. tensorlib's result is checked against torch's in float32 before it is timed.
"""

from __future__ import annotations

import argparse
import functools
import importlib
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

import engines
import numpy as np
from engines import THREADS, Entry, race, serve, verdict

TARGET = 1.0
Maker = Callable[
    [ModuleType, Any, np.random.Generator], Any
]  # (library, floating dtype, generator) to an operand


class Work:
    """A line, and a maker for each operand. Of an answer `y` that is not unique, `probe` is compared."""

    def __init__(self, line: str, *, probe: str = "y", tolerance: float = 2e-3, **operands: Maker) -> None:
        self.line, self.probe, self.tolerance, self.operands = line, probe, tolerance, operands


# Operands


def drawn(draw: Callable[[np.random.Generator], np.ndarray]) -> Maker:
    """Floating values are halves, whichever dtype holds them."""

    def make(lib: ModuleType, dtype: Any, rng: np.random.Generator) -> Any:
        values = draw(rng)
        return (
            lib.tensor(values.astype(np.float16)).to(dtype)
            if values.dtype.kind == "f"
            else lib.tensor(values)
        )

    return make


def normal(*shape: int) -> Maker:
    return drawn(lambda rng: rng.standard_normal(shape, np.float32))


def uniform(low: float, high: float, *shape: int) -> Maker:
    return drawn(lambda rng: rng.uniform(low, high, shape))


def indices(below: int, *shape: int) -> Maker:
    return drawn(lambda rng: rng.integers(below, size=shape))


def orders(rows: int, length: int) -> Maker:
    return drawn(lambda rng: rng.random((rows, length)).argsort())


def mask(share: float, *shape: int) -> Maker:
    return drawn(lambda rng: rng.random(shape) < share)


def module(build: Callable[[ModuleType], Any]) -> Maker:
    """Seeded weights, loaded as a checkpoint's are."""

    def make(lib: ModuleType, dtype: Any, rng: np.random.Generator) -> Any:
        net = build(lib).to(dtype).eval()
        state = net.state_dict()
        for key in sorted(state):
            if state[key].is_floating_point():
                shape = tuple(state[key].shape)
                bound = (3 / np.prod(shape[1:])) ** 0.5
                low, high = (
                    (-bound, bound)
                    if shape[1:]
                    else (0.5, 1)
                    if key.endswith(("weight", "var"))
                    else (0, 0.2)
                )
                state[key] = uniform(low, high, *shape)(lib, dtype, rng)
        net.load_state_dict(state)
        return net

    return make


# Whole modules, as their users write them


def encoder_layer(lib: ModuleType, width: int = 384, heads: int = 12) -> Any:
    nn, F = lib.nn, lib.nn.functional

    class Layer(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.query, self.key, self.value, self.out = (nn.Linear(width, width) for _ in range(4))
            self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)
            self.norm1, self.norm2, self.drop = nn.LayerNorm(width), nn.LayerNorm(width), nn.Dropout(0.1)

        def forward(self, x: Any, padding: Any) -> Any:
            q, k, v = (
                f(x).view(*x.shape[:2], heads, -1).transpose(1, 2) for f in (self.query, self.key, self.value)
            )
            scores = (q @ k.transpose(-1, -2) / q.size(-1) ** 0.5).masked_fill(
                padding[:, None, None], -lib.inf
            )
            x = self.norm1(x + self.drop(self.out((scores.softmax(-1) @ v).transpose(1, 2).reshape(x.shape))))
            return self.norm2(x + self.drop(self.down(F.gelu(self.up(x)))))

    return Layer()


def resnet_block(lib: ModuleType, width: int = 128) -> Any:
    nn = lib.nn

    class Bottleneck(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.conv1, self.bn1 = nn.Conv2d(4 * width, width, 1, bias=False), nn.BatchNorm2d(width)
            self.conv2, self.bn2 = nn.Conv2d(width, width, 3, padding=1, bias=False), nn.BatchNorm2d(width)
            self.conv3, self.bn3 = nn.Conv2d(width, 4 * width, 1, bias=False), nn.BatchNorm2d(4 * width)
            self.relu = nn.ReLU(inplace=True)

        def forward(self, x: Any) -> Any:
            out = self.relu(self.bn1(self.conv1(x)))
            out = self.relu(self.bn2(self.conv2(out)))
            out = self.bn3(self.conv3(out))
            out += x
            return self.relu(out)

    return Bottleneck()


def gpt_block(lib: ModuleType, width: int = 768, heads: int = 12) -> Any:
    nn, F = lib.nn, lib.nn.functional

    class Block(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)
            self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
            self.mlp = nn.Sequential(
                nn.Linear(width, 4 * width), nn.GELU("tanh"), nn.Linear(4 * width, width)
            )

        def forward(self, x: Any, keys: Any, values: Any) -> Any:
            q, k, v = (
                t.view(len(x), 1, heads, -1).transpose(1, 2) for t in self.qkv(self.norm1(x)).split(width, 2)
            )
            keys, values = lib.cat([keys, k], 2), lib.cat([values, v], 2)
            x = x + self.out(F.scaled_dot_product_attention(q, keys, values).transpose(1, 2).reshape(x.shape))
            return x + self.mlp(self.norm2(x)), keys, values

    return Block()


LOGITS, TOKENS, FEATURES = normal(1, 50257), normal(1, 512, 768), normal(1, 64, 112, 112)
MOMENTS = "lib.stack([y.float().mean(), y.float().std()])"

WORK = {
    # Choosing tokens, classes and boxes. Halves tie often, so indices are judged by the values they point at.
    "topk-logits": Work("x.topk(50)", x=LOGITS, probe="y.values, x.gather(1, y.indices)"),
    "topk-router": Work("x.topk(8)", x=normal(512, 64), probe="y.values, x.gather(1, y.indices)"),
    "sort-logits": Work("x.sort(descending=True)", x=LOGITS, probe="y.values, x.gather(1, y.indices)"),
    "argmax-logits": Work("x.argmax(-1)", x=normal(8, 50257)),
    "argmax-channels": Work("x.argmax(1)", x=normal(1, 21, 256, 256)),
    "max-classes": Work("x.max(-1)", x=normal(8400, 80)),
    "cumsum-probabilities": Work("x.cumsum(-1)", x=uniform(0, 2e-4, 4, 50257)),
    "multinomial": Work(
        "lib.multinomial(x, 1)",
        probe="x.gather(1, y) > 0",
        x=drawn(lambda rng: (rng.random((1, 50257)) < 0.1) * 2e-4),
    ),
    "cdist": Work("lib.cdist(x, z)", x=normal(256, 256), z=normal(1024, 256)),
    "cosine-similarity": Work("F.cosine_similarity(x, z)", x=normal(1, 384), z=normal(4096, 384)),
    "normalize": Work("F.normalize(x, dim=-1)", x=normal(256, 768)),
    # Indexing
    "embedding": Work("F.embedding(i, x)", x=normal(8192, 768), i=indices(8192, 4, 128)),
    "gather": Work("x.gather(-1, i)", x=normal(12, 128, 512), i=indices(512, 12, 128, 128)),
    "scatter": Work("x.scatter(1, i, x)", x=LOGITS, i=orders(1, 50257)),
    "scatter-add": Work(
        "x.scatter_add(0, i.expand(-1, 64), z)",
        x=normal(2708, 64),
        z=normal(10556, 64),
        i=indices(2708, 10556, 1),
    ),
    "index-add": Work("x.index_add(0, i, z)", x=normal(512, 768), z=normal(128, 768), i=indices(512, 128)),
    "index-bias-table": Work("x[i]", x=normal(732, 12), i=indices(732, 197, 197)),
    "index-mask": Work("x[m]", x=normal(8400, 84), m=mask(0.05, 8400)),
    "masked-fill": Work("x.masked_fill(m, -1e4)", x=normal(1, 12, 256, 256), m=mask(0.5, 256, 256)),
    "where": Work("lib.where(x > 0, x, z)", x=TOKENS, z=TOKENS),
    "tril": Work("x.tril()", x=normal(1024, 1024)),
    # Pictures
    "interpolate-nearest": Work("F.interpolate(x, scale_factor=2)", x=normal(1, 256, 40, 40)),
    "interpolate-bilinear": Work("F.interpolate(x, (256, 256), mode='bilinear')", x=normal(1, 21, 64, 64)),
    "interpolate-bicubic": Work(
        "F.interpolate(x, (224, 224), mode='bicubic', antialias=True)", x=normal(1, 3, 480, 640)
    ),
    "grid-sample": Work(
        "F.grid_sample(x, z, align_corners=False)",
        x=normal(8, 32, 64, 64),
        z=uniform(-1.1, 1.1, 8, 300, 4, 2),
    ),
    "pad-reflect": Work("F.pad(x, (1, 1, 1, 1), mode='reflect')", x=FEATURES),
    "adaptive-avg-pool": Work("F.adaptive_avg_pool2d(x, 6)", x=normal(1, 512, 32, 32)),
    "max-pool": Work("F.max_pool2d(x, 3, 2, 1)", x=FEATURES),
    "unfold": Work("F.unfold(x, 3, padding=1)", x=normal(1, 64, 56, 56)),
    "fold": Work("F.fold(x, (56, 56), 3, padding=1)", x=normal(1, 576, 3136)),
    "group-norm": Work("F.group_norm(x, 32, w, b)", x=normal(1, 320, 64, 64), w=normal(320), b=normal(320)),
    "instance-norm": Work("F.instance_norm(x)", x=FEATURES),
    "pixel-shuffle": Work("F.pixel_shuffle(x, 2)", x=FEATURES),
    # Sequences
    "var": Work("x.var(-1, keepdim=True)", x=TOKENS),
    "cat-rotate-half": Work("lib.cat([-x[..., 32:], x[..., :32]], -1)", x=normal(1, 12, 256, 64)),
    "repeat-interleave-heads": Work("x.repeat_interleave(4, 1)", x=normal(1, 8, 512, 64)),
    "repeat-interleave-durations": Work("x.repeat_interleave(i, 0)", x=normal(128, 256), i=indices(12, 128)),
    "einsum-attention": Work(
        "lib.einsum('bihd,bjhd->bhij', x, z)", x=normal(1, 197, 12, 64), z=normal(1, 197, 12, 64)
    ),
    "position-ids": Work("(m.long().cumsum(-1) - 1).clamp(min=0)", m=mask(0.9, 8, 128)),
    "small-view-chain": Work(
        "x.view(1, 1, 12, 64).transpose(1, 2).contiguous().unsqueeze(0)", x=normal(1, 768)
    ),
    # Making things
    "arange": Work("lib.arange(512, dtype=dtype)"),
    "randn": Work("lib.randn(4, 4, 128, 128, dtype=dtype)", probe=MOMENTS, tolerance=1e-2),
    "construct-linear": Work("nn.Linear(768, 3072, dtype=dtype).weight", probe=MOMENTS, tolerance=1e-2),
    # Whole modules
    "module-encoder-layer": Work(
        "net(x, m)", net=module(encoder_layer), x=normal(1, 128, 384), m=mask(0.2, 1, 128), tolerance=5e-3
    ),
    "module-resnet-block": Work("net(x)", net=module(resnet_block), x=normal(1, 512, 28, 28), tolerance=5e-3),
    "module-gpt-decode": Work(
        "net(x, k, v)",
        net=module(gpt_block),
        x=normal(1, 1, 768),
        k=normal(1, 12, 127, 64),
        v=normal(1, 12, 127, 64),
        tolerance=5e-3,
    ),
}


def scope(work: Work, library: str, precision: str, threads: int = THREADS) -> dict[str, Any]:
    """The names that a line may use."""
    lib, rng = importlib.import_module(library), np.random.default_rng(0)
    lib.set_num_threads(threads)
    lib.manual_seed(0)
    dtype = {"fp16": lib.float16, "fp32": lib.float32}[precision]
    operands = {name: make(lib, dtype, rng) for name, make in work.operands.items()}
    return {"lib": lib, "nn": lib.nn, "F": lib.nn.functional, "dtype": dtype} | operands


def arrays(value: Any) -> list[np.ndarray]:
    return [each.detach().numpy() for each in (value if isinstance(value, tuple) else [value])]


def check(work: Work, ours: dict[str, Any]) -> None:
    fields = (
        ours,
        scope(work, "torch", "fp32", threads=1),
    )  # one thread, so that no second pool is left behind
    for names in fields:
        names["y"] = eval(work.line, names)
    for got, want in zip(*(arrays(names["y"]) for names in fields), strict=True):
        if (got.shape, got.dtype) != (want.shape, np.float16 if want.dtype == np.float32 else want.dtype):
            raise ValueError(f"wrong result: {got.dtype}{got.shape} for torch's {want.dtype}{want.shape}")
    for got, want in zip(*(arrays(eval(work.probe, names)) for names in fields), strict=True):
        allowed = work.tolerance * np.abs(want).max() if want.dtype.kind == "f" else 0
        if not (error := np.abs(got.astype(np.float64) - want).max()) <= allowed:
            raise ValueError(f"wrong result: error {error:.1e} above {allowed:.1e}")


def prepare(entrant: str, work: Work) -> Entry:
    library, _, precision = entrant.partition("-")
    names = scope(work, library, precision or "fp16")
    if library == "tensorlib":
        check(work, names)
    return eval(f"lambda: {work.line}", names), ""


def main(script: str = __file__, table: dict[str, Work] = WORK) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--worker", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.worker:
        import torch

        engines.seconds_per_call = functools.partial(
            engines.seconds_per_call, budget=0.05
        )  # the calls are short
        with torch.inference_mode():
            return serve(lambda name: prepare(args.worker, table[name]))
    names = [name for name in table if name.startswith(tuple(args.names) or "")]
    if not names:
        parser.error(f"no such workload; choose from {', '.join(table)}")
    results = race(script, ["tensorlib", "torch-fp16", "torch-fp32"], names, args.rounds)
    return verdict(results, dict.fromkeys(names, TARGET))


if __name__ == "__main__":
    sys.exit(main())
