"""Elementwise operators and reductions, beyond ONNX's node tests."""

import numpy as np
import pytest
from support.graphs import graph, load, normal, run
from support.single_node import (
    assert_half_is_native_and_rounded_once,
    assert_like_onnxruntime,
    node_model,
    run_node,
)

from onnx_frontend import ModelError

X = normal(0, (3, 4, 5), scale=3)
Y = normal(1, (4, 5), scale=3)
ACTIVATIONS = [
    ("Elu", {"alpha": 0.7}),
    ("Celu", {"alpha": 1.5}),
    ("Selu", {"alpha": 1.2, "gamma": 0.9}),
    ("HardSigmoid", {}),
    ("HardSigmoid", {"alpha": 1 / 6}),
    ("ThresholdedRelu", {"alpha": 0.3}),
    ("Shrink", {"lambd": 1.5, "bias": -0.5}),
    ("Softsign", {}),
    ("Softplus", {}),
    ("Mish", {}),
    ("HardSwish", {}),
]
REDUCTIONS = ["Sum", "Mean", "Prod", "SumSquare", "L1", "L2", "LogSum", "LogSumExp", "Max", "Min"]


@pytest.mark.parametrize(("name", "attributes"), ACTIVATIONS)
def test_activations(name, attributes):
    assert_like_onnxruntime(name, X, opset=18, **attributes)
    assert_half_is_native_and_rounded_once(name, X, opset=28, **attributes)


@pytest.mark.parametrize(("name", "attributes"), [*ACTIVATIONS, ("Swish", {"alpha": 1.7})])
def test_an_activation_gives_the_same_among_neighbours(name, attributes):
    listed = ", ".join(f"{key} = {value}" for key, value in attributes.items())
    call = f"{name}<{listed}>" if listed else name
    chain = graph(f"(float[3,4,5] x) => (float[] y) {{ a = Neg(x) b = {call}(a) y = Div(x, b) }}", 28)
    with np.errstate(divide="ignore"):
        expected = X / run_node(name, -X, opset=28, **attributes)[0]
    np.testing.assert_allclose(run(chain, x=X)[0], expected, rtol=1e-5)


@pytest.mark.parametrize("name", ["Sum", "Mean", "PRelu", "Mod", "Pow"])
def test_several_inputs_in_half(name):
    inputs = {"Sum": (X, Y, X, Y), "Mean": (X, Y, X), "Pow": (abs(X), Y / 4)}.get(name, (X, Y))
    assert_half_is_native_and_rounded_once(name, *inputs, opset=28)


def test_a_half_mean_does_not_overflow_on_the_way():
    large = np.full(3, 60000, np.float16)
    np.testing.assert_array_equal(run_node("Mean", large, large)[0], large)


def test_a_zero_remainder_takes_the_sign_of_the_divisor():
    (result,) = run_node("Mod", np.float32([4, -4, 5]), np.float32([-2, 2, -3]), opset=28)
    assert result.tolist() == [0, 0, -1]
    assert np.signbit(result).tolist() == [True, False, True]


def test_shifts_beyond_the_width_leave_the_sign():
    values, counts = np.int8([-5, 5, -5, 64]), np.int8([8, 9, -1, 1])
    assert run_node("BitShift", values, counts, opset=28, direction="RIGHT")[0].tolist() == [-1, 0, -1, 32]
    assert run_node("BitShift", values, counts, opset=28, direction="LEFT")[0].tolist() == [0, 0, 0, -128]


def test_an_old_dropout_mask_has_the_type_of_the_data():
    data, mask = run_node("Dropout", X, opset=7, outputs=2, ratio=0.3)
    np.testing.assert_array_equal(data, X)
    np.testing.assert_array_equal(mask, np.ones_like(X), strict=True)


@pytest.mark.parametrize("name", REDUCTIONS)
def test_reductions_with_axes_as_an_attribute(name):
    x = abs(X) / 3 + 0.5
    assert_like_onnxruntime(f"Reduce{name}", x, opset=11, axes=[-1, 0], keepdims=0)
    assert_half_is_native_and_rounded_once(f"Reduce{name}", x, opset=11, axes=[1])


@pytest.mark.parametrize(
    ("name", "function"), [("L1", abs), ("L2", abs), ("SumSquare", np.square), ("LogSumExp", np.positive)]
)
def test_no_axes_skips_only_the_reducing_step(name, function):
    (result,) = run_node(f"Reduce{name}", X, opset=18, noop_with_empty_axes=1)
    np.testing.assert_allclose(result, function(X), rtol=1e-6)


def test_a_half_norm_survives_squares_that_overflow():
    assert run_node("ReduceL2", np.float16([3000, 4000]))[0].tolist() == [5000]


@pytest.mark.parametrize("dtype", [np.int32, np.uint8, np.int64])
def test_extremes_of_no_integers(dtype):
    empty, limits = np.zeros((2, 0), dtype), np.iinfo(dtype)
    assert run_node("ReduceMax", empty, axes=[1])[0].tolist() == [[limits.min]] * 2
    assert run_node("ReduceMin", empty, axes=[1])[0].tolist() == [[limits.max]] * 2


@pytest.mark.parametrize("name", ["LogSoftmax", "Hardmax"])
def test_old_opsets_flatten_from_the_axis_on(name):
    assert_like_onnxruntime(name, X, opset=11)


def test_a_float64_log_probability_near_zero_keeps_its_digits():
    (result,) = run_node("LogSoftmax", np.float64([[0, -50]]))
    np.testing.assert_allclose(result, [[-np.exp(-50), -50]], rtol=1e-12)


@pytest.mark.parametrize("equation", ["...ij,kj->...ki", "bij, kj", "b...,...->...b"])
def test_einsum(equation):
    (result,) = run_node("Einsum", X, Y, equation=equation)
    expected = np.einsum(equation, X, Y)
    np.testing.assert_allclose(result, expected, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize(
    ("name", "inputs", "attributes", "message"),
    [
        ("Celu", [X], {"alpha": 0.0}, "alpha cannot be 0"),
        ("ReduceMax", [X], {"axes": [3]}, "out of range"),
        ("Einsum", [X], {"equation": "ij->i"}, "do not fit"),
        ("Einsum", [X], {"equation": "i1k"}, "not an equation"),
        ("BitShift", [np.uint8([1])] * 2, {"direction": "UP"}, "direction"),
    ],
)
def test_bad_attributes_are_refused_at_load(name, inputs, attributes, message):
    with pytest.raises(ModelError, match=message):
        load(node_model(name, *inputs, **attributes)[0])


def test_a_target_outside_the_classes_is_an_error():
    with pytest.raises(Exception, match="target 5 is not one of 5 classes"):
        run_node("NegativeLogLikelihoodLoss", Y, np.int64([0, 1, 5, 2]))


def test_erf_of_integers_keeps_their_type():
    (got,) = run(graph("(int64[3] x) => (int64[3] y) { y = Erf(x) }", 11), x=np.int64([-9, 1, 9]))
    np.testing.assert_array_equal(got, np.int64([-1, 0, 1]), strict=True)
