import math

import numpy as np
import pytest
from support.pointwise_cases import ALL_HALVES, assert_same, rounded, ulp_error

import tensorlib as tl

erf, erfc = np.vectorize(math.erf), np.vectorize(math.erfc)

# name: (float64 definition, bound in float32 ulp)
FUNCTIONS = {
    "abs": (np.abs, 0),
    "acos": (np.arccos, 1),
    "acosh": (np.arccosh, 1),
    "asin": (np.arcsin, 1),
    "asinh": (np.arcsinh, 1),
    "atan": (np.arctan, 1),
    "atanh": (np.arctanh, 1),
    "ceil": (np.ceil, 0),
    "cos": (np.cos, 4),
    "cosh": (np.cosh, 1),
    "deg2rad": (lambda x: x * math.pi / 180, 1),
    "erf": (erf, 2),
    "erfc": (erfc, 1),
    "exp": (np.exp, 2),
    "exp2": (np.exp2, 1),
    "expm1": (np.expm1, 1),
    "floor": (np.floor, 0),
    "frac": (lambda x: np.fmod(x, 1), 0),
    "gelu": (lambda x: np.where(x == -np.inf, 0, x * erfc(-x / math.sqrt(2)) / 2), 16),
    "log": (np.log, 2),
    "log10": (np.log10, 1),
    "log1p": (np.log1p, 1),
    "log2": (np.log2, 1),
    "logit": (lambda x: np.log(x / (1 - x)), 1),
    "neg": (np.negative, 0),
    "rad2deg": (lambda x: x * 180 / math.pi, 1),
    "reciprocal": (np.reciprocal, 0.5),
    "relu": (lambda x: np.maximum(x, 0), 0),
    "round": (np.rint, 0),
    "rsqrt": (lambda x: 1 / np.sqrt(x), 2),
    "sigmoid": (lambda x: 1 / (1 + np.exp(-x)), 4),
    "sign": (lambda x: np.nan_to_num(np.sign(x)), 0),
    "sin": (np.sin, 4),
    "sinh": (np.sinh, 1),
    "sqrt": (np.sqrt, 0.5),
    "square": (np.square, 0.5),
    "tan": (np.tan, 1),
    "tanh": (np.tanh, 4),
    "trunc": (np.trunc, 0),
}
_rng = np.random.default_rng(0)
SAMPLE = np.concatenate(
    [_rng.uniform(-10, 10, 5000), _rng.choice([-1, 1], 5000) * 2 ** _rng.uniform(-30, 3, 5000)]
)


def exact(name, x):
    with np.errstate(all="ignore"):
        return FUNCTIONS[name][0](x.astype(np.float64))


@pytest.mark.parametrize("name", FUNCTIONS)
def test_every_half_is_correctly_rounded(name):
    function, expected = getattr(tl, name), exact(name, ALL_HALVES)
    assert_same(function(tl.from_numpy(ALL_HALVES)), expected, np.float16)
    assert_same(function(tl.from_numpy(ALL_HALVES[1::3])), expected[1::3], np.float16)
    target = tl.tensor(ALL_HALVES)
    assert function(target, out=target) is target
    assert_same(target, expected, np.float16)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_float32_is_within_its_bound(name):
    x = np.append(SAMPLE, [0, np.inf, -np.inf, np.nan]).astype(np.float32)
    assert ulp_error(getattr(tl, name)(tl.from_numpy(x)), exact(name, x)) <= FUNCTIONS[name][1]


@pytest.mark.parametrize("name", FUNCTIONS)
def test_float64_keeps_its_precision(name):
    x = np.append(SAMPLE[::20], [np.inf, -np.inf, np.nan])
    np.testing.assert_allclose(getattr(tl, name)(tl.from_numpy(x)).numpy(), exact(name, x), rtol=1e-14)


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize("shape", [(), (0,), (2, 0, 3)])
def test_empty_and_zero_dimensional(name, shape):
    for dtype in (tl.float16, tl.bfloat16, tl.float64):
        result = getattr(tl, name)(tl.ones(shape, dtype=dtype))
        assert (result.shape, result.dtype) == (shape, dtype)


def test_tanh_gelu():
    x = rounded(ALL_HALVES[np.isfinite(ALL_HALVES)], np.float64)
    with np.errstate(over="ignore"):
        expected = x / (1 + np.exp(-2 * math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))
    assert_same(tl.gelu(tl.tensor(x).half(), approximate="tanh"), expected, np.float16)
    np.testing.assert_allclose(tl.gelu(tl.tensor(x), "tanh").numpy(), expected, rtol=1e-12, atol=1e-290)
    with pytest.raises(RuntimeError, match="approximate"):
        tl.gelu(tl.ones(1), "fast")


def test_integers_stay_exact_or_become_float32():
    x = tl.tensor([-(2**60) - 1, 0, 4])
    for name in ("floor", "ceil", "round", "trunc", "nan_to_num"):
        assert getattr(x, name)().tolist() == x.tolist()
    assert (x.abs().tolist(), x.sign().tolist()) == ([2**60 + 1, 0, 4], [-1, 0, 1])
    assert_same(x.sqrt(), [np.nan, 0, 2], np.float32)
    with pytest.raises(RuntimeError, match="cannot be stored"):
        x.sqrt_()
    with pytest.raises(RuntimeError, match="neg.*bool"):
        -tl.tensor([True])
    with pytest.raises(TypeError, match="exp"):
        tl.exp(1.0)


def test_round_to_decimals():
    assert_same(tl.tensor([1.26, 60000]).half().round(decimals=1), [1.3, 60000], np.float16)
    assert tl.tensor([1250.0, 1350.0]).round_(decimals=-2).tolist() == [1200, 1400]


def test_nan_to_num():
    x = tl.tensor([np.nan, np.inf, -np.inf, 2], dtype=tl.half)
    assert x.nan_to_num().tolist() == [0, 65504, -65504, 2]
    assert x.nan_to_num_(1, 2, 3).tolist() == [1, 2, 3, 2]


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_outputs_that_are_streamed_past_the_caches(dtype):
    piece = np.linspace(-4, 4, 1001).astype(dtype)
    x = tl.from_numpy(np.tile(piece, 8400))
    for operation in (tl.gelu, lambda t: t + t):
        want = operation(tl.from_numpy(piece)).numpy()
        assert (operation(x).numpy().reshape(8400, -1) == want).all()
