"""Padding, indexing, selection, random, signal and detection operators, where ONNX's suite is thin."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime
import pytest
from support.graphs import graph, load, normal, run, step_names

from onnx_frontend import InputError, ModelError

X = normal(0, (2, 4, 6))
ROWS = np.array([[1, 0], [-1, 3]])
PLACES = np.array([[[5, 0], [-6, 2], [1, 3]]])


def unary(body, opset=18, result="float", element="float", **constants):
    return graph(f"({element}[a, b, c] x) => ({result}[] y) {{ {body} }}", opset, **constants)


def ints(*values):
    return np.array(values, np.int64)


def oracle(model, **feeds):
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, feeds)


MOVES = {
    "pad by attributes": ("y = Pad<pads=[0,1,2,0,0,1], value=1.5>(x)", 10, {}),
    "pad that crops": ("y = Pad(x, p)", 18, {"p": ints(0, -1, 2, 1, 1, -3)}),
    "edge after a crop": ('y = Pad<mode="edge">(x, p)', 18, {"p": ints(0, -1, 9, 1, 1, -3)}),
    "reflect after a crop": ('y = Pad<mode="reflect">(x, p)', 18, {"p": ints(0, 0, 2, 0, 0, -3)}),
    "reflect on axes": (
        'y = Pad<mode="reflect">(x, p, "", a)',
        18,
        {"p": ints(2, 1, 0, 1), "a": ints(-1, 0)},
    ),
    "wrap": ('y = Pad<mode="wrap">(x, p)', 19, {"p": ints(1, 4, 2, 2, 0, 5)}),
    "center": ("y = CenterCropPad<axes=[1,2]>(x, s)", 18, {"s": ints(7, 3)}),
    "fewer indices than data": ("y = GatherElements<axis=-1>(x, i)", 18, {"i": PLACES}),
    "coordinates": ("y = GatherND(x, i)", 11, {"i": ROWS}),
    "one coordinate": ("y = GatherND(x, i)", 13, {"i": ints(1, 2, 3)}),
    "batched coordinates": ("y = GatherND<batch_dims=1>(x, i)", 13, {"i": ROWS}),
    "old scatter": (
        "u = Slice(x, s, e) y = Scatter<axis=2>(x, i, u)",
        10,
        {"s": ints(1, 0, 0), "e": ints(2, 3, 2), "i": PLACES % 6},
    ),
    "scatter rows": ("u = GatherND(x, j) y = ScatterND(x, i, u)", 13, {"i": ROWS, "j": ROWS[::-1]}),
    "short condition": ("y = Compress<axis=2>(x, k)", 11, {"k": np.array([False, True, True])}),
    "lower triangle": ("y = Trilu<upper=0>(x, k)", 14, {"k": np.int64(-1)}),
    "reverse": ("y = ReverseSequence<batch_axis=0, time_axis=1>(x, n)", 10, {"n": ints(3, 0)}),
    "space and back": (
        'i = Unsqueeze(x, a) d = SpaceToDepth<blocksize=2>(i) y = DepthToSpace<blocksize=2, mode="CRD">(d)',
        13,
        {"a": ints(0)},
    ),
}


@pytest.mark.parametrize("name", MOVES)
def test_data_moves_as_in_onnx_runtime_and_needs_no_cast_in_half(name):
    body, opset, constants = MOVES[name]
    (want,) = oracle(unary(body, opset, **constants), x=X)
    np.testing.assert_array_equal(run(unary(body, opset, **constants), x=X)[0], want, strict=True)
    session = load(unary(body, opset, "float16", "float16", **constants))
    assert "Cast" not in step_names(session)
    np.testing.assert_array_equal(session.run(None, {"x": X})[0], want.astype(np.float16), strict=True)


@pytest.mark.parametrize("mode", ["reflect", "wrap"])
def test_padding_may_be_longer_than_the_data(mode):
    (y,) = run(unary(f'y = Pad<mode="{mode}">(x, p)', 19, p=ints(0, 9, 0, 0, 1, 14)), x=X)
    np.testing.assert_array_equal(y, np.pad(X, [(0, 0), (9, 1), (0, 14)], mode))


@pytest.mark.parametrize(
    ("body", "constants", "message"),
    [
        ("y = GatherElements<axis=2>(x, i)", {"i": PLACES + 1}, "out of (bounds|range)"),
        ("y = GatherElements<axis=2>(x, i)", {"i": PLACES - 1}, "out of (bounds|range)"),
        ("y = GatherElements<axis=2>(x, i)", {"i": np.zeros((3, 1, 1), int)}, "do not suit"),
        ("y = GatherND(x, i)", {"i": ints(0, -5)}, "out of (bounds|range)"),
        ("y = ScatterND(x, i, u)", {"i": ints(2, 0), "u": X[0, 0]}, "out of (bounds|range)"),
        ("y = ScatterND(x, i, u)", {"i": ROWS, "u": X[0, 0]}, "updates must be"),
        (
            'y = ScatterElements<reduction="add">(x, i, u)',
            {"i": PLACES, "u": X[:1, :3, :2]},
            "out of (bounds|range)",
        ),
        ("y = TensorScatter(x, u, i)", {"u": X[:, :2], "i": ints(0, 3)}, "do not fit"),
        ("y = TensorScatter(x, u, i)", {"u": X[:, :2], "i": ints(0, -1)}, "do not fit"),
        ("y = Compress<axis=0>(x, k)", {"k": np.array([False, False, True])}, "out of"),
        ("y, i = TopK(x, k)", {"k": ints(7)}, "out of range"),
        ("y = ReverseSequence(x, n)", {"n": ints(1, 1, 1, 3)}, "lengths"),
        ('y = Pad<mode="edge">(x, p)', {"p": ints(-2, 0, 0, 1, 0, 0)}, "leave nothing"),
        ("y = Pad(x, p)", {"p": ints(-2, 0, 0, -1, 0, 0)}, "crops more"),
        ("y = DFT(x)", {}, "size 1 or 2"),
    ],
)
def test_what_does_not_fit_is_an_error(body, constants, message):
    with pytest.raises(InputError, match=message):
        run(unary(body, 24, **constants), x=X)


def test_scattered_halves_accumulate_in_float32():
    model = graph(
        '(float16[1] x) => (float16[1] y) { y = ScatterElements<reduction="add">(x, i, u) }',
        i=np.zeros(3000, int),
        u=np.ones(3000, np.float16),
    )
    assert run(model, x=[0.0])[0] == 3000  # in half, the sum would stop at 2048


def test_scatter_without_coordinates_updates_the_whole_tensor():
    model = unary('y = ScatterND<reduction="add">(x, i, u)', i=np.zeros((2, 0), int), u=np.stack([X, X]))
    np.testing.assert_allclose(run(model, x=X)[0], 3 * X, rtol=1e-6)


def test_top_k_puts_the_lower_index_first_and_takes_k_as_an_attribute():
    model = graph("(float16[5] x) => (float16[3] y, int64[3] i) { y, i = TopK<k=3>(x) }", 9)
    assert run(model, x=[1, 2, 1, 2, 0])[1].tolist() == [1, 3, 0]


@pytest.mark.parametrize(("opset", "last"), [(9, [0, 0, 0]), (11, [0, 0, 1])])
def test_one_hot_counts_back_from_opset_11(opset, last):
    model = graph("(int64[3] i) => (int64[] y) { y = OneHot(i, n, v) }", opset, n=np.int64(3), v=ints(0, 1))
    assert run(model, i=[1, 3, -1])[0].tolist() == [[0, 1, 0], [0, 0, 0], last]


def test_suppression_agrees_with_onnx_runtime_and_takes_halves():
    text = (
        "({0}[2, 200, 4] b, {0}[2, 3, 200] s) => (int64[] y) {{ y = NonMaxSuppression(b, s, n, iou, least) }}"
    )
    limits = {"n": ints(40), "iou": np.float32([0.3]), "least": np.float32([-0.5])}
    boxes = normal(1, (2, 200, 4), np.float16)
    scores = (np.random.default_rng(2).permutation(1200).reshape(2, 3, 200) / 256 - 2).astype(np.float16)
    (want,) = oracle(graph(text.format("float"), **limits), b=np.float32(boxes), s=np.float32(scores))
    for element in ("float", "float16"):
        np.testing.assert_array_equal(run(graph(text.format(element), **limits), b=boxes, s=scores)[0], want)


def test_stft_of_a_signal_without_its_last_dimension():
    window, x = np.hanning(8).astype(np.float32), normal(3, (2, 20))
    model = graph("(float[2, 20] x) => (float[] y) { y = STFT(x, step, w) }", step=np.int64(6), w=window)
    want = np.fft.rfft(np.stack([x[:, at : at + 8] for at in (0, 6, 12)], 1).astype(float) * window)
    np.testing.assert_allclose(run(model, x=x)[0] @ [1, 1j], want, atol=1e-5)


def test_mel_weights_agree_with_onnx_runtime():
    sizes = {"bands": np.int64(40), "n": np.int64(400), "rate": np.int64(16000), "high": np.float32(7600)}
    model = graph("(float low) => (float[] y) { y = MelWeightMatrix(bands, n, rate, low, high) }", **sizes)
    low = np.array(20, np.float32)
    np.testing.assert_allclose(run(model, low=low)[0], oracle(model, low=low)[0], atol=1e-6)


def test_a_seed_gives_each_session_the_same_stream_from_any_thread():
    model = graph("() => (float[64] y) { y = RandomNormal<shape=[64], seed=3.0>() }")

    def draws(threads):
        session = load(model)
        with ThreadPoolExecutor(threads) as pool:
            return set(pool.map(lambda _: session.run(None, {})[0].tobytes(), range(32)))

    assert len(draws(1)) == 32 and draws(1) == draws(4)


def test_random_nodes_neither_merge_nor_fold():
    body = "a = RandomUniformLike(w) b = RandomUniformLike(w)"
    session = load(graph(f"() => (float[] a, float[] b) {{ {body} }}", w=X))
    assert len({each.tobytes() for _ in range(2) for each in session.run(None, {})}) == 4


def test_random_distributions():
    model = graph(
        """(float16[n] p, float16[1, 3] logits) => (float16[] u, float16[] g, float16[] b, int32[] m) {
            u = RandomUniformLike<low=1.0, high=2.0, seed=1.0>(p)
            g = RandomNormalLike<mean=3.0, scale=2.0, seed=2.0>(p)
            b = Bernoulli<seed=3.0>(p)
            m = Multinomial<sample_size=40000, seed=4.0>(logits)
        }"""
    )
    u, g, b, m = run(model, p=np.full(40000, 0.25), logits=[[0, -np.inf, np.log(3)]])
    assert {u.dtype, g.dtype, b.dtype} == {np.dtype(np.float16)} and u.min() >= 1 and u.max() < 2
    moments = [u.mean(dtype=float), g.mean(dtype=float), g.std(dtype=float), b.mean(dtype=float)]
    np.testing.assert_allclose(moments, [1.5, 3, 2, 0.25], rtol=0.03)
    np.testing.assert_allclose(np.bincount(m[0]) / 40000, [0.25, 0, 0.75], rtol=0.03)


def test_a_random_integer_is_refused():
    with pytest.raises(ModelError, match="cannot be int64"):
        load(graph("(int64[2] x) => (int64[2] y) { y = RandomNormalLike(x) }"))
