"""The thread pool: its size, concurrent callers, fork and exit."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.fresh_process import output_of, run_python

import tensorlib as tl

COUNT = "import tensorlib; print(tensorlib.get_num_threads())"
BUSY = """
    import os, threading
    import tensorlib as tl

    x = tl.ones(200, 200)

    def is_correct():
        return bool(((x @ x) == 200).all())

    def work_for_ever():
        while True:
            x @ x

    assert is_correct()
    threading.Thread(target=work_for_ever, daemon=True).start()
"""


@pytest.fixture(autouse=True)
def keep_thread_count():
    count = tl.get_num_threads()
    yield
    tl.set_num_threads(count)


def test_the_own_variable_wins_over_openmps():
    assert output_of(COUNT, TENSORLIB_NUM_THREADS="3", OMP_NUM_THREADS="5") == "3"
    assert output_of(COUNT, OMP_NUM_THREADS="5") == "5"


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs CPU affinity")
def test_the_default_respects_affinity():
    assert output_of("import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]); " + COUNT) == "1"


def test_a_bad_count_is_refused():
    done = run_python(COUNT, TENSORLIB_NUM_THREADS="many")
    assert "TENSORLIB_NUM_THREADS must be a positive integer, not 'many'" in done.stderr
    with pytest.raises(RuntimeError, match="expected a positive number, got 0"):
        tl.set_num_threads(0)


def test_results_depend_neither_on_thread_count_nor_on_other_callers():
    random = np.random.default_rng(0)
    inputs = [tl.from_numpy(random.standard_normal((90 + i, 500), np.float32)) for i in range(4)]

    def compute(x):
        return tl.softmax(x.T @ x * 0.01, -1).sum(0).numpy().tobytes()

    tl.set_num_threads(1)
    expected = list(map(compute, inputs))
    for count in (2, 5):
        tl.set_num_threads(count)
        with ThreadPoolExecutor(4) as callers:
            assert list(callers.map(compute, inputs * 3)) == expected * 3


def test_a_child_forked_while_the_pool_is_busy_computes():
    forks = """
    for _ in range(5):
        child = os.fork()
        if child == 0:
            os._exit(0 if is_correct() else 1)
        print(os.waitpid(child, 0)[1], end=" ")
    """
    assert output_of(BUSY + forks, TENSORLIB_NUM_THREADS="3") == "0 0 0 0 0"


def test_the_process_exits_with_its_own_status_while_the_pool_is_busy():
    done = run_python(BUSY + "    raise SystemExit(7)", TENSORLIB_NUM_THREADS="3")
    assert (done.returncode, done.stderr) == (7, "")
