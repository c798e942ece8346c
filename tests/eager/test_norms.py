import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.nn_cases import all_floats, assert_rounded_once, floats, normal, operands, quick, sizes

import tensorlib as tl
from tensorlib.nn import functional as F


def standardized(x, axes, eps=1e-5):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + eps)


@quick
@given(st.data(), sizes(3, 1, 19), st.integers(1, 3), floats, floats, floats)
def test_layer_and_rms_norm_mix_dtypes(data, shape, rank, dtype, weight_dtype, out_dtype):
    row, axes = shape[-rank:], tuple(range(-rank, 0))
    x, values = data.draw(operands(shape, dtype))
    (weight, gain), (bias, shift) = (data.draw(operands(row, weight_dtype)) for _ in range(2))
    got = F.layer_norm(x, row, weight, bias, out_dtype=getattr(tl, out_dtype))
    assert_rounded_once(got, standardized(values, axes) * gain + shift, out_dtype)
    got = F.rms_norm(x, list(row), weight, 1e-6, out_dtype=getattr(tl, out_dtype))
    assert_rounded_once(got, values / np.sqrt((values**2).mean(axes, keepdims=True) + 1e-6) * gain, out_dtype)


@quick
@given(st.data(), sizes(3, 1, 3), st.lists(st.integers(2, 6), min_size=1, max_size=3), all_floats, floats)
def test_channel_norms(data, counts, spatial, dtype, weight_dtype):
    images, groups, width = counts
    x, values = data.draw(operands((images, groups * width, *spatial), dtype))
    vectors = [normal(groups * width, weight_dtype, seed) for seed in range(3)]
    vectors.append(np.abs(vectors[0]) + vectors[0].dtype.type(0.5))
    weight, bias, mean, variance = map(tl.from_numpy, vectors)
    gain, shift, center, spread = (each.astype(float).reshape(-1, *[1] * len(spatial)) for each in vectors)
    positions = tuple(range(2, values.ndim))
    for got, unit in [
        (F.group_norm(x, groups, weight, bias), standardized(values.reshape(images, groups, -1), 2)),
        (F.instance_norm(x, weight=weight, bias=bias), standardized(values, positions)),
        (F.batch_norm(x, mean, variance, weight, bias), (values - center) / np.sqrt(spread + 1e-5)),
        (F.batch_norm(x, None, None, weight, bias, training=True), standardized(values, (0, *positions))),
    ]:
        assert_rounded_once(got, unit.reshape(values.shape) * gain + shift, dtype, noise=2e-5)


def test_float64_keeps_its_precision():
    values = normal((3, 7), "float64")
    assert_rounded_once(F.layer_norm(tl.from_numpy(values), [7]), standardized(values, 1), "float64")


def test_squares_that_overflow_half_do_no_harm():
    x = tl.tensor([[[60000.0, -60000.0]]], dtype=tl.float16)
    for got in (F.layer_norm(x, [2], eps=1e-12), F.rms_norm(x, [2]), F.group_norm(x, 1), F.instance_norm(x)):
        assert got.tolist() == [[[1, -1]]]
    assert_rounded_once(F.normalize(x, dim=2), np.array([[[1, -1]]]) / 2**0.5, "float16")
    assert F.cosine_similarity(x, -x, dim=2).tolist() == [[-1]]
    assert F.normalize(x * 0, dim=2).tolist() == [[[0, 0]]]


def test_channels_last_is_kept():
    x = tl.from_numpy(normal((2, 3, 5, 4), "float16")).permute(0, 3, 1, 2)
    assert F.group_norm(x, 2).stride() == F.batch_norm(x, tl.zeros(4), tl.ones(4)).stride() == x.stride()


def test_local_response_norm():
    values = normal((2, 5, 3), "float16")
    squares = np.pad(values.astype(float) ** 2, [(0, 0), (2, 1), (0, 0)])
    want = values / (2 + 0.5 * sum(squares[:, i : i + 5] for i in range(4)) / 4) ** 0.75
    assert_rounded_once(F.local_response_norm(tl.from_numpy(values), 4, alpha=0.5, k=2), want, "float16")


@pytest.mark.parametrize("shape", [(0, 4, 3), (2, 4, 0)])
def test_empty_input(shape):
    x = tl.zeros(shape)
    assert F.layer_norm(x, shape[-1:]).shape == F.group_norm(x, 2).shape == F.instance_norm(x).shape == shape


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: F.layer_norm(x, [4]), RuntimeError, "normalized shape"),
        (lambda x: F.layer_norm(x, [3], tl.ones(4)), RuntimeError, "weight or bias"),
        (lambda x: F.rms_norm(x.long(), [3]), RuntimeError, "floating-point"),
        (lambda x: F.layer_norm(x, [3], [1, 1, 1]), TypeError, "Tensor, list"),
        (lambda x: F.group_norm(x, 3), RuntimeError, "3 groups"),
        (lambda x: F.batch_norm(x, tl.ones(3), tl.ones(3)), RuntimeError, "each channel"),
        (lambda x: F.batch_norm(x, tl.ones(4), tl.ones(4), training=True), NotImplementedError, "inference"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call(tl.ones(2, 4, 3))
