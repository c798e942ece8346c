"""A float32 model as it is, with weights="float16", converted by to_half, and as the zoo's own fp16 file.

usage: half_weights.py [ZOO_MODEL ...]
"""

from __future__ import annotations

import statistics
import sys
from functools import partial

import numpy as np
import zoo
from engines import seconds_per_call, show

from onnx_frontend import InferenceSession, to_half


def main(names: list[str]) -> None:
    for name in names:
        path, feeds = zoo.fetch(name), zoo.feeds(name)
        calls = {
            "fp32": partial(InferenceSession(path).run, None, feeds),
            "half weights": partial(InferenceSession(path, weights="float16").run, None, feeds),
        }
        if "fp16" in zoo.MODELS[name].variants:
            theirs = zoo.feeds(name, "fp16")
            keeps_types = all(theirs[key].dtype == value.dtype for key, value in feeds.items())
            calls["to_half"] = partial(
                InferenceSession(to_half(path, [feeds], keeps_types)).run, None, theirs
            )
            calls["zoo fp16"] = partial(InferenceSession(zoo.fetch(name, "fp16")).run, None, theirs)
        want = calls["fp32"]()[0].astype(np.float64)
        turns = [[seconds_per_call(call) for call in calls.values()] for _ in range(7)]
        for (label, call), times in zip(calls.items(), zip(*turns, strict=True), strict=True):
            error = np.linalg.norm(call()[0] - want) / np.linalg.norm(want)
            gain = statistics.median(turn[0] / time for turn, time in zip(turns, times, strict=True))
            print(
                f"{name}, {label}: {show(statistics.median(times))}, {gain:.2f}x fp32, error {error:.1e}",
                flush=True,
            )


if __name__ == "__main__":
    main(sys.argv[1:] or list(zoo.MODELS))
