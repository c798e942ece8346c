"""Subscripts, gathers and scatters, against NumPy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import basic_indices
from support.strided_cases import SEEDS, arrays, assert_rounded_once, assert_same, of, one_dim, quick, strided

import tensorlib as tl


def check_subscript(a, key):
    x = tl.from_numpy(a)
    own = tuple(of(each) if isinstance(each, np.ndarray) else each for each in key)
    assert_same(x[own], a[key])
    expected, values = a.copy(), strided(1, np.shape(a[key]), a.dtype)
    expected[key] = values
    x[own] = tl.from_numpy(values)
    assert_same(x, expected)
    expected[key] = x[own] = 7
    assert_same(x, expected)


@quick
@given(arrays(), st.data())
def test_basic_subscripts(a, data):
    key = data.draw(basic_indices(a.shape, allow_newaxis=True))
    key = key if isinstance(key, tuple) else (key,)
    forward = [slice(k.start, k.stop, k.step and abs(k.step)) if isinstance(k, slice) else k for k in key]
    check_subscript(a, tuple(forward))


@quick
@given(arrays(min_rank=3, min_size=1), SEEDS)
def test_advanced_subscripts(a, seed):
    rng = np.random.default_rng(seed)
    i, j, k = (rng.permutation(size) - size * (seed % 2) for size in a.shape[:3])
    everything = slice(None)
    for key in [
        (i,),
        (everything, j.tolist(), None),
        (i[:, None], j),
        (i[:, None], everything, k),
        (a > 0,),
        (..., rng.random(a.shape[-2:]) > 0.5),
        (True, slice(1, None)),
        (everything, []),
    ]:
        check_subscript(a, key)


def test_integers_apply_before_index_tensors():
    a = np.arange(24).reshape(2, 3, 4)
    assert_same(of(a)[1, :, [0, 2]], a[1][:, [0, 2]])


def test_a_tensor_as_a_slice_bound_is_read_each_time():
    x, stop = of(range(5)), of(2)
    assert x[:stop].shape == (2,)
    stop[()] = 4
    assert x[:stop].shape == (4,)


@quick
@given(arrays(min_rank=1, min_size=1), SEEDS, st.data())
def test_gather_and_scatter(a, seed, data):
    x, dim = tl.from_numpy(a), data.draw(one_dim(a))
    order = np.random.default_rng(seed).random(a.shape).argsort(dim)
    shuffled, positions = np.take_along_axis(a, order, dim), np.arange(a.shape[dim])[::-2]
    assert_same(x.gather(dim, of(order)), shuffled)
    assert_same(x.take_along_dim(of(order), dim), shuffled)
    assert_same(of(np.zeros_like(a)).scatter(dim, of(order), of(shuffled)), a)
    assert_rounded_once(x.scatter_add(dim, of(order), of(shuffled)), a * 2.0, a.dtype)
    assert_same(x.index_select(dim, of(positions)), a.take(positions, dim))
    assert_same(x.take(of([-1, 0])), a.take([-1, 0]))
    assert_same(x.masked_select(of(a > 0)), a[a > 0])
    assert_same(x.nonzero(), np.argwhere(a))
    cleared = x.index_fill(dim, of(positions), 0)
    assert not cleared.numpy().take(positions, dim).any()
    assert_same(cleared.index_copy(dim, of(positions), of(a.take(positions, dim))), a)
    assert_same(of(np.minimum(a, 0)).masked_scatter(of(a > 0), of(a[a > 0])), a)


def test_repeated_additions_round_once():
    x, index, ones = of([0, 1], np.float16), of([0] * 5000), of([1] * 5000, np.float16)
    for total in (
        x.scatter_add(0, index, ones),
        x.index_add(0, index, ones),
        x.index_put((index,), ones, True),
    ):
        assert_same(total, np.float16([5000, 1]))


@pytest.mark.parametrize(
    "reduce, with_self, without",
    [("sum", 15, 6), ("prod", 72, 8), ("mean", 5, 3), ("amax", 9, 4), ("amin", 2, 2)],
)
def test_scatter_reduce(reduce, with_self, without):
    x, index, source = of([9, 7], np.float16), of([0, 0]), of([2, 4], np.float16)
    assert_same(x.scatter_reduce(0, index, source, reduce), np.float16([with_self, 7]))
    assert_same(x.scatter_reduce(0, index, source, reduce, include_self=False), np.float16([without, 7]))


def test_overlapping_assignment():
    x = of(range(5))
    x[1:] = x[:-1]
    assert_same(x, [0, 0, 1, 2, 3])
    x = of([1, 2, 0])
    x[x] = x
    assert_same(x, [0, 1, 2])


@pytest.mark.parametrize("key", [0, [0], slice(None), np.array([True, False])])
def test_read_only_memory_is_not_written(key):
    x = tl.from_numpy(np.frombuffer(bytes(4), np.float16))
    with pytest.raises(RuntimeError, match="read-only"):
        x[key] = 1


@pytest.mark.parametrize(
    "error, call",
    [
        (IndexError, lambda x: x[2]),
        (IndexError, lambda x: x[0, 0, 0]),
        (IndexError, lambda x: x[1.0]),
        (IndexError, lambda x: x[[-3]]),
        (IndexError, lambda x: x[[0], [3]]),
        (IndexError, lambda x: x[of([True] * 3)]),
        (IndexError, lambda x: x.__setitem__([0, 2], 1)),
        (IndexError, lambda x: x.index_select(0, of([-1]))),
        (IndexError, lambda x: x.index_fill_(0, of([0, 2]), 1)),
        (ValueError, lambda x: x[::-1]),
        (RuntimeError, lambda x: x.gather(0, of([[2]]))),
        (RuntimeError, lambda x: x.scatter_(1, of([[0, -1]]), 1)),
        (RuntimeError, lambda x: x.__setitem__([0], of([1, 1], np.int8))),
        (RuntimeError, lambda x: x.__setitem__(0, 300)),
        (RuntimeError, lambda x: x.masked_select(x)),
    ],
)
def test_bad_indices_change_nothing(error, call):
    x = of(np.zeros((2, 3)), np.int8)
    with pytest.raises(error):
        call(x)
    assert not x.numpy().any()
