"""Each fusion fires alike in half and float32 and gives the float64 answer. Near misses do not fire."""

import numpy as np
import pytest
from support.fusion_cases import (
    ANGLES,
    BOUNDS,
    FUSED,
    NEAR_MISSES,
    QKV,
    RMS,
    ROTARY,
    SCORES,
    WEIGH,
    X,
    attention,
)
from support.graphs import graph, load, normal, step_names
from support.typed_graphs import Case, halves

from onnx_frontend import InputError


def computing(names):
    """A lone elementwise operator is called as a Formula when its dtypes differ."""
    return ["Formula" if name in ("Add", "Mul", "Div", "Exp") else name for name in names]


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize("name", FUSED)
def test_steps_and_answer(name, dtype):
    case, steps = FUSED[name]
    session = case.checked(dtype, roundings=len(steps.split()))
    assert computing(step_names(session)) == computing(steps.split())
    assert session.explain().inserted_casts == 0


@pytest.mark.parametrize(
    "name", ["rms norm", "layer norm", "rotary", "attention with a mask", "linear", "convolution"]
)
def test_a_dynamic_batch_fuses_too(name):
    case, steps = FUSED[name]
    if name == "rotary":
        case = Case(ROTARY, X, **BOUNDS, **ANGLES)
    assert step_names(case.checked(np.float16, dynamic=True)) == steps.split()


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize("name", NEAR_MISSES)
def test_near_miss(name, dtype):
    case, absent, reason = NEAR_MISSES[name]
    session = case.checked(dtype, roundings=2)
    assert set(step_names(session)).isdisjoint(absent.split())
    assert any(reason in step.note for step in session.explain().steps)


def test_a_finite_filler_gives_equal_weights_whatever_a_mask_added():
    body = SCORES + "a = Add(s, mask); m = Where(hidden, -3.e38, a)" + WEIGH
    case = attention(body, mask=np.full((5, 5), -np.inf), hidden=np.ones((5, 5), bool))
    assert "ScaledAttention" in step_names(case.checked(np.float32))


def test_attention_over_no_keys_gives_zeros():
    feeds = {"q": QKV["q"], "k": halves(1, (2, 4, 0, 8)), "v": halves(2, (2, 4, 0, 8))}
    session = load(Case(SCORES + "m = Identity(s)" + WEIGH, feeds).model(np.float16))
    np.testing.assert_array_equal(session.run(None, feeds)[0], np.zeros((2, 4, 5, 8)))


def test_int8_product_takes_its_scales_bias_and_activation():
    weight = np.random.default_rng(0).integers(-127, 128, (8, 6), np.int8)
    scales, bias, x = np.abs(normal(1, 6)) / 100, normal(2, 6), normal(3, (5, 8))
    text = """(float[5,8] x) => (float[5,6] y, uint8[5,8] q, float s, uint8 z) {
        q, s, z = DynamicQuantizeLinear(x)  p = MatMulInteger(q, w, z)  f = Cast<to=1>(p)
        both = Mul(s, scales)  m = Mul(f, both)  a = Add(m, bias)  y = Relu(a) }"""
    session = load(graph(text, w=weight, scales=scales, bias=bias))
    assert step_names(session) == ["DynamicQuantizeLinear", "QuantizedLinear"]
    y, levels, scale, zero = session.run(None, {"x": x})
    want = (levels.astype(np.float64) - zero) @ weight * scale * scales + bias
    np.testing.assert_allclose(y, np.maximum(want, 0), atol=1e-6)


@pytest.mark.parametrize("count", [9, 10, 40])
@pytest.mark.parametrize("operator", ["Sum", "Max"])
def test_more_operands_than_a_formula_holds(operator, count):
    feeds = {f"x{i}": halves(i, (2, 3)) for i in range(count)}
    Case(f"a = Exp(x0); b = {operator}(a, {', '.join(feeds)}); y = Neg(b)", feeds).checked(np.float16, 2)


def test_casts_beside_a_product_are_absorbed():
    case = Case("f = Wide(x); g = Wide(z); p = MatMul(f, g); y = Back(p)", X | {"z": halves(1, (8, 3))})
    assert step_names(case.checked(np.float16)) == ["MatMul"]


def test_casts_that_change_nothing_are_dropped():
    case = Case("a = Back(x); b = Wide(a); c = Back(b); y = Softmax(c)", X)
    assert step_names(case.checked(np.float16, optimize=False)) == ["Softmax"]


CHAIN = Case("a = Softmax(x); b = MaxPool<kernel_shape=[1]>(a); y = MatMul(b, x)", X)


@pytest.mark.parametrize(
    ("fp32_ops", "steps"),
    [
        ([], "Softmax MaxPool MatMul"),
        (["MaxPool"], "Softmax Cast MaxPool Cast MatMul"),
        (["b"], "Softmax Cast MaxPool Cast MatMul"),
        (["Softmax", "b"], "Cast Softmax MaxPool Cast MatMul"),
        (["a", "b", "y"], "Cast Softmax MaxPool MatMul Cast"),
    ],
)
def test_fp32_ops_share_their_casts(fp32_ops, steps):
    session = CHAIN.checked(np.float16, roundings=3, fp32_ops=fp32_ops)
    assert step_names(session) == steps.split()
    assert session.explain().inserted_casts == steps.count("Cast")
    assert all("is in fp32_ops" in step.note for step in session.explain().steps if step.is_inserted_cast)


def test_a_fusion_does_not_straddle_fp32_ops():
    session = Case(RMS, X, "n").checked(np.float16, fp32_ops=["Pow"])
    assert any("only some of its nodes are in fp32_ops" in step.note for step in session.explain().steps)


@pytest.mark.parametrize(("scale", "stored"), [(1, "float16"), (2.0**-14, "float32"), (2.0**17, "float32")])
def test_half_weights_beside_float32_activations(scale, stored):
    weight, x = halves(0, (64, 64)).astype(np.float32) * np.float32(scale), normal(1, (3, 64))
    session = Case("y = MatMul(x, w)", {"x": x}, w=weight).checked(
        np.float32, weights="float16", products="float32"
    )
    (step,) = session.explain().steps
    assert [each.name for each in (*step.input_dtypes, *step.output_dtypes)] == ["float32", stored, "float32"]


@pytest.mark.parametrize("shape", [(2, 3, 8), (1, 1, 8), (5, 7, 8)])
def test_shape_arithmetic_leaves_no_steps(shape):
    text = """(float[B,S,8] x) => (float[] y) {
        s = Shape(x)  b = Gather(s, zero)  n = Gather(s, one)  rows = Mul(b, n)  d = Gather(s, two)
        h = Div(d, two)  target = Concat<axis=0>(rows, two, h)  y = Reshape(x, target) }"""
    session, x = load(graph(text, zero=[0], one=[1], two=[2])), normal(0, shape)
    assert step_names(session) == ["Reshape"]
    np.testing.assert_array_equal(session.run(None, {"x": x})[0], x.reshape(-1, 2, 4))


def test_traced_division_rounds_toward_zero():
    text = "(float[N] x) => (int64[1] y) { s = Shape(x)  d = Sub(two, s)  y = Div(d, two) }"
    assert load(graph(text, two=[2])).run(None, {"x": normal(0, 5)})[0].tolist() == [-1]


def test_a_fed_number_wraps_when_cast_to_int32():
    text = """(int64[1] x) => (int64[2] y) {
        c = Concat<axis=0>(x, zero)  m = Max(c, zero)  n = Cast<to=6>(m)  y = Cast<to=7>(n) }"""
    assert load(graph(text, zero=[0])).run(None, {"x": np.array([2**32 + 5])})[0].tolist() == [5, 0]


def test_attention_after_a_very_long_run_of_scales():
    scales = "".join(f"q{i + 1} = Mul(q{i}, 1.);" for i in range(1200))
    body = "q0 = Identity(q);" + scales + SCORES.replace("(q", "(q1200") + "m = Identity(s)" + WEIGH
    assert step_names(load(attention(body).model(np.float32)))[-1] == "ScaledAttention"


def test_a_transpose_between_reshapes_of_unknown_rank():
    text = """(float[2,2,3,4] x, int64[N] s) => (float[] y) {
        a = Reshape(x, s)  t = Transpose<perm=[0,2,1]>(a)  y = Reshape(t, u) }"""
    x = normal(0, (2, 2, 3, 4))
    (y,) = load(graph(text, u=[2, 2, 4, 3])).run(None, {"x": x, "s": np.array([4, 6, 2])})
    np.testing.assert_array_equal(y, x.reshape(4, 6, 2).swapaxes(1, 2).reshape(2, 2, 4, 3))


@pytest.mark.parametrize(
    ("to", "bound", "steps"),
    [(11, 0, ["IsInf", "Any"]), (1, 0, ["IsInf", "Any"]), (11, 1, ["IsInf", "Cast", "ReduceSum", "Greater"])],
)
def test_a_search_for_infinities_stays_narrow(to, bound, steps):
    text = f"""(float16[3,2] x) => (bool[3] y) {{
        wide = Cast<to={to}>(x)  found = IsInf(wide)  ones = Cast<to=7>(found)
        count = ReduceSum<keepdims=0>(ones, axes)  y = Greater(count, bound) }}"""
    session = load(graph(text, axes=np.array([1]), bound=np.array(bound)))
    x = np.float16([[1, 65504], [np.nan, -np.inf], [np.inf, np.inf]])
    assert session.run(None, {"x": x})[0].tolist() == [False, bound == 0, True]
    assert step_names(session) == steps


def test_a_cast_that_can_overflow_stays_before_isinf():
    session = load(graph("(float[2] x) => (bool[2] y) { h = Cast<to=10>(x)  y = IsInf(h) }"))
    assert session.run(None, {"x": np.float32([1, 1e6])})[0].tolist() == [False, True]


@pytest.mark.parametrize("rest", [-1, 6])
def test_groups_of_a_fixed_size_still_refuse_another(rest):
    text = """(float[N,4,H] x) => (float[N,4,H] y) {
        g = Reshape(x, split)  n = InstanceNormalization(g, w, w)  back = Shape(x)  y = Reshape(n, back) }"""
    session = load(graph(text, split=np.array([0, 2, rest]), w=np.ones(2, np.float32)))
    feeds = {"x": np.ones((1, 4, 5), np.float32)}
    if rest == -1:
        assert step_names(session) == ["GroupNormalization"]
        np.testing.assert_array_equal(session.run(None, feeds)[0], feeds["x"])
    else:
        with pytest.raises(InputError, match="Reshape"):
            session.run(None, feeds)
