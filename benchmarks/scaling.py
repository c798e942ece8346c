"""Predicts each zoo model's speed-up on 16 and 64 cores. It is a prediction, and no measurement.

usage: scaling.py [--steps] [ZOO_MODEL ...]
The kernels cut their work as they would for so many threads. One thread runs and times each task, and a job
counts as long as its busiest core would take, plus a hand-over. All else counts as serial. Shared caches and
memory bandwidth are not modelled, so models that memory bounds will scale worse.
--steps lists the largest losses.
"""

from __future__ import annotations

import argparse
import time
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

import zoo
from _tensorlib_native import ffi, lib

import tensorlib as tl
from onnx_frontend import InferenceSession
from onnx_frontend._replay.replay import Replay

CORES = (16, 64)
GOALS_ON_16 = {"vit": 12, "whisper-encoder": 12, "minilm": 10, "resnet50": 10}
RUNS = 15
# An assumption: to post a share to a worker, and later to see that it is done.
SECONDS_PER_JOB, SECONDS_PER_SEAT = 1e-6, 1e-7


class Clock:
    """Within `with`, reads the time that this many cores would have taken so far."""

    def __init__(self, cores: int) -> None:
        self._cores, self._threads, self._totals = cores, tl.num_threads(cores), ffi.new("tl_rehearsal *")

    def __enter__(self) -> Callable[[], float]:
        self._threads.__enter__()
        lib.tl_set_rehearsal(self._totals)
        return self._now

    def __exit__(self, *error: object) -> None:
        lib.tl_set_rehearsal(ffi.NULL)
        self._threads.__exit__()

    def _now(self) -> float:
        totals, hand_over = self._totals, SECONDS_PER_JOB + SECONDS_PER_SEAT * self._cores
        return time.perf_counter() - totals.seconds + totals.shared_seconds + totals.jobs * hand_over


def seconds_on(cores: int, run: Callable[[], Any]) -> float:
    times = []
    with Clock(cores) as now:
        for _ in range(RUNS):
            start = now()
            run()
            times.append(now() - start)
    return min(times)


def step_seconds(cores: int, session: InferenceSession, feeds: zoo.Feeds) -> dict[tuple[int, str], float]:
    """Of an unrecorded run, so each includes its Python."""
    model, inputs = session._prepared(feeds)
    best: dict[tuple[int, str], float] = {}
    with Clock(cores) as now:

        def after_step(node: Any, operands: list[Any], results: list[Any]) -> None:
            nonlocal start
            seconds = now() - start
            shapes = [list(each.shape) for each in (*operands[:2], *results[:1]) if hasattr(each, "shape")]
            key = id(node), f"{node.operator.name} {shapes}"
            best[key] = min(seconds, best.get(key, seconds))
            start = now()

        replay = Replay(model.graph, after_step)
        for _ in range(RUNS):
            start = now()
            replay(inputs)
    return best


def print_losses(session: InferenceSession, feeds: zoo.Feeds) -> None:
    one, many, losses = step_seconds(1, session, feeds), step_seconds(CORES[0], session, feeds), Counter()
    for key, seconds in many.items():
        losses[key[1]] += (seconds - one[key] / CORES[0]) / sum(many.values())
    for step, share in losses.most_common(8):
        print(f"    {share:5.1%} lost in {step}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", action="store_true")
    parser.add_argument("names", nargs="*")
    arguments, missed = parser.parse_args(), 0
    for name in arguments.names or zoo.MODELS:
        variant = "fp16" if "fp16" in zoo.MODELS[name].variants else "fp32"
        session, feeds = InferenceSession(zoo.fetch(name, variant)), zoo.feeds(name, variant)
        one, *others = (seconds_on(cores, partial(session.run, None, feeds)) for cores in (1, *CORES))
        gains = ", ".join(f"{one / each:.1f}x on {cores}" for each, cores in zip(others, CORES, strict=True))
        print(f"{name}-{variant}: {one * 1e3:.1f} ms on one core; predicted {gains}", flush=True)
        missed += one / others[0] < GOALS_ON_16.get(name, 0)
        if arguments.steps:
            print_losses(session, feeds)
    print(f"{missed} goals missed (a prediction)")
    return int(missed > 0)


if __name__ == "__main__":
    raise SystemExit(main())
