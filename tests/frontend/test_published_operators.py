"""Operators from outside today's standard that published files use, against ONNX Runtime."""

import numpy as np
import pytest
from support.contrib_node import assert_both_widths_like_onnxruntime, integers, single_node
from support.graphs import load, normal, step_names
from support.repeats import same_when_recorded
from support.single_node import Fixed, assert_like_onnxruntime, node_model

from onnx_frontend import InputError, ModelError

IMAGE = normal(0, (2, 3, 6, 7)).astype(np.float32)


def run_contrib(name, inputs, **options):
    model, feeds = single_node(name, inputs, **options)
    session = load(model)
    return same_when_recorded(lambda: session.run(None, feeds))[0]


@pytest.mark.parametrize(
    ("activation", "numbers"),
    [("Relu", ()), ("Tanh", ()), ("LeakyRelu", (0.1,)), ("Clip", (0.0, 1.5)), ("HardSigmoid", (0.3, 0.4))],
)
@pytest.mark.parametrize("added", [None, normal(3, (2, 4, 3, 4))])
def test_fused_conv(activation, numbers, added):
    inputs = [IMAGE, normal(1, (4, 3, 3, 3), scale=0.2), normal(2, 4), added]
    options = {"pads": [1] * 4, "strides": [2, 2], "activation": activation}
    options |= {"activation_params": numbers} if numbers else {}
    assert_both_widths_like_onnxruntime("FusedConv", inputs, fed=(0, 3), **options)


def test_fused_conv_is_one_step():
    inputs = [IMAGE, normal(1, (3, 3, 1, 1)), normal(2, 3), IMAGE]
    model, _ = single_node("FusedConv", inputs, fed=(0, 3), sizes="fixed", activation="Relu")
    assert step_names(load(model)) == ["Conv"]


@pytest.mark.parametrize(
    ("activation", "numbers"),
    [
        ("Sigmoid", {}),
        ("LeakyRelu", {"alpha": 0.1}),
        ("Selu", {"alpha": 1.5, "gamma": 1.25}),
        ("ScaledTanh", {"alpha": 1.5, "beta": 0.3}),
    ],
)
def test_fused_gemm(activation, numbers):
    options = {f"activation_{name}": each for name, each in numbers.items()}
    inputs = [normal(0, (5, 8)), normal(1, (6, 8)), normal(2, 6)]
    assert_both_widths_like_onnxruntime(
        "FusedGemm", inputs, transB=1, alpha=0.5, activation=activation, **options
    )


@pytest.mark.parametrize("has_segments", [True, False])
def test_quantized_embedding(has_segments):
    tables = [
        integers(i, shape, 0, 256, np.uint8) for i, shape in enumerate([(20, 16), (8, 16), (2, 16), 16, 16])
    ]
    scales = [np.array(0.01 + 0.002 * i) for i in range(5)]
    zeros = [np.array(120 + 3 * i, np.uint8) for i in range(5)]
    segments, mask = integers(6, (2, 6), 0, 2), np.int32(np.arange(6) < [[6], [4]])
    if not has_segments:
        segments = tables[2] = scales[2] = zeros[2] = None
    inputs = [integers(5, (2, 6), 0, 20), segments, *tables, mask, *scales, *zeros]
    assert_both_widths_like_onnxruntime("QEmbedLayerNormalization", inputs, fed=(0, 1, 7), outputs="y counts")


@pytest.mark.parametrize("kind", [0, 1])
@pytest.mark.parametrize(("depth", "width", "block"), [(48, 10, 32), (7, 9, 16), (3, 3, 64)])
@pytest.mark.parametrize("fed", [(0,), (0, 1, 2)])
def test_bitsandbytes_weights(kind, depth, width, block, fed):
    codes = integers(1, (depth * width + 1) // 2, 0, 256, np.uint8)
    inputs = [normal(0, (2, 3, depth)), codes, abs(normal(2, -(-depth * width // block)))]
    assert_both_widths_like_onnxruntime(
        "MatMulBnb4", inputs, fed=fed, K=depth, N=width, block_size=block, quant_type=kind
    )


def expert_inputs(first_width):
    tokens = [normal(0, (2, 3, 32)), normal(1, (6, 4))]
    up, down = normal(2, (4, first_width, 32), scale=0.3), normal(4, (4, 32, 64), scale=0.3)
    return [*tokens, up, normal(3, (4, first_width)), down, normal(5, (4, 32))]


SWIGLU = {"activation_type": "swiglu", "swiglu_fusion": 1}
CLAMPED = SWIGLU | {"activation_alpha": 1.702, "activation_beta": 1.0, "swiglu_limit": 1.5}


@pytest.mark.parametrize("normalizes", [0, 1])
@pytest.mark.parametrize(
    "options",
    [*({"activation_type": each} for each in ("relu", "gelu", "silu", "identity")), SWIGLU, CLAMPED],
)
def test_mixture_of_experts(options, normalizes):
    inputs = expert_inputs(128 if "swiglu_fusion" in options else 64)
    assert_both_widths_like_onnxruntime(
        "MoE", inputs, fed=(0, 1), k=2, normalize_routing_weights=normalizes, **options
    )


def test_gates_may_be_interleaved_joined_or_apart():
    x, router, up, bias, *down = inputs = expert_inputs(128)
    expected = run_contrib("MoE", inputs, fed=(0, 1), k=2, **CLAMPED)
    joined = [np.concatenate([each[:, ::2], each[:, 1::2]], 1) for each in (up, bias)]
    apart = [up[:, ::2], bias[:, ::2], *down, up[:, 1::2], bias[:, 1::2]]
    for fusion, layers in (2, [*joined, *down]), (0, apart):
        got = run_contrib(
            "MoE", [x, router, *layers], fed=range(8), k=2, **CLAMPED | {"swiglu_fusion": fusion}
        )
        np.testing.assert_allclose(got, expected, atol=1e-4)


@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize("blocks", [False, True])
@pytest.mark.parametrize("has_zeros", [False, True])
def test_quantized_experts_equal_their_decoded_weights(bits, blocks, has_zeros):
    def packed(levels):
        levels = np.pad(levels, [(0, 0)] * (levels.ndim - 1) + [(0, -levels.shape[-1] % (8 // bits))])
        return (
            (levels.reshape(*levels.shape[:-1], -1, 8 // bits) << np.arange(0, 8, bits))
            .sum(-1)
            .astype(np.uint8)
        )

    plain = expert_inputs(128)
    inputs, zero_inputs = plain[:2], []
    for index in 2, 4:
        shape = plain[index].shape
        levels, steps = integers(index, shape, 0, 2**bits), (*shape[:2], shape[2] // 16)[: 2 + blocks]
        scales = 2.0 ** -integers(1, steps, bits, bits + 3)
        zeros = integers(2, steps, 0, 2**bits) if has_zeros else np.full(steps, 2 ** (bits - 1))
        by_block = levels.reshape(*steps, -1)
        plain[index] = ((by_block - zeros[..., None]) * scales[..., None]).reshape(shape)
        inputs += [packed(levels), scales, plain[index + 1]]
        zero_inputs.append(packed(zeros) if has_zeros else None)
    inputs += [None] * 3 + zero_inputs
    options = {"fed": (0, 1), "k": 2, "normalize_routing_weights": 1, **CLAMPED}
    coding = {"expert_weight_bits": bits} | ({"block_size": 16} if blocks else {})
    got = run_contrib("QMoE", inputs, **options, **coding)
    np.testing.assert_allclose(got, run_contrib("MoE", plain, **options), atol=1e-4)
    if bits == 4:  # at 8 bits, ONNX Runtime quantizes the activations
        assert_both_widths_like_onnxruntime("QMoE", inputs, **options, **coding)
        assert_both_widths_like_onnxruntime(
            "QMoE", inputs, **options | {"normalize_routing_weights": 0}, **coding
        )
        assert_both_widths_like_onnxruntime(
            "QMoE", [*inputs, None, abs(normal(7, (6, 4)))], **options, **coding
        )


@pytest.mark.parametrize(
    ("name", "inputs", "attributes"),
    [
        ("Affine", [IMAGE], {"alpha": 2.5, "beta": -1.0}),
        ("Scale", [IMAGE], {"scale": 0.3}),
        ("ScaledTanh", [IMAGE], {"alpha": 1.7, "beta": 0.6}),
        ("ParametricSoftplus", [IMAGE * 50], {"alpha": 0.2, "beta": 5.0}),
        ("ImageScaler", [IMAGE], {"scale": 0.5, "bias": [1.0, 2.0, 3.0]}),
        ("Crop", [IMAGE], {"border": [1, 2, 3, 1]}),
        ("Crop", [IMAGE], {"border": [2, 1, 0, 0], "scale": [3, 4]}),
        ("DynamicSlice", [IMAGE, np.array([1, -3]), np.array([5, 99]), Fixed(np.array([2, 3]))], {}),
        ("ThresholdedRelu", [IMAGE], {"alpha": 0.3}),
        ("MeanVarianceNormalization", [IMAGE], {}),
        ("MeanVarianceNormalization", [IMAGE], {"across_channels": 1}),
        ("MeanVarianceNormalization", [IMAGE], {"normalize_variance": 0}),
    ],
)
def test_experimental_operators(name, inputs, attributes):
    assert_like_onnxruntime(name, *inputs, opset=8, **attributes)


@pytest.mark.parametrize(
    ("name", "inputs", "attributes"),
    [
        ("ExpandDims", [IMAGE, np.array(-2, np.int32)], {}),
        ("GatherND", [IMAGE, np.int32([[1, 2], [0, 1]])], {}),
        ("Range", [np.array(2, np.int32), np.array(7, np.int32)], {}),
        ("Trilu", [IMAGE, np.array(1)], {"upper": 0}),
        ("Pad", [IMAGE, np.array([[0, 0, 1, 2, 0, 0, 2, 1]]), np.array([3.0])], {}),
        ("GridSample", [IMAGE, normal(1, (2, 3, 4, 2))], {"mode": "bicubic", "padding_mode": "border"}),
        ("UnfoldTensor", [IMAGE], {"dim": 2, "size": 3, "step": 2}),
        ("CDist", [normal(0, (5, 3)), normal(1, (4, 3))], {"metric": "euclidean"}),
        ("CDist", [normal(0, (5, 3)), normal(1, (4, 3))], {"metric": "sqeuclidean"}),
        ("RotaryEmbedding", [normal(0, (2, 3, 8)), np.array([1]), *normal(1, (2, 5, 4))], {"scale": 0.5}),
        ("TransposeMatMul", [normal(0, (5, 3)), normal(1, (4, 3))], {"transB": 1, "alpha": 0.5}),
    ],
)
def test_variants_of_standard_operators(name, inputs, attributes):
    assert_both_widths_like_onnxruntime(name, inputs, is_native=False, **attributes)


@pytest.mark.parametrize(
    ("name", "inputs", "attributes", "message"),
    [
        ("FusedConv", [IMAGE, normal(1, (3, 3, 1, 1))], {"activation": "Shape"}, "activation 'Shape'"),
        ("FusedConv", [IMAGE, normal(1, (3, 3, 1, 1))], {"activation": "Clip"}, "2 activation_params"),
        ("FusedConv", [IMAGE, normal(1, (3, 3, 1, 1))], {"auto_pad": "FULL"}, "auto_pad is 'FULL'"),
        ("FusedConv", [IMAGE, normal(1, (3, 3, 1, 1))], {"output_padding": [1, 1]}, "not supported"),
        ("FusedGemm", [normal(0, (2, 2)), normal(1, (2, 2))], {"activation": "Clip"}, "min and max"),
        ("MoE", expert_inputs(64), {"use_sparse_mixer": 1}, "use_sparse_mixer is"),
        ("MoE", expert_inputs(64), {"experts": 4}, "'experts' is not supported"),
        ("MoE", expert_inputs(64), {"k": 5}, "cannot choose 5"),
        ("MoE", expert_inputs(128), {"activation_type": "swiglu"}, "swiglu_fusion"),
        ("MoE", [*expert_inputs(64)[:5], normal(0, (3, 32))], {}, "4 experts"),
        (
            "MatMulBnb4",
            [normal(0, (2, 8)), np.zeros(15, np.uint8), np.ones(2)],
            {"K": 8, "N": 4, "block_size": 16, "quant_type": 0},
            "too few",
        ),
    ],
)
def test_bad_node_is_refused(name, inputs, attributes, message):
    with pytest.raises((ModelError, InputError), match=message):
        run_contrib(name, inputs, **attributes)


@pytest.mark.parametrize(
    ("name", "attributes"),
    [
        ("Crop", {"border": [4, 0, 4, 0]}),
        ("Crop", {"border": [4, 0, 0, 0], "scale": [2, 4]}),
        ("Crop", {"border": [1, 1]}),
        ("ImageScaler", {"bias": [1.0, 2.0]}),
    ],
)
def test_bad_image_operator_is_refused(name, attributes):
    model, feeds = node_model(name, IMAGE, opset=8, **attributes)
    with pytest.raises((ModelError, InputError), match=name):
        load(model).run(None, feeds)


@pytest.mark.parametrize(("taps", "dilation"), [(4, 1), (3, 2), (1, 1)])
@pytest.mark.parametrize("has_past", [False, True])
def test_causal_convolution_with_state(taps, dilation, has_past):
    past = normal(3, (2, 6, (taps - 1) * dilation)) if has_past else None
    inputs = [normal(0, (2, 6, 2)), normal(1, (6, 1, taps)), normal(2, 6), past]
    options = {"activation": "silu", "dilation": dilation}
    assert_both_widths_like_onnxruntime(
        "CausalConvWithState", inputs, fed=(0, 3), outputs="y state", **options
    )


@pytest.mark.parametrize("rule", ["linear", "gated", "delta", "gated_delta"])
@pytest.mark.parametrize(("queries", "keys", "values", "decays"), [(2, 2, 2, 2), (4, 2, 2, 16), (2, 2, 4, 4)])
def test_linear_attention(rule, queries, keys, values, decays):
    q, k, v = (
        normal(i, (2, 5, width), scale=0.3) for i, width in enumerate((queries * 8, keys * 8, values * 4))
    )
    decay = -abs(normal(4, (2, 5, decays))) if "gated" in rule else None
    beta = abs(normal(5, (2, 5, values), scale=0.5)) if "delta" in rule else None
    inputs = [q, k, v, normal(3, (2, values, 8, 4)), decay, beta]
    options = {"q_num_heads": queries, "kv_num_heads": values, "update_rule": rule, "outputs": "y state"}
    assert_both_widths_like_onnxruntime("LinearAttention", inputs, is_native=False, fed=range(6), **options)


def test_gates_around_linear_attention():
    x, gate = normal(0, (2, 3, 16)), normal(1, (2, 3, 16))
    assert_both_widths_like_onnxruntime("GatedRMSNorm", [x, normal(2, 8), gate], is_native=False, fed=(0, 2))
    inputs = [x, normal(2, 16), normal(3, 16), gate]
    assert_both_widths_like_onnxruntime(
        "LinearAttentionGate", inputs, is_native=False, fed=(0, 3), outputs="decay beta"
    )
