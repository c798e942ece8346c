"""Runs the Python blocks of a page: `python tests/support/doc_samples.py PAGE`. It needs no pytest."""

import contextlib
import re
import sys
import tempfile
import types
from pathlib import Path

_BLOCK = re.compile(r"^( *)```python\n(.*?)^\1```", re.MULTILINE | re.DOTALL)


def python_blocks(text):
    """The source of each block, pushed down so that a traceback gives the page's own line numbers."""
    for found in _BLOCK.finditer(text):
        lines = [line.removeprefix(found[1]) for line in found[2].split("\n")]
        yield "\n" * text.count("\n", 0, found.start(2)) + "\n".join(lines)


def run_page(page):
    """The blocks share one module, as if pasted into one interpreter, and start in an empty folder."""
    module = sys.modules["__main__"] = types.ModuleType("__main__")
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for source in python_blocks(page.read_text(encoding="utf-8")):
            exec(compile(source, page, "exec"), vars(module))


if __name__ == "__main__":
    run_page(Path(sys.argv[1]).resolve())
