"""`tensorlib exec`: an unedited Python program, with tensorlib in the place of onnxruntime."""

from __future__ import annotations

import argparse
import importlib.util
import itertools
import multiprocessing
import multiprocessing.spawn
import os
import runpy
import sys
from collections.abc import Sequence
from typing import Any

import tensorlib as tl
from onnx_frontend._cli.arguments import _count, _Parser, add_precision
from onnx_frontend._session.stand_in import install

SUMMARY = "Run a Python script, unedited, with tensorlib in the place of onnxruntime."


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="tensorlib exec", description=SUMMARY)
    parser.add_argument("--threads", type=_count, help="for sessions that ask for no number of their own")
    parser.add_argument(
        "--fp32-ops", action="append", default=[], metavar="NAME",
        help="an operator to compute in float32; may be repeated",
    )  # fmt: skip
    add_precision(parser)
    parser.add_argument("-m", dest="is_module", action="store_true", help="SCRIPT is a module's name")
    # One argument for both, or argparse would drop a `--` that follows the script's name.
    parser.add_argument(
        "command", nargs=argparse.PARSER, metavar="SCRIPT", help="the script, and then its own arguments"
    )
    return parser


def _set_up(threads: int | None, defaults: dict[str, Any]) -> None:
    install(**defaults)
    if threads:
        tl.set_num_threads(threads)
    # A worker that multiprocessing spawns unpickles its preparation data before it imports the script.
    prepare = multiprocessing.spawn.get_preparation_data
    setup = _SetUpWhenUnpickled(threads, defaults)
    multiprocessing.spawn.get_preparation_data = lambda name: {**prepare(name), "tensorlib": setup}
    multiprocessing.set_forkserver_preload([])  # by default it is the script, which would come too early


class _SetUpWhenUnpickled:
    def __init__(self, *arguments: Any) -> None:
        self._arguments = arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return _set_up, self._arguments


def execute(arguments: Sequence[str]) -> int:
    """The script's exceptions, warnings and exit status are its own, as under `python`."""
    parser = _parser()
    options = parser.parse_args(arguments)
    command = options.command[options.command[0] == "--" :]
    script = command[0]
    _set_up(options.threads, {name: getattr(options, name) for name in ("fp32_ops", "weights", "products")})
    sys.argv = command
    if options.is_module:
        sys.path.insert(0, os.getcwd())
        packages = itertools.accumulate(script.split("."), "{}.{}".format)
        if not all(name and importlib.util.find_spec(name) for name in packages):
            parser.error(f"there is no module {script}")
        runpy.run_module(script, run_name="__main__", alter_sys=True)
    else:
        if not os.path.exists(script):
            parser.error(f"there is no script {script}")
        sys.path.insert(0, os.path.dirname(os.path.realpath(script)))
        runpy.run_path(os.path.abspath(script), run_name="__main__")
    return 0
