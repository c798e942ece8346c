"""Rewrites that leave work out: the plan is shorter, and the answer is that of the graph as written."""

import re

import numpy as np
import pytest
from support.graphs import graph, load, normal, step_names
from support.repeats import same_when_recorded
from support.typed_graphs import Case, halves

import tensorlib as tl
from onnx_frontend import InputError
from onnx_frontend._replay.replay import Replay


def checked(model, **feeds):
    session = load(model)
    results = same_when_recorded(lambda: session.run(None, feeds))
    for got, want in zip(results, load(model, optimize=False).run(None, feeds), strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-5, atol=1e-5, strict=True)
    return session


def rows_of_products(model, **feeds):
    """How many rows each linear layer is given."""
    counts = []

    def count(node, operands, results):
        counts.extend([operands[0].numel() // operands[0].shape[-1]] * (node.kind == "Linear"))

    Replay(load(model)._model.graph, count)(list(map(tl.from_numpy, feeds.values())))
    return counts


BLOCK = """
    n = LayerNormalization(x, gain)
    a = MatMul(n, up)
    g = Relu(a)
    b = MatMul(g, down)
    s = Add(b, x)
    t = Mul(s, factors)
"""
WEIGHTS = {"gain": normal(1, 8), "up": normal(2, (8, 12)), "down": normal(3, (12, 8))}
NUMBERS = {"first": 0, "last": -1, "one": [1], "three": [3], "back": [-1], "end": [2**63 - 1], "two": [2]}


def block(ending, outputs="y", factors=(8,)):
    declared = ", ".join(f"float[] {name}" for name in outputs.split())
    length = 5 if len(factors) > 1 else "L"
    text = f"(float[B, {length}, 8] x) => ({declared}) {{ {BLOCK} {ending} }}"
    return graph(text, **WEIGHTS, **NUMBERS, factors=normal(4, factors))


@pytest.mark.parametrize("factors", [(8,), (5, 8), (1, 1, 8)], ids=str)
@pytest.mark.parametrize(
    ("ending", "outputs", "rows"),
    [
        ("y = Gather<axis=1>(t, first)", "y", 3),
        ("y = Gather<axis=-2>(t, last)", "y", 3),
        ("y = Slice(t, back, end, one)", "y", 3),
        ("y = Slice(t, one, three, one)", "y", 6),
        ("y = Gather<axis=0>(t, last)", "y", 5),
        ("y = Gather<axis=2>(t, first)", "y", 15),
        ("y = Slice(t, one, end, one, two)", "y", 15),
        ("y = Gather<axis=1>(t, first)", "y s", 15),
        ("y = Gather<axis=1>(t, first) z = Gather<axis=1>(s, last)", "y z", 15),
        ("y = Gather<axis=1>(t, last) z = Slice(s, back, end, one)", "y z", 3),
        ("y = Gather<axis=1>(t, first) z = Gather<axis=1>(s, first)", "y z", 3),
        ("u = Softmax<axis=1>(t) y = Gather<axis=1>(u, first)", "y", 15),
        ("u = LayerNormalization<axis=1>(t, gain) y = Gather<axis=1>(u, first)", "y", 15),
    ],
)
def test_only_the_rows_that_are_read_are_computed(ending, outputs, rows, factors):
    model, x = block(ending, outputs, factors), normal(0, (3, 5, 8))
    checked(model, x=x)
    assert rows_of_products(model, x=x) == [rows, rows]


def test_a_row_of_an_empty_sequence_is_still_refused():
    with pytest.raises(InputError, match="Gather"):
        load(block("y = Gather<axis=1>(t, last)")).run(None, {"x": normal(0, (3, 0, 8))})


def test_a_stream_beyond_halfs_range_is_not_rounded_on_its_way_to_one_row():
    body = """s = Add(x, x); n = LayerNormalization(s, gain); a = MatMul(n, w); t = Add(a, s)
              m = LayerNormalization(t, gain); y = Gather<axis=1>(m, last)"""
    x = np.clip(halves(0, (2, 5, 8), 2e4), -6e4, 6e4)
    Case(body, {"x": x}, gain=halves(1, 8), w=halves(2, (8, 8)), last=-1).checked(np.float16, roundings=2)


@pytest.mark.parametrize(
    ("body", "step"),
    [
        ("p = MatMul(x, x) a = MatMul(p, small) y = Gather<axis=2>(a, first)", "Slice"),
        ("a = MatMul(x, big) b = MatMul(x, bigger) c = Sub(b, a) y = MatMul(c, small)", "Split"),
        ("t = Transpose<perm=[0, 1, 3, 2]>(x) m = Mul(t, t) a = Attention(x, x, x, m) "
         "y = Attention(a, x, x, m)", "DenseRows"),
    ],
)  # fmt: skip
def test_an_added_step_does_not_round_between_nodes_in_fp32_ops(body, step):
    sizes = {"small": 1e-3, "big": 300, "bigger": 320}
    weights = {name: np.full((4, 4), size, np.float16) for name, size in sizes.items()}
    model = graph(f"(float16[1, 1, 4, 4] x) => (float16[] y) {{ {body} }}", 23, first=0, **weights)
    feeds, wide = {"x": halves(0, (1, 1, 4, 4)) + np.float16(300)}, ["MatMul", "Sub", "Mul", "Attention"]
    session = load(model, fp32_ops=wide)
    (got,), (want,) = session.run(None, feeds), load(model, False, fp32_ops=wide).run(None, feeds)
    assert step in step_names(session) and np.isfinite(want).all()
    np.testing.assert_allclose(got, want, rtol=1e-3)


POSITIONS = """
    sizes = Shape(q)
    length = Gather(sizes, two)
    places = Range(zero, length, one)
    limit = Add(length, one)
    later = Range(one, limit, one)
    rows = Unsqueeze(places, column)
    next_rows = Unsqueeze(later, column)
"""
INDICES = {"zero": 0, "one": 1, "two": 2, "column": [1], "yes": True}


@pytest.mark.parametrize("length", ["6", "L"])
@pytest.mark.parametrize(
    ("condition", "offset"),
    [
        ("c = LessOrEqual(places, rows)", 0),
        ("c = GreaterOrEqual(next_rows, places)", 1),
        ("c = LessOrEqual(later, rows)", -1),
        ("d = LessOrEqual(places, rows) c = And(yes, d)", 0),
        ("c = GreaterOrEqual(places, rows)", None),
        ("c = GreaterOrEqual(rows, zero)", None),
        ("c = GreaterOrEqual(rows, two)", None),
        ("c = LessOrEqual(places, later)", None),
    ],
)
@pytest.mark.parametrize("padding", ["mask = And(c, kept)", "mask = And(c, square)"])
def test_the_causal_part_of_a_mask_goes_to_the_kernel(padding, condition, offset, length):
    body = f"""{POSITIONS} {condition}
        zeros = ReduceMax<keepdims=0>(q, others)
        kept = Greater(zeros, threshold)
        side = Unsqueeze(kept, column)
        square = Or(side, kept)
        {padding}
        y = Attention(q, q, q, mask)"""
    text = f"(float[2, 3, {length}, 4] q) => (float[] y) {{ {body} }}"
    q = normal(0, (2, 3, 6, 4))
    threshold = np.sort(q.max((0, 1, 3)))[1]
    session = checked(graph(text, 23, **INDICES, others=[0, 1, 3], threshold=threshold), q=q)
    found = re.findall(r"causal_offset=(-?\d+)", session.source())
    assert found == ([] if offset is None else [str(offset)])


def test_positions_beyond_a_floats_digits_are_compared_exactly():
    body = """sizes = Shape(q) length = Gather(sizes, two) limit = Add(length, start)
              places = Range(start, limit, one) rows = Unsqueeze(places, column)
              late = GreaterOrEqual(rows, second) mask = And(late, kept) y = Attention(q, k, k, mask)"""
    text = f"(float[1, 1, L, 4] q, float[1, 1, 3, 4] k, bool[3] kept) => (float[] y) {{ {body} }}"
    model = graph(text, 23, **INDICES, start=2**60, second=2**60 + 1)
    checked(model, q=normal(0, (1, 1, 3, 4)), k=normal(1, (1, 1, 3, 4)), kept=np.ones(3, bool))


def test_queries_with_too_few_heads_for_the_repeated_keys_are_still_refused():
    body = "a = Unsqueeze(k, axis) b = Expand(a, wide) c = Reshape(b, full) y = Attention(q, c, c)"
    text = f"(float[1, H, 5, 8] q, float[1, 2, 5, 8] k) => (float[] y) {{ {body} }}"
    session = load(graph(text, 23, axis=[2], wide=[1, 2, 2, 5, 8], full=[1, 4, 5, 8]))
    with pytest.raises(InputError, match="Attention"):
        session.run(None, dict.fromkeys("qk", normal(0, (1, 2, 5, 8))))


@pytest.mark.parametrize(("axis", "is_grouped"), [(2, True), (1, False)])
@pytest.mark.parametrize("window", ["", "<left_window_size=2>"])
def test_the_attention_operator_reads_repeated_heads_in_place(window, axis, is_grouped):
    repeat = "{0}1 = Unsqueeze({0}, axis) {0}2 = Expand({0}1, wide) {0}3 = Reshape({0}2, full)"
    inputs = "float[1, 4, 5, 8] q, float[1, 2, 5, 8] k, float[1, 2, 5, 8] v"
    body = f"{repeat.format('k')} {repeat.format('v')} y = Attention{window}(q, k3, v3)"
    shapes = {"axis": [axis], "wide": [1, 2, 2, 5, 8], "full": [1, 4, 5, 8]}
    model = graph(f"({inputs}) => (float[] y) {{ {body} }}", 25, **shapes)
    feeds = {"q": normal(0, (1, 4, 5, 8)), "k": normal(1, (1, 2, 5, 8)), "v": normal(2, (1, 2, 5, 8))}
    assert (len(step_names(checked(model, **feeds))) == 1) == is_grouped


def test_layers_share_the_sum_of_a_bias_and_a_mask():
    layer = """k{0} = Transpose<perm=[0, 2, 1]>(x{0}) s{0} = MatMul(x{0}, k{0}) b{0} = Add(s{0}, bias)
               m{0} = Add(b{0}, mask) p{0} = Softmax(m{0}) x{1} = MatMul(p{0}, x{0})"""
    inputs = "float[2, 5, 4] x0, float[2, 5, 5] bias, float[5] mask"
    model = graph(f"({inputs}) => (float[] x2) {{ {layer.format(0, 1)} {layer.format(1, 2)} }}")
    session = checked(model, x0=normal(0, (2, 5, 4)), bias=normal(1, (2, 5, 5)), mask=normal(2, 5))
    assert step_names(session) == ["Add", "ScaledAttention", "ScaledAttention"]


@pytest.mark.parametrize(
    ("shape", "steps"), [([2, 5, 8], "Linear"), ([5, 2, 8], "Views Linear"), ([2, 8, 5], None)], ids=str
)
def test_a_gemm_between_reshapes_takes_its_epilogue(shape, steps):
    body = "f = Reshape(x, flat) g = Gemm(f, w, b) r = Reshape(g, shape) s = Add(r, z) y = Relu(s)"
    text = f"(float[2, 5, 4] x, float{shape} z) => (float[] y) {{ {body} }}"
    model = graph(text, flat=[-1, 4], shape=shape, w=normal(1, (4, 8)), b=normal(2, 8))
    session = checked(model, x=normal(0, (2, 5, 4)), z=normal(3, shape))
    assert step_names(session) == (steps or "Reshape Linear Reshape Formula").split()


@pytest.mark.parametrize(
    ("views", "depth"),
    [
        ("f = Flatten<axis=2>(x) s = Identity(shape)", 8),
        ("f = Reshape(x, flat) b = Shape<end=2>(x) s = Concat<axis=0>(b, n)", 4),
    ],
)
def test_a_gemm_between_reshapes_still_refuses_other_sizes(views, depth):
    body = f"{views} g = Gemm(f, w) y = Reshape(g, s)"
    text = f"(float[B, 5, {'D' if depth == 8 else depth}] x) => (float[] y) {{ {body} }}"
    model = graph(text, flat=[10, 4], shape=[2, 5, 8], n=[8], w=normal(1, (4, 8)))
    session = checked(model, x=normal(0, (2, 5, 4)))
    with pytest.raises(InputError):
        session.run(None, {"x": normal(0, (1, 5, depth))})


def test_a_residual_is_added_through_a_transpose():
    body = "p = MatMul(x, w) t = Transpose<perm=[0, 3, 1, 2]>(p) y = Add(z, t)"
    model = graph(
        f"(float[2, 3, 3, 4] x, float[2, 3, 3, 3] z) => (float[] y) {{ {body} }}", w=normal(1, (4, 3))
    )
    session = checked(model, x=normal(0, (2, 3, 3, 4)), z=normal(2, (2, 3, 3, 3)))
    assert step_names(session) == ["Transpose", "Linear", "Transpose"]


@pytest.mark.parametrize("is_constant", [False, True])
def test_a_transposed_bias_is_made_dense_before_it_meets_the_mask(is_constant):
    body = "t = Transpose<perm=[2, 0, 1]>(bias) m = Add(t, mask) y = Attention(q, q, q, m)"
    feeds, bias = {"q": normal(0, (1, 2, 5, 4)), "mask": normal(1, 5)}, {"bias": normal(2, (5, 5, 2))}
    inputs = "float[1, 2, 5, 4] q, float[5] mask" + ("" if is_constant else ", float[5, 5, 2] bias")
    model = graph(f"({inputs}) => (float[] y) {{ {body} }}", 23, **bias if is_constant else {})
    session = checked(model, **feeds, **{} if is_constant else bias)
    assert step_names(session) == ["Transpose", "DenseRows"] * (not is_constant) + ["Add", "ScaledAttention"]
