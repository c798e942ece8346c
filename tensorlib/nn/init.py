"""Fill a tensor with starting values, in place."""

from __future__ import annotations

import math
import re

import numpy as np

from tensorlib._core.arrays import through_numpy
from tensorlib._core.dtypes import float64, wide_dtype
from tensorlib._core.tensor import Tensor, layout_in
from tensorlib.ops.random import Generator

__all__ = [
    "calculate_gain", "constant_", "eye_", "kaiming_normal_", "kaiming_uniform_", "normal_", "ones_",
    "orthogonal_", "trunc_normal_", "uniform_", "xavier_normal_", "xavier_uniform_", "zeros_",
]  # fmt: skip


def constant_(tensor: Tensor, val: float) -> Tensor:
    """Fill with one value."""
    return tensor.fill_(val)


def zeros_(tensor: Tensor) -> Tensor:
    """Fill with 0."""
    return tensor.fill_(0)


def ones_(tensor: Tensor) -> Tensor:
    """Fill with 1."""
    return tensor.fill_(1)


def uniform_(tensor: Tensor, a: float = 0.0, b: float = 1.0, generator: Generator | None = None) -> Tensor:
    """Draw uniformly between `a` and `b`."""
    return tensor.uniform_(a, b, generator=generator)


def normal_(
    tensor: Tensor, mean: float = 0.0, std: float = 1.0, generator: Generator | None = None
) -> Tensor:
    """Draw from a normal distribution."""
    return tensor.normal_(mean, std, generator=generator)


def trunc_normal_(
    tensor: Tensor,
    mean: float = 0.0,
    std: float = 1.0,
    a: float = -2.0,
    b: float = 2.0,
    generator: Generator | None = None,
) -> Tensor:
    """Draw from the part of a normal distribution that lies between `a` and `b`."""
    if not (std > 0 and a < b):
        raise ValueError(f"trunc_normal_: needs std > 0 and a < b, got std={std}, a={a} and b={b}")
    if tensor.is_meta:
        return tensor
    scale = std * math.sqrt(2)
    low, high = math.erf((a - mean) / scale), math.erf((b - mean) / scale)
    if high - low < 1e-12:
        raise ValueError(f"trunc_normal_: [{a}, {b}] is too far from the mean {mean} to draw from")
    if high - low < 0.5:  # too few draws would land inside
        shares = tensor.new_empty(tensor.shape, dtype=float64).uniform_(low, high, generator=generator)
        return tensor.copy_((shares.erfinv() * scale + mean).clamp(a, b))

    def inside(count: int) -> Tensor:
        drawn = normal_(tensor.new_empty(count, dtype=wide_dtype(tensor.dtype)), mean, std, generator)
        values = drawn.numpy()
        if (outside := np.flatnonzero((values < a) | (values > b))).size:
            values[outside] = inside(outside.size).numpy()
        return drawn

    return tensor.copy_(inside(tensor.numel()).view(tensor.shape))


def eye_(tensor: Tensor) -> Tensor:
    """Fill a matrix with ones on its diagonal, and zeros elsewhere."""
    if len(layout_in("eye_", tensor).shape) != 2:
        raise ValueError(f"eye_: expected a matrix, got {tensor._layout}")
    tensor.zero_().diagonal().fill_(1)
    return tensor


def orthogonal_(tensor: Tensor, gain: float = 1, generator: Generator | None = None) -> Tensor:
    """Draw a matrix with orthonormal rows or columns. Dimensions after the first count as one."""
    shape = len(tensor), _fans(tensor)["fan_in"]
    if tensor.is_meta:
        return tensor

    def orthonormal(noise: np.ndarray) -> np.ndarray:
        q, r = np.linalg.qr(noise)
        return q * np.sign(r.diagonal()) * gain

    noise = tensor.new_empty(max(shape), min(shape), dtype=float64).normal_(generator=generator)
    tall = through_numpy(orthonormal, noise)
    return tensor.copy_((tall.T if shape[0] < shape[1] else tall).reshape(tensor.shape))


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """The factor that keeps the variance steady through this activation."""
    if nonlinearity == "leaky_relu":
        return math.sqrt(2 / (1 + (0.01 if param is None else param) ** 2))
    if re.fullmatch("linear|sigmoid|conv(_transpose)?[123]d", nonlinearity):
        return 1.0
    gains = {"tanh": 5 / 3, "relu": math.sqrt(2), "selu": 3 / 4}
    if nonlinearity not in gains:
        raise ValueError(f"calculate_gain: unknown nonlinearity {nonlinearity!r}")
    return gains[nonlinearity]


def _fans(tensor: Tensor) -> dict[str, int]:
    shape = layout_in("init", tensor).shape
    if len(shape) < 2:
        raise ValueError(f"init: fan-in and fan-out need at least two dimensions, got {tensor._layout}")
    return {"fan_in": shape[1] * math.prod(shape[2:]), "fan_out": shape[0] * math.prod(shape[2:])}


def _calculate_fan_in_and_fan_out(tensor: Tensor) -> tuple[int, ...]:
    return tuple(_fans(tensor).values())


def _xavier_deviation(tensor: Tensor, gain: float) -> float:
    return gain / math.sqrt(sum(_fans(tensor).values()) / 2 or 1)


def _kaiming_deviation(tensor: Tensor, mode: str, gain: float) -> float:
    fans = _fans(tensor)
    if mode not in fans:
        raise ValueError(f"init: the mode must be 'fan_in' or 'fan_out', not {mode!r}")
    return gain / math.sqrt(fans[mode] or 1)


def xavier_uniform_(tensor: Tensor, gain: float = 1.0, generator: Generator | None = None) -> Tensor:
    """Draw uniformly, with a variance of `gain ** 2` over the mean of fan-in and fan-out."""
    bound = math.sqrt(3) * _xavier_deviation(tensor, gain)
    return uniform_(tensor, -bound, bound, generator)


def xavier_normal_(tensor: Tensor, gain: float = 1.0, generator: Generator | None = None) -> Tensor:
    """As `xavier_uniform_`, from a normal distribution."""
    return normal_(tensor, 0, _xavier_deviation(tensor, gain), generator)


def kaiming_uniform_(
    tensor: Tensor,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Generator | None = None,
) -> Tensor:
    """Draw uniformly, with a variance of the nonlinearity's squared gain over the fan."""
    bound = math.sqrt(3) * _kaiming_deviation(tensor, mode, calculate_gain(nonlinearity, a))
    return uniform_(tensor, -bound, bound, generator)


def kaiming_normal_(
    tensor: Tensor,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Generator | None = None,
) -> Tensor:
    """As `kaiming_uniform_`, from a normal distribution."""
    return normal_(tensor, 0, _kaiming_deviation(tensor, mode, calculate_gain(nonlinearity, a)), generator)


def __dir__() -> list[str]:
    return __all__
