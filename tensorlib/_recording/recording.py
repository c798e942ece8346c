"""A trace as a native list of commands, and the results that each repeat of it makes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensorlib._core.arrays import Array, numpy
from tensorlib._core.dtypes import bfloat16, to_numpy_dtype, uint8
from tensorlib._core.layout import Layout, dense_layout
from tensorlib._core.runtime import ffi, lib
from tensorlib._core.tensor import Tensor, allocate, view_of
from tensorlib._recording.arena import plan_arena
from tensorlib._recording.tracing import Origin, Place, Region, Trace

# A run that touches fewer bytes is over before anyone would press Ctrl-C.
_BRIEF_BYTES = 16 << 20
# NumPy allocates this much more quickly than the pool does, and without fresh pages.
_SMALL_ARRAY_BYTES = 64 << 10

_repeat, _repeat_on_pointers, _pointer_to, _empty = (
    lib.tl_repeat,
    lib.tl_repeat_on_pointers,
    ffi.from_buffer,
    np.empty,
)

# Makes a result from the tensors that a repeat was given, followed by those that it allocated.
_Maker = Callable[[list[Tensor]], Any]


class Recording:
    """Whoever makes one must check `trace.obstacles` afterwards, before using it."""

    def __init__(self, trace: Trace, arguments: Sequence[Tensor], result: Any) -> None:
        self._bases = {region: number for number, region in enumerate(trace.arguments)}
        self._layouts = [each._layout for each in arguments]  # of each base
        self._results: list[tuple[Place, Layout]] = []
        self._make_result = self._maker(trace, result)
        self._fresh = self._layouts[len(arguments) :]
        trace.finish([region for (region, _), _ in self._results])
        self.bytes_before_last_check = trace.bytes_before_last_check
        self._is_brief = trace.bytes_touched < _BRIEF_BYTES
        if not trace.obstacles:
            self._compile(trace)
            self._arrays = self._array_results(result, len(arguments))
        del self._bases, self._results

    def _maker(self, trace: Trace, item: Any) -> _Maker:
        if isinstance(item, Tensor):
            return self._tensor_maker(trace, item)
        if isinstance(item, (list, tuple, dict)) and (
            type(item) in (list, tuple, dict) or hasattr(item, "_make")
        ):
            parts = [self._maker(trace, each) for each in (item.values() if isinstance(item, dict) else item)]
            if isinstance(item, dict):
                keys = list(item)
                return lambda bases: {key: part(bases) for key, part in zip(keys, parts, strict=True)}
            gather = getattr(item, "_make", type(item))
            return lambda bases: gather([part(bases) for part in parts])
        if not (item is None or isinstance(item, (int, float, str))):
            trace.refuse(f"it returns a {type(item).__name__}")
        return lambda bases: item

    def _tensor_maker(self, trace: Trace, tensor: Tensor) -> _Maker:
        (region, offset), layout = trace.result_place(tensor), tensor._layout
        self._results.append(((region, offset), layout))
        if region.origin in (Origin.CONSTANT, Origin.OUTSIDE):
            kept = view_of(tensor, layout)
            return lambda bases: view_of(kept, layout)
        if region not in self._bases:
            self._bases[region] = len(self._layouts)
            is_whole = not offset and layout.nbytes == layout.extent == region.nbytes
            self._layouts.append(layout if is_whole else dense_layout(uint8, (region.nbytes,)))
        base = self._bases[region]
        if self._layouts[base] is layout and not offset:
            return lambda bases: bases[base]
        return lambda bases: view_of(bases[base], layout, offset)

    def _compile(self, trace: Trace) -> None:
        used = dict.fromkeys(place[0] for _, places in trace.launches for place in places if place)
        inner = [each for each in used if each.origin is Origin.LAUNCHES and each not in self._bases]
        offsets, self.arena_bytes = plan_arena([(each.nbytes, each.first, each.last) for each in inner])
        starts: dict[Region, tuple[int, int]] = {each: (lib.TL_ABSOLUTE, each.start) for each in used}
        starts |= {each: (lib.TL_ARENA, offset) for each, offset in zip(inner, offsets, strict=True)}
        starts |= {each: (base, 0) for each, base in self._bases.items()}
        commands, flat = [], list[tuple[int, int]]()
        for plan, places in trace.launches:
            commands.append((plan.call, len(flat), len(places)))
            for place in places:
                base, start = starts[place[0]] if place else (lib.TL_ABSOLUTE, 0)
                flat.append((base, start + place[1] if place else 0))
        arrays = ffi.new("tl_command[]", commands), ffi.new("tl_place[]", flat)
        self._native = ffi.new("tl_recording *", (len(commands), self.arena_bytes, *arrays))
        self._kept = arrays, {plan for plan, _ in trace.launches}, list(trace.kept.values())

    def _array_results(self, result: Any, first: int) -> list[tuple[Any, ...]] | None:
        """The shapes and dtypes of the results, if each can be a small NumPy array of its own."""
        layouts = [layout for _, layout in self._results]
        is_flat = type(result) is list and all(isinstance(each, Tensor) for each in result)
        are_own = [self._bases.get(region) for (region, _), _ in self._results] == list(
            range(first, first + len(layouts))
        )
        self.gives_arrays = (
            is_flat and are_own and layouts == self._fresh and all(each.is_contiguous for each in layouts)
        )
        is_small = all(each.nbytes <= _SMALL_ARRAY_BYTES and each.dtype is not bfloat16 for each in layouts)
        if not (self.gives_arrays and self._is_brief and is_small):
            return None
        return [(tuple(each.shape), to_numpy_dtype(each.dtype)) for each in layouts]

    def _run(self, addresses: list[int]) -> list[Tensor] | None:
        try:
            fresh = [allocate(layout) for layout in self._fresh]
            arena = None if self._is_brief else allocate(dense_layout(uint8, (self.arena_bytes,)))
        except MemoryError:
            return None
        addresses += [each._address for each in fresh]
        if arena is None:
            return None if _repeat(self._native, addresses) else fresh
        position = lib.tl_repeat_some(self._native, addresses, arena._address, 0)
        while position > 0:
            position = lib.tl_repeat_some(self._native, addresses, arena._address, position)
        return None if position else fresh

    def repeat(self, arguments: list[Tensor]) -> tuple[Any] | None:
        """None if a kernel fails or a number is not as expected. Nothing has changed then."""
        fresh = self._run([each._address for each in arguments])
        return None if fresh is None else (self._make_result(arguments + fresh),)

    def repeat_on_arrays(self, arrays: Sequence[Array]) -> list[Array] | None:
        """The arrays must be contiguous, and `gives_arrays` true."""
        if self._arrays is None:
            fresh = self._run([int(ffi.cast("uintptr_t", _pointer_to(each))) for each in arrays])
            return None if fresh is None else list(map(numpy, fresh))
        results = [_empty(shape, dtype) for shape, dtype in self._arrays]
        return (
            None
            if _repeat_on_pointers(self._native, list(map(_pointer_to, (*arrays, *results))))
            else results
        )
