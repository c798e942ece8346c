"""`weights="float16"` spares the tables that conversion spares."""

import numpy as np
import onnx
import pytest
from support.graphs import graph, load, normal

TABLE = np.arange(8192, dtype=np.float32).reshape(128, 64) + np.float32(0.25)
FEEDS = {"at": np.int64([3, 100])}


@pytest.mark.parametrize(
    "ending",
    [
        "n = Cast<to = 7>(row) y = Cast<to = 1>(n)",
        "y = Cos(row)",
        "y = mine.Wave(row)",
        "b = Greater(row, limit) y = Cast<to = 1>(b)",
        """y = If(yes) <then_branch = t () => (float[2,64] r) { r = Sin(row) },
            else_branch = e () => (float[2,64] r) { r = Neg(row) }>""",
    ],
    ids=["index", "angle", "function", "comparison", "branch"],
)
def test_a_table_whose_digits_matter_stays_as_it_is(ending):
    text = f"(int64[2] at) => (float[2,64] y) {{ row = Gather(table, at) {ending} }}"
    model = graph(text, table=TABLE, limit=np.float32(6401), yes=np.array(True))
    function = '<domain: "mine", opset_import: ["": 17]> Wave (a) => (b) { b = Sin(a) }'
    model.functions.append(onnx.parser.parse_function(function))
    got, want = (load(model, weights=each).run(None, FEEDS)[0] for each in ("float16", None))
    np.testing.assert_array_equal(got, want)


def test_an_embedding_and_a_head_before_a_choice_are_halved():
    text = """(int64[2] at) => (float[2,64] e, float[2,64] s, int64[2,1] y) {
        e = Gather(table, at) h = MatMul(e, w) s = Add(e, h) y = ArgMax<axis = 1>(s) }"""
    table, w = normal(0, (128, 64)), normal(1, (64, 64))
    e, s, _ = load(graph(text, table=table, w=w), weights="float16", products="float32").run(None, FEEDS)
    np.testing.assert_array_equal(e, np.float16(table[FEEDS["at"]]))
    np.testing.assert_allclose(s, e + e @ np.float32(np.float16(w)), rtol=0, atol=1e-4)
