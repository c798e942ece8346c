"""Infinities stay within their reach, finite results stay finite, and windows take no memory of their own."""

import itertools
import tracemalloc

import numpy as np
import pytest

import tensorlib as tl
from tensorlib.nn import functional as F


def scattered(x, weight, stride, dilation, pads):
    """A transposed convolution of one channel, by its definition."""
    full = np.zeros((len(x) - 1) * stride + (len(weight) - 1) * dilation + 1)
    for (i, value), (j, tap) in itertools.product(enumerate(x), enumerate(weight)):
        full[i * stride + j * dilation] += value * tap
    full = np.pad(full, [max(-each, 0) for each in pads])
    return full[max(pads[0], 0) : len(full) - max(pads[1], 0)]


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("pads", [(0, 0), (2, 1), (-3, -2), (4, 0), (-1, 5)])
def test_transposed_convolution_keeps_an_infinity_within_its_reach(pads, packed):
    x = [1.0, 2.0, np.inf, -3.0, 4.0]
    for kernel, stride, dilation in itertools.product((1, 2, 3, 5), (1, 2, 3, 4), (1, 2, 3, 6)):
        taps = list(np.arange(1.0, kernel + 1))
        weight = tl.tensor([[taps]], dtype=tl.float32)
        weight = tl.pack_conv_transpose_weight(weight, stride, dilation) if packed else weight
        fused = {"scale": tl.tensor([2.0]), "activation": ("leaky_relu", 0.5)}
        got = F.conv_transpose1d(
            tl.tensor([[x]]), weight, tl.tensor([-1.0]), stride, [pads], 0, 1, dilation, **fused
        )
        want = 2 * scattered(x, taps, stride, dilation, pads) - 1
        np.testing.assert_array_equal(got.numpy()[0, 0], np.maximum(want, want / 2))


@pytest.mark.parametrize(("stride", "dilation"), [(1, 6), (2, 1), (2, 3)])
def test_transposed_weights_are_not_filled_up_with_zeros(stride, dilation):
    weight = tl.ones(64, 192, 3, 3)
    assert (
        weight.nbytes <= tl.pack_conv_transpose_weight(weight, stride, dilation).nbytes < 1.2 * weight.nbytes
    )


@pytest.mark.parametrize("size", [1e-42, 1e-30, 1e-20, 1e-6, 1e13, 1e19, 1e25, 1e38])
def test_spread_of_floats_whose_squares_leave_their_range(size):
    x = np.float32(np.random.default_rng(0).uniform(1, 2, (2, 300)) * [[size], [1]])
    exact = x.astype(np.float64)
    std, mean = tl.std_mean(tl.from_numpy(x), 1)
    with np.errstate(over="ignore"):
        variance = np.float32(exact.var(1, ddof=1))
    for got, want in (std, exact.std(1, ddof=1)), (mean, exact.mean(1)), (tl.from_numpy(x).var(1), variance):
        np.testing.assert_allclose(got.numpy(), want, rtol=2e-6, atol=2e-45)


@pytest.mark.parametrize(
    "pool",
    [
        lambda x: F.max_pool2d(x, 15, 1, return_indices=True),
        lambda x: F.max_pool1d(x.flatten(1), 512, 1, return_indices=True),
        lambda x: F.avg_pool2d(x, 15, 1, 7),
        lambda x: F.avg_pool1d(x.flatten(1), 512, 1, 7, count_include_pad=False),
    ],
)
def test_pooling_memory_does_not_grow_with_the_window(pool):
    x = tl.rand(1, 96, 96, dtype=tl.float64)
    tracemalloc.start()
    pool(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 24 * x.nbytes


@pytest.mark.parametrize("stride", [1, 3])
def test_pooling_indices_name_the_last_nan_or_the_first_maximum(stride):
    x = np.random.default_rng(0).choice([-np.inf, 0, 1, np.nan], (1, 12, 12), p=[0.8, 0.08, 0.08, 0.04])
    _, indices = F.max_pool2d(tl.from_numpy(x), 3, stride, 1, return_indices=True)
    places = np.arange(144).reshape(12, 12)
    for row, column in np.ndindex(indices.shape[1:]):
        window = places[
            tuple(slice(max(at * stride - 1, 0), at * stride + 2) for at in (row, column))
        ].ravel()
        values = x.ravel()[window]
        assert indices[0, row, column] == (
            window[np.isnan(values)][-1] if np.isnan(values).any() else window[values.argmax()]
        )
