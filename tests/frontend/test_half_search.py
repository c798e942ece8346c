"""Conversion that checks its own result, and the diagnosis of lost digits."""

import os
import signal
import tracemalloc

import numpy as np
import onnx
import pytest
from support.graphs import graph, load, normal

from onnx_frontend import InputError, ModelError, ModelWarning, convert, diagnose, to_half
from onnx_frontend._cli import main
from onnx_frontend._half.limits import relative_error

f32 = np.float32
X, W = normal(0, (4, 64)), normal(1, (64, 64), scale=0.125)
HEAD = "(float[N,64] x) => (float[N,64] y)"


def layers(first, count):
    return " ".join(f"p{i} = MatMul(h{i}, w) h{i + 1} = Tanh(p{i})" for i in range(first, first + count))


def cancelling():
    """A value passes through 100, where halves are 1/16 apart. No node alone is 5% off."""
    middle = "[lift] up = Add(h6, k) t = Transpose(up) [drop] down = Sub(t, k) h7 = Transpose(down)"
    text = f"{HEAD} {{ h0 = MatMul(x, w) {layers(0, 6)} {middle} {layers(7, 6)} y = MatMul(h13, w) }}"
    return graph(text, w=W * f32(1.5), k=f32(100))


def error_on(half, model, x):
    return relative_error(*(load(each).run(None, {"x": x}) for each in (half, model)))


def test_the_search_keeps_the_fewest_nodes_and_names_them(tmp_path):
    model, fresh = cancelling(), normal(5, (4, 64))
    report = convert(model, tmp_path / "half.onnx", [{"x": X}], tolerance=0.02)
    assert report.culprits == ("lift", "drop") and report.float32_nodes.keys() == {"lift", "t", "drop"}
    assert report.output_errors["y"] <= 0.02 < report.error_before_search and report.is_within_tolerance
    assert error_on(tmp_path / "half.onnx", model, fresh) < 0.02 and "lift, drop" in repr(report)
    assert not convert(model, tmp_path / "half.onnx", [{"x": X}], tolerance=1).culprits


def test_the_search_keeps_a_weight_whose_digits_matter(tmp_path):
    """The rows sum to zero, so the large common part of `fine` cancels."""
    text = f"{HEAD} {{ a = MatMul(x, w) m = ReduceMean<axes = [1]>(a) c = Sub(a, m) b = MatMul(c, fine)"
    model = graph(text + " y = MatMul(b, last) }", w=W, fine=W + 30, last=W)
    report = convert(model, tmp_path / "half.onnx", [{"x": X}])
    stored = {each.name: each.data_type for each in onnx.load(tmp_path / "half.onnx").graph.initializer}
    assert "fine" in report.culprits and stored["w"] == stored["last"] != stored["fine"]
    assert error_on(tmp_path / "half.onnx", model, normal(5, (4, 64))) < 1e-2


def test_noise_is_the_same_in_both_runs_and_stays_unseeded(tmp_path):
    model = graph(
        f"{HEAD} {{ h = MatMul(x, w) n = RandomNormalLike(h) s = Add(h, n) y = MatMul(s, w) }}", w=W
    )
    report = convert(model, tmp_path / "half.onnx", [{"x": X}, {"x": -X}])
    assert 0 < report.output_errors["y"] < 2e-3 and not report.culprits
    assert "seed" not in str(onnx.load(tmp_path / "half.onnx").graph.node)


def test_one_wrong_index_counts_however_near_it_is():
    assert relative_error(np.int64([5000, 5001]), np.int64([5000, 5002])) == 0.5


def test_bad_tolerances_and_samples():
    with pytest.raises(ValueError, match="needs samples"):
        to_half(cancelling(), tolerance=0.1)
    for tolerance in (-1, np.nan, "0.1"):
        with pytest.raises(ValueError, match="tolerance is a relative error"):
            to_half(cancelling(), [{"x": X}], tolerance=tolerance)
    with pytest.raises(InputError, match="sample 1 gives only NaN in 'y'"):
        to_half(cancelling(), [{"x": X}, {"x": X * np.nan}])


@pytest.mark.parametrize("is_half", [False, True])
def test_diagnosis_finds_and_plots_lost_digits(is_half):
    from matplotlib.figure import Figure

    model = cancelling()
    half = to_half(model)
    report = diagnose(half if is_half else model, [{"x": X}], tolerance=0.015)
    if is_half:  # a session joins what the diagnosis judges node by node
        mended = load(half, fp32_ops=report.fp32_ops)
        assert relative_error(mended.run(None, {"x": X}), load(model).run(None, {"x": X})) < 0.015
    assert (report.first_break.name, report.first_break.problem) == ("lift", "loses digits")
    assert {"lift", "t", "drop"} <= report.fp32_ops and "'lift' loses digits" in repr(report)
    axes = report.plot(Figure().add_subplot())
    assert {"loses digits", "added error"} <= {each.get_text() for each in axes.get_legend().texts}
    assert diagnose(model, [{"x": X}], tolerance=1).first_break is None


def test_the_cure_for_a_lost_angle_works_in_a_session():
    rates = np.float16(10000 ** -(np.arange(32) / 32))
    text = "(int64[N,1] at) => (float16[N,32] y) { p = Cast<to = 10>(at) a = Mul(p, rates) y = Sin(a) }"
    model, feeds = graph(text, rates=rates), {"at": np.arange(0, 6000, 7)[:, None]}
    (got,) = load(model, fp32_ops=diagnose(model, [feeds]).fp32_ops).run(None, feeds)
    assert got.dtype == np.float16
    np.testing.assert_allclose(got, np.sin(feeds["at"] * np.float64(rates)), rtol=0, atol=2e-3)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(graph(f"{HEAD} {{ y = MatMul(x, w) }}", w=W), "m.onnx")
    with open("SAMPLE.NPZ", "wb") as file:
        np.savez(file, x=X)
    return tmp_path


def test_a_tolerance_out_of_reach_is_said_loudly(folder, capsys):
    with pytest.warns(ModelWarning, match="no conversion is within the tolerance of 1e-06"):
        report = convert("m.onnx", "near.onnx", [{"x": X}], False, tolerance=1e-6)
    assert not report.is_within_tolerance and "ABOVE THE TOLERANCE" in repr(report)
    assert main(
        ["convert", "m.onnx", "h.onnx", "--samples", "SAMPLE.NPZ", "--half-io", "--tolerance", "1e-6"]
    )
    assert "no conversion is within" in capsys.readouterr().err and not (folder / "h.onnx").exists()


def test_a_changed_shape_is_reported_as_such(folder):
    model = graph("(float[3] x) => (float[K] y) { keep = Greater(x, k) y = Compress(x, keep) }", k=f32(0.5))
    with pytest.warns(ModelWarning, match="another shape in y"):
        report = convert(model, "half.onnx", [{"x": f32([0.9, 0.5001, 0.1])}], False)
    assert report.changed_shapes == ("y",)


def test_no_file_of_a_samples_folder_is_overwritten(folder):
    (folder / "set").mkdir()
    (folder / "set/input_0.pb").write_bytes(sample := onnx.numpy_helper.from_array(X).SerializeToString())
    assert main(["convert", "m.onnx", "set/input_0.pb", "--samples", "set"]) == 1
    assert (folder / "set/input_0.pb").read_bytes() == sample
    assert main(["convert", "m.onnx", "set/half.onnx", "--samples", "set"]) == 0


def test_a_terminated_command_leaves_nothing(folder, monkeypatch):
    before = set(folder.iterdir())
    monkeypatch.setattr(os, "fsync", lambda descriptor: signal.raise_signal(signal.SIGTERM))
    with pytest.raises(SystemExit, match="143"):
        main(["convert", "m.onnx", "half.onnx"])
    assert set(folder.iterdir()) == before and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


def test_a_file_is_converted_one_weight_at_a_time(folder):
    chain = " ".join(f"h{i + 1} = MatMul(h{i}, w{i})" for i in range(32))
    weights = {f"w{i}": normal(i, (256, 256), scale=1 / 16) for i in range(32)}
    model = graph(f"(float[1,256] h0) => (float[1,256] h32) {{ {chain} }}", **weights)
    listed = model.graph.initializer[3]
    listed.float_data.extend(weights["w3"].ravel().tolist())
    listed.ClearField("raw_data")
    model.graph.initializer[4].data_location = onnx.TensorProto.DEFAULT  # as `onnx.load` leaves external data
    onnx.save(model, "large.onnx")
    convert("m.onnx", "half.onnx")  # fills the caches
    tracemalloc.start()
    try:
        convert("large.onnx", "half.onnx")
        assert tracemalloc.get_traced_memory()[1] < model.ByteSize() / 4
    finally:
        tracemalloc.stop()
    assert onnx.load("half.onnx") == to_half(model)


def test_a_large_tensor_of_a_type_that_cannot_run_here_is_passed_on(folder):
    model, data = onnx.load("m.onnx"), bytes(range(256)) * 256
    model.graph.initializer.add(name="b", data_type=onnx.TensorProto.FLOAT8E5M2, dims=[65536], raw_data=data)
    onnx.save(model, "m.onnx")
    convert("m.onnx", "half.onnx")
    assert {each.name: each.raw_data for each in onnx.load("half.onnx").graph.initializer}["b"] == data


@pytest.mark.parametrize("length", [0, 100, 10_000])
def test_a_truncated_file_is_refused_by_name(folder, length):
    (folder / "cut.onnx").write_bytes((folder / "m.onnx").read_bytes()[:length])
    with pytest.raises(ModelError, match=r"cut.onnx is (empty|truncated)"):
        to_half("cut.onnx")
