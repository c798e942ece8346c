"""A decomposed norm, softmax or GELU rounds once, however it is spelled. Any other lossy Cast is kept."""

import numpy as np
import pytest
from support.graphs import graph, load, normal
from support.typed_graphs import Case, halves

# Its squares overflow half, and its mean, once rounded to half, is off by a good part of its spread.
LARGE = {"x": halves(0, (3, 16), 2, 1000)}
MILD = {"x": halves(1, (3, 16), 2)}
NEGATIVE = {"x": halves(2, (3, 16), 0.1, -3.5)}  # where 1 + erf cancels
AXES = {"last": [-1]}

MEAN = "ReduceMean<axes=[-1]>"
ROOT = "; e = Add(m, 1.e-5); r = Sqrt(e); y = Div(x, r)"
RMS = f"p = Pow(x, 2.); m = {MEAN}(p)" + ROOT
CENTRED = f"d = Sub(x, u); p = Mul(d, d); m = {MEAN}(p)" + ROOT.replace("(x", "(d")
SOFTMAX = "t = ReduceMax<axes=[-1]>(x); d = Sub(x, t); e = Exp(d); s = ReduceSum(e, last); y = Div(e, s)"
GATE = "; p = Add(t, 1.); h = Mul(x, 0.5); y = Mul(h, p)"
CUBIC = "k = Mul(c, 0.046875); s = Add(x, k); a = Mul(s, 0.796875); t = Tanh(a)" + GATE


def within_casts(body, statement):
    """The statement as a converter leaves an operator that it will not halve."""
    result, call = statement.split(" = ")
    assert statement in body
    operator, operands = call.rstrip(")").split("(")
    first, *others = operands.split(", ")
    wide = f"{result}_in = Wide({first}); {result}_out = {operator}({', '.join([result + '_in', *others])})"
    return body.replace(statement, f"{wide}; {result} = Back({result}_out)")


SPELLINGS = {
    "rms norm": Case(RMS, LARGE),
    "by a sum": Case("p = Mul(x, x); s = ReduceSum(p, last); m = Div(s, 16.)" + ROOT, LARGE, **AXES),
    "by a sum of squares": Case("s = ReduceSumSquare<axes=[-1]>(x); m = Mul(s, 0.0625)" + ROOT, LARGE),
    "by a product": Case("p = Mul(x, x); m = MatMul(p, w)" + ROOT, LARGE, w=np.full((16, 1), 1 / 16)),
    "by a pool": Case("p = Mul(x, x); m = AveragePool<kernel_shape=[16]>(p)" + ROOT, {"x": LARGE["x"][None]}),
    "by a length": Case(
        "n = ReduceL2<axes=[-1]>(x); r = Max(n, 1.e-4); y = Div(x, r)", {"x": LARGE["x"] * 30}
    ),
    "with reshapes inside": Case(
        "p = Pow(x, 2.); f = Reshape(p, groups);"
        "k = ReduceMean<axes=[1,2], keepdims=0>(f); m = Unsqueeze(k, last)" + ROOT,
        LARGE,
        groups=[3, 4, 4],
        **AXES,
    ),
    "by raw moments": Case(
        f"u = {MEAN}(x); p = Mul(x, x); q = {MEAN}(p); v = Mul(u, u); m = Sub(q, v); d = Sub(x, u)"
        + ROOT.replace("(x", "(d"),
        {"x": halves(0, (3, 16), 200, 400)},
    ),
    "with a root that escapes": Case(RMS, LARGE, "y r"),
    "with a mean that escapes": Case(f"u = {MEAN}(x);" + CENTRED, LARGE, "y u"),
    "with Casts around Pow": Case(within_casts(RMS, "p = Pow(x, 2.)"), LARGE),
    "with Casts around the mean": Case(within_casts(RMS, f"m = {MEAN}(p)"), LARGE),
    "with Casts around the centre": Case(within_casts(f"u = {MEAN}(x);" + CENTRED, f"u = {MEAN}(x)"), LARGE),
    "with Casts around a sum": Case(
        within_casts(
            "p = Mul(x, x); s = ReduceSum(p, last); m = Div(s, 16.)" + ROOT, "s = ReduceSum(p, last)"
        ),
        LARGE,
        **AXES,
    ),
    "with an epsilon cast to half": Case(
        "eps = Back(1.e-12f);" + RMS.replace("1.e-5", "eps"),
        {"x": halves(0, (3, 16), 1e-6) * np.float16([[0], [1], [1]])},
    ),
    "with a Split inside": Case(
        f"p = Mul(x, x); a, b = Split<axis=1>(p); s = Add(a, b); m = {MEAN}(s)" + ROOT, LARGE
    ),
    "with a Tile inside": Case(f"p = Mul(x, x); k = {MEAN}(p); m = Tile(k, n)" + ROOT, LARGE, n=[1, 16]),
    "log-softmax with Casts around Log": Case(
        within_casts("e = Exp(x); s = ReduceSum(e, last); l = Log(s); y = Sub(x, l)", "l = Log(s)"),
        {"x": MILD["x"] + 20},
        **AXES,
    ),
    "of a constant": Case(RMS.replace("y =", "n =") + "; y = Mul(n, z)", {"z": np.ones(16)}, **LARGE),
    "softmax": Case(SOFTMAX, MILD, **AXES),
    "softmax with no shift": Case(
        "e = Exp(x); s = ReduceSum(e, last); y = Div(e, s)", {"x": MILD["x"] + 20}, **AXES
    ),
    "softmax with Casts around Exp": Case(within_casts(SOFTMAX, "e = Exp(d)"), MILD, **AXES),
    "softmax of large scores": Case(
        "p = MatMul(x, z); s = Mul(p, 0.0009765625); a = Add(s, b); y = Softmax(a)",
        LARGE | {"z": halves(3, (16, 5), 0.5, 50)},
        b=halves(4, 5),
    ),
    "gelu": Case("a = Mul(x, 0.75); t = Erf(a)" + GATE, {"x": NEGATIVE["x"] + 0.5}),
    "gelu with Casts around Erf": Case(
        within_casts("a = Mul(x, 0.75); t = Erf(a)" + GATE, "t = Erf(a)"), {"x": NEGATIVE["x"] + 0.5}
    ),
    "tanh gelu with Casts around Tanh": Case(
        within_casts("c = Pow(x, 3.);" + CUBIC, "t = Tanh(a)"), {"x": NEGATIVE["x"] + 0.5}
    ),
    "in a branch": Case(
        f"y = If(c) <then_branch = a () => (T[] z) {{ {RMS.replace('y =', 'z =')} }},"
        "else_branch = b () => (T[] n) { n = Neg(x) }>",
        LARGE | {"c": np.array(True)},
    ),
    "in a loop": Case(
        "y = Loop(once, yes, x0) <body = b (int64 i, bool go, T[] x) => (bool more, T[] z) {"
        "more = Identity(go);" + within_casts(RMS, "p = Pow(x, 2.)").replace("y =", "z =") + "}>",
        {"x0": LARGE["x"]},
        once=1,
        yes=True,
    ),
}


@pytest.mark.parametrize("optimize", [True, False])
@pytest.mark.parametrize("name", SPELLINGS)
def test_rounds_once(name, optimize):
    SPELLINGS[name].checked(np.float16, optimize=optimize)


@pytest.mark.parametrize("optimize", [True, False])
@pytest.mark.parametrize("fp32_ops", [["Pow"], ["ReduceMean"], ["Pow", "Sqrt"], ["y"]])
def test_fp32_ops_inside_a_norm_add_no_rounding(fp32_ops, optimize):
    SPELLINGS["rms norm"].checked(np.float16, optimize=optimize, fp32_ops=fp32_ops)


def test_only_an_escaping_value_costs_a_cast():
    plans = [
        load(SPELLINGS[name].model(np.float16)).explain() for name in ("by a sum", "with a root that escapes")
    ]
    assert [plan.inserted_casts for plan in plans] == [0, 1]


def rounded(array):
    return array.astype(np.float16).astype(np.float64)


def rms_of(x):
    return np.sqrt((x * x).mean(-1, keepdims=True))


ROUND = "h = Cast<to=10>(a); f = Cast<to=1>(h);"
WEIGHT = normal(1, (16, 16))
KEPT = {
    "alone": ("a = Identity(x);" + ROUND + "y = Identity(f)", rounded),
    "between elementwise operators": (
        "a = Add(x, x);" + ROUND + "y = Sub(f, x)",
        lambda x: rounded(x + x) - x,
    ),
    "between half and float32 operators": (
        "a = Neg(x); h = Cast<to=10>(a); n = Abs(h); y = Cast<to=1>(n)",
        lambda x: rounded(abs(x)),
    ),
    "before a product": ("a = Neg(x);" + ROUND + "y = MatMul(f, w)", lambda x: rounded(-x) @ WEIGHT),
    "after a reduction": (
        "a = ReduceMax<axes=[0]>(x);" + ROUND + "y = Neg(f)",
        lambda x: -rounded(x.max(0, keepdims=True)),
    ),
    "before a norm": (
        "a = Neg(x);" + ROUND + f"p = Mul(f, f); m = {MEAN}(p); r = Sqrt(m); y = Div(f, r)",
        lambda x: rounded(-x) / rms_of(rounded(x)),
    ),
    "before a softmax": (
        "a = Neg(x);" + ROUND + "y = Softmax(f)",
        lambda x: np.exp(rounded(-x)) / np.exp(rounded(-x)).sum(-1, keepdims=True),
    ),
    "of a statistic that escapes": (
        f"p = Mul(x, x); m = {MEAN}(p); a = Sqrt(m);"
        + ROUND
        + "n = Div(x, f); s = ReduceMin<axes=[-1]>(n); z = Sign(s); y = Mul(z, f)",
        lambda x: -rounded(rms_of(x)),
    ),
    "of a quantization scale": (
        "b = Abs(x); a = ReduceMax<axes=[-1]>(b);" + ROUND + "y = Div(x, f)",
        lambda x: x / rounded(abs(x).max(-1, keepdims=True)),
    ),
    "of a sigmoid gate": (
        "a = Sigmoid(x);" + ROUND + "y = Mul(x, f)",
        lambda x: x * rounded(1 / (1 + np.exp(-x))),
    ),
    "of a tanh gate": ("a = Tanh(x);" + ROUND + "y = Mul(x, f)", lambda x: x * rounded(np.tanh(x))),
}


@pytest.mark.parametrize("optimize", [True, False])
@pytest.mark.parametrize("name", KEPT)
def test_a_lossy_cast_is_kept(name, optimize):
    body, function = KEPT[name]
    model = graph(f"(float[3,16] x) => (float[] y) {{ {body.replace(';', ' ')} }}", w=WEIGHT)
    x = normal(0, (3, 16))
    (y,) = load(model, optimize).run(None, {"x": x})
    np.testing.assert_allclose(y, function(x.astype(np.float64)), rtol=2e-6, atol=2e-6)


@pytest.mark.parametrize("optimize", [True, False])
def test_arithmetic_that_becomes_a_size_is_not_rounded_on_the_way(optimize):
    """In half, 2 + 2**-10 rounds to 2."""
    model = graph(
        """(float16[1,2] x) => (int64[] y) { sum = MatMul(x, w)  up = Ceil(sum)  n = Cast<to=7>(up)
        limit = Squeeze(n)  y = Range(zero, limit, one) }""",
        w=np.ones((2, 1), np.float16),
        zero=np.int64(0),
        one=np.int64(1),
    )
    assert load(model, optimize).run(None, {"x": np.float16([[2, 2**-10]])})[0].tolist() == [0, 1, 2]
