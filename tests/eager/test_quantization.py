"""Quantization and exact 8-bit products."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.strided_cases import (
    SEEDS,
    arrays,
    assert_rounded_once,
    assert_same,
    of,
    quick,
    strided,
    with_thread_counts,
)

import tensorlib as tl

BYTES = st.sampled_from([np.uint8, np.int8])
KERNEL_FLOATS = st.sampled_from([np.float16, np.float32])
LENGTHS = st.sampled_from([1, 2, 3, 5, 8, 17, 33, 67, 0])


def extreme_bytes(rng, shape, dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    return np.array(rng.integers(low - 200, high + 200, shape)).clip(low, high).astype(dtype)


@settings(quick, max_examples=80)
@given(SEEDS, LENGTHS, LENGTHS, LENGTHS | st.just(2051), BYTES, BYTES, KERNEL_FLOATS, st.booleans())
def test_integer_products_are_exact(seed, m, n, k, a_type, b_type, dtype, per_feature):
    rng, each = np.random.default_rng(seed), (n,) if per_feature else ()
    a, b = extreme_bytes(rng, (k, m), a_type).T, extreme_bytes(rng, (n, k), b_type)
    a_zero, b_zero = extreme_bytes(rng, (), a_type), extreme_bytes(rng, each, b_type)
    assert_same(tl.quantized_linear(of(a), of(b)), a.astype(np.int32) @ b.astype(np.int32).T)

    exact = (a.astype(np.int32) - a_zero) @ (b.astype(np.int32).T - b_zero)
    zeros, weight = (
        {"input_zero_point": of(a_zero), "weight_zero_point": of(b_zero)},
        tl.pack_linear_weight(of(b)),
    )
    assert_same(tl.quantized_linear(of(a), weight, **zeros), exact)

    scale, bias, residual = (strided(seed, shape, dtype) for shape in (each, (n,), (m, n)))
    result = tl.quantized_linear(
        of(a), weight, tl.from_numpy(bias), input_scale=of(2.0**-14, np.float32), weight_scale=of(scale),
        residual=tl.from_numpy(residual), activation="relu", out_dtype=of(bias).dtype, **zeros,
    )  # fmt: skip
    scaled = exact * 2.0**-14 * scale
    assert_rounded_once(result, np.maximum(scaled + bias + residual, 0), dtype, np.abs(scaled) + 12)


@pytest.mark.parametrize("rows", [1, 40])
def test_the_largest_products_do_not_saturate(rows):
    a, b = np.full((rows, 1027), 255, np.uint8), np.tile(np.int8([[127], [-128], [90]]), (90, 1027))
    assert_same(with_thread_counts(lambda: tl.quantized_linear(of(a), of(b))), a.astype(np.int32) @ b.T)


@quick
@given(arrays(KERNEL_FLOATS, min_size=1))
def test_dynamic_quantization_follows_its_definition(a):
    q, scale, zero = tl.dynamic_quantize_linear(tl.from_numpy(a))
    wide = a.astype(np.float32)
    step = (wide.max(initial=0) - wide.min(initial=0)) / np.float32(255)
    origin = np.rint(-wide.min(initial=0) / step)
    assert_same(scale, step)
    assert_same(zero, origin.astype(np.uint8))
    assert_same(q, (np.rint(wide / step) + origin).clip(0, 255).astype(np.uint8))
    assert_same(tl.quantize_linear(tl.from_numpy(a), scale, zero), q.numpy())
    assert_same(tl.dequantize_linear(q, scale, zero), (q.numpy() - origin) * step)


@pytest.mark.parametrize("values, scale", [([0] * 11, 1), ([], 1), ([1] * 40 + [np.nan], np.nan)])
def test_scale_of_degenerate_input(values, scale):
    assert_same(tl.dynamic_quantize_linear(of(values, np.float32))[1], np.float32(scale))


@pytest.mark.parametrize("seed", range(40))
def test_values_beside_a_tie_are_quantized_as_by_true_division(seed):
    top = np.float32(np.exp(np.random.default_rng(seed).uniform(-60, 60)))
    scale = top / np.float32(255)
    ties = (np.arange(255, dtype=np.float32) + 0.5) * scale
    x = np.append((ties.view(np.int32)[:, None] + np.arange(-2, 3, dtype=np.int32)).view(np.float32), top)
    np.testing.assert_array_equal(tl.dynamic_quantize_linear(of(x))[0].numpy(), np.rint(x / scale))


def test_ties_round_to_even_before_the_shift():
    x = np.arange(-101, 155, dtype=np.float32) + 0.5
    x[0], x[-1] = -101, 154
    q = with_thread_counts(lambda: tl.dynamic_quantize_linear(of(np.tile(x, 1000)))[0])
    assert_same(q, np.tile(np.rint(x) + 101, 1000).astype(np.uint8))


@pytest.mark.parametrize(
    "call",
    [
        lambda q: tl.quantized_linear(q, q.T),
        lambda q: tl.quantized_linear(q.float(), q),
        lambda q: tl.quantized_linear(q, q, weight_zero_point=q[0]),
        lambda q: tl.quantized_linear(q, q, input_scale=of(1, np.float32)),
        lambda q: tl.quantize_linear(q.float(), 1.0, dtype=tl.int64),
        lambda q: tl.dynamic_quantize_linear(q),
    ],
)
def test_bad_quantized_operands(call):
    with pytest.raises(RuntimeError):
        call(of(np.zeros((2, 3)), np.uint8))


@pytest.mark.parametrize("zero", [0, 100, 128, 255])
@pytest.mark.parametrize("share_of_outliers", [0, 0.005, 0.03, 1])
@pytest.mark.parametrize(("rows", "depth"), [(1, 1027), (13, 130), (120, 64)])
def test_products_are_exact_however_many_activations_could_saturate(zero, share_of_outliers, rows, depth):
    rng = np.random.default_rng(zero)
    at_the_limit = zero + rng.choice([-64, 64], (rows, depth))
    beyond = zero + rng.choice([-255, -129, -128, -65, 65, 127, 128, 255], (rows, depth))
    a = np.where(rng.random((rows, depth)) < share_of_outliers, beyond, at_the_limit).clip(0, 255)
    weight = rng.choice([127, 127, -128], (37, depth))
    got = tl.quantized_linear(of(a, np.uint8), of(weight, np.int8), input_zero_point=of(zero, np.uint8))
    assert_same(got, ((a - zero) @ weight.T).astype(np.int32))


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int16, np.int32, np.int64])
@pytest.mark.parametrize("count", [1, 19])
def test_weight_zero_points_may_have_any_integer_dtype(dtype, count):
    rng = np.random.default_rng(count)
    a, weight = rng.integers(0, 256, (7, 9)), rng.integers(-128, 128, (19, 9))
    zeros = rng.integers(-128, 128, 2 * count).astype(dtype)[::2]
    got = tl.quantized_linear(of(a, np.uint8), of(weight, np.int8), weight_zero_point=tl.from_numpy(zeros))
    assert_same(got, (a @ (weight.T - zeros.astype(np.int64))).astype(np.int32))
