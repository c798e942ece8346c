#!/usr/bin/env python3
"""Race `torch.compile(model, backend="tensorlib")` in half against the same module in eager float32.

usage: race_torch_models.py [--rounds N] [--check] [NAME_PREFIX ...]
Results are checked against eager float32 on the timed input, on one of another batch size and length, and on
the first again. --check skips the race.
"""

from __future__ import annotations

import argparse
import pkgutil
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import zoo
from engines import THREADS, Entry, Feeds, race, serve, verdict

TARGET = 2.0


@dataclass
class Heat:
    kind: str  # a class of transformers
    config: dict[str, Any]
    inputs: Callable[[int, int], Feeds]  # of a batch size and a length
    timed: tuple[int, int]
    other: tuple[int, int]
    tolerance: float = 5e-3  # relative L2 error of the first output
    half: bool = False  # the user has called half() on the module


def text(batch: int, length: int) -> Feeds:
    """Rows after the first are padded."""
    ids = np.random.default_rng(length).integers(5, 30000, (batch, length))
    kept = np.arange(length) < length - 7 * np.arange(batch)[:, None]
    return {"input_ids": ids, "attention_mask": kept.astype(np.int64)}


def prompt(batch: int, length: int) -> dict[str, Any]:
    """As `generate` begins: padded on the left, for the cache and the last token's logits."""
    return {name: value[:, ::-1].copy() for name, value in text(batch, length).items()} | {
        "logits_to_keep": 1
    }


def pictures(batch: int, side: int) -> Feeds:
    return {"pixel_values": zoo.picture(batch, seed=batch)["pixel_values"][..., :side, :side].copy()}


def spectra(batch: int, frames: int) -> Feeds:
    return {
        "input_features": np.random.default_rng(batch).normal(0, 0.5, (batch, 80, frames)).astype(np.float32)
    }


SMALL = {"hidden_size": 384, "intermediate_size": 1536}
SMOLLM2 = {
    "vocab_size": 49152,
    "hidden_size": 576,
    "intermediate_size": 1536,
    "num_attention_heads": 9,
    "num_key_value_heads": 3,
    "tie_word_embeddings": True,
}
WHISPER_TINY = {"d_model": 384, "encoder_layers": 4, "encoder_attention_heads": 6, "encoder_ffn_dim": 1536}

# ViT and Whisper take one length only.
HEATS = {
    "minilm": Heat("BertModel", SMALL | {"num_hidden_layers": 6}, text, (1, 128), (3, 45)),
    "vit-small-half": Heat(
        "ViTForImageClassification",
        SMALL | {"num_attention_heads": 6, "num_labels": 1000},
        pictures,
        (1, 224),
        (2, 224),
        half=True,
    ),
    "resnet50": Heat(
        "ResNetForImageClassification", {"num_labels": 1000}, pictures, (1, 224), (2, 160), 1e-2
    ),
    "whisper-encoder": Heat(
        "models.whisper.modeling_whisper.WhisperEncoder", WHISPER_TINY, spectra, (1, 3000), (2, 3000)
    ),
    "llama-prefill": Heat("LlamaForCausalLM", SMOLLM2 | {"num_hidden_layers": 8}, prompt, (1, 128), (2, 37)),
}


def arguments(feeds: Feeds, dtype: Any) -> dict[str, Any]:
    import torch

    tensors = {
        name: torch.from_numpy(value) for name, value in feeds.items() if isinstance(value, np.ndarray)
    }
    return feeds | {
        name: each.half().to(dtype) if each.is_floating_point() else each for name, each in tensors.items()
    }


def build(heat: Heat) -> Any:
    """Seeded weights, none left at zero or one. BatchNorm's statistics are measured, as in training."""
    import torch

    torch.manual_seed(0)
    kind = pkgutil.resolve_name(f"transformers.{heat.kind}")
    net = kind(kind.config_class(**heat.config)).eval()
    for parameter in net.parameters():
        if parameter.ndim == 1:
            parameter += 0.05 * torch.randn_like(parameter)
    if norms := [layer for layer in net.modules() if isinstance(layer, torch.nn.BatchNorm2d)]:
        for layer in norms:
            layer.train().momentum = 1.0
            layer.weight.uniform_(0.5, 1.0), layer.bias.uniform_(0.0, 1.5)
        net(**arguments(heat.inputs(4, heat.timed[1]), torch.float32))
    return net.eval()


def prepare(entrant: str, heat: Heat) -> Entry:
    import torch

    torch.set_num_threads(THREADS)
    net, feeds = build(heat), [heat.inputs(*heat.timed), heat.inputs(*heat.other)]
    inputs = [arguments(each, torch.float32) for each in feeds]
    if entrant != "tensorlib":
        return lambda: net(**inputs[0]), ""
    wanted = [net(**each)[0] for each in inputs]
    dtype, options = (torch.float16, None) if heat.half else (torch.float32, {"dtype": "float16"})
    inputs = [arguments(each, dtype) for each in feeds]
    compiled = torch.compile(net.half() if heat.half else net, backend="tensorlib", options=options)
    if tensorlib := sys.modules.get("tensorlib"):
        tensorlib.set_num_threads(THREADS)
    results, seconds, errors = [], [], []
    for each in *inputs, inputs[0]:
        start = time.perf_counter()
        results.append(compiled(**each)[0])
        seconds.append(time.perf_counter() - start)
    for which, got, want in zip(("first", "second", "repeated"), results, (*wanted, wanted[0]), strict=True):
        if not isinstance(got, torch.Tensor) or (got.dtype, got.shape) != (dtype, want.shape):
            raise ValueError(f"{which} input: {got.dtype}{tuple(got.shape)}, not {dtype}{tuple(want.shape)}")
        errors.append(float((got.double() - want).norm() / want.norm()))
        if not errors[-1] <= heat.tolerance:
            raise ValueError(
                f"wrong result on the {which} input: error {errors[-1]:.1e} above {heat.tolerance:.1e}"
            )
    note = (
        f"error {max(errors):.1e}, first call {seconds[0]:.1f} s, first of another shape {seconds[1]:.1f} s"
    )
    return lambda: compiled(**inputs[0]), note


def main(script: str = __file__, heats: dict[str, Heat] = HEATS) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--rounds", type=int, default=11)
    parser.add_argument("--check", action="store_true")
    parser.add_argument("--worker", help=argparse.SUPPRESS)
    args = parser.parse_args()
    import torch

    if args.worker:
        with torch.no_grad():
            return serve(lambda name: prepare(args.worker, heats[name]))
    names = [name for name in heats if name.startswith(tuple(args.names) or "")]
    if not names:
        parser.error(f"no such model; choose from {', '.join(heats)}")
    entrants, rounds = (["tensorlib"], 0) if args.check else (["tensorlib", "torch-fp32"], args.rounds)
    results = {}
    for name in names:  # a process per model, so that torch's caches and crashes stay apart
        results |= race(script, entrants, [name], rounds)
    if not args.check:
        return verdict(results, dict.fromkeys(names, TARGET))
    rows = {name: field["tensorlib"] for name, field in results.items()}
    for name, row in rows.items():
        print(f"{name}: {row.get('note') or row['error']}")
    right = sum("ready" in row for row in rows.values())
    print(f"{right} of {len(rows)} models right")
    return right < len(rows)


if __name__ == "__main__":
    sys.exit(main())
