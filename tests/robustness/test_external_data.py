"""External data comes from the model's folder, and from nowhere else."""

import os

import numpy as np
import pytest
from onnx import TensorProto
from support.fresh_process import output_of
from support.graphs import graph, load, run

from onnx_frontend import ModelError

WEIGHT = np.array([3, 4], np.float32)


def add_external(model, name, size, **entries):
    tensor = model.graph.initializer.add(name=name, dims=[size], data_type=TensorProto.FLOAT)
    tensor.data_location = TensorProto.EXTERNAL
    for key, value in entries.items():
        tensor.external_data.add(key=key, value=str(value))


def write_model(path, **entries):
    model = graph("() => (float[2] y) { y = Neg(w) }")
    add_external(model, "w", 2, **entries)
    path.write_bytes(model.SerializeToString())
    return path


@pytest.fixture
def folder(tmp_path):
    (folder := tmp_path / "model").mkdir()
    (tmp_path / "model2").mkdir()
    for place in (tmp_path / "outside.bin", tmp_path / "model2/w.bin", folder / "w.bin"):
        WEIGHT.tofile(place)
    (folder / "link.bin").symlink_to(tmp_path / "outside.bin")
    (folder / "sibling").symlink_to(tmp_path / "model2")
    (folder / "circle").symlink_to(folder / "circle")
    os.mkfifo(folder / "pipe")
    return folder


@pytest.mark.parametrize(
    ("entries", "cause"),
    [
        ({"location": "../outside.bin"}, "inside the model's folder"),
        ({"location": "..\\outside.bin"}, "inside the model's folder"),
        ({"location": "link.bin"}, "leads out"),
        ({"location": "sibling/w.bin"}, "leads out"),
        ({}, "inside the model's folder"),
        ({"location": "gone.bin"}, "No such file"),
        ({"location": "circle"}, "cannot be read"),
        ({"location": "w\0.bin"}, "cannot be read"),
        ({"location": "pipe"}, "not a regular file"),
        ({"location": "."}, "not a regular file"),
        ({"location": "w.bin", "offset": 4}, "needs bytes 4 to 12 of 'w.bin', which has 8"),
        ({"location": "w.bin", "offset": -8}, "needs bytes -8"),
        ({"location": "w.bin", "length": 4}, "needs 8 bytes, and has 4"),
        ({"location": "w.bin", "offset": "x"}, "no number"),
    ],
)
def test_a_bad_location_or_range_is_refused(folder, entries, cause):
    with pytest.raises(ModelError, match=cause):
        load(write_model(folder / "m.onnx", **entries))


def test_an_absolute_path_is_refused_even_inside_the_folder(folder):
    with pytest.raises(ModelError, match="must be a relative path"):
        load(write_model(folder / "m.onnx", location=folder / "w.bin"))


def test_a_model_given_as_bytes_does_not_read_the_working_directory(folder, monkeypatch):
    monkeypatch.chdir(folder)
    with pytest.raises(ModelError, match="loaded by its path"):
        load(write_model(folder / "m.onnx", location="w.bin").read_bytes())


def test_data_at_an_odd_offset_is_read(folder):
    (folder / "odd.bin").write_bytes(b"x" + WEIGHT.tobytes())
    assert run(write_model(folder / "m.onnx", location="odd.bin", offset=1))[0].tolist() == [-3, -4]


def test_a_hugging_face_cache_of_links_loads(tmp_path):
    (blobs := tmp_path / "blobs").mkdir()
    (snapshot := tmp_path / "snapshots/main/onnx").mkdir(parents=True)
    write_model(blobs / "aa", location="model.onnx_data")
    WEIGHT.tofile(blobs / "bb")
    (snapshot / "model.onnx").symlink_to("../../../blobs/aa")
    (snapshot / "model.onnx_data").symlink_to("../../../blobs/bb")
    assert run(snapshot / "model.onnx")[0].tolist() == [-3, -4]


def test_a_file_for_each_tensor_does_not_use_up_the_descriptors(tmp_path):
    names, size = [f"w{i}" for i in range(300)], 1 << 14
    model = graph(f"() => (float[] y) {{ y = Concat<axis = 0>({', '.join(names)}) }}")
    for name in names:
        np.ones(size, np.float32).tofile(tmp_path / name)
        add_external(model, name, size, location=name)
    (path := tmp_path / "m.onnx").write_bytes(model.SerializeToString())
    code = f"""
        import resource, onnx_frontend
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
        print(int(onnx_frontend.InferenceSession({str(path)!r}).run(None, {{}})[0].sum()))
    """
    assert output_of(code) == str(300 * size)
