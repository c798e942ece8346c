import pickle

import numpy as np
import pytest
from support.pointwise_cases import assert_same, ulp_error

import tensorlib as tl


def test_intermediates_stay_in_float32():
    length = tl.Formula("s = a ** 2 + b * b; sqrt(s)", "a", "b")
    a, b = tl.tensor([[3000], [0]], dtype=tl.half), tl.tensor([4000, 0], dtype=tl.half)
    assert_same(length(a, b), [[5000, 3000], [4000, 0]], np.float16)
    assert_same(
        pickle.loads(pickle.dumps(length))(a, 4000.0, out_dtype=tl.float32), [[5000], [4000]], np.float32
    )


def test_gated_activation_rounds_once():
    gate, up = np.random.default_rng(0).normal(0, 3, (2, 1001)).astype(np.float16)
    result = tl.Formula("silu(gate) * up", "gate", "up")(tl.tensor(gate), tl.tensor(up))
    wide = gate.astype(np.float64)
    assert ulp_error(result, wide / (1 + np.exp(-wide)) * up) <= 0.501


def test_mixed_dtypes_and_out():
    x = tl.tensor([1.0, 2.0])
    assert tl.Formula("where(m, x, -inf)", "m", "x")(x > 1, x.half(), out=x) is x
    assert x.tolist() == [-np.inf, 2]


@pytest.mark.parametrize(
    "text", ["", "x +", "y", "f(x)", "exp(x, x)", "x.T", "x % 2", "'x'", "x" + " + x" * 5000], ids=range(9)
)
def test_bad_text_is_refused(text):
    with pytest.raises(ValueError, match="Formula"):
        tl.Formula(text, "x")


@pytest.mark.parametrize("operands", [(), ("1",), (tl.ones(1).double(),)])
def test_bad_operands_are_refused(operands):
    with pytest.raises(TypeError, match="Formula"):
        tl.Formula("x", "x")(*operands)
