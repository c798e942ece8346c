"""Parts of random graphs that leave no room for rounding: whole numbers, and shapes that data decides."""

import numpy as np
from support.graph_drafts import FLOAT
from support.graph_steps import Steps

_BOOL, _INT64 = np.dtype(bool), np.dtype(np.int64)


class ExactMotifs(Steps):
    def whole_numbers(self, x):
        """A product and its epilogue, with multiples of a divisor whose reciprocal is rounded."""
        divisor, count = self.pick(41, 47, 55, 4, 3), self.pick(4, 3)

        def multiples(*shape):
            return (self.arrays.integers(-30, 30, shape) * divisor).astype(FLOAT)

        kind, trailing = self.pick(("MatMul", ()), ("Conv", (1,)))
        weight = self.constant(self.arrays.integers(-3, 4, (count, count, *trailing)), FLOAT)
        y = self.node(kind, self.feed(multiples(2, count, count)), weight)
        is_exact = np.ones(y.shape, bool)
        for kind in [self.pick("Div", "Div", "Add", "Mul", "Relu") for _ in range(self.pick(1, 2, 3))]:
            terms = {"Div": [divisor], "Mul": [self.pick(3, 0.5)], "Add": [multiples(count, *trailing)]}
            y = self.node(kind, y, *(self.constant(each, FLOAT) for each in terms.get(kind, ())))
            is_exact &= y.exact == y.exact.astype(FLOAT)
        y.is_exact = is_exact
        return y

    def _integers(self, shape, dtype):
        """Some are so large that sums and products wrap around."""
        limit = np.iinfo(dtype).max if self.chance(4) else 9
        values = np.asarray(self.arrays.integers(-limit, limit, shape), dtype)
        if self.chance(3):
            return self.constant(values, dtype)
        fed = self.feed(values)
        # Beside a constant, the elements of a small input are traced as symbols.
        if fed.rank == 1 and self.chance(2):
            return self.cut(self.node("Concat", fed, self.constant([1], dtype), axis=0), 0, shape[0])
        return fed

    def integer_arithmetic(self, x):
        dtype, shape = np.dtype(self.pick(np.int64, np.int64, np.int32)), x.shape[self.pick(-1, 0) :]
        n = self._integers(shape, dtype)
        for _ in range(self.pick(1, 2, 4)):
            other = self._integers(self.pick(shape, ()), dtype)
            match kind := self.pick("Add", "Sub", "Mul", "Max", "Min", "Div", "Mod", "Neg", "Abs", "Where"):
                case "Neg" | "Abs":
                    n = self.node(kind, n)
                case "Div" | "Mod":
                    n = self.node(kind, n, self.constant(self.pick(2, 3, -7), dtype))
                case "Where":
                    chosen = self.node(self.pick("Less", "Equal"), n, other, dtype=_BOOL)
                    n = self.node(kind, chosen, other, n, dtype=dtype)
                case _:
                    n = self.node(kind, n, other)
        if n.rank == 1 and x.exact.size and self.chance(2):
            return self.node("Gather", x, self.node("Mod", n, self.constant(x.shape[-1], dtype)), axis=-1)
        return self.node("Add", x, self.cast(self.node("Mod", n, self.constant(5, dtype)), x.dtype))

    def selection(self, x):
        """Only inputs decide: a rounded value could fall on either side."""
        axis = self.axes(x)[0]
        tested = self.feed(self.normal(x.shape[axis], FLOAT))
        chosen = self.node("Greater", tested, self.constant(0, FLOAT), dtype=_BOOL)
        match self.pick("compress", "nonzero", "count", "top"):
            case "compress":
                return self.node("Compress", x, chosen, axis=axis)
            case "nonzero":
                places = self.node("Squeeze", self.node("NonZero", chosen, dtype=_INT64), self.constant([0]))
            case "count":
                count = self.node("ReduceSum", self.cast(chosen, _INT64))
                return self.node("Slice", x, self.constant([0]), count, self.constant([axis]))
            case _:
                count = self.feed(np.array([self.random.randint(0, x.shape[axis])]))
                places = self.several("TopK", 2, tested, count, dtype=[FLOAT, _INT64])[1]
        return self.node("Gather", x, places, axis=axis)
