import functools

import numpy as np
import pytest
from support.nn_cases import assert_rounded_once, normal, sigmoid

import tensorlib as tl
from tensorlib.nn import functional as F

HALVES = np.arange(65536, dtype=np.uint16).view(np.float16)
FINITE = HALVES[np.isfinite(HALVES)]
CORRECTLY_ROUNDED = {
    F.silu: lambda x: x * sigmoid(x),
    F.mish: lambda x: x * np.tanh(np.logaddexp(x, 0)),
    F.softplus: lambda x: np.logaddexp(x, 0),
    F.logsigmoid: lambda x: -np.logaddexp(-x, 0),
    F.hardsigmoid: lambda x: np.clip(x + 3, 0, 6) / 6,
    F.hardswish: lambda x: x * np.clip(x + 3, 0, 6) / 6,
    F.relu: lambda x: np.maximum(x, 0),
    F.relu6: lambda x: np.clip(x, 0, 6),
    F.hardtanh: lambda x: np.clip(x, -1, 1),
    F.hardshrink: lambda x: x * (abs(x) > 0.5),
    F.softshrink: lambda x: np.sign(x) * np.maximum(abs(x) - 0.5, 0),
    F.softsign: lambda x: x / (1 + abs(x)),
    F.elu: lambda x: np.where(x > 0, x, np.expm1(x)),
    F.selu: lambda x: 1.0507009873554805 * np.where(x > 0, x, 1.6732632423543772 * np.expm1(x)),
    F.tanhshrink: lambda x: x - np.tanh(x),
}
WITH_PARAMETERS = {
    functools.partial(F.leaky_relu, negative_slope=0.3): lambda x: np.where(x < 0, 0.3 * x, x),
    functools.partial(F.celu, alpha=0.7): lambda x: np.where(x > 0, x, 0.7 * np.expm1(x / 0.7)),
    functools.partial(F.softplus, beta=2, threshold=3): lambda x: np.where(
        x > 1.5, x, np.logaddexp(2 * x, 0) / 2
    ),
    functools.partial(F.threshold, threshold=0.25, value=7): lambda x: np.where(x <= 0.25, 7, x),
}


@pytest.mark.parametrize("function", CORRECTLY_ROUNDED)
def test_every_half_is_correctly_rounded(function):
    with np.errstate(over="ignore"):
        want = CORRECTLY_ROUNDED[function](FINITE.astype(float)).astype(np.float16)
    np.testing.assert_array_equal(function(tl.from_numpy(FINITE)).numpy(), want)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize(("function", "reference"), {**CORRECTLY_ROUNDED, **WITH_PARAMETERS}.items())
def test_values_and_nan(function, reference, dtype):
    values = (normal(301, dtype) * 3)[::2]
    assert_rounded_once(function(tl.from_numpy(values)), reference(values.astype(float)), dtype, noise=2e-7)
    assert function(tl.from_numpy(np.array(np.nan, dtype))).isnan().item()


@pytest.mark.parametrize("dtype", [tl.float16, tl.float32, tl.float64])
def test_limits_at_infinity(dtype):
    x = tl.tensor([-np.inf, np.inf], dtype=dtype)
    for function in (F.silu, F.mish, F.hardswish, F.softplus):
        assert function(x).tolist() == [0, np.inf]
    assert (F.elu(x).tolist(), F.softsign(x).tolist()) == ([-1, np.inf], [-1, 1])


@pytest.mark.parametrize("function", [F.relu, F.relu6, F.silu, F.elu, F.leaky_relu, F.hardswish])
def test_in_place(function):
    x = tl.from_numpy(normal(9, "float16"))
    want = function(x).tolist()
    assert function(x, inplace=True) is x
    assert x.tolist() == want


def test_prelu_and_glu():
    values, slopes = normal((2, 3, 4), "float16"), normal(3, "float16", 1)
    x, wide = tl.from_numpy(values), values.astype(float)
    want = np.where(wide < 0, wide * slopes[:, None], wide)
    assert_rounded_once(F.prelu(x, tl.from_numpy(slopes)), want, "float16")
    assert_rounded_once(F.glu(x), wide[..., :2] * sigmoid(wide[..., 2:]), "float16")
    with pytest.raises(RuntimeError, match="cannot be halved"):
        F.glu(x, 1)


def test_dropout_is_for_inference():
    x = tl.ones(3)
    assert F.dropout(x, 0.5, training=False) is F.dropout(x, 0.0) is x
    with pytest.raises(NotImplementedError, match="eval"):
        F.dropout(x)
