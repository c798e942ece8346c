"""What random graphs are made of: each fusion's pattern, often slightly wrong, and plainer operators."""

import contextlib
import math

import numpy as np
from support.exact_motifs import ExactMotifs
from support.graph_drafts import FLOAT, HALF, UnsuitableError

_UNARY = ["Relu", "Neg", "Abs", "Tanh", "Sigmoid", "Erf", "Exp", "Sin", "HardSwish", "LeakyRelu", "Softsign"]


class Motifs(ExactMotifs):
    def norm(self, x):
        axes = self.axes(x)

        def mean(value):
            own = self.axes(x) if self.chance(15) else axes
            return self.reduce(
                "ReduceSum" if self.chance(15) else "ReduceMean", value, own, int(not self.chance(10))
            )

        centred = self.apply("Sub", x, mean(x)) if self.chance(2) else x
        square = self.apply(
            *self.pick(
                ("Pow", centred, 2), ("Mul", centred, centred), ("Pow", centred, 2), ("Pow", centred, 4)
            )
        )
        variance = self.apply("Add", mean(square), self.pick(1e-5, 1e-2, 0.5))
        top = x if self.chance(12) else centred
        match self.pick("divide", "divide", "reciprocal", "power"):
            case "divide":
                y = self.apply("Div", top, self.apply("Sqrt", variance))
            case "reciprocal":
                y = self.apply("Mul", top, self.apply("Reciprocal", self.apply("Sqrt", variance)))
            case _:
                y = self.apply("Mul", top, self.apply("Pow", variance, self.about(-0.5)))
        for kind in self.pick((), ("Mul",), ("Mul", "Add"), ("Add", "Mul")):
            y = self.apply(
                kind, y, self.partner(y) if self.chance(4) else self.weight(x.shape[axes[0] :], y.dtype)
            )
        return y

    def whole_norm(self, x):
        axis = self.axes(x)[0]
        weights = [self.weight(x.shape[axis:], x.dtype) for _ in range(self.pick(1, 2))]
        return self.apply("LayerNormalization", x, *weights, axis=axis, epsilon=1e-2)

    def _check_gateable(self, x):
        """At minus infinity a gated activation gives its limit, 0, where its separate steps give NaN."""
        if np.isneginf(x.exact).any():
            raise UnsuitableError

    def gelu(self, x):
        self._check_gateable(x)
        if self.chance(2):
            kind, factor = self.pick(("Div", math.sqrt(2)), ("Mul", math.sqrt(0.5)))
            gate = self.apply("Erf", self.apply(kind, x, self.about(factor)))
        else:
            cube = (
                self.apply("Pow", x, 3) if self.chance(2) else self.apply("Mul", self.apply("Mul", x, x), x)
            )
            inner = self.apply("Add", x, self.apply("Mul", cube, self.about(0.044715)))
            gate = self.apply("Tanh", self.apply("Mul", inner, self.about(math.sqrt(2 / math.pi))))
        factors = [self.apply("Add", gate, self.about(1)), self.partner(x) if self.chance(12) else x]
        first = self.pick(0, 1)
        if self.chance(3):
            return self.apply("Mul", self.apply("Mul", *factors), self.about(0.5))
        return self.apply("Mul", self.apply("Mul", factors[first], self.about(0.5)), factors[1 - first])

    def gated(self, x):
        self._check_gateable(x)
        argument = self.apply("Mul", x, 1.702) if self.chance(6) else x
        if self.chance(2):
            return self.apply("Mul", x, self.apply("Sigmoid", argument))
        return self.apply(
            "Mul", x, self.apply("HardSigmoid", argument, alpha=self.about(1 / 6), beta=self.about(0.5))
        )

    def rotary(self, x):
        half = self.pick(2, 1, 3)
        x = x if x.shape[-1:] == (2 * half,) else self.fresh((*x.shape[:-1], 2 * half), x.dtype)
        point = half - self.chance(10)
        if self.chance(3):
            low, high = self.several("Split", 2, x, self.constant([point, 2 * half - point]), axis=-1)
        else:
            low, high = self.cut(x, 0, point), self.cut(x, point, self.pick(2 * half, 2**63 - 1))
        low, high = (high, low) if self.chance(10) else (low, high)
        turned = self.node("Concat", self.apply("Abs" if self.chance(12) else "Neg", high), low, axis=-1)
        angles = [self.partner(x) if self.chance(5) else self.fresh(x.shape[-2:], x.dtype) for _ in range(2)]
        return self.apply("Add", self.apply("Mul", x, angles[0]), self.apply("Mul", turned, angles[1]))

    def _heads(self, leading, length, depth, dtype, repeats):
        if repeats == 1:
            return self.fresh([*(1 if self.chance(8) else size for size in leading), length, depth], dtype)
        batch, own, axis = leading[0], leading[1] // repeats, 1 if self.chance(6) else 2
        x = self.node("Unsqueeze", self.fresh([batch, own, length, depth], dtype), self.constant([axis]))
        x = self.node("Expand", x, self.constant([repeats if each == axis else 1 for each in range(5)]))
        return self.reshape(x, [*leading, length, depth])

    def _masked(self, scores):
        shape = [
            1 if self.chance(3) else 3 if size == 1 and self.chance(4) else size for size in scores.shape
        ]
        hidden = np.asarray(self.arrays.random(shape[self.pick(0, 0, 1) :]) < 0.4)
        lowest = self.pick(-math.inf, float(np.finfo(scores.dtype).min), -1e4, -2.0)
        if self.chance(2):
            return self.apply("Add", scores, self.feed(np.where(hidden, lowest, 0).astype(scores.dtype)))
        choices = [self.number(lowest, scores), scores][:: self.pick(1, -1)]
        return self.node("Where", self.feed(hidden), *choices, dtype=scores.dtype)

    def attention(self, q):
        q = (
            q
            if q.rank >= 2 and self.chance(2)
            else self.fresh([self.size(), 4, self.size(), self.size()], q.dtype)
        )
        leading, keys = q.shape[:-2], self.size()
        repeats = self.pick(1, 2, 4) if leading[1:] == (4,) else 1
        k = self._heads(leading, keys, q.shape[-1], q.dtype, repeats)
        q, k = (self.apply("Mul", each, 0.7) if self.chance(4) else each for each in (q, k))
        k = self.node("Transpose", k, perm=[*range(k.rank - 2), k.rank - 1, k.rank - 2])
        scores = self.apply("MatMul", q, k)
        for step in self.pick("", "s", "sm", "sm", "m", "smm", "ms"):
            scores = (
                self._masked(scores)
                if step == "m"
                else self.apply(self.pick("Mul", "Div"), scores, self.about(1.5))
            )
        weights = self.apply(
            "Softmax", scores, axis=-2 if self.chance(10) else self.pick(-1, scores.rank - 1)
        )
        if self.chance(4):
            is_nan = self.node("IsNaN", weights, dtype=np.dtype(bool))
            zero = self.number(int(self.chance(6)), weights)
            weights = self.node("Where", is_nan, zero, weights, dtype=weights.dtype)
        v = self._heads(leading, scores.shape[-1], self.size(), q.dtype, repeats)
        if not np.isfinite(v.exact).all() and not weights.exact.any(-1).all():
            raise UnsuitableError  # fused, a query that sees no key gives 0 and not 0 times infinity
        return self.apply("MatMul", weights, v)

    def softmax(self, x):
        axes = self.axes(x)
        powers = self.apply("Exp", self.apply("Sub", x, self.reduce("ReduceMax", x, axes)))
        return self.apply("Div", powers, self.reduce("ReduceSum", powers, axes))

    def _epilogue(self, y, trailing=()):
        for _ in range(self.pick(1, 0, 2, 3, 4)):
            match self.pick("channel", "channel", "any", "activation", "clip", "batch norm", "gelu"):
                case "channel":
                    vector = self.weight((*y.shape[: y.rank - len(trailing)][-1:], *trailing), y.dtype)
                    y = self.apply(self.pick("Add", "Mul", "Div", "Sub"), y, vector)
                case "any":
                    y = self.apply(self.pick("Add", "Add", "Mul"), y, self.partner(y))
                case "activation":
                    y = self.apply(self.pick(*_UNARY), y)
                case "clip":
                    y = self.node(
                        "Clip", y, *(self.constant(self.about(each), y.dtype) for each in (-0.5, 1))
                    )
                case "batch norm" if y.rank > 1:
                    vectors = [np.abs(self.normal(y.shape[1], FLOAT)) + 0.1 for _ in range(4)]
                    y = self.node(
                        "BatchNormalization", y, *(self.constant(each, y.dtype) for each in vectors)
                    )
                case "gelu":
                    y = self.pick(self.gelu, self.gated)(y)
        return y

    def linear(self, x):
        depth, features = (x.shape or (1,))[-1], self.size()
        if not x.rank:
            raise UnsuitableError
        if x.rank > 1 and x.dtype == FLOAT and self.chance(6):
            x = self.dequantized(self.feed(self.arrays.integers(0, 256, x.shape, np.uint8)), FLOAT)
        if x.rank == 2 and self.chance(2):
            flip, bias = self.pick(0, 1), self.pick([features], [], [1, features], [x.shape[0], 1])
            terms = [
                self.weight((depth, features)[:: -1 if flip else 1], x.dtype),
                self.weight(bias, x.dtype),
            ]
            y = self.apply(
                "Gemm", x, *terms[: self.pick(2, 1)], transB=flip, alpha=self.about(1.0), beta=self.about(1.0)
            )
        else:
            y = self.apply(
                "MatMul", x, self.weight([depth] if self.chance(12) else [depth, features], x.dtype)
            )
        return self._epilogue(y)

    def linears(self, x):
        self.outputs += [self.linear(x) for _ in range(self.pick(1, 2))]
        return self.linear(x)

    def quantized(self, x):
        shape = (*x.shape[:-1], self.pick(4, 3, 9))
        levels, features = self.feed(self.arrays.integers(0, 256, shape, np.uint8)), self.pick(4, 1, 3)
        weight = self.constant(self.arrays.integers(-128, 128, (shape[-1], features)), np.int8)
        zeros = [self.feed(np.array(120, np.uint8)), self.constant(3, np.int8)][: self.pick(1, 2, 0)]
        y = self.cast(self.node("MatMulInteger", levels, weight, *zeros, dtype=np.dtype(np.int32)), FLOAT)
        scale = self.apply(
            "Mul",
            self.fresh(self.pick([], [1], [features]), FLOAT),
            self.weight(self.pick([], [features]), FLOAT),
        )
        return self._epilogue(self.apply("Mul", self.apply("Mul", y, scale), 2**-13))

    def convolution(self, x):
        if x.rank not in (3, 4) or 0 in x.shape or x.exact.size > 200:
            x = self.fresh(
                [self.pick(1, 2), *(self.pick(2, 3, 4, 1) for _ in range(self.pick(2, 3)))], x.dtype
            )
        spatial, channels = x.rank - 2, x.shape[1]
        if self.chance(2):
            pads = [self.pick(1, 0, 2) if axis > 1 or self.chance(12) else 0 for axis in [*range(x.rank)] * 2]
            filler = [self.constant(self.pick(0, 0, 1), x.dtype)][: self.pick(0, 1)]
            x = self.node(
                "Pad", x, self.constant(pads), *filler, mode="edge" if self.chance(8) else "constant"
            )
            channels = x.shape[1]
        kernel = [min(size, self.pick(2, 1, 3)) for size in x.shape[2:]]
        groups, filters = self.pick((1, self.pick(2, 1, 3)), (1, 2), (channels, channels))
        kind = "ConvTranspose" if groups == 1 and self.chance(6) else "Conv"
        weight = (filters, channels // groups) if kind == "Conv" else (channels, filters)
        terms = [self.weight((*weight, *kernel), x.dtype), self.weight([filters], x.dtype)][: self.pick(1, 2)]
        pads = [self.pick(0, 1) * (kind == "Conv") for _ in range(2 * spatial)]
        y = self.apply(kind, x, *terms, group=groups, pads=pads, strides=[self.pick(1, 2)] * spatial)
        return self._epilogue(y, (1,) * spatial)

    def elementwise(self, x):
        for _ in range(self.pick(1, 2, 3, 6, 20)):
            if not self.is_tame(x):
                break
            match self.pick("unary", "binary", "binary", "number", "where", "variadic"):
                case "unary":
                    x = self.apply(self.pick(*_UNARY), x)
                case "binary":
                    x = self.apply(self.pick("Add", "Mul", "Sub", "Div", "Max", "Min"), x, self.partner(x))
                case "number":
                    x = self.apply(
                        *self.pick(("Pow", x, 2), ("Sub", x, -1.5), ("Mul", x, 0.1), ("Max", x, 0))
                    )
                case "variadic":
                    x = self.apply(self.pick("Sum", "Max"), x, *[self.partner(x), x] * self.pick(1, 1, 6))
                case _:  # only inputs are compared: a rounded value could fall on either side
                    tested = self.fresh(x.shape[1:], x.dtype)
                    chosen = self.node("Greater", tested, self.constant(0, x.dtype), dtype=np.dtype(bool))
                    x = (
                        self.apply("Mul", x, self.cast(chosen, x.dtype))
                        if self.chance(2)
                        else self.node("Where", chosen, x, self.number(-1, x), dtype=x.dtype)
                    )
        return x

    def casts(self, x):
        for _ in range(self.pick(2, 1, 3)):
            x = self.cast(x, FLOAT if x.dtype == HALF else HALF)
            x = self.node(self.pick("Neg", "Relu", "Transpose"), x) if self.chance(2) else x
        return x

    def reduction(self, x):
        kind = self.pick("ReduceSum", "ReduceMean", "ReduceMax", "ReduceL2", "ReduceSumSquare")
        return self.reduce(kind, x, self.axes(x), self.pick(0, 1))

    def views(self, x):
        for _ in range(self.pick(1, 2, 3)):
            axis = self.axes(x)[0]
            match self.pick("transpose", "unsqueeze", "flatten", "slice", "concat", "merged transpose"):
                case "transpose":
                    x = self.node("Transpose", x, perm=self.arrays.permutation(x.rank).tolist())
                case "unsqueeze":
                    x = self.node("Unsqueeze", x, self.constant([axis]))
                    x = self.node("Squeeze", x, self.constant([axis])) if self.chance(2) else x
                case "flatten":
                    x = self.reshape(self.node("Flatten", x, axis=axis), x.shape[:: self.pick(1, -1)])
                case "slice":
                    start, end = self.pick((0, 2**63 - 1), (0, 4), (1, 3), (-2, 99), (0, -1))
                    x = (
                        self.cut(x, -1, -99, axis, -1)
                        if self.chance(4)
                        else self.cut(x, start, end, axis, self.pick(1, 1, 2))
                    )
                case "concat":
                    x = self.node("Concat", *[x] * self.pick(1, 2), axis=axis)
                case _ if x.rank > 2:
                    rows = self.reshape(x, [math.prod(x.shape[:-2]), *x.shape[-2:]])
                    swapped = self.node("Transpose", rows, perm=[0, 2, 1])
                    x = self.reshape(swapped, [*x.shape[:-2], *x.shape[-2:][:: self.pick(-1, -1, 1)]])
        return x

    def _integer(self, x, depth=2):
        if not depth or self.chance(3):
            if self.chance(3):
                return self.constant([self.pick(1, 2, -1, 0, -3)])
            return self.node(
                "Gather", self.node("Shape", x, dtype=np.dtype(np.int64)), self.constant(self.axes(x)[:1])
            )
        a, b = self._integer(x, depth - 1), self._integer(x, depth - 1)
        kind = self.pick("Add", "Sub", "Mul", "Max", "Min", "Div", "Where", "Cast")
        if kind == "Where":
            return self.node(
                "Where", self.node("Equal", a, b, dtype=np.dtype(bool)), self.constant([1]), a, dtype=a.dtype
            )
        if kind == "Cast":
            return self.cast(self.cast(a, self.pick(np.int32, bool)), np.int64)
        return self.node("Add" if kind == "Div" and not b.exact.all() else kind, a, b)

    def shape_arithmetic(self, x):
        size = self._integer(x)
        match self.pick("slice", "reshape", "expand", "scale", "range"):
            case "slice":
                return self.node("Slice", x, size, self._integer(x), self.constant(self.axes(x)[:1]))
            case "reshape" if x.exact.size:
                sizes = self.node("Shape", x, dtype=size.dtype)
                parts = [self.cut(sizes, 0, self.pick(1, -1)), self.constant([-1])]
                return self.node("Reshape", x, self.node("Concat", *parts[:: self.pick(1, -1)], axis=0))
            case "expand":
                sizes = self.node("Concat", size, self.node("Shape", x, dtype=size.dtype), axis=0)
                return self.node("Expand", x, sizes)
            case "range":
                limit = self.node("Squeeze", size, self.constant([0]))
                return self.cast(self.node("Range", self.constant(0), limit, self.constant(1)), x.dtype)
        return self.apply("Mul", x, self.cast(size, x.dtype))

    def motif(self, x):
        return self.pick(
            self.elementwise, self.norm, self.norm, self.whole_norm, self.gelu, self.gated, self.rotary,
            self.attention, self.attention, self.softmax, self.linear, self.linears, self.quantized,
            self.convolution, self.casts, self.casts, self.reduction, self.views, self.shape_arithmetic,
            self.subgraph, self.subgraph, self.whole_numbers, self.integer_arithmetic, self.selection,
        )(x)  # fmt: skip

    def subgraph(self, x):
        return self.pick(self.branch, self.loop)(self.motif, x)


def random_graph(random):
    """A few motifs, each fed by what came before. Some of their inner values are outputs too."""
    draft = Motifs(random)
    for _ in range(random.randint(1, 4)):
        with contextlib.suppress(UnsuitableError):
            draft.outputs.append(draft.motif(draft.operand()))
    # A result that a later motif reads need not be an output.
    read = {name for node in draft.nodes for name in node.input}
    results = [each for each in draft.outputs if each.name not in read or draft.chance(4)]
    inner = [draft.pick(*draft.visible) for _ in range(draft.pick(0, 0, 1, 2))]
    draft.outputs = [
        each for each in dict.fromkeys(results + inner) if each in draft.visible
    ] or draft.visible[-1:]
    return draft
