"""Half products on the 16-bit integer multipliers err no more than rounding to half does anyway."""

import copy
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.nn_cases import attend, causal_mask, convolve, convolve_transposed, floats, normal, quick
from support.strided_cases import with_thread_counts

import tensorlib as tl
from tensorlib import nn
from tensorlib.nn import functional as F

ROWS, DEPTH, COLUMNS = 40, 600, 200
X, W = normal((ROWS, DEPTH), float), normal((COLUMNS, DEPTH), float, 1) / 20
SCALES = np.random.default_rng(2).permutation(np.logspace(-2.5, 2.5, DEPTH))


def half(array):
    return tl.from_numpy(np.asarray(array).astype(np.float16))


def wide(tensor):
    return tensor.numpy().astype(float)


def times(array, index, factor):
    array = array.copy()
    array[index] *= factor
    return array


def packed(weight):
    result = tl.pack_linear_weight(half(weight), products="int16")
    assert (result.products, result.declined) == ("int16", "")
    return result


def assert_within_noise(got, product, x, w, axis=-1):
    """The noise is what rounding each term and the result to half can do."""
    exact = product(x, w)
    noise = 2.0**-11 * np.sqrt(product(x**2, w**2) + exact**2) + 2.0**-24
    assert got.shape == exact.shape
    assert (np.linalg.norm(wide(got) - exact, axis=axis) <= np.linalg.norm(noise, axis=axis)).all()


def check_linear(x, w, axis=-1):
    x = half(x)
    assert_within_noise(F.linear(x, packed(w)), lambda a, b: a @ b.T, wide(x), wide(half(w)), axis)


@pytest.mark.parametrize("rows", [1, 3, 4, ROWS])
@pytest.mark.parametrize(
    ("x", "w"),
    [
        pytest.param(X, W, id="ordinary"),
        pytest.param(X * np.logspace(-3, 3, ROWS)[:, None], W, id="rows of every size"),
        pytest.param(times(X, np.s_[:, 9], 5000), W, id="massive channel"),
        pytest.param(times(X, np.s_[:, 9], 5000), times(W, np.s_[:, 9], 0), id="massive but ignored"),
        pytest.param(times(X, np.s_[:, 9], 5000), times(W, np.s_[:, 9], 1e-3), id="massive but damped"),
        pytest.param(times(X, np.s_[:, 9], 0), times(W, np.s_[:, 9], 2000), id="massive weights, dead input"),
        pytest.param(X * SCALES, W / SCALES, id="channels in their own units"),
        pytest.param(X + 300, W - W.mean(1, keepdims=True), id="an offset that cancels"),
        pytest.param(X * 1e-6, W * 1000, id="subnormal inputs"),
    ],
)
def test_each_row_is_within_the_noise_of_half(x, w, rows):
    check_linear(x[:rows], w)


@pytest.mark.parametrize("w", [W * np.logspace(-2.5, 2.5, COLUMNS)[:, None], times(W, 7, 3000)])
def test_each_column_is_within_the_noise_of_half(w):
    check_linear(X, w, axis=0)


@quick
@given(
    depth=st.integers(64, 1100) | st.sampled_from([256, 512]),
    spread=st.sampled_from([0.05, 0.3, 1]),
    spike=st.sampled_from([1, 8, 16, 30]),
    size=st.sampled_from([2.0**-12, 1, -1, 500]),
    seed=st.integers(0, 99),
)
def test_no_sum_leaves_int32(depth, spread, spike, size, seed):
    """Rows parallel to the weights make Cauchy-Schwarz an equality. A spike brings in the peak's bound."""
    w = np.sign(normal((48, depth), float, seed)) * (
        1 + spread * np.abs(normal((48, depth), float, seed + 1))
    )
    w[np.arange(48), np.arange(48)] *= spike
    w = wide(half(w))
    x = half(w * size)
    got = wide(F.linear(x, packed(w), out_dtype=tl.float32))
    np.testing.assert_allclose(got.diagonal(), (wide(x) * w).sum(1), rtol=4e-4)


BANDS = np.maximum(0, 1 - np.abs(np.arange(DEPTH) - np.linspace(2, DEPTH - 3, COLUMNS)[:, None]) / 3)


@pytest.mark.parametrize(
    ("w", "reason"),
    [
        (W * (np.arange(DEPTH) % 2 == np.arange(COLUMNS)[:, None] % 2), "sparse"),
        (BANDS, "sparse"),
        (np.vstack([W, np.eye(3, DEPTH)]), "sparse"),
        (np.sign(W), "few values"),
        (np.rint(W * 40), "few values"),
        (np.abs(W), "one sign"),
        (times(np.sign(W) + W, np.s_[:80, 5], 2000), "uneven|sparse"),
        (W + 90 * (np.eye(COLUMNS, DEPTH) * (np.arange(DEPTH) < 4)), "uneven|sparse"),
        (times(W, (3, 4), np.inf), "not finite"),
        (times(W, (3, 4), np.nan), "not finite"),
        (W[:8], "small"),
        (W[:, :8], "small"),
        (W[:0], "small"),
    ],
)
def test_weights_that_select_or_count_keep_float32_products(w, reason):
    weight, x = tl.pack_linear_weight(half(w), products="int16"), half(X[:, : w.shape[1]])
    assert weight.products == "float32"
    assert any(each in weight.declined for each in reason.split("|"))
    np.testing.assert_array_equal(F.linear(x, weight), F.linear(x, tl.pack_linear_weight(half(w))))


def test_who_gets_int16():
    assert tl.pack_linear_weight(half(W)).products == "float32"
    assert "not half" in tl.pack_linear_weight(half(W).float(), products="int16").declined
    assert tl.pack_linear_weight(half(W).to(tl.int8), products="int16").products == "int8"
    automatic = tl.pack_linear_weight(half(W), products="auto")
    assert automatic.products == ("int16" if tl.has_fast_int16() else "float32")
    assert packed(W).nbytes < 1.2 * half(W).nbytes
    with pytest.raises(ValueError, match="products must be 'auto', 'int16' or 'float32', not 'int8'"):
        tl.pack_linear_weight(half(W), products="int8")


@pytest.mark.parametrize("rows", [3, ROWS])
def test_rows_with_an_infinity_or_a_nan_are_those_of_float32(rows):
    x, w = X[:rows].copy(), times(W, np.s_[::2, 400], 1e-5)  # far below a unit
    clean = F.linear(half(x), packed(w), activation="relu")
    x[0, 5], x[1, 400], x[-1, [7, 500]] = np.nan, np.inf, (np.inf, -np.inf)
    got, want = (F.linear(half(x), each, activation="relu") for each in (packed(w), half(w)))
    np.testing.assert_array_equal(got[[0, 1, -1]], want[[0, 1, -1]])
    assert tl.equal(got[2:-1], clean[2:-1])


@pytest.mark.parametrize("rows", [2, ROWS])
@pytest.mark.parametrize("size", [0, 1e-36, 1e-25, 1e-14, 1e17, 1e25, 1e37])
def test_float32_inputs_of_any_size(size, rows):
    x = tl.from_numpy((X[:rows] * size).astype(np.float32))
    exact = wide(x) @ wide(half(W)).T
    assert np.linalg.norm(wide(F.linear(x, packed(W))) - exact) <= 3e-4 * np.linalg.norm(exact)


@quick
@given(st.integers(1, 80), st.integers(64, 700), st.integers(48, 600), floats, st.booleans())
def test_any_shape_with_an_epilogue(rows, depth, columns, dtype, transposed):
    x, w = normal((rows, depth), dtype), normal((columns, depth), "float16", 1)
    bias, residual = normal(columns, dtype, 2), normal((rows, columns), dtype, 3)
    given_x = tl.from_numpy(x.T.copy().T if transposed else x)
    got = F.linear(
        given_x, packed(w), tl.from_numpy(bias), residual=tl.from_numpy(residual), activation="relu"
    )
    want = np.maximum(x.astype(float) @ w.astype(float).T + bias + residual, 0)
    np.testing.assert_allclose(wide(got), want, 2.0**-11, 1e-3 * depth**0.5)


def test_threads_change_no_bit():
    x, weight = half(normal((150, DEPTH), float)), packed(normal((700, DEPTH), float, 1))
    assert with_thread_counts(lambda: F.linear(x, weight)).isfinite().all()


@quick
@given(st.data(), st.integers(1, 3), st.sampled_from([5, 32, 44, 270]), st.sampled_from([1, 2]))
def test_convolutions(data, rank, channels, groups):
    def sizes(low, high):
        return data.draw(st.tuples(*[st.integers(low, high)] * rank))

    kernel = (13, 3, 3)[:rank] if channels == 5 else (*sizes(1, 2)[1:], data.draw(st.integers(2, 3)))
    stride, dilation, pads = sizes(1, 2), sizes(1, 2), list(zip(sizes(0, 2), sizes(0, 2), strict=True))
    spatial = np.multiply(kernel, dilation) + sizes(0, (40, 16, 3)[rank - 1])
    x = half(normal((2, groups * channels, *spatial), float))
    w = half(normal((groups * 64, channels, *kernel), float, 1))
    weight = tl.pack_conv_weight(w, groups, products="int16")
    assert weight.products == "int16"
    got = getattr(F, f"conv{rank}d")(x, weight, None, stride, pads, dilation, groups)
    assert_within_noise(got, lambda a, b: convolve(a, b, stride, pads, dilation, groups), wide(x), wide(w), 1)


def test_an_infinite_pixel_reaches_only_its_windows():
    x, w = half(normal((1, 32, 9, 30), float)), half(normal((32, 32, 3, 3), float, 1))
    x[0, 3, 4, 20] = np.inf
    got, want = (wide(F.conv2d(x, each, padding=1)) for each in (tl.pack_conv_weight(w, products="int16"), w))
    assert np.isinf(want).sum() == 9 * 32
    np.testing.assert_allclose(got, want, 1e-3, 0.02)


def test_transposed_convolution():
    x, w = half(normal((1, 48, 50), float)), half(normal((48, 32, 8), float, 1))
    weight = tl.pack_conv_transpose_weight(w, 4, products="int16")
    assert weight.products == "int16"
    geometry = np.array([[4], [2], [0], [1]])
    got = F.conv_transpose1d(x, weight, stride=4, padding=2)
    assert_within_noise(got, lambda a, b: convolve_transposed(a, b, *geometry, 1), wide(x), wide(w), 1)


@pytest.mark.parametrize("rows", [1, 8, 70])
@pytest.mark.parametrize("depth", [64, 601])
def test_4bit_weights(rows, depth):
    blocks = -(-depth // 32)
    levels = np.random.default_rng(0).integers(0, 16, (50, blocks, 32), np.uint8)
    scales = half(1 + np.abs(normal((50, blocks), float)))
    nibbles = tl.from_numpy(levels[..., ::2] | levels[..., 1::2] << 4)
    weight = tl.pack_4bit_weight(nibbles, scales, in_features=depth, products="int16")
    assert weight.products == "int16"
    w = ((levels - 8.0) * wide(scales)[..., None]).reshape(50, -1)[:, :depth]
    x = half(normal((rows, depth), float))
    assert_within_noise(F.linear(x, weight), lambda a, b: a @ b.T, wide(x), w)


Q, K, V = (normal((2, count, 64), float, seed) for seed, count in enumerate([50, 600, 600]))
OWN_UNITS = np.logspace(-2, 2, 64)
TOWARDS_ONE_KEY = K[:, :1] / np.linalg.norm(K[:, :1], axis=-1, keepdims=True) ** 2 * 8


@pytest.mark.parametrize(
    ("q", "k", "v"),
    [
        pytest.param(Q, K, V, id="ordinary"),
        pytest.param(Q, K + 40 * K[:, :1], V, id="keys with a common offset"),
        pytest.param(times(Q, np.s_[..., 3], 1e-3), K + 2000 * np.eye(64)[3], V, id="a damped offset"),
        pytest.param(Q / OWN_UNITS, K * OWN_UNITS, V * OWN_UNITS, id="features in their own units"),
        pytest.param(Q * 6, K, V, id="peaked"),
        *[
            pytest.param(
                Q / 30 + gap * TOWARDS_ONE_KEY, K, times(V + 3, np.s_[:, 0], sink), id=f"{gap}, {sink}"
            )
            for gap in (6, 11, 14)
            for sink in (1, 1e-3, 0)
        ],
        pytest.param(Q * 3, K, np.tile(np.eye(600, 64), (2, 1, 1)), id="values that select"),
    ],
)
@pytest.mark.parametrize("is_causal", [False, True])
def test_attention_errs_no_more_than_half_operands_do(q, k, v, is_causal):
    mask = causal_mask(50, 600, 550) if is_causal else 0
    operands = [half(each) for each in (q, k, v)]
    exact = attend(*map(wide, operands), mask)
    rounding = np.linalg.norm(wide(half(exact)) - attend(q, k, v, mask))
    settings = {"is_causal": is_causal, "causal_offset": 550, "out_dtype": tl.float32}
    got = F.scaled_dot_product_attention(*operands, **settings, products="int16")
    assert np.linalg.norm(wide(got) - exact) <= rounding
    assert not tl.equal(got, F.scaled_dot_product_attention(*operands, **settings))


@pytest.mark.parametrize("garbage", [30, 100, 500, 2000, 60000, np.inf])
@pytest.mark.parametrize("where", [np.s_[:, 500:], np.s_[:, 510, 3], np.s_[:, 400:, 3]], ids=str)
def test_masked_keys_do_not_cost_the_others_their_precision(garbage, where):
    q, k, v = (each.copy() for each in (Q, K, V))
    k[where] = garbage
    v[where] = min(garbage, 60000)
    kept = tl.arange(600) < 400
    got = F.scaled_dot_product_attention(
        half(q), half(k), half(v), kept, products="int16", out_dtype=tl.float32
    )
    exact = attend(*(wide(half(each)) for each in (Q, K[:, :400], V[:, :400])))
    assert (np.linalg.norm(wide(got) - exact, axis=-1) <= 2.0**-11 * np.linalg.norm(exact, axis=-1)).all()


class Standardized(nn.Linear):
    def forward(self, x):
        return F.linear(x, self.weight - self.weight.mean())


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.front = nn.Sequential(nn.Conv1d(32, 64, 3, padding=1), nn.ConvTranspose1d(64, 64, 4, 2, 1))
        self.memory, self.attention = nn.GRU(64, 64), nn.MultiheadAttention(64, 2)
        self.own, self.head, self.table = Standardized(64, 64), nn.Linear(64, 50), nn.Embedding(50, 64)
        self.table.weight = self.head.weight

    def forward(self, x):
        x = self.memory(self.front(x).permute(2, 0, 1) + self.table(tl.tensor(3)))[0]
        return self.head(self.own(self.attention(x, x, x, need_weights=False)[0]))


def test_packing_a_module():
    tl.manual_seed(0)
    network, x = Network().half().eval(), tl.randn(2, 32, 20).half()
    want = copy.deepcopy(network).float()(x.float())
    assert nn.pack_weights(network, products="int16") is network
    weights = *(each.weight for each in (*network.front, network.head)), network.memory.weight_ih_l0
    assert {each.products for each in (*weights, network.attention.q_proj_weight)} == {"int16"}
    assert network.memory.weight_hh_l0.products == "float32"
    assert isinstance(network.own.weight, tl.Tensor) and isinstance(network.table.weight, tl.Tensor)
    got = network(x)
    assert (got.float() - want).norm() < 1e-3 * want.norm()
    assert tl.equal(nn.pack_weights(network)(x), got)


def test_a_packed_module_refuses_what_would_lose_its_weights():
    network = nn.pack_weights(nn.Sequential(nn.Linear(4, 4)))
    for action in (network.state_dict, network.half, lambda: network.load_state_dict({})):
        with pytest.raises(RuntimeError, match="'0' is packed: do it before nn.pack_weights"):
            action()
    with pytest.raises(TypeError, match="pack it after loading"):
        pickle.dumps(network)
