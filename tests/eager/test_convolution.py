import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.nn_cases import (
    all_floats,
    assert_rounded_once,
    convolve,
    convolve_transposed,
    floats,
    normal,
    operands,
    quick,
    sigmoid,
    sizes,
)

import tensorlib as tl
from tensorlib.nn import functional as F

# (groups, channels in a group, filters in a group): dense, grouped, depthwise, and with a multiplier
groupings = st.one_of(
    st.tuples(st.just(1), st.integers(1, 20), st.integers(1, 35)),
    sizes(3, 2, 4),
    st.tuples(st.integers(2, 19), st.just(1), st.integers(1, 2)),
)
ACTIVATIONS = {
    None: lambda x: x,
    "relu": lambda x: np.maximum(x, 0),
    "silu": lambda x: x * sigmoid(x),
    ("leaky_relu", 0.25): lambda x: np.maximum(x, x / 4),
    ("clamp", -1, 6): lambda x: np.clip(x, -1, 6),
}


def by_channel(vector, rank):
    return vector.reshape(-1, *[1] * rank)


@settings(quick, max_examples=80)
@given(st.data(), st.integers(1, 3), groupings, all_floats, st.booleans())
def test_convolution(data, rank, grouping, dtype, packed):
    groups, channels, filters = grouping
    kernel, stride, dilation = (data.draw(sizes(rank, 1, top)) for top in (3, 3, 2))
    pads, spatial = [data.draw(sizes(2, 0, 3)) for _ in kernel], data.draw(sizes(rank, 5, 20 // rank))
    x, values = data.draw(operands((data.draw(st.integers(1, 2)), groups * channels, *spatial), dtype))
    weight, kernels = data.draw(operands((groups * filters, channels, *kernel), dtype))
    bias, shift = data.draw(operands((groups * filters,), dtype))
    weight = tl.pack_conv_weight(weight, groups) if packed and dtype != "float64" else weight
    got = getattr(F, f"conv{rank}d")(x, weight, bias, stride, pads, dilation, groups)
    want = convolve(values, kernels, stride, pads, dilation, groups) + by_channel(shift, rank)
    assert_rounded_once(got, want, dtype)


@settings(quick, max_examples=80)
@given(st.data(), st.integers(1, 3), groupings, all_floats, st.booleans())
def test_transposed_convolution(data, rank, grouping, dtype, packed):
    groups, channels, filters = grouping
    kernel, stride, dilation = (data.draw(sizes(rank, 1, top)) for top in (4, 3, 2))
    padding, extra = data.draw(sizes(rank, 0, 1)), [data.draw(st.integers(0, step - 1)) for step in stride]
    x, values = data.draw(operands((2, groups * channels, *data.draw(sizes(rank, 3, 4))), dtype))
    weight, kernels = data.draw(operands((groups * channels, filters, *kernel), dtype))
    bias, shift = data.draw(operands((groups * filters,), dtype))
    if packed and dtype != "float64":
        weight = tl.pack_conv_transpose_weight(weight, stride, dilation, groups)
    got = getattr(F, f"conv_transpose{rank}d")(x, weight, bias, stride, padding, extra, groups, dilation)
    want = convolve_transposed(values, kernels, stride, padding, extra, dilation, groups)
    assert_rounded_once(got, want + by_channel(shift, rank), dtype)


@settings(quick, max_examples=60)
@given(st.data(), groupings, st.sampled_from([1, 3]), st.sampled_from(list(ACTIVATIONS)), floats, floats)
def test_epilogue(data, grouping, size, activation, dtype, out_dtype):
    groups, channels, filters = grouping
    x, values = data.draw(operands((2, groups * channels, 5, 7), dtype))
    weight, kernels = data.draw(operands((groups * filters, channels, size, size), "float16"))
    (scale, gain), (bias, shift) = (data.draw(operands((groups * filters,), "float32")) for _ in range(2))
    residual, skipped = data.draw(operands((2, groups * filters, 5, 7), dtype))
    weight = tl.pack_conv_weight(weight, groups) if data.draw(st.booleans()) else weight
    got = F.conv2d(
        x, weight, bias, padding="same", groups=groups, scale=scale, residual=residual,
        activation=activation, out_dtype=getattr(tl, out_dtype),
    )  # fmt: skip
    sums = convolve(values, kernels, (1, 1), [(size // 2,) * 2] * 2, (1, 1), groups)
    want = ACTIVATIONS[activation](sums * by_channel(gain, 2) + by_channel(shift, 2) + skipped)
    assert_rounded_once(got, want, out_dtype, noise=1e-5)


@quick
@given(st.data(), sizes(2, 1, 20), sizes(2, 3, 13), st.integers(0, 1), floats)
def test_winograd(data, features, spatial, padding, dtype):
    x, values = data.draw(operands((2, features[1], *spatial), dtype))
    weight, kernels = data.draw(operands((*features, 3, 3), dtype))
    got = F.conv2d(x, tl.pack_conv_weight(weight, winograd=True), padding=padding)
    want = convolve(values, kernels, (1, 1), [(padding, padding)] * 2, (1, 1), 1)
    assert_rounded_once(got, want, dtype, noise=3e-5)


def test_deep_sums_stay_float32():
    values, kernels = normal((1, 700, 4, 4), "float16"), normal((5, 700, 3, 3), "float16", 1)
    want = convolve(values.astype(float), kernels.astype(float), (1, 1), [(1, 1)] * 2, (1, 1), 1)
    assert_rounded_once(F.conv2d(tl.from_numpy(values), tl.from_numpy(kernels), padding=1), want, "float16")


@pytest.mark.parametrize(
    ("weight", "options"),
    [((2, 3, 3, 3), {}), ((2, 4, 6, 6), {}), ((3, 2, 1, 1), {"groups": 2}), ((2, 4, 1, 1), {"stride": 0})],
)
def test_bad_geometry(weight, options):
    with pytest.raises(RuntimeError, match="conv2d"):
        F.conv2d(tl.ones(1, 4, 5, 5), tl.ones(weight), **options)


@pytest.mark.parametrize("width", [3, 5, 7])
@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_depthwise_rows_of_every_length(width, stride, dtype):
    rng = np.random.default_rng(width)
    kernels = rng.integers(-3, 4, (19, 1, 2, width)).astype(dtype)
    for length in range(width - 2, 34):
        values = rng.integers(-9, 10, (2, 19, 5, length)).astype(dtype)
        geometry = (2, stride), [(1, 0), (2, 1)], (2, 1), 19
        got = F.conv2d(tl.from_numpy(values), tl.from_numpy(kernels), None, *geometry)
        want = convolve(values.astype(float), kernels.astype(float), *geometry)
        np.testing.assert_array_equal(got.numpy(), want)


@pytest.mark.parametrize(("groups", "width"), [(3, 2), (5, 4), (6, 4), (2, 8), (5, 8)])
@pytest.mark.parametrize(("stride", "dilation"), [(1, 1), (2, 1), (3, 1), (1, 2)])
@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_narrow_groups_keep_apart(groups, width, stride, dilation, dtype):
    rng = np.random.default_rng(width)
    kernels = rng.choice([-2, -1, 1, 3], (groups * width, width, 2, 3)).astype(dtype)
    values = rng.integers(-9, 10, (2, groups * width, 5, 23)).astype(dtype)
    values[0, width + 1, 2, 6] = np.nan
    geometry = (1, stride), [(1, 0), (2, 1)], (1, dilation), groups
    got = F.conv2d(tl.from_numpy(values), tl.from_numpy(kernels), None, *geometry).numpy()
    np.testing.assert_array_equal(got, convolve(values.astype(float), kernels.astype(float), *geometry))
    assert np.isnan(got).any(axis=(0, 2, 3)).tolist() == [c // width == 1 for c in range(groups * width)]
