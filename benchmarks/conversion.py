#!/usr/bin/env python3
"""Convert the fp32 models of zoo.py and race_other_models.py, and print the table of docs/converting.md.

usage: conversion.py [--race] [--rounds N] [NAME_PREFIX ...]
Each is converted with its zoo input as the one sample, and judged on another input, against ONNX Runtime's
run of the original. The error is that of the worst output. --race times, on tensorlib, what `convert` makes
against a conversion that keeps only what cannot be half, and allows a loss of 3%.
"""

from __future__ import annotations

import argparse
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import onnx
import race_other_models
import zoo
from engines import Entry, Feeds, open_onnx, race, serve, verdict

import onnx_frontend
from onnx_frontend._half.flat_model import FlatModel
from onnx_frontend._half.limits import DEFAULT_TOLERANCE, relative_error
from onnx_frontend._half.precision import Precision
from onnx_frontend._half.rewriting import rewritten
from onnx_frontend._half.value_types import tensor_types

MODELS = zoo.MODELS | race_other_models.MODELS
LARGEST_SHARE, SLOWEST = 0.55, 0.97
# ONNX Runtime 1.32 crashes in its second round of optimizations on these in half, whoever converts them.
CRASHING_ITS_OPTIMIZER = ("lstm-tagger",)


def fresh(feeds: Feeds) -> Feeds:
    """Another picture, the tokens in another order, or the signal shifted and mixed with noise."""
    random, other = np.random.default_rng(7), dict(feeds)
    for name, array in feeds.items():
        if name == "pixel_values":
            other[name] = zoo.picture(len(array), seed=7)[name]
        elif name == "input_ids" and array.size == 1:
            other[name] = array + 1
        elif name == "input_ids":
            other[name] = array.copy()
            other[name][:, 1:99] = random.permutation(array[:, 1:99], axis=1)
        elif name == "input":  # phonemes, with a pad between each two
            other[name] = array.copy()
            other[name][:, 2:-2:2] = array[:, 2:-2:2][:, ::-1]
        elif array.dtype == np.float32 and array.size > 1000 and not name.startswith("past"):
            noise = random.standard_normal(array.shape, np.float32)
            other[name] = np.roll(array, 37, -1) + np.float32(0.1 * array.std()) * noise
    return other


def all_half(path: Path) -> onnx.ModelProto:
    flat = FlatModel(path)
    return flat.reader.embedded(rewritten(Precision(flat, tensor_types(flat, None))))


def checker(file: Path) -> str:
    try:
        onnx.checker.check_model(file, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError):
        return "fails"
    return "passes"


class Trial:
    def __init__(self, name: str) -> None:
        self.path, self.sample = zoo.fetch(name, "fp32", MODELS), zoo.feeds(name, "fp32", MODELS)
        self.name, self.feeds = name, fresh(self.sample)
        self.wanted = open_onnx("onnxruntime", str(self.path))(self.feeds)

    def error(self, engine: str, file: Path) -> float:
        if engine == "onnxruntime" and self.name in CRASHING_ITS_OPTIMIZER:
            import onnxruntime

            options = onnxruntime.SessionOptions()
            options.add_session_config_entry("session.graph_optimizations_loop_level", "0")
            return relative_error(
                onnxruntime.InferenceSession(file, options).run(None, self.feeds), self.wanted
            )
        return relative_error(open_onnx(engine, str(file))(self.feeds), self.wanted)

    def ours(self, file: Path) -> tuple[list[str], bool]:
        report = onnx_frontend.convert(self.path, file, [self.sample])
        share, checked = report.bytes_after / report.bytes_before, checker(file)
        errors = [self.error(engine, file) for engine in ("tensorlib", "onnxruntime")]
        is_good = share <= LARGEST_SHARE and checked == "passes" and max(errors) <= DEFAULT_TOLERANCE
        return [f"{share:.0%}", str(len(report.culprits)), checked, *(f"{x:.1e}" for x in errors)], is_good

    def theirs(self, file: Path) -> list[str]:
        from onnxconverter_common.float16 import convert_float_to_float16

        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # one for each constant that it clamps
                onnx.save(convert_float_to_float16(onnx.load(self.path), keep_io_types=True), file)
        except Exception:  # a peer's failure is a result too
            return ["no file", "no file"]
        try:
            return [checker(file), f"{self.error('onnxruntime', file):.1e}"]
        except Exception:
            return [checker(file), "does not run"]


def prepare(entrant: str, name: str) -> Entry:
    path, feeds = zoo.fetch(name, "fp32", MODELS), zoo.feeds(name, "fp32", MODELS)
    model = onnx_frontend.to_half(path, [feeds]) if entrant == "tensorlib" else all_half(path)
    run = open_onnx("tensorlib", model.SerializeToString())
    for _ in range(5):  # until it is recorded
        run(feeds)
    return lambda: run(feeds), ""


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--race", action="store_true")
    parser.add_argument("--rounds", type=int, default=11)
    parser.add_argument("--worker", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.worker:
        return serve(lambda name: prepare(args.worker, name))
    if not (names := [name for name in MODELS if name.startswith(tuple(args.names) or "")]):
        parser.error(f"no such model; choose from {', '.join(MODELS)}")
    if args.race:
        results = {}
        for name in names:
            zoo.fetch(name, "fp32", MODELS)
            results |= race(__file__, ["tensorlib", "all_half"], [name], args.rounds)
        return verdict(results, dict.fromkeys(names, SLOWEST))
    print(
        "| Model | Size | Kept by the search | Checker | Error here | On ONNX Runtime "
        f"| onnxconverter-common: checker | On ONNX Runtime |\n{'|---' * 8}|"
    )
    good = 0
    for name in names:
        with tempfile.TemporaryDirectory() as folder:
            trial = Trial(name)
            cells, is_good = trial.ours(Path(folder, "ours.onnx"))
            cells += trial.theirs(Path(folder, "theirs.onnx"))
        print(f"| {name} | {' | '.join(cells)} |", flush=True)
        good += is_good
    print(f"{good} of {len(names)} models are small, valid and within the tolerance")
    return good < len(names)


if __name__ == "__main__":
    sys.exit(main())
