"""Random operands, and single steps of a pattern that are sometimes slightly wrong."""

import numpy as np
from support.graph_drafts import DOUBLE, FLOAT, HALF, ROUNDOFF, Draft, UnsuitableError


class Steps(Draft):
    def size(self):
        return 0 if self.chance(40) else self.pick(2, 1, 3, 4, 4, 6, 9)

    def is_tame(self, var):
        return var.dtype in ROUNDOFF and bool(np.all(np.abs(var.exact[np.isfinite(var.exact)]) < 100))

    def fresh(self, shape, dtype):
        array = self.normal(shape, dtype)
        if self.is_poisoned and array.size and self.chance(2):
            array.flat[self.arrays.integers(array.size)] = self.pick(np.inf, -np.inf, np.nan)
        return self.feed(array)

    def weight(self, shape, dtype):
        if self.chance(8):
            return self.fresh(shape, dtype)
        if len(shape) > 1 and self.chance(8) and (dtype == FLOAT or (dtype == HALF and self.opset > 18)):
            return self.dequantized(self.constant(self.arrays.integers(-128, 128, shape), np.int8), dtype)
        if dtype == FLOAT and self.chance(6):
            return self.cast(self.constant(self.normal(shape, HALF), HALF), FLOAT)
        return self.constant(self.normal(shape, dtype), dtype)

    def dequantized(self, levels, dtype):
        axis = self.pick(0, 1, -1)
        shape = self.pick((), (levels.shape[axis],))
        scale = self.constant(self.arrays.uniform(0.005, 0.02, shape), dtype)
        zeros = [self.constant(self.arrays.integers(0, 9, shape), levels.dtype)][: self.pick(0, 1)]
        return self.node("DequantizeLinear", levels, scale, *zeros, dtype=dtype, axis=axis)

    def operand(self, rank=None):
        known = [each for each in self.visible[-12:] if self.is_tame(each) and rank in (None, each.rank)]
        if known and not self.chance(4):
            return self.pick(*reversed(known))
        rank = self.pick(2, 3, 1, 4, 2, 3, 0) if rank is None else rank
        return self.fresh(
            [self.size() for _ in range(rank)], DOUBLE if self.chance(12) else self.pick(HALF, FLOAT)
        )

    def partner(self, x):
        """Something that broadcasts with x, either way."""
        known = [each for each in self.visible if each.shape == x.shape and self.is_tame(each)]
        if known and self.chance(3):
            return self.pick(*known)
        shape = [1 if self.chance(4) else 3 if size == 1 and self.chance(4) else size for size in x.shape]
        shape = self.pick(shape, shape, shape[-1:], shape[1:], [], [1], [2, *shape])
        return self.pick(self.fresh, self.weight)(shape, x.dtype)

    def number(self, value, like):
        if like.dtype == HALF and abs(value) < 1e4 and self.chance(12):
            return self.cast(self.constant(value, FLOAT), HALF)
        return self.constant(
            np.full((1,) * (self.pick(1, 3, 5) if self.chance(12) else 0), value), like.dtype
        )

    def about(self, value):
        return value * self.pick(1.02, -1, 2) if self.chance(12) else value

    def apply(self, kind, x, *others, **attributes):
        """A step of a pattern. Its operands may be swapped, and Casts may surround it."""
        others = [self.number(each, x) if isinstance(each, (int, float)) else each for each in others]
        dtype = (FLOAT if x.dtype == HALF else HALF) if self.chance(20) else x.dtype
        operands = [
            self.cast(each, dtype) if each.dtype in ROUNDOFF and each.dtype != dtype else each
            for each in (x, *others)
        ]
        if kind in ("Add", "Mul") and self.chance(2) or kind in ("Sub", "Div") and self.chance(30):
            operands.reverse()
        result = self.node(kind, *operands, **attributes)
        return self.cast(result, x.dtype) if dtype != x.dtype or self.chance(30) else result

    def reduce(self, kind, x, axes, keepdims=1):
        if kind == "ReduceSum" or self.opset >= 18:
            return self.apply(kind, x, self.constant(axes), keepdims=keepdims)
        return self.apply(kind, x, axes=axes, keepdims=keepdims)

    def axes(self, x):
        if not x.rank:
            raise UnsuitableError
        return self.pick([-1], [-1], [x.rank - 1], [-2, -1][-x.rank :], [0], [x.rank // 2])

    def reshape(self, x, shape):
        return self.node("Reshape", x, self.constant(shape), allowzero=int(0 in shape))

    def cut(self, x, start, end, axis=-1, step=1):
        return self.node("Slice", x, *(self.constant([each]) for each in (start, end, axis, step)))
