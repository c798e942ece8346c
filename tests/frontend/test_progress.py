import io
import sys

import numpy as np
import pytest
from support.graphs import graph

from onnx_frontend import InputError, diagnose
from onnx_frontend._display import progress

MODEL = graph("(float[2] x) => (float[2] y) { a = Relu(x) y = Neg(a) }")
FEEDS = {"x": np.float32([1, 2])}


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture
def drawn(monkeypatch):
    def call(stream, samples=(FEEDS, FEEDS), patience=0, in_notebook=False):
        monkeypatch.setattr(progress, "_PATIENCE", patience)
        monkeypatch.setattr(progress, "_INTERVAL", 0)
        monkeypatch.setattr(sys, "stderr", stream)
        monkeypatch.setitem(sys.modules, "ipykernel", None)
        if not in_notebook:
            monkeypatch.delitem(sys.modules, "ipykernel")
        assert diagnose(MODEL, samples).first_break is None
        return stream

    return call


@pytest.mark.parametrize("in_notebook", [False, True])
def test_the_bar_fills_and_is_erased(drawn, in_notebook):
    text = drawn(io.StringIO() if in_notebook else Terminal(), in_notebook=in_notebook).getvalue()
    *frames, blank, rest = text.split("\r")
    assert [each[-4:] for each in frames if each.startswith("measuring")] == [" 25%", " 50%", " 75%", "100%"]
    assert frames[-1] == f"comparing [{'#' * 30}] 100%" and (blank, rest) == (" " * len(frames[-1]), "")


def test_the_bar_is_erased_before_an_error(drawn):
    with pytest.raises(InputError):
        drawn(terminal := Terminal(), [FEEDS, {}])
    assert "50%" in terminal.getvalue() and terminal.getvalue().endswith(" \r")


def test_no_bar_for_short_work_or_where_nobody_watches(drawn):
    assert drawn(Terminal(), patience=1e6).getvalue() == drawn(io.StringIO()).getvalue() == ""
    (closed := io.StringIO()).close()
    for stream in (None, object(), closed):
        drawn(stream)
