"""Corners of standard operators that the specification allows, or that ONNX Runtime runs."""

import numpy as np
import pytest
from support.graphs import graph, load, normal
from support.single_node import Fixed, assert_like_onnxruntime, run_node

from onnx_frontend import InputError

X = normal(0, (2, 1, 4)).astype(np.float32)
ENDS = np.float32([-np.inf, -1, 1, np.inf, np.nan])


@pytest.mark.parametrize("name", ["ReduceSum", "ReduceMean", "ReduceMax", "ReduceL2", "Squeeze"])
@pytest.mark.parametrize("axes", [np.array([1, -2]), Fixed(np.array([1, 1]))])
def test_axis_named_twice(name, axes):
    np.testing.assert_array_equal(
        run_node(name, X, axes, opset=18), run_node(name, X, np.array([1]), opset=18)
    )


@pytest.mark.parametrize(
    ("opset", "bounds", "attributes"),
    [
        (6, [], {"min": 0.0}),
        (6, [], {"max": 0.0}),
        (6, [], {}),
        (13, [np.array(0, np.float32)], {}),
        (13, [None, Fixed(np.array(0, np.float32))], {}),
    ],
)
def test_clip_has_finite_default_bounds(opset, bounds, attributes):
    assert_like_onnxruntime("Clip", ENDS, *bounds, opset=opset, **attributes)


def test_simplified_layer_norm_gives_its_inverse_root():
    _, inverse = run_node("SimplifiedLayerNormalization", X, Fixed(X[0, 0]), outputs=2, epsilon=0.25)
    np.testing.assert_allclose(inverse, ((X**2).mean(-1, keepdims=True) + 0.25) ** -0.5, rtol=1e-6)


@pytest.mark.parametrize(
    "order", ["cache, x", "x, cache", "cache, negated", "negated, cache", "cache, x, cache"]
)
@pytest.mark.parametrize("declared", ["A,B", "0,0"])
def test_concat_passes_over_an_empty_input_of_other_sizes(order, declared):
    model = graph(f"""(float[{declared}] cache, float[C,D] x) => (float[] y, int64[] sizes) {{
        negated = Neg(x)  y = Concat<axis=0>({order})  sizes = Shape(y) }}""")
    y, sizes = load(model).run(None, {"cache": np.zeros((0, 0), np.float32), "x": X[:, 0]})
    np.testing.assert_array_equal(y, X[:, 0] * (-1 if "negated" in order else 1))
    assert sizes.tolist() == [2, 4]


def test_concat_never_gives_other_sizes_than_were_inferred():
    model = graph("""(float[A,B] cache, float[C,D] x) => (float[] y) {
        negated = Neg(cache)  y = Concat<axis=0>(negated, x) }""")
    with pytest.raises(InputError, match="Concat"):
        load(model).run(None, {"cache": np.zeros((0, 0), np.float32), "x": X[:, 0]})


@pytest.mark.parametrize(
    ("name", "outputs"), [("MaxPool", 1), ("MaxPool", 2), ("AveragePool", 1), ("LpPool", 1)]
)
def test_input_too_short_for_one_window(name, outputs):
    results = run_node(name, X, kernel_shape=[5], outputs=outputs)
    assert [(each.shape, each.dtype) for each in results] == [((2, 1, 0), np.float32), ((2, 1, 0), np.int64)][
        :outputs
    ]


def test_sign_of_nan_is_nan():
    assert_like_onnxruntime("Sign", ENDS)
