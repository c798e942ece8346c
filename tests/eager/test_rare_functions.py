"""Functions that model files call now and then."""

import math

import numpy as np
import pytest

import tensorlib as tl

X = tl.tensor([[3.0, 1, 1, 3], [0, 2, 5, 2]])
A = tl.tensor([[4.0, 1], [2, 3]])


@pytest.mark.parametrize(
    ("call", "want"),
    [
        (lambda: X.histc(5), [1, 2, 2, 2, 1]),
        (lambda: X.histc(2, 1, 3), [2, 4]),
        (lambda: tl.isin(X[1], tl.tensor([2, 0])), [1, 1, 0, 1]),
        (lambda: tl.stack([each.float() for each in X.mode()]), [[1, 2], [2, 3]]),
        (lambda: X.quantile(tl.tensor([0.5, 1]), 1), [[2, 2], [3, 5]]),
        (lambda: tl.triu_indices(2, 3, 1), [[0, 0, 1], [1, 2, 2]]),
        (lambda: tl.tril_indices(2, 3), [[0, 1, 1], [0, 0, 1]]),
        (lambda: tl.stack(tl.unravel_index(tl.tensor([1, 5]), (2, 3))), [[0, 1], [1, 2]]),
        (lambda: tl.zeros(4, 2).fill_diagonal_(1, wrap=True), [[1, 0], [0, 1], [0, 0], [1, 0]]),
        (lambda: tl.block_diag(tl.tensor([1, 2]), tl.tensor(0.5)), [[1, 2, 0], [0, 0, 0.5]]),
        (lambda: tl.tensor([0, 0.5, -3, tl.inf]).sinc(), [1, 2 / math.pi, 0, 0]),
        (lambda: tl.tensor([4, 0, -1]).lgamma(), [math.log(6), math.inf, math.inf]),
        (lambda: tl.tensor([0.0, 1]).i0(), [1, 1.2660659]),
        (lambda: tl.linalg.solve(A, tl.tensor([6.0, 8])), [1, 2]),
        (lambda: tl.linalg.solve_triangular(A, A.tril(), upper=False), [[1, 0], [0, 1]]),
        (lambda: tl.linalg.solve_triangular(A, tl.eye(2), upper=True, unitriangular=True), [[1, -1], [0, 1]]),
        (lambda: tl.linalg.cholesky(A.tril() @ A.tril().T), [[4, 0], [2, 3]]),
        (lambda: tl.linalg.pinv(tl.ones(1, 2)), [[0.5], [0.5]]),
    ],
)
def test_values(call, want):
    np.testing.assert_allclose(call().double(), want, rtol=1e-6, atol=1e-7)


def test_erfinv_of_every_half_is_correctly_rounded():
    x = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    got, inside = tl.tensor(x).erfinv().numpy(), np.abs(x) < 1
    erf = np.vectorize(math.erf)
    below, above = (erf((got[inside].astype(float) + np.nextafter(got[inside], end)) / 2) for end in (-9, 9))
    assert ((below <= x[inside]) & (x[inside] <= above)).all()
    assert got[np.abs(x) == 1].tolist() == [math.inf, -math.inf] and np.isnan(got[~(np.abs(x) <= 1)]).all()


@pytest.mark.parametrize(("dtype", "tolerance"), [(tl.float32, 1e-6), (tl.float64, 1e-14)])
def test_erfinv_keeps_its_digits_at_both_ends(dtype, tolerance):
    small, rest = tl.logspace(-30, -0.1, 50, dtype=dtype), 2.0 ** -tl.arange(1, 25).double()
    assert tl.allclose(small.erfinv().double().erf(), small.double(), tolerance, 0)
    assert tl.allclose((1 - rest).to(dtype).erfinv().double().erfc(), rest, 30 * tolerance, 0)
