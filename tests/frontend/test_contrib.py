"""ONNX Runtime's own activations, norms and products."""

import numpy as np
import pytest
from onnx import TensorProto, helper
from support.contrib_node import assert_both_widths_like_onnxruntime, integers, single_node
from support.graphs import load, normal, step_names

from onnx_frontend import InputError, ModelError

X, ROW = normal(0, (2, 5, 24), scale=2), normal(1, 24)


def scales(seed, shape):
    return np.array(np.random.default_rng(seed).uniform(0.005, 0.02, shape), np.float32)


@pytest.mark.parametrize(
    ("name", "inputs", "attributes"),
    [
        ("Gelu", [X], {}),
        ("BiasGelu", [X, ROW], {}),
        ("FastGelu", [X], {}),
        ("FastGelu", [X, ROW], {}),
        ("QuickGelu", [X], {}),
        ("QuickGelu", [X], {"alpha": 1.0}),
        ("SimplifiedLayerNormalization", [X * 300, ROW], {"domain": "", "epsilon": 1e-6}),
        ("SkipLayerNormalization", [X, X[::-1], ROW], {}),
        (
            "SkipLayerNormalization",
            [X, X[0], ROW, ROW[::-1], ROW * 2],
            {"outputs": "y - - sum", "epsilon": 0.1},
        ),
        ("SkipSimplifiedLayerNormalization", [X * 300, X[:1], ROW], {}),
        ("SkipSimplifiedLayerNormalization", [X[0], X[1], ROW, ROW * 2], {"outputs": "y - - sum"}),
    ],
)
def test_activations_and_norms(name, inputs, attributes):
    assert_both_widths_like_onnxruntime(name, inputs, **attributes)


def test_skip_norm_statistics():
    model, feeds = single_node("SkipLayerNormalization", [X, X, ROW], np.float16, outputs="y mean factor")
    _, mean, factor = load(model).run(None, feeds)
    total = 2 * feeds["in0"].astype(np.float64)
    np.testing.assert_allclose(mean, total.mean(-1, keepdims=True), atol=1e-6)
    np.testing.assert_allclose(factor, 1 / total.std(-1, keepdims=True), rtol=1e-5)


def test_skip_norm_of_a_sum_beyond_half():
    large = np.abs(X) * 1000 + 40000
    assert_both_widths_like_onnxruntime(
        "SkipSimplifiedLayerNormalization", [large, large[::-1], ROW], fed=(0, 1)
    )


def embedding_inputs(has_segments=True, mask=None, positions=None):
    segments = (integers(1, (2, 5), 0, 2), normal(4, (2, 24))) if has_segments else (None, None)
    tables = [normal(2, (30, 24)), normal(3, (9, 24)), segments[1]]
    return [integers(0, (2, 5), 0, 30), segments[0], *tables, ROW, ROW[::-1], mask, positions]


@pytest.mark.parametrize("has_segments", [False, True])
@pytest.mark.parametrize("positions", [None, integers(5, (1, 5), 0, 9), integers(5, (2, 5), 0, 9)])
def test_embed_layer_normalization(has_segments, positions):
    mask = np.array([[1] * 5, [1, 1, 0, 0, 0]], np.int32) if has_segments else None
    inputs = embedding_inputs(has_segments, mask, positions)
    assert_both_widths_like_onnxruntime(
        "EmbedLayerNormalization", inputs, fed=(0, 1, 7, 8), outputs="y counts sum"
    )


@pytest.mark.parametrize("ids", [[[30]], [[-1]], [[0] * 10]])
def test_token_or_position_outside_its_table_is_refused(ids):
    model, _ = single_node("EmbedLayerNormalization", embedding_inputs(False), sizes="unranked")
    with pytest.raises((InputError, ModelError), match="out of"):
        load(model).run(None, {"in0": np.array(ids, np.int32)})


@pytest.mark.parametrize(
    ("a", "b", "attributes"),
    [
        ((2, 3, 4), (4, 5), {"alpha": 0.5}),
        ((2, 4, 3), (5, 4), {"transA": 1, "transB": 1}),
        ((2, 3, 4), (2, 5, 4), {"transB": 1, "alpha": 0.125}),
        ((3, 2, 6, 4), (5, 2, 6, 4), {"transBatchA": 1, "transBatchB": 1, "transB": 1}),
        ((4,), (4, 5), {"transA": 1, "alpha": 2.0}),
    ],
)
def test_fused_matmul(a, b, attributes):
    assert_both_widths_like_onnxruntime("FusedMatMul", [normal(0, a), normal(1, b)], **attributes)


@pytest.mark.parametrize("columns", [(), (7,)])
@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
@pytest.mark.parametrize("is_bare", [False, True])
def test_8_bit_products(columns, dtype, is_bare):
    weight = integers(0, (24, 7), -60 * (dtype is np.int8), 60, dtype)
    zero, bias = (None, None) if is_bare else (integers(1, columns, 0, 9, dtype), normal(2, 7))
    assert_both_widths_like_onnxruntime("DynamicQuantizeMatMul", [X, weight, scales(3, columns), zero, bias])
    levels, own_zero = integers(4, X.shape, 0, 256, np.uint8), None if is_bare else np.array(99, np.uint8)
    inputs = [levels, weight, scales(5, ()), scales(3, columns), own_zero, zero, bias]
    assert_both_widths_like_onnxruntime("MatMulIntegerToFloat", inputs, fed=(0, 2, 4))


@pytest.mark.parametrize(
    ("bits", "zeros"), [(2, ""), (2, "packed"), (4, ""), (4, "packed"), (4, "float"), (8, ""), (8, "packed")]
)
@pytest.mark.parametrize("depth", [40, 64])
def test_matmul_n_bits(bits, zeros, depth):
    blocks = -(-depth // 16)
    zero_points = {
        "packed": integers(3, 7 * -(-blocks * bits // 8), 0, 256, np.uint8),
        "float": normal(3, (7, blocks), shift=8),
    }
    weight = integers(1, (7, blocks, 2 * bits), 0, 256, np.uint8)
    inputs = [
        normal(0, (2, 3, depth)),
        weight,
        scales(2, 7 * blocks),
        zero_points.get(zeros),
        None,
        normal(4, 7),
    ]
    assert_both_widths_like_onnxruntime("MatMulNBits", inputs, K=depth, N=7, bits=bits, block_size=16)


def test_matmul_n_bits_with_shuffled_groups():
    groups = np.random.default_rng(0).permutation(64).astype(np.int32) // 16
    inputs = [normal(0, (3, 64)), integers(1, (7, 4, 8), 0, 256, np.uint8), scales(2, (7, 4))]
    zeros, sizes = integers(3, (7, 4), 0, 16, np.uint8), {"K": 64, "N": 7, "block_size": 16}
    assert_both_widths_like_onnxruntime("MatMulNBits", [*inputs, zeros.astype(np.float32), groups], **sizes)
    # Given g_idx, ONNX Runtime 1.32 ignores packed zero points, so it is no oracle for them.
    forms = zeros.astype(np.float32), zeros[:, ::2] | zeros[:, 1::2] << 4
    models = [single_node("MatMulNBits", [*inputs, each, groups], fed=(0, 3), **sizes) for each in forms]
    np.testing.assert_array_equal(*(load(model).run(None, feeds)[0] for model, feeds in models))


@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize("has_zeros", [False, True])
def test_gather_from_packed_bytes(bits, has_zeros):
    zeros = integers(2, (9, -(-3 * bits // 8)), 0, 256, np.uint8) if has_zeros else None
    inputs = [
        integers(0, (9, 6 * bits), 0, 256, np.uint8),
        np.array([[8, -2], [0, 9]]),
        scales(1, (9, 3)),
        zeros,
    ]
    assert_both_widths_like_onnxruntime("GatherBlockQuantized", inputs, fed=(1,), bits=bits, block_size=16)


@pytest.mark.parametrize(("gather_axis", "quantize_axis"), [(0, 1), (1, 0), (1, 1)])
@pytest.mark.parametrize(("element", "low"), [(TensorProto.INT4, -8), (TensorProto.UINT4, 0)])
@pytest.mark.parametrize("has_zeros", [False, True])
def test_gather_from_4_bit_tensors(gather_axis, quantize_axis, element, low, has_zeros):
    def nibbles(shape):
        return helper.make_tensor("", element, shape, integers(0, shape, low, low + 16).ravel())

    blocks = (2, 35) if quantize_axis == 0 else (20, 3)
    inputs = [
        nibbles((20, 35)),
        np.array([19, -1, 3], np.int32),
        scales(1, blocks),
        nibbles(blocks) if has_zeros else None,
    ]
    assert_both_widths_like_onnxruntime(
        "GatherBlockQuantized",
        inputs,
        fed=(1,),
        block_size=16,
        gather_axis=gather_axis,
        quantize_axis=quantize_axis,
    )


@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize("form", ["bare", "states", "ragged", "short", "coupled", "softsign"])
def test_dynamic_quantize_lstm(direction, form):
    sides = 1 + (direction == "bidirectional")
    columns = (sides, 16) if form == "states" else (sides,)
    weights = [integers(i, (sides, rows, 16), -60, 60, np.int8) for i, rows in enumerate((6, 4))]
    lengths = {"ragged": np.int32([5, 2, 4]), "short": np.int32([3, 1, 2])}.get(form)
    optional = [
        normal(2, (sides, 32)),
        lengths,
        normal(3, (sides, 3, 4)),
        normal(4, (sides, 3, 4)),
        normal(5, (sides, 12)),
    ]
    zeros = np.zeros(columns, np.int8)
    inputs = [
        normal(6, (5, 3, 6)),
        *weights,
        *([None] * 5 if form == "bare" else optional),
        scales(7, columns),
        zeros,
        scales(8, columns),
        zeros,
    ]
    attributes = {
        "coupled": {"input_forget": 1, "clip": 0.9},
        "softsign": {"activations": ["Sigmoid", "Softsign", "Tanh"] * sides},
    }.get(form, {})
    assert_both_widths_like_onnxruntime(
        "DynamicQuantizeLSTM", inputs, outputs="y h c", hidden_size=4, direction=direction, **attributes
    )


NIBBLES = [normal(0, (3, 32)), integers(1, (7, 2, 8), 0, 256, np.uint8), scales(2, (7, 2))]


@pytest.mark.parametrize(
    ("name", "inputs", "attributes", "message"),
    [
        ("Gelu", [integers(0, 3, 0, 9)], {}, "cannot be"),
        ("BiasGelu", [X, ROW[:1]], {}, "bias must have the shape"),
        ("SkipLayerNormalization", [X, X, ROW[:5]], {}, "gamma must have the shape"),
        ("MatMulNBits", NIBBLES, {"K": 32, "N": 7, "block_size": 12}, "power of two"),
        ("MatMulNBits", NIBBLES, {"K": 32, "N": 8, "block_size": 16}, "cannot take the shape"),
        ("MatMulNBits", NIBBLES, {"K": 30, "N": 7, "block_size": 16}, "cannot be multiplied"),
        ("MatMulNBits", NIBBLES, {"K": 32, "N": 7, "block_size": 16, "bits": 3}, "bits is"),
        (
            "MatMulNBits",
            NIBBLES,
            {"K": 32, "N": 7, "block_size": 16, "weight_prepacked": 1},
            "weight_prepacked",
        ),
        ("DynamicQuantizeMatMul", [X, normal(0, (24, 3)), scales(0, ())], {}, "b cannot be"),
    ],
)
def test_bad_node_is_refused(name, inputs, attributes, message):
    with pytest.raises(ModelError, match=message):
        load(single_node(name, inputs, **attributes)[0])


@pytest.mark.parametrize("bits", [2, 4, 8])
def test_block_weight_is_not_expanded_in_each_run(bits):
    inputs = [
        normal(0, (3, 1024)),
        integers(1, (1024, 32, 4 * bits), 0, 256, np.uint8),
        scales(2, (1024, 32)),
    ]
    model, _ = single_node("MatMulNBits", inputs, np.float16, K=1024, N=1024, bits=bits, block_size=32)
    assert step_names(load(model)) == ["Concat"] * (bits == 8) + ["Linear"]
