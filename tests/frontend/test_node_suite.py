"""ONNX's own node tests, as published and in three forms that reach other parts of the frontend."""

import contextlib
import functools
import re
import traceback
import warnings
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx.backend.test.loader import load_model_tests
from support.repeats import same_when_recorded

import tensorlib as tl
from onnx_frontend import ModelError, backend
from onnx_frontend._replay.replay import Replay
from tensorlib._core.watching import Watcher

# Why a case may be refused, and how the refusal must say so. A case that runs must be right.
KNOWN_GAPS = {
    "operators on the insides of strings": r"unsupported operators: (String|RegexFullMatch)",
    "floats of 8 bits or fewer": r"element type float[468]",
    "2-bit integers, and 4-bit ones other than weights": r"element type u?int[24]|cannot take the 4-bit",
    "training": r"unsupported operators: ai\.onnx\.preview\.training\.",
    "image files": r"unsupported operators: ImageDecoder",
}
# Their expected values come from NumPy's generator, so only dtypes and shapes can match.
RANDOM = re.compile(r"test_(bernoulli|random|training_dropout(?!.*zero_ratio))")
# The first expects more digits than its graph keeps; the second was computed in half arithmetic.
ROUGH = re.compile(r"test_logsoftmax_small_log_probability_.*_expanded|test_attention_.*_fp16")


class Case(NamedTuple):
    name: str
    model: onnx.ModelProto
    feeds: dict[str, Any]
    expected: list[Any]
    rtol: float
    atol: float


def plain(value):
    if isinstance(value, TensorProto):
        return numpy_helper.to_array(value)
    return np.asarray(value) if isinstance(value, np.generic) else value


@functools.cache
def published_cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        tests = load_model_tests(kind="node")
    cases = []
    for test in tests:
        inputs, outputs = (list(map(plain, values)) for values in test.data_sets[0])
        feeds = {
            declared.name: value for declared, value in zip(test.model.graph.input, inputs, strict=False)
        }
        tolerances = (2**-8, 2**-12) if ROUGH.match(test.name) else (test.rtol, test.atol)
        cases.append(Case(test.name, test.model, feeds, outputs, *tolerances))
    return cases


def assert_close(got, want, case):
    if not isinstance(want, np.ndarray):
        assert (got is None) == (want is None)
        for pair in zip(got or (), want or (), strict=True):
            assert_close(*pair, case)
        return
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    if RANDOM.match(case.name):
        return
    if want.dtype.kind in "biuO":
        np.testing.assert_array_equal(got, want)
    else:
        rtol = (
            max(case.rtol, 2**-6) if want.dtype.name == "bfloat16" else case.rtol
        )  # as ONNX's runner has it
        np.testing.assert_allclose(got.astype(float), want.astype(float), rtol, case.atol)


def assert_as_inferred(node, inputs, results):
    for value, result in zip(node.outputs, results, strict=True):
        assert result is None or isinstance(result, list) == value.is_sequence, f"{node} gives {result}"
        for tensor in [result] if isinstance(result, tl.Tensor) else result or ():
            promise = f"{node} gives {tensor.dtype}{list(tensor.shape)} for {value}"
            assert tensor.dtype is value.dtype and value.rank in (None, tensor.ndim), promise
            for inferred, size in zip(value.shape or (), tensor.shape, strict=False):
                assert inferred == size or not isinstance(inferred, int), promise


def observed(prepared, after_step):
    loaded = prepared.session._model
    replay = mock.Mock(wraps=Replay(loaded.graph, after_step), repeat_on_arrays=lambda arrays: None)
    return mock.patch.object(loaded, "replay", replay)


def observed_run(model, feeds):
    """The outputs, having checked every step's results against what was inferred for them."""
    prepared = backend.prepare(model)
    with observed(prepared, assert_as_inferred):
        prepared.run(feeds)
    is_random = any(not node.operator.is_pure for node in prepared.session._model.graph.nodes)
    return prepared.run(feeds) if is_random else same_when_recorded(lambda: prepared.run(feeds))


def copy_of(model):
    return onnx.ModelProto.FromString(model.SerializeToString())


def as_published(case):
    return case


def with_constant_inputs(case):
    """Exercises lowering, the static shape rules and folding."""
    model = copy_of(case.model)
    tensors = {each.name for each in model.graph.input if each.type.HasField("tensor_type")} & set(case.feeds)
    model.graph.initializer.extend(
        numpy_helper.from_array(case.feeds[name], name) for name in sorted(tensors)
    )
    return case._replace(model=model, feeds={k: v for k, v in case.feeds.items() if k not in tensors})


def with_dynamic_sizes(case):
    """Exercises the symbolic shape rules, whose results the added Shape nodes report."""
    model, feeds, expected = copy_of(case.model), dict(case.feeds), list(case.expected)
    for declared in list(model.graph.input):
        given = feeds.get(declared.name)
        if declared.type.tensor_type.elem_type == TensorProto.INT64 and given.ndim < 2:
            # Probably axes, pads or a shape, which a real model would store.
            model.graph.initializer.append(numpy_helper.from_array(feeds.pop(declared.name), declared.name))
        if (model.graph.node[0].op_type, declared.name) == ("CausalConvWithState", "weight"):
            continue  # ONNX's definition of it needs the sizes that any stored weight has
        for dim in declared.type.tensor_type.shape.dim:
            dim.Clear()
    if all(each.domain for each in model.opset_import):
        model.opset_import.add(version=21)
    for declared, want in list(zip(model.graph.output, case.expected, strict=True)):
        if declared.type.HasField("tensor_type"):
            model.graph.node.append(helper.make_node("Shape", [declared.name], [f"{declared.name}/shape"]))
            model.graph.output.add(name=f"{declared.name}/shape")
            expected.append(np.array(want.shape, np.int64))
    return case._replace(model=model, feeds=feeds, expected=expected)


def in_half(case):
    """A single node on half inputs must give what it gives in float32 on the same values."""
    graph = (model := copy_of(case.model)).graph
    halved = [each for each in graph.input if each.type.tensor_type.elem_type == TensorProto.FLOAT]
    has_own_floats = graph.initializer or any(each.HasField("g") for each in graph.node[0].attribute)
    if len(graph.node) > 1 or has_own_floats or not halved or graph.node[0].op_type == "BitCast":
        return None
    if any(each.type.WhichOneof("value") != "tensor_type" for each in (*graph.input, *graph.output)):
        return None
    with np.errstate(over="ignore"):
        halves = {each.name: case.feeds[each.name].astype(np.float16) for each in halved}
    wide = backend.run_model(model, case.feeds | {name: x.astype(np.float32) for name, x in halves.items()})
    for declared in halved:
        declared.type.tensor_type.elem_type = TensorProto.FLOAT16
    types = [each.type for each in backend.prepare(model).session.get_outputs()]
    with np.errstate(over="ignore"):
        expected = [
            x.astype(np.float16) if t == "tensor(float16)" else x for x, t in zip(wide, types, strict=True)
        ]
    largest = max((abs(x[np.isfinite(x)]).max(initial=0) for x in expected if x.dtype.kind == "f"), default=0)
    return Case(case.name, model, case.feeds | halves, expected, 2**-10, 2**-24 + float(largest) * 2**-11)


@pytest.mark.parametrize("form", [as_published, with_constant_inputs, with_dynamic_sizes, in_half])
def test_every_case_is_right_or_a_known_gap(form):
    failures, gaps, passed = [], set(), 0
    for published in published_cases():
        if form is not as_published and "_expanded" in published.name:
            continue  # these take most of the time, and hold no operator that the others lack
        try:
            if case := form(published):
                for pair in zip(observed_run(case.model, case.feeds), case.expected, strict=True):
                    assert_close(*pair, case)
                passed += 1
        except Exception as error:
            reasons = {reason for reason, pattern in KNOWN_GAPS.items() if re.search(pattern, str(error))}
            if isinstance(error, ModelError) and reasons:
                gaps |= reasons
            else:
                failures.append(
                    f"{published.name}: {type(error).__name__} {' '.join(str(error).split())[:250]}"
                )
    assert not failures, "\n".join(failures)
    assert passed > {as_published: 1950, in_half: 700}.get(form, 1300)
    if form is as_published:
        assert gaps == set(KNOWN_GAPS), f"these gaps have closed: {set(KNOWN_GAPS) - gaps}"


def steps_that_use_numpy(case):
    """The operators that showed floats to NumPy, other than to pack weights and for Resize's tables."""
    loaded, seen, found = backend.prepare(case.model), [], set()

    class Exposures(Watcher):
        def exposed(self, tensor):
            callers = {each.name for each in traceback.extract_stack()}
            prepares = any(name.startswith(("pack_", "_plain_filters", "_table")) for name in callers)
            if tensor.is_floating_point() and tensor.numel() > 1 and not prepares:
                seen.append(tensor)

    def after_step(node, inputs, results):
        dtypes = {each.dtype for each in node.operands}
        # Mixed powers and batched integer products are exact only in float64.
        is_exact = node.kind == "IntegerMatMul" or (node.kind == "Pow" and len(dtypes) > 1)
        is_cold = tl.float64 in dtypes or is_exact or node.attributes.get("p") == 3
        if seen and not node.subgraphs() and not is_cold:
            found.add(node.operator)
        seen.clear()

    with observed(loaded, after_step):
        watcher = Exposures()
        watcher.start()
        try:
            loaded.run(case.feeds)
        finally:
            watcher.stop()
    return found


def test_operators_with_native_kernels_keep_their_data_out_of_numpy():
    found = set()
    for case in published_cases():
        if "_expanded" not in case.name:
            with contextlib.suppress(ModelError):
                found |= steps_that_use_numpy(case)
    assert {"AffineGrid", "DFT"} <= {each.name for each in found}
    assert sorted(each.name for each in found if each.is_native) == []
