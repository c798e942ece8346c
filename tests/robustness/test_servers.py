"""One session under threads, fork, changing shapes and interpreter exit."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from fuzz.supervisor import run_cases
from support.fresh_process import run_python
from support.graphs import graph, load, normal

import tensorlib as tl

MODEL = graph(
    """(float16[N, 96] x) => (float16[] y) {
        a = MatMul(x, w)  n = LayerNormalization(a, gain)  t = Transpose(n)  scores = MatMul(n, t)
        p = Softmax(scores)  mixed = MatMul(p, n)  y = ReduceSum(mixed, zero)
    }""",
    w=normal(0, (96, 96), np.float16), gain=normal(1, 96, np.float16, 0.2), zero=[0],
)  # fmt: skip


@pytest.fixture
def answer():
    session, count = load(MODEL), tl.get_num_threads()
    x = normal(2, (700, 96), np.float16)
    yield lambda rows: session.run(None, {"x": x[:rows]})[0].tobytes()
    tl.set_num_threads(count)


def test_threads_share_a_session_and_no_thread_count_changes_a_bit(answer):
    sizes = [1, 7, 130, 400, 33, 257]
    tl.set_num_threads(1)
    expected = list(map(answer, sizes))
    for count in (2, 3, 7):
        tl.set_num_threads(count)
        with ThreadPoolExecutor(6) as callers:
            assert list(callers.map(answer, sizes * 4)) == expected * 4


def test_a_used_session_works_after_fork(answer):
    tl.set_num_threads(3)
    expected = answer(400)
    assert run_cases(lambda *_: answer(400), count=2, seed=0, jobs=2) == ({expected: 2}, [])
    assert answer(400) == expected


def test_memory_is_flat_over_changing_shapes():
    session = load(graph("(float16[M, N] x) => (float16[] y) { a = Softmax(x)  y = Transpose(a) }"))

    def resident_after(rows):
        for shape in ((m, n) for m in rows for n in range(1, 101)):
            session.run(None, {"x": np.ones(shape, np.float16)})
        return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")

    with_full_caches = resident_after(range(80, 30, -1))
    assert resident_after(range(30, 0, -1)) - with_full_caches < 3 << 20


def test_the_interpreter_exits_while_other_threads_run_the_session(tmp_path):
    (path := tmp_path / "m.onnx").write_bytes(MODEL.SerializeToString())
    code = f"""
        import threading, numpy, onnx_frontend
        session, has_run = onnx_frontend.InferenceSession({str(path)!r}), threading.Event()

        def serve():
            while True:
                session.run(None, {{"x": numpy.ones((500, 96), numpy.float16)}})
                has_run.set()

        for _ in range(3):
            threading.Thread(target=serve, daemon=True).start()
        has_run.wait()
        raise SystemExit(7)
    """
    done = run_python(code, TENSORLIB_NUM_THREADS="3")
    assert (done.returncode, done.stderr) == (7, "")
