"""Run a snippet in a new interpreter, for behaviour that is settled at import or at exit."""

import os
import subprocess
import sys
import textwrap

_SETTINGS = ("TENSORLIB_ISA", "TENSORLIB_NUM_THREADS", "OMP_NUM_THREADS")


def run_python(code, **settings):
    inherited = {name: value for name, value in os.environ.items() if name not in _SETTINGS}
    command = [sys.executable, "-c", textwrap.dedent(code)]
    environment = inherited | settings
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120, check=False)


def output_of(code, **settings):
    done = run_python(code, **settings)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()
