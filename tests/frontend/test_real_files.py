"""Models as exporters, converters and download caches leave them."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from support.graphs import graph, load, normal, run

from onnx_frontend import InferenceSession, ModelError, ModelWarning

pytestmark = pytest.mark.filterwarnings("error")

X, W = normal(0, (2, 8), np.float16), normal(1, (8, 64), np.float16)
EXPECTED = np.maximum(X.astype(float) @ W.astype(float), 0)


def layer():
    return graph("(float16[2, 8] x) => (float16[2, 64] y) { h = MatMul(x, w) y = Relu(h) }", w=W)


def assert_runs(source):
    (y,) = InferenceSession(source).run(None, {"x": X})
    assert y.dtype == np.float16
    np.testing.assert_allclose(y, EXPECTED, rtol=2**-10, atol=1e-5)


def test_nodes_in_any_order():
    model = layer()
    model.graph.node.reverse()
    assert_runs(model)


def test_a_subgraph_may_read_a_value_that_is_listed_later():
    model = graph(
        """(bool c, float x) => (float y) {
            y = If(c) <then_branch = t () => (float r) { r = Neg(n) },
                       else_branch = e () => (float r) { r = Abs(x) }>
            n = Add(x, x)
        }"""
    )
    assert run(model, c=True, x=2)[0] == -4


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("a = Neg(y) y = Neg(a)", "cycle"),
        ("y = Neg(z)", "nothing produces"),
        ("y = Neg(x) y = Abs(x)", "twice"),
    ],
)
def test_a_graph_that_is_not_one_is_refused(body, message):
    with pytest.raises(ModelError, match=message):
        load(graph(f"(float x) => (float y) {{ {body} }}"))


def test_stale_annotations_are_not_trusted():
    model = layer()
    model.graph.value_info.append(helper.make_tensor_value_info("h", TensorProto.FLOAT, [7]))
    model.graph.output[0].CopyFrom(helper.make_tensor_value_info("y", TensorProto.FLOAT, [1, 2, 3]))
    assert_runs(model)
    assert load(model).get_outputs()[0].type == "tensor(float16)"


def test_halves_in_int32_data():
    model = layer()
    model.graph.initializer[0].ClearField("raw_data")
    model.graph.initializer[0].int32_data.extend(W.view(np.uint16).ravel().tolist())
    assert_runs(model)


def test_an_initializer_that_is_also_an_input_need_not_be_fed():
    model = layer()
    model.graph.input.insert(0, helper.make_tensor_value_info("w", TensorProto.FLOAT16, W.shape))
    assert [each.name for each in load(model).get_inputs()] == ["x"]
    assert_runs(model)


def saved(folder):
    folder.mkdir(parents=True, exist_ok=True)
    onnx.save(
        layer(), folder / "model.onnx", save_as_external_data=True, location="weights", size_threshold=0
    )
    return folder / "model.onnx"


def test_external_data_is_found_beside_the_model(tmp_path):
    assert_runs(saved(tmp_path))
    with pytest.raises(ModelError, match="by its path"):
        InferenceSession((tmp_path / "model.onnx").read_bytes())


def test_external_data_through_the_links_of_a_hugging_face_cache(tmp_path):
    model = saved(tmp_path / "snapshots" / "main")
    (tmp_path / "blobs").mkdir()
    for number, file in enumerate(sorted(model.parent.iterdir())):
        file.rename(tmp_path / "blobs" / str(number))
        file.symlink_to(f"../../blobs/{number}")
    assert_runs(model)


@pytest.mark.parametrize("offset", [1, 2**31 + 64])
def test_external_data_that_is_unaligned_or_past_2_gb(tmp_path, offset):
    path = saved(tmp_path)
    with (tmp_path / "weights").open("wb") as file:  # sparse
        file.seek(offset)
        file.write(W.tobytes())
    model = onnx.load(path, load_external_data=False)
    next(each for each in model.graph.initializer[0].external_data if each.key == "offset").value = str(
        offset
    )
    path.write_bytes(model.SerializeToString())
    assert_runs(path)


def test_external_data_that_is_short_missing_or_elsewhere(tmp_path):
    path = saved(tmp_path / "model")
    weights = path.with_name("weights")
    weights.write_bytes(W.tobytes()[:-1])
    with pytest.raises(ModelError, match="needs bytes"):
        InferenceSession(path)
    weights.rename(tmp_path / "other")
    with pytest.raises(ModelError, match="'weights' cannot be read"):
        InferenceSession(path)
    weights.symlink_to(tmp_path / "other")
    with pytest.raises(ModelError, match="out of the model's folder"):
        InferenceSession(path)


def test_casts_and_constants_left_in_float_are_mended_with_one_warning():
    model = graph(
        """(float16[3] x, int64[3] mask) => (float16[3] y) {
            kept = Cast<to=1>(mask)
            two = Constant<value_float=2.0>()
            masked = Mul(x, kept)
            y = Add(masked, two)
        }"""
    )
    with pytest.warns(ModelWarning, match="'kept' is float32.*'two' is float32") as caught:
        (y,) = run(model, x=[1, 2, 3], mask=[1, 0, 1])
    assert len(caught) == 1 and y.dtype == np.float16 and y.tolist() == [3, 2, 5]


@pytest.mark.parametrize(("inputs", "constants"), [(", float[2] w", {}), ("", {"w": np.float32([1, 2])})])
def test_a_mistyped_input_or_initializer_is_refused(inputs, constants):
    model = graph(f"(float16[2] x {inputs}) => (float16[2] y) {{ y = Add(x, w) }}", **constants)
    with pytest.raises(ModelError, match="Add node 'y'.*float16.*float32"):
        load(model)


def test_every_unsupported_operator_is_named_and_a_new_opset_is_no_reason_to_refuse():
    with pytest.raises(ModelError, match="mine.First, mine.Second"):
        load(graph("(float x) => (float y) { h = mine.First(x) y = mine.Second(h) }"))
    assert run(graph("(float x) => (float y) { y = Neg(x) }", 99), x=1)[0] == -1
