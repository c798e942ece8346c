"""Models of one ONNX node, and the comparisons that operator tests make with them."""

from typing import NamedTuple

import numpy as np
import onnxruntime
from onnx import helper, numpy_helper
from support.graphs import load


class Fixed(NamedTuple):
    """An input that is an initializer."""

    array: np.ndarray


def node_model(name, *inputs, opset=17, outputs=1, **attributes):
    """The model and its feeds. Its last outputs are the shapes of the others, which shape rules may fold."""
    names = ["" if each is None else f"x{i}" for i, each in enumerate(inputs)]
    given = dict(zip(names, inputs, strict=True))
    feeds = {key: each for key, each in given.items() if isinstance(each, np.ndarray)}
    results = [f"y{i}" for i in range(outputs)]
    body = helper.make_graph(
        [helper.make_node(name, names, results, **attributes)]
        + [helper.make_node("Shape", [each], [f"{each}_shape"]) for each in results],
        "g",
        [
            helper.make_tensor_value_info(key, helper.np_dtype_to_tensor_dtype(each.dtype), each.shape)
            for key, each in feeds.items()
        ],
        [helper.make_empty_tensor_value_info(each + end) for end in ("", "_shape") for each in results],
        [numpy_helper.from_array(each.array, key) for key, each in given.items() if isinstance(each, Fixed)],
    )
    return helper.make_model(body, ir_version=10, opset_imports=[helper.make_opsetid("", opset)]), feeds


def run_node(name, *inputs, **options):
    model, feeds = node_model(name, *inputs, **options)
    results = load(model).run(None, feeds)
    values, shapes = results[: len(results) // 2], results[len(results) // 2 :]
    assert [each.shape for each in values] == [tuple(each) for each in shapes]
    return values


def onnxruntime_results(model, feeds):
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads, settings.log_severity_level = 1, 3
    return onnxruntime.InferenceSession(model.SerializeToString(), settings).run(None, feeds)


def assert_like_onnxruntime(name, *inputs, tolerance=2e-5, **options):
    expected = onnxruntime_results(*node_model(name, *inputs, **options))
    for ours, theirs in zip(run_node(name, *inputs, **options), expected, strict=False):
        np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance, strict=True)


def _converted(each, old, new):
    if isinstance(each, Fixed):
        return Fixed(_converted(each.array, old, new))
    return each.astype(new) if each is not None and each.dtype == old else each


def assert_half_is_native_and_rounded_once(name, *inputs, keep=(), **options):
    """Against the float64 run of the same half inputs. The inputs numbered in `keep` stay float32."""
    halves = [
        each if i in keep else _converted(each, np.float32, np.float16) for i, each in enumerate(inputs)
    ]
    assert load(node_model(name, *halves, **options)[0]).explain().inserted_casts == 0
    exact = run_node(name, *(_converted(each, np.float16, np.float64) for each in halves), **options)
    for ours, expected in zip(run_node(name, *halves, **options), exact, strict=True):
        assert (ours.dtype, expected.dtype) == (np.float16, np.float64)
        np.testing.assert_allclose(ours.astype(np.float64), expected, rtol=2**-11, atol=2e-6)
