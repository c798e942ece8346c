"""Kernels that move, search and total, at sizes that reach their vectors, pieces and fallbacks."""

from __future__ import annotations

import numpy as np
import pytest

import tensorlib as tl
from tensorlib.nn import functional as F


def normal(*shape: int, dtype: type = np.float16) -> np.ndarray:
    return np.random.default_rng(0).standard_normal(shape).astype(dtype)


def same(got: tl.Tensor, want: np.ndarray) -> None:
    np.testing.assert_array_equal(got.numpy(), want, strict=True)


@pytest.mark.parametrize("dtype", [np.int8, np.float16, np.float32, np.complex64, np.complex128])
@pytest.mark.parametrize("shape", [(2, 3, 9001), (3, 37, 70), (3, 300, 3)])
def test_pad_flip_and_roll(dtype: type, shape: tuple[int, ...]) -> None:
    x = (30 * normal(*shape)).astype(dtype)
    for source in (x, x[..., ::2], np.asfortranarray(x)):
        t = tl.from_numpy(source)
        for mode, name in {"constant": "constant", "reflect": "reflect", "circular": "wrap"}.items():
            same(F.pad(t, (1, 0, 2, 1), mode), np.pad(source, [(0, 0), (2, 1), (1, 0)], name))
        same(F.pad(t, (0, 0, -1, 2), "replicate"), np.pad(source[:, 1:], [(0, 0), (0, 2), (0, 0)], "edge"))
        for dims in ((2,), (1,), (0, 1, 2)):
            same(t.flip(dims), np.flip(source, dims))
        same(t.roll((1, -5, 3), (2, 1, 2)), np.roll(source, (4, -5), (2, 1)))
        same(t.roll(2, 1), np.roll(source, 2, 1))
        same(t.repeat(2, 1, 3), np.tile(source, (2, 1, 3)))
        same(t.repeat_interleave(4, 1), source.repeat(4, 1))


def test_uneven_repeats() -> None:
    x, counts = normal(3, 4, 300), np.array([2, 0, 5, 1])
    same(tl.from_numpy(x).repeat_interleave(tl.tensor(counts), 1), x.repeat(counts, 1))
    for bad in ([2, -1, 5, 1], [1 << 62] * 4):
        with pytest.raises(RuntimeError, match="non-negative"):
            tl.from_numpy(x).repeat_interleave(tl.tensor(bad), 1)


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
def test_complex_numbers_are_gathered_and_scattered(dtype: type) -> None:
    x, index = (normal(3, 4) + 1j * normal(4, 3).T).astype(dtype), np.array([[3, 0], [1, 2], [2, 0]])
    t, picked = tl.from_numpy(x), np.take_along_axis(x, index, 1)
    same(t.gather(1, tl.tensor(index)), picked)
    same(t[tl.tensor([0, 2]), tl.tensor([3, 1])], x[[0, 2], [3, 1]])
    want = np.zeros_like(x)
    np.put_along_axis(want, index, picked, 1)
    same(tl.zeros_like(t).scatter(1, tl.tensor(index), tl.from_numpy(picked)), want)
    same(t.scatter_add(1, tl.tensor(index), tl.from_numpy(picked)), x + want)
    with pytest.raises(NotImplementedError, match="amax"):
        t.scatter_reduce(1, tl.tensor(index), t, "amax")


def test_a_bad_position_leaves_the_table_as_it_was() -> None:
    x, index = tl.zeros(4), tl.tensor([0, 1, 4])
    for scatter in (x.scatter, x.scatter_):
        with pytest.raises(RuntimeError, match="index 4 is out of range"):
            scatter(0, index, 1.0)
    assert not x.any()


def test_few_halves_are_summed_with_one_rounding() -> None:
    x = tl.full((2, 100), 2048, dtype=tl.float16)
    got = x.scatter_add(1, tl.tensor([[7] * 4, [3, 9, 3, 9]]), tl.ones(2, 4, dtype=tl.float16))
    assert (got - x).nonzero().tolist() == [[0, 7], [1, 3], [1, 9]]
    assert got[got > 2048].tolist() == [2052, 2050, 2050]


@pytest.mark.parametrize("dtype", [np.float16, np.float64, np.int64, np.uint64])
@pytest.mark.parametrize("side", ["left", "right"])
def test_searchsorted(dtype: type, side: str) -> None:
    values = (abs(normal(2, 61)) * 9).round().astype(dtype)
    values[:, 0] = np.nan if values.dtype.kind == "f" else np.iinfo(dtype).max
    for length in (0, 1, 2, 37):
        rows = np.sort(values[:, :length])
        want = np.stack([np.searchsorted(*pair, side) for pair in zip(rows, values, strict=True)])
        same(tl.searchsorted(tl.from_numpy(rows), tl.from_numpy(values), side=side), want)


@pytest.mark.parametrize("dims", [(0,), (1,), (2,), (0, 2), (0, 1, 2)])
def test_totals_of_integers(dims: tuple[int, ...]) -> None:
    x = (normal(3, 90, 300, dtype=np.float64) * 2**60).astype(np.int64)
    t = tl.from_numpy(x)
    same(t.sum(dims), np.asarray(x.sum(dims)))
    same(t.amax(dims), np.asarray(x.max(dims)))
    same((t > -(2**62)).sum(dims), np.asarray((x > -(2**62)).sum(dims)))


@pytest.mark.parametrize("length", [1, 2, 7, 32, 33])
def test_short_rows_and_columns(length: int) -> None:
    x = (8 * normal(300, length)).round()
    x[5, -1] = np.nan
    for t, dim in ((tl.from_numpy(x), 1), (tl.tensor(x.T.copy()), 0)):
        same(t.sum(dim), x.sum(1, np.float32).astype(np.float16))
        same(t.amin(dim), x.min(1))
        same(t.argmax(dim), x.argmax(1))


def test_softmax_across_channels() -> None:
    x = 4 * normal(2, 21, 75, dtype=np.float32)
    x[0, 3, 0], x[0, 3, 1], x[0, :, 2], x[0, 0, 3], x[0, 3, 4] = -np.inf, np.nan, -np.inf, 40, np.inf
    for name in ("softmax", "log_softmax"):
        got, want = (getattr(tl.from_numpy(each), name)(1).numpy() for each in (x, x.astype(np.float64)))
        np.testing.assert_allclose(got, want, rtol=5e-6)


@pytest.mark.parametrize("memory_format", [tl.contiguous_format, tl.channels_last])
def test_batch_norm_keeps_the_memory_order(memory_format: tl.memory_format) -> None:
    x, terms = normal(2, 19, 5, 7), abs(normal(4, 19, dtype=np.float32))
    t = tl.from_numpy(x).contiguous(memory_format=memory_format)
    got, (mean, variance, weight, bias) = F.batch_norm(t, *tl.from_numpy(terms)), terms[..., None, None]
    same(got, ((x - mean) * (weight / np.sqrt(variance + np.float32(1e-5))) + bias).astype(np.float16))
    assert got.stride() == t.stride()


def test_half_distances_do_not_cancel_for_near_points() -> None:
    a = normal(13, 70) + np.float16(3)
    b = np.concatenate([a, a + np.float16(0.004), normal(20, 70), -a])
    gaps = a[:, None].astype(np.float64) - b
    for p in (1, 2):
        got = tl.cdist(tl.from_numpy(a), tl.from_numpy(b), p).numpy()
        np.testing.assert_allclose(got, np.linalg.norm(gaps, p, -1), rtol=5e-4)


def test_pairwise_distance() -> None:
    a, b = normal(2, 5, 9, dtype=np.float32)
    got = F.pairwise_distance(tl.from_numpy(a), tl.from_numpy(b), eps=0.5, keepdim=True)
    np.testing.assert_allclose(got.numpy(), np.linalg.norm(a - b + 0.5, axis=1, keepdims=True), rtol=1e-6)


@pytest.mark.parametrize("scale", [5, 1 << 40])
def test_integers_sort_stably(scale: int) -> None:
    x = (normal(700, dtype=np.float64) * 3).astype(np.int64) * scale + np.arange(700) % 2
    same(tl.from_numpy(x).argsort(descending=True), np.argsort(-x, stable=True))
    wanted = np.unique(x, return_inverse=True, return_counts=True)
    for got, want in zip(tl.from_numpy(x).unique(True, True, True), wanted, strict=True):
        same(got, want)


@pytest.mark.parametrize("stride", [1, 2, 3])
def test_few_channels_pool_as_many_do(stride: int) -> None:
    few = tl.from_numpy((8 * normal(1, 2, 5, 1600)).round())
    few[0, 0, 2, 700] = np.nan
    many, window = few.repeat(1, 8, 1, 1), {"kernel_size": (2, 5), "stride": stride, "padding": (1, 2)}
    for pool, options in (
        (F.max_pool2d, {"dilation": 2}),
        (F.avg_pool2d, {"ceil_mode": True}),
        (F.avg_pool2d, {"count_include_pad": False}),
    ):
        same(pool(few, **window, **options), pool(many, **window, **options)[:, :2].numpy())


def test_channel_shuffle() -> None:
    x = normal(2, 6, 3, 2)
    same(F.channel_shuffle(tl.from_numpy(x), 2), x[:, [0, 3, 1, 4, 2, 5]])


def test_embedding_bag() -> None:
    weight, indices, offsets = -tl.arange(8.0).reshape(4, 2), tl.tensor([1, 3, 0, 2, 2]), tl.tensor([0, 3, 3])
    wanted = {"sum": [-8, 0, -8], "mean": [-4, 0, -4], "max": [-2, 0, -4]}
    for mode, want in wanted.items():
        assert F.embedding_bag(indices, weight, offsets, mode=mode, padding_idx=0)[:, 0].tolist() == want
    assert F.embedding_bag(indices[:4].view(2, 2), weight).tolist() == [[-4, -5], [-2, -3]]
    with pytest.raises(RuntimeError, match="offsets must rise"):
        F.embedding_bag(indices, weight, tl.tensor([0, 6]))


def test_folding_blocks_that_tile_the_image() -> None:
    x = normal(2, 3, 4, 9)
    same(F.fold(F.unfold(tl.from_numpy(x), (2, 3), stride=(2, 3)), (4, 9), (2, 3), stride=(2, 3)), x)
