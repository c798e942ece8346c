"""Weights stay in their stored width, and are packed once."""

import gc

import numpy as np
import onnx
import pytest
from support.graphs import graph, load, normal, step_names

import tensorlib as tl
from onnx_frontend._graph.ir import Value

RNG = np.random.default_rng(0)


def dequantized(levels, scale, zero):
    return (levels.astype(np.float64) - zero) * scale


def test_a_quantized_table_is_gathered_before_it_is_dequantized():
    table = RNG.integers(0, 256, (3000, 100)).astype(np.uint8)
    session = load(graph(
        "(int64[N] i) => (float[N,100] y) { w = DequantizeLinear(q, s, z)  y = Gather(w, i) }",
        q=table, s=np.float32(0.25), z=np.uint8(7),
    ))  # fmt: skip
    assert step_names(session) == ["Gather", "DequantizeLinear"]
    (got,) = session.run(None, {"i": np.int64([5, -1])})
    np.testing.assert_array_equal(got, dequantized(table[[5, -1]], 0.25, 7))


@pytest.mark.parametrize("product", ["MatMul(a, w)", "Gemm(a, w)"])
@pytest.mark.parametrize("quantizes_input", [False, True])
def test_a_quantized_matrix_is_never_expanded_to_float(product, quantizes_input):
    levels = RNG.integers(-128, 128, (520, 530)).astype(np.int8)
    scale, zero = np.float32(RNG.uniform(0.5, 1, 530)), RNG.integers(-9, 9, 530).astype(np.int8)
    feed = (
        "b = QuantizeLinear(x, t, u)  a = DequantizeLinear(b, t, u)" if quantizes_input else "a = Identity(x)"
    )
    session = load(graph(
        f"(float[N,520] x) => (float[N,530] y) {{ {feed}  w = DequantizeLinear(q, s, z)  y = {product} }}",
        q=levels, s=scale, z=zero, t=np.float32(0.5), u=np.uint8(100),
    ))  # fmt: skip
    assert step_names(session) == (["QuantizeLinear", "QuantizedLinear"] if quantizes_input else ["Linear"])
    x = RNG.integers(-40, 40, (3, 520)).astype(np.float32) / 2
    np.testing.assert_allclose(
        session.run(None, {"x": x})[0], x @ dequantized(levels, scale, zero), rtol=1e-6
    )


def test_scales_along_the_input_features_are_not_moved_to_the_epilogue():
    levels, scale = RNG.integers(-128, 128, (520, 520)).astype(np.int8), np.float32(RNG.uniform(0.5, 1, 520))
    text = "(float[N,520] x) => (float[N,520] y) { w = DequantizeLinear<axis=0>(q, s)  y = MatMul(x, w) }"
    x = normal(1, (2, 520))
    (got,) = load(graph(text, q=levels, s=scale)).run(None, {"x": x})
    np.testing.assert_allclose(got, x @ dequantized(levels, scale[:, None], 0), atol=1e-2)


def test_quantized_filters_are_packed_once():
    levels = RNG.integers(-128, 128, (530, 520, 1)).astype(np.int8)
    scale = np.float32(RNG.uniform(0.5, 1, 530))
    text = "(float[1,520,L] x) => (float[1,530,L] y) { w = DequantizeLinear<axis=0>(q, s)  y = Conv(x, w) }"
    session, x = load(graph(text, q=levels, s=scale)), normal(2, (1, 520, 4)).round()
    assert step_names(session) == ["Conv"]
    want = dequantized(levels[..., 0], scale[:, None], 0) @ x
    np.testing.assert_allclose(session.run(None, {"x": x})[0], want, rtol=1e-6)


def test_heads_are_split_by_one_remembered_call_at_every_size():
    session = load(graph(
        """(float[B,L,8] x) => (float[B,2,L,2] q, float[B,2,L,2] k) {
            a, b = Split<axis=-1>(x)  c = Reshape(a, s)  d = Reshape(b, s)
            q = Transpose<perm=[0,2,1,3]>(c)  k = Transpose<perm=[0,2,1,3]>(d) }""",
        s=np.int64([0, 0, 2, 2]),
    ))  # fmt: skip
    assert step_names(session) == ["Views"]
    for seed, (batch, length) in enumerate([(1, 3), (2, 5), (1, 3), (0, 2)]):
        x = normal(seed, (batch, length, 8))
        want = x.reshape(batch, length, 2, 2, 2).transpose(2, 0, 3, 1, 4)
        np.testing.assert_array_equal(session.run(None, {"x": x}), want)


def test_remembered_views_still_copy_where_they_must():
    flattened = tl.remember_views(lambda x, rows: [x.T.reshape(rows, -1)])
    for seed in range(2):
        x = normal(seed, (2, 3))
        np.testing.assert_array_equal(flattened(tl.from_numpy(x), 1)[0].numpy(), x.T.reshape(1, -1))


@pytest.mark.parametrize(("operator", "gates"), [("RNN", 1), ("GRU", 3), ("LSTM", 4)])
def test_half_weights_reach_recurrent_operators(operator, gates):
    w, r = (normal(seed, (1, gates * 64, 64), np.float16, 0.1).astype(np.float32) for seed in (1, 2))
    model = graph(f"(float[3,1,64] x) => (float[] y) {{ y = {operator}<hidden_size=64>(x, w, r) }}", w=w, r=r)
    narrow, feeds = load(model, weights="float16", products="float32"), {"x": normal(3, (3, 1, 64))}
    assert [step.input_dtypes for step in narrow.explain().steps] == [(tl.float32, tl.float16, tl.float16)]
    np.testing.assert_allclose(narrow.run(None, feeds), load(model).run(None, feeds), atol=1e-6, strict=True)


def test_weights_that_share_their_bytes_but_not_their_type_are_packed_apart(tmp_path):
    wide = np.float16(RNG.uniform(1, 2, (32, 32))).view(np.float32)
    half = wide.view(np.float16).ravel()[: wide.size].reshape(wide.shape)
    text = (
        "(float[2,32] x, float16[2,32] z) => (float[] a, float16[] b) { a = MatMul(x, w) b = MatMul(z, v) }"
    )
    model = graph(text, w=wide, v=half)
    for tensor in model.graph.initializer:
        onnx.external_data_helper.set_external_data(tensor, "w.data")
        tensor.ClearField("raw_data")
    (tmp_path / "w.data").write_bytes(wide.tobytes())
    (tmp_path / "m.onnx").write_bytes(model.SerializeToString())
    x = np.ones((2, 32))
    results = load(tmp_path / "m.onnx").run(None, {"x": x, "z": x})
    for got, weight in zip(results, (wide, half), strict=True):
        np.testing.assert_allclose(got, x @ weight, rtol=1e-3)


@pytest.mark.parametrize("chain", [1, 1000])  # the garbage of a long load has grown old
def test_a_packed_weights_stored_form_is_freed_at_once(chain):
    weight = np.ones((1100, 1000), np.float32)
    nodes = " ".join(f"v{i + 1} = Softmax(v{i})" for i in range(chain))
    model = graph(f"(float[N,1100] x) => (float[] v{chain}) {{ v0 = MatMul(x, w) {nodes} }}", w=weight)
    session = load(model)
    held = [each.constant for each in gc.get_objects() if type(each) is Value]
    assert not any(isinstance(each, tl.Tensor) and each.shape == weight.shape for each in held)
    assert step_names(session)[0] == "Linear"
