"""What conversion keeps in float32 with no samples, and what it still halves."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto
from support.graphs import graph, load, normal

from onnx_frontend import convert, to_half

f32, i64 = np.float32, np.int64
X, W = normal(0, (4, 64)), normal(1, (64, 64), scale=0.125)
RATES = f32(10000 ** -(np.arange(64) / 64))
# Each sensitive part lies between two products, so that only its own rule can save it.
BETWEEN = "(float[4,64] x, {inputs}) => (float[4,64] z, {output} y) {{ h = MatMul(x, w) {body} }}"
ONWARD = "nothing = Mul(h, zero) {} mixed = Add(h, {}) z = MatMul(mixed, w)"
CASES = {
    "angle": (
        "float[4,1] at", "float[4,64]",
        "shift = Add(at, nothing) angle = Mul(shift, rates) y = Sin(angle)", "y",
        {"at": f32([[3], [601], [3001], [5003]])}, {"rates": RATES}, 2e-3,
    ),
    "angle by a product": (
        "float[4,2] at", "float[4,64]", "angle = MatMul(at, rates) y = Cos(angle)", "y",
        {"at": f32([[3, 1], [601, 7], [3001, 9], [5003, 2]])}, {"rates": np.stack([RATES, RATES])}, 2e-3,
    ),
    "running sum": (
        "float[4,64] steps", "float[4,64]",
        "s = Add(steps, nothing) at = CumSum(s, axis) top = ReduceMax(at) back = Sub(at, top) y = Exp(back)",
        "y", {"steps": np.tile(f32([5000] + [1] * 63), (4, 1))}, {"axis": i64(1)}, 2e-3,
    ),
    "table of indices": (
        "float[4,64] pick", "int64[4,64]", "row = MatMul(pick, table) y = Cast<to = 7>(row)", "nothing",
        {"pick": np.eye(4, 64, dtype=f32)}, {"table": np.arange(4096, 8192, dtype=f32).reshape(64, 64)}, 0,
    ),
    "table of limits": (
        "int64[4] at, float[4,64] score", "bool[4,64]", "row = Gather(table, at) y = Greater(score, row)",
        "nothing", {"at": i64([0, 5, 9, 63]), "score": np.full((4, 64), 0.5001, f32)},
        {"table": f32(0.5) + np.eye(64, dtype=f32) * f32(2e-4)}, 0,
    ),
    "offset before a choice": (
        "float[4,64] score", "int64[4,1]",
        "s = Add(score, nothing) moved = Add(s, offset) y = ArgMax<axis = 1>(moved)", "moved",
        {"score": X}, {"offset": f32(7680)}, 0,
    ),
    "bound below 1": (
        "float[4,64] p", "float[4,64]",
        "q = Add(p, nothing) safe = Min(q, top) rest = Sub(one, safe) y = Log(rest)", "y",
        {"p": np.ones((4, 64), f32)}, {"top": f32(0.9999), "one": f32(1)}, 1e-2,
    ),
    "state of a loop": (
        "int64 count", "float[4,64]",
        """y = Loop(count, , nothing) <body = b (int64 i, bool go, float[4,64] s) => (bool on, float[4,64] t)
            { on = Identity(go) kept = Mul(s, decay) t = Add(kept, step) }>""", "y",
        {"count": np.array(1000)}, {"decay": f32([0.9998] * 64), "step": f32(0.01)}, 1e-2,
    ),
}  # fmt: skip


def on_peer(model, feeds):
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, feeds)


def stored_in_half(model):
    return {each.name for each in model.graph.initializer if each.data_type == TensorProto.FLOAT16}


@pytest.mark.parametrize("case", CASES)
def test_what_is_sensitive_keeps_its_digits_while_the_products_halve(case):
    inputs, output, body, onward, feeds, constants, bound = CASES[case]
    text = BETWEEN.format(inputs=inputs, output=output, body=ONWARD.format(body, onward))
    model, feeds = graph(text, w=W, zero=f32(0), **constants), feeds | {"x": X}
    model.graph.node[0].input[1] = "first"  # a strict need makes one layer wide
    model.graph.initializer.append(onnx.numpy_helper.from_array(W, "first"))
    half, want = to_half(model), on_peer(model, feeds)[1]
    onnx.checker.check_model(half, full_check=True)
    assert "w" in stored_in_half(half)
    for results in (load(half).run(None, feeds), on_peer(half, feeds)):
        np.testing.assert_allclose(f32(results[1]), f32(want), rtol=0, atol=bound)


def test_a_network_that_ends_in_a_choice_still_halves():
    text = """(int64[4] ids) => (int64[4,1] y) { e = Gather(table, ids) h = MatMul(e, w) s = Add(e, h)
        t = Transpose(head) logits = MatMul(s, t) y = ArgMax<axis = 1>(logits) }"""
    assert stored_in_half(to_half(graph(text, table=W, w=W, head=W))) == {"table", "w", "head"}


def test_only_what_lies_between_products_is_rounded(tmp_path):
    text = """(float[4,64] x, float[4,64] times) => (float[4,64] y, float[64,4] passed) {
        [centre] c = Sub(x, mean) h = MatMul(c, w) a = Tanh(h) p = MatMul(a, w) b = Add(p, bias)
        [place] m = Add(b, mean) [span] y = Add(m, p) [turn] passed = Transpose(times) }"""
    model = graph(text, w=W, bias=W[0], mean=f32(5000))
    assert convert(model, tmp_path / "half.onnx").float32_nodes.keys() == {"centre", "place", "span", "turn"}
    feeds = {"x": X + 5000, "times": X + 1e6}
    got, want = load(tmp_path / "half.onnx").run(None, feeds), on_peer(model, feeds)
    np.testing.assert_allclose(got[0], want[0], rtol=0, atol=0.01)
    np.testing.assert_array_equal(got[1], want[1])


@pytest.mark.parametrize("sampled", [False, True])
@pytest.mark.parametrize(
    "body",
    [
        "s = SequenceConstruct(h) t = SequenceInsert(s, h) g = SequenceAt(t, one)",
        "o = Optional(h) g = OptionalGetElement(o)",
        """s = SequenceConstruct(h, h) t = SequenceMap(s) <body = b (float[4,64] e) => (float[4,64] r)
            { r = MatMul(e, w) }> g = SequenceAt(t, one)""",
        'g = ScatterND<reduction = "add">(h, rows, h)',
        'g = ScatterElements<reduction = "mul">(h, places, h)',
        "g = com.microsoft.Gelu(h)",
    ],
    ids=["sequence", "optional", "map", "scatter", "scatter elements", "other domain"],
)
def test_any_valid_model_converts_to_one_that_both_engines_run(body, sampled):
    text = f"(float[4,64] x) => (float[4,64] y) {{ h = MatMul(x, w) {body} y = MatMul(g, w) }}"
    model = graph(text, w=W, one=i64(1), rows=i64([[0], [2], [0], [1]]), places=np.zeros((4, 64), i64))
    del model.opset_import[1:]  # engines do without the imports of other domains
    half, (want,) = to_half(model, [{"x": X}] if sampled else None), on_peer(model, {"x": X})
    onnx.checker.check_model(half, full_check=True)
    assert "w" in stored_in_half(half)
    for (got,) in (load(half).run(None, {"x": X}), on_peer(half, {"x": X})):
        assert np.linalg.norm(got - want) < 3e-3 * np.linalg.norm(want)
