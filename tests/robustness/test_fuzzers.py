"""Short runs of the fuzzers, and proof that their supervisor notices what it should."""

import importlib
import os
import random
import signal
from pathlib import Path

import pytest
from fuzz import supervisor

FUZZERS = Path(supervisor.__file__).parent


@pytest.mark.parametrize(("script", "count"), [("mutants", 700), ("eager_calls", 2000)])
def test_a_short_run_finds_nothing(script, count, monkeypatch):
    monkeypatch.syspath_prepend(FUZZERS)
    fuzzer = importlib.import_module(script)
    outcomes, findings = fuzzer.supervisor.run_cases(fuzzer.make_case(), count, seed=0)
    assert not findings
    assert outcomes["results"] > count / 5, "too few cases get as far as a kernel"


def spin():
    while True:
        pass


@pytest.mark.parametrize(
    ("fault", "report"),
    [
        (lambda: os.kill(os.getpid(), signal.SIGKILL), "crash with status -9"),
        (lambda: {}["key"], "KeyError"),
        (spin, "TooSlow"),
        (lambda: sum(range(2**60)), "hang"),  # no signal handler runs inside it
    ],
)
def test_the_supervisor_reports_a_fault_and_goes_on(fault, report, monkeypatch):
    monkeypatch.setattr(supervisor, "CPU_SECONDS", 0.2)

    def case(generator, describe):
        return fault() if generator.random() == random.Random("0/1").random() else "fine"

    outcomes, (finding,) = supervisor.run_cases(case, count=4, seed=0)
    assert finding.startswith("case 1:") and report in finding
    assert outcomes == {"fine": 3}
