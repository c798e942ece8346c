"""Files that are not models, and models that make no sense, get a ModelError that names the cause."""

import os
import pickle
import struct

import numpy as np
import pytest
from onnx import TensorProto, helper
from support.graphs import graph, load, run

from onnx_frontend import ModelError

X = np.array([1, -2], np.float32)
ADD = "(float[2] x) => (float[2] y) { y = Add(x, w) }"


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "is empty"),
        (graph(ADD, w=X).SerializeToString()[:30], "truncated"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "git-lfs pointer"),
        (struct.pack("<Q", 14) + b'{"w": {"a":1}}', "safetensors"),
        (b"PK\x03\x04" + bytes(40), "PyTorch checkpoint"),
        (pickle.dumps({"w": 1}, 2), "PyTorch checkpoint"),
        (b"GGUF\x03\x00\x00\x00", "GGUF"),
        (b"<!DOCTYPE html><html>", "web page"),
        (b"\x80", "damaged"),
    ],
)
def test_a_file_that_is_no_model_is_named_for_what_it_is(data, cause, tmp_path):
    (path := tmp_path / "model.onnx").write_bytes(data)
    for source in (path, data):
        with pytest.raises(ModelError, match=cause):
            load(source)


def test_a_path_that_is_no_file_is_refused_without_waiting_on_it(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for name, cause in {"pipe": "not a regular file", ".": "not a regular file", "gone": "No such"}.items():
        with pytest.raises(ModelError, match=cause):
            load(tmp_path / name)


def test_every_truncation_is_refused():
    data = graph(ADD, w=X).SerializeToString()
    for length in range(data.rindex(b"com.microsoft") - 10):  # only unused opsets follow
        with pytest.raises(ModelError):
            load(data[:length])


@pytest.mark.parametrize(
    ("nodes", "cause"),
    [
        ("a = Add(x, y)  y = Relu(a)", "cycle"),
        ("y = Add(x, y)", "cycle through the value 'y'"),
        ("y = Add(x, ghost)", "reads 'ghost', which nothing produces"),
        ("a = Relu(x)", "reads 'y', which nothing produces"),
        ("y = Relu(x)  y = Neg(x)", "'y' is produced twice"),
        ("x = Constant<value_int = 1>()  y = Neg(x)", "'x' is produced twice"),
        ("y = Add(x)", "cannot have 1 inputs"),
        ("y = Softmax<axis = 5>(x)", "Softmax node 'y'.*5"),
        ("y = Softmax<axis = 0.5>(x)", "'axis' is unknown at this opset, or of the wrong type"),
        ("y = Softmax<axis = 0, axis = 1>(x)", "two attributes have the same name"),
        ("y = Transpose<perm = [0, 0]>(x)", "Transpose node 'y'"),
        ("y = Concat(x, x)", "axis is missing"),
        ("y = Cast<to = 99>(x)", "element type number 99"),
        ("y = MatMul(x, x)", "MatMul node 'y'"),
        ("a = Frobnicate(x)  y = mine.Twiddle(a)", r"Frobnicate \(opset 17\), mine.Twiddle"),
    ],
)
def test_a_bad_graph_is_refused_at_load(nodes, cause):
    with pytest.raises(ModelError, match=cause):
        load(graph(f"(float[2, 3] x) => (float[] y) {{ {nodes} }}"))


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"dims": [2], "raw_data": bytes(7)}, "needs 8 bytes, and has 7"),
        ({"dims": [2], "float_data": [1, 2, 3]}, "needs 2 values, and has 3"),
        ({"dims": [2**40], "raw_data": bytes(8)}, "and has 8"),
        ({"dims": [-2], "raw_data": bytes(8)}, "negative or overflows"),
        ({"dims": [2**32, 2**32], "raw_data": b""}, "negative or overflows"),
        ({"dims": [0, 2**62], "raw_data": b""}, "negative or overflows"),
        ({"dims": [1] * 33, "raw_data": bytes(4)}, "33 dimensions; the limit is 32"),
        ({"dims": [1], "data_type": TensorProto.UINT8, "int32_data": [300]}, "does not fit uint8"),
        ({"dims": [1], "data_type": TensorProto.STRING, "string_data": [b"a"]}, r"tensor\(string\)"),
    ],
)
def test_a_tensor_that_disagrees_with_its_data_is_refused(fields, cause):
    model = graph(ADD)
    model.graph.initializer.append(TensorProto(**{"name": "w", "data_type": TensorProto.FLOAT} | fields))
    with pytest.raises(ModelError, match=f"'w'.*{cause}"):
        load(model)


@pytest.mark.parametrize(("index", "size", "cause"), [(2, 2, "bad indices"), (0, 2**40, "over 2 GB")])
def test_a_bad_sparse_tensor_is_refused(index, size, cause):
    model = graph(ADD)
    values = helper.make_tensor("w", TensorProto.FLOAT, [1], [5])
    indices = helper.make_tensor("", TensorProto.INT64, [1], [index])
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [size]))
    with pytest.raises(ModelError, match=cause):
        load(model)


def test_two_functions_of_one_name_are_refused():
    function = '<domain: "mine", opset_import: ["": 17]> F(a) => (b) { b = Neg(a) }'
    with pytest.raises(ModelError, match="two functions have the same name"):
        load(graph(f"(float[2] x) => (float[2] y) {{ y = mine.F(x) }} {function} {function}"))


def test_a_graph_that_is_passed_to_a_function_reads_the_callers_values():
    model = graph("""(float[2] x, bool c) => (float[2] y) {
            y = mine.Either<branch = g () => (float[2] z) { z = Identity(x) }>(c)
        }
        <domain: "mine", opset_import: ["": 17]> Either<branch>(c) => (b) {
            x = Constant<value_floats = [7.0, 7.0]>()
            b = If<then_branch: graph = @branch, else_branch: graph = @branch>(c)
        }""")
    np.testing.assert_array_equal(run(model, x=X, c=np.array(True))[0], X)
