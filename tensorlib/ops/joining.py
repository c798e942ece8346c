"""Joining tensors."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from tensorlib._core.copying import copy_plan, deliver
from tensorlib._core.dtypes import promote_types
from tensorlib._core.layout import Layout, dense_layout, layout_of, plan_cache, wrap_dim
from tensorlib._core.runtime import lib, raise_status
from tensorlib._core.tensor import Tensor, allocate, layout_in

__all__ = ["cat"]


@plan_cache
def _cat_plan(dim: int, *layouts: Layout) -> tuple[Layout, list[tuple[int, Any, int]]]:
    """The result, and for each part that has elements: its number, its copy plan and its byte offset."""
    if not layouts:
        raise ValueError("cat: expected at least one tensor")
    if not all(each.shape for each in layouts):
        raise RuntimeError("cat: a zero-dimensional tensor cannot be concatenated")
    parts = [each for each in layouts if each.shape != (0,)] or layouts[:1]  # PyTorch skips those
    first = parts[0].shape
    dim = wrap_dim("cat", dim, len(first))
    before, after = first[:dim], first[dim + 1 :]
    if any(
        len(each.shape) != len(first) or (each.shape[:dim], each.shape[dim + 1 :]) != (before, after)
        for each in parts
    ):
        raise RuntimeError(f"cat: {list(layouts)} differ in a dimension other than {dim}")
    order = max(parts, key=lambda each: each.numel).memory_order()
    keeps_order = (
        order[-1] == 1
        and len(first) > 3
        and all(each.strides[1] == 1 or each.shape[1] == 1 for each in parts)
    )
    element = functools.reduce(promote_types, (each.dtype for each in layouts))
    shape = (*before, sum(each.shape[dim] for each in parts), *after)
    result = dense_layout(element, shape, order if keeps_order else None)
    copies, offset = [], 0
    for number, each in enumerate(layouts):
        if each.shape != (0,):
            copies.append((number, copy_plan(layout_of(element, each.shape, result.strides), each), offset))
            offset += each.shape[dim] * result.byte_strides[dim]
    return result, copies


def cat(tensors: Sequence[Tensor], dim: int = 0, *, out: Tensor | None = None) -> Tensor:
    """Concatenate along an existing dimension."""
    if not isinstance(tensors, (tuple, list)):
        raise TypeError(f"cat: expected a list or tuple of Tensors, got {type(tensors).__name__}")
    tensors = tuple(tensors)
    layout, copies = _cat_plan(dim, *[layout_in("cat", each) for each in tensors])
    result = allocate(layout)
    for number, plan, offset in copies:
        if status := lib.tl_copy(plan[0], result._address + offset, tensors[number]._address):
            raise_status(status)
    return result if out is None else deliver("cat", result, out)
