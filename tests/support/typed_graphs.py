"""One graph text in half, float32 and float64. The last, run by onnx.reference, is the oracle."""

import re

import numpy as np
from onnx import helper
from onnx.reference import ReferenceEvaluator
from support.graphs import graph, load, normal

_TYPE_NAMES = {"float16": "float16", "float32": "float", "float64": "double"}


def halves(seed, shape, scale=1.0, shift=0.0):
    """Numbers that every floating-point dtype holds exactly."""
    return normal(seed, shape, np.float16, scale, shift)


def _as(value, dtype):
    array = np.asarray(value)
    return array.astype(dtype) if array.dtype.kind == "f" else array


class Case:
    """`body` has a statement on each line or between semicolons; each node is named after its result.

    In it T is the model's dtype, `Wide(x)` casts to float32 and `Back(x)` casts to T. A number in place of an
    operand becomes a constant of the model's dtype. The keywords are initializers.
    """

    def __init__(self, body, feeds, outputs="y", **constants):
        self.body, self.feeds, self.outputs, self.constants = body, feeds, outputs, constants

    def model(self, dtype, dynamic=False):
        dtype = np.dtype(dtype)
        constants = {name: _as(value, dtype) for name, value in self.constants.items()}
        code = helper.np_dtype_to_tensor_dtype(dtype)

        def number(match):
            name = f"number{len(constants)}"
            constants[name] = np.array(match[2], np.float32 if match[3] and dtype != np.float64 else dtype)
            return f"{match[1]}{name}"

        body = re.sub(r"(\(|, )(-?(?:\d+\.\d*(?:e-?\d+)?|inf))(f?)(?=[,)])", number, self.body)
        body = body.replace("Wide(", f"Cast<to={11 if dtype == np.float64 else 1}>(").replace(";", "\n")
        body = re.sub(r"\bT\b", _TYPE_NAMES[dtype.name], body.replace("Back(", f"Cast<to={code}>("))
        model = graph(f"() => () {{ {body} }}", **constants)
        for name, value in self.feeds_in(dtype).items():
            shape = ["batch", *value.shape[1:]] if dynamic and value.ndim else value.shape
            element = helper.np_dtype_to_tensor_dtype(value.dtype)
            model.graph.input.append(helper.make_tensor_value_info(name, element, shape))
        model.graph.output.extend(helper.make_tensor_value_info(n, code, None) for n in self.outputs.split())
        for node in model.graph.node:
            node.name = node.output[0]
        return model

    def feeds_in(self, dtype):
        return {name: _as(value, dtype) for name, value in self.feeds.items()}

    def expected(self):
        with np.errstate(all="ignore"):
            return ReferenceEvaluator(self.model(np.float64)).run(None, self.feeds_in(np.float64))

    def checked(self, dtype, roundings=1, dynamic=False, **options):
        """A session whose outputs err by at most so many roundings of their largest element."""
        session = load(self.model(dtype, dynamic), **options)
        unit = roundings * 2.0**-11 + 2e-5 if dtype == np.float16 else 2e-5
        for got, want in zip(session.run(None, self.feeds_in(dtype)), self.expected(), strict=True):
            assert (got.dtype, got.shape) == (dtype, want.shape)
            largest = np.abs(want[np.isfinite(want)]).max(initial=0)
            np.testing.assert_allclose(got, want, rtol=0, atol=unit * largest)
        return session
