"""A model under construction, and what onnx.reference makes of it in float64, with and without rounding."""

import contextlib
from dataclasses import dataclass

import numpy as np
from onnx import TensorProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator

HALF, FLOAT, DOUBLE = np.dtype(np.float16), np.dtype(np.float32), np.dtype(np.float64)
# Twice the unit roundoff for half. Float32 gets more, for long sums and polynomial approximations.
# So does float64, since the reference computes some functions in float32.
ROUNDOFF = {HALF: 2.0**-10, FLOAT: 2.0**-21, DOUBLE: 2.0**-21}
_EXACT = {"Identity", "Neg", "Abs", "Relu", "Transpose", "Reshape", "Unsqueeze", "Squeeze", "Slice", "Expand"}


class UnsuitableError(Exception):
    """The reference cannot run this node."""


@dataclass(eq=False)
class Var:
    name: str
    dtype: np.dtype
    exact: np.ndarray  # float64 for any floating-point dtype
    was_rounded: bool = False  # it holds halves whatever its dtype, since a lossy Cast made them
    was_half: bool = False  # it is cast from a half, so that a Cast back to half is not lossy
    is_exact: np.ndarray | bool = False  # where no step that led to it had to round

    @property
    def shape(self):
        return self.exact.shape

    @property
    def rank(self):
        return self.exact.ndim


def _widened(array):
    return np.asarray(array, np.float64 if np.asarray(array).dtype.kind == "f" else None)


def _declared(var, shape=None):
    return helper.make_tensor_value_info(var.name, helper.np_dtype_to_tensor_dtype(var.dtype), shape)


class Draft:
    """Each node is evaluated as it is added. `random` is a random.Random."""

    def __init__(self, random):
        self.random = random
        self.opset = random.choice([17, 20])
        self.arrays = np.random.default_rng(random.randint(0, 999))
        self.is_poisoned = self.chance(3)  # some of its inputs hold infinities and NaNs
        self.nodes, self.visible, self.outputs = [], [], []
        self.feeds, self._inputs, self._initializers = {}, [], []
        self._program = []  # (function, operands, results), with control flow unrolled
        self._count, self._rounded = 0, {}

    def chance(self, one_in):
        return self.random.randint(1, one_in) == one_in

    def pick(self, *options):
        return self.random.choice(options)

    def _var(self, dtype, array):
        self._count += 1
        return Var(f"v{self._count}", np.dtype(dtype), _widened(array))

    def feed(self, array):
        """An input whose sizes are declared as numbers, by name, or not at all."""
        var = self._var(array.dtype, array)
        style = self.pick("fixed", "fixed", "batch", "named", "anonymous", "batch", "rankless")
        sizes = [None if style == "anonymous" else f"n{size}" for size in array.shape]
        fixed_from = {"fixed": 0, "batch": 1}.get(style, array.ndim)
        sizes[fixed_from:] = array.shape[fixed_from:]
        self._inputs.append(_declared(var, None if style == "rankless" else sizes))
        self.feeds[var.name] = array
        self.visible.append(var)
        return var

    def constant(self, values, dtype=np.int64):
        array = np.asarray(values, dtype)
        var = self._var(dtype, array)
        self._initializers.append(numpy_helper.from_array(array, var.name))
        return var

    def normal(self, shape, dtype):
        return np.asarray(self.arrays.standard_normal(shape), dtype)

    def _evaluated(self, function, operands, dtypes):
        try:
            with np.errstate(all="ignore"):
                arrays = function(*(each.exact for each in operands))
        except (ValueError, TypeError, IndexError, RuntimeError, ZeroDivisionError) as error:
            raise UnsuitableError from error
        if any(np.size(each) > 4096 or np.ndim(each) > 6 for each in arrays):
            raise UnsuitableError
        results = [self._var(dtype, array) for dtype, array in zip(dtypes, arrays, strict=True)]
        self._program.append((function, operands, results))
        return results

    def several(self, kind, count, *operands, dtype=None, **attributes):
        if kind in ("HardSwish", "Softsign", "Gelu", "Mish") and np.isinf(operands[0].exact).any():
            raise UnsuitableError  # the reference gives NaN in place of the limit
        if kind == "Conv" and not np.isfinite(operands[1].exact).all():
            raise UnsuitableError  # nothing says whether padding is multiplied by an infinite weight
        names = [f"i{index}" for index in range(len(operands))]
        twin = attributes | ({"to": TensorProto.DOUBLE} if kind == "Cast" and dtype.kind == "f" else {})
        node = helper.make_node(kind, names, [f"o{index}" for index in range(count)], **twin)
        reference = ReferenceEvaluator(node, opsets={"": self.opset})
        dtypes = dtype if isinstance(dtype, list) else [dtype or operands[0].dtype] * count
        results = self._evaluated(
            lambda *arrays: reference.run(None, dict(zip(names, arrays, strict=True))), operands, dtypes
        )
        self._write(kind, operands, results, **attributes)
        results[0].was_rounded = operands[0].was_rounded and (kind in _EXACT or kind == "Cast")
        results[0].was_half = operands[0].was_half and kind in _EXACT
        return results

    def _write(self, kind, operands, results, **attributes):
        names = [[each.name for each in group] for group in (operands, results)]
        self.nodes.append(helper.make_node(kind, *names, name=f"{kind}_{results[0].name}", **attributes))
        self.visible += results

    def node(self, kind, *operands, **attributes):
        return self.several(kind, 1, *operands, **attributes)[0]

    def cast(self, var, dtype):
        result = self.node(
            "Cast", var, dtype=np.dtype(dtype), to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        )
        result.was_half = var.was_half or var.dtype == HALF
        result.was_rounded |= (var.dtype, result.dtype) == (FLOAT, HALF) and not var.was_half
        return result

    @contextlib.contextmanager
    def _scope(self):
        outer = self.nodes, self.visible
        self.nodes, self.visible = [], list(self.visible)
        try:
            yield self.nodes
        finally:
            self.nodes, self.visible = outer

    def branch(self, write, x):
        """`write(x)` inside the branch of an If that is taken."""
        is_then = self.pick(True, False)
        if self.chance(2):
            condition = self.feed(np.array(is_then))
        else:
            tested = self.feed(np.array(is_then - 0.5, FLOAT))
            condition = self.node("Greater", tested, self.constant(0, FLOAT), dtype=np.dtype(bool))
        with self._scope() as nodes:
            inner = self.node("Identity", write(x))
            taken = helper.make_graph(nodes, "taken", [], [_declared(inner)])
        with self._scope() as nodes:
            unused = self.cast(x, inner.dtype)
            skipped = helper.make_graph(nodes, "skipped", [], [_declared(unused)])
        results = self._evaluated(lambda array: [array], [inner], [inner.dtype])
        then, otherwise = (taken, skipped) if is_then else (skipped, taken)
        self._write("If", [condition], results, then_branch=then, else_branch=otherwise)
        return results[0]

    def _again(self, steps, renamed):
        """Evaluates these steps once more. `renamed` says what takes the place of a value, and grows."""
        for function, operands, results in steps:
            operands = [renamed.get(each, each) for each in operands]
            repeated = self._evaluated(function, operands, [each.dtype for each in results])
            renamed.update(zip(results, repeated, strict=True))

    def loop(self, write, x):
        """`write(state)`, stacked, by a Loop whose state starts as x and changes in each iteration."""
        counter, going, trips = self._var(np.int64, 0), self._var(bool, True), self.pick(2, 4, 1)
        count = self.pick(self.feed, self.constant)(np.array(trips))
        with self._scope() as nodes:
            (state,) = self._evaluated(lambda array: [array], [x], [x.dtype])
            first_step = len(self._program)
            row = self.node("Identity", write(state))
            following = self.node("Tanh", self.node("Add", state, self.cast(counter, x.dtype)))
            steps = self._program[first_step:]
            inputs = [_declared(counter, []), _declared(going, []), _declared(state)]
            returned = self.node("Identity", going), following, row
            body = helper.make_graph(nodes, "body", inputs, list(map(_declared, returned)))
        last, rows = following, [row]
        for trip in range(1, trips):
            renamed = {state: last, counter: self._var(np.int64, trip)}
            self._again(steps, renamed)
            last, rows = renamed[following], [*rows, renamed[row]]
        results = self._evaluated(
            lambda end, *each: [end, np.stack(each)], [last, *rows], [x.dtype, row.dtype]
        )
        self._write("Loop", [count, self.constant(True, bool), x], results, body=body)
        return results[1]

    def model(self):
        graph = helper.make_graph(
            self.nodes, "random", self._inputs, list(map(_declared, self.outputs)), self._initializers
        )
        return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", self.opset)])

    def rounded_outputs(self, seed):
        """The outputs if every node errs at random by as much as its types allow."""
        if seed not in self._rounded:
            self._rounded[seed] = self._run_rounded(seed)
        return self._rounded[seed]

    def _run_rounded(self, seed):
        noise, values = np.random.default_rng(seed), {}

        def disturbed(array, dtype):
            return _widened(array * (1 + ROUNDOFF[dtype] * noise.uniform(-1, 1, np.shape(array))))

        def read(var):
            array = values.get(var, var.exact)
            is_exponent = var not in values and array.size == 1
            return disturbed(array, FLOAT) if var.dtype in ROUNDOFF and not is_exponent else array

        with np.errstate(all="ignore"):
            for function, operands, results in self._program:
                for var, array in zip(results, function(*map(read, operands)), strict=True):
                    is_float = var.dtype in ROUNDOFF
                    values[var] = _widened(
                        disturbed(array, var.dtype).astype(var.dtype) if is_float else array
                    )
        return [values.get(var, var.exact) for var in self.outputs]
