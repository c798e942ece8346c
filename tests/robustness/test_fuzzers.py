"""Short runs of the fuzzers, and proof that their supervisor notices what it should."""

import os
import random
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from fuzz import supervisor

FUZZERS = Path(supervisor.__file__).parent


@pytest.mark.parametrize(("script", "count"), [("mutants.py", 1000), ("eager_calls.py", 3000)])
def test_a_short_run_finds_nothing(script, count):
    command = [sys.executable, FUZZERS / script, "--count", str(count), "--seed", "0"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    assert " results" in done.stdout and done.stdout.endswith("; 0 findings\n")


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
