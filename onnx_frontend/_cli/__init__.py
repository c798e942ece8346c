"""The `tensorlib` command."""

from __future__ import annotations

import io
import os
import sys
import warnings
from collections.abc import Sequence

import tensorlib as tl
from onnx_frontend._cli import script
from onnx_frontend._cli.arguments import make_parser
from onnx_frontend._graph.errors import InputError, ModelError, printable


def _say(kind: str, message: object) -> None:
    print(f"tensorlib: {kind}: {printable(message, 4000)}", file=sys.stderr)


def main(arguments: Sequence[str] | None = None) -> int:
    """Returns the exit status: 0, or 1 after one line that says what went wrong."""
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    if arguments[:1] == ["exec"]:
        return script.execute(arguments[1:])
    parser = make_parser()
    parser.epilog = f"tensorlib exec SCRIPT: {script.SUMMARY}"
    options = parser.parse_args(arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):  # a model's names may be outside the terminal's encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *details, **more: _say("warning", message)
            if getattr(options, "threads", None):
                tl.set_num_threads(options.threads)
            options.command(options)
        sys.stdout.flush()
    except BrokenPipeError:  # as under `| head`; Python would complain again when it flushes at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except KeyboardInterrupt:
        _say("error", "interrupted")
        return 130
    except OSError as error:
        _say("error", error if error.filename or not error.strerror else error.strerror)
        return 1
    except (ModelError, InputError, ValueError, ImportError, MemoryError) as error:
        _say("error", str(error) or "out of memory")
        return 1
    return 0
