"""Norms, products and inverses under the names that `torch.linalg` gives them."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensorlib._core import dispatch, dtypes
from tensorlib._core.arrays import through_numpy
from tensorlib._core.copying import cast, deliver
from tensorlib._core.layout import dims_key, wrap_dims
from tensorlib._core.publishing import publish
from tensorlib._core.reducing import Dims
from tensorlib._core.tensor import Tensor, layout_in
from tensorlib.ops import products
from tensorlib.ops.matmul import matmul
from tensorlib.ops.statistics import vector_norm

__all__ = ["cross", "det", "inv", "matmul", "matrix_norm", "norm", "vector_norm"]

dispatch.register_float32_only("det", "inv", "matrix_norm")


def matrix_norm(
    input: Tensor,
    ord: float | str = "fro",
    dim: Sequence[int] = (-2, -1),
    keepdim: bool = False,
    *,
    dtype: dtypes.dtype | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """The norm of the matrices in two dimensions. `ord` is "fro", "nuc", or 1, 2 or inf with either sign."""
    layout = layout_in("matrix_norm", input)
    if len(layout.shape) < 2 or len(dim) != 2 or not layout.dtype.is_floating_point:
        raise RuntimeError(f"matrix_norm: dimensions {list(dim)} of {layout} are not floating-point matrices")
    dims = wrap_dims("matrix_norm", dim, len(layout.shape))
    if ord == "fro":
        return vector_norm(input, 2, dims, keepdim, dtype=dtype, out=out)
    if ord not in ("nuc", 1, -1, 2, -2, math.inf, -math.inf):
        raise RuntimeError(f"matrix_norm: there is no matrix norm of order {ord!r}")
    try:
        wide = cast(input, dtypes.float64)
        result = through_numpy(np.linalg.norm, wide, ord, dims, keepdim, result=dtype or layout.dtype)
    except ValueError as error:
        raise RuntimeError(f"matrix_norm: {error}, in {layout}") from None
    return deliver("matrix_norm", result, out)


def norm(
    input: Tensor,
    ord: float | str | None = None,
    dim: Dims = None,
    keepdim: bool = False,
    *,
    dtype: dtypes.dtype | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """A matrix norm over two dimensions, a vector norm over one. With no `ord`, the root of the squares."""
    dims = tuple(range(len(layout_in("linalg.norm", input).shape))) if dim is None else dims_key(dim)
    if ord is not None and isinstance(dims, tuple) and len(dims) != 1:
        return matrix_norm(input, ord, dims, keepdim, dtype=dtype, out=out)
    if isinstance(ord, str):
        raise RuntimeError(f"linalg.norm: order {ord!r} needs two dimensions")
    return vector_norm(input, 2 if ord is None else ord, dims, keepdim, dtype=dtype, out=out)


def cross(input: Tensor, other: Tensor, *, dim: int = -1, out: Tensor | None = None) -> Tensor:
    """The cross product of three-element vectors."""
    return products.cross(input, other, dim, out=out)


def _of_squares(name: str, function: Callable[..., Any], matrices: Tensor, out: Tensor | None) -> Tensor:
    layout = layout_in(name, matrices)
    if len(layout.shape) < 2 or layout.shape[-1] != layout.shape[-2] or not layout.dtype.is_floating_point:
        raise RuntimeError(f"{name}: expected square matrices of floats, got {layout}")
    try:
        return deliver(
            name, through_numpy(function, cast(matrices, dtypes.float64), result=layout.dtype), out
        )
    except np.linalg.LinAlgError:
        raise RuntimeError(f"{name}: a matrix of {layout} is singular") from None


def det(A: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The determinant of each square matrix, computed in float64."""
    return _of_squares("det", np.linalg.det, A, out)


def inv(A: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The inverse of each square matrix, computed in float64."""
    return _of_squares("inv", np.linalg.inv, A, out)


def __dir__() -> list[str]:
    return __all__


publish(__name__)
