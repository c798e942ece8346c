"""The relatives of `matmul`. Each computes in float32 and rounds once."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorlib._core import dispatch
from tensorlib._core.arrays import numpy, through_numpy
from tensorlib._core.copying import cast, deliver
from tensorlib._core.distances import row_distances
from tensorlib._core.dtypes import COMPUTED_IN_FLOAT32, float32, promote_types
from tensorlib._core.launching import Plan, launch
from tensorlib._core.layout import (
    Layout,
    broadcast_shape,
    dense_layout,
    layout_cache,
    layout_of,
    wrap_dim,
    wrap_dims,
)
from tensorlib._core.methods import method
from tensorlib._core.tensor import Tensor, allocate, layout_in
from tensorlib.ops.binary import MUL
from tensorlib.ops.einsum import contract
from tensorlib.ops.formula import Formula
from tensorlib.ops.matmul import linear, matmul, product_dtype
from tensorlib.ops.reductions import sum
from tensorlib.ops.splitting import diagonal
from tensorlib.ops.statistics import vector_norm
from tensorlib.ops.views import flatten, t, transpose

__all__ = [
    "addbmm", "addmm", "addmv", "addr", "baddbmm", "bmm", "cdist", "cross", "dot", "inner", "kron", "mm",
    "mv", "outer", "tensordot", "trace", "vdot",
]  # fmt: skip

dispatch.register(*__all__)
dispatch.register_float32_only("cdist", "cross", "kron")

_SCALED = Formula("alpha * product", "product", "alpha")
_BLENDED = Formula("alpha * product + beta * x", "product", "alpha", "x", "beta")
_DIFFERENCES_AT_ONCE = 1 << 20


def _check(operation: str, a: Tensor, b: Tensor, ranks: tuple[int, int]) -> None:
    """These products do not broadcast."""
    first, second = layout_in(operation, a).shape, layout_in(operation, b).shape
    if (len(first), len(second)) != ranks:
        raise RuntimeError(
            f"{operation}: expected {ranks[0]} and {ranks[1]} dimensions, got {a._layout} and {b._layout}"
        )
    if first[:-2] != second[:-2] or first[-1] != second[-2:][0]:
        raise RuntimeError(f"{operation}: {a._layout} and {b._layout} cannot be multiplied")


@method
def mm(input: Tensor, mat2: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The product of two matrices."""
    _check("mm", input, mat2, (2, 2))
    return matmul(input, mat2, out=out)


@method
def bmm(input: Tensor, mat2: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The products of two equally long batches of matrices."""
    _check("bmm", input, mat2, (3, 3))
    return matmul(input, mat2, out=out)


@method
def mv(input: Tensor, vec: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The product of a matrix and a vector."""
    _check("mv", input, vec, (2, 1))
    return matmul(vec, t(input), out=out)  # one row, for which there is a kernel


@method
def dot(input: Tensor, tensor: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The dot product of two vectors."""
    _check("dot", input, tensor, (1, 1))
    return matmul(input, tensor, out=out)


@method
def vdot(input: Tensor, other: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The same as `dot`, since no dtype is complex."""
    return dot(input, other, out=out)


def _column_and_row(operation: str, first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    if any(len(layout_in(operation, each).shape) != 1 for each in (first, second)):
        raise RuntimeError(f"{operation}: expected two vectors, got {first._layout} and {second._layout}")
    return first[:, None], second[None]


@layout_cache
def _outer_plan(column: Layout, row: Layout) -> Plan | None:
    """Spares small vectors the cost of two views."""
    if len(column.shape) != 1 or len(row.shape) != 1:
        return None
    return MUL._quick_plan(layout_of(column.dtype, (*column.shape, 1), (*column.strides, 1)), row)


@method
def outer(input: Tensor, vec2: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The matrix of products of two vectors' elements."""
    if plan := _outer_plan(layout_in("outer", input), layout_in("outer", vec2)):
        return deliver("outer", launch(plan, input, vec2), out)
    column, row = _column_and_row("outer", input, vec2)
    return deliver("outer", column * row, out)


def _add_product(
    name: str, x: Tensor, a: Tensor, b: Tensor, beta: float, alpha: float, out: Tensor | None
) -> Tensor:
    element, shape = product_dtype(name, a.dtype, b.dtype, None), (*a.shape[:-1], *b.shape[a.ndim - 1 :])
    if layout_in(name, x).dtype not in (element, a.dtype, b.dtype):
        raise RuntimeError(f"{name}: cannot add {x._layout} to a product of {element}")
    if broadcast_shape(name, (x.shape, shape)) != shape:
        raise RuntimeError(f"{name}: {x._layout} cannot be broadcast to {list(shape)}")
    if element not in COMPUTED_IN_FLOAT32:
        if not element.is_floating_point:  # PyTorch converts the factors to the dtype
            alpha, beta = int(alpha), int(beta)
        product = matmul(a, b) * alpha
        result = cast(product + x * beta if beta else product, element)
    elif alpha == beta == 1 and b.ndim == 2:
        bias, residual = (None, x) if x.shape == shape else (x, None)
        result = linear(a, t(b), bias, residual=residual, out_dtype=element)
    else:
        product = matmul(a, b, out_dtype=float32)
        blend, terms = (_BLENDED, (x, beta)) if beta else (_SCALED, ())
        result = blend(product, alpha, *terms, out_dtype=element)
    return deliver(name, result, out)


@method
def addmm(
    input: Tensor, mat1: Tensor, mat2: Tensor, *, beta: float = 1, alpha: float = 1, out: Tensor | None = None
) -> Tensor:
    """`beta * input + alpha * mm(mat1, mat2)`. With `beta=0` the input is ignored, NaN included."""
    _check("addmm", mat1, mat2, (2, 2))
    return _add_product("addmm", input, mat1, mat2, beta, alpha, out)


@method
def addmv(
    input: Tensor, mat: Tensor, vec: Tensor, *, beta: float = 1, alpha: float = 1, out: Tensor | None = None
) -> Tensor:
    """`beta * input + alpha * mv(mat, vec)`."""
    _check("addmv", mat, vec, (2, 1))
    return _add_product("addmv", input, mat, vec, beta, alpha, out)


@method
def addr(
    input: Tensor, vec1: Tensor, vec2: Tensor, *, beta: float = 1, alpha: float = 1, out: Tensor | None = None
) -> Tensor:
    """`beta * input + alpha * outer(vec1, vec2)`."""
    return _add_product("addr", input, *_column_and_row("addr", vec1, vec2), beta, alpha, out)


@method
def baddbmm(
    input: Tensor,
    batch1: Tensor,
    batch2: Tensor,
    *,
    beta: float = 1,
    alpha: float = 1,
    out: Tensor | None = None,
) -> Tensor:
    """`beta * input + alpha * bmm(batch1, batch2)`."""
    _check("baddbmm", batch1, batch2, (3, 3))
    return _add_product("baddbmm", input, batch1, batch2, beta, alpha, out)


@method
def addbmm(
    input: Tensor,
    batch1: Tensor,
    batch2: Tensor,
    *,
    beta: float = 1,
    alpha: float = 1,
    out: Tensor | None = None,
) -> Tensor:
    """`beta * input + alpha * bmm(batch1, batch2).sum(0)`."""
    _check("addbmm", batch1, batch2, (3, 3))
    rows, columns = flatten(transpose(batch1, 0, 1), 1), flatten(batch2, 0, 1)
    return _add_product("addbmm", input, rows, columns, beta, alpha, out)


@method
def addmm_(self: Tensor, mat1: Tensor, mat2: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    """`addmm` in place."""
    return addmm(self, mat1, mat2, beta=beta, alpha=alpha, out=self)


@method
def addmv_(self: Tensor, mat: Tensor, vec: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    """`addmv` in place."""
    return addmv(self, mat, vec, beta=beta, alpha=alpha, out=self)


@method
def baddbmm_(self: Tensor, batch1: Tensor, batch2: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    """`baddbmm` in place."""
    return baddbmm(self, batch1, batch2, beta=beta, alpha=alpha, out=self)


def tensordot(a: Tensor, b: Tensor, dims: Any = 2, out: Tensor | None = None) -> Tensor:
    """Sum products over the last `dims` dimensions of `a` and the first of `b`, or over two lists of them."""
    a_rank, b_rank = (len(layout_in("tensordot", each).shape) for each in (a, b))
    if isinstance(dims, Tensor):
        dims = numpy(dims).item() if dims._layout.numel == 1 else numpy(dims).tolist()
    if not isinstance(dims, Sequence):
        if not 0 <= operator.index(dims) <= min(a_rank, b_rank):
            raise RuntimeError(f"tensordot: cannot contract {dims} dimensions of {a._layout} and {b._layout}")
        dims = range(-dims, 0), range(dims)
    if len(dims) != 2:
        raise RuntimeError(f"tensordot: dims is a number or two lists of dimensions, not {dims}")
    a_dims, b_dims = wrap_dims("tensordot", dims[0], a_rank), wrap_dims("tensordot", dims[1], b_rank)
    if len(a_dims) != len(b_dims):
        raise RuntimeError(f"tensordot: the lists {dims} differ in length")
    partners = dict(zip(b_dims, a_dims, strict=True))
    left, right = list(range(a_rank)), [partners.get(dim, a_rank + dim) for dim in range(b_rank)]
    output = [label for label in left + right if label not in a_dims]
    return deliver("tensordot", contract("tensordot", (a, b), (left, right), output), out)


@method
def inner(input: Tensor, other: Tensor, *, out: Tensor | None = None) -> Tensor:
    """Dot products over the last dimensions, for every pair of rows."""
    first, second = layout_in("inner", input).shape, layout_in("inner", other).shape
    if first and second and first[-1] != second[-1]:
        raise RuntimeError(f"inner: the last dimensions of {input._layout} and {other._layout} differ")
    return tensordot(input, other, ([-1], [-1]) if first and second else 0, out)


@method
def kron(input: Tensor, other: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The Kronecker product."""
    element = promote_types(layout_in("kron", input).dtype, layout_in("kron", other).dtype)
    return deliver("kron", through_numpy(np.kron, input, other, result=element), out)


@method
def trace(input: Tensor) -> Tensor:
    """The sum of a matrix's diagonal."""
    if len(layout_in("trace", input).shape) != 2:
        raise RuntimeError(f"trace: expected a matrix, got {input._layout}")
    return sum(diagonal(input))


@method
def cross(input: Tensor, other: Tensor, dim: int | None = None, *, out: Tensor | None = None) -> Tensor:
    """The cross product along `dim`, or along the first dimension of size 3."""
    first, second = layout_in("cross", input).shape, layout_in("cross", other).shape
    axis = wrap_dim("cross", (*first, 3).index(3) % max(len(first), 1) if dim is None else dim, len(first))
    if len(first) != len(second) or (*first[axis : axis + 1], *second[axis : axis + 1]) != (3, 3):
        raise RuntimeError(
            f"cross: {input._layout} and {other._layout} do not hold vectors of three elements"
        )
    broadcast_shape("cross", (first, second))
    element = promote_types(input.dtype, other.dtype)
    return deliver(
        "cross", through_numpy(lambda a, b: np.cross(a, b, axis=axis), input, other, result=element), out
    )


def cdist(x1: Tensor, x2: Tensor, p: float = 2.0, compute_mode: str | None = None) -> Tensor:
    """The distance from each row of `x1` to each row of `x2`.

    The rows of near points are subtracted, whatever `compute_mode` says: a matrix product would cancel.
    """
    first, second = layout_in("cdist", x1).shape, layout_in("cdist", x2).shape
    element = promote_types(x1.dtype, x2.dtype)
    if min(len(first), len(second)) < 2 or first[-1] != second[-1] or p < 0 or not element.is_floating_point:
        raise RuntimeError(f"cdist: no distances of order {p} between {x1._layout} and {x2._layout}")
    batch = broadcast_shape("cdist", (first[:-2], second[:-2]))
    if p in (1, 2) and element in COMPUTED_IN_FLOAT32:
        return row_distances(x1, x2, batch, element, int(p))
    result = allocate(dense_layout(element, (*batch, first[-2], second[-2])))
    rows, others = cast(x1, promote_types(element, float32))[..., None, :], x2[..., None, :, :]
    step = max(_DIFFERENCES_AT_ONCE * first[-2] // max(result._layout.numel * first[-1], 1), 1)
    for start in range(0, first[-2], step):
        differences = rows[..., start : start + step, :, :] - others
        result[..., start : start + step, :] = vector_norm(
            differences, p if first[-1] else 1, -1, dtype=element
        )
    return result
