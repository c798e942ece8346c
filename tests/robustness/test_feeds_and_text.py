"""Bad feeds leave the session working, and text from a model stays text."""

import ast

import numpy as np
import pytest
from support.graphs import graph, load

from onnx_frontend import InputError, ModelError

TABLE = np.arange(6, dtype=np.float16).reshape(3, 2)
GOOD = {"i": np.array([2, -3]), "x": np.ones((2, 2), np.float16)}


@pytest.mark.parametrize(
    ("feeds", "cause"),
    [
        ({"i": GOOD["i"]}, "'x'.*missing"),
        (GOOD | {"z": 1}, "no input 'z'"),
        (list(GOOD.values()), "a mapping"),
        (GOOD | {"x": np.ones((2, 3), np.float16)}, r"'x'.*got the shape \[2, 3\]"),
        (GOOD | {"x": np.ones(2, np.float16)}, r"'x'.*got the shape \[2\]"),
        (GOOD | {"x": np.ones((2, 2), np.int64)}, "'x'.*got int64"),
        (GOOD | {"x": np.full((2, 2), 1e6)}, "'x'.*does not fit"),
        (GOOD | {"x": [[1, 2], [3]]}, "'x'.*no array"),
        (GOOD | {"x": "text"}, "'x'.*got <U4"),
        (GOOD | {"x": np.ones((3, 2), np.float16)}, "Add node 'y'.*broadcast"),
        (GOOD | {"i": np.array([0, 3])}, "Gather node 'rows'.*range"),
        (GOOD | {"i": np.array([0, -4])}, "Gather node 'rows'.*range"),
        (GOOD | {"i": np.array([0, -(2**63)])}, "Gather node 'rows'.*range"),
        (GOOD | {"i": np.array([0, 2**63], np.uint64)}, "'i'.*does not fit"),
    ],
)
def test_a_bad_feed_is_refused_and_the_session_still_works(feeds, cause):
    text = "(int64[N] i, float16[N, 2] x) => (float16[] y) { rows = Gather(table, i)  y = Add(rows, x) }"
    session = load(graph(text, table=TABLE))
    with pytest.raises(InputError, match=cause):
        session.run(None, feeds)
    assert session.run(None, GOOD)[0].tolist() == [[5, 6], [1, 2]]


def test_an_empty_optional_is_refused_as_such():
    text = "(optional(float[2]) x) => (float[2] y) { a = OptionalGetElement(x)  y = Neg(a) }"
    with pytest.raises(InputError, match="empty"):
        load(graph(text)).run(None, {})


def renamed(text, name):
    """The model as bytes, with this name in place of each MARK."""
    return graph(text.replace("MARK", "Q" * len(name))).SerializeToString().replace(b"Q" * len(name), name)


NAMES = [
    b'\'); import evil #\n"""{evil}',
    b"<script>evil()</script>",
    b"\x1b]0;evil\x07\x1b[2J\r\xe2\x80\xae",
    b"evil\xff\xfe not UTF-8",
]


@pytest.mark.parametrize("name", NAMES)
def test_names_stay_text_in_every_view(name):
    text = "(float[MARK] MARKx) => (float[] MARKy) { [MARK] a, MARKb = Split(MARKx)  MARKy = Add(a, MARKb) }"
    session = load(renamed(text, name))
    (declared,), shown = session.get_inputs(), name.decode(errors="backslashreplace")
    assert (declared.name, declared.shape) == (shown + "x", [shown])
    feeds = {declared.name: np.array([1, 2], np.float32)}
    assert session.run([shown + "y"], feeds)[0].tolist() == [3]

    assert "evil" not in session.source() and len(ast.parse(session.source()).body) == 1
    for report in (session.explain(), session.profile(feeds, runs=1)):
        assert "evil" in repr(report) and repr(report).replace("\n", "").isprintable()
        assert "<script" not in report._repr_html_()
    for bad in ({}, {declared.name: np.ones(5, np.float32)}):
        with pytest.raises(InputError, match="evil") as refusal:
            session.run(None, bad)
        assert str(refusal.value).isprintable()


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(
    "nodes",
    [
        "y = MARK(x)",
        "y = MARK.Op(x)",
        "y = Neg(MARK)",
        "y = Neg<MARK = 1>(x)",
        'y = Pad<mode = "MARK">(x, x)',
    ],
)
def test_names_stay_text_in_errors(nodes, name):
    with pytest.raises(ModelError) as refusal:
        load(renamed(f"(int64[2] x) => (int64[] y) {{ {nodes} }}", name))
    assert "evil" in str(refusal.value) and str(refusal.value).isprintable()
