import threading

import pytest
from support.fresh_process import output_of

import tensorlib as tl
from tensorlib._core.cores import usable_cores

V1 = "sys/fs/cgroup/cpu/{}/cpu.cfs_{}_us"
PAIRS = {
    f"sys/devices/system/cpu/cpu{n}/topology/thread_siblings_list": f"{n % 4},{n % 4 + 4}" for n in range(8)
}


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({}, 8),
        (PAIRS, 4),
        ({"sys/fs/cgroup/cpu.max": "max 100000"}, 8),
        ({"sys/fs/cgroup/cpu.max": "250000 100000"}, 3),
        ({"proc/self/cgroup": "0::/a/b", "sys/fs/cgroup/a/cpu.max": "50000 100000"}, 1),
        (
            {
                "proc/self/cgroup": "4:cpu,cpuacct:/a",
                V1.format("a", "quota"): "200",
                V1.format("a", "period"): "100",
            },
            2,
        ),
        ({V1.format(".", "quota"): "-1", V1.format(".", "period"): "100"}, 8),
    ],
)
def test_usable_cores(tmp_path, files, cores):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert usable_cores(tmp_path, range(8)) == cores


def test_a_list_in_omp_num_threads():
    assert output_of("import tensorlib; print(tensorlib.get_num_threads())", OMP_NUM_THREADS="3,2") == "3"


def test_num_threads_nests_and_leaves_other_threads_alone():
    before, seen = tl.get_num_threads(), []
    with tl.num_threads(7):
        with tl.num_threads(1):
            seen.append(tl.get_num_threads())
        other = threading.Thread(target=lambda: seen.append(tl.get_num_threads()))
        other.start(), other.join()
        seen.append(tl.get_num_threads())
    assert [*seen, tl.get_num_threads()] == [1, before, 7, before]
