"""Choosing a CPU target, and half accumulation."""

import numpy as np
import pytest
from support.fresh_process import output_of, run_python

import tensorlib as tl
from tensorlib._core import runtime

REPORT = """
    import tensorlib as tl
    x = tl.ones(20, 70, dtype=tl.float16)
    print(tl.cpu_target(), (x @ x.T).sum(dtype=tl.float32).item())
"""


def test_the_best_target_is_the_default_and_portable_the_last():
    assert output_of(REPORT) == f"{tl.cpu_targets()[0]} 28000.0"
    assert tl.cpu_targets()[-1] == "portable"


@pytest.mark.parametrize("name", tl.cpu_targets())
def test_each_runnable_target_can_be_forced(name):
    assert output_of(REPORT, TENSORLIB_ISA=f" {name.upper()} ") == f"{name} 28000.0"


def assert_refused(name, cause):
    done = run_python("import tensorlib", TENSORLIB_ISA=name)
    assert done.returncode == 1
    assert done.stderr.splitlines()[-1] == (
        f"RuntimeError: TENSORLIB_ISA={name!r} names a target that {cause}; "
        f"choose from {', '.join(tl.cpu_targets())}"
    )


def test_an_unknown_target_is_refused():
    assert_refused("sse9", "is not in this build")


def test_a_target_that_the_cpu_lacks_is_refused():
    lacking = [name for name in runtime._TARGETS if name not in tl.cpu_targets()]
    if not lacking:
        pytest.skip("this CPU runs every target")
    assert_refused(lacking[0], "this CPU lacks")


def sum_after_2048():
    left = np.ones((64, 128), np.float16)
    left[:, 0] = 2048
    return (tl.from_numpy(left) @ tl.ones(128, 64, dtype=tl.float16))[0, 0].item()


def test_half_accumulation_is_off_until_it_is_chosen():
    assert not runtime.get_half_accumulation()
    assert sum_after_2048() == np.float16(2048 + 127)
    try:
        if runtime.has_half_accumulation():
            runtime.set_half_accumulation(True)
            assert sum_after_2048() == 2048 + 64
        else:
            with pytest.raises(RuntimeError, match=f"the {tl.cpu_target()} target has no half arithmetic"):
                runtime.set_half_accumulation(True)
        assert runtime.get_half_accumulation() == runtime.has_half_accumulation()
    finally:
        runtime.set_half_accumulation(False)


def test_half_accumulation_takes_only_a_bool():
    with pytest.raises(TypeError, match="expected a bool, got str"):
        runtime.set_half_accumulation("off")
