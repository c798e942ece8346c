"""Models of one com.microsoft node, compared with ONNX Runtime in float32 and in half."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper
from support.graphs import load
from support.single_node import onnxruntime_results


def _as(array, dtype):
    is_float = isinstance(array, np.ndarray) and array.dtype.kind == "f"
    return array.astype(np.float16).astype(dtype) if is_float else array


def single_node(
    name, inputs, dtype=np.float32, fed=(0,), outputs="y", domain="com.microsoft", sizes="named", **attributes
):
    """A model and its feeds. Inputs outside `fed` are initializers; an output named - is left out."""
    names = ["" if each is None else f"in{i}" for i, each in enumerate(inputs)]
    declared, constants, feeds = [], [], {}
    for i, each in enumerate(_as(each, dtype) for each in inputs):
        if isinstance(each, TensorProto):
            constants.append(TensorProto())
            constants[-1].CopyFrom(each)
            constants[-1].name = names[i]
        elif each is not None and i in fed:
            named = [
                f"size{i}_{axis}" if axis < min(2, each.ndim - 1) else n for axis, n in enumerate(each.shape)
            ]
            shape = {"named": named, "fixed": each.shape, "unranked": None}[sizes]
            declared.append(
                helper.make_tensor_value_info(names[i], helper.np_dtype_to_tensor_dtype(each.dtype), shape)
            )
            feeds[names[i]] = each
        elif each is not None:
            constants.append(numpy_helper.from_array(each, names[i]))
    results = [each.strip("-") for each in outputs.split()]
    node = helper.make_node(name, names, results, domain=domain, **attributes)
    graph = helper.make_graph(
        [node],
        "g",
        declared,
        [helper.make_empty_tensor_value_info(each) for each in results if each],
        constants,
    )
    opsets = [helper.make_opsetid("", 24), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10), feeds


def assert_both_widths_like_onnxruntime(name, inputs, is_native=True, **options):
    """All floats are exact in half, so ONNX Runtime's float32 result is the oracle for both widths."""
    model, feeds = single_node(name, inputs, **options)
    for output in model.graph.output[3:]:  # ONNX Runtime cannot infer the type of attention scores
        output.type.tensor_type.elem_type = TensorProto.FLOAT
    expected = onnxruntime_results(model, feeds)
    for dtype, tolerance in ((np.float32, 1e-5), (np.float16, 3e-3)):
        for sizes in ("named", "fixed"):
            model, feeds = single_node(name, inputs, dtype, sizes=sizes, **options)
            session = load(model)
            for result, wanted in zip(session.run(None, feeds), expected, strict=True):
                assert (result.dtype, result.shape) == (_as(wanted, dtype).dtype, wanted.shape)
                np.testing.assert_allclose(
                    result, wanted, rtol=0, atol=tolerance * np.abs(wanted).max(initial=0)
                )
    assert not is_native or not session.explain().inserted_casts


def integers(seed, shape, low, high, dtype=np.int32):
    return np.random.default_rng(seed).integers(low, high, shape).astype(dtype)
