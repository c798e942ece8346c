"""QDQ graphs stay in integers, and give what their nodes give one by one."""

import numpy as np
import pytest
from onnx import TensorProto, helper
from support.graphs import graph, load, run, step_names

from onnx_frontend import ModelError

rng = np.random.default_rng(0)
# Scales are powers of two, so that the nodes' float32 sums are exact too.
CONSTANTS = {
    "s": np.float32(1 / 16), "t": np.float32(1 / 8), "fine": np.float32(1 / 256), "low": np.float32(-1),
    "six": np.float32(6), "three": np.float32(3), "scales": np.float32(2.0 ** -(7 + np.arange(6) % 3)),
    "zeros": np.int8([0, 1, -2, 0, 0, 3]), "bias": np.float32(range(6)) / 4, "axes": np.int64([-1, 2]),
    "w": rng.integers(-128, 128, (6, 6, 3, 3), np.int8), "d": rng.integers(-128, 128, (6, 1, 3, 3), np.int8),
    "m": rng.integers(-128, 128, (7, 6), np.int8), "n": rng.integers(-128, 128, (6, 7), np.int8),
    "gains": rng.integers(-128, 128, (6, 1, 1), np.int8), "rows": np.int64([-1, 7]), "nan": np.float32("nan"),
}  # fmt: skip
WEIGHT = "f = DequantizeLinear<axis=0>({}, scales, zeros) "
CONV = WEIGHT.format("w") + "c = Conv<pads=[1, 0, 1, 2]>(x, f, bias) "
GATE = "g = Sigmoid(x) h = QuantizeLinear(g, fine) k = DequantizeLinear(h, fine) "


def between_levels(body, dtype, outputs="y"):
    text = f"""({np.dtype(dtype).name}[batch, 6, 5, 7] q, uint8[batch, 6, 5, 7] p) => ({outputs}) {{
        x = DequantizeLinear(q, s, z)  v = DequantizeLinear(p, t)  {body}  y = QuantizeLinear(r, t, z) }}"""
    used = set(text.replace("(", " ").replace(")", " ").replace(",", " ").split())
    return graph(text, 19, z=dtype(101), **{name: CONSTANTS[name] for name in used & CONSTANTS.keys()})


def check(model, dtype):
    """The steps, after comparing several runs with an unfused one."""
    q, p = np.random.default_rng(1).integers(0, 256, (2, 2, 6, 5, 7), np.uint8)
    feeds, session = {"q": q.view(dtype), "p": p}, load(model)
    wanted = load(model, optimize=False).run(None, feeds)
    for _ in range(4):
        for got, want in zip(session.run(None, feeds), wanted, strict=True):
            np.testing.assert_array_equal(got, want, strict=True)
    return step_names(session)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize(
    ("body", "steps"),
    [
        (CONV + "r = Identity(c)", "QuantizedConv"),
        (CONV + "r = Relu(c)", "QuantizedConv"),
        (CONV + "r = Clip(c, low, six)", "QuantizedConv"),
        (CONV + "r = Abs(c)", "QuantizedConv Abs QuantizeLinear"),
        (
            WEIGHT.format("d") + 'r = Conv<group=6, auto_pad="SAME_LOWER", strides=[2, 2]>(x, f)',
            "QuantizedConv",
        ),
        ("f = DequantizeLinear(m, fine) r = MatMul(x, f)", "RequantizedLinear"),
        (
            WEIGHT.format("n")
            + "e = Reshape(x, rows) h = QuantizeLinear(e, s, z) k = DequantizeLinear(h, s, z)"
            "r = Gemm<transB=1>(k, f, bias)",
            "Reshape RequantizedLinear",
        ),
        ("e = Add(x, v) r = Relu(e)", "QuantizedAdd"),
        ("r = Mul(x, v)", "QuantizedMul"),
        ("f = DequantizeLinear(gains, s) r = Mul(f, x)", "QuantizedMul"),
        ("r = HardSwish(x)", "QuantizedLookup"),
        ("e = Add(x, three) f = Clip(e, low, six) r = Mul(x, f)", "QuantizedLookup"),
        (GATE + "r = Mul(x, k)", "QuantizedLookup"),
        (GATE + "r = Mul(v, k)", "QuantizedLookup QuantizedMul"),
        ("r = Add(x, x)", "SameLevels"),
        ("r = Concat<axis=1>(x, v)", "QuantizedLookup QuantizedLookup Concat"),
        ("r = MaxPool<kernel_shape=[3, 2], strides=[2, 2], ceil_mode=1>(x)", "QuantizedLookup QuantizedPool"),
        ("r = AveragePool<kernel_shape=[2, 2], pads=[1, 0, 0, 1]>(x)", "QuantizedPool"),
        ("r = GlobalAveragePool(x)", "QuantizedGlobalPool"),
        ("r = ReduceMean<keepdims=0>(x, axes)", "QuantizedGlobalPool"),
    ],
)
def test_layers_between_quantizers_stay_in_integers(body, steps, dtype):
    assert check(between_levels(body, dtype), dtype) == steps.split()


@pytest.mark.parametrize(
    ("body", "outputs"),
    [
        ("f = DequantizeLinear<axis=1>(w, scales) r = Conv(x, f)", "y"),  # its scales run along the sum
        ("e = DequantizeLinear(q, scales) f = DequantizeLinear(w, fine) r = Conv(e, f)", "y"),
        ("e = Add(x, v) r = Clip(e, six, low)", "y"),
        ("e = Add(x, v) r = Relu(e)", "y, e"),
        ("r = Sub(x, v)", "y"),
        ("r = Sigmoid(x)", "y, r"),
        ("r = ReduceMean(x)", "y"),
        ("e = DequantizeLinear(q, low) r = MaxPool<kernel_shape=[2, 2]>(e)", "y"),
        ("e = DequantizeLinear(q, nan) r = Add(e, v)", "y"),
    ],
)
def test_near_misses_are_left_in_float32(body, outputs):
    steps = check(between_levels(body, np.uint8, outputs), np.uint8)
    assert not [name for name in steps if name.startswith("Quantized")]


def test_sums_that_could_overflow_int32_are_made_in_float32():
    model = graph(
        """(uint8[1, 70000] p) => (y) { x = DequantizeLinear(p, s)  f = DequantizeLinear(w, s)
            r = MatMul(x, f)  y = QuantizeLinear(r, t) }""",
        s=np.float32(1), t=np.float32(2**24), w=np.full((70000, 8), 127, np.int8),
    )  # fmt: skip
    assert run(model, p=np.full((1, 70000), 255))[0].tolist() == [[135] * 8]


def test_weights_and_zero_points_may_change_from_run_to_run():
    text = "(uint8[1, 24, 3] x, int8[5, 24, 1] w, uint8 z, int8 u) => (y) { y = ConvInteger(x, w, z, u) }"
    session, x = load(graph(text)), np.arange(72, dtype=np.uint8).reshape(1, 24, 3)
    for turn, divisor in enumerate([4, 4, 4, 4, 1, 2, 1]):
        w = np.random.default_rng(turn).integers(-128, 128, (5, 24, 1), np.int8) // divisor
        (y,) = session.run(
            None, {"x": x, "w": w, "z": np.array(turn, np.uint8), "u": np.array(-turn, np.int8)}
        )
        np.testing.assert_array_equal(y[0], (w[..., 0].astype(int) + turn) @ (x[0].astype(int) - turn))


def four_bit_model(element, zeros, call="QuantizeLinear", result="y"):
    text = f"""(float[2, 3] x) => ({result}) {{
        q = {call}(x, s, z)  y = DequantizeLinear<axis=0>(q, s, z) }}"""
    model = graph(text, 21, s=np.float32([0.5, 2]))
    model.graph.initializer.append(helper.make_tensor("z", element, [2], zeros))
    return model


@pytest.mark.parametrize("call", ["QuantizeLinear<axis=0>", "com.microsoft.QuantizeLinear<axis=0>"])
@pytest.mark.parametrize(("element", "low", "high"), [(TensorProto.UINT4, 0, 15), (TensorProto.INT4, -8, 7)])
def test_a_4_bit_zero_point_makes_4_bit_levels(element, low, high, call):
    x, scale, zero = np.float32([[0.25, -9, 20], [3, -np.inf, 99]]), np.float32([[0.5], [2]]), [[3], [6]]
    wanted = (np.clip(np.rint(x / scale) + zero, low, high) - zero) * scale
    np.testing.assert_array_equal(run(four_bit_model(element, [3, 6], call), x=x)[0], wanted)


def test_4_bit_levels_saturate_also_after_a_layer_that_could_fuse():
    model = graph(
        """(uint8[3] p) => (y) { x = DequantizeLinear(p, s)  r = Add(x, x)
            q = QuantizeLinear<output_dtype=21>(r, s)  y = DequantizeLinear(q, s) }""",
        21, s=np.float32(1),
    )  # fmt: skip
    assert run(model, p=[1, 7, 90])[0].tolist() == [2, 14, 15]


def test_4_bit_levels_are_not_taken_for_bytes():
    with pytest.raises(ModelError, match="4-bit"):
        load(four_bit_model(TensorProto.INT4, [0, 0], "QuantizeLinear<axis=0>", "q"))
    with pytest.raises(ModelError, match="int8, but its zero point is int4"):
        load(four_bit_model(TensorProto.INT4, [0, 0], "QuantizeLinear<axis=0, output_dtype=3>"))
