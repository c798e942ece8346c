"""The SessionOptions that change a model, or write one."""

import pickle

import numpy as np
import onnx
import onnxruntime
import pytest
from support.graphs import graph, normal

import onnx_frontend as ort

X, W = normal(0, (2, 64)), normal(1, 64)
FOLDER = "session.model_external_initializers_file_folder_path"
share = ort.OrtValue.ortvalue_from_numpy


def addition():
    return graph("(float[N,64] x) => (float[N,64] y) { y = Add(x, w) }", w=W)


def saved_apart(folder):
    path = folder / "model.onnx"
    onnx.save(addition(), path, save_as_external_data=True, location="w.data", size_threshold=0)
    return path


def check(session, weight=W):
    """Also as a pickle, which has no options to apply."""
    for each in session, pickle.loads(pickle.dumps(session)):
        assert np.array_equal(each.run(None, {"x": X})[0], X + weight)
        assert each.get_inputs() == session.get_inputs()


@pytest.mark.parametrize("how", ["name", "denotation"])
def test_a_free_dimension_is_fixed(how):
    model, options = addition(), ort.SessionOptions()
    model.graph.input[0].type.tensor_type.shape.dim[0].denotation = "DATA_BATCH"
    getattr(options, f"add_free_dimension_override_by_{how}")("N" if how == "name" else "Data_Batch", 2)
    options.add_free_dimension_override_by_name("absent", 5)
    before = model.SerializeToString()
    check(session := ort.InferenceSession(model, options))
    assert session.get_inputs()[0].shape == session.get_outputs()[0].shape == [2, 64]
    assert model.SerializeToString() == before
    with pytest.raises(ort.InputError, match=r"\[2, 64\]"):
        session.run(None, {"x": X[:1]})


def test_an_override_that_contradicts_the_model_is_refused():
    model, options = addition(), ort.SessionOptions()
    model.graph.input[0].type.tensor_type.shape.dim[1].denotation = "DATA_CHANNEL"
    options.add_free_dimension_override_by_denotation("DATA_CHANNEL", 3)
    with pytest.raises(ort.ModelError, match="of 'x' is 64, and is overridden as 3"):
        ort.InferenceSession(model, options)
    with pytest.raises(ValueError, match="size -1"):
        options.add_free_dimension_override_by_name("N", -1)


def test_an_initializer_is_replaced_in_later_sessions_only():
    options = ort.SessionOptions()
    earlier = ort.InferenceSession(addition(), options)
    options.add_initializer("w", share(2 * W))
    options.add_initializer("absent", share(W))
    check(ort.InferenceSession(addition(), options), 2 * W)
    check(earlier)


def test_a_replaced_initializer_lasts_when_another_is_fed():
    model = graph(
        "(float[N,64] x, float[64] v) => (float[N,64] y) { s = Mul(w, v)  y = Add(x, s) }", w=W, v=W
    )
    options = ort.SessionOptions()
    options.add_initializer("w", share(np.ones_like(W)))
    assert np.array_equal(ort.InferenceSession(model, options).run(None, {"x": X, "v": -W})[0], X - W)


@pytest.mark.parametrize("unfit", [W[:1], W.astype(np.float16)])
def test_a_replacement_of_another_shape_or_type_is_refused(unfit):
    options = ort.SessionOptions()
    options.add_initializer("w", share(unfit))
    with pytest.raises(ort.ModelError, match=r"'w' is float\[64\], and the options replace it with float"):
        ort.InferenceSession(addition(), options)


@pytest.mark.parametrize("kind", [ort.SessionOptions, onnxruntime.SessionOptions])
def test_bytes_find_their_data_in_a_named_folder(tmp_path, kind):
    options = kind()
    options.add_session_config_entry(FOLDER, str(tmp_path))
    check(ort.InferenceSession(saved_apart(tmp_path).read_bytes(), options))


def test_external_data_is_given_in_memory(tmp_path):
    model, by_name, by_file = saved_apart(tmp_path).read_bytes(), ort.SessionOptions(), ort.SessionOptions()
    by_name.add_external_initializers(["w"], [share(2 * W)])
    check(ort.InferenceSession(model, by_name), 2 * W)
    by_file.add_external_initializers_from_files_in_memory(["w.data"], [3 * W], [W.nbytes])
    check(ort.InferenceSession(model, by_file), 3 * W)
    by_file.add_external_initializers_from_files_in_memory(["w.data"], [W], [8])
    with pytest.raises(ort.ModelError, match="needs 256 bytes, and has 8"):
        ort.InferenceSession(model, by_file)


def test_the_saved_model_stands_alone_and_is_written_once(tmp_path):
    source, saved = saved_apart(tmp_path), tmp_path / "saved.onnx"
    options = ort.SessionOptions(optimized_model_filepath=str(saved))
    options.add_free_dimension_override_by_name("N", 2)
    data = pickle.dumps(ort.InferenceSession(source, options))
    (tmp_path / "w.data").unlink()
    peer = onnxruntime.InferenceSession(saved)
    assert peer.get_inputs()[0].shape == [2, 64] and np.array_equal(peer.run(None, {"x": X})[0], X + W)
    saved.unlink()
    check(pickle.loads(data))
    assert not saved.exists()


@pytest.mark.parametrize("name", ["model.onnx", "w.data"])
def test_the_saved_model_never_replaces_its_source(tmp_path, name):
    source = saved_apart(tmp_path)
    with pytest.raises(FileExistsError, match="is an input"):
        ort.InferenceSession(source, ort.SessionOptions(optimized_model_filepath=str(tmp_path / name)))
    check(ort.InferenceSession(source))


def test_what_cannot_be_honoured_raises(tmp_path):
    options = ort.SessionOptions()
    with pytest.raises(NotImplementedError, match="Registry"):
        options.register_custom_ops_library("libmine.so")
    options.add_session_config_entry("session.gqa_value_layout", "BNHS")
    with pytest.raises(ValueError, match="only session.gqa_value_layout=BNSH"):
        ort.InferenceSession(addition(), options)
    with pytest.raises(ValueError, match="ORT format"):
        ort.InferenceSession(addition(), ort.SessionOptions(optimized_model_filepath=str(tmp_path / "m.ORT")))


@pytest.mark.parametrize("kind", [RuntimeError, KeyError])
def test_config_entries(kind):
    options = ort.RunOptions()
    options.add_run_config_entry("key", "value")
    assert options.get_run_config_entry("key") == "value"
    for get in options.get_run_config_entry, ort.SessionOptions().get_session_config_entry:
        with pytest.raises(kind, match="no config entry"):
            get("other")
