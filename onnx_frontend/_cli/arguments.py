"""What each command takes."""

from __future__ import annotations

import argparse
import functools
import signal
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn, get_args

import tensorlib as tl
from onnx_frontend._cli import commands
from onnx_frontend._cli.demo import demo
from onnx_frontend._graph.errors import printable
from onnx_frontend._graph.ir import Products
from onnx_frontend._half.limits import DEFAULT_TOLERANCE

_FILES = ".npz, .npy or ONNX .pb, or a folder of input_N.pb"


def _run_until_stopped(command: Callable[[argparse.Namespace], None], options: argparse.Namespace) -> None:
    """A signal that would end the process unwinds it first, which removes any half-written file."""
    is_main = threading.current_thread() is threading.main_thread()
    numbers = [
        x for x in (signal.SIGTERM, signal.SIGHUP) if is_main and signal.getsignal(x) == signal.SIG_DFL
    ]
    try:
        for each in numbers:
            signal.signal(each, lambda number, _: sys.exit(128 + number))
        command(options)
    finally:
        for each in numbers:
            signal.signal(each, signal.SIG_DFL)


class _Parser(argparse.ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        # An abbreviation that works today would stop working when a flag is added.
        super().__init__(allow_abbrev=False, **settings)

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"tensorlib: error: {printable(message, 1000)} (see `{self.prog} --help`)\n")


def _count(text: str) -> int:
    if not text.isdecimal() or not 0 < int(text) < 1 << 31:
        raise argparse.ArgumentTypeError(f"expected a positive whole number, not {text!r}")
    return int(text)


def _shape(text: str) -> tuple[str, tuple[int, ...]]:
    name, _, listed = text.rpartition("=")
    sizes = listed.replace("x", ",").split(",") if listed else []
    if not name or not all(map(str.isdecimal, sizes)):
        raise argparse.ArgumentTypeError(f"expected NAME=SIZE,SIZE,..., not {text!r}")
    return name, tuple(map(int, sizes))


def _dimension(text: str) -> tuple[str, int]:
    name, _, size = text.rpartition("=")
    if not name or not size.isdecimal():
        raise argparse.ArgumentTypeError(f"expected NAME=SIZE, not {text!r}")
    return name, int(size)


def _add_sizes(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--dim", type=_dimension, action="append", default=[], metavar="NAME=SIZE",
        help="the size of a named dynamic dimension in generated feeds",
    )  # fmt: skip
    parser.add_argument(
        "--shape", type=_shape, action="append", default=[], metavar="INPUT=1,128",
        help="the whole shape of a generated feed",
    )  # fmt: skip


def _add_feeds(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--feeds", action="extend", nargs="+", default=[], metavar="[INPUT=]FILE",
        help=f"{_FILES}; generated if there are none",
    )  # fmt: skip
    _add_sizes(parser)


def _add_samples(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--samples", "--feeds", type=Path, action="extend", nargs="+", default=[], metavar="FILE",
        help=f"real feeds, one set in each: {_FILES}",
    )  # fmt: skip
    parser.add_argument(
        "--tolerance", type=float, metavar="ERROR",
        help=f"the largest relative L2 error of an output on the samples; by default {DEFAULT_TOLERANCE}",
    )  # fmt: skip


def _add_fp32_ops(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--fp32-ops", action="extend", nargs="+", default=[], metavar="NAME",
        help="operators or nodes to compute in float32",
    )  # fmt: skip


def add_precision(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--weights", choices=["float16"], help="hold a float32 model's weights in half")
    parser.add_argument(
        "--products", choices=get_args(Products), default="auto",
        help="the multipliers for half products; by default, the faster on this CPU",
    )  # fmt: skip


def _add_session(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, help="an ONNX file")
    _add_fp32_ops(parser)
    add_precision(parser)


def make_parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="tensorlib", description="Run, inspect and convert ONNX models, in half or not.")
    parser.add_argument("--version", action="version", version=f"tensorlib {tl.__version__}")
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")

    def add(command: Callable[[argparse.Namespace], None]) -> argparse.ArgumentParser:
        each = subparsers.add_parser(command.__name__, help=command.__doc__, description=command.__doc__)
        each.set_defaults(command=functools.partial(_run_until_stopped, command))
        each.add_argument("--threads", type=_count, help="by default, one for each core")
        return each

    each = add(demo)
    each.add_argument("model", type=Path, nargs="?", help="an ONNX file; by default, a built-in transformer")
    _add_feeds(each)

    _add_session(each := add(commands.run))
    _add_feeds(each)
    each.add_argument("-o", "--output", type=Path, metavar="FILE.npz", help="save the outputs")

    _add_session(each := add(commands.explain))
    each.add_argument("--source", action="store_true", help="print the eager Python that is replayed")

    _add_session(each := add(commands.bench))
    _add_feeds(each)
    each.add_argument("--runs", type=_count, help="by default, as many as fit in two seconds")
    each.add_argument("--profile", action="store_true", help="time, GFLOP/s and GB/s for each step")

    add(commands.info)

    each = add(commands.diagnose)
    each.add_argument("model", type=Path, help="an ONNX file, float32 or half")
    _add_samples(each)
    _add_sizes(each)
    each.add_argument("--all", action="store_true", help="list every node")
    each.add_argument("--plot", type=Path, metavar="FILE.png", help="save a plot of the ranges")

    each = add(commands.convert)
    each.add_argument("model", type=Path, metavar="IN", help="a float32 ONNX file")
    each.add_argument("output", type=Path, metavar="OUT", help="where to write the half one")
    _add_samples(each)
    _add_fp32_ops(each)
    each.add_argument("--half-io", action="store_true", help="make the inputs and outputs half too")
    each.add_argument("--external-data", action="store_true", help="put the weights in OUT.data")
    return parser
