import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.nn_cases import (
    all_floats,
    assert_rounded_once,
    attend,
    causal_mask,
    floats,
    normal,
    operands,
    quick,
    rotate,
    sizes,
)

import tensorlib as tl
from tensorlib.nn import functional as F

lengths = st.integers(1, 20) | st.sampled_from([65, 257, 530])


@settings(quick, max_examples=80)
@given(st.data(), sizes(3, 1, 3), st.integers(1, 20) | st.just(70), lengths, sizes(2, 1, 36), all_floats)
def test_attention(data, counts, queries, keys, depths, dtype):
    batch, key_heads, group = counts
    q, q64 = data.draw(operands((batch, key_heads * group, queries, depths[0]), dtype))
    (k, k64), (v, v64) = (data.draw(operands((batch, key_heads, keys, each), dtype)) for each in depths)
    mask, added, offset = None, 0.0, data.draw(st.sampled_from([None, 0, keys - queries]))
    if kind := data.draw(st.sampled_from([None, "bool", "float"])):
        shapes = [(queries, keys), (batch, 1, 1, keys), (*q.shape[:3], keys), (queries, 1)]
        mask, added = data.draw(operands(data.draw(st.sampled_from(shapes)), dtype))
        if kind == "bool":
            mask, added = mask > 0, np.where(added > 0, 0, -np.inf)
    if offset is not None:
        added = added + causal_mask(queries, keys, offset)
    scale = data.draw(st.sampled_from([None, 0.3]))
    got = F.scaled_dot_product_attention(
        q, k, v, mask, is_causal=offset is not None, scale=scale, enable_gqa=True, causal_offset=offset or 0
    )
    assert_rounded_once(got, attend(q64, k64, v64, added, scale), dtype)


@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize("kept", [slice(None), slice(600, 610), slice(3), slice(0)])
def test_one_token_over_a_long_cache(dtype, kept):
    shapes = (2, 6, 1, 72), (2, 2, 1100, 72), (2, 2, 1100, 44)
    q, k, v = (normal(shape, dtype, seed) for seed, shape in enumerate(shapes))
    k[:, :, 900] *= 30
    added = np.full((1, 1100), -np.inf)
    added[:, kept] = 0
    got = F.scaled_dot_product_attention(*map(tl.from_numpy, (q, k, v, added == 0)), enable_gqa=True)
    assert_rounded_once(got, attend(*(x.astype(float) for x in (q, k, v)), added, None), dtype)


def test_a_nan_late_in_a_long_cache_reaches_the_result():
    q, k = tl.ones(1, 1, 8), tl.ones(1, 1024, 8)
    k[0, 768:] = tl.nan
    assert F.scaled_dot_product_attention(q, k, tl.ones(1, 1024, 8)).isnan().all()


def test_scores_beyond_the_range_of_half():
    q = tl.full((1, 1, 2, 4), 300.0, dtype=tl.float16)
    v = tl.tensor([[[[1.0], [3.0]]]], dtype=tl.float16)
    assert F.scaled_dot_product_attention(q, q, v).flatten().tolist() == [2, 2]


@pytest.mark.parametrize("queries", [1, 150])
def test_the_thread_count_changes_nothing(queries):
    shapes = (1, 6, queries, 64), (1, 2, 700, 64), (1, 2, 700, 64), (1, 32, 30, 30), (48, 32, 3, 3)
    q, k, v, image, kernels = (tl.from_numpy(normal(shape, "float32", i)) for i, shape in enumerate(shapes))
    results, before = set(), tl.get_num_threads()
    try:
        for threads in (1, 2, 5):
            tl.set_num_threads(threads)
            attended = F.scaled_dot_product_attention(q, k, v, enable_gqa=True)
            results.add(attended.numpy().tobytes() + F.conv2d(image, kernels).numpy().tobytes())
    finally:
        tl.set_num_threads(before)
    assert len(results) == 1


@quick
@given(st.data(), st.integers(1, 20), st.integers(0, 3), st.booleans(), floats, floats)
def test_rotary_embedding(data, pairs, unrotated, interleaved, dtype, table_dtype):
    width = 2 * pairs
    x, want = data.draw(operands((2, 3, 5, width + unrotated), dtype))
    (cos, cos64), (sin, sin64) = (data.draw(operands((5, width), table_dtype)) for _ in range(2))
    order = np.arange(width).reshape(pairs, 2).T.ravel() if interleaved else np.arange(width)
    want[..., order] = rotate(want[..., order], cos64[:, order], sin64[:, order])
    assert_rounded_once(F.rotary_embedding(x, cos, sin, interleaved=interleaved), want, dtype)


@pytest.mark.parametrize("key", [(1, 4, 3, 7), (1, 3, 3, 8), (1, 2, 3, 8)])
def test_shapes_that_do_not_agree(key):
    with pytest.raises(RuntimeError, match="scaled_dot_product_attention"):
        F.scaled_dot_product_attention(tl.ones(1, 4, 2, 8), tl.ones(key), tl.ones(key))


def test_rotary_embedding_into_bfloat16():
    x, cos, sin = (tl.from_numpy(normal((4, 4), "float32", seed)).bfloat16() for seed in range(3))
    want = F.rotary_embedding(x.float(), cos.float(), sin.float()).bfloat16()
    assert tl.equal(F.rotary_embedding(x, cos, sin), want)
    assert tl.equal(F.rotary_embedding(x.float(), cos, sin, out_dtype=tl.bfloat16), want)
