"""ONNX Runtime's attention operators, and what ONNX's node suite leaves out of the standard one."""

import numpy as np
import pytest
from support.contrib_node import assert_both_widths_like_onnxruntime, integers, single_node
from support.graphs import load, normal, step_names

from onnx_frontend import InputError, ModelError


def int32(*values):
    return np.array(values, np.int32)


MASKS = {
    "none": None,
    "lengths": int32(5, 2),
    "empty": int32(5, 0),
    "spans": int32(5, 4, 0, 1),
    "keys": int32([1, 1, 0, 1, 1], [1, 1, 1, 0, 0]),
    "pairs": integers(0, (2, 5, 5), 0, 2) | np.eye(5, dtype=np.int32),
}
PROJECTION = [normal(0, (2, 5, 12)), normal(1, (12, 48), scale=0.3), normal(2, 48)]
COS, SIN = (function(normal(9, (16, 8), scale=3)) for function in (np.cos, np.sin))


@pytest.mark.parametrize("unidirectional", [0, 1])
@pytest.mark.parametrize("mask", MASKS)
def test_attention_masks(mask, unidirectional):
    penalty = -3.0 if unidirectional else -3.4028234e38
    assert_both_widths_like_onnxruntime(
        "Attention",
        [*PROJECTION, MASKS[mask]],
        fed=(0, 3),
        num_heads=2,
        unidirectional=unidirectional,
        mask_filter_value=penalty,
    )


def test_attention_with_past():
    inputs = [*PROJECTION, integers(1, (2, 8), 0, 5), normal(3, (2, 2, 2, 3, 8))]
    assert_both_widths_like_onnxruntime(
        "Attention", inputs, fed=(0, 3, 4), outputs="y present", num_heads=2, unidirectional=1
    )


@pytest.mark.parametrize("mask", ["none", "keys"])
def test_attention_with_bias_and_uneven_parts(mask):
    inputs = [*PROJECTION, MASKS[mask], None, normal(3, (1, 2, 5, 5))]
    assert_both_widths_like_onnxruntime(
        "Attention", inputs, fed=(0, 5), num_heads=2, qkv_hidden_sizes=(12, 12, 24), scale=0.2
    )


@pytest.mark.parametrize("columns", [(), (48,)])
def test_quantized_attention(columns):
    inputs = [
        integers(0, (2, 5, 12), 0, 256, np.uint8), integers(1, (12, 48), -60, 60, np.int8), normal(2, 48),
        np.array(0.01), np.array(normal(3, columns, scale=0.001, shift=0.007)), int32(8, 6),
        np.array(120, np.uint8), integers(4, columns, -3, 3, np.int8), normal(5, (2, 2, 2, 3, 8)),
    ]  # fmt: skip
    assert_both_widths_like_onnxruntime(
        "QAttention", inputs, outputs="y present", num_heads=2, unidirectional=1
    )


@pytest.mark.parametrize("mask", ["none", "lengths", "keys"])
def test_multi_head_cross_attention(mask):
    inputs = [
        normal(0, (2, 3, 16)),
        normal(1, (2, 5, 16)),
        normal(2, (2, 5, 8)),
        normal(3, 40),
        MASKS[mask],
        normal(4, (2, 1, 3, 5)),
    ]
    assert_both_widths_like_onnxruntime("MultiHeadAttention", inputs, fed=range(3), num_heads=2)


def test_multi_head_attention_on_cached_heads():
    inputs = [normal(0, (2, 1, 16)), normal(1, (2, 2, 5, 8)), normal(2, (2, 2, 5, 8)), normal(3, 48)]
    assert_both_widths_like_onnxruntime(
        "MultiHeadAttention", inputs, fed=range(3), num_heads=2, unidirectional=1
    )


@pytest.mark.parametrize("length", [1, 3])
def test_multi_head_attention_with_past(length):
    inputs = [
        *(normal(i, (2, length, 16)) for i in range(3)),
        None,
        None,
        None,
        normal(3, (2, 2, 4, 8)),
        normal(4, (2, 2, 4, 8)),
    ]
    assert_both_widths_like_onnxruntime(
        "MultiHeadAttention", inputs, fed=range(8), outputs="y k v", num_heads=2, unidirectional=1
    )


def test_multi_head_attention_scores():
    inputs = [
        *(normal(i, (2, 3, 16)) for i in range(3)),
        None,
        None,
        normal(5, (2, 2, 3, 7)),
        normal(3, (2, 2, 4, 8)),
        normal(4, (2, 2, 4, 8)),
    ]
    assert_both_widths_like_onnxruntime(
        "MultiHeadAttention", inputs, is_native=False, outputs="y k v scores", num_heads=2
    )


def test_packed_multi_head_attention_equals_the_plain_form():
    packed = normal(0, (2, 3, 2, 3, 8))
    plain = [packed[:, :, :, i].reshape(2, 3, 16) for i in range(3)]
    results = []
    for inputs in (plain, [packed], [plain[0], packed[:, :, :, 1:]]):
        model, feeds = single_node("MultiHeadAttention", inputs, num_heads=2)
        results.append(load(model).run(None, feeds)[0])
    np.testing.assert_array_equal(results[1:], [results[0]] * 2)


def grouped_inputs(length, cache, ends, is_packed=False):
    batch = len(ends)
    parts = [normal(i, (batch, length, heads * 16)) for i, heads in enumerate((4, 2, 2))]
    parts = [np.concatenate(parts, -1), None, None] if is_packed else parts
    past = [None if cache is None else normal(3 + i, (batch, 2, cache, 16)) for i in range(2)]
    return [*parts, *past, int32(*ends) - 1, np.array(max(ends), np.int32)]


GROUPED = {"fed": range(7), "outputs": "y k v", "num_heads": 4, "kv_num_heads": 2}
STEPS = {
    "prompt": (5, None, (5, 5)),
    "prompt with an empty cache": (5, 0, (5,)),
    "padded prompt": (5, 0, (5, 3)),
    "token": (1, 6, (7, 7)),
    "ragged token": (1, 6, (7, 4)),
    "token in a roomy cache": (1, 12, (7, 7)),
    "second prompt": (3, 4, (7,)),
}


@pytest.mark.parametrize("step", STEPS)
@pytest.mark.parametrize("form", ["plain", "rotary", "packed", "window", "bidirectional", "softcap"])
def test_group_query_attention(step, form):
    inputs = grouped_inputs(*STEPS[step], is_packed=form == "packed")
    inputs += [COS, SIN] if form in ("rotary", "packed") else []
    attributes = {
        "rotary": {"do_rotary": 1},
        "packed": {"do_rotary": 1, "rotary_interleaved": 1, "scale": 0.4},
        "window": {"local_window_size": 3},
        "bidirectional": {"causal": 0},
        "softcap": {"softcap": 1.5, "smooth_softmax": 1},
    }.get(form, {})
    assert_both_widths_like_onnxruntime(
        "GroupQueryAttention", inputs, is_native=form != "softcap", **GROUPED, **attributes
    )


@pytest.mark.parametrize("step", ["prompt", "ragged token", "second prompt"])
@pytest.mark.parametrize("sinks", [None, normal(7, 4)])
def test_group_query_attention_with_positions_and_bias(step, sinks):
    length, _, ends = STEPS[step]
    positions = integers(0, (len(ends), length), 0, 9, np.int64)
    inputs = [*grouped_inputs(*STEPS[step]), COS, SIN, positions, normal(6, (1, 4, length, max(ends))), sinks]
    assert_both_widths_like_onnxruntime(
        "GroupQueryAttention", inputs, is_native=sinks is None, do_rotary=1, **GROUPED
    )


@pytest.mark.parametrize("stage", [1, 2])
def test_group_query_attention_scores(stage):
    options = GROUPED | {"outputs": "y k v scores", "qk_output": stage, "softcap": 2.0}
    inputs = [*grouped_inputs(*STEPS["second prompt"]), None, None, None, normal(6, (1, 4, 3, 7))]
    assert_both_widths_like_onnxruntime("GroupQueryAttention", inputs, is_native=False, **options)


def test_group_query_attention_norms_each_head():
    inputs, weights = grouped_inputs(*STEPS["token"]), [np.full(16, 0.5), np.full(16, 2.0)]
    model, feeds = single_node("GroupQueryAttention", [*inputs, *[None] * 7, *weights], **GROUPED)
    plain, normed = single_node("GroupQueryAttention", inputs, **GROUPED)
    for name, weight in zip(("in0", "in1"), weights, strict=True):
        heads = feeds[name].reshape(2, 1, -1, 16)
        normed[name] = (heads / np.sqrt((heads**2).mean(-1, keepdims=True) + 1e-6) * weight).reshape(2, 1, -1)
    np.testing.assert_allclose(load(model).run(None, feeds)[0], load(plain).run(None, normed)[0], atol=1e-5)


@pytest.mark.parametrize("interleaved", [0, 1])
@pytest.mark.parametrize("positions", [np.array([3]), integers(0, (2, 5), 0, 16, np.int64)])
@pytest.mark.parametrize(
    ("shape", "attributes"),
    [((2, 5, 48), {}), ((2, 3, 5, 16), {}), ((2, 5, 48), {"num_heads": 2, "rotary_embedding_dim": 16})],
)
def test_rotary_embedding(shape, attributes, positions, interleaved):
    inputs = [normal(0, shape), positions, COS, SIN]
    assert_both_widths_like_onnxruntime(
        "RotaryEmbedding", inputs, fed=(0, 1), interleaved=interleaved, **attributes
    )


def test_standard_attention_is_one_native_call():
    inputs = [
        normal(0, (2, 4, 3, 8)),
        normal(1, (2, 2, 3, 8)),
        normal(2, (2, 2, 3, 8)),
        None,
        normal(3, (2, 2, 4, 8)),
        normal(4, (2, 2, 4, 8)),
    ]
    options = {"fed": range(6), "outputs": "y k v", "domain": "", "is_causal": 1}
    assert_both_widths_like_onnxruntime("Attention", inputs, **options)
    assert step_names(load(single_node("Attention", inputs, np.float16, **options)[0])) == [
        "Concat",
        "Concat",
        "ScaledAttention",
    ]


def test_standard_attention_of_unknown_rank():
    inputs = [normal(0, (2, 3, 16)), normal(1, (2, 5, 8)), normal(2, (2, 5, 8)), normal(3, (3, 4))]
    options = {"fed": range(4), "domain": "", "q_num_heads": 4, "kv_num_heads": 2}
    models = [single_node("Attention", inputs, sizes=sizes, **options) for sizes in ("unranked", "fixed")]
    np.testing.assert_array_equal(*(load(model).run(None, feeds)[0] for model, feeds in models))


@pytest.mark.parametrize(
    ("name", "inputs", "attributes", "message"),
    [
        ("Attention", PROJECTION, {"num_heads": 5}, "5 heads"),
        ("Attention", PROJECTION, {"num_heads": 0}, "0 heads"),
        ("Attention", PROJECTION, {}, "num_heads is missing"),
        ("Attention", PROJECTION, {"num_heads": 2, "do_rotary": 1}, "do_rotary"),
        ("Attention", [*PROJECTION, normal(0, 2)], {"num_heads": 2}, "mask_index cannot be"),
        ("Attention", [*PROJECTION[:2], normal(0, 1)], {"num_heads": 2}, "bias must have the shape"),
        (
            "Attention",
            [*PROJECTION, None, normal(3, (2, 2, 2, 9, 8))],
            {"num_heads": 2, "past_present_share_buffer": 1},
            "needs past_sequence_length",
        ),
        (
            "GroupQueryAttention",
            grouped_inputs(1, 6, (7,)),
            {"num_heads": 4, "kv_num_heads": 1},
            "do not agree",
        ),
        ("GroupQueryAttention", grouped_inputs(1, 6, (7,)), GROUPED | {"do_rotary": 1}, "needs cos_cache"),
        (
            "GroupQueryAttention",
            grouped_inputs(1, 6, (7,)),
            GROUPED | {"k_quant_type": "PER_TENSOR"},
            "k_quant_type",
        ),
    ],
)
def test_bad_node_is_refused(name, inputs, attributes, message):
    with pytest.raises(ModelError, match=message):
        load(single_node(name, inputs, **attributes)[0])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"in5": int32(9)}, "seqlens_k"),
        ({"in5": int32(-3)}, "seqlens_k"),
        ({"in6": np.array(2**30, np.int32)}, "total_sequence_length"),
    ],
)
def test_bad_lengths_are_refused(changes, message):
    model, feeds = single_node("GroupQueryAttention", grouped_inputs(1, 6, (7,)), **GROUPED)
    with pytest.raises((InputError, ModelError), match=message):
        load(model).run(None, feeds | changes)


@pytest.mark.parametrize("start", [-1, 12])
def test_position_outside_the_cache_is_refused(start):
    model, feeds = single_node(
        "RotaryEmbedding", [normal(0, (2, 5, 48)), np.array([start]), COS, SIN], fed=(0, 1)
    )
    with pytest.raises((InputError, ModelError), match="out of"):
        load(model).run(None, feeds)
