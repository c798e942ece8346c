"""Runs numbered random cases in child processes, so that a crash or a hang is a finding and not the end."""

import argparse
import faulthandler
import gc
import multiprocessing
import os
import random
import resource
import signal
import traceback
import warnings
from collections import Counter
from multiprocessing.connection import wait
from pathlib import Path

IS_SANITIZED = "asan" in os.environ.get("LD_PRELOAD", "")
CPU_SECONDS = 30 if IS_SANITIZED else 6  # for one case
_MEMORY = 1 << 29  # on top of what the process has


class TooSlow(BaseException):
    """Raised inside a case, as Ctrl-C would be."""


def _interrupt(number, frame):
    raise TooSlow


def _set_limits():
    if not IS_SANITIZED:  # the sanitizer reserves terabytes of addresses, and has a cap of its own
        in_use = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (in_use + _MEMORY, in_use + _MEMORY))
        faulthandler.enable(2)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signal.signal(signal.SIGPROF, _interrupt)
    # Native code does not see that interrupt, so a later signal ends the process.
    faulthandler.register(signal.SIGVTALRM, 2, chain=True)


def restart_clock():
    signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
    signal.setitimer(signal.ITIMER_VIRTUAL, CPU_SECONDS * 1.5)


def _place_of(error):
    frames = traceback.extract_tb(error.__traceback__)
    own = [each for each in frames if {"tensorlib", "onnx_frontend"} & set(Path(each.filename).parts)]
    last = (own or frames)[-1]
    return f"{'/'.join(Path(last.filename).parts[-2:])}:{last.lineno}"


def _work(case, seed, numbers, pipe, parents_end):
    parents_end.close()  # so that it ends when its parent does
    _set_limits()
    gc.freeze()
    warnings.simplefilter("ignore")
    for number in numbers:
        restart_clock()
        try:
            outcome = case(random.Random(f"{seed}/{number}"), lambda text: pipe.send(("about", text)))
            message = "outcome", outcome
        except (Exception, TooSlow) as error:
            message = "finding", f"{type(error).__name__} at {_place_of(error)}: {str(error)[:200]!r}"
        signal.setitimer(signal.ITIMER_PROF, 0)
        pipe.send(message)


class _Worker:
    def __init__(self, case, seed, numbers):
        self.numbers, self.about = numbers, ""
        context = multiprocessing.get_context("fork")
        self.pipe, far_end = context.Pipe(duplex=False)
        self.process = context.Process(
            target=_work, args=(case, seed, numbers, far_end, self.pipe), daemon=True
        )
        self.process.start()
        far_end.close()

    def fileno(self):
        return self.pipe.fileno()

    def receive(self):
        try:
            return self.pipe.recv()
        except EOFError:
            self.process.join()
            status = self.process.exitcode
            return "death", "hang" if status == -signal.SIGVTALRM else f"crash with status {status}"


def run_cases(case, count, seed, jobs=1, start=0):
    """Call `case(generator, describe)`, which returns the name of its outcome or raises.

    Returns the count of each outcome, and the findings.
    """
    outcomes, findings = Counter(), []
    workers = [_Worker(case, seed, range(start + i, start + count, jobs)) for i in range(min(jobs, count))]
    while workers:
        for worker in wait(workers):
            kind, text = worker.receive()
            if kind == "about":
                worker.about = text
                continue
            if kind == "outcome":
                outcomes[text] += 1
            else:
                findings.append(f"case {worker.numbers[0]}: {text} <- {worker.about}")
                print(findings[-1], flush=True)
            worker.numbers = worker.numbers[1:]
            if kind == "death" or not worker.numbers:
                worker.process.join()
                workers.remove(worker)
                if worker.numbers:
                    workers.append(_Worker(case, seed, worker.numbers))
    return outcomes, findings


def main(description, noun, make_case):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--count", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--start", type=int, default=0, help="the first case; with --count 1, repeats a finding"
    )
    parser.add_argument("--jobs", type=int, default=1, help="processes; the cases do not depend on it")
    options = parser.parse_args()
    outcomes, findings = run_cases(make_case(), options.count, options.seed, options.jobs, options.start)
    counts = ", ".join(f"{count:,} {name}" for name, count in outcomes.most_common())
    print(f"{options.count:,} {noun} from seed {options.seed}: {counts}; {len(findings)} findings")
    raise SystemExit(bool(findings))
