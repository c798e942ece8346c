"""Feeds as people give them, outputs that belong to the caller, and ONNX's backend interface."""

import itertools

import numpy as np
import pytest
from onnx import helper
from support.graphs import graph, load, normal, run

import tensorlib as tl
from onnx_frontend import InputError, backend

X = normal(0, (2, 3), np.float16)
NEGATION = graph("(float16[n, 3] x) => (float16[n, 3] y) { y = Neg(x) }")
FORMS = {
    "tensor": lambda: tl.tensor(X),
    "strided float32 tensor": lambda: tl.tensor(X.T.copy()).float().T,
    "list": X.tolist,
    "float64": lambda: X.astype(np.float64),
    "big-endian": lambda: X.astype(">f2"),
    "column-major": lambda: np.asfortranarray(X),
    "negative strides": lambda: X[::-1, ::-1].copy()[::-1, ::-1],
    "unaligned and read-only": lambda: np.frombuffer(b"\0" + X.tobytes(), np.float16, offset=1).reshape(2, 3),
}


@pytest.mark.parametrize("form", FORMS)
def test_feeds_in_any_form(form):
    np.testing.assert_array_equal(run(NEGATION, x=FORMS[form]())[0], -X, strict=True)


@pytest.mark.parametrize(
    ("feeds", "message"),
    [
        ({}, "'x'.*missing"),
        ({"x": X, "z": X}, "no input 'z'"),
        ({"x": X.T}, r"got the shape \[3, 2\]"),
        ({"x": X[0]}, r"got the shape \[3\]"),
        ({"x": np.ones((2, 3), int)}, "got int64"),
        ({"x": np.full((2, 3), 1e5)}, "100000.0, which does not fit"),
        ({"x": [[1, 2, 3], [4]]}, "no array"),
    ],
)
def test_a_bad_feed_is_named_and_the_session_still_works(feeds, message):
    session = load(NEGATION)
    with pytest.raises(InputError, match=message):
        session.run(None, feeds)
    np.testing.assert_array_equal(session.run(None, {"x": X})[0], -X)


def test_integers_change_width_only_if_they_fit():
    model = graph("(int32[1] x) => (int32[1] y) { y = Neg(x) }")
    assert run(model, x=np.uint64([7]))[0].tolist() == [-7]
    for value in (np.int64([2**31]), np.uint32([2**31]), [1.5]):
        with pytest.raises(InputError, match="expects tensor.int32."):
            run(model, x=value)


def test_outputs_share_memory_with_nothing():
    model = graph(
        """(float16[2, 3] x) => (a, b, c, d, e, f, g) {
            a = Identity(x) b = Transpose(x) c = Identity(w) d = Neg(x) e = Identity(d) f = Flatten<axis=0>(d)
            g = SequenceConstruct(x, d, w)
        }""",
        w=X,
    )
    session, x = load(model), X.copy()

    def arrays():
        *tensors, sequence = session.run(None, {"x": x})
        return tensors + sequence

    first = arrays()
    before = [each.copy() for each in first]
    assert not any(np.shares_memory(*pair) for pair in itertools.combinations([x, *first, *arrays()], 2))
    for each in first:
        assert each.flags.c_contiguous
        each[...] = 0
    assert x.flags.writeable
    for got, want in zip(arrays(), before, strict=True):
        np.testing.assert_array_equal(got, want)


def test_outputs_come_in_the_order_asked_for():
    session = load(graph("(float x) => (float a, float b) { a = Neg(x) b = Add(x, x) }"))
    assert session.run(["b", "a", "b"], {"x": 1}) == [2, -1, 2]
    with pytest.raises(InputError, match="no output 'c'"):
        session.run(["c"], {"x": 1})


def test_the_backend_takes_inputs_by_name_by_place_or_alone():
    prepared = backend.prepare(NEGATION)
    for inputs in ({"x": X}, [X], X):
        outputs = prepared.run(inputs)
        assert outputs["y"] is outputs[0]
        np.testing.assert_array_equal(outputs.y, -X)
    with pytest.raises(InputError, match="takes 1 inputs, not 2"):
        prepared.run([X, X])


def test_the_backend_runs_a_single_node_at_any_opset():
    (y,) = backend.run_node(helper.make_node("Clip", ["x", "", "top"], ["y"]), [X, np.float16(0)])
    (old,) = backend.run_node(helper.make_node("Clip", ["x"], ["y"], max=0.0), [X], opset_version=7)
    np.testing.assert_array_equal([y, old], [X.clip(max=0)] * 2)


def test_what_the_backend_supports():
    assert backend.supports_device("CPU") and not backend.supports_device("CUDA:0")
    assert backend.is_compatible(NEGATION) and not backend.is_compatible(NEGATION, "CUDA")
    assert not backend.is_compatible(graph("(float x) => (float y) { y = mine.Unknown(x) }"))
