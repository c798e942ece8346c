"""Each layer against its definition in NumPy, to the bit."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.strided_cases import quick

import tensorlib as tl

BYTES = {np.uint8: tl.uint8, np.int8: tl.int8}
seeds = st.integers(0, 2**32 - 1)


def levels(rng, shape, dtype=None):
    dtype = dtype or list(BYTES)[rng.integers(2)]
    return np.asarray(rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True))


def quantization(rng, dtype):
    return tl.Quantization(
        float(np.float32(rng.uniform(0.01, 0.1))), int(levels(rng, (), dtype)), BYTES[dtype]
    )


def saturated(x, zero, dtype, bounds=None):
    return np.clip(np.rint(x) + int(zero), *(bounds or (np.iinfo(dtype).min, np.iinfo(dtype).max))).astype(
        dtype
    )


def taps_of(x, kernel, stride, pads, dilation, filler=0):
    """[batch, channels, *positions] for each tap of the kernel."""
    x = np.pad(x, [(0, 0), (0, 0), *pads], constant_values=filler)
    for tap in itertools.product(*map(range, kernel)):
        axes = zip(tap, x.shape[2:], kernel, stride, dilation, strict=True)
        yield (
            tap,
            x[(..., *(slice(t * gap, size - (k - 1 - t) * gap, step) for t, size, k, step, gap in axes))],
        )


def random_window(rng, channels):
    rank = rng.integers(1, 4)
    kernel, stride, dilation = (rng.integers(1, most, rank).tolist() for most in (4, 3, 3))
    x = levels(rng, (rng.integers(1, 3), channels, *rng.integers(5, 6 + 24 // rank**2, rank)))
    return x, kernel, stride, rng.integers(0, 3, (rank, 2)).tolist(), dilation


def assert_same(got, wanted):
    np.testing.assert_array_equal(got.numpy(), wanted, strict=True)


@quick
@given(seeds, st.sampled_from([(1, 3, 20), (1, 40, 33), (3, 5, 2), (4, 1, 2), (7, 1, 1), (70, 1, 1)]))
def test_convolutions(seed, sizes):
    rng, (groups, width, height) = np.random.default_rng(seed), sizes
    x, kernel, *window = random_window(rng, groups * width)
    w = levels(rng, (groups * height, width, *kernel)) // rng.choice([1, 3]).item()
    x_zero, w_zero, y_zero = levels(rng, (), x.dtype.type), levels(rng, len(w), w.dtype.type), levels(rng, ())
    w_zero *= rng.integers(2).item()
    column = (-1, *[1] * len(kernel))
    bias, scale = rng.integers(-9999, 9999, len(w), np.int32), np.float32(rng.uniform(1e-4, 2e-3, len(w)))
    centred, sums = w.astype(int) - w_zero.reshape(*column, 1), bias.reshape(column)
    for tap, seen in taps_of(x.astype(int) - x_zero, kernel, *window):
        pairs = zip(np.split(seen, groups, 1), np.split(centred[(..., *tap)], groups), strict=True)
        sums = sums + np.concatenate([np.einsum("nc...,mc->nm...", *pair) for pair in pairs], 1)
    packed = tl.pack_quantized_weight(tl.tensor(w), tl.tensor(w_zero), groups)
    arguments = tl.tensor(x), packed, tl.tensor(bias), *window, groups
    options = {"input_zero_point": tl.tensor(x_zero)}
    assert_same(tl.quantized_conv(*arguments, **options), np.int32(sums))
    options["scale"], scaled = tl.tensor(scale), np.float32(sums) * scale.reshape(column)
    assert_same(tl.quantized_conv(*arguments, **options), scaled)
    result = tl.quantized_conv(*arguments, **options, output_zero_point=tl.tensor(y_zero), bounds=(5, 120))
    assert_same(result, saturated(scaled, y_zero, y_zero.dtype, (5, 120)))
    assert result.stride(1) == 1


@pytest.mark.parametrize(
    "extremes", [(127, 127), (-128, -128), (64, 65), (-64, -65), (32, 33), (-33, -32), (127, -128)]
)
@pytest.mark.parametrize("density", [1, 0.02])
def test_the_largest_levels_saturate_nothing(extremes, density):
    rng = np.random.default_rng(0)
    w = np.int8(rng.choice(extremes, (40, 520))) * (rng.random((40, 65)) < density).repeat(8, 1)
    x = np.full((13, 520), 255, np.uint8)
    assert_same(tl.requantized_linear(tl.tensor(x), tl.tensor(w)), np.int32(x.astype(int) @ w.T))


@pytest.mark.parametrize("shape", [(9,), (2, 700, 9), (0, 9), (3, 0)])
def test_linear_layers_add_a_float_bias_after_the_scale_and_round_ties_to_even(shape):
    rng = np.random.default_rng(1)
    x, w = levels(rng, shape, np.int8) // 16, levels(rng, (21, shape[-1]), np.int8) // 16
    bias, options = (
        np.float32(range(21)) / 2,
        {"scale": tl.tensor(0.5), "output_zero_point": tl.tensor(np.int8(3))},
    )
    wanted = saturated(x.astype(int) @ w.T / 2 + bias, 3, np.int8)
    assert_same(tl.requantized_linear(tl.tensor(x), tl.tensor(w), tl.tensor(bias), **options), wanted)


def test_scales_that_are_not_finite_give_the_same_levels_everywhere():
    x, w = tl.ones(1, 1, dtype=tl.uint8), tl.ones(5, 1, dtype=tl.int8)
    scale = tl.tensor([np.inf, -np.inf, np.nan, 3e9, -3e9])
    result = tl.requantized_linear(x, w, scale=scale, output_zero_point=tl.tensor(np.uint8(9)))
    assert result.tolist() == [[255, 0, 255, 255, 0]]


@quick
@given(seeds, st.sampled_from([1, 5, 70]), st.booleans())
def test_pooling(seed, channels, counts_padding):
    rng = np.random.default_rng(seed)
    x, kernel, stride, pads, dilation = random_window(rng, channels)
    taps = [seen for _, seen in taps_of(x, kernel, stride, pads, dilation, np.iinfo(x.dtype).min)]
    assert_same(tl.quantized_max_pool(tl.tensor(x), kernel, stride, pads, dilation), np.max(taps, 0))
    given, wanted = quantization(rng, x.dtype.type), quantization(rng, np.int8)
    sums, counts = (
        np.float32(sum(seen for _, seen in taps_of(each, kernel, stride, pads, [1] * len(kernel), filler)))
        for each, filler in ((x.astype(int) - given.zero_point, 0), (np.ones(x.shape), counts_padding))
    )
    means = sums * (np.float32(given.scale) / np.float32(wanted.scale)) / np.maximum(counts, 1)
    result = tl.quantized_avg_pool(
        tl.tensor(x), kernel, stride, pads, False, counts_padding, quantization=given, output=wanted
    )
    assert_same(result, saturated(means, wanted.zero_point, np.int8))


@quick
@given(seeds, st.lists(st.sampled_from([0, 1, 2, 5, 37]), max_size=3))
def test_sums_and_products_are_those_of_the_dequantized_operands(seed, shape):
    rng, operands = np.random.default_rng(seed), []
    for _ in range(2):
        own = [size if rng.random() < 0.7 else 1 for size in shape][rng.integers(2) :]
        order = rng.permutation(len(own))
        x = tl.tensor(levels(rng, [own[dim] for dim in order])).permute(np.argsort(order).tolist())
        operands.append((x, quantization(rng, x.numpy().dtype.type)))
    (a, first), (b, second), wanted = *operands, quantization(rng, np.uint8)
    for fused, plain in ((tl.quantized_add, tl.add), (tl.quantized_mul, tl.mul)):
        real = plain(tl.dequantize_linear(a, *first[:2]), tl.dequantize_linear(b, *second[:2]))
        result = fused(a, b, quantizations=(first, second), output=wanted, bounds=(3, 250))
        assert_same(result, tl.quantize_linear(real, *wanted).numpy().clip(3, 250))


@pytest.mark.parametrize("dtype", BYTES)
def test_lookups_start_at_the_lowest_level_and_keep_the_memory_order(dtype):
    rng = np.random.default_rng(2)
    x, table = levels(rng, (9, 50), dtype), levels(rng, 256, np.int8)
    result = tl.quantized_lookup(tl.tensor(x)[::2].T, tl.tensor(table))
    assert_same(result, table[x[::2].T.astype(int) - np.iinfo(dtype).min])
    assert result.stride(0) == 1


IMAGE, FILTERS = tl.zeros(1, 4, 5, 5, dtype=tl.uint8), tl.zeros(6, 4, 3, 3, dtype=tl.int8)
ZERO, UNIT = tl.zeros((), dtype=tl.uint8), tl.Quantization(1)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: tl.quantized_conv(IMAGE.float(), FILTERS), "uint8 or int8"),
        (lambda: tl.quantized_conv(IMAGE[:, :3], FILTERS), "does not suit"),
        (lambda: tl.quantized_conv(IMAGE, FILTERS, groups=4), "cannot be split"),
        (lambda: tl.quantized_conv(IMAGE, FILTERS, dilation=3), "does not fit"),
        (lambda: tl.quantized_conv(IMAGE, FILTERS, tl.zeros(6)), "bias must be int32"),
        (lambda: tl.quantized_conv(IMAGE, FILTERS, scale=tl.ones(5)), "one or as many"),
        (lambda: tl.quantized_conv(IMAGE, FILTERS, scale=tl.ones(6).half()), "must be float32"),
        (lambda: tl.quantized_conv(IMAGE, FILTERS, output_zero_point=ZERO), "together with a scale"),
        (lambda: tl.quantized_conv(IMAGE, FILTERS, input_zero_point=ZERO.int()), "of its own dtype"),
        (lambda: tl.quantized_conv(IMAGE, FILTERS, bounds=(0, 6)), "need its zero point"),
        (lambda: tl.quantized_conv(IMAGE, tl.pack_conv_weight(FILTERS.float())), "cannot use"),
        (lambda: tl.conv2d(IMAGE.float(), tl.pack_quantized_weight(FILTERS)), "cannot use"),
        (
            lambda: tl.nn.functional.linear(IMAGE.float(), tl.pack_quantized_weight(IMAGE[0, 0])),
            "quantized layers",
        ),
        (lambda: tl.quantized_linear(IMAGE, tl.pack_quantized_weight(IMAGE[0, 0])), "quantized layers"),
        (lambda: tl.requantized_linear(IMAGE, FILTERS), "cannot use"),
        (lambda: tl.requantized_linear(IMAGE, FILTERS.flatten(1)), "cannot multiply"),
        (lambda: tl.pack_quantized_weight(FILTERS, ZERO), "zero point"),
        (lambda: tl.quantized_max_pool(IMAGE[0, 0], 2), "spatial dimensions"),
        (lambda: tl.quantized_avg_pool(IMAGE, 2, quantization=UNIT, output=tl.Quantization(0)), "a scale"),
        (lambda: tl.quantized_add(IMAGE, IMAGE[0, :3], quantizations=(UNIT, UNIT), output=UNIT), "broadcast"),
        (lambda: tl.quantized_add(IMAGE, FILTERS, quantizations=(UNIT, UNIT), output=UNIT), "not describe"),
        (
            lambda: tl.quantized_mul(ZERO, ZERO, quantizations=(UNIT, UNIT), output=UNIT, bounds=(9, 1)),
            "order",
        ),
        (lambda: tl.quantized_lookup(IMAGE, ZERO), "256 entries"),
    ],
)
def test_bad_arguments_are_named(call, cause):
    with pytest.raises(RuntimeError, match=cause):
        call()
