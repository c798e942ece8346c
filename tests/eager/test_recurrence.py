import numpy as np
import pytest
from support.nn_cases import assert_rounded_once, normal, sigmoid

import tensorlib as tl
from tensorlib.nn import functional as F


def scan(projected, state, weight, bias, gates):
    hidden, cell, outputs = state[0], state[-1], []
    for step in projected:
        x, h = (
            dict(zip(gates, np.split(each, len(gates), 1), strict=True))
            for each in (step, hidden @ weight.T + bias)
        )
        if "i" in gates:
            cell = sigmoid(x["f"] + h["f"]) * cell + sigmoid(x["i"] + h["i"]) * np.tanh(x["g"] + h["g"])
            hidden = sigmoid(x["o"] + h["o"]) * np.tanh(cell)
        else:
            keep = sigmoid(x["z"] + h["z"])
            hidden = (1 - keep) * np.tanh(x["n"] + sigmoid(x["r"] + h["r"]) * h["n"]) + keep * hidden
        outputs.append(hidden)
    return np.reshape(outputs, (len(projected), *hidden.shape)), *(hidden, cell)[: len(state)]


@pytest.mark.parametrize("gates", ["ifgo", "iofg", "rzn", "znr"])
@pytest.mark.parametrize(("steps", "batch", "size"), [(7, 1, 19), (3, 70, 40), (0, 2, 3), (2, 0, 3)])
@pytest.mark.parametrize(("dtype", "packed", "reverse"), [("float16", True, False), ("float32", False, True)])
def test_scan_rounds_once(gates, steps, batch, size, dtype, packed, reverse):
    width, order = len(gates) * size, -1 if reverse else 1
    projected, bias = normal((steps, batch, width), dtype), normal((width,), dtype)
    weight, state = normal((width, size), dtype) / 8, normal((len(gates) - 2, batch, size), dtype)
    given = tl.pack_linear_weight(tl.from_numpy(weight)) if packed else tl.from_numpy(weight)
    operands = tl.from_numpy(projected), tl.from_numpy(state).unbind(), given, tl.from_numpy(bias)
    got = F.recurrent_scan(*operands, gates=gates, reverse=reverse)
    outputs, *last = scan(*(each.astype(float) for each in (projected[::order], state, weight, bias)), gates)
    for result, want in zip(got, (outputs[::order], *last), strict=True):
        assert_rounded_once(result, want, dtype)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"gates": "iffo"}, "gates must be an order"),
        ({"gates": None}, "gates must be a string"),
        ({"weight": tl.ones(8, 3)}, "the weight must be"),
        ({"weight": tl.ones(8, 2).double()}, "half or float32"),
        ({"weight": tl.pack_linear_weight(tl.ones(8, 2, dtype=tl.int8))}, "cannot use a weight"),
        ({"projected": tl.ones(5, 8)}, "the input must be"),
        ({"bias": tl.ones(2)}, "the bias needs 8"),
        ({"state": (tl.ones(3, 2),)}, "the state must be 2"),
        ({"state": (tl.ones(3, 2), tl.ones(1, 2))}, "the state must be 2"),
        ({"state": tl.ones(2, 3, 2)}, "a tuple"),
        ({"out_dtype": tl.int32}, "the result is half or float32"),
    ],
)
def test_bad_arguments(change, message):
    good = {"projected": tl.ones(5, 3, 8), "state": (tl.ones(3, 2),) * 2, "weight": tl.ones(8, 2)}
    with pytest.raises((RuntimeError, TypeError, ValueError), match=message):
        F.recurrent_scan(**good | change)
