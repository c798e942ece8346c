"""Norms and softmax read strided inputs where they lie."""

import numpy as np
import pytest

import tensorlib as tl

F = tl.nn.functional


def values(*shape, dtype=tl.float16):
    return tl.randn(shape, generator=tl.Generator()).to(dtype)


@pytest.mark.parametrize("dtype", [tl.float16, tl.float32])
@pytest.mark.parametrize("depth", [1, 5, 64, 67])
def test_strided_rows_give_the_bits_of_packed_ones(dtype, depth):
    fused, weight = values(2, 11, 3, 9, depth, dtype=dtype), values(depth)
    heads = fused[:, :, 1]
    views = heads, heads.transpose(1, 2), heads[:, :1].expand(2, 3, 9, depth), fused[:, 1:, 1:, 1:], heads[:0]
    for x in views:
        for call in (lambda x: F.rms_norm(x, [depth], weight)), (lambda x: x.softmax(-1)):
            got = call(x)
            assert got.is_contiguous() and tl.equal(got, call(x.contiguous()))


@pytest.mark.parametrize(("channels", "groups"), [(3, 3), (10, 2), (40, 40), (70, 1)])
@pytest.mark.parametrize("order", [(0, 2, 3, 1), (2, 1, 3, 0)])
@pytest.mark.parametrize("height", [2, 64, 101])
def test_group_norm_in_any_memory_order(channels, groups, order, height):
    x = values(2, channels, height, 3, dtype=tl.float32) + tl.linspace(100, 104, height)[:, None]
    x = x.permute(order).contiguous().permute(*np.argsort(order))
    weight, bias = values(2, channels)
    grouped = x.numpy().astype(float).reshape(2, groups, -1)
    unit = (grouped - grouped.mean(-1, keepdims=True)) / np.sqrt(grouped.var(-1, keepdims=True) + 1e-5)
    expected = unit.reshape(x.shape) * weight.numpy()[:, None, None] + bias.numpy()[:, None, None]
    got = F.group_norm(x, groups, weight, bias)
    assert got.stride() == x.stride()
    np.testing.assert_allclose(got.numpy(), expected, atol=1e-4)
    assert tl.equal(F.group_norm(x.half(), groups), F.group_norm(x.half().float(), groups).half())


def test_channels_last_group_norm_does_not_depend_on_threads():
    x = values(2, 3000, 64).mT
    with tl.num_threads(1):
        alone = F.instance_norm(x)
    with tl.num_threads(3):
        assert tl.equal(F.instance_norm(x), alone)
