import os
import pickle
import sys

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto
from support.graphs import graph, load, normal, step_names

from onnx_frontend import InputError, ModelError, convert, diagnose, to_half
from onnx_frontend._cli.demo_model import transformer
from onnx_frontend._loading import output_files

X, W = normal(0, (4, 64)), normal(1, (64, 64), scale=0.125)
HEAD = "(float[N,64] x) => (float[N,64] y)"
RMS_NORM = "s = Pow({0}, two) m = ReduceMean<axes = [-1]>(s) e = Add(m, eps) r = Sqrt(e) y = Div({0}, r)"
NORM_CONSTANTS = {"two": np.float32(2), "eps": np.float32(1e-12)}


def run_peer(model, feeds):
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    return onnxruntime.InferenceSession(source).run(None, feeds)


def error(got, want):
    return np.linalg.norm(got.astype(np.float64) - want) / np.linalg.norm(want)


def converted(model, feeds, **options):
    """Checks that the result is valid, and right in both engines."""
    before = model.SerializeToString()
    half = to_half(model, **options)
    assert model.SerializeToString() == before
    onnx.checker.check_model(half, full_check=True)
    expected = run_peer(model, feeds)
    for results in (run_peer(half, feeds), load(half).run(None, feeds)):
        for got, want in zip(results, expected, strict=True):
            assert got.dtype == want.dtype and error(got, want) < 3e-3
    return half


def types_of(model):
    graph = onnx.shape_inference.infer_shapes(model).graph
    declared = {
        x.name: x.type.tensor_type.elem_type for x in (*graph.input, *graph.value_info, *graph.output)
    }
    return declared | {each.name: each.data_type for each in graph.initializer}


def halves(model):
    return {name for name, element in types_of(model).items() if element == TensorProto.FLOAT16}


def hot_residual():
    """The stream passes 65504 at the node "leap", and a norm brings it back."""
    text = f"""{HEAD} {{
        a = MatMul(x, w) b = Add(a, x) c = MatMul(b, v) [leap] d = Mul(c, gain) [join] f = Add(d, b)
        g = MatMul(f, w) {RMS_NORM.format("g")} }}"""
    return graph(text, w=W, v=W.T * 100, gain=np.float32(1000), **NORM_CONSTANTS)


def test_a_transformer_halves_and_fuses_as_before():
    model = transformer(layers=2, width=128, heads=2, vocabulary=512)
    feeds = {
        "input_ids": np.arange(24).reshape(2, 12),
        "attention_mask": np.int64(np.arange(12) < [[9], [0]]),
    }
    half = converted(model, feeds)
    assert half.ByteSize() < 0.55 * model.ByteSize()
    assert len(step_names(load(half))) == len(step_names(load(model))) and "Cast" not in step_names(
        load(half)
    )


def test_a_norm_stays_wide_without_samples():
    model = graph(f"{HEAD} {{ a = MatMul(x, w) {RMS_NORM.format('a')} }}", w=W, **NORM_CONSTANTS)
    found = halves(converted(model, {"x": X * 1000}))
    assert {"w", "a"} <= found and not found & {"s", "m", "e", "r", "eps"}


def test_positions_and_sizes_stay_wide():
    text = """(float[N,1] x, int64[N,1] p) => (float[N,1] y, int64[N,1] n) {
        f = Cast<to = 1>(p) a = Mul(f, k) c = Cos(a) y = Mul(x, c) b = Mul(x, big) n = Cast<to = 7>(b) }"""
    model = graph(text, k=np.float32(0.7), big=np.float32(4097))
    feeds = {"x": np.ones((2, 1), np.float32), "p": np.int64([[5001], [70001]])}
    assert load(converted(model, feeds)).run(["n"], feeds)[0].tolist() == [[4097], [4097]]


def test_a_dynamically_quantized_layer_is_scaled_in_float32():
    text = f"""{HEAD} {{ q, scale, zero = DynamicQuantizeLinear(x) p = MatMulInteger(q, levels, zero)
        real = Cast<to = 1>(p) both = Mul(scale, step) a = Mul(real, both) y = Relu(a) }}"""
    levels = np.random.default_rng(0).integers(-64, 64, (64, 64), np.int8)
    model = graph(text, levels=levels, step=np.float32(1e-4))
    assert not halves(converted(model, {"x": np.abs(X) + 3})) & {"real_float16", "both", "step"}


def test_constants_that_do_not_fit_are_kept_and_reported(tmp_path):
    text = f"{HEAD} {{ a = Relu(x) b = Add(a, eps) c = Log(b) d = Mul(c, huge) e = Div(d, huge)"
    model = graph(text + " y = MatMul(e, w) }", w=W, eps=np.float32(2**-40), huge=np.float32(2**20))
    converted(model, {"x": X})
    report = convert(model, tmp_path / "half.onnx", [{"x": X}])
    assert report.unfit_constants == {"eps": 2**-40, "huge": 2**20}
    assert 0 < report.output_errors["y"] < 1e-3 and "too large" in repr(report)


def test_samples_keep_what_overflows_wide():
    model, feeds = hot_residual(), {"x": X}
    assert not np.isfinite(load(to_half(model)).run(None, feeds)[0]).all()
    found = halves(converted(model, feeds, samples=[{"x": X / 100}, feeds]))
    assert {"a", "b", "c", "w", "v"} <= found and not found & {"d", "f"}


@pytest.mark.parametrize("is_half", [False, True])
def test_diagnose_names_the_first_break_and_a_cure(is_half):
    model, feeds = hot_residual(), {"x": X}
    half, (want,) = to_half(model), run_peer(model, feeds)
    report = diagnose(half if is_half else model, [feeds])
    first = report.first_break
    assert (first.name, first.op, first.problem) == ("leap", "Mul", "overflows")
    true = (X @ W + X) @ W.T * 1e5
    assert first.magnitude == pytest.approx(np.abs(true).max(), rel=2e-3) and first.headroom < 1
    assert report.output_errors == {"y": np.inf} and {"leap", "join"} <= report.fp32_ops
    assert error(load(half, fp32_ops=report.fp32_ops).run(None, feeds)[0], want) < 3e-3
    converted(model, feeds, fp32_ops=report.fp32_ops - {"g_to_float32"})  # a Cast of the half model
    assert error(report.value("d"), true) < 2e-3 and np.isinf(report.value("d", half=True)).any()
    assert "first to break: Mul node 'leap' overflows" in repr(report) and "<td" in report._repr_html_()


def test_diagnose_on_a_sound_model():
    model = graph(f"{HEAD} {{ a = MatMul(x, w) {RMS_NORM.format('a')} }}", w=W, **NORM_CONSTANTS)
    report = diagnose(model, [{"x": X}, {"x": X * 1000}])
    assert report.first_break is None and not report.fp32_ops and report.output_errors["y"] < 1e-3
    assert "inside norms overflow half, the first at Pow node 's'" in repr(report)
    product = report.nodes[0]
    rounded = np.float16(np.float16(X).astype(np.float64) @ np.float16(W))
    assert product.name == "a" and product.error == pytest.approx(error(rounded, X @ W), rel=0.2)
    np.testing.assert_array_equal(report.value("x", 1), X * 1000)
    np.testing.assert_array_equal(report.value("w"), W)
    with pytest.raises(KeyError, match="no value 'absent'"):
        report.value("absent")
    with pytest.raises(IndexError, match="no sample 2"):
        report.value("x", 2)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(report)).value("a"), report.value("a"))


def test_values_that_vanish_are_found_and_kept():
    model = graph(
        f"{HEAD} {{ a = Mul(x, k) b = Mul(a, k) c = Div(b, k) y = Div(c, k) }}", k=np.float32(2**-13)
    )
    assert diagnose(model, [{"x": X}]).first_break.name == "b"
    converted(model, {"x": X}, samples=[{"x": X}])


def test_a_node_that_magnifies_rounding_gets_unrounded_operands():
    model = graph(
        f"{HEAD} {{ a = Add(x, k) t = Transpose(a) p = Softmax<axis = 0>(t) y = Transpose(p) }}",
        k=np.float32(1e4),
    )
    report = diagnose(model, [{"x": X}])
    assert report.nodes[2].problem == "imprecise" and report.fp32_ops == {"a", "t", "p"}
    converted(model, {"x": X}, samples=[{"x": X}])


def test_a_model_with_no_default_opset_gets_one_for_its_casts():
    model = graph(f"{HEAD} {{ y = com.microsoft.Gelu(x) }}")
    del model.opset_import[0]
    onnx.checker.check_model(to_half(model, keep_io_types=False), full_check=True)


def test_the_plot_marks_the_limits_or_says_what_to_install(monkeypatch):
    from matplotlib.figure import Figure

    report = diagnose(hot_residual(), [{"x": X}])
    axes = report.plot(Figure().add_subplot())
    assert [line.get_ydata()[0] for line in axes.lines] == [65504, 2**-14, 2**-24]
    assert axes.texts[0].get_text() == "leap"
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(ImportError, match=r"tensorlib\[plots\]"):
        report.plot()


def test_subgraphs_are_converted_and_measured():
    text = """(float[N,64] x, bool flag, int64 count) => (float[N,64] y) {
        a = Tanh(x)
        b = If(flag) <then_branch = t () => (float[N,64] r) { r = MatMul(a, w) },
                      else_branch = e () => (float[N,64] r) { r = Neg(a) }>
        y = Loop(count, , b) <body = l (int64 i, bool go, float[N,64] h) => (bool on, float[N,64] next) {
            on = Identity(go) p = MatMul(h, w) [leap] q = Mul(p, k) s = Mul(q, k) t = Div(s, k) u = Div(t, k)
            next = Add(u, a) }> }"""
    model = graph(text, w=W, k=np.float32(1024))
    samples = [{"x": X, "flag": np.array(flag), "count": np.array(3)} for flag in (True, False)]
    for feeds in samples:
        assert "w" in halves(converted(model, feeds, samples=samples))
    assert diagnose(model, samples).first_break.name == "s"


def test_functions_are_converted():
    model = graph(f"{HEAD} {{ [one] a = mine.Layer<k = 0.5>(x, w) y = mine.Layer<k = 2.0>(a, w) }}", w=W)
    model.functions.append(
        onnx.parser.parse_function(
            '<domain: "mine", opset_import: ["": 17]> Layer <k> (x, w) => (y) '
            "{ c = Constant<value_float: float = @k>() a = MatMul(x, w) y = Mul(a, c) }"
        )
    )
    assert {"w", "a", "one/a", "y/a"} <= halves(converted(model, {"x": X}))
    assert not {"a", "one/a"} & halves(converted(model, {"x": X}, fp32_ops=["one"]))


def with_function(text, function, opset=17, **constants):
    model = graph(text, **constants)
    header = f'<domain: "mine", opset_import: ["": {opset}]>'
    model.functions.append(onnx.parser.parse_function(f"{header} {function}"))
    return model


def test_fp32_ops_takes_a_functions_name_as_a_session_does():
    text = f"{HEAD} {{ a = MatMul(x, w) y = mine.F(a) }}"
    model = with_function(text, "F (x) => (y) { b = Abs(x) y = Neg(b) }", w=W)
    assert "y/b" in halves(to_half(model)) - halves(converted(model, {"x": X}, fp32_ops=["F"]))


def test_a_graph_passed_to_a_function_reads_the_callers_values():
    model = with_function(
        """(float[2] x, bool c) => (float[2] y) {
            v = Neg(x) y = mine.F<g = t () => (float[2] r) { r = Identity(v) }>(x, c) }""",
        "F <g> (x, c) => (y) { v = Abs(x) y = If<then_branch: graph = @g, else_branch: graph = @g>(c) }",
    )
    assert run_peer(to_half(model), {"x": np.float32([1, 2]), "c": np.array(True)})[0].tolist() == [-1, -2]


def test_a_function_is_not_inlined_where_its_operators_would_change():
    text = f"{HEAD} {{ y = mine.F(x) }}"
    converted(with_function(text, "F (x) => (y) { y = Softmax(x) }", opset=13), {"x": X})
    with pytest.raises(
        ModelError, match="Softmax node 'y': its function has opset 11, and the model opset 17"
    ):
        to_half(with_function(text, "F (x) => (y) { y = Softmax(x) }", opset=11))


def test_inputs_and_operators_that_must_be_float32():
    text = """(float[1,1,4,64] x) => (float[1,1,8,64] y, float[1,1,4,64] z) {
        p = MatMul(x, w) a = Resize(p, , scales) s = SequenceConstruct(a) b = SequenceAt(s, zero)
        c = com.microsoft.Gelu(b)
        y = MatMul(c, w) z = Identity(x) }"""
    model = graph(text, scales=np.float32([1, 1, 2, 1]), zero=np.int64(0), w=W)
    half = converted(model, {"x": X[None, None]})
    assert {"w", "a"} <= halves(half) and "scales" not in halves(half)


def test_unsorted_nodes_and_half_inputs_and_outputs():
    model = graph("(float[N,64] x) => (float[N,64] y, float[N,64] x) { y = Relu(a) a = MatMul(x, w) }", w=W)
    half = to_half(model, keep_io_types=False)
    onnx.checker.check_model(half, full_check=True)
    assert [node.op_type for node in half.graph.node] == ["MatMul", "Relu"]
    assert error(run_peer(half, {"x": np.float16(X)})[0], np.maximum(X @ W, 0)) < 2e-3
    assert types_of(to_half(model, [{"x": X * 1e5}], keep_io_types=False))["y"] == TensorProto.FLOAT


@pytest.mark.parametrize("stale", ["float16[N,64]", "int64[N,64]", "float[3]"])
def test_stale_annotations_are_not_believed(stale):
    text = HEAD + " ANNOTATION { a = Relu(x) b = MatMul(a, w) y = Neg(b) }"
    assert to_half(graph(text.replace("ANNOTATION", f"<{stale} a>"), w=W)) == to_half(
        graph(text.replace("ANNOTATION", ""), w=W)
    )


def test_converting_twice_changes_nothing():
    once = to_half(hot_residual(), [{"x": X}])
    assert halves(converted(once, {"x": X})) >= halves(once) and "d" not in halves(to_half(once))


def test_external_data_in_and_out(tmp_path):
    source, target = tmp_path / "in.onnx", tmp_path / "out.onnx"
    onnx.save(
        graph(f"{HEAD} {{ y = MatMul(x, w) }}", w=W), source, save_as_external_data=True, location="in.data"
    )
    report = convert(source, target, external_data=True)
    assert (tmp_path / "out.onnx.data").stat().st_size == W.nbytes // 2
    assert report.bytes_after < 0.55 * report.bytes_before
    onnx.checker.check_model(target, full_check=True)
    assert (
        error(run_peer(target, {"x": X})[0], X @ W) < 2e-3 > error(load(target).run(None, {"x": X})[0], X @ W)
    )
    (tmp_path / "link.onnx").symlink_to(source)
    for name in ("in.onnx", "in.data", "link.onnx"):
        with pytest.raises(FileExistsError, match="is an input"):
            convert(source, tmp_path / name)


def test_a_model_too_large_for_one_file_gets_external_data(tmp_path, monkeypatch):
    model, order = graph(f"{HEAD} {{ a = MatMul(x, w) y = Gather(a, rows) }}", w=W), np.arange(1000) % 4
    model.graph.initializer.add(name="rows", data_type=TensorProto.INT64, dims=[1000], int64_data=order)
    size, target = W.nbytes // 2 + order.nbytes, tmp_path / "out.onnx"
    for limit, names in ((size, ["out.onnx"]), (size - 1, ["out.onnx", "out.onnx.data"])):
        monkeypatch.setattr(output_files, "_MAX_EMBEDDED_BYTES", limit)
        report = convert(model, target)
        assert sorted(each.name for each in tmp_path.iterdir()) == names
        assert report.bytes_after == sum(each.stat().st_size for each in tmp_path.iterdir())
        onnx.checker.check_model(target, full_check=True)
        for (got,) in (run_peer(target, {"x": X}), load(target).run(None, {"x": X})):
            assert error(got, (X @ W)[order]) < 2e-3
    assert target.stat().st_size < 1000


@pytest.mark.parametrize("external_data", [False, True])
def test_a_failed_write_leaves_the_old_file(tmp_path, monkeypatch, external_data):
    def full_disk(descriptor):
        raise OSError(28, "No space left on device")

    (target := tmp_path / "out.onnx").write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match=r"cannot write \S*out.onnx: No space left"):
        convert(hot_residual(), target, external_data=external_data)
    assert list(tmp_path.iterdir()) == [target] and target.read_bytes() == b"old"


def test_bad_arguments():
    model = hot_residual()
    with pytest.raises(InputError, match="empty"):
        diagnose(model, [])
    with pytest.raises(InputError, match="no input 'z'"):
        to_half(model, [{"z": X}])
    with pytest.raises(ValueError, match="no operator or node is named 'lep'"):
        to_half(model, fp32_ops=["lep"])
    with pytest.raises(ModelError, match="nothing produces"):
        to_half(graph(f"{HEAD} {{ y = Relu(z) }}"))
    with pytest.raises(ModelError, match="Shape node 'y': it cannot have 0 inputs"):
        to_half(graph(f"{HEAD} {{ y = Shape() }}"))
    with pytest.raises(ModelError, match="opset 5, and conversion needs 6"):
        to_half(graph(f"{HEAD} {{ y = Relu(x) }}", opset=5))
