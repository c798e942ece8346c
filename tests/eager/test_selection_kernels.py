"""Sorting, suppression, scattering and scans, at sizes that reach every path, against their definitions."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.strided_cases import (
    SEEDS,
    arrays,
    assert_rounded_once,
    assert_same,
    of,
    one_dim,
    quick,
    strided,
    with_thread_counts,
)

import tensorlib as tl

F = tl.nn.functional


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize("kind", ["normal", "ties", "equal", "rising", "special"])
@pytest.mark.parametrize(("length", "k"), [(1, 1), (64, 8), (301, 3), (301, 200), (5003, 300), (5003, 5003)])
def test_topk_is_the_start_of_a_stable_sort(length, k, kind, dtype):
    rng = np.random.default_rng(length)
    a = {
        "normal": rng.normal(size=(3, length)),
        "ties": rng.integers(-2, 3, (3, length)),
        "equal": np.ones((3, length)),
        "rising": np.arange(3 * length).reshape(3, length),
        "special": rng.choice([0.0, -0.0, np.nan, -np.nan, np.inf, -np.inf, 1e-7, -1], (3, length)),
    }[kind].astype(dtype)
    ranks = np.nan_to_num(a.astype(float), nan=1e99, posinf=1e98, neginf=-1e98)
    for largest in (True, False):
        places = np.argsort(-ranks if largest else ranks, stable=True)[:, :k]
        values, indices = of(a.T).topk(k, 0, largest)
        assert_same(indices, places.T)
        assert values.numpy().T.tobytes() == np.take_along_axis(a, places, 1).tobytes()


def greedy(boxes, scores, most, least, limit):
    kept = []
    for i in np.argsort(-scores, stable=True):
        others = boxes[kept]
        sides = np.minimum(others[:, 2:], boxes[i, 2:]) - np.maximum(others[:, :2], boxes[i, :2])
        shared = sides.clip(0).prod(1)
        areas = (others[:, 2:] - others[:, :2]).prod(1) + (boxes[i, 2:] - boxes[i, :2]).prod()
        if scores[i] > least and len(kept) < limit and not (shared > most * (areas - shared)).any():
            kept.append(i)
    return kept


@quick
@given(SEEDS, st.integers(0, 150), st.integers(0, 60), st.sampled_from(["xyxy", "corners", "cxcywh"]))
def test_suppression_is_greedy(seed, count, limit, box_format):
    rng = np.random.default_rng(seed)
    low, size = rng.integers(0, 30, (2, count, 2)), 2 * rng.integers(0, 8, (2, count, 2))
    boxes, scores = np.concatenate([low, low + size], -1), rng.integers(0, 20, (2, 3, count))
    stored = {
        "xyxy": boxes,
        "corners": boxes[..., [2, 1, 0, 3]],
        "cxcywh": np.concatenate([low + size / 2, size], -1),
    }[box_format]
    dtype = rng.choice([np.float16, np.float32, np.float64])
    got = tl.suppress_boxes(
        of(stored, dtype), of(scores, dtype), 0.25, score_threshold=4, limit=limit, box_format=box_format
    )
    pairs = np.ndindex(2, 3)
    assert got.tolist() == [
        [i, j, k] for i, j in pairs for k in greedy(boxes[i], scores[i, j], 0.25, 4, limit)
    ]


def test_nms_tells_apart_scores_that_float32_cannot():
    boxes = tl.tensor([[0.0, 0, 1, 1], [0, 0, 1, 1], [5, 5, 6, 6]])
    assert F.nms(boxes, of([1, 1 + 1e-12, 0]), 0.5).tolist() == [1, 2]
    assert F.nms(boxes, of([2**40, 2**40 + 1, 2**41]), 0.5, limit=2).tolist() == [2, 1]


@pytest.mark.parametrize(
    ("scores", "options", "message"),
    [((1, 1, 4), {}, "do not suit"), ((1, 1, 3), {"box_format": "xy"}, "cxcywh")],
)
def test_bad_boxes(scores, options, message):
    with pytest.raises(ValueError, match=message):
        tl.suppress_boxes(tl.zeros(1, 3, 4), tl.zeros(scores), 0.5, **options)


@quick
@given(
    SEEDS, st.sampled_from([np.float16, np.float32, np.float64, np.int8]), st.integers(0, 2), st.booleans()
)
@pytest.mark.parametrize("reduce", ["sum", "amax", "amin"])
@pytest.mark.parametrize("length", [6, 400])
def test_scatter_reductions(length, reduce, seed, dtype, dim, has_slices):
    rng, shape, places = np.random.default_rng(seed), [3, 4, 41], [3, 4, 41]
    shape[dim], places[dim] = length, 20
    a, items = strided(seed, shape, dtype), strided(seed + 1, places, dtype)
    a = np.ascontiguousarray(a) if seed % 2 else a
    index = of(rng.integers(0, 6, [n if d == dim or not has_slices else 1 for d, n in enumerate(places)]))
    index, subscript = index.expand(places), list(np.indices(places))
    subscript[dim], exact = index.numpy(), a.astype(np.int8 if dtype is np.int8 else float)
    {"sum": np.add, "amax": np.maximum, "amin": np.minimum}[reduce].at(exact, tuple(subscript), items)
    got = tl.from_numpy(a).scatter_reduce_(dim, index, tl.from_numpy(items), reduce)
    assert_rounded_once(got, exact, dtype, 60)


def test_the_largest_unsigned_integers_are_the_largest():
    x, items = of([1, 2**63], np.uint64), of([2**64 - 1, 5], np.uint64)
    assert x.scatter_reduce(0, tl.arange(2), items, "amax").tolist() == [2**64 - 1, 2**63]


@pytest.mark.parametrize("dtype", [tl.float16, tl.float32])
def test_results_do_not_depend_on_threads(dtype):
    rng = np.random.default_rng(0)
    x, items = (of(rng.normal(size=(rows, 300))).to(dtype) for rows in (50, 900))
    index = of(rng.integers(0, 50, (900, 300)))
    with_thread_counts(lambda: x.index_add(0, index[:, 0], items, alpha=0.3))
    with_thread_counts(lambda: x.scatter_add(0, index, items))
    with_thread_counts(lambda: items.cumsum(1))
    with_thread_counts(lambda: items.topk(9).indices)
    expected = x.numpy().copy()
    for row, item in zip(index.numpy(), items.numpy(), strict=True):
        expected[row, np.arange(300)] = item
    assert_same(with_thread_counts(lambda: x.scatter(0, index, items)), expected)


@quick
@given(
    SEEDS, st.sampled_from([np.float16, np.float32, np.int8]), st.sampled_from(["ij:", "i:j", ":ij", ":i:"])
)
def test_accumulating_at_several_indices(seed, dtype, places):
    rng, a = np.random.default_rng(seed), strided(seed, (4, 4, 4), dtype)
    arrays = {"i": rng.integers(-4, 4, (5, 1)), "j": rng.integers(-4, 4, 3), ":": slice(None)}
    key, exact = tuple(arrays[each] for each in places), a.astype(np.int8 if dtype is np.int8 else float)
    items = strided(seed + 1, a[key].shape[1:], dtype)
    np.add.at(exact, key, np.broadcast_to(items, a[key].shape))
    own = [None if each == ":" else of(arrays[each]) for each in places]
    assert_rounded_once(tl.from_numpy(a).index_put_(own, tl.from_numpy(items), True), exact, dtype, 60)


def test_a_number_is_written_or_added_under_a_mask():
    x, mask = tl.tensor([1.0, 2, 3]), tl.tensor([True, False, True])
    assert x.index_put([mask], tl.tensor(5.0), accumulate=True).tolist() == [6, 2, 8]
    x[mask] = 5
    assert x.tolist() == [5, 2, 5]


@pytest.mark.parametrize("bad", [4, -5, 2**62, -(2**63)])
def test_one_bad_position_among_many_changes_nothing(bad):
    x, index = tl.zeros(4, 4, dtype=tl.float16), tl.tensor([0, 1, 2, 3] * 20 + [bad])
    for key in (index, (index, index * 0), (index * 0, index)):
        with pytest.raises(IndexError, match=f"index {bad} is out of range"):
            x[key] = 1
        with pytest.raises(IndexError, match=f"index {bad} is out of range"):
            x.T[key]
    with pytest.raises(RuntimeError, match=f"index {bad} is out of range"):
        x.scatter_add_(1, index[None], tl.ones(1, 81, dtype=tl.float16))
    assert not x.any()


@quick
@given(
    SEEDS, st.sampled_from([np.float16, np.float32]), st.sampled_from([(2, 1001, 1), (2, 70, 9), (1, 5, 300)])
)
def test_running_sums_round_once(seed, dtype, shape):
    a = strided(seed, shape, np.float16).astype(dtype)  # whose sums float64 holds exactly
    assert_same(tl.from_numpy(a).cumsum(1), a.astype(float).cumsum(1).astype(dtype))


def test_differences_undo_a_running_sum():
    assert tl.tensor([1.0, 2, 4]).cumsum(0).diff().tolist() == [2, 4]


def test_a_running_sum_just_past_a_tie_rounds_up():
    assert tl.tensor([2048, 1, 2**-24], dtype=tl.float16).cumsum(0).tolist() == [2048, 2048, 2050]


@quick
@given(arrays(min_rank=2), st.integers(-10, 10), st.data())
def test_triangles_and_flips(a, diagonal, data):
    x, dim = tl.from_numpy(a), data.draw(one_dim(a))
    assert_same(x.tril(diagonal), np.tril(a, diagonal))
    assert_same(x.triu(diagonal), np.triu(a, diagonal))
    assert_same(x.flip(dim), np.flip(a, dim))


@pytest.mark.parametrize("dtype", [np.uint16, np.uint32])
@pytest.mark.parametrize("shape", [(16, 16), (67, 131), (300, 17)])
def test_a_transposing_copy_keeps_every_bit(shape, dtype):
    bits = np.random.default_rng(0).integers(0, np.iinfo(dtype).max, shape, dtype)
    got = of(bits.view(f"f{bits.itemsize}")).T.contiguous()
    np.testing.assert_array_equal(got.numpy().view(dtype), bits.T)
