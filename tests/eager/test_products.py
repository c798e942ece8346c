"""Matrix products, packed weights and einsum, against float64."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.strided_cases import (
    FLOATS,
    SEEDS,
    assert_rounded_once,
    assert_same,
    of,
    quick,
    strided,
    with_thread_counts,
)

import tensorlib as tl
from tensorlib.ops.matmul import linear

thorough = settings(quick, max_examples=80)
KERNEL_FLOATS = st.sampled_from([np.float16, np.float32])
SIZES = st.sampled_from([1, 2, 3, 4, 6, 7, 13, 16, 17, 33, 70, 0])
DEPTHS = SIZES | st.sampled_from([255, 257, 1031])
ACTIVATIONS = {
    None: lambda x: x,
    "relu": lambda x: np.maximum(x, 0),
    "tanh": np.tanh,
    ("leaky_relu", 0.25): lambda x: np.maximum(x, x / 4),
    ("clamp", -1, 6): lambda x: np.clip(x, -1, 6),
}


def own(dtype):
    return getattr(tl, np.dtype(dtype).name)


def check_product(result, a, b, dtype):
    a, b = a.astype(float), b.astype(float)
    assert_rounded_once(result, a @ b, dtype, np.abs(a) @ np.abs(b))


@thorough
@given(SEEDS, SIZES, SIZES, DEPTHS, st.tuples(*[KERNEL_FLOATS] * 3), st.data())
def test_matmul(seed, m, n, k, dtypes, data):
    a_shape = data.draw(st.sampled_from([(m, k), (k,), (3, m, k), (2, 1, m, k), (2, 3, m, k)]))
    b_shape = data.draw(st.sampled_from([(k, n), (k,), (3, k, n), (1, k, n), (2, 1, k, n)]))
    a, b = strided(seed, a_shape, dtypes[0]), strided(seed + 1, b_shape, dtypes[1])
    check_product(tl.matmul(tl.from_numpy(a), tl.from_numpy(b), out_dtype=own(dtypes[2])), a, b, dtypes[2])


@thorough
@given(SEEDS, SIZES, SIZES, DEPTHS, st.tuples(*[KERNEL_FLOATS] * 4), st.booleans(), st.data())
def test_linear_with_an_epilogue(seed, m, n, k, dtypes, packed, data):
    x, w = strided(seed, (2, m, k), dtypes[0], 1), strided(seed + 1, (n, k), dtypes[1], 1)
    shapes = {"scale": [(n,), ()], "bias": [(n,), (m, 1)], "residual": [(2, m, n), (m, n)]}
    extras = {
        name: strided(seed + len(name), data.draw(st.sampled_from(choices)), dtypes[2], 1)
        for name, choices in shapes.items()
        if data.draw(st.booleans())
    }
    activation = data.draw(st.sampled_from(list(ACTIVATIONS)))
    weight = tl.pack_linear_weight(tl.from_numpy(w)) if packed else tl.from_numpy(w)
    options = {name: tl.from_numpy(each) for name, each in extras.items()}
    result = linear(tl.from_numpy(x), weight, activation=activation, out_dtype=own(dtypes[3]), **options)
    x, w = x.astype(float), w.astype(float)
    exact = x @ w.T * extras.get("scale", 1) + extras.get("bias", 0) + extras.get("residual", 0)
    terms = np.abs(x) @ np.abs(w.T) * np.abs(extras.get("scale", 1)) + 4
    assert_rounded_once(result, ACTIVATIONS[activation](exact), dtypes[3], terms)


@thorough
@given(SEEDS, SIZES, SIZES, DEPTHS, st.sampled_from([8, 16, 24, 32, 128]), KERNEL_FLOATS, st.booleans())
def test_4bit_weights(seed, m, n, k, block, dtype, has_zeros):
    rng, blocks = np.random.default_rng(seed), -(-k // block)
    levels, zeros = rng.integers(0, 16, (n, blocks, block)), rng.integers(0, 16, (n, blocks))
    scales, x = strided(seed, (n, blocks), dtype, 0.1), strided(seed + 1, (m, k), dtype)
    nibbles = of(levels[..., ::2] + 16 * levels[..., 1::2], np.uint8)
    weight = tl.pack_4bit_weight(
        nibbles, tl.from_numpy(scales), of(zeros) if has_zeros else None, in_features=k
    )
    w = (levels - (zeros[..., None] if has_zeros else 8)) * scales[..., None].astype(float)
    check_product(linear(tl.from_numpy(x), weight), x, w.reshape(n, blocks * block)[:, :k].T, dtype)


@pytest.mark.parametrize("rows", [1, 3, 37])
@pytest.mark.parametrize("form", ["rows", "columns", "packed"])
def test_long_products_round_once(rows, form):
    rng = np.random.default_rng(13)  # small integers: every partial sum is exact in float32, few in half
    a, b = rng.integers(0, 6, (rows, 4099)), rng.integers(0, 6, (4099, 53))
    weight = of(b, np.float16).T if form == "columns" else of(b.T.copy(), np.float16)
    weight = tl.pack_linear_weight(weight) if form == "packed" else weight
    assert_same(linear(of(a, np.float16), weight), (a @ b).astype(np.float16))


@pytest.mark.parametrize("rows", [1, 4, 50])
def test_thread_count_does_not_change_a_product(rows):
    a, b = strided(1, (rows, 1024), np.float32), strided(2, (301, 1024), np.float16).copy()
    x, w = tl.from_numpy(a), tl.from_numpy(b)
    for weight in w, w.T.contiguous().T, tl.pack_linear_weight(w):
        check_product(with_thread_counts(lambda weight=weight: linear(x, weight)), a, b.T, np.float32)
    nibbles = tl.pack_4bit_weight(w[:, :256].view(tl.uint8).view(301, 32, 16), w[:, :32])
    with_thread_counts(lambda: linear(x, nibbles))


@quick
@given(SEEDS, SIZES, SIZES, SIZES, FLOATS, st.sampled_from([(1, 1), (0, 2), (0.5, -3)]))
def test_scaled_sums_of_products(seed, m, n, k, dtype, factors):
    a, b, c = (strided(seed + i, shape, dtype) for i, shape in enumerate([(2, m, k), (2, k, n), (m, 1)]))
    x, y, z = map(tl.from_numpy, (a, b, c))
    a, b, c = (each.astype(float) for each in (a, b, c))
    (beta, alpha), terms = factors, 3 * np.abs(a) @ np.abs(b) + np.abs(c)
    exact = beta * c + alpha * (a @ b)
    assert_rounded_once(z.baddbmm(x, y, beta=beta, alpha=alpha), exact, dtype, terms)
    assert_rounded_once(z.addmm(x[1], y[1], beta=beta, alpha=alpha), exact[1], dtype, terms[1])
    assert_rounded_once(z.addbmm(x, y), c + (a @ b).sum(0), dtype, terms.sum(0))
    assert_rounded_once(tl.tensordot(x, y, ([0, 2], [0, 1])), (a @ b).sum(0), dtype, terms.sum(0))
    distances = np.linalg.norm(a[:, :, None] - b.mT[:, None], axis=-1)
    assert_rounded_once(tl.cdist(x, y.mT), distances, dtype)


@pytest.mark.parametrize(
    "equation",
    [
        "ij,jk",
        "bhqd,bhkd->bhqk",
        "ii",
        "iij->ji",
        "i,j->ji",
        "ij,ij->i",
        "ij,jk,kl->li",
        "ijk,jl->",
        "i,i,i->",
        ",i",
    ],
)
@settings(quick, max_examples=8)
@given(SEEDS, FLOATS | st.just(np.int64))
def test_einsum(equation, seed, dtype):
    sizes = dict(zip("bhqdijkl", np.random.default_rng(seed).integers(0, 6, 8), strict=True))
    inputs = equation.partition("->")[0].split(",")
    operands = [strided(seed + i, [sizes[x] for x in labels], dtype) for i, labels in enumerate(inputs)]
    wide = [each.astype(float) for each in operands]
    result = tl.einsum(equation, *map(tl.from_numpy, operands))
    assert_rounded_once(result, np.einsum(equation, *wide), dtype, np.einsum(equation, *map(np.abs, wide)))


def test_einsum_broadcasts_and_keeps_intermediates_wide():
    big, small = of(np.full((2, 1, 2, 2), 512), np.float16), of(np.full((3, 2, 2), 2.0**-12), np.float16)
    result = tl.einsum("...ij,...jk,...kl->...il", big, big, small)
    assert_same(result, np.full((2, 3, 2, 2), 256, np.float16))


def test_zero_beta_ignores_nan():
    one = of([[1]], np.float16)
    assert_same(of([[np.nan]], np.float16).addmm(one, one, beta=0), one.numpy())


@pytest.mark.parametrize(
    "call",
    [
        lambda x: x @ x,
        lambda x: x.mm(x[0]),
        lambda x: x[None].bmm(x.T.expand(2, 3, 2)),
        lambda x: x @ x.T.long(),
        lambda x: x.addmm(x, x.T),
        lambda x: linear(x, tl.pack_linear_weight(x.T)),
        lambda x: linear(x, x, x[0]),
        lambda x: tl.pack_4bit_weight(x, x),
        lambda x: tl.einsum("ij,jk", x, x),
        lambda x: tl.einsum("ii", x),
        lambda x: tl.einsum("ij->k", x),
        lambda x: tl.einsum("i", x),
    ],
)
def test_bad_operands(call):
    with pytest.raises(RuntimeError):
        call(of(np.zeros((2, 3)), np.float16))


def test_integer_products_truncate_their_factors():
    three = of([[3]])
    assert_same(three.addmm(three, three, beta=0.5, alpha=2.5), [[18]])
