"""If, Loop, Scan, sequences, optionals and local functions."""

import numpy as np
import onnxruntime
import pytest
from support.graphs import graph, load, normal, run, step_names

from onnx_frontend import InputError, ModelError

X = normal(0, (3, 4))


def assert_as_onnx_runtime(model, **feeds):
    expected = onnxruntime.InferenceSession(model.SerializeToString()).run(None, feeds)
    for optimize in (True, False):
        for got, want in zip(load(model, optimize).run(None, feeds), expected, strict=True):
            np.testing.assert_allclose(got, want, rtol=1e-5, atol=1e-6, strict=True)


@pytest.mark.parametrize("condition", [True, False])
def test_branches_read_outer_values_and_may_differ_in_rank(condition):
    model = graph(
        """(bool c, float[a, b] x) => (float[] y, int64[] size) {
            n = Neg(x)
            s = Shape(x)
            y = If(c) <then_branch = t () => (float[] r) { r = ConstantOfShape(s) },
                       else_branch = e () => (float[] r) { r = ReduceSum<keepdims=0>(n) }>
            size = Shape(y)
        }"""
    )
    assert_as_onnx_runtime(model, c=np.array(condition), x=X)


def test_a_branch_that_cannot_run_fails_only_when_it_is_taken():
    model = graph(
        """(bool c, float[3, 4] x) => (float[] y) {
            y = If(c) <then_branch = t () => (float[] r) { r = Squeeze(x, zero) },
                       else_branch = e () => (float[] r) { r = Identity(x) }>
        }""",
        zero=[0],
    )
    np.testing.assert_array_equal(run(model, c=False, x=X)[0], X)
    with pytest.raises(InputError, match="Squeeze"):
        run(model, c=True, x=X)


def test_a_known_condition_leaves_only_its_branch():
    model = graph(
        """(float[3, 4] x) => (float[] y) {
            y = If(c) <then_branch = t () => (float[] r) { r = Neg(x) },
                       else_branch = e () => (float[] r) { r = Identity(x) }>
        }""",
        c=True,
    )
    assert "If" not in step_names(load(model))
    np.testing.assert_array_equal(run(model, x=X)[0], -X)


@pytest.mark.parametrize("count", [1, 2, 50])
def test_a_loop_whose_state_grows_until_its_condition_fails(count):
    model = graph(
        """(int64 n, float[3, 4] x) => (float[] grown, int64[] sizes) {
            grown, sizes = Loop(n, yes, x) <body = b (int64 i, bool c, float[] s)
                    => (bool go, float[] t, int64 k) {
                t = Concat<axis=0>(s, x)
                k = Size(t)
                go = Less(k, limit)
            }>
        }""",
        yes=True,
        limit=np.int64(60),
    )
    assert_as_onnx_runtime(model, n=np.array(count), x=X)


def test_a_loop_of_no_iterations_gives_its_state_and_empty_scans():
    model = graph(
        """(int64 n, float16[3, 4] x) => (float16[] y, float16[] all) {
            y, all = Loop(n, "", x) <body = b (int64 i, bool c, float16[] s)
                    => (bool c, float16[] t, float16[] u) {
                t = Neg(s)
                u = Abs(s)
            }>
        }"""
    )
    y, scans = run(model, n=0, x=X)
    np.testing.assert_array_equal(y, X.astype(np.float16))
    assert (scans.shape, scans.dtype) == ((0, 3, 4), np.float16)


def test_nested_loops_read_each_other_s_counters():
    model = graph(
        """(int64 n) => (int64 total) {
            total = Loop(n, yes, zero) <body = outer (int64 i, bool c, int64 a) => (bool d, int64 b) {
                d = Identity(c)
                b = Loop(i, yes, a) <body = inner (int64 j, bool e, int64 s) => (bool f, int64 t) {
                    f = Identity(e)
                    p = Mul(i, j)
                    t = Add(s, p)
                }>
            }>
        }""",
        yes=True,
        zero=np.int64(0),
    )
    assert run(model, n=6)[0] == sum(i * j for i in range(6) for j in range(i))


RUNNING_SUM = "body = b (float[] s, float[] v) => (float[] t, float[] u) { t = Add(s, v) u = Neg(t) }"


def test_scan_along_other_axes_and_backwards():
    ways = "scan_input_axes=[1], scan_input_directions=[1], scan_output_axes=[-1], scan_output_directions=[1]"
    scan = f"y, z = Scan<num_scan_inputs=1, {ways}, {RUNNING_SUM}>(s0, x)"
    text = f"(float[3] s0, float[3, 4] x) => (float[] y, float[] z) {{ {scan} }}"
    assert_as_onnx_runtime(graph(text), s0=X[:, 0].copy(), x=X)


def test_scan_at_opset_8_has_a_batch_and_lengths():
    model = graph(
        f"""(int64[2] n, float[2, 1] s0, float[2, 3, 1] x) => (float[] y, float[] z) {{
            y, z = Scan<num_scan_inputs=1, directions=[1], {RUNNING_SUM}>(n, s0, x)
        }}""",
        8,
    )
    feeds = {"s0": [[0], [10]], "x": np.arange(1.0, 7).reshape(2, 3, 1)}
    y, z = run(model, n=[3, 2], **feeds)
    assert y.tolist() == [[6], [19]] and z[..., 0].tolist() == [[-3, -5, -6], [-15, -19, 0]]
    with pytest.raises(InputError, match="lengths"):
        run(model, n=[4, 2], **feeds)


def test_a_half_sequence_is_built_in_a_loop_and_never_changed():
    model = graph(
        """(int64 n, float16[3, 4] x) => (float16[] y, int64 before) {
            empty = SequenceEmpty<dtype=10>()
            rows = Loop(n, "", empty) <body = b (int64 i, bool c, s) => (bool c, t) {
                row = Gather(x, i)
                t = SequenceInsert(s, row, zero)
            }>
            y = ConcatFromSequence<axis=-1, new_axis=1>(rows)
            before = SequenceLength(empty)
        }""",
        zero=np.int64(0),
    )
    y, before = run(model, n=3, x=X)
    np.testing.assert_array_equal(y, X[::-1].T.astype(np.float16), strict=True)
    assert before == 0


@pytest.mark.parametrize(
    ("call", "position"),
    [
        ("SequenceAt(s, i)", 2),
        ("SequenceAt(s, i)", -3),
        ("SequenceErase(s, i)", 2),
        ("SequenceInsert(s, x, i)", 3),
    ],
)
def test_a_position_outside_a_sequence_is_an_error(call, position):
    model = graph(f"(float[3, 4] x, int64 i) => (y) {{ s = SequenceConstruct(x, x) y = {call} }}")
    with pytest.raises(InputError, match="out of range"):
        run(model, x=X, i=position)


def test_a_sequence_holds_one_dtype():
    with pytest.raises(ModelError, match="cannot hold"):
        load(graph("(int64 i) => (y) { s = SequenceEmpty() y = SequenceInsert(s, i) }"))


def test_sequence_map_takes_sequences_of_one_length_and_plain_tensors():
    model = graph(
        """(seq(float[]) a, seq(float[]) b, float k) => (seq(float[]) y) {
            y = SequenceMap(a, b, k) <body = f (float[] p, float[] q, float r) => (float[] s) {
                s = Sum(p, q, r)
            }>
        }"""
    )
    assert [each.tolist() for each in run(model, a=[[1], [2, 3]], b=[[4], [5]], k=10)[0]] == [[15], [17, 18]]
    assert run(model, a=[], b=[], k=1) == [[]]
    with pytest.raises(InputError, match="differ in length"):
        run(model, a=[[1]], b=[], k=1)


def test_an_optional_input_may_be_left_out():
    model = graph(
        """(optional(float16[2]) x) => (float16[2] y) {
            given = OptionalHasElement(x)
            y = If(given) <then_branch = t () => (float16[2] r) { r = OptionalGetElement(x) },
                           else_branch = e () => (float16[2] r) { r = Identity(fallback) }>
        }""",
        18,
        fallback=np.float16([7, 8]),
    )
    assert run(model, x=[1, 2])[0].tolist() == [1, 2] and run(model)[0].tolist() == [7, 8]
    with pytest.raises(InputError, match="optional is empty"):
        run(graph("(optional(float[2]) x) => (float[2] y) { y = OptionalGetElement(x) }", 18))


FUNCTION = '<domain: "mine", opset_import: ["": 17, "mine": 1]>'


def test_functions_nest_and_pass_on_attributes_and_omitted_inputs():
    model = graph(
        f"""(float[3, 4] x) => (float[] y, float[] z) {{
            y = mine.Outer<slope=0.5>(x, top)
            z = mine.Outer(x)
        }}
        {FUNCTION} Outer <slope: float = 0.25> (x, top) => (y) {{
            z = mine.Inner<alpha: float = @slope>(x)
            y = Clip(z, "", top)
        }}
        {FUNCTION} Inner <alpha> (x) => (y) {{ y = LeakyRelu<alpha: float = @alpha>(x) }}""",
        top=np.float32(0.5),
    )
    y, z = run(model, x=X)
    np.testing.assert_array_equal(y, np.maximum(X, X / 2).clip(max=0.5))
    np.testing.assert_array_equal(z, np.maximum(X, X / 4))


def test_a_function_that_calls_itself_is_refused():
    text = f"(float x) => (float y) {{ y = mine.F(x) }} {FUNCTION} F (x) => (y) {{ y = mine.F(x) }}"
    with pytest.raises(ModelError, match="calls itself"):
        load(graph(text))


def test_a_counted_loop_with_no_condition_ignores_the_bodys():
    model = graph("""(int64 n, float[1] x) => (float[1] y) {
        y = Loop(n, "", x) <body = b (int64 i, bool c, float[1] s) => (bool stop, float[1] t) {
            stop = Less(i, i)  t = Add(s, s) }> }""")
    assert load(model).run(None, {"n": np.int64(3), "x": np.float32([1])})[0].tolist() == [8]
