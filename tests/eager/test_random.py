import numpy as np
import pytest

import tensorlib as tl

COUNT = 100_000
FLOATS = [tl.float16, tl.bfloat16, tl.float32, tl.float64]


@pytest.fixture(autouse=True)
def fixed_seed():
    tl.manual_seed(0)


def test_a_seed_repeats_and_generators_are_independent():
    first = tl.randn(9)
    own = tl.Generator().manual_seed(0)
    tl.manual_seed(0)
    assert tl.randn(9, generator=own).equal(first) and tl.randn(9).equal(first)
    assert not tl.randn(9).equal(first)


@pytest.mark.parametrize("dtype", FLOATS)
def test_uniform_never_reaches_its_upper_bound(dtype):
    for x, low, high in [
        (tl.rand(COUNT, dtype=dtype), 0, 1),
        (tl.empty(COUNT, dtype=dtype).uniform_(2, 4), 2, 4),
    ]:
        values = x.double().numpy()
        assert x.dtype is dtype and low <= values.min() and values.max() < high
        assert values.mean() == pytest.approx((low + high) / 2, abs=0.02)


@pytest.mark.parametrize("dtype", FLOATS)
def test_normal_moments(dtype):
    like = tl.zeros(COUNT, dtype=dtype)
    for x in (
        tl.randn_like(like) * 2 + 3,
        tl.normal(like + 3, 2),
        tl.normal(3, 2, (COUNT,), dtype=dtype),
        like.normal_(3, 2),
    ):
        values = x.double().numpy()
        assert x.dtype is dtype and (values.mean(), values.std()) == pytest.approx((3, 2), abs=0.03)


def test_integers_cover_their_range():
    assert set(tl.randint(-2, 2, (200,)).tolist()) == {-2, -1, 0, 1}
    assert set(tl.randint(3, (200,)).tolist()) == set(tl.randint(high=3, size=(200,)).tolist()) == {0, 1, 2}
    assert set(tl.randint_like(tl.empty(200).half(), 2).tolist()) == {0, 1}
    order = tl.randperm(50).tolist()
    assert order != sorted(order) == list(range(50))


def test_bernoulli_and_exponential_means():
    chances = tl.tensor([0, 0.25, 1]).expand(COUNT, 3)
    assert tl.bernoulli(chances).numpy().mean(0) == pytest.approx([0, 0.25, 1], abs=0.01)
    assert tl.empty(COUNT).exponential_(4).numpy().mean() == pytest.approx(0.25, abs=0.01)


def test_multinomial_follows_its_weights():
    weights = tl.tensor([0, 10_000, 0, 60_000, 30_000], dtype=tl.half)
    repeated = weights.multinomial(5000, replacement=True).numpy()
    distinct = weights.expand(5000, 5).multinomial(3).numpy()
    assert (np.sort(distinct) == [1, 3, 4]).all()
    for drawn in (repeated, distinct[:, 0]):
        assert np.bincount(drawn) / 5000 == pytest.approx([0, 0.1, 0, 0.6, 0.3], abs=0.03)


def test_empty_and_zero_dimensional():
    for shape in [(), (0, 2)]:
        for x in (tl.rand(shape), tl.randn(shape), tl.randint(2, shape), tl.ones(shape).bernoulli()):
            assert x.shape == shape


@pytest.mark.parametrize(
    "message, call",
    [
        ("floating-point", lambda: tl.randn(1, dtype=tl.long)),
        ("empty", lambda: tl.randint(2, 2, (1,))),
        ("does not fit", lambda: tl.randint(300, (1,), dtype=tl.uint8)),
        ("cannot hold", lambda: tl.randperm(3000, dtype=tl.half)),
        ("negative", lambda: tl.normal(0, -1, (1,))),
        ("probability", lambda: tl.tensor([1.5]).bernoulli()),
        ("NaN", lambda: tl.tensor([np.nan, 1]).multinomial(1)),
        ("positive weights", lambda: tl.tensor([0.0, 1]).multinomial(2)),
    ],
)
def test_errors_name_their_cause(message, call):
    with pytest.raises(RuntimeError, match=message):
        call()
