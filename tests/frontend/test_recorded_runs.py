from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.fresh_process import output_of
from support.graphs import graph, load, normal
from support.repeats import RUNS, bits_of, same_when_recorded

import tensorlib as tl
from onnx_frontend import InferenceSession, InputError, Registry, SessionOptions
from tensorlib._core import launching

W = normal(0, (8, 8), scale=0.3)
MODELS = {
    "plain": "(float[N,8] x) => (float[] y, float[] h) { h = MatMul(x, w)  y = Softmax(h) }",
    "aliases": """(float[N,8] x) => (float[] y, float[] z, float[] v) {
        y = Identity(x)  z = Identity(w)  v = Neg(w) }""",
    "sizes from data": """(float[N,8] x) => (float[] y) { h = MatMul(x, w)  r = Relu(h)  i = NonZero(r)
        f = Cast<to=1>(i)  y = Tanh(f) }""",
    "if": """(float[N,8] x) => (float[] y) { s = ReduceSum<keepdims=0>(x)  c = Less(s, zero)
        y = If(c) <then_branch = t () => (float[] a) { a = MatMul(x, w) },
                   else_branch = e () => (float[] b) { b = Exp(x) }> }""",
    "loop": """(float[N,8] x) => (float[] y, float[] rows) { y, rows = Loop(ten, true, x) <body = b
        (int64 i, bool c, float[] h) => (bool d, float[] n, float[] row) { p = MatMul(h, w)  f = Cast<to=1>(i)
        n = Add(p, f)  row = ReduceSum<keepdims=0>(n)  d = Less(row, limit) }> }""",
    "scan": """(float[N,8] x) => (float[] y, float[] rows) { y, rows = Scan(first, x) <num_scan_inputs=1,
        body = b (float[8] h, float[8] e) => (float[] n, float[] row) { p = MatMul(h, w)  n = Add(p, e)
        row = Tanh(n) }> }""",
}


def model(name):
    numbers = {"zero": np.float32(0), "limit": np.float32(30), "ten": np.int64(10), "true": np.True_}
    return graph(MODELS[name], w=W, first=W[0], **numbers)


@pytest.mark.parametrize("name", MODELS)
def test_a_seasoned_session_gives_the_bits_of_a_new_one(name):
    session = load(model(name))
    text = session.source(), str(session.explain())
    feeds = [{"x": normal(seed, (3 + seed % 2, 8))} for seed in range(24)]
    results = [session.run(None, each) for each in feeds]
    assert bits_of(results) == bits_of([load(model(name)).run(None, each) for each in feeds])
    assert (session.source(), str(session.explain())) == text


@pytest.mark.parametrize("name", ["plain", "aliases", "if"])
def test_python_launches_nothing_once_shapes_repeat(name, monkeypatch):
    session, feeds = load(model(name)), {"x": normal(1, (3, 8))}
    want = same_when_recorded(lambda: session.run(None, feeds))
    monkeypatch.delattr(launching, "_launch"), monkeypatch.delattr(launching, "_launch3")
    assert bits_of(session.run(None, feeds)) == bits_of(want)


@pytest.mark.parametrize("name", MODELS)
def test_outputs_belong_to_the_caller(name):
    session, x = load(model(name)), normal(1, (3, 8))
    want = bits_of(session.run(None, {"x": x}))
    for _ in range(RUNS):
        outputs = session.run(None, {"x": x})
        assert bits_of(outputs) == want
        for each in outputs:
            each[...] = 7


def test_feeds_are_still_checked():
    session, x = load(model("plain")), normal(1, (8, 8))
    want = same_when_recorded(lambda: session.run(None, {"x": x}))
    for other in (np.asfortranarray(x), tl.from_numpy(x), x.tolist()):
        np.testing.assert_allclose(session.run(None, {"x": other})[0], want[0], rtol=1e-5)
    for feeds in ({"x": x.view(np.int32)}, {"x": x.reshape(4, 16)}, {"X": x}, {"x": x, "z": x}):
        with pytest.raises(InputError):
            session.run(None, feeds)


def test_an_index_error_names_its_node():
    session = load(graph("(int64[2] i) => (float[] y) { [pick] y = Gather(w, i) }", w=W))
    same_when_recorded(lambda: session.run(None, {"i": np.array([1, 2])}))
    with pytest.raises(InputError, match="pick"):
        session.run(None, {"i": np.array([1, 8])})
    np.testing.assert_array_equal(session.run(None, {"i": np.array([-1, 0])})[0], W[[-1, 0]])


@pytest.mark.parametrize("name", MODELS)
def test_threads_share_a_session_while_it_records(name):
    session, feeds = load(model(name)), [{"x": normal(seed, (40, 8))} for seed in range(40)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda each: session.run(None, each), feeds))
    assert bits_of(results) == bits_of([session.run(None, each) for each in feeds])


def test_a_sessions_thread_count_is_its_own():
    seen, options, before = [], SessionOptions(), tl.get_num_threads()
    options.intra_op_num_threads = before + 3
    registry = Registry()
    registry.op("Look", domain="mine")(lambda x: (seen.append(tl.get_num_threads()), x)[1])
    session = InferenceSession(
        graph("(float[1] x) => (float[1] y) { y = mine.Look(x) }"), options, registry=registry
    )
    for _ in range(RUNS):
        session.run(None, {"x": np.ones(1, np.float32)})
    assert (seen[-RUNS:], tl.get_num_threads()) == ([before + 3] * RUNS, before)


def test_ctrl_c_stops_a_recorded_run():
    code = """
        import os, signal, threading
        import tensorlib as tl
        from tensorlib._recording import recording

        def long(x):
            for _ in range(400):
                x = x @ w
            return x

        w, recorded, positions = tl.eye(256), tl.record(long), []
        recorded(w), recorded(w)

        class Pausing:  # the signal arrives while the first stretch runs
            def __getattr__(self, name):
                return getattr(native, name)

            def tl_repeat_some(self, *arguments):
                positions.append(native.tl_repeat_some(*arguments))
                os.kill(os.getpid(), signal.SIGINT)
                return positions[-1]

        signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job ignores it
        native, recording.lib = recording.lib, Pausing()
        try:
            recorded(w)
        except KeyboardInterrupt:
            recording.lib = native
            print(len(positions), tl.equal(recorded(w), w))
    """
    assert output_of(code) == "1 True"
