"""Arguments that ONNX forbids are refused by name, whether or not shapes are known before the run."""

import numpy as np
import pytest
from support.contrib_node import single_node
from support.graphs import graph, load, normal, run
from support.single_node import Fixed, node_model, run_node

from onnx_frontend import InputError, ModelError

VECTOR, MATRIX, IMAGE = normal(0, (6,)), normal(1, (2, 3)), normal(2, (1, 1, 2))
PLACES = np.int64([[[0, 1]]])


def ints(*values):
    return np.int64(values)


def scalars(dtype, *values):
    return [np.array(each, dtype) for each in values]


@pytest.mark.parametrize("is_ranked", [True, False])
@pytest.mark.parametrize(
    ("name", "inputs", "options", "message"),
    [
        ("Tile", [MATRIX, ints(-1, -1)], {}, "cannot be repeated"),
        ("Tile", [MATRIX, Fixed(ints(2))], {}, "1 repeats do not suit 2"),
        ("Split", [VECTOR], {"opset": 18, "outputs": 2, "num_outputs": 3}, "num_outputs is 3"),
        ("Split", [VECTOR], {"outputs": 2, "axis": 3}, "axis 3 is out of range"),
        ("Slice", [MATRIX, ints(0, 0), ints(2)], {}, "differ in length"),
        ("Slice", [VECTOR, Fixed(ints(0, 0)), Fixed(ints(2, 2))], {}, "axis 1 is out of range"),
        ("Concat", [MATRIX, VECTOR[:0]], {"axis": 0}, "number of dimensions"),
        ("Reshape", [VECTOR, Fixed(ints(6, 0))], {}, "no size to copy"),
        ("Squeeze", [IMAGE, ints(4)], {}, "axis 4 is out of range"),
        ("Range", scalars(np.int64, 0, 3, 0), {}, "no finite range"),
        ("Range", scalars(np.float32, 0, np.nan, 1), {}, "no finite range"),
        ("OneHot", [ints(1), *scalars(np.float32, np.nan), VECTOR[:2]], {}, "needs a depth"),
        ("GlobalLpPool", [IMAGE], {"p": 0}, "at least 1"),
        ("MaxUnpool", [IMAGE, PLACES], {"kernel_shape": [2], "strides": [0]}, "strides must be"),
        ("MaxUnpool", [IMAGE, PLACES], {"kernel_shape": [2], "strides": [1, 1]}, "strides must be"),
        ("ConvTranspose", [IMAGE[None], IMAGE], {"output_shape": [4], "strides": [1]}, "dimensions"),
        ("TensorScatter", [IMAGE, VECTOR], {"opset": 24, "axis": 2}, "does not fit axis 2"),
        ("QuantizeLinear", [MATRIX, VECTOR[:3]], {"opset": 21, "block_size": -2}, "block_size cannot"),
    ],
)
def test_bad_argument_is_named(name, inputs, options, message, is_ranked):
    model, feeds = node_model(name, *inputs, **options)
    if not is_ranked:
        for declared in model.graph.input:
            declared.type.tensor_type.ClearField("shape")
    with pytest.raises((ModelError, InputError), match=message):
        load(model).run(None, feeds)


@pytest.mark.parametrize(
    ("name", "inputs"),
    [("Gemm", [MATRIX[:1], MATRIX.T, MATRIX[:, :2]]), ("LayerNormalization", [MATRIX[:1], MATRIX])],
)
def test_a_bias_or_scale_cannot_enlarge_the_result(name, inputs):
    with pytest.raises(ModelError, match="does not broadcast"):
        load(node_model(name, *inputs)[0])


@pytest.mark.parametrize(
    ("attribute", "message"),
    [("", "differ in length"), ("scan_input_axes = [0],", "scan_input_axes must have 2 values")],
)
def test_scanned_inputs_must_agree(attribute, message):
    body = "body = step (float u, float v) => (float w) { w = Add(u, v) }"
    scan = f"y = Scan<{attribute} num_scan_inputs = 2, {body}>(a, b)"
    model = graph(f"(float[n] a, float[m] b) => (float[] y) {{ {scan} }}")
    with pytest.raises((ModelError, InputError), match=message):
        run(model, a=VECTOR, b=VECTOR[:2])


def test_a_large_odd_exponent_keeps_the_sign():
    assert run_node("Pow", np.float32([-1]), ints(2**24 + 1))[0].tolist() == [-1]


def test_quick_gelu_has_its_limits_at_the_infinities():
    model, feeds = single_node("QuickGelu", [np.float32([-np.inf, np.inf])])
    assert load(model).run(None, feeds)[0].tolist() == [0, np.inf]
