"""OrtValue and IOBinding."""

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto
from support.graphs import graph, load, normal

import onnx_frontend as ort
from onnx_frontend import OrtValue

X = normal(0, (2, 3))
share = OrtValue.ortvalue_from_numpy


def two_outputs(**options):
    return load(
        graph("(float[N,3] x) => (float[N,3] y, float[N,3] z) { y = Neg(x)  z = Relu(x) }"), **options
    )


def by_address(bind, name, array):
    bind(name, "cpu", 0, array.dtype.type, array.shape, array.ctypes.data)


def test_a_value_shares_its_arrays_memory():
    x = X.copy()
    value = share(x)
    assert (value.shape(), value.data_type(), value.element_type()) == ([2, 3], "tensor(float)", 1)
    assert (value.data_ptr(), value.tensor_size_in_bytes()) == (x.ctypes.data, 24)
    value.update_inplace(share(2 * X.ravel()))
    assert np.array_equal(x, 2 * X)
    for other in np.asarray(value), np.from_dlpack(value), OrtValue.from_dlpack(x).numpy():
        assert np.shares_memory(other, x)


@pytest.mark.parametrize("array", [X.T, X[:, ::-1], X.astype(">f4"), np.array(3), X[:0]])
def test_a_value_of_any_array_is_contiguous(array):
    held = share(array).numpy()
    assert np.array_equal(held, array) and held.flags.c_contiguous and held.dtype.isnative


def test_element_types_by_their_numbers():
    blank = OrtValue.ortvalue_from_shape_and_type([4, 1], TensorProto.FLOAT16)
    assert (blank.shape(), blank.data_type()) == ([4, 1], "tensor(float16)")
    one = OrtValue.ortvalue_from_numpy_with_onnx_type(np.uint16([0x3F80]), TensorProto.BFLOAT16)
    assert one.numpy().dtype == ml_dtypes.bfloat16 and one.numpy().tolist() == [1]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: share(X, "cuda"), "only the device 'cpu'"),
        (lambda: share([1.0]), "not a list"),
        (lambda: share(np.ones(2, complex)), "complex128"),
        (lambda: share(X.copy()).update_inplace(X.astype(float)), "cannot take float64"),
        (lambda: share(X.copy()).update_inplace(X[0]), r"cannot take float32\[3\]"),
        (lambda: OrtValue.ortvalue_from_numpy_with_onnx_type(X, TensorProto.FLOAT16), "width"),
        (lambda: OrtValue.from_dlpack(X.T), "contiguous"),
    ],
)
def test_bad_values_are_refused(make, message):
    with pytest.raises(RuntimeError, match=message):
        make()


def test_values_go_in_and_come_out():
    session = two_outputs()
    (y,) = session.run_with_ort_values(["y"], {"x": share(X)})
    assert np.array_equal(y.numpy(), -X) and np.array_equal(session.run(["z"], {"x": y})[0], (-X).clip(0))
    with pytest.raises(TypeError, match="not a numpy.ndarray"):
        session.run_with_ort_values(None, {"x": X})
    split = load(graph("(float[2,3] x) => (seq(float[]) y) { y = SplitToSequence(x) }"))
    (rows,) = split.run_with_ort_values(None, {"x": share(X)})
    assert rows.is_tensor_sequence() and not rows.is_tensor() and rows.data_type() == "seq(tensor(float))"


def test_outputs_come_in_the_order_of_binding_and_keep_their_memory():
    session, x = two_outputs(), X.copy()
    binding = session.io_binding()
    binding.bind_cpu_input("x", x)
    binding.bind_output("z")
    binding.bind_output("y")
    assert not binding.get_outputs()[0].has_value()
    session.run_with_iobinding(binding)
    copies, (_, y) = binding.copy_outputs_to_cpu(), binding.get_outputs()
    x *= 2
    session.run_with_iobinding(binding)
    assert np.array_equal(copies, [X.clip(0), -X]) and np.array_equal(y.numpy(), -2 * X)
    binding.bind_cpu_input("x", X[:1])
    session.run_with_iobinding(binding)
    assert np.array_equal(binding.get_outputs()[1].numpy(), -X[:1]) and np.array_equal(y.numpy(), -2 * X)


@pytest.mark.parametrize("offset", [0, 1])
def test_addresses_are_read_and_written_by_every_run(offset):
    session = two_outputs()
    x, y = np.zeros(49, np.uint8)[offset : offset + 48].view(np.float32).reshape(2, 2, 3)
    binding = ort.IOBinding(session)
    by_address(binding.bind_input, "x", x)
    by_address(binding.bind_output, "y", y)
    for step in range(5):
        x[...] = X + step
        session.run_with_iobinding(binding)
        assert np.array_equal(y, -x)
    assert binding.get_outputs()[0].data_ptr() == y.ctypes.data


def test_an_empty_buffer_needs_no_address():
    session = two_outputs()
    binding = session.io_binding()
    binding.bind_input("x", "cpu", 0, TensorProto.FLOAT, (0, 3), 0)
    binding.bind_output("y", "cpu", 0, np.float32, (0, 3), 0)
    session.run_with_iobinding(binding)
    assert binding.get_outputs()[0].shape() == [0, 3]


@pytest.mark.parametrize("unfit", [np.full((1, 3), 7, np.float32), np.full((2, 3), 7, np.int32)])
def test_nothing_is_written_if_one_buffer_does_not_fit(unfit):
    session, fit = two_outputs(), np.zeros_like(X)
    binding = session.io_binding()
    binding.bind_cpu_input("x", X)
    by_address(binding.bind_output, "y", fit)
    by_address(binding.bind_output, "z", unfit)
    with pytest.raises(RuntimeError, match=r"'z' is float32 of shape \[2, 3\], but is bound to"):
        session.run_with_iobinding(binding)
    assert not fit.any() and (unfit == 7).all()


def test_bad_bindings_are_refused():
    session = two_outputs()
    binding, frozen = session.io_binding(), np.frombuffer(X.tobytes(), np.float32)
    for attempt, message in [
        (lambda: session.run_with_iobinding(binding), "no output is bound"),
        (lambda: binding.bind_cpu_input("y", X), "no input 'y'"),
        (lambda: binding.bind_output("x"), "no output 'x'"),
        (lambda: binding.bind_output("y", "cuda"), "only the device 'cpu'"),
        (lambda: binding.bind_input("x", "cpu", 0, np.float32, (2, 3), 0), "address 0"),
        (lambda: binding.bind_input("x", "cpu", 0, np.float32, (-1, 3), X.ctypes.data), "shape"),
        (lambda: binding.bind_input("x", "cpu", 0, object, (1, 3), X.ctypes.data), "element type"),
        (lambda: binding.bind_ortvalue_output("y", share(frozen)), "writable"),
        (lambda: (binding.bind_output("y"), session.run_with_iobinding(binding)), "'x' .* missing"),
    ]:
        with pytest.raises(RuntimeError, match=message) as caught:
            attempt()
        assert isinstance(caught.value, ort.InputError)
    with pytest.raises(ValueError, match="element_type and a shape"):
        binding.bind_output("y", buffer_ptr=X.ctypes.data)
    with pytest.raises(ValueError, match="only the session"):
        two_outputs().run_with_iobinding(binding)


def test_states_may_be_bound_to_each_others_buffers():
    text = (
        "(float[3,3] a, float[3,3] b) => (float[3,3] c, float[3,3] d) { c = Transpose(b)  d = Identity(a) }"
    )
    session, states = load(graph(text)), normal(1, (2, 3, 3))
    binding = session.io_binding()
    for past, present, state in zip("ab", "cd", states, strict=True):
        binding.bind_cpu_input(past, state)
        binding.bind_ortvalue_output(present, share(state))
    for _ in range(5):
        expected = np.stack([states[1].T, states[0]])
        session.run_with_iobinding(binding)
        assert np.array_equal(states, expected)


@pytest.mark.parametrize("is_profiled", [False, True])
def test_a_cache_bound_as_past_and_present_is_appended_to_in_place(tmp_path, monkeypatch, is_profiled):
    model = graph("""(float[1,S,32] q, float[1,S,16] k, float[1,S,16] v, float[1,1,P,16] past_k,
        float[1,1,P,16] past_v, int32[1] last, int32 total)
        => (float[1,S,32] y, float[1,1,T,16] present_k, float[1,1,T,16] present_v) {
        y, present_k, present_v = com.microsoft.GroupQueryAttention<num_heads = 2, kv_num_heads = 1>
            (q, k, v, past_k, past_v, last, total) }""")
    monkeypatch.chdir(tmp_path)
    session, plain = (
        ort.InferenceSession(model, ort.SessionOptions(enable_profiling=is_profiled)),
        load(model),
    )
    cache, binding = np.full((2, 1, 1, 32, 16), 99, np.float32), session.io_binding()
    binding.bind_output("y")
    for name, buffer in zip("kv", cache, strict=True):
        by_address(binding.bind_input, f"past_{name}", buffer)
        by_address(binding.bind_output, f"present_{name}", buffer)
    q, (k, v) = normal(1, (1, 32, 32)), normal(2, (2, 1, 32, 16))
    for start, end in (0, 3), *((step // 2, step // 2 + 1) for step in range(6, 62)):
        feeds = {"q": q[:, start:end], "k": k[:, start:end], "v": v[:, start:end]}
        feeds |= {"last": np.int32([end - 1]), "total": np.array(end, np.int32)}
        (expected,) = plain.run(["y"], feeds | {"past_k": cache[0], "past_v": cache[1]})
        for name, value in feeds.items():
            binding.bind_cpu_input(name, value)
        session.run_with_iobinding(binding)
        assert np.array_equal(binding.get_outputs()[0].numpy(), expected)
        assert np.array_equal(cache[:, :, 0, :end], [k[:, :end], v[:, :end]])
        assert binding._copied_at is None
    assert bool(session.end_profiling()) == is_profiled


def bound_in_place(text, buffer, **inputs):
    """The output t is bound to the buffer, whose first two elements are the input past."""
    session = load(graph(text))
    binding = session.io_binding()
    for name, array in (inputs | {"past": buffer[:2]}).items():
        binding.bind_cpu_input(name, array)
    binding.bind_ortvalue_output("t", share(buffer))
    binding.bind_output("u")
    return session, binding


def test_an_input_is_not_overwritten_before_it_is_read():
    text = """(float[2] past, float[1] new, float[3] old) => (float[3] t, float[3] u) {
        t = Concat<axis = 0>(past, new)  u = Add(t, old) }"""
    buffer = np.ones(3, np.float32)
    session, binding = bound_in_place(text, buffer, new=np.float32([5]), old=buffer)
    session.run_with_iobinding(binding)
    assert [x.tolist() for x in binding.copy_outputs_to_cpu()] == [[1, 1, 5], [2, 2, 6]]


def test_only_the_step_that_appends_is_left_to_python():
    text = """(float[2] past, float[1] new) => (float[3] t, float[6] u) {
        t = Concat<axis = 0>(past, new)  n = Neg(t)  u = Concat<axis = 0>(n, t) }"""
    session, binding = bound_in_place(text, np.ones(3, np.float32), new=np.float32([5]))
    for _ in range(8):
        session.run_with_iobinding(binding)
        assert binding.copy_outputs_to_cpu()[1].tolist() == [-1, -1, -5, 1, 1, 5]
    assert len(session._model.appending._breaks) == 1
