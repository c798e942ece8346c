"""Reductions, statistics, softmax, scans and sorting, against float64."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.strided_cases import (
    FLOATS,
    arrays,
    assert_rounded_once,
    assert_same,
    of,
    one_dim,
    quick,
    some_dims,
    strided,
    with_thread_counts,
)

import tensorlib as tl


@quick
@given(arrays(min_rank=1), st.booleans(), st.data())
def test_sums(a, keep, data):
    x, dims, dim, wide = tl.from_numpy(a), data.draw(some_dims(a)), data.draw(one_dim(a)), a.astype(float)
    dtype, terms = a.dtype if a.dtype.kind == "f" else np.int64, np.abs(wide).sum(dims, keepdims=keep)
    assert_rounded_once(x.sum(dims, keep), wide.sum(dims, keepdims=keep), dtype, terms)
    assert_rounded_once(x.sum(dims, keep, dtype=tl.float32), wide.sum(dims, keepdims=keep), np.float32, terms)
    assert_rounded_once(x.prod(dim), wide.prod(dim), dtype)
    assert_rounded_once(x.cumsum(dim), wide.cumsum(dim), dtype)
    assert_rounded_once(x.cumprod(dim), wide.cumprod(dim), dtype)
    assert_same(x.all(dims, keep), a.all(dims, keepdims=keep))
    assert_same(x.any(dims, keep), a.any(dims, keepdims=keep))
    assert_same(x.count_nonzero(dims), np.int64(np.count_nonzero(a, dims)))


@quick
@given(arrays(FLOATS, min_rank=1, min_size=1), st.booleans(), st.data())
def test_statistics(a, keep, data):
    x, dims, wide = tl.from_numpy(a), data.draw(some_dims(a)), a.astype(float)
    over = {"axis": dims, "keepdims": keep}
    for result, exact in [
        (x.mean(dims, keep), wide.mean(**over)),
        (x.var(dims, False, keep), wide.var(**over)),
        (x.std(dims, keepdim=keep, correction=0), wide.std(**over)),
        (x.logsumexp(dims, keep), np.log(np.exp(wide).sum(**over))),
        *[(x.norm(p, dims, keep), np.linalg.vector_norm(wide, ord=p, **over)) for p in (0, 1, 2, 3, np.inf)],
    ]:
        assert_rounded_once(result, exact, a.dtype, np.abs(wide).max())


@quick
@given(arrays(FLOATS, min_rank=1), st.data())
def test_softmax(a, data):
    x, dim, powers = tl.from_numpy(a), data.draw(one_dim(a)), np.exp(a.astype(float))
    exact = powers / powers.sum(dim, keepdims=True)
    assert_rounded_once(x.softmax(dim), exact, a.dtype)
    assert_rounded_once(x.softmax(dim, tl.float16), exact, np.float16)
    assert_rounded_once(x.log_softmax(dim), np.log(exact), a.dtype)


@quick
@given(arrays(min_rank=1, min_size=1), st.booleans(), st.data())
def test_order(a, descending, data):
    a[...] = a.round()  # ties, and zeros of both signs
    x, dim = tl.from_numpy(a), data.draw(one_dim(a))
    order = np.argsort(-a if descending else a, dim, stable=True)
    k = data.draw(st.integers(0, a.shape[dim]))
    assert_same(x.sort(dim, descending).indices, order)
    assert_same(x.sort(dim, descending).values, np.take_along_axis(a, order, dim))
    assert_same(x.topk(k, dim, descending).indices, order.take(range(k), dim))
    assert_same(x.kthvalue(1, dim).values, a.min(dim))
    assert_same(x.median(dim).values, np.sort(a, dim).take((a.shape[dim] - 1) // 2, dim))
    assert_same(x.max(dim).values, a.max(dim))
    assert_same(x.min(dim).indices, a.argmin(dim))
    assert_same(x.argmax(), a.argmax())
    assert_same(x.aminmax().min, a.min())
    assert_same(x.cummax(dim).values, np.maximum.accumulate(a, dim))
    values, inverse, counts = x.unique(return_inverse=True, return_counts=True)
    assert_same(values, np.unique(a))
    assert_same(values[inverse], a)
    assert_same(inverse.flatten().bincount(), counts.numpy())
    assert_same(tl.searchsorted(values, x), inverse.numpy())


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_nan_is_the_largest_value(dtype):
    x = of([1, np.nan, np.inf, -np.nan, -np.inf], dtype)
    assert_same(x.argsort(), [4, 0, 2, 1, 3])
    assert_same(x.topk(3).indices, [1, 3, 2])
    for values, indices in x.max(0), x.min(0), x.median(0):
        assert np.isnan(values.numpy()) and indices.numpy() == 1


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize("length", [1, 8, 33])
def test_aminmax_sees_nan_at_every_position(dtype, length):
    for at in range(length):
        for nan in (np.nan, -np.nan):
            for extreme in tl.aminmax(of(np.where(np.arange(length) == at, nan, 1), dtype)):
                assert_same(extreme, dtype(np.nan))


def test_intermediates_may_leave_the_range_of_half():
    half = np.float16
    assert_same(of([2, 5] * 45_001, half).mean(), half(3.5))
    assert_same(of([30_000] * 70 + [7] + [-30_000] * 70, half).sum(), half(7))
    assert_same(of([2048, 3072, 6144], half).norm(), half(7168))
    assert_same(of([-30_000, 30_000], half).std(correction=0), half(30_000))
    assert_same(of([60_000, 60_000], half).norm(20), half(60_000 * 2 ** (1 / 20)))
    assert_same(of([[60_000, 0], [-np.inf] * 2], half).logsumexp(1), half([60_000, -np.inf]))
    assert_same(of([0] * 100_000, half).log_softmax(0)[0], half(-np.log(100_000)))
    assert_same(of([70_000, -69_999], np.float32).sum(dtype=tl.float16), half(1))


def test_scalars_and_empty_tensors():
    one, none = of(3, np.float16), of(np.zeros((0, 2)), np.float16)
    for result in one.sum(0), one.amax(-1), one.max(0).values, one.sort().values, one.cumsum(0), one.norm():
        assert_same(result, np.float16(3))
    assert_same(one.softmax(0), np.float16(1))
    assert_same(none.mean(0), np.float16([np.nan] * 2))
    assert_same(none.logsumexp(0), np.float16([-np.inf] * 2))
    assert none.amax(1).shape == none.argmax(1).shape == none.var(1).shape == (0,)


def test_thread_count_does_not_change_a_sum():
    a = strided(3, (300_007,), np.float32)
    assert_rounded_once(
        with_thread_counts(tl.from_numpy(a).sum), a.sum(dtype=float), np.float32, np.abs(a).sum()
    )


def test_out_takes_both_results():
    values, indices = of([0], np.float16), of([0])
    assert tl.max(of([[1, 5]], np.float16), 1, out=(values, indices)).values is values
    assert (values.numpy(), indices.numpy()) == (5, 1)


@pytest.mark.parametrize(
    "error, call",
    [
        (IndexError, lambda x: x.sum(2)),
        (IndexError, lambda x: x[:0].amax(0)),
        (IndexError, lambda x: x[:0].argmax()),
        (RuntimeError, lambda x: x[:0].max()),
        (RuntimeError, lambda x: x[:0].aminmax()),
        (RuntimeError, lambda x: x.sum((0, -2))),
        (RuntimeError, lambda x: x.long().mean()),
        (RuntimeError, lambda x: x.long().var()),
        (RuntimeError, lambda x: x.long().softmax(0)),
        (RuntimeError, lambda x: x.topk(4)),
        (RuntimeError, lambda x: x.kthvalue(0)),
    ],
)
def test_bad_arguments(error, call):
    with pytest.raises(error):
        call(of(np.zeros((2, 3)), np.float16))


def test_numpy_spelling_of_arguments():
    x = of([[1, 2], [3, 4]])
    assert_same(x.sum(axis=1, keepdims=True), [[3], [7]])
    assert_same(tl.cat([x, x], axis=1).reshape(shape=(1, 8)), [[1, 2, 1, 2, 3, 4, 3, 4]])
    with pytest.raises(TypeError):
        x.sum(axis=0, dim=1)


@pytest.mark.parametrize("length", [511, 512, 513, 2051])
@pytest.mark.parametrize("width", [3, 261])
def test_long_columns(length, width):
    a = np.random.default_rng(length).integers(-9, 10, (2, length, width))
    x = tl.tensor(a, dtype=tl.float16)
    np.testing.assert_array_equal(x.sum(1, dtype=tl.float32).numpy(), a.sum(1))
    x[1, -1, -1], a[1, -1, -1] = 99, 99
    np.testing.assert_array_equal(x.amax(1).numpy(), a.max(1))
