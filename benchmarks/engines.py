"""One way to time every engine: each in a process of its own, in alternating turns."""

from __future__ import annotations

import contextlib
import json
import os
import select
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np

THREADS = int(os.environ.get("THREADS", len(os.sched_getaffinity(0))))
Feeds = dict[str, np.ndarray]
Entry = tuple[Callable[[], Any], str]  # the call to time, and a note to print beside it


def open_onnx(engine: str, model: str | bytes) -> Callable[[Feeds], list[np.ndarray]]:
    """Load `model` with the engine's default (fully optimised) settings."""
    if engine == "tensorlib":
        import tensorlib
        from onnx_frontend import InferenceSession

        tensorlib.set_num_threads(THREADS)
        ours = InferenceSession(model)
        return lambda feeds: ours.run(None, feeds)
    if engine == "onnxruntime":
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = THREADS, 4
        session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
        return lambda feeds: session.run(None, feeds)
    if engine in ("openvino", "openvino_bf16"):  # its default is bf16 where the CPU has that
        sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
        import openvino

        core = openvino.Core()
        precision = engine.partition("_")[2] or "f32"
        if precision == "bf16" and "BF16" not in core.get_property("CPU", "OPTIMIZATION_CAPABILITIES"):
            raise ValueError("this CPU has no bf16 arithmetic")
        config = {"INFERENCE_NUM_THREADS": THREADS, "INFERENCE_PRECISION_HINT": precision}
        request = core.compile_model(core.read_model(model), "CPU", config).create_infer_request()
        return lambda feeds: list(request.infer(feeds, share_inputs=True, share_outputs=True).values())
    if engine == "opencv":
        import cv2

        cv2.setNumThreads(THREADS)
        net = cv2.dnn.readNetFromONNX(model if isinstance(model, str) else np.frombuffer(model, np.uint8))

        def forward(feeds: Feeds) -> list[np.ndarray]:
            for name, value in feeds.items():
                net.setInput(value, name)
            return list(net.forward(net.getUnconnectedOutLayersNames()))

        return forward
    raise ValueError(f"unknown engine {engine!r}")


def seconds_per_call(call: Callable[[], Any], budget: float = 0.15) -> float:
    """Median time of one call over a short slice, after a warm-up; short calls are timed in batches."""

    def batch(size: int) -> float:
        start = time.perf_counter()
        for _ in range(size):
            call()
        return (time.perf_counter() - start) / size

    if (first := batch(1)) > 2 * budget:
        return first
    size = max(1, int(1e-3 / batch(max(1, int(0.03 / first)))))
    samples: list[float] = []
    deadline = time.perf_counter() + budget
    while not samples or time.perf_counter() < deadline:
        samples.append(batch(size))
    return statistics.median(samples)


def settle() -> None:
    """Wait until this process's threads stop spinning, so that they do not slow the next entrant."""
    for _ in range(100):
        used = time.process_time()
        time.sleep(0.02)
        if time.process_time() - used < 0.002:
            return


def serve(prepare: Callable[[str], Entry | None]) -> int:
    """The worker's side: a line with a name prepares that workload, an empty line times it."""
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    entry = None
    for line in sys.stdin:
        try:
            if name := line.strip():
                entry = prepare(name)
                row = {"ready": True} | ({"note": entry[1]} if entry[1] else {}) if entry else {}
            else:
                row = {"seconds": seconds_per_call(entry[0])}  # type: ignore[index]
        except Exception as error:  # an engine's failure is a result too
            row = {"error": f"{type(error).__name__}: {error}"[:160].replace("\n", " ")}
        settle()
        print(json.dumps(row), file=replies, flush=True)
    return 0


def ask(worker: subprocess.Popen, line: str) -> dict:
    try:
        os.write(worker.stdin.fileno(), f"{line}\n".encode())  # type: ignore[union-attr]
        if not select.select([worker.stdout], [], [], 300)[0]:
            worker.kill()
            return {"error": "no answer in 300 s"}
        return json.loads(worker.stdout.readline())  # type: ignore[union-attr]
    except (BrokenPipeError, json.JSONDecodeError):
        return {"error": f"the process ended with status {worker.wait()}"}


def race(script: str, entrants: list[str], names: list[str], rounds: int) -> dict[str, dict[str, dict]]:
    """Start `script --worker ENTRANT` for each, let them take turns, and keep every turn's time.

    A shared machine's speed drifts by a factor of two within a minute, so turns are short and many.
    """
    threads = {key: str(THREADS) for key in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS")}
    env = {k: v for k, v in os.environ.items() if k not in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")}
    env |= threads | {"ORT_DISABLE_TELEMETRY": "1"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    results = {}
    with contextlib.ExitStack() as stack:
        workers = {
            who: stack.enter_context(
                subprocess.Popen([sys.executable, script, "--worker", who], env=env, **pipes)
            )
            for who in entrants
        }
        for name in names:
            field = results[name] = {who: ask(worker, name) for who, worker in workers.items()}
            for turn in range(rounds):
                fastest = min(row.get("seconds", np.inf) for row in field.values())
                for who, row in field.items():
                    hopeless = turn > 1 and who != "tensorlib" and row.get("seconds", 0) > 3 * fastest
                    if "ready" in row and not hopeless:
                        reply = ask(workers[who], "")
                        if "error" in reply:
                            field[who] = reply
                        else:
                            row.setdefault("turns", []).append(reply["seconds"])
                            row["seconds"] = statistics.median(row["turns"])
    return results


def verdict(results: dict[str, dict[str, dict]], targets: dict[str, float]) -> int:
    """Print each field, and tensorlib's median speed-up on its closest peer. 0 if all targets hold."""
    short, ratios = [], []
    for name, field in results.items():
        times = {who: row["seconds"] for who, row in field.items() if "seconds" in row}
        ours = times.pop("tensorlib", None)
        ranked = sorted(times, key=times.__getitem__)
        print(f"{name}: " + ", ".join(f"{who} {show(times[who])}" for who in ranked))
        for who, row in field.items():
            if "note" in row:
                print(f"    {who}: {row['note']}")
            elif "error" in row and who != "tensorlib":
                print(f"    {who} failed: {row['error']}")
        if ours is None or not ranked:
            why = field.get("tensorlib", {}).get("error", "no result") if ranked else "no peer ran"
            print(f"    tensorlib: {why}")
            short.append(f"{name} no ratio")
            continue
        paired = (zip(field[who]["turns"], field["tensorlib"]["turns"], strict=False) for who in ranked)
        ratios.append(ratio := min(statistics.median(peer / us for peer, us in turns) for turns in paired))
        print(f"    tensorlib {show(ours)}: {ratio:.2f}x the fastest peer (target {targets[name]:.2f}x)")
        if ratio < targets[name]:
            short.append(f"{name} {ratio:.2f}/{targets[name]:.2f}")
    mean = f", geometric mean {statistics.geometric_mean(ratios):.2f}x" if ratios else ""
    print(
        f"{len(results) - len(short)} of {len(results)} targets met{mean}" + "".join(f"; {s}" for s in short)
    )
    return bool(short)


def show(seconds: float) -> str:
    return f"{seconds * 1e3:.2f} ms" if seconds >= 1e-3 else f"{seconds * 1e6:.1f} us"
