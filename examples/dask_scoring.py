"""Score the rows of a .npy file on a Dask cluster.

    python examples/dask_scoring.py model.onnx rows.npy scores.npy

The model has one input, whose first dimension is the batch; its first output is the score. This needs
`pip install "dask[distributed]"`. It starts a local cluster, unless `--scheduler` names one of yours.

Start each worker of your own cluster with `--nthreads 1`: it then scores one batch at a time, and tensorlib
spreads that batch over the worker's share of its machine's cores.
"""

from __future__ import annotations

import argparse
import socket
from collections import Counter
from typing import Any

import dask.array as da
import numpy as np
from dask.distributed import Client, WorkerPlugin, get_worker
from dask.system import CPU_COUNT
from numpy.typing import NDArray

import tensorlib as tl
from onnx_frontend import InferenceSession


class Scorer(WorkerPlugin):
    """Dask unpickles a plugin once on each worker, late and restarted ones included: so one session each."""

    name = "tensorlib-scorer"

    def __init__(self, session: InferenceSession, threads: dict[str, int]) -> None:
        self.session, self.threads = session, threads

    def setup(self, worker: Any) -> None:
        # The share of a machine that joins later is unknown, so its workers stay within Dask's own threads.
        tl.set_num_threads(self.threads.get(socket.gethostname(), 1))


def threads_by_machine(client: Client) -> dict[str, int]:
    """Each machine's cores, divided among the tasks that Dask may run on it at once."""
    machines = client.run(lambda: (socket.gethostname(), CPU_COUNT))
    tasks: Counter[tuple[str, int]] = Counter()
    for worker, count in client.nthreads().items():
        tasks[machines[worker]] += count
    return {host: max(1, cores // count) for (host, cores), count in tasks.items()}


def score_with(session: InferenceSession, batch: NDArray[Any]) -> NDArray[Any]:
    return session.run(None, {session.get_inputs()[0].name: batch})[0]


def score_on_worker(batch: NDArray[Any]) -> NDArray[Any]:
    return score_with(get_worker().plugins[Scorer.name].session, batch)


def score(client: Client, session: InferenceSession, rows: da.Array) -> da.Array:
    """The lazy scores of `rows`, one task for each chunk along the first dimension."""
    rows = rows.rechunk(dict.fromkeys(range(1, rows.ndim), -1))
    # One row, scored here, gives the result's shape, and shows a wrong input before the model is sent.
    first = score_with(session, rows[:1].compute())
    client.register_plugin(Scorer(session, threads_by_machine(client)))
    return rows.map_blocks(
        score_on_worker,
        drop_axis=range(1, rows.ndim),
        new_axis=range(1, first.ndim),
        chunks=(rows.chunks[0], *first.shape[1:]),
        meta=first[:0],
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("rows")
    parser.add_argument("output")
    parser.add_argument("--batch", type=int, default=256)
    parser.add_argument("--workers", type=int, default=2, help="of the local cluster")
    parser.add_argument("--scheduler", help="the address of a running cluster")
    arguments = parser.parse_args()
    session = InferenceSession(arguments.model)
    rows = da.from_array(np.load(arguments.rows, mmap_mode="r"), chunks={0: arguments.batch})
    local = {"n_workers": arguments.workers, "threads_per_worker": 1, "dashboard_address": None}
    with Client(arguments.scheduler) if arguments.scheduler else Client(**local) as client:
        np.save(arguments.output, score(client, session, rows).compute())


if __name__ == "__main__":
    main()
