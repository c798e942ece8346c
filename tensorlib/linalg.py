"""Norms, products, inverses, solvers and decompositions under the names that `torch.linalg` gives them."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensorlib._core import dispatch, dtypes
from tensorlib._core.arrays import Array, through_numpy, wide_array, wrap_array
from tensorlib._core.copying import cast, deliver
from tensorlib._core.layout import dims_key, wrap_dims
from tensorlib._core.publishing import publish
from tensorlib._core.reducing import Dims
from tensorlib._core.tensor import Tensor, layout_in
from tensorlib.ops import products
from tensorlib.ops.matmul import matmul
from tensorlib.ops.statistics import vector_norm

__all__ = [
    "cholesky", "cross", "det", "eigh", "inv", "matmul", "matrix_norm", "norm", "pinv", "qr", "slogdet",
    "solve", "solve_triangular", "svd", "vector_norm",
]  # fmt: skip

dispatch.register_float32_only("cholesky", "det", "inv", "matrix_norm", "pinv", "solve", "solve_triangular")
dispatch.register_float32_only("eigh", "qr", "slogdet", "svd")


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


def _of_squares(
    name: str, function: Callable[..., Any], matrices: Tensor, out: Tensor | None, *others: Tensor
) -> Tensor:
    layout = layout_in(name, matrices)
    if len(layout.shape) < 2 or layout.shape[-1] != layout.shape[-2] or not layout.dtype.is_floating_point:
        raise RuntimeError(f"{name}: expected square matrices of floats, got {layout}")
    try:
        wide = [cast(each, dtypes.float64) for each in (matrices, *others)]
        return deliver(name, through_numpy(function, *wide, result=layout.dtype), out)
    except np.linalg.LinAlgError:
        fault = "not positive definite" if name == "cholesky" else "singular"
        raise RuntimeError(f"{name}: a matrix of {layout} is {fault}") from None
    except ValueError:
        raise RuntimeError(f"{name}: {layout} does not fit {[each._layout for each in others]}") from None


def det(A: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The determinant of each square matrix, computed in float64."""
    return _of_squares("det", np.linalg.det, A, out)


def inv(A: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The inverse of each square matrix, computed in float64."""
    return _of_squares("inv", np.linalg.inv, A, out)


def cholesky(A: Tensor, *, upper: bool = False, out: Tensor | None = None) -> Tensor:
    """The triangular factor of each positive definite matrix, computed in float64."""
    return _of_squares("cholesky", lambda a: np.linalg.cholesky(a, upper=upper), A, out)


def solve(A: Tensor, B: Tensor, *, left: bool = True, out: Tensor | None = None) -> Tensor:
    """The X of `A @ X = B`, or without `left` of `X @ A = B`, computed in float64. B may be vectors."""
    shape = layout_in("solve", B).shape
    are_vectors = len(shape) == 1 or shape == layout_in("solve", A).shape[:-1]

    def solution(a: Array, b: Array) -> Array:
        a = a if left else a.mT
        if are_vectors:
            return np.linalg.solve(a, b[..., None])[..., 0]
        return np.linalg.solve(a, b) if left else np.linalg.solve(a, b.mT).mT

    return _of_squares("solve", solution, A, out, B)


def solve_triangular(
    A: Tensor,
    B: Tensor,
    *,
    upper: bool,
    left: bool = True,
    unitriangular: bool = False,
    out: Tensor | None = None,
) -> Tensor:
    """`solve` for matrices B, reading one triangle of A. With `unitriangular`, its diagonal is ones."""
    if len(layout_in("solve_triangular", B).shape) < 2:
        raise RuntimeError(f"solve_triangular: B must hold matrices, but is {B._layout}")

    def solution(a: Array, b: Array) -> Array:
        a = (np.triu(a, unitriangular) if upper else np.tril(a, -unitriangular)) + np.eye(
            a.shape[-1]
        ) * unitriangular
        return np.linalg.solve(a, b) if left else np.linalg.solve(a.mT, b.mT).mT

    return _of_squares("solve_triangular", solution, A, out, B)


def pinv(
    A: Tensor, *, rtol: float | None = None, hermitian: bool = False, out: Tensor | None = None
) -> Tensor:
    """The pseudo-inverse of each matrix. Singular values below `rtol` times the largest count as 0."""
    layout = layout_in("pinv", A)
    if len(layout.shape) < 2 or not layout.dtype.is_floating_point:
        raise RuntimeError(f"pinv: expected matrices of floats, got {layout}")
    if rtol is None:
        rtol = max(layout.shape[-2:]) * (2.0**-52 if layout.dtype is dtypes.float64 else 2.0**-23)
    try:
        result = through_numpy(
            np.linalg.pinv, cast(A, dtypes.float64), float(rtol), hermitian, result=layout.dtype
        )
    except np.linalg.LinAlgError as error:
        raise RuntimeError(f"pinv: {error}, in {layout}") from None
    return deliver("pinv", result, out)


def _decomposed(name: str, matrices: Tensor, *options: Any) -> Any:
    """NumPy's named tuples have PyTorch's fields, and both leave the vectors' signs to LAPACK."""
    layout = layout_in(name, matrices)
    if len(layout.shape) < 2 or not layout.dtype.is_floating_point:
        raise RuntimeError(f"{name}: expected matrices of floats, got {layout}")
    values = wide_array(cast(matrices, dtypes.float64))
    if not np.isfinite(values).all():  # LAPACK may never return
        raise RuntimeError(f"{name}: {layout} holds an infinity or a NaN")
    try:
        parts = getattr(np.linalg, name)(values, *options)
    except ValueError as error:
        raise RuntimeError(f"{name}: {error}, in {layout}") from None
    return parts._make(cast(wrap_array(each), layout.dtype) for each in parts)


def svd(A: Tensor, full_matrices: bool = True) -> Any:
    """`U`, `S` and `Vh`: the singular value decomposition of each matrix, computed in float64."""
    return _decomposed("svd", A, full_matrices)


def qr(A: Tensor, mode: str = "reduced") -> Any:
    """The orthogonal `Q` and the triangular `R` of each matrix, computed in float64."""
    if mode not in ("reduced", "complete"):
        raise ValueError(f"qr: mode must be 'reduced' or 'complete', not {mode!r}")
    return _decomposed("qr", A, mode)


def eigh(A: Tensor, UPLO: str = "L") -> Any:
    """The rising `eigenvalues` and the `eigenvectors` of each symmetric matrix, computed in float64."""
    return _decomposed("eigh", A, UPLO)


def slogdet(A: Tensor) -> Any:
    """The `sign` and `logabsdet` of each square matrix's determinant, computed in float64."""
    return _decomposed("slogdet", A)


def __dir__() -> list[str]:
    return __all__


publish(__name__)
