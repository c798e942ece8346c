"""ONNX Runtime's ways to steer and watch a run: errors, terminate, run_async and profiling."""

import gc
import json
import queue
import threading

import numpy as np
import pytest
from support.graphs import graph, load, normal

import onnx_frontend as ort
from onnx_frontend._graph import runtime_errors as errors

X = normal(0, (2, 3))
NEGATION = "(float[N,3] x) => (float[N,3] y) { [flip] y = Neg(x) }"


@pytest.mark.parametrize(
    ("source", "kind"),
    [
        ("absent/model.onnx", errors.NoSuchFile),
        (b"this is no model", errors.InvalidProtobuf),
        (graph("(float[2] x) => (float[2] y) { y = NoSuchOperator(x) }"), errors.InvalidGraph),
        (graph("(float[2] x) => (float[2] y) { y = Neg(z) }"), errors.InvalidGraph),
    ],
)
def test_errors_of_loading(source, kind):
    with pytest.raises(kind) as caught:
        load(source)
    assert isinstance(caught.value, ort.ModelError)


@pytest.mark.parametrize("options", [None, ort.RunOptions()])
@pytest.mark.parametrize(
    ("names", "feeds", "kind"),
    [
        (["z"], {"x": X, "i": [0]}, errors.InvalidArgument),
        (None, {"x": X[0], "i": [0]}, errors.InvalidArgument),
        (None, {"x": X, "i": [0], "j": [0]}, errors.InvalidArgument),
        (None, {"x": X}, ValueError),
        (None, {"x": X, "i": [0, 1, 7]}, errors.InvalidArgument),
        (None, {"x": X, "i": [0, 1]}, errors.Fail),
    ],
)
def test_errors_of_running(names, feeds, kind, options):
    session = load(graph("(float[A,B] x, int64[N] i) => (float[] y) { g = Gather(x, i)  y = MatMul(x, g) }"))
    with pytest.raises(kind) as caught:
        session.run(names, feeds, options)
    assert isinstance(caught.value, ort.InputError)


def test_terminate_refuses_runs_until_it_is_cleared():
    session, options = load(graph(NEGATION)), ort.RunOptions()
    for _ in range(4):
        options.terminate = False
        assert np.array_equal(session.run(None, {"x": X}, options)[0], -X)
        options.terminate = True
        with pytest.raises(errors.Fail, match="terminate"):
            session.run(None, {"x": X}, options)
    assert np.array_equal(session.run(None, {"x": X})[0], -X)
    with pytest.raises(TypeError, match="run_options must be a RunOptions"):
        session.run(None, {"x": X}, {"terminate": True})


@pytest.mark.parametrize(
    "nodes",
    [
        "a = mine.Step(x)  b = mine.Step(a)  c = mine.Step(b)  y = mine.Step(c)",
        """y = Loop(many, "", x) <body = b (int64 i, bool c, float[2,3] h) => (bool d, float[2,3] next) {
            d = Identity(c)  next = mine.Step(h) }>""",
        """f = Flatten<axis = 2>(x)  y = Scan(f) <num_scan_inputs = 1, body = b (float[1] e) => (float[1] s) {
            s = mine.Step(e) }>""",
    ],
)
def test_terminate_stops_a_run_midway(nodes):
    registry, options, steps = ort.Registry(), ort.RunOptions(), []

    @registry.op("Step", domain="mine")
    def step(x):
        steps.append(x.shape)
        options.terminate = len(steps) >= 2
        return -x

    session = load(graph(f"(float[2,3] x) => (float[] y) {{ {nodes} }}", many=1000), registry=registry)
    with pytest.raises(errors.Fail, match="terminate"):
        session.run(None, {"x": X}, options)
    assert len(steps) == 2


def test_run_async_reports_outputs_or_an_error_from_another_thread():
    session, replies = load(graph(NEGATION)), queue.Queue()

    def callback(*reply):
        replies.put((*reply, threading.get_ident()))

    session.run_async(["y"], feeds := {"x": X}, callback, "first")
    feeds.clear()
    (y,), user_data, error, thread = replies.get(timeout=60)
    assert np.array_equal(y, -X) and (user_data, error) == ("first", "") and thread != threading.get_ident()
    session.run_async(None, {"x": X.T}, callback, "second")
    outputs, user_data, error, _ = replies.get(timeout=60)
    assert (outputs, user_data) == ([], "second") and "input 'x' expects" in error
    with pytest.raises(TypeError, match="callback must be a function"):
        session.run_async(None, {"x": X}, None, None)


def profiled(model, prefix):
    return ort.InferenceSession(model, ort.SessionOptions(enable_profiling=True, profile_file_prefix=prefix))


def test_a_trace_has_every_step_of_every_run(tmp_path):
    model = graph("(float[2,3] x) => (float[2,3] y, float[2,3] z) { y = Softmax(x)  z = Identity(x) }")
    model.graph.node[0].name = name = 'a "quoted"\n\\ name'
    session = profiled(model, str(tmp_path / "trace"))
    for _ in range(4):
        y, z = session.run(None, {"x": X})
        assert np.array_equal(y, load(model).run(None, {"x": X})[0]) and not np.shares_memory(z, X)
    assert session.get_profiling_start_time_ns() > 0
    written = session.end_profiling()
    (file,) = tmp_path.glob("trace_*.json")
    events = json.loads(file.read_text())
    runs = [each for each in events if each["name"] == "model_run"]
    steps = [each for each in events if each["name"] == f"{name}_kernel_time"]
    assert written == str(file) and len(runs) == 4 and {each["ph"] for each in events} == {"X"}
    for run, step in zip(runs, steps, strict=True):
        assert (step["cat"], step["args"]["op_name"]) == ("Node", "Softmax")
        assert run["ts"] <= step["ts"] and step["dur"] <= run["dur"]
    assert session.end_profiling() == "" and np.array_equal(session.run(None, {"x": X})[0], y)


def test_a_trace_that_is_never_ended_is_written_with_the_sessions_end(tmp_path):
    profiled(graph(NEGATION), str(tmp_path / "trace")).run(None, {"x": X})
    gc.collect()
    (file,) = tmp_path.iterdir()
    assert "flip_kernel_time" in [each["name"] for each in json.loads(file.read_text())]


def test_a_trace_that_cannot_be_written_is_refused_before_the_runs(tmp_path):
    with pytest.raises(FileNotFoundError, match="its folder does not exist"):
        profiled(graph(NEGATION), str(tmp_path / "absent" / "trace"))
