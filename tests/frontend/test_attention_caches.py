"""Caches that have room, slide, are shared or are written in place; and attention by blocks of queries."""

import numpy as np
import pytest
from support.contrib_node import assert_both_widths_like_onnxruntime, integers, single_node
from support.graphs import load, normal
from support.repeats import same_when_recorded
from support.single_node import onnxruntime_results

import tensorlib as tl
from onnx_frontend import InputError
from onnx_frontend.ops._caches import in_place
from onnx_frontend.ops.contrib import _fixed_caches
from onnx_frontend.ops.slicing import concat
from tensorlib._core.watching import Watcher

GROUPED = {"fed": range(17), "outputs": "y k v", "num_heads": 4, "kv_num_heads": 2}
COS, SIN = (function(normal(9, (320, 8), scale=3)) for function in (np.cos, np.sin))


def grouped_inputs(length, rows, ends, new_keys=None):
    batch, new_keys = len(ends), length if new_keys is None else new_keys
    new = [normal(1 + i, (batch, new_keys, 32)) for i in range(2)]
    past = [normal(3 + i, (batch, 2, rows, 16)) for i in range(2)]
    return [normal(0, (batch, length, 64)), *new, *past, np.int32(ends) - 1, np.array(max(ends), np.int32)]


def ours_and_theirs(name, inputs, **options):
    model, feeds = single_node(name, inputs, **options)
    session = load(model)
    ours = same_when_recorded(lambda: session.run(None, feeds))
    theirs = onnxruntime_results(model, feeds)
    assert [each.shape for each in ours] == [each.shape for each in theirs]
    return list(zip(ours, theirs, strict=True))


@pytest.mark.parametrize("extras", [{}, {"softcap": 1.5, "smooth_softmax": 1}])
@pytest.mark.parametrize(
    ("length", "rows", "ends", "window"),
    [(200, 0, (200,), 5), (150, 40, (190,), 70), (140, 0, (140, 77), 80), (130, 0, (130, 9), -1)],
)
def test_blocks_of_queries(length, rows, ends, window, extras):
    inputs = [*grouped_inputs(length, rows, ends), None, None, None, normal(6, (1, 1, length, max(ends)))]
    ours, theirs = ours_and_theirs(
        "GroupQueryAttention", inputs, local_window_size=window, **GROUPED, **extras
    )[0]
    for sample, end in enumerate(ends):
        np.testing.assert_allclose(ours[sample, : end - rows], theirs[sample, : end - rows], atol=2e-5)


class LargestResult(Watcher):
    elements = 0

    def allocated(self, tensor):
        self.elements = max(self.elements, tensor.numel())


@pytest.mark.parametrize("extras", [{"local_window_size": 16}, {"softcap": 2.0}, {}])
def test_no_step_holds_a_value_for_each_pair_of_tokens(extras):
    inputs = grouped_inputs(1024, 0, (1024, 900))
    model, feeds = single_node("GroupQueryAttention", inputs, **GROUPED, **extras)
    session, largest = load(model), LargestResult()
    largest.start()
    try:
        session.run(None, feeds)
    finally:
        largest.stop()
    assert 0 < largest.elements < 1024 * 1024 // 2


@pytest.mark.parametrize("extras", [{}, {"softcap": 2.0}])
def test_rows_beyond_a_samples_length_are_not_read(extras):
    q, k, v = (normal(seed, (2, 2, rows, 8)) for seed, rows in enumerate((1, 6, 6)))
    inputs, options = [q, k, v, None, None, None, np.array([6, 3])], {"domain": "", "fed": range(7), **extras}
    model, feeds = single_node("Attention", inputs, **options)
    expected = load(model).run(None, feeds)
    feeds["in1"][1, :, 3:] = feeds["in2"][1, :, 3:] = np.nan
    np.testing.assert_array_equal(load(model).run(None, feeds), expected)


@pytest.mark.parametrize(("length", "rows", "total"), [(1, 5, 5), (3, 7, 7), (4, 4, 4), (1, 9, 6)])
@pytest.mark.parametrize("rotary", [0, 1])
def test_layer_without_keys_of_its_own(length, rows, total, rotary):
    inputs = grouped_inputs(length, rows, (total,), new_keys=0) + [COS, SIN] * rotary
    result, *caches = ours_and_theirs("GroupQueryAttention", inputs, do_rotary=rotary, **GROUPED)
    np.testing.assert_allclose(*result, atol=1e-5)
    for ours, theirs in caches:
        np.testing.assert_array_equal(ours[:, :, :total], theirs[:, :, :total])


@pytest.mark.parametrize("rows", [4, 7])
@pytest.mark.parametrize(
    ("length", "ends"),
    [(3, (3,)), (12, (12,)), (1, (4, 3)), (1, (9, 2, 8)), (1, (12,)), (5, (14,)), (9, (30,))],
)
def test_sliding_cache(rows, length, ends):
    inputs = [*grouped_inputs(length, rows, ends), COS, SIN, None, normal(6, (1, 4, length, max(ends)))]
    options = {"local_window_size": 4, "sliding_window_cache": 1, "do_rotary": 1}
    result, *caches = ours_and_theirs("GroupQueryAttention", inputs, **GROUPED, **options)
    np.testing.assert_allclose(*result, atol=1e-5)
    for sample, kept in enumerate(ends):
        while kept > rows:
            kept -= rows - 3
        for ours, theirs in caches:
            np.testing.assert_allclose(ours[sample, :, :kept], theirs[sample, :, :kept], atol=1e-5)


@pytest.mark.parametrize("extras", [{}, {"local_window_size": 12, "sliding_window_cache": 1}])
def test_padded_chunks_of_queries(extras):
    ends, counts = (9, 5, 3), (4, 2, 0)
    inputs = [*grouped_inputs(4, 12, ends), COS, SIN, *[None] * 7, np.int32(counts)]
    inputs[6] = np.array(12, np.int32)
    (ours, theirs), *caches = ours_and_theirs("GroupQueryAttention", inputs, do_rotary=1, **GROUPED, **extras)
    for sample, (end, count) in enumerate(zip(ends, counts, strict=True)):
        np.testing.assert_allclose(ours[sample, :count], theirs[sample, :count], atol=1e-5)
        for pair in caches:
            np.testing.assert_allclose(*(each[sample, :, :end] for each in pair), atol=1e-5)


@pytest.mark.parametrize(("bits", "dtype", "low"), [(8, np.int8, -128), (4, np.uint8, 0)])
@pytest.mark.parametrize(("kind", "shape"), [("PER_TENSOR", (1,)), ("PER_CHANNEL", (1, 2, 1, 16))])
@pytest.mark.parametrize(("length", "rows", "total"), [(3, 0, 3), (1, 4, 5)])
def test_quantized_cache(bits, dtype, low, kind, shape, length, rows, total):
    inputs = grouped_inputs(length, rows, (total,))
    inputs[3:5] = (integers(seed, (1, 2, rows, 2 * bits), low, low + 256, dtype) for seed in range(2))
    inputs += [None] * 5 + [2.0 ** (integers(seed, shape, 1, 4) - bits) for seed in range(2)]
    options = {"k_quant_type": kind, "v_quant_type": kind, "kv_cache_bit_width": bits}
    for pair in ours_and_theirs("GroupQueryAttention", inputs, **GROUPED, **options):
        np.testing.assert_allclose(*pair, atol=1e-5, strict=True)


def test_scores_are_as_wide_as_the_sequence():
    options = GROUPED | {"outputs": "y k v scores", "qk_output": 2}
    assert_both_widths_like_onnxruntime(
        "GroupQueryAttention", grouped_inputs(1, 8, (4,)), is_native=False, **options
    )


def fixed_cache_inputs(length, used):
    new = [normal(i, (4, length, 16)) for i in range(3)]
    return new, [normal(3 + i, (4, 2, 9, 8)) for i in range(2)], np.int32([used])


@pytest.mark.parametrize(
    ("length", "used", "has_beams"), [(1, 3, False), (1, 5, True), (3, 0, False), (2, 4, False)]
)
def test_multi_head_attention_with_a_fixed_cache(length, used, has_beams):
    new, past, count = fixed_cache_inputs(length, used)
    beams = integers(0, (2, 2, 9), 0, 2) if has_beams else None
    options = {"fed": range(10), "outputs": "y k v", "num_heads": 2, "unidirectional": 1}
    inputs = [*new, normal(5, 48), None, None, *past, count, beams]
    model, feeds = single_node("MultiHeadAttention", inputs, **options)
    result, *present = load(model).run(None, feeds)
    sources = np.arange(4)[:, None] if beams is None else beams.reshape(4, 9)[:, :used] + [[0], [0], [2], [2]]
    short = [each[sources, :, np.arange(used)].swapaxes(1, 2) for each in past]
    expected, *grown = onnxruntime_results(*single_node("MultiHeadAttention", inputs[:6] + short, **options))
    np.testing.assert_allclose(result, expected, atol=1e-5)
    for ours, theirs, name in zip(present, grown, ("in6", "in7"), strict=True):
        assert ours.shape == (4, 2, 9, 8)
        np.testing.assert_array_equal(ours[:, :, :used], feeds[name][:, :, :used])
        np.testing.assert_allclose(ours[:, :, used : used + length], theirs[:, :, used:], atol=1e-6)


def test_decoder_masked_cross_attention():
    inputs = [normal(0, (2, 1, 16)), normal(1, (2, 2, 5, 8)), normal(2, (2, 2, 5, 8))]
    assert_both_widths_like_onnxruntime("DecoderMaskedMultiHeadAttention", inputs, fed=range(3), num_heads=2)


def test_stacked_cache_of_fixed_size():
    projection, past = (
        [normal(0, (2, 2, 12)), normal(1, (12, 48)), normal(2, 48), None],
        normal(3, (2, 2, 2, 9, 8)),
    )
    options = {"fed": (0, 4, 6), "outputs": "y present", "num_heads": 2, "unidirectional": 1}
    inputs = [*projection, past, None, np.int32([3])]
    model, feeds = single_node("Attention", inputs, past_present_share_buffer=1, **options)
    result, present = load(model).run(None, feeds)
    expected, grown = onnxruntime_results(
        *single_node("Attention", [*projection, past[:, :, :, :3]], **options)
    )
    np.testing.assert_allclose(result, expected, atol=1e-4)
    np.testing.assert_allclose(present[:, :, :, :5], grown, atol=1e-5)


@pytest.mark.parametrize("used", [-1, 9, 20])
def test_full_cache_is_refused(used):
    new, past, count = fixed_cache_inputs(1, used)
    inputs = [*new, None, None, None, *past, count]
    model, feeds = single_node("MultiHeadAttention", inputs, fed=range(9), num_heads=2)
    with pytest.raises(InputError, match="cannot take"):
        load(model).run(None, feeds)


def test_offered_cache_is_written_once_and_only_in_its_new_rows():
    past, new = tl.zeros(2, 1, 4, 2), tl.ones(2, 1, 1, 2)
    arguments = new, tl.tensor([1, 2]), tl.tensor(3), past
    copied = _fixed_caches.update_cache(*arguments)
    assert not past.any()
    with in_place([past]):
        assert _fixed_caches.update_cache(*arguments) is past
        assert _fixed_caches.update_cache(new * 2, *arguments[1:]) is not past
    assert tl.equal(past, copied)


def test_sliding_cache_drops_rows_in_place():
    past = tl.arange(4.0).reshape(1, 1, 4, 1).clone()
    with in_place([past]):
        staged = _fixed_caches.stage_cache(tl.full((1, 1, 1, 1), 4.0), tl.tensor([4]), past)
        assert _fixed_caches.slide_cache(staged, past, tl.tensor([5]), window=4) is past
    assert past.flatten().tolist() == [1, 2, 3, 4]


@pytest.mark.parametrize("heads", [1, 2])
def test_concat_appends_only_where_the_past_lies_as_the_present_does(heads):
    memory = tl.arange(heads * 8.0)
    past, present = memory[: heads * 6].reshape(heads, 3, 2), memory.reshape(heads, 4, 2)
    new = -tl.ones(heads, 1, 2)
    expected = tl.cat([past, new], 1)
    with in_place([present]):
        result = concat(past, new, axis=1)
    assert tl.equal(result, expected)
    assert (result is present) == (heads == 1)
