"""Models as tools, caches and other systems leave them."""

import gzip
import os

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from support.graphs import graph, load, run

from onnx_frontend import ModelError

X = np.float32([1, 2])


def adding():
    return graph("(float[2] x) => (float[2] y) { y = Add(x, w) }", w=np.float32([3, 4]))


def assert_adds(source):
    assert run(source, x=X)[0].tolist() == [4, 6]


@pytest.mark.filterwarnings("ignore:.*experimental")
@pytest.mark.parametrize("suffix", ["onnxtxt", "textproto", "json"])
def test_text_formats(tmp_path, suffix):
    onnx.save(adding(), path := tmp_path / f"m.{suffix}")
    assert_adds(path)
    text = path.read_text()
    (other := tmp_path / f"W.{suffix.upper()}").write_text(text, "utf-8-sig", newline="\r\n")
    assert_adds(other)
    for data, cause in (
        (text[:-9].encode(), "not a model in the text format"),
        (text.encode("utf-16"), "UTF-8"),
    ):
        path.write_bytes(data)
        with pytest.raises(ModelError, match=cause):
            load(path)
    with pytest.raises(ModelError, match="is text"):
        load(text.encode())


def test_a_binary_model_under_a_text_name(tmp_path):
    (path := tmp_path / "m.json").write_bytes(adding().SerializeToString())
    assert_adds(path)


def test_text_that_nests_without_end(tmp_path):
    (path := tmp_path / "m.onnxtxt").write_text("g (" + "seq(" * 100_000)
    with pytest.raises(ModelError, match="nest"):
        load(path)


@pytest.mark.parametrize(
    "damage, cause", [(gzip.compress, "compressed"), (lambda data: data.replace(b"\n", b"\r\n"), "line ends")]
)
def test_damage_in_transit_is_named(damage, cause):
    with pytest.raises(ModelError, match=cause):
        load(damage(adding().SerializeToString()))


def save_apart(folder, location):
    """Returns the model's file. Its data is in w.bin, whatever it says."""
    model = adding()
    weight = model.graph.initializer[0]
    (folder / "w.bin").write_bytes(weight.raw_data)
    weight.ClearField("raw_data")
    weight.data_location = TensorProto.EXTERNAL
    weight.external_data.add(key="location", value=location)
    (folder / "m.onnx").write_bytes(model.SerializeToString())
    return folder / "m.onnx"


def test_a_location_written_on_windows(tmp_path):
    path = save_apart(tmp_path, "Data\\W.BIN")
    (tmp_path / "data").mkdir()
    (tmp_path / "w.bin").rename(tmp_path / "data/w.bin")
    assert_adds(path)
    (tmp_path / "data/W.bin").touch()
    with pytest.raises(ModelError, match="letter case"):
        load(path)


def test_data_that_is_an_lfs_pointer(tmp_path):
    path = save_apart(tmp_path, "w.bin")
    (tmp_path / "w.bin").write_text("version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(ModelError, match="git lfs pull"):
        load(path)


def move_and_link(file, place):
    place.parent.mkdir(parents=True, exist_ok=True)
    file.rename(place)
    file.symlink_to(os.path.relpath(place, file.parent))
    return place


@pytest.mark.parametrize("linked", [["w.bin", "m.onnx"], ["w.bin"]])
def test_a_shared_store_of_blobs(tmp_path, linked):
    repository, store = tmp_path / "hub/models--team--net", tmp_path / "hub/blobs"
    (snapshot := repository / "snapshots/abc/onnx").mkdir(parents=True)
    path = save_apart(snapshot, "w.bin")
    blobs = [move_and_link(snapshot / name, repository / "blobs" / name[0]) for name in linked]
    stored = [move_and_link(blob, store / blob.name / "contents") for blob in blobs]
    with pytest.raises(ModelError, match="leads out"):
        load(path)
    (store / ".huggingface-shared-blobs").touch()
    assert_adds(path)
    move_and_link(stored[0], tmp_path / "elsewhere")
    with pytest.raises(ModelError, match="leads out"):
        load(path)


def test_a_leftover_of_an_unsupported_type_does_no_harm():
    model = adding()
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.complex64([1j]), "unused"))
    assert_adds(model)


def test_attributes_that_a_schema_leaves_open():
    model = graph(
        "(float[2] x) => (y) { n = LayerNormalization<hint=1, epsilon=0.0>(x, g)  y = Neg(n) }", g=X
    )
    model.graph.node[1].attribute.append(helper.make_attribute("__tool", "note"))
    assert run(model, x=X)[0].tolist() == [1, -2]
    with pytest.raises(ModelError, match="'hint' is unknown"):
        load(graph("(float[2] x) => (y) { y = Neg<hint=1>(x) }"))
