import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.nn_cases import all_floats, assert_rounded_once, operands, quick, sizes, windows

import tensorlib as tl
from tensorlib.nn import functional as F


@quick
@given(st.data(), st.integers(1, 3), st.integers(1, 19), all_floats)
def test_windows_with_uneven_padding(data, rank, channels, dtype):
    kernel, stride, dilation = (data.draw(sizes(rank, 1, top)) for top in (3, 3, 2))
    pads = [data.draw(sizes(2, 0, size - 1)) for size in kernel]
    x, values = data.draw(operands((2, channels, *data.draw(sizes(rank, 5, 7))), dtype))
    taps = windows(values, kernel, stride, pads, dilation, np.nan)
    max_pool, avg_pool = (getattr(F, f"{kind}_pool{rank}d") for kind in ("max", "avg"))

    assert_rounded_once(max_pool(x, kernel, stride, pads, dilation), np.nanmax(taps, -1), dtype, noise=0)
    maxima, indices = max_pool(x, kernel, stride, pads, dilation, return_indices=True)
    picked = np.take_along_axis(values.reshape(2, channels, -1), indices.numpy().reshape(2, channels, -1), 2)
    assert picked.ravel().tolist() == maxima.flatten().tolist() == np.nanmax(taps, -1).ravel().tolist()
    for options, want in [
        ({}, np.nansum(taps, -1) / np.prod(kernel)),
        ({"count_include_pad": False}, np.nanmean(taps, -1)),
        ({"divisor_override": 5}, np.nansum(taps, -1) / 5),
    ]:
        assert_rounded_once(avg_pool(x, kernel, stride, pads, dilation=dilation, **options), want, dtype)
    got = getattr(F, f"lp_pool{rank}d")(x, 2, kernel, stride, padding=pads, dilation=dilation)
    assert_rounded_once(got, np.nansum(taps**2, -1) ** 0.5, dtype)


@quick
@given(st.data(), sizes(2, 1, 8), sizes(2, 1, 4), all_floats)
def test_adaptive(data, old, new, dtype):
    x, values = data.draw(operands((2, 3, *old), dtype))
    rows, columns = (
        [slice(i * a // b, -(-(i + 1) * a // b)) for i in range(b)] for a, b in zip(old, new, strict=True)
    )
    for function, reduce in ((F.adaptive_avg_pool2d, np.mean), (F.adaptive_max_pool2d, np.max)):
        want = np.array([[reduce(values[..., r, c], (2, 3)) for c in columns] for r in rows])
        assert_rounded_once(function(x, new), want.transpose(2, 3, 0, 1), dtype)


@pytest.mark.parametrize("dtype", [tl.float16, tl.float64])
def test_ceil_mode_and_nan(dtype):
    x = tl.tensor([[1, 2, 3, 4, 5]], dtype=dtype)
    assert F.avg_pool1d(x, 2, ceil_mode=True).tolist() == [[1.5, 3.5, 5]]
    x[0, 2] = np.nan
    np.testing.assert_array_equal(F.max_pool1d(x, 2, ceil_mode=True).numpy(), [[2, np.nan, 5]])


def test_infinite_norms():
    x = tl.tensor([[2.0, -3.0]])
    assert (F.lp_pool1d(x, np.inf, 2).item(), F.lp_pool1d(x, -np.inf, 2).item()) == (3, 2)


def test_large_integers_are_exact():
    assert F.max_pool1d(tl.tensor([[2**60, 2**60 + 1]]), 2).tolist() == [[2**60 + 1]]


def test_memory_format():
    x = tl.ones(2, 3, 4, 4)
    assert F.max_pool2d(x, 2).is_contiguous()
    assert F.max_pool2d(x.to(memory_format=tl.channels_last), 2).stride(1) == 1
    assert F.avg_pool1d(x[0], 2, channels_last=True).stride(1) == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((5,), "does not fit"),
        ((2, 1, 2), "more than half"),
        ((2, 0), "positive"),
        (([1, 2, 3],), "one value"),
    ],
)
def test_bad_windows(arguments, message):
    with pytest.raises(RuntimeError, match=f"max_pool2d.*{message}"):
        F.max_pool2d(tl.ones(1, 1, 4, 4), *arguments)


def test_a_window_far_larger_than_its_input():
    x, size = tl.arange(12.0).reshape(1, 1, 3, 4).half(), 40_000  # a list of all its taps would take 25 GB
    assert F.max_pool2d(x, size, padding=size // 2).tolist() == [[[[11]]]]
    assert F.avg_pool2d(x, size, padding=size // 2, count_include_pad=False).tolist() == [[[[5.5]]]]
