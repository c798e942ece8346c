"""RNN, GRU and LSTM, beyond ONNX's node tests."""

import numpy as np
import pytest
from support.graphs import load, normal
from support.single_node import (
    Fixed,
    assert_half_is_native_and_rounded_once,
    assert_like_onnxruntime,
    node_model,
    run_node,
)

from onnx_frontend import ModelError

HIDDEN, BATCH, FEATURES = 5, 3, 4
GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


def case(name, steps=6, direction="forward", lengths=None, weights=Fixed, peepholes=False):
    count, rows = 1 + (direction == "bidirectional"), GATES[name] * HIDDEN
    shapes = (count, rows, FEATURES), (count, rows, HIDDEN), (count, 2 * rows)
    inputs = [normal(0, (steps, BATCH, FEATURES))]
    inputs += [weights(normal(i, shape, scale=0.5)) for i, shape in enumerate(shapes, 1)]
    states = [normal(i, (count, BATCH, HIDDEN)) for i in range(4, 5 + (name == "LSTM"))]
    inputs += [lengths and np.int32(lengths), *states, *[normal(6, (count, 3 * HIDDEN))] * peepholes]
    return inputs, {"hidden_size": HIDDEN, "direction": direction, "outputs": 1 + len(states)}


@pytest.mark.parametrize("name", GATES)
@pytest.mark.parametrize(
    "form",
    [
        {"steps": 1},
        {"direction": "reverse", "weights": np.asarray},
        {"direction": "bidirectional", "lengths": [6, 2, 4]},
        {"lengths": [0, 6, 1]},
        {"direction": "reverse", "lengths": [3, 0, 1]},
        {"direction": "bidirectional", "lengths": [0, 0, 0]},
    ],
)
def test_directions_and_lengths(name, form):
    inputs, options = case(name, **form)
    assert_like_onnxruntime(name, *inputs, **options)
    assert_half_is_native_and_rounded_once(name, *inputs, **options)


@pytest.mark.parametrize("weights", [Fixed, np.asarray])
@pytest.mark.parametrize("lengths", [None, [6, 2, 4]])
def test_a_gru_as_pytorch_exports_it(weights, lengths):
    inputs, options = case("GRU", direction="bidirectional", lengths=lengths, weights=weights)
    assert_like_onnxruntime("GRU", *inputs, **options, linear_before_reset=1)
    assert_half_is_native_and_rounded_once("GRU", *inputs, **options, linear_before_reset=1)


@pytest.mark.parametrize(
    ("name", "attributes"),
    [
        ("GRU", {"linear_before_reset": 1}),
        ("GRU", {"clip": 0.4}),
        ("LSTM", {"clip": 0.4}),
        ("LSTM", {"input_forget": 1}),
        ("RNN", {"activations": ["Relu"]}),
        ("GRU", {"activations": ["Sigmoid", "Softsign"]}),
        (
            "LSTM",
            {
                "activations": ["HardSigmoid", "Elu", "ScaledTanh"],
                "activation_alpha": [0.3, 0.8, 1.2],
                "activation_beta": [0.4, 0.7],
            },
        ),
    ],
)
def test_attributes(name, attributes):
    inputs, options = case(name, peepholes=name == "LSTM")
    assert_like_onnxruntime(name, *inputs, **options, **attributes)
    assert_half_is_native_and_rounded_once(name, *inputs, **options, **attributes)


def test_batch_first():
    inputs, options = case("LSTM", direction="bidirectional")
    y, *states = run_node("LSTM", *inputs, **options)
    swapped = [each.swapaxes(0, 1) if isinstance(each, np.ndarray) else each for each in inputs]
    expected = [y.transpose(2, 0, 1, 3), *(each.swapaxes(0, 1) for each in states)]
    for ours, theirs in zip(run_node("LSTM", *swapped, layout=1, **options), expected, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-6)


def test_an_unknown_activation_is_refused_at_load():
    inputs, options = case("RNN")
    with pytest.raises(ModelError, match="no activation 'Swish'"):
        load(node_model("RNN", *inputs, activations=["Swish"], **options)[0])


@pytest.mark.parametrize(
    ("form", "attributes", "message"),
    [
        ({"lengths": [7, 1, 1]}, {}, "lengths from 0 to 6"),
        ({}, {"hidden_size": 4}, "hidden size of 4"),
        ({}, {"direction": "bidirectional"}, "not for the direction"),
    ],
)
def test_inputs_that_do_not_fit(form, attributes, message):
    inputs, options = case("LSTM", **form)
    with pytest.raises(Exception, match=message):
        run_node("LSTM", *inputs, **options | attributes)
