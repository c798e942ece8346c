"""Discrete Fourier transforms, by NumPy. Halves are transformed as float32, and give complex64."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensorlib._core import dispatch, dtypes
from tensorlib._core.arrays import through_numpy
from tensorlib._core.copying import deliver
from tensorlib._core.layout import int_tuple, wrap_dims
from tensorlib._core.tensor import Tensor, layout_in
from tensorlib.ops.creation import tensor

__all__ = [
    "fft", "fft2", "fftfreq", "fftn", "fftshift", "hfft", "ifft", "ifft2", "ifftn", "ifftshift", "ihfft",
    "irfft", "irfft2", "irfftn", "rfft", "rfft2", "rfftfreq", "rfftn",
]  # fmt: skip

dispatch.register_float32_only("fft")

_Sizes = Sequence[int] | None


def _transform(
    name: str, input: Tensor, sizes: Any, dims: Any, norm: str | None, out: Tensor | None
) -> Tensor:
    layout = layout_in(name, input)
    if layout.dtype.is_complex and name.startswith(("rfft", "ihfft")):
        raise RuntimeError(f"{name}: expected a real tensor, got {layout}")
    if not layout.dtype.is_complex:
        element = layout.dtype if layout.dtype.is_floating_point else dtypes.default
        input = input.to(dtypes.wide_dtype(element))
    try:
        return deliver(name, through_numpy(getattr(np.fft, name), input, sizes, dims, norm), out)
    except ValueError as error:
        raise RuntimeError(f"{name}: cannot transform {layout}: {error}") from None


def _published(name: str, about: str, function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    function.__name__ = function.__qualname__ = name
    function.__doc__ = about
    return function


def _along_one(name: str, about: str) -> Callable[..., Tensor]:
    def function(
        input: Tensor,
        n: int | None = None,
        dim: int = -1,
        norm: str | None = None,
        *,
        out: Tensor | None = None,
    ) -> Tensor:
        (dim,) = wrap_dims(name, [dim], len(layout_in(name, input).shape))
        return _transform(name, input, None if n is None else operator.index(n), dim, norm, out)

    return _published(name, about, function)


def _along_several(name: str, default: _Sizes) -> Callable[..., Tensor]:
    def function(
        input: Tensor,
        s: _Sizes = None,
        dim: _Sizes = default,
        norm: str | None = None,
        *,
        out: Tensor | None = None,
    ) -> Tensor:
        rank, sizes = len(layout_in(name, input).shape), None if s is None else int_tuple([s])
        dims = wrap_dims(name, range(-len(sizes) if sizes else -rank, 0) if dim is None else dim, rank)
        if sizes and sizes[-1] == -1 and name.startswith("irfft"):
            sizes = (*sizes[:-1], 2 * (input.shape[dims[-1]] - 1))
        return _transform(name, input, sizes, dims, norm, out)

    return _published(name, f"`{name[:-1]}` over {'two' if default else 'several'} dimensions.", function)


fft = _along_one("fft", "The transform along one dimension, cut or padded to `n` points.")
ifft = _along_one("ifft", "The inverse of `fft`.")
rfft = _along_one("rfft", "`fft` of a real signal, without the negative frequencies.")
irfft = _along_one("irfft", "The inverse of `rfft`: a real signal of `n` points.")
hfft = _along_one("hfft", "The real transform of a Hermitian signal, given its first half.")
ihfft = _along_one("ihfft", "The inverse of `hfft`.")
fft2, ifft2, rfft2, irfft2 = (_along_several(f"{kind}fft2", (-2, -1)) for kind in ("", "i", "r", "ir"))
fftn, ifftn, rfftn, irfftn = (_along_several(f"{kind}fftn", None) for kind in ("", "i", "r", "ir"))


def _shifted(name: str, input: Tensor, dim: int | _Sizes, sign: int) -> Tensor:
    shape = layout_in(name, input).shape
    dims = wrap_dims(name, range(len(shape)) if dim is None else dim, len(shape))
    return input.roll([sign * (shape[each] // 2) for each in dims], dims) if shape else input.clone()


def fftshift(input: Tensor, dim: int | _Sizes = None) -> Tensor:
    """Move the zero frequency to the middle."""
    return _shifted("fftshift", input, dim, 1)


def ifftshift(input: Tensor, dim: int | _Sizes = None) -> Tensor:
    """The inverse of `fftshift`."""
    return _shifted("ifftshift", input, dim, -1)


def fftfreq(n: int, d: float = 1.0, *, dtype: dtypes.dtype | None = None, **options: Any) -> Tensor:
    """The frequencies of `fft` for `n` samples that lie `d` apart. The options are those of `tensor`."""
    return tensor(np.fft.fftfreq(n, d), dtype=dtype or dtypes.default, **options)


def rfftfreq(n: int, d: float = 1.0, *, dtype: dtypes.dtype | None = None, **options: Any) -> Tensor:
    """The frequencies of `rfft`, as in `fftfreq`."""
    return tensor(np.fft.rfftfreq(n, d), dtype=dtype or dtypes.default, **options)


def __dir__() -> list[str]:
    return __all__
