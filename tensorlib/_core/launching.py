"""The one point at which operations reach their kernels."""

from __future__ import annotations

import functools
from typing import Any

from tensorlib._core.layout import Layout, memory_error
from tensorlib._core.runtime import ffi, lib, raise_status
from tensorlib._core.tensor import NOWHERE, Buffer, NoDataError, Tensor, meta_tensor, new_object
from tensorlib._core.watching import tell, unwatched, watchers

_allocate, _release, _launch, _launch3 = lib.tl_allocate, lib.tl_release, lib.tl_launch, lib.tl_launch3
_find_kernel, _CALL = functools.cache(lib.tl_find_kernel), ffi.typeof("tl_call *")


class Plan:
    """A kernel, with all that it needs but its operands' addresses.

    `native` is its structure, or its numbers. `source` keeps alive what that points to. A kernel with more
    than one result takes the others as its first operands.
    """

    __slots__ = ("call", "kernel", "layout", "native", "results", "source")

    def __init__(
        self, kernel: str, native: Any, layout: Layout, source: Any = None, results: int = 1
    ) -> None:
        self.native = ffi.new("int64_t[]", native) if isinstance(native, tuple) else native
        function = _find_kernel(kernel.encode())
        assert function, kernel
        self.kernel, self.call = kernel, ffi.new(_CALL, (function, self.native))
        self.layout, self.source, self.results = layout, source, results


def launch(plan: Plan, a: Any, b: Any = None, *more: Any, out: Tensor | None = None) -> Tensor:
    """Run the plan on tensors, packed weights or None, into `out` or else a new tensor of its layout."""
    layout: Layout | None
    if out is None:  # as `allocate` does: between small tensors, each Python frame counts
        out = new_object(Tensor)
        out._layout = layout = plan.layout
        out._address = address = _allocate(layout.request)
        out._owner = Buffer(_release, address)
        if not address:
            raise memory_error(layout)
        if watchers:
            tell("allocated", out)
    else:
        layout = None
    afterwards = tell("launching", plan, (out, a, b, *more)) if watchers else ()
    try:
        if more:
            addresses = [out._address]
            for each in (a, b, *more):
                addresses.append(0 if each is None else each._address)
            status = _launch(plan.call, addresses)
        else:
            status = _launch3(
                plan.call, out._address, 0 if a is None else a._address, 0 if b is None else b._address
            )
    except NoDataError:  # an operand is on the meta device, and so is the result
        if plan.results != 1 or not (layout or out._address is NOWHERE):
            raise
        return meta_tensor(layout) if layout else out
    if status:
        raise_status(status)
    for action in afterwards:
        if action:
            unwatched(action)
    return out
