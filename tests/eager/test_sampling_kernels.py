"""Resizing, sampling, spectra and ragged recurrences, at sizes that reach every path, against definitions."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.strided_cases import FLOATS, SEEDS, assert_rounded_once, assert_same, of, quick, strided

import tensorlib as tl
from tensorlib._core.distances import row_distances
from tensorlib._core.rows import normalize_groups

F = tl.nn.functional
KERNEL_FLOATS = st.sampled_from([np.float16, np.float32])
CHANNELS = st.sampled_from([1, 3, 19, 37])


@quick
@given(SEEDS, KERNEL_FLOATS, CHANNELS, st.integers(1, 40), st.integers(1, 40))
def test_adaptive_means(seed, dtype, channels, height, width):
    a = strided(seed, (2, channels, 13, 37), dtype)
    a[0, 0, 5, 7] = np.inf  # which reaches its own windows alone, and stays infinite
    exact = a.astype(float)
    for dim, new in ((2, height), (3, width)):
        old = a.shape[dim]
        windows = [range(i * old // new, -(-(i + 1) * old // new)) for i in range(new)]
        exact = np.stack([exact.take(each, dim).mean(dim) for each in windows], dim)
    assert_rounded_once(F.adaptive_avg_pool2d(tl.from_numpy(a), (height, width)), exact, dtype, 10)


def axis_weights(coordinates, size, mode, padding, corners):
    """[points, size]: how much of each pixel each point takes."""
    points = (coordinates + 1) / 2 * (size - 1) if corners else ((coordinates + 1) * size - 1) / 2

    def bounded(x):
        low, high = (0, size - 1) if corners else (-0.5, size - 0.5)
        for _ in range(8 * (padding == "reflection")):
            x = np.where(x < low, 2 * low - x, np.where(x > high, 2 * high - x, x))
        return x if padding == "zeros" else x.clip(0, size - 1)

    if mode == "bicubic":
        sources = np.floor(points)[:, None] + np.arange(-1, 3)
        x = abs(sources - points[:, None])
        weights = np.where(x < 1, 1.25 * x**3 - 2.25 * x**2 + 1, -0.75 * (x**3 - 5 * x**2 + 8 * x - 4))
        return (weights[..., None] * (bounded(sources)[..., None] == np.arange(size))).sum(1)
    points = bounded(points)[:, None]
    return (1 - abs((np.rint(points) if mode == "nearest" else points) - np.arange(size))).clip(0)


@quick
@given(SEEDS, FLOATS, CHANNELS, st.sampled_from([(7,), (5, 6), (1, 9), (20, 30), (3, 4, 5)]), st.booleans())
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("mode", ["bilinear", "nearest", "bicubic"])
def test_grid_sample(mode, padding, seed, dtype, channels, spatial, corners):
    a, rank, count = strided(seed, (2, channels, *spatial), dtype), len(spatial), (5, 270)[seed % 2]
    grid = np.random.default_rng(seed).integers(-100, 100, (2, count, rank)) / 64
    exact = []
    for image, points in zip(a.astype(float), grid, strict=True):
        weights = np.ones((count, 1))
        for size, coordinates in zip(spatial, points.T[::-1], strict=True):
            along = axis_weights(coordinates, size, mode, padding, corners)
            weights = (weights[:, :, None] * along[:, None]).reshape(count, -1)
        exact.append(image.reshape(channels, -1) @ weights.T)
    got = F.grid_sample(
        tl.from_numpy(a), of(grid, dtype).view(2, count, *[1] * (rank - 1), rank), mode, padding, corners
    )
    assert_rounded_once(got.flatten(2), exact, dtype, 30)


@pytest.mark.parametrize("memory_format", [tl.contiguous_format, tl.channels_last])
def test_points_that_are_not_finite(memory_format):
    image = tl.full((1, 16, 2, 2), tl.inf).contiguous(memory_format=memory_format)
    grid = tl.tensor([[[[tl.nan, 9], [tl.inf, 0], [0, -3e38], [5, 5], [0, 0]]]])
    assert_same(F.grid_sample(image, grid)[0, 3, 0], np.float32([np.nan, 0, 0, 0, np.inf]))


@quick
@given(SEEDS, FLOATS, CHANNELS, st.integers(0, 2), st.booleans())
def test_roi_align(seed, dtype, channels, ratio, aligned):
    a, rng = strided(seed, (2, channels, 9, 12), dtype), np.random.default_rng(seed)
    low = rng.integers(-8, 40, (4, 2))
    boxes = np.column_stack([[0, 1, 1, 0], low, low + rng.integers(0, 40, (4, 2))])

    def means(start, end, bins, size):
        length = max((end - start) / 4, 0 if aligned else 1)
        samples = ratio or int(np.ceil(length / bins))
        points = (
            start / 4 - aligned / 2 + (np.arange(bins * samples) + 0.5) * (length / bins) / max(samples, 1)
        )
        weights = (1 - abs(points.clip(0, size - 1)[:, None] - np.arange(size))).clip(0)
        weights *= ((points >= -1) & (points <= size))[:, None]
        return weights.reshape(bins, samples, size).sum(1) / max(samples, 1)

    exact = [means(y1, y2, 4, 9) @ a[i].astype(float) @ means(x1, x2, 8, 12).T for i, x1, y1, x2, y2 in boxes]
    assert_rounded_once(
        F.roi_align(tl.from_numpy(a), of(boxes, dtype), (4, 8), 0.25, ratio, aligned), exact, dtype, 10
    )


@pytest.mark.parametrize(
    ("box", "error", "message"),
    [
        ([1, 0, 0, 1, 1], IndexError, "batch"),
        ([0, 0, tl.nan, 1, 1], ValueError, "finite"),
        ([0, 0, 0, 1e30, 1], ValueError, "limit"),
    ],
)
def test_bad_regions(box, error, message):
    with pytest.raises(error, match=message):
        F.roi_align(tl.zeros(1, 2, 4, 4), tl.tensor([box], dtype=tl.float32), 2)


@quick
@given(
    SEEDS, FLOATS, st.sampled_from([1, 2, 15, 64, 94, 128, 400, 43 * 7]), st.integers(1, 200), st.booleans()
)
def test_frame_spectra(seed, dtype, length, hop, onesided):
    a, window = strided(seed, (2, 900), dtype), np.hamming(length).astype(dtype) if seed % 3 else None
    frames = np.lib.stride_tricks.sliding_window_view(a.astype(float), length, 1)[:, ::hop]
    exact = (np.fft.rfft if onesided else np.fft.fft)(frames if window is None else frames * window)
    got = tl.frame_spectra(
        tl.from_numpy(a), length, hop, None if window is None else of(window), onesided=onesided
    )
    assert_rounded_once(got, np.stack([exact.real, exact.imag], -1), dtype, 10 * length**0.5)


@pytest.mark.parametrize("arguments", [(9, 1), (0, 1), (4, 0), (4, 1, tl.ones(5))])
def test_bad_frames(arguments):
    with pytest.raises(ValueError, match="suit"):
        tl.frame_spectra(tl.zeros(8), *arguments)


@quick
@given(SEEDS, KERNEL_FLOATS, st.sampled_from([1, 5, 259]), CHANNELS, st.sampled_from([0, 3, 530]))
def test_distances(seed, dtype, m, n, k):
    a, b = strided(seed, (2, m, k), dtype), strided(seed + 1, (n, k), dtype)
    b[0] = a[1, 0]
    got = row_distances(tl.from_numpy(a), tl.from_numpy(b), (2,), tl.from_numpy(a).dtype)
    exact = np.linalg.norm(a[:, :, None].astype(float) - b, axis=-1)
    assert_rounded_once(got, exact, dtype, exact)
    assert got[1, 0, 0] == 0


@quick
@given(SEEDS, KERNEL_FLOATS, st.sampled_from([3, 32, 1031]))
def test_groups(seed, dtype, positions):
    a, (weight, bias) = strided(seed, (2, 6, positions), dtype) + 20, strided(seed, (2, 6), dtype)
    rows = a.astype(float).reshape(2, 2, -1)
    unit = ((rows - rows.mean(2, keepdims=True)) / np.sqrt(rows.var(2, keepdims=True) + 0.1)).reshape(a.shape)
    got = normalize_groups(of(a), 2, of(weight), of(bias), 0.1, of(a).dtype)
    assert_rounded_once(got, unit * weight[:, None] + bias[:, None], dtype, 50)


@pytest.mark.parametrize(
    ("kind", "reverse"), list(itertools.product(["ifgo", "rzn", "reset first"], [False, True]))
)
def test_ragged_sequences_run_as_each_would_alone(kind, reverse):
    gates, lengths, rng = kind if " " not in kind else "zrn", [3, 0, 6, 1, 6], np.random.default_rng(0)
    x, weight, *state = (
        of(rng.normal(0, 0.5, shape), np.float32)
        for shape in [(6, 5, 9 * len(gates)), (9 * len(gates), 9), *[(5, 9)] * (len(gates) - 2)]
    )
    options = {"gates": gates, "reverse": reverse}
    if kind == "reset first":
        weight, options["candidate_weight"] = weight.split(18)
    steps, *last = F.recurrent_scan(x, state, weight, lengths=tl.tensor(lengths), **options)
    for i, length in enumerate(lengths):
        alone, *ends = F.recurrent_scan(
            x[:length, i : i + 1], [each[i : i + 1] for each in state], weight, **options
        )
        np.testing.assert_allclose(steps[:length, i : i + 1].numpy(), alone.numpy(), atol=1e-6)
        assert not steps[length:, i].any()
        for got, end in zip(last, ends, strict=True):
            np.testing.assert_allclose(got[i].numpy(), end[0].numpy() * bool(length), atol=1e-6)


@pytest.mark.parametrize("lengths", [[1, 3], [-1, 1], [1], [1.0, 1.0]])
def test_bad_lengths(lengths):
    with pytest.raises(ValueError, match="2 integer lengths from 0 to 2"):
        F.recurrent_scan(
            tl.zeros(2, 2, 3), [tl.zeros(2, 1)], tl.zeros(3, 1), gates="rzn", lengths=tl.tensor(lengths)
        )
