"""Text from a model stays text in the half tools' reports, in plots and on the command line."""

import html
import io
import sys
from xml.etree import ElementTree

import numpy as np
import onnx
import pytest
from support.graphs import graph

from onnx_frontend import ModelError, convert, diagnose, to_half
from onnx_frontend._cli import main

FEEDS = {"x": np.float32([300, 400])}
NAMES = [
    r"$\evil{$ --> $",
    "<script>evil()</script>",
    "\x1b]0;evil\x07\x1b[2J\r\u202e",
    "evil\nno node breaks",
]


def overflowing(name):
    """Its node, its output and its constant that does not fit all have the name."""
    model = graph(
        "(float[2] x) => (float[2] y, float[2] z) { y = Mul(x, x) z = Div(x, k) }", k=np.float32(1e9)
    )
    square, division = model.graph.node
    square.name = square.output[0] = model.graph.output[0].name = name
    division.input[1] = model.graph.initializer[0].name = f"{name}k"
    return model


def is_plain(text):
    lines = text.split("\n")
    return all(map(str.isprintable, lines)) and not any(each.startswith("no node breaks") for each in lines)


@pytest.mark.parametrize("name", NAMES)
def test_reports(name, tmp_path):
    diagnosis = diagnose(overflowing(name), [FEEDS])
    for report in (diagnosis, diagnosis.table(), convert(overflowing(name), tmp_path / "half.onnx", [FEEDS])):
        assert "evil" in repr(report) and is_plain(repr(report))
        page = ElementTree.fromstring(report._repr_html_().replace("<br>", "<br/>"))
        assert {each.tag for each in page.iter()} <= {
            "div",
            "table",
            "thead",
            "tbody",
            "tr",
            "th",
            "td",
            "p",
            "br",
        }
        assert {"tex2jax_ignore", "mathjax_ignore"} == set(page.get("class").split())
        assert not name.isprintable() or html.escape(name) in report._repr_html_()


@pytest.mark.parametrize("name", NAMES)
def test_plots(name):
    from matplotlib.figure import Figure

    axes, file = diagnose(overflowing(name), [FEEDS]).plot(Figure().add_subplot()), io.BytesIO()
    axes.figure.savefig(file, format="svg")
    assert not any(each.tag.endswith("script") for each in ElementTree.fromstring(file.getvalue()).iter())
    assert "evil" in axes.texts[0].get_text() and axes.texts[0].get_text().isprintable()


@pytest.mark.parametrize("name", NAMES)
def test_the_command_line(name, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    onnx.save(overflowing(name), "m.onnx")
    np.savez("feeds.npz", **FEEDS)
    for line in (
        "run m.onnx -o out.npz", "explain m.onnx", "bench m.onnx --runs 1 --profile",
        "diagnose m.onnx --samples feeds.npz", "convert m.onnx half.onnx --samples feeds.npz",
    ):  # fmt: skip
        assert main(line.split()) == 0
        shown = "".join(capsys.readouterr())
        assert "evil" in shown and is_plain(shown)


def test_a_name_outside_the_terminals_encoding(tmp_path, monkeypatch):
    onnx.save(overflowing("\u6743"), tmp_path / "m.onnx")
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(terminal := io.BytesIO(), "ascii"))
    assert main(["explain", str(tmp_path / "m.onnx")]) == 0 and rb"\u6743" in terminal.getvalue()


def test_a_name_that_is_not_utf_8_cannot_be_rewritten():
    with pytest.raises(ModelError, match=r"'\\xff\\xfe.*' is not UTF-8"):
        to_half(overflowing("QQQ").SerializeToString().replace(b"QQQ", b"\xff\xfeQ"))
