"""Random numbers. A seed repeats its own sequence, which is NumPy's PCG64 and not PyTorch's."""

from __future__ import annotations

import math
import operator
import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorlib._core import dispatch, dtypes
from tensorlib._core.arrays import Array, wide_array, wrap_array
from tensorlib._core.copying import cast, deliver, write
from tensorlib._core.dtypes import dtype, float32, float64, int64
from tensorlib._core.elementwise import Operand
from tensorlib._core.layout import Shape, broadcast_shape
from tensorlib._core.methods import method
from tensorlib._core.scalars import FLOAT_FORMATS, value_range
from tensorlib._core.tensor import Tensor, layout_in
from tensorlib._core.watching import tell
from tensorlib.ops.creation import Sizes, chosen_dtype, empty, empty_like
from tensorlib.ops.formula import Formula
from tensorlib.ops.placement import Device, check_options

__all__ = [
    "Generator", "bernoulli", "default_generator", "initial_seed", "manual_seed", "multinomial", "normal",
    "rand", "rand_like", "randint", "randint_like", "randn", "randn_like", "randperm", "seed",
]  # fmt: skip

dispatch.register_float32_only(
    "bernoulli", "exponential_", "multinomial", "normal", "normal_", "rand", "rand_like", "randint",
    "randint_like", "randn", "randn_like", "random_", "randperm", "uniform_",
)  # fmt: skip

# Multiples of a step that the dtype holds exactly, so that none rounds up to 1.
_SPREAD = Formula("floor(unit * steps) * step + low", "unit", "steps", "step", "low")
_BELOW = Formula("where(x < high, x, low)", "x", "low", "high")


class Generator:
    """A stream of random numbers. A new one starts from a fixed seed."""

    def __init__(self, device: Device = None) -> None:
        check_options("Generator", device)
        self.manual_seed(0)

    def manual_seed(self, seed: int) -> Generator:
        """Restart the stream from this seed."""
        self._seed = operator.index(seed) % (1 << 64)
        self._stream: Any = None
        return self

    def seed(self) -> int:
        """Restart the stream from an unpredictable seed, and return that."""
        return self.manual_seed(int.from_bytes(os.urandom(8))).initial_seed()

    def initial_seed(self) -> int:
        """The seed that the stream started from."""
        return self._seed

    def _source(self) -> Any:
        tell("drew")
        if self._stream is None:  # made late, as numpy.random is slow to import
            self._stream = np.random.Generator(np.random.PCG64(self._seed))
        return self._stream


default_generator = Generator()
default_generator.seed()


def manual_seed(seed: int) -> Generator:
    """Restart the default generator from this seed."""
    return default_generator.manual_seed(seed)


def seed() -> int:
    """Restart the default generator from an unpredictable seed, and return that."""
    return default_generator.seed()


def initial_seed() -> int:
    """The seed that the default generator started from."""
    return default_generator.initial_seed()


def _source(generator: Generator | None) -> Any:
    if not isinstance(generator, Generator | None):
        raise TypeError(f"generator must be a tensorlib.Generator, not {type(generator).__name__}")
    return (generator or default_generator)._source()


def random_words(shape: Shape, generator: Generator | None = None) -> Array:
    """int32 elements of which every bit is random."""
    count = math.prod(shape)
    return _source(generator).bit_generator.random_raw((count + 1) // 2).view(np.int32)[:count].reshape(shape)


def _float_shape(operation: str, tensor: Tensor) -> Shape:
    if not layout_in(operation, tensor).dtype.is_floating_point:
        raise NotImplementedError(f"{operation}: needs a floating-point dtype, not {tensor.dtype}")
    return tensor.shape


def _working_dtype(tensor: Tensor) -> type:
    return np.float64 if tensor.dtype is float64 else np.float32


@method
def uniform_(
    self: Tensor, a: float = 0.0, b: float = 1.0, /, *, generator: Generator | None = None
) -> Tensor:
    """Fill with numbers drawn evenly from [a, b)."""
    shape, (least, greatest) = _float_shape("uniform_", self), value_range(self.dtype)
    if not (least <= a <= b <= greatest and math.isfinite(b - a)):
        raise RuntimeError(f"uniform_: [{a}, {b}) is not a range of {self.dtype}")
    if self.is_meta:
        return self
    steps, source = 2 << FLOAT_FORMATS[self.dtype][0], _source(generator)
    if self.dtype is float64 or b - a > value_range(float32)[1]:
        values = cast(wrap_array(source.integers(steps, size=shape) * ((b - a) / steps) + a), self.dtype)
        return write(
            "uniform_", self, wrap_array(np.where(wide_array(values) < np.float64(b), wide_array(values), a))
        )
    _SPREAD(
        wrap_array(source.random(shape, np.float32)),
        steps,
        (b - a) / steps,
        a,
        out_dtype=self.dtype,
        out=self,
    )
    return self if (a, b) == (0, 1) else _BELOW(self, a, b, out=self)


@method
def normal_(
    self: Tensor, mean: float = 0.0, std: float = 1.0, *, generator: Generator | None = None
) -> Tensor:
    """Fill with normally distributed numbers."""
    if not std >= 0:
        raise RuntimeError(f"normal_: std cannot be negative, got {std}")
    if self.is_meta:
        return self
    values = _source(generator).standard_normal(_float_shape("normal_", self), _working_dtype(self))
    values *= std
    values += mean
    return write("normal_", self, wrap_array(values))


@method
def exponential_(self: Tensor, lambd: float = 1.0, *, generator: Generator | None = None) -> Tensor:
    """Fill with exponentially distributed numbers of mean 1 / lambd."""
    if not lambd > 0:
        raise RuntimeError(f"exponential_: lambd must be positive, got {lambd}")
    values = _source(generator).exponential(1 / lambd, _float_shape("exponential_", self))
    return write("exponential_", self, wrap_array(values))


def _exact_integers(element: dtype) -> tuple[int, int]:
    """The range in which the dtype holds every integer."""
    if not element.is_floating_point:
        return value_range(element)
    limit = 2 << FLOAT_FORMATS[element][0]
    return -limit, limit


@method
def random_(
    self: Tensor, low: int | None = None, high: int | None = None, *, generator: Generator | None = None
) -> Tensor:
    """Fill with integers drawn evenly from [low, high). A single bound is `high`; with none, any from 0."""
    least, greatest = _exact_integers(self.dtype)
    if high is None:
        low, high = 0, greatest + 1 if low is None else low
    low, high = operator.index(low or 0), operator.index(high)
    if not least <= low < high <= greatest + 1:
        raise RuntimeError(f"random_: [{low}, {high}) is empty or does not fit {self.dtype}")
    if self.is_meta:
        return self
    values = _source(generator).integers(low, high, self.shape, np.int64 if low < 0 else np.uint64)
    return write("random_", self, wrap_array(values))


@method
def bernoulli_(self: Tensor, p: Operand = 0.5, *, generator: Generator | None = None) -> Tensor:
    """Fill with 1 at probability `p`, and else with 0."""
    chance = _values(p)
    if not ((chance >= 0) & (chance <= 1)).all():
        raise RuntimeError("bernoulli: every probability must lie in [0, 1]")
    broadcast_shape("bernoulli", (self.shape, chance.shape))
    return write("bernoulli_", self, wrap_array(_source(generator).random(self.shape) < chance))


@method
def bernoulli(input: Tensor, p: float | None = None, *, generator: Generator | None = None) -> Tensor:
    """1 at the probabilities that `input` holds (or at `p`), and else 0."""
    return bernoulli_(empty_like(input), input if p is None else p, generator=generator)


def _values(operand: Operand) -> Array:
    return wide_array(operand) if isinstance(operand, Tensor) else np.asarray(float(operand))


def _fresh(sizes: Sequence[Any], default: dtype, out: Tensor | None, options: dict[str, Any]) -> Tensor:
    element = chosen_dtype("random", options.pop("dtype", None), default, out, {})
    return empty(*sizes, dtype=element, **options)


def rand(
    *sizes: Sizes, generator: Generator | None = None, out: Tensor | None = None, **options: Any
) -> Tensor:
    """Numbers drawn evenly from [0, 1). The options are those of `empty`."""
    return deliver("rand", uniform_(_fresh(sizes, dtypes.default, out, options), generator=generator), out)


def randn(
    *sizes: Sizes, generator: Generator | None = None, out: Tensor | None = None, **options: Any
) -> Tensor:
    """Numbers from the standard normal distribution. The options are those of `empty`."""
    return deliver("randn", normal_(_fresh(sizes, dtypes.default, out, options), generator=generator), out)


def rand_like(input: Tensor, *, generator: Generator | None = None, **options: Any) -> Tensor:
    """`rand` in the shape of `input`. The options are those of `empty_like`."""
    return uniform_(empty_like(input, **options), generator=generator)


def randn_like(input: Tensor, *, generator: Generator | None = None, **options: Any) -> Tensor:
    """`randn` in the shape of `input`. The options are those of `empty_like`."""
    return normal_(empty_like(input, **options), generator=generator)


def randint(
    low: int = 0,
    high: Any = None,
    size: Sequence[int] | None = None,
    *,
    generator: Generator | None = None,
    out: Tensor | None = None,
    **options: Any,
) -> Tensor:
    """Integers drawn evenly from [low, high), as `randint(low, high, size)` or `randint(high, size)`."""
    if size is None:
        high, size = None, high
    if not isinstance(size, (tuple, list)):
        raise TypeError(f"randint: the size must be a tuple of integers, not {size!r}")
    return deliver(
        "randint", random_(_fresh([size], int64, out, options), low, high, generator=generator), out
    )


def randint_like(
    input: Tensor,
    low: int = 0,
    high: int | None = None,
    *,
    generator: Generator | None = None,
    **options: Any,
) -> Tensor:
    """`randint` in the shape of `input`. The options are those of `empty_like`."""
    return random_(empty_like(input, **options), low, high, generator=generator)


def randperm(
    n: int, *, generator: Generator | None = None, out: Tensor | None = None, **options: Any
) -> Tensor:
    """The integers below `n` in random order. The options are those of `empty`."""
    result = _fresh([n], int64, out, options)
    if n - 1 > _exact_integers(result.dtype)[1]:
        raise RuntimeError(f"randperm: {result.dtype} cannot hold every integer below {n}")
    return deliver("randperm", write("randperm", result, wrap_array(_source(generator).permutation(n))), out)


def normal(
    mean: Operand = 0.0,
    std: Operand = 1.0,
    size: Sequence[int] | None = None,
    *,
    generator: Generator | None = None,
    out: Tensor | None = None,
    **options: Any,
) -> Tensor:
    """Normally distributed numbers, in the shape of `mean` and `std`, or of `size` if both are numbers."""
    tensors = [each for each in (mean, std) if isinstance(each, Tensor)]
    if bool(tensors) == (size is not None):
        raise TypeError("normal: give a size if mean and std are both numbers, and only then")
    shape = broadcast_shape("normal", [each.shape for each in tensors]) if size is None else size
    result = _fresh([shape], tensors[0].dtype if tensors else dtypes.default, out, options)
    if not (_values(std) >= 0).all():
        raise RuntimeError("normal: std cannot be negative")
    noise = _source(generator).standard_normal(_float_shape("normal", result))
    return deliver("normal", write("normal", result, wrap_array(noise * _values(std) + _values(mean))), out)


@method
def multinomial(
    input: Tensor,
    num_samples: int,
    replacement: bool = False,
    *,
    generator: Generator | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """Indices drawn in proportion to the weights of a vector, or of each row of a matrix."""
    shape = _float_shape("multinomial", input)
    if len(shape) not in (1, 2) or operator.index(num_samples) < 1:
        raise RuntimeError(f"multinomial: cannot draw {num_samples} samples from {input._layout}")
    weights = np.atleast_2d(wide_array(input)).astype(np.float64)
    if not (np.isfinite(weights).all() and (weights >= 0).all()):
        raise RuntimeError("multinomial: the weights hold an infinity, a NaN or a negative number")
    needed = 1 if replacement else num_samples
    if (np.count_nonzero(weights, axis=1) < needed).any():
        raise RuntimeError(
            f"multinomial: each row of {input._layout} needs {needed} or more positive weights"
        )
    weights /= weights.max(axis=1, keepdims=True, initial=0)
    source, drawn = _source(generator), np.empty((len(weights), num_samples), np.int64)
    for row, indices in zip(weights, drawn, strict=True):
        if replacement or num_samples == 1:
            bounds = row.cumsum()
            indices[:] = (bounds / bounds[-1]).searchsorted(source.random(num_samples), side="right")
        else:  # the order of arrival of exponential clocks is that of draws without replacement
            indices[:] = np.argsort(-row / source.exponential(size=row.shape))[:num_samples]
    return deliver("multinomial", wrap_array(drawn.reshape(*shape[:-1], num_samples)), out)
