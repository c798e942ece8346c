"""Which products of a session run on 16-bit integers, what explain() says, and the residual stream."""

import pickle

import numpy as np
import onnx
import pytest
from support.graphs import graph, load, normal, step_names

import tensorlib as tl
from onnx_frontend._cli import main

W, X = normal(0, (128, 128), np.float16, 0.1), normal(1, (20, 128), np.float16)
MATMUL = "({0}[M, 128] x) => ({0}[M, N] y) {{ y = MatMul(x, w) }}"


def half_matmul(w=W):
    return graph(MATMUL.format("float16"), w=w)


def arithmetic(session):
    return [step.note.split("; ")[-1] for step in session.explain().steps if "products" in step.note]


def relative_error(got, want):
    return np.linalg.norm(got.astype(float) - want) / np.linalg.norm(want.astype(float))


NIBBLES = np.random.default_rng(0).integers(0, 256, (64, 4, 16), np.uint8)
MODELS = {
    "MatMul": ("y = MatMul(x, w)", (20, 128), {"w": W}),
    "Gemm": ("y = Gemm<transB = 1, alpha = 0.5>(x, w)", (20, 128), {"w": W}),
    "Conv": ("y = Conv<strides = [2, 2]>(x, w)", (1, 32, 9, 9), {"w": normal(2, (32, 32, 3, 3), np.float16)}),
    "ConvTranspose": ("y = ConvTranspose<strides = [2]>(x, w)", (1, 64, 9), {"w": W.reshape(64, 64, 4)}),
    "LSTM": (
        "y = LSTM<hidden_size = 32>(x, w, r)",
        (20, 1, 128),
        {"w": W[None], "r": W[None, :, :32]},
    ),
    "MatMulNBits": (
        "y = com.microsoft.MatMulNBits<K = 128, N = 64, bits = 4, block_size = 32>(x, w, s)",
        (40, 128),
        {"w": NIBBLES, "s": normal(3, 256, np.float16, 0.1, 1)},
    ),
    "attention": (
        """k = Transpose<perm = [0, 1, 3, 2]>(x) s = MatMul(x, k)
        t = Mul(s, c) p = Softmax(t) y = MatMul(p, x)""",
        (1, 2, 40, 64),
        {"c": np.float16(0.05)},
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_every_kind_of_half_product_follows_the_option(name):
    body, shape, constants = MODELS[name]
    model = graph(f"(float16{list(shape)} x) => (float16[] y) {{ {body} }}", **constants)
    narrow, wide = (load(model, products=each) for each in ("int16", "float32"))
    assert arithmetic(narrow) == ["int16 products"]
    assert arithmetic(wide) == ["float32 products: float32 was asked for"]
    got, want = (each.run(None, {"x": normal(4, shape, np.float16)})[0] for each in (narrow, wide))
    assert 0 < relative_error(got, want) < 2.0**-11


def test_the_default_follows_the_cpu():
    slow = "float32 products: int16 is no faster on this CPU"
    assert arithmetic(load(half_matmul())) == ["int16 products" if tl.has_fast_int16() else slow]


def test_float32_products_are_those_of_eager_linear():
    want = tl.nn.functional.linear(tl.from_numpy(X), tl.from_numpy(W).T)
    np.testing.assert_array_equal(load(half_matmul(), products="float32").run(None, {"x": X})[0], want)


def test_explain_says_why_a_product_was_declined():
    selection = half_matmul(np.diag(W[0]))
    assert arithmetic(load(selection, products="int16")) == ["float32 products: the weights are sparse"]
    fed = graph("(float16[4, 4] x) => (float16[4, 4] y) { y = MatMul(x, x) }")
    assert arithmetic(load(fed, products="int16")) == ["float32 products: it has no packed weight"]


@pytest.mark.parametrize(
    ("model", "options"),
    [
        (graph(MATMUL.format("float"), w=W.astype(np.float32)), {}),
        (half_matmul(), {"fp32_ops": ["MatMul"]}),
        (graph("(float[M, 128] x) => (float[M, N] y) { v = Cast<to = 1>(w) y = MatMul(x, v) }", w=W), {}),
        (
            graph(
                """(float16[M, 128] x) => (float16[M, N] y) {
                    u = Cast<to = 1>(x) v = Cast<to = 1>(w) z = MatMul(u, v) y = Cast<to = 10>(z) }""",
                w=W,
            ),
            {},
        ),
    ],
)
def test_a_float32_product_is_never_touched(model, options):
    assert arithmetic(load(model, products="int16", **options)) == ["float32 products"]


def test_half_weights_get_int16_too():
    model = graph(MATMUL.format("float"), w=W.astype(np.float32))
    session = load(model, weights="float16", products="int16")
    assert arithmetic(session) == ["int16 products"]
    assert relative_error(session.run(None, {"x": X})[0], X.astype(float) @ W.astype(float)) < 2e-4


def test_one_weight_can_serve_both_arithmetics():
    model = graph(
        "(float16[M, 128] x) => (float16[M, N] y) { [a] z = MatMul(x, w) [b] y = MatMul(z, w) }", w=W
    )
    assert arithmetic(load(model, products="int16", fp32_ops=["a"])) == ["float32 products", "int16 products"]


def test_the_option_is_checked_pickled_and_on_the_command_line(tmp_path, capsys):
    with pytest.raises(ValueError, match="products must be 'auto', 'int16' or 'float32', not 'half'"):
        load(half_matmul(), products="half")
    assert arithmetic(pickle.loads(pickle.dumps(load(half_matmul(), products="int16")))) == ["int16 products"]
    onnx.save(half_matmul(), tmp_path / "model.onnx")
    main(["explain", str(tmp_path / "model.onnx"), "--products", "float32"])
    assert "float32 was asked for" in capsys.readouterr().out


def residual_blocks(outputs="float16[M, 128] y"):
    block = "n{1} = LayerNormalization(h{0}, g) p{1} = MatMul(n{1}, w{1}) h{1} = Add(h{0}, p{1})"
    body = " ".join(block.format(i, i + 1) for i in range(3))
    weights = {f"w{i}": normal(i, (128, 128), np.float16, 0.01) for i in (1, 2, 3)}
    text = f"(float16[M, 128] h0) => ({outputs}) {{ {body} y = LayerNormalization(h3, g) }}"
    return graph(text, g=np.ones(128, np.float16), **weights), weights


def test_the_residual_stream_is_never_rounded():
    """Beside an offset of 1,000, half would keep nothing of what the blocks add."""
    model, weights = residual_blocks()
    h = (X + 1000).astype(np.float16)
    session, want = load(model), h.astype(float)

    def norm(x):
        return (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5)

    for w in weights.values():
        want = want + norm(want) @ w.astype(float)
    assert relative_error(session.run(None, {"h0": h})[0], norm(want)) < 2.0**-11
    assert [step.output_dtypes[0].name for step in session.explain().steps] == [
        "float16", *["float32"] * 5, "float16",
    ]  # fmt: skip


def test_a_sum_that_is_also_an_output_stays_half():
    session = load(residual_blocks("float16[M, 128] y, float16[M, 128] h1")[0])
    assert [each.dtype for each in session.run(None, {"h0": X})] == [np.float16] * 2
    assert session.explain().steps[1].output_dtypes == (tl.float16,)


GUARD = """(float16[N] x, float16[N] other) => (float16[N] y) {{
    infinite = IsInf{attributes}({tested}) counts = Cast<to = 7>(infinite)
    total = ReduceSum<keepdims = 0>(counts)
    found = Greater(total, zero) bound = Where(found, tight, loose) opposite = Neg(bound)
    low = Cast<to = 10>(opposite) high = Cast<to = 10>(bound) y = Clip(x, low, high) }}"""


@pytest.mark.parametrize(
    "x", [[1, -65504], [65504, np.inf], [-np.inf, 3], [np.nan, np.inf], [np.nan, 65504], []]
)
@pytest.mark.parametrize(
    ("attributes", "tested", "loose", "fuses"),
    [
        ("", "x", 65504, True),
        ("", "x", 2, True),
        ("", "x", np.inf, True),
        ("", "other", 65504, False),
        ("<detect_negative = 0>", "x", 65504, False),
    ],
)
def test_an_overflow_guard_is_one_step_with_the_same_result(x, attributes, tested, loose, fuses):
    constants = {"zero": np.int64(0), "tight": np.float32(64504), "loose": np.float32(loose)}
    model = graph(GUARD.format(attributes=attributes, tested=tested), **constants)
    feeds = {"x": np.float16(x), "other": np.zeros(len(x), np.float16)}
    session = load(model)
    assert (step_names(session) == ["GuardedClip"]) == fuses
    np.testing.assert_array_equal(session.run(None, feeds), load(model, optimize=False).run(None, feeds))


def test_layers_share_one_copy_of_a_transposed_mask():
    layer = """k{1} = Transpose<perm = [0, 1, 3, 2]>(x{0}) s{1} = MatMul(x{0}, k{1}) t{1} = Add(s{1}, mask)
        p{1} = Softmax(t{1}) x{1} = MatMul(p{1}, x{0})"""
    model = graph(f"""(float[1, 2, 5, 8] x0, float[1, 5, 5, 2] bias) => (float[1, 2, 5, 8] x2) {{
        mask = Transpose<perm = [0, 3, 1, 2]>(bias) {layer.format(0, 1)} {layer.format(1, 2)} }}""")
    feeds, session = {"x0": normal(0, (1, 2, 5, 8)), "bias": normal(1, (1, 5, 5, 2))}, load(model)
    assert step_names(session)[1:] == ["DenseRows", "ScaledAttention", "ScaledAttention"]
    np.testing.assert_allclose(
        session.run(None, feeds), load(model, optimize=False).run(None, feeds), atol=1e-5
    )
