import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper
from onnx.reference import ReferenceEvaluator
from support.graphs import graph, load, normal, run, step_names

from onnx_frontend import InputError, ModelError
from tensorlib.ops.gguf import _FORMATS


def levels(seed, shape, dtype):
    limits = np.iinfo(dtype)
    return np.random.default_rng(seed).integers(limits.min, limits.max, shape, dtype, endpoint=True)


def exact_conv(x, w, group=1, pads=(0, 0, 0, 0), strides=(1, 1), dilations=(1, 1)):
    x = np.pad(x, [(0, 0), (0, 0), pads[::2], pads[1::2]])
    spans = [(taps - 1) * gap + 1 for taps, gap in zip(w.shape[2:], dilations, strict=True)]
    windows = np.lib.stride_tricks.sliding_window_view(x, spans, (2, 3))
    windows = windows[:, :, :: strides[0], :: strides[1], :: dilations[0], :: dilations[1]]
    pairs = zip(np.split(windows, group, 1), np.split(w, group), strict=True)
    return np.concatenate([np.einsum("nchwij,mcij->nmhw", *pair) for pair in pairs], 1)


def attributes_of(window):
    return ", ".join(f"{name}={list(each) if name != 'group' else each}" for name, each in window.items())


@pytest.mark.parametrize("weight_dtype", [np.int8, np.uint8])
@pytest.mark.parametrize(
    ("channels", "window"),
    [
        (5, {"group": 1, "pads": (1, 0, 2, 1), "strides": (2, 1), "dilations": (1, 2)}),
        (6, {"group": 6, "pads": (1, 1, 0, 1), "strides": (1, 2)}),
        (400, {"group": 2, "pads": (1, 1, 1, 1)}),  # its sums pass 2**24
    ],
)
def test_integer_convolutions_are_exact(channels, window, weight_dtype):
    x = levels(0, (2, channels, 7, 6), np.uint8) | 128
    w = levels(1, (6, channels // window["group"], 3, 2), weight_dtype) | 96
    w_zero = levels(2, 6, weight_dtype) & 15
    sums = exact_conv(x.astype(int) - 3, w.astype(int) - w_zero[:, None, None, None], **window)
    w_scale, bias = np.float32(2.0 ** -np.arange(6)), np.int32([5, -700, 9000, 0, 1, -1])
    y_scale = np.float32(2.0 ** np.ceil(np.log2(abs(sums).max() / 1000)))
    model = graph(
        f"""(uint8[n, c, h, v] x) => (int32[] sums, uint8[] y) {{
            sums = ConvInteger<{attributes_of(window)}>(x, w, zero, w_zero)
            y = QLinearConv<{attributes_of(window)}>(x, one, zero, w, w_scale, w_zero, y_scale, zero, bias)
        }}""",
        w=w, zero=np.uint8(3), w_zero=w_zero, one=np.float32(1), w_scale=w_scale, y_scale=y_scale, bias=bias,
    )  # fmt: skip
    got_sums, y = run(model, x=x)
    np.testing.assert_array_equal(got_sums, sums)
    scaled = (sums + bias[:, None, None]) * w_scale[:, None, None].astype(float) / y_scale
    np.testing.assert_array_equal(y, np.clip(np.rint(scaled) + 3, 0, 255))


def test_constant_weights_go_through_the_integer_product():
    a, b, scales = (
        levels(0, (2, 3, 40), np.int8),
        levels(1, (40, 5), np.int8),
        np.float32(2.0 ** -np.arange(5)),
    )
    model = graph(
        "(int8[2, 3, 40] a) => (int8[] y) { y = QLinearMatMul(a, one, zero, b, scales, zeros, big, zero) }",
        b=b, one=np.float32(1), zero=np.int8(-3), scales=scales, zeros=np.int8(range(5)), big=np.float32(128),
    )  # fmt: skip
    sums = (a.astype(int) + 3) @ (b.astype(int) - np.arange(5))
    assert step_names(load(model)) == ["RequantizedLinear"]
    np.testing.assert_array_equal(run(model, a=a)[0], np.clip(np.rint(sums * scales / 128) - 3, -128, 127))


def test_halves_are_quantized_without_casts_and_ties_go_to_even():
    model = graph(
        """(float16[n] x) => (int8[n] q, float16[n] y) {
            q = QuantizeLinear(x, s, z)
            y = DequantizeLinear(q, s, z)
        }""",
        19, s=np.float16(2), z=np.int8(1),
    )  # fmt: skip
    q, y = run(model, x=[1, 3, 5, -1, 6e4, -np.inf])
    assert q.tolist() == [1, 3, 3, 1, 127, -128] and y.tolist() == [0, 4, 4, 0, 252, -258]
    assert y.dtype == np.float16 and "Cast" not in step_names(load(model))


@pytest.mark.parametrize(("element", "lowest"), [(TensorProto.INT4, -8), (TensorProto.UINT4, 0)])
def test_4_bit_weights_in_blocks_that_do_not_divide_the_axis(element, lowest):
    w, zeros = (
        levels(seed, shape, np.uint8).astype(int) % 16 + lowest for seed, shape in enumerate([(3, 5), (3, 2)])
    )
    model = graph("(float[3, 2] s) => (float[] y) { y = DequantizeLinear<block_size=4>(w, s, z) }", 21)
    for name, values in (("w", w), ("z", zeros)):
        model.graph.initializer.append(helper.make_tensor(name, element, values.shape, values.ravel()))
    scales, block = normal(0, (3, 2)), [0, 0, 0, 0, 1]
    np.testing.assert_array_equal(run(model, s=scales)[0], np.float32(w - zeros[:, block]) * scales[:, block])


@pytest.mark.parametrize("element", [TensorProto.FLOAT16, TensorProto.BFLOAT16])
def test_output_dtype_may_differ_from_the_scale_s(element):
    model = graph(
        f"(int8[1] q) => (y) {{ y = DequantizeLinear<output_dtype={element}>(q, s) }}", 23, s=np.float32(3)
    )
    (y,) = run(model, q=[-2])
    assert y.dtype == helper.tensor_dtype_to_np_dtype(element) and y[0] == -6


def test_scales_must_suit_the_axis():
    model = graph("(float[a, b] x) => (uint8[] y) { y = QuantizeLinear(x, s) }", s=np.float32([1, 2]))
    with pytest.raises(InputError, match=r"must be \[1\], not \[2\]"):
        run(model, x=np.ones((2, 1)))


def packed_model(name, shape):
    text = f'(uint8[n] x) => (float[] y) {{ y = DequantizePacked<format="{name}", shape={shape}>(x) }}'
    return graph(text, onnx.defs.onnx_opset_version())


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", _FORMATS)
def test_packed_formats_decode_as_the_reference_does(name):
    elements, size, _ = _FORMATS[name]
    model, x = packed_model(f"gguf:{name}", [3, 2 * elements]), levels(0, 6 * size, np.uint8)
    np.testing.assert_array_equal(run(model, x=x)[0], ReferenceEvaluator(model).run(None, {"x": x})[0])


def test_other_packed_formats_are_refused_by_name():
    with pytest.raises(ModelError, match="iq2_xs"):
        load(packed_model("gguf:iq2_xs", [256]))


@pytest.mark.parametrize(
    ("product", "axis", "is_fused"),
    [
        ("h = MatMul(x, w) y = Add(h, bias)", 1, True),
        ("y = Gemm(x, w, bias)", -1, True),
        ("y = Gemm<transB=1>(x, w, bias)", 0, True),
        ("h = MatMul(x, w) y = Add(h, bias)", 0, False),  # its scales run along the sum
        ("y = Gemm<transB=1>(x, w, bias)", 1, False),
    ],
)
def test_a_product_of_dequantized_tensors_runs_on_integers(product, axis, is_fused):
    q, levels_of_w, bias = levels(0, (3, 600), np.uint8), levels(1, (600, 600), np.int8), normal(2, 600)
    scales, zeros = abs(normal(3, 600)) / 100, levels(4, 600, np.int8) // 16
    model = graph(
        f"""(uint8[n, 600] q) => (float[] y, float[] x) {{
            x = DequantizeLinear(q, scale, zero)
            w = DequantizeLinear<axis={axis}>(levels, scales, zeros)
            {product}
        }}""",
        scale=np.float32(0.25), zero=np.uint8(120), levels=levels_of_w, scales=scales, zeros=zeros, bias=bias,
    )  # fmt: skip
    along = (slice(None), None) if axis == 0 else slice(None)
    x, w = (q - 120.0) / 4, (levels_of_w.astype(float) - zeros[along]) * scales[along]
    assert ("QuantizedLinear" in step_names(load(model))) == is_fused
    y, got_x = run(model, q=q)
    np.testing.assert_array_equal(got_x, x)
    np.testing.assert_allclose(y, x @ (w.T if "transB" in product else w) + bias, rtol=1e-5, atol=2e-3)


@pytest.mark.parametrize(
    "call",
    [
        "QLinearAdd(a, s, z, b, t, o, u, z)",
        "QLinearMul(a, s, z, b, t, o, u, o)",
        "QLinearSigmoid(a, s, z, fine, o)",
        "QLinearLeakyRelu<alpha=0.25>(a, s, z, t, z)",
        "QLinearGlobalAveragePool(a, s, z, t, z)",
        "QLinearAveragePool<kernel_shape=[2, 2], pads=[1, 0, 0, 1]>(a, s, z, t, z)",
        "QLinearSoftmax<axis=1, opset=13>(a, s, z, fine, none)",
        "QLinearSoftmax<axis=2, opset=11>(a, s, z, fine, none)",
        "QLinearConcat<axis=1>(u, z, a, s, z, b, t, o)",
        "QLinearWhere(mask, a, s, z, b, t, o, u, z)",
        "QGemm<transB=1, alpha=0.5>(m, s, z, w, scales, zeros, bias, u, z)",
    ],
)
def test_onnx_runtime_s_quantized_operators_agree_with_it_to_one_level(call):
    model = graph(
        f"(uint8[2, 3, 4, 5] a, uint8[2, 3, 4, 5] b) => (uint8[] y) {{ y = com.microsoft.{call} }}",
        s=np.float32(0.021), t=np.float32(0.013), u=np.float32(0.04), fine=np.float32(1 / 256),
        z=np.uint8(125), o=np.uint8(9), none=np.uint8(0), mask=normal(0, 5) > 0,
        w=levels(2, (3, 9), np.int8) // 2, scales=np.float32([0.01, 0.02, 0.005]), zeros=np.zeros(3, np.int8),
        m=levels(1, (4, 9), np.uint8), bias=np.int32([900, -4000, 0]),
    )  # fmt: skip
    feeds = {name: levels(seed, (2, 3, 4, 5), np.uint8) for seed, name in enumerate("ab")}
    (want,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, feeds)
    (y,) = run(model, **feeds)
    assert y.dtype == np.uint8
    np.testing.assert_allclose(y.astype(int), want.astype(int), atol=1, strict=True)
