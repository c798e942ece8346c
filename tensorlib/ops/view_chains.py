"""Several view operations at the cost of one."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from tensorlib._core.layout import Layout, plan_cache
from tensorlib._core.tensor import Tensor, layout_in, view_of

__all__ = ["remember_views"]


def remember_views(function: Callable[..., Sequence[Tensor]]) -> Callable[..., list[Tensor]]:
    """Decorate a function of a tensor and some ints that only splits, reshapes and transposes it.

    What it did is remembered for each layout and each set of ints, so it must depend on nothing else.
    Where it has to copy, it simply runs each time.
    """

    @plan_cache
    def remembered(layout: Layout, *sizes: int) -> list[tuple[Layout, int]]:
        return []

    @functools.wraps(function)
    def views(tensor: Tensor, *sizes: int) -> list[Tensor]:
        if pieces := remembered(layout_in("remember_views", tensor), *sizes):
            return [view_of(tensor, layout, offset) for layout, offset in pieces]
        results, layout = list(function(tensor, *sizes)), tensor._layout
        found = [
            (each._layout, each._address - tensor._address)
            for each in results
            if each._owner is tensor._owner
        ]
        is_inside = all(
            each.dtype is layout.dtype and 0 <= offset <= layout.extent - each.extent
            for each, offset in found
        )
        if is_inside and len(found) == len(results):
            pieces[:] = found
        return results

    return views
