"""Random numbers. A seed repeats its own sequence, which is NumPy's PCG64 and not PyTorch's."""

from __future__ import annotations

import copy
import math
import operator
import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorlib._core import dispatch, dtypes
from tensorlib._core.arrays import Array, wide_array, wrap_array
from tensorlib._core.copying import cast, check_writable, copy_unchecked, deliver, dense, write
from tensorlib._core.dtypes import dtype, float64, int64, uint64
from tensorlib._core.elementwise import Operand
from tensorlib._core.launching import Plan
from tensorlib._core.layout import Layout, Shape, broadcast_shape, dense_layout, int_tuple, plan_cache
from tensorlib._core.methods import method
from tensorlib._core.runtime import ffi, lib
from tensorlib._core.scalars import FLOAT_FORMATS, value_range
from tensorlib._core.streams import Stream
from tensorlib._core.tensor import NOWHERE, Tensor, layout_in
from tensorlib.ops.creation import Sizes, chosen_dtype, empty, empty_like
from tensorlib.ops.placement import Device, allocate_on, check_options
from tensorlib.ops.views import expand

__all__ = [
    "Generator", "bernoulli", "default_generator", "initial_seed", "manual_seed", "multinomial", "normal",
    "rand", "rand_like", "randint", "randint_like", "randn", "randn_like", "randperm", "seed",
]  # fmt: skip

dispatch.register(
    "bernoulli", "normal_", "rand", "rand_like", "randint", "randint_like", "randn", "randn_like", "random_",
    "randperm", "uniform_", dtypes=dtypes.ALL,
)  # fmt: skip
dispatch.register_float32_only("exponential_", "multinomial", "normal")


class Generator:
    """A stream of random numbers. A new one starts from a fixed seed."""

    def __init__(self, device: Device = None) -> None:
        check_options("Generator", device)
        self.manual_seed(0)

    def manual_seed(self, seed: int) -> Generator:
        """Restart the stream from this seed."""
        self._seed = operator.index(seed) % (1 << 64)
        self._stream: Stream | None = None
        return self

    def seed(self) -> int:
        """Restart the stream from an unpredictable seed, and return that."""
        return self.manual_seed(int.from_bytes(os.urandom(8))).initial_seed()

    def initial_seed(self) -> int:
        """The seed that the stream started from."""
        return self._seed

    def __getstate__(self) -> dict[str, Any]:
        if self._stream is None:
            return vars(self)
        with self._stream.in_numpy() as source:
            return vars(self) | {"_stream": copy.deepcopy(source)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _stream=state["_stream"] and Stream(state["_stream"]))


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


def _stream_of(generator: Generator | None) -> Stream:
    if generator is None:
        generator = default_generator
    elif not isinstance(generator, Generator):
        raise TypeError(f"generator must be a tensorlib.Generator, not {type(generator).__name__}")
    if generator._stream is None:  # made late, as numpy.random is slow to import
        stream = Stream(np.random.Generator(np.random.PCG64(generator._seed)))
        generator._stream = generator._stream or stream  # another thread may have drawn meanwhile
    return generator._stream


def _plan(distribution: int, like: Layout, **fields: Any) -> Plan:
    """Numbers are drawn in the order of their indices, so the plan's result is contiguous."""
    fields |= {"distribution": distribution, "dtype": like.dtype._code, "count": like.numel}
    return Plan("draw", ffi.new("tl_draw_plan *", fields), dense_layout(like.dtype, like.shape))


def _fill(
    operation: str, target: Tensor, plan: Plan, generator: Generator | None, chances: Tensor | None = None
) -> Tensor:
    check_writable(operation, target)
    if target._address is NOWHERE:
        return target
    if target._layout.is_contiguous and chances is None:
        return _stream_of(generator).draw(plan, None, target)
    return copy_unchecked(target, _stream_of(generator).draw(plan, chances))


def _number(value: Any) -> Any:
    """An array of no dimensions cannot be the key of a plan."""
    return value[()] if isinstance(value, np.ndarray) else value


def _check_floating(operation: str, layout: Layout) -> None:
    if not layout.dtype.is_floating_point:
        raise NotImplementedError(f"{operation}: needs a floating-point dtype, not {layout.dtype}")


def _float_shape(operation: str, tensor: Tensor) -> Shape:
    _check_floating(operation, layout_in(operation, tensor))
    return tensor.shape


@plan_cache
def _uniform_plan(layout: Layout, a: float, b: float) -> Plan:
    _check_floating("uniform_", layout)
    least, greatest = value_range(layout.dtype)
    if not (least <= a <= b <= greatest and math.isfinite(b - a)):
        raise RuntimeError(f"uniform_: [{a}, {b}) is not a range of {layout.dtype}")
    return _plan(lib.TL_UNIFORM, layout, a=a, b=b)


@method
def uniform_(
    self: Tensor, a: float = 0.0, b: float = 1.0, /, *, generator: Generator | None = None
) -> Tensor:
    """Fill with numbers drawn evenly from [a, b)."""
    return _fill("uniform_", self, _uniform_plan(self._layout, _number(a), _number(b)), generator)


@plan_cache
def _normal_plan(layout: Layout, mean: float, std: float) -> Plan:
    _check_floating("normal_", layout)
    with np.errstate(over="ignore"):  # as NumPy would scale float32: only its own float64 stays wide
        a, b = (float(np.float32(1) * each) for each in (mean, std))
    return _plan(lib.TL_NORMAL, layout, a=a, b=b)


@method
def normal_(
    self: Tensor, mean: float = 0.0, std: float = 1.0, *, generator: Generator | None = None
) -> Tensor:
    """Fill with normally distributed numbers."""
    if not std >= 0:
        raise RuntimeError(f"normal_: std cannot be negative, got {std}")
    if self._layout.dtype is not float64 or self._address is NOWHERE:
        return _fill("normal_", self, _normal_plan(self._layout, _number(mean), _number(std)), generator)
    with _stream_of(generator).in_numpy() as source:
        values = source.standard_normal(self.shape)
    values *= float(std)
    values += float(mean)
    return write("normal_", self, wrap_array(values))


@method
def exponential_(self: Tensor, lambd: float = 1.0, *, generator: Generator | None = None) -> Tensor:
    """Fill with exponentially distributed numbers of mean 1 / lambd."""
    if not lambd > 0:
        raise RuntimeError(f"exponential_: lambd must be positive, got {lambd}")
    with _stream_of(generator).in_numpy() as source:
        values = source.exponential(1 / lambd, _float_shape("exponential_", self))
    return write("exponential_", self, wrap_array(values))


def _exact_integers(element: dtype) -> tuple[int, int]:
    """The range in which the dtype holds every integer."""
    if not element.is_floating_point:
        return value_range(element)
    limit = 2 << FLOAT_FORMATS[element][0]
    return -limit, limit


@plan_cache
def _integers_plan(layout: Layout, low: int | None, high: int | None) -> Plan:
    least, greatest = _exact_integers(layout.dtype)
    if high is None:
        low, high = 0, greatest + 1 if low is None else low
    low, high = operator.index(low or 0), operator.index(high)
    if not least <= low < high <= greatest + 1:
        raise RuntimeError(f"random_: [{low}, {high}) is empty or does not fit {layout.dtype}")
    whole = uint64 if layout.dtype is uint64 else int64
    return _plan(lib.TL_INTEGERS, layout, low=low % (1 << 64), span=high - low - 1, source_dtype=whole._code)


@method
def random_(
    self: Tensor, low: int | None = None, high: int | None = None, *, generator: Generator | None = None
) -> Tensor:
    """Fill with integers drawn evenly from [low, high). A single bound is `high`; with none, any from 0."""
    return _fill("random_", self, _integers_plan(self._layout, _number(low), _number(high)), generator)


_NO_PROBABILITY = "bernoulli: every probability must lie in [0, 1]"


@plan_cache
def _bernoulli_plan(layout: Layout, p: float | Layout) -> Plan:
    if isinstance(p, Layout):
        if broadcast_shape("bernoulli", (layout.shape, p.shape)) != layout.shape:
            raise RuntimeError(f"bernoulli: {p} cannot be broadcast to {layout}")
        return _plan(lib.TL_BERNOULLI, layout, source_dtype=p.dtype._code)
    if not 0 <= p <= 1:
        raise RuntimeError(_NO_PROBABILITY)
    return _plan(lib.TL_BERNOULLI, layout, a=p)


@method
def bernoulli_(self: Tensor, p: Operand = 0.5, *, generator: Generator | None = None) -> Tensor:
    """Fill with 1 at probability `p`, and else with 0."""
    if not isinstance(p, Tensor):
        return _fill("bernoulli_", self, _bernoulli_plan(self._layout, float(p)), generator)
    plan = _bernoulli_plan(self._layout, p._layout)
    try:
        return _fill("bernoulli_", self, plan, generator, dense(expand(p, self._layout.shape)))
    except IndexError:
        raise RuntimeError(_NO_PROBABILITY) from None


@method
def bernoulli(input: Tensor, p: float | None = None, *, generator: Generator | None = None) -> Tensor:
    """1 at the probabilities that `input` holds (or at `p`), and else 0."""
    layout = layout_in("bernoulli", input)
    if p is not None or not layout.is_contiguous:
        return bernoulli_(empty_like(input), input if p is None else p, generator=generator)
    try:
        return _stream_of(generator).draw(_bernoulli_plan(layout, layout), input)
    except IndexError:
        raise RuntimeError(_NO_PROBABILITY) from None


def _values(operand: Operand) -> Array:
    return wide_array(operand) if isinstance(operand, Tensor) else np.asarray(float(operand))


def _fresh(sizes: Sequence[Any], default: dtype, out: Tensor | None, options: dict[str, Any]) -> Tensor:
    element = chosen_dtype("random", options.pop("dtype", None), default, out, {})
    device = options.pop("device", None)
    if options or not sizes:
        return empty(*sizes, dtype=element, device=device, **options)
    return allocate_on("random", device, dense_layout(element, int_tuple(sizes)))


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


@plan_cache
def _permutation_plan(layout: Layout) -> Plan:
    if layout.numel - 1 > _exact_integers(layout.dtype)[1]:
        raise RuntimeError(f"randperm: {layout.dtype} cannot hold every integer below {layout.numel}")
    return _plan(lib.TL_PERMUTATION, dense_layout(int64, layout.shape))


def randperm(
    n: int, *, generator: Generator | None = None, out: Tensor | None = None, **options: Any
) -> Tensor:
    """The integers below `n` in random order. The options are those of `empty`."""
    result = _fresh([operator.index(n)], int64, out, options)
    plan = _permutation_plan(result._layout)
    if result._address is not NOWHERE:
        exact = result if result._layout is plan.layout else None
        result = cast(_stream_of(generator).draw(plan, None, exact), result._layout.dtype)
    return deliver("randperm", result, out)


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
    with _stream_of(generator).in_numpy() as source:
        noise = source.standard_normal(_float_shape("normal", result))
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
    drawn, stream = np.empty((len(weights), num_samples), np.int64), _stream_of(generator)
    if replacement or num_samples == 1:
        shares = stream.draw(_uniform_plan(dense_layout(float64, drawn.shape), 0.0, 1.0)).numpy()
        for bounds, share, indices in zip(weights.cumsum(1), shares, drawn, strict=True):
            indices[:] = (bounds / bounds[-1]).searchsorted(share, side="right")
    else:  # the order of arrival of exponential clocks is that of draws without replacement
        with stream.in_numpy() as source:
            for row, indices in zip(weights, drawn, strict=True):
                indices[:] = np.argsort(-row / source.exponential(size=row.shape))[:num_samples]
    return deliver("multinomial", wrap_array(drawn.reshape(*shape[:-1], num_samples)), out)
