"""Pooling, channel norms, resizing and sampling, beyond ONNX's node tests."""

import numpy as np
import pytest
from support.graphs import graph, load, normal, run, step_names
from support.single_node import (
    Fixed,
    assert_half_is_native_and_rounded_once,
    assert_like_onnxruntime,
    node_model,
    run_node,
)

from onnx_frontend import InputError, ModelError

X = normal(0, (2, 4, 7, 10))
VECTORS = [normal(1, 4), normal(2, 4), normal(3, 4), abs(normal(4, 4))]
WINDOWS = [
    {"kernel_shape": [3, 2], "strides": [2, 3], "pads": [1, 0, 2, 1]},
    {"kernel_shape": [2, 3], "strides": [2, 2], "ceil_mode": 1},
    {"kernel_shape": [3, 3], "strides": [2, 2], "auto_pad": "SAME_LOWER"},
    {"kernel_shape": [2, 4], "auto_pad": "SAME_UPPER"},
    {"kernel_shape": [2, 2], "dilations": [2, 3]},
]


@pytest.mark.parametrize("window", WINDOWS)
def test_pools(window):
    for name in ("MaxPool", "AveragePool", "LpPool"):
        assert_like_onnxruntime(name, X, opset=19, **window)
    assert_like_onnxruntime("AveragePool", X, opset=19, count_include_pad=1, **window)
    for order in (0, 1):
        assert_like_onnxruntime("MaxPool", X, outputs=2, storage_order=order, **window)
    for name in ("MaxPool", "AveragePool"):
        assert_half_is_native_and_rounded_once(name, X, opset=19, **window)


@pytest.mark.parametrize(
    ("name", "parameters", "options"),
    [
        ("GlobalAveragePool", [], {}),
        ("GlobalMaxPool", [], {}),
        ("GlobalLpPool", [], {"p": 3}),
        ("BatchNormalization", VECTORS, {}),
        ("BatchNormalization", list(map(Fixed, VECTORS)), {"opset": 9}),
        (
            "BatchNormalization",
            [Fixed(abs(normal(i, X.shape[1:]))) for i in range(4)],
            {"opset": 7, "spatial": 0},
        ),
        ("InstanceNormalization", VECTORS[:2], {}),
        ("GroupNormalization", VECTORS[:2], {"opset": 21, "num_groups": 2}),
        ("LpNormalization", [], {"axis": 1, "p": 1}),
        ("MeanVarianceNormalization", [], {}),
        ("LRN", [], {"size": 3, "alpha": 0.5}),
    ],
)
def test_norms_and_global_pools(name, parameters, options):
    assert_like_onnxruntime(name, X, *parameters, **options)
    assert_half_is_native_and_rounded_once(name, X, *parameters, **options)


@pytest.mark.parametrize(("dilation", "expected"), [(1, [1, 1, 1]), (2, [1, 2 / 3])])
def test_only_a_dilated_average_counts_its_overhang(dilation, expected):
    window = {"kernel_shape": [3], "strides": [2], "dilations": [dilation], "ceil_mode": 1}
    (result,) = run_node(
        "AveragePool", np.ones((1, 1, 6), np.float32), opset=19, count_include_pad=1, **window
    )
    np.testing.assert_allclose(result[0, 0], expected, rtol=1e-6)


def test_constant_statistics_become_a_scale_and_a_shift():
    constants = dict(zip("sbmv", VECTORS, strict=True))
    model = graph("(float[n,4,h,w] x) => (float[] y) { y = BatchNormalization(x, s, b, m, v) }", **constants)
    assert step_names(load(model)) == ["ChannelAffine"]


def test_group_normalization_18_has_a_scale_for_each_group():
    scale, bias = (each[:2] for each in VECTORS[:2])
    (old,) = run_node("GroupNormalization", X, scale, bias, opset=18, num_groups=2)
    (new,) = run_node("GroupNormalization", X, scale.repeat(2), bias.repeat(2), opset=21, num_groups=2)
    np.testing.assert_array_equal(old, new)


def test_an_even_lrn_window_reaches_further_forward():
    (result,) = run_node("LRN", np.float32([[1, 2, 3]]), size=2, alpha=2.0, beta=1.0, bias=0.0)
    np.testing.assert_allclose(result, [[1 / 5, 2 / 13, 3 / 9]], rtol=1e-6)


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize(
    "coordinates", ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"]
)
def test_resize(mode, coordinates):
    options = {"opset": 19, "mode": mode, "coordinate_transformation_mode": coordinates}
    scales = Fixed(np.float32([1, 1, 2.5, 0.7]))
    assert_like_onnxruntime("Resize", X, None, scales, **options)
    assert_like_onnxruntime("Resize", X, None, None, np.int64([2, 4, 3, 23]), **options)
    assert_half_is_native_and_rounded_once("Resize", X, None, scales, keep=[2], **options)


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_old_resizing(mode):
    assert_like_onnxruntime("Upsample", X, opset=7, mode=mode, scales=[1.0, 1.0, 2.0, 1.5])
    assert_like_onnxruntime("Upsample", X, np.float32([1, 1, 3, 2]), opset=9, mode=mode)
    assert_like_onnxruntime("Resize", X, np.float32([1, 1, 0.6, 1.7]), opset=10, mode=mode)


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_resizing_after_a_pool_with_sizes_known_only_at_run_time(mode):
    text = f"""(float[n,c,h,w] x) => (float[] y, int64[] shape) {{
        pooled = MaxPool<kernel_shape = [1, 1]>(x)
        y = Resize<mode = "{mode}">(pooled, "", scales)
        shape = Shape(y) }}"""
    scales = np.float32([1, 1, 2, 1.5])
    result, shape = run(graph(text, scales=scales), x=X)
    np.testing.assert_array_equal(result, run_node("Resize", X, None, scales, mode=mode)[0])
    assert shape.tolist() == [2, 4, 14, 15]


BOXES = np.float32([[1, 2, 9, 6], [-4, -3, 5, 5], [3, 3, 3, 3], [8, 1, 30, 20]])


@pytest.mark.parametrize("opset", [10, 16])
@pytest.mark.parametrize("options", [{}, {"sampling_ratio": 2, "mode": "max"}, {"spatial_scale": 0.5}])
def test_roi_align(opset, options):
    owners = np.int64([0, 1, 1, 0])
    assert_like_onnxruntime(
        "RoiAlign", X, BOXES, owners, opset=opset, output_height=2, output_width=3, **options
    )


def test_max_roi_pool():
    regions = np.hstack([np.float32([[0], [1], [1], [0]]), BOXES])
    assert_like_onnxruntime("MaxRoiPool", X, regions, pooled_shape=[2, 4], spatial_scale=0.5)


def test_a_deformable_convolution_with_no_offsets_is_a_convolution():
    weight, options = normal(5, (6, 2, 3, 2)), {"group": 2, "strides": [2, 1], "pads": [1, 0, 0, 1]}
    (plain,) = run_node("Conv", X, weight, **options)
    offsets = np.zeros((2, 24, *plain.shape[2:]), np.float32)
    (result,) = run_node("DeformConv", X, weight, offsets, opset=19, offset_group=2, **options)
    np.testing.assert_allclose(result, plain, atol=1e-5)


@pytest.mark.parametrize(
    ("name", "parameters", "options", "message"),
    [
        ("MaxPool", [], {"kernel_shape": [2]}, "needs 3 dimensions"),
        ("MaxPool", [], {"kernel_shape": [2, 2], "strides": [0, 1]}, "strides must be"),
        ("AveragePool", [], {"kernel_shape": [2, 2], "pads": [1, 1]}, "pads must be"),
        ("AveragePool", [], {"kernel_shape": [2, 2], "auto_pad": "SOME"}, "auto_pad"),
        ("BatchNormalization", [Fixed(each[:1]) for each in VECTORS], {}, "4 channels"),
        ("Resize", [None, Fixed(np.float32([1, 1, -1, 2]))], {}, "must be positive"),
        ("Resize", [None, Fixed(np.float32([1, 1, 1e20, 2]))], {}, "the limit is"),
        ("Resize", [None, None, Fixed(np.int64([3, 3]))], {}, "needs 4 scales or sizes"),
    ],
)
def test_bad_geometry_is_refused_at_load(name, parameters, options, message):
    with pytest.raises(ModelError, match=message):
        load(node_model(name, X, *parameters, **options)[0])


def test_a_region_of_a_missing_image_is_an_error():
    with pytest.raises(Exception, match="batch indices must be from 0 to 1"):
        run_node("RoiAlign", X, BOXES, np.int64([0, 1, -1, 0]))


def test_training_batch_norm_does_not_broadcast_its_running_statistics():
    text = """(float[2,3] x, float[N] m) => (float[] y, float[] a, float[] b) {
        y, a, b = BatchNormalization<training_mode=1>(x, v, v, m, v) }"""
    session = load(graph(text, v=np.ones(3, np.float32)))
    with pytest.raises(InputError, match="3 channels"):
        session.run(None, {"x": np.ones((2, 3), np.float32), "m": np.ones(1, np.float32)})
