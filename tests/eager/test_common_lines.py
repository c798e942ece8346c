"""The loops for broadcast and short rows, bags, running extremes and clamps, against NumPy."""

from __future__ import annotations

import itertools

import numpy as np
import pytest

import tensorlib as tl
from tensorlib.nn import functional as F

WIDTHS = [1, 3, 15, 16, 17, 49, 130]


def drawn(dtype, *shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape).astype(dtype)


def assert_same(got, want):
    np.testing.assert_array_equal(got.numpy(), want, strict=True)


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize("width", WIDTHS)
def test_broadcast_and_sliced_rows(dtype, width):
    base = drawn(dtype, 301, 2 * width + 2)
    keys = [np.s_[:, :width], np.s_[:, 1 : 2 * width : 2], np.s_[:, -1:], np.s_[5, 1 : width + 1]]
    for (left, right), name in itertools.product(itertools.product(keys, keys), ["multiply", "subtract"]):
        want = getattr(np, name)(base[left], base[right], dtype=np.float32).astype(dtype)
        x, target = tl.tensor(base), tl.tensor(base)
        assert_same(getattr(tl, name)(x[left], x[right]), want)
        if want.shape == base[left].shape:
            getattr(target[left], f"{name}_")(x[right])
            changed = base.copy()
            changed[left] = want
            assert_same(target, changed)
    mask = base[:, :1] > 0
    assert_same(tl.tensor(mask) * tl.tensor(base), mask * base)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.int32, np.int64])
def test_clamp_between_numbers(dtype):
    x = (4 * drawn(np.float32, 7, 37)).astype(dtype)
    for low, high in [(-2, 3), (3, -2), (None, 1), (1, None)]:
        assert_same(tl.tensor(x).clamp(low, high), np.clip(x, low, high))
        assert_same(tl.tensor(x).clamp_(low, high), np.clip(x, low, high))


def test_clamp_keeps_nans_and_the_sign_of_a_zero_bound():
    x = tl.tensor([np.nan, -1.0, 2.0])
    assert_same(x.clamp(0, 1), np.float32([np.nan, 0, 1]))
    assert x.clamp(np.nan, 1).isnan().all()
    assert x.clamp(0, np.nan).isnan().all()
    assert [x.clamp(zero, 1).signbit()[1].item() for zero in (0.0, -0.0)] == [False, True]


@pytest.mark.parametrize("dtype", [np.float16, np.float64, np.int8, np.uint64])
@pytest.mark.parametrize("dim", [0, 1])
def test_running_extremes(dtype, dim):
    x = np.random.default_rng(0).integers(-90, 90, (270, 300)).astype(dtype)
    if x.dtype.kind == "f":
        x[[3, 200], 5] = x[9, [7, 280]] = np.nan
    places = np.indices(x.shape)[dim]
    for function, ufunc in (tl.cummax, np.maximum), (tl.cummin, np.minimum):
        values, indices = function(tl.tensor(x), dim)
        want = ufunc.accumulate(x, dim)
        assert_same(values, want)
        assert_same(indices, np.maximum.accumulate(places * ((x == want) | (x != x)), dim))


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
@pytest.mark.parametrize("width", [5, 155])
def test_bags(mode, width):
    table, bags = drawn(np.float16, 6, width), [[1, 4, 4], [], [2], [5, 2, 0], []]
    indices, edges = tl.tensor([*itertools.chain(*bags)]), tl.tensor([0, 3, 3, 4, 7, 7])
    rows = [table[[i for i in bag if i != 2]].astype(np.float32) for bag in bags]
    want = np.float16([getattr(each, mode)(0) if len(each) else np.zeros(width) for each in rows])
    for offsets, has_end in (edges, True), (edges[:-1], False):
        options = {"mode": mode, "include_last_offset": has_end, "padding_idx": -4}
        assert_same(F.embedding_bag(indices, tl.tensor(table), offsets, **options), want)


@pytest.mark.parametrize("offsets", [[1, 2], [0, 2, 1], [0, 4], [0, -1], [0, 2**62, -(2**63)]])
def test_bags_refuse_offsets_out_of_order(offsets):
    with pytest.raises(RuntimeError, match="offsets must rise"):
        F.embedding_bag(tl.tensor([0, 1, 2]), tl.ones(3, 2), tl.tensor(offsets))


@pytest.mark.parametrize("index", [-1, 3])
def test_bags_name_an_index_out_of_range(index):
    with pytest.raises(IndexError, match=f"index {index} is out of range"):
        F.embedding_bag(tl.tensor([[0, index]]), tl.ones(3, 2))


def test_equal_compares_values():
    assert tl.equal(tl.tensor([0.0]), tl.tensor([-0.0]))
    assert not tl.equal(tl.tensor([np.nan]), tl.tensor([np.nan]))
    x = tl.arange(6).view(2, 3)
    assert x.equal(x.clone())
    assert x.T.equal(x.T.contiguous())
    assert not x.equal(x.clamp(max=4))


def test_diff_stops_when_nothing_is_left():
    assert tl.ones(2, 3).diff(2**31).shape == (2, 0)
