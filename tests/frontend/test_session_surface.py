import copy
import pickle

import numpy as np
import onnx
import pytest
from support.graphs import graph, load, normal

import onnx_frontend as ort
import tensorlib as tl

X, W = normal(0, (8, 64)), normal(1, (64, 32))


def product():
    return graph("(float[N,64] x) => (float[N,32] y) { y = MatMul(x, w) }", w=W)


def check(session, weight=W, **feeds):
    np.testing.assert_allclose(session.run(None, {"x": X, **feeds})[0], X @ weight, atol=1e-4)


def test_an_ordinary_onnx_runtime_script():
    ort.set_default_logger_severity(3)
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_ALL
    session = ort.InferenceSession(product().SerializeToString(), options, ort.get_available_providers())
    session.set_providers(["CPUExecutionProvider"])
    assert (ort.get_device(), ort.__version__) == ("CPU", tl.__version__)
    assert session.get_provider_options() == {"CPUExecutionProvider": {}}
    assert session.get_overridable_initializers() == []
    check(session)


def test_output_names_may_be_any_iterable_of_names():
    session = load(product())
    assert [len(session.run(names, {"x": X})) for names in (iter(["y", "y"]), np.array(["y", "y"]), [])] == [
        2,
        2,
        1,
    ]
    with pytest.raises(ort.InputError, match="no output"):
        session.run([["y"]], {"x": X})


def test_arguments_of_the_wrong_type():
    with pytest.raises(TypeError, match="sess_options must be a SessionOptions"):
        ort.InferenceSession(product(), ["CPUExecutionProvider"])
    with pytest.raises(TypeError, match="registry must be a Registry"):
        load(product(), registry={"MatMul": tl.matmul})
    with pytest.raises(TypeError, match="since an integer"):
        ort.Registry().op("MatMul", since="13")


def test_an_initializer_that_is_an_input_can_be_fed():
    session = load(graph("(float[N,64] x, float[64,32] w) => (float[N,32] y) { y = MatMul(x, w) }", w=W))
    assert [each.name for each in session.get_inputs()] == ["x"]
    assert session.get_overridable_initializers() == [ort.NodeArg("w", "tensor(float)", [64, 32])]
    check(session, 2 * W, w=2 * W)
    check(session)
    with pytest.raises(ort.InputError, match="input 'w' expects"):
        check(session, w=W.T)
    with pytest.raises(ort.InputError, match="no input 'w'"):
        check(load(product()), w=W)


@pytest.mark.parametrize("is_external", [False, True])
def test_a_pickle_needs_no_file(tmp_path, is_external):
    onnx.save(product(), tmp_path / "m.onnx", save_as_external_data=is_external, location="m.data")
    data = pickle.dumps(load(tmp_path / "m.onnx"))
    for file in tmp_path.iterdir():
        file.unlink()
    check(pickle.loads(pickle.dumps(pickle.loads(data))))


@pytest.mark.parametrize("name", ["m.onnx", "m.data"])
def test_a_changed_file_is_not_pickled(tmp_path, name):
    onnx.save(product(), tmp_path / "m.onnx", save_as_external_data=True, location="m.data")
    session = load(tmp_path / "m.onnx")
    (tmp_path / "new").write_bytes(b"other")
    (tmp_path / "new").replace(tmp_path / name)
    with pytest.raises(ort.ModelError, match=f"{name} was changed or removed"):
        pickle.dumps(session)
    check(session)


def test_a_pickle_keeps_the_options_and_the_model_as_it_was():
    model = graph("(float16[N] x) => (float16[N] y) { y = Relu(x) }")
    session = load(model, optimize=False, fp32_ops={"Relu"})
    model.Clear()
    restored = copy.deepcopy(session)
    assert restored.explain() == session.explain() and restored.explain().inserted_casts == 2
    assert restored.get_session_options() == session.get_session_options()


def test_format_1_stays_readable_and_later_formats_are_refused():
    state = {
        "version": 1, "model": product().SerializeToString(), "external_data": {}, "fp32_ops": [],
        "registry": None, "weights": None, "optimize": True, "config_entries": {},
        "session_options": {"graph_optimization_level": 99},
    }  # fmt: skip
    session = object.__new__(ort.InferenceSession)
    session.__setstate__(state)
    check(session)
    with pytest.raises(ort.ModelError, match="pickled in format 2"):
        session.__setstate__(state | {"version": 2})


def test_detect_overflow_names_the_node_and_the_callers_line():
    session = load(graph("(float16[N] x) => (float16[N] y) { [grow] y = Mul(x, x) }"))
    with pytest.raises(FloatingPointError, match="'grow'.*90000.*session.run"), tl.detect_overflow():
        session.run(None, {"x": np.float16([300])})


@pytest.mark.parametrize(
    ("text", "constants", "shape", "flops"),
    [
        ("y = MatMul(x, w)", {"w": W}, (8, 64), 2 * 8 * 64 * 32),
        ("y = MatMul(x, x)", {}, (3, 8, 8), 2 * 3 * 8**3),
        ("y = Conv<group = 2>(x, w)", {"w": normal(0, (6, 2, 3, 3))}, (1, 4, 7, 7), 2 * 6 * 25 * 2 * 9),
        ("y = ConvTranspose(x, w)", {"w": normal(0, (4, 6, 3))}, (1, 4, 7), 2 * 4 * 7 * 6 * 3),
        ("y = LSTM<hidden_size = 5>(x, w, r)", {"w": normal(0, (1, 20, 4)), "r": normal(1, (1, 20, 5))},
         (7, 2, 4), 2 * 14 * 180),
        ("k = Transpose<perm = [0, 1, 3, 2]>(x) s = MatMul(x, k) p = Softmax(s) y = MatMul(p, x)",
         {}, (1, 2, 6, 8), 4 * 2 * 36 * 8),
    ],
)  # fmt: skip
def test_a_profile_counts_the_arithmetic(text, constants, shape, flops):
    session = load(graph(f"(float{list(shape)} x) => (float[] y) {{ {text} }}", **constants))
    profile = session.profile({"x": normal(0, shape)}, runs=1)
    assert [each.step for each in profile.steps] == list(session.explain().steps)
    assert sum(each.flops for each in profile.steps) == flops


def test_a_profile_counts_traffic_and_prints():
    session = load(graph('(float[8,64] x) => (float[] y) { t = Transpose(x) ["<b>"] y = Relu(t) }'))
    profile = session.profile({"x": X})
    assert {each.step.op: each.nbytes for each in profile.steps} == {"Transpose": 0, "Relu": 2 * X.nbytes}
    assert repr(profile).count("GFLOP/s") == 2 and "&lt;b&gt;" in profile._repr_html_()
    with pytest.raises(ValueError, match="at least 1"):
        session.profile({"x": X}, runs=0)
