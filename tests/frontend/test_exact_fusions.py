"""No fusion rounds a value whose last bit shows, or spreads an infinity that the graph discards."""

import numpy as np
import pytest
from support.graphs import graph, load, normal, step_names
from support.repeats import same_when_recorded

WHOLE = np.arange(1, 65, dtype=np.float32).reshape(1, 1, 64)


def fused_like_unfused(model, feeds, atol=0.0):
    session = load(model)
    (got,), (want,) = (
        same_when_recorded(lambda: session.run(None, feeds)),
        load(model, False).run(None, feeds),
    )
    np.testing.assert_allclose(got, want, rtol=0, atol=atol, equal_nan=False)
    return session, got


@pytest.mark.parametrize("product", ["Conv(x, tap)", "ConvTranspose(x, tap)", "MatMul(x, unit)"])
@pytest.mark.parametrize(
    "steps",
    [
        "y = Div(p, d)",
        "q = Div(p, d)  y = Floor(q)",
        "q = Div(p, d)  r = Relu(q)  n = Cast<to=7>(r)  y = Cast<to=1>(n)",
        "s = Add(p, d)  q = Div(s, d)  y = Sub(q, one)",
        "q = Div(p, d)  y = If(yes) <then_branch = a () => (t) { t = Floor(q) },"
        "else_branch = b () => (e) { e = Neg(x) }>",
    ],
)
def test_a_division_after_a_product_stays_exact(product, steps):
    model = graph(
        f"(float[1,1,64] x, bool yes) => (y) {{ p = {product}  {steps} }}",
        tap=np.ones((1, 1, 1), np.float32), unit=np.eye(64, dtype=np.float32),
        d=np.float32(41), one=np.float32(1),
    )  # fmt: skip
    assert (fused_like_unfused(model, {"x": WHOLE * 41, "yes": True})[1] == WHOLE).all()


@pytest.mark.parametrize(
    "steps, first, second, x",
    [
        ("q = Mul(p, a)  y = Mul(q, b)", 1e30, 1e30, 1e-35),  # the constants' product overflows
        ("q = Mul(p, a)  y = Mul(q, b)", 1e-30, 1e-30, 1e35),
        ("q = Add(p, a)  y = Add(q, b)", -(2.0**30), 1, 2.0**30),
        ("q = Add(p, a)  y = Mul(q, b)", -3e38, 4, 3e38),
        ("q = Div(p, a)  y = Tanh(q)", 1e-42, 0, 0),  # the reciprocal overflows
    ],
)
def test_constants_are_not_combined_where_that_shows(steps, first, second, x):
    constants = {"w": np.eye(2, dtype=np.float32), "a": np.float32(first), "b": np.float32(second)}
    model = graph(f"(float[1,2] x) => (y) {{ p = MatMul(x, w)  {steps} }}", **constants)
    assert np.isfinite(fused_like_unfused(model, {"x": np.float32([[x, x]])})[1]).all()


@pytest.mark.parametrize(
    "last", ["Identity(p)", "Max(p, two)", "Div(p, two)", "Equal(p, zero)", "Cast<to=9>(p)"]
)
def test_traced_integers_wrap_around(last):
    """Beside a constant, the elements of a small input become Python's integers."""
    nodes = f"j = Concat<axis=0>(n, two)  p = Mul(j, j)  y = {last}"
    n = np.int64([1 << 32, 3_500_000_000])
    (traced,), (plain,) = (
        load(graph(f"(int64[{size}] n) => (y) {{ {nodes} }}", two=[2], zero=[0])).run(None, {"n": n})
        for size in (2, "N")
    )
    np.testing.assert_array_equal(traced, plain, strict=True)


def attention(weights, low=-np.inf):
    return graph(
        f"""(float[2,4,8] q, float[2,K,8] k, float[2,K,8] v, bool[4,K] seen, float[K] bias) => (y) {{
        t = Transpose<perm=[0,2,1]>(k)  s = MatMul(q, t)  {weights}  y = MatMul(p, v) }}""",
        low=np.float32(low),
        zero=np.float32(0),
    )


def attention_feeds(keys):
    """The last key is hidden."""
    k, v = normal(2, (2, 2, keys, 8))
    seen = np.tile(np.arange(keys) < keys - 1, (4, 1))
    return {
        "q": 1 + abs(normal(1, (2, 4, 8), scale=0.3)),
        "k": k,
        "v": v,
        "seen": seen,
        "bias": normal(3, keys),
    }


def check_attention(model, feeds):
    assert "ScaledAttention" in step_names(fused_like_unfused(model, feeds, 2e-5)[0])


@pytest.mark.parametrize("keys", [5, 300])
@pytest.mark.parametrize("hidden", [3e38, -3e38, np.inf, np.nan])
@pytest.mark.parametrize("masking", ["h = Where(seen, s, low)", "n = Not(seen)  h = Where(n, low, s)"])
def test_attention_ignores_the_scores_that_where_replaces(masking, hidden, keys):
    feeds = attention_feeds(keys)
    feeds["k"][:, -1] = hidden
    check_attention(attention(f"{masking}  p = Softmax(h)"), feeds)


@pytest.mark.parametrize("keys", [5, 300])
@pytest.mark.parametrize("hidden", [1e33, 3e38, np.nan])
@pytest.mark.parametrize("low", [-np.inf, np.finfo(np.float32).min, -1e30])
@pytest.mark.parametrize("masking", ["h = Where(seen, s, low)", "b = Add(s, bias)  h = Where(seen, b, low)"])
def test_a_filler_replaces_any_score(masking, low, hidden, keys):
    feeds = attention_feeds(keys)
    feeds["k"][:, -1] = hidden
    feeds["seen"][0] &= low == -np.inf  # a finite filler gives equal weights to a row that is hidden whole
    check_attention(attention(f"{masking}  p = Softmax(h)", low), feeds)


@pytest.mark.parametrize("keys", [5, 300])
@pytest.mark.parametrize("poison", [np.inf, -np.inf, np.nan])
def test_a_guard_turns_any_nan_weights_into_zeros(poison, keys):
    feeds = attention_feeds(keys)
    feeds["q"][0, 1, 0] = feeds["k"][1, -1, 0] = poison
    check_attention(attention("w = Softmax(s)  n = IsNaN(w)  p = Where(n, zero, w)"), feeds)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("tested", ["x", "y"])
def test_an_exported_atan2_is_zero_at_the_origin(dtype, tested):
    kind = dtype.removesuffix("32")
    model = graph(
        f"""({kind}[N] y, {kind}[N] x) => ({kind}[N] z) {{ q = Div(y, x)  a = Atan(q)  up = Add(a, pi)
        down = Sub(a, pi)  above = Greater(y, zero)  moved = Where(above, up, down)
        left = Less({tested}, zero)  z = Where(left, moved, a) }}""",
        pi=np.array(np.pi, dtype),
        zero=np.array(0, dtype),
    )
    feeds = {"y": np.array([0, 1, 0, -2, np.nan, 3], dtype), "x": np.array([0, 0, 2, -1, 0, np.inf], dtype)}
    (got,), (want,) = load(model).run(None, feeds), load(model, False).run(None, feeds)
    want[0] = 0 if tested == "x" else np.nan
    np.testing.assert_allclose(got, want, rtol=1e-3)
