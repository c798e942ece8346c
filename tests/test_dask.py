"""examples/dask_scoring.py, on a local cluster of two processes."""

import importlib
import os
from pathlib import Path

import dask.array as da
import numpy as np
import pytest
from dask.distributed import Client, LocalCluster
from dask.system import CPU_COUNT
from support.graphs import graph, load, normal

from onnx_frontend import InputError

EXAMPLES = Path(__file__).parents[1] / "examples"
WEIGHT = normal(0, (24, 5), np.float16)
MODEL = "(float16[N, 4, 6] x) => (float16[N, 5] y) { f = Flatten(x) p = MatMul(f, w) y = Softmax(p) }"


@pytest.fixture(scope="module")
def example():
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(EXAMPLES)  # workers are spawned with this process's path
        yield importlib.import_module("dask_scoring")


@pytest.fixture(scope="module")
def client(example, tmp_path_factory):
    cluster = LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0",
        local_directory=str(tmp_path_factory.mktemp("dask")),
        env={"TENSORLIB_NUM_THREADS": str(CPU_COUNT + 1)},  # too many, unless the example sets its own
    )  # fmt: skip
    with cluster, Client(cluster) as client:
        yield client


def test_each_worker_scores_with_one_session_and_its_share_of_the_cores(example, client):
    def worker_state():
        import gc

        import tensorlib as tl
        from onnx_frontend import InferenceSession

        sessions = [id(each) for each in gc.get_objects() if type(each) is InferenceSession]
        return os.getpid(), sessions, tl.get_num_threads()

    rows = normal(1, (203, 4, 6), np.float16, scale=0.3)
    scores = example.score(client, load(graph(MODEL, w=WEIGHT)), da.from_array(rows, chunks=(16, 2, 3)))
    before = client.run(worker_state)
    got = scores.compute()

    powers = np.exp(rows.reshape(203, 24).astype(float) @ WEIGHT.astype(float))
    assert got.dtype == scores.dtype == np.float16 and got.shape == scores.shape
    np.testing.assert_allclose(got, powers / powers.sum(-1, keepdims=True), atol=2e-3)
    assert client.run(worker_state) == before
    processes, sessions, threads = zip(*before.values(), strict=True)
    assert len({os.getpid(), *processes}) == 3
    assert list(map(len, sessions)) == [1, 1]
    assert threads == (max(1, CPU_COUNT // 2),) * 2


def test_rows_that_do_not_suit_the_model_are_refused_at_once(example, client):
    with pytest.raises(InputError, match=r"got the shape \[1, 7\]"):
        example.score(client, load(graph(MODEL, w=WEIGHT)), da.zeros((10, 7), dtype=np.float16))
