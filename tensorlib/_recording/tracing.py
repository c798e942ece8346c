"""Watches one run of a function, and notes its launches and whatever keeps them from being repeated."""

from __future__ import annotations

import enum
import sys
import traceback
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from tensorlib._core.copying import copy_of, copy_unchecked
from tensorlib._core.dtypes import uint8
from tensorlib._core.launching import Plan
from tensorlib._core.layout import dense_layout
from tensorlib._core.tensor import Borrowed, Tensor, allocate, view_of
from tensorlib._core.watching import Watcher, unwatched

_MAX_LAUNCHES = 1 << 15
_MAX_CONSTANT_BYTES = 16 << 20
_MAX_EXPECTED_BYTES = 1024


class Obstacle(NamedTuple):
    """Why a run could not be recorded, and where: (file, line) for each frame from the function's inwards."""

    reason: str
    stack: tuple[tuple[str, int], ...]


class Origin(enum.Enum):
    ARGUMENT = enum.auto()
    LAUNCHES = enum.auto()  # allocated in the run, and filled by its launches
    CONSTANT = enum.auto()  # filled in the run by other code, from nothing that varies
    OUTSIDE = enum.auto()  # there before the run, as weights are


@dataclass(eq=False, slots=True)
class Region:
    """The memory of one owner."""

    origin: Origin
    owner: weakref.ref[Any]
    start: int
    nbytes: int
    varies: bool = False  # from run to run
    first: int = -1  # the launches between which it is in use
    last: int = -1


Place = tuple[Region, int]  # and an offset


class Trace(Watcher):
    """With `expects`, a few numbers may be read: a repeat then checks that they are the same again."""

    def __init__(self, expects: bool) -> None:
        self.launches: list[tuple[Plan, list[Place | None]]] = []
        self.obstacles: dict[Obstacle, None] = {}
        self.arguments: list[Region] = []
        self.kept: dict[Region, object] = {}
        self.bytes_touched = self.bytes_before_last_check = 0
        self._expects = expects
        self._regions: dict[int, Region] = {}
        self._constant_bytes = 0

    def run(self, function: Callable[..., Any], arguments: Sequence[Any]) -> Any:
        """Tensor arguments get owners of their own, which tell them apart even if they share memory."""
        given = [self._stand_in(each) if isinstance(each, Tensor) else each for each in arguments]
        self.start()
        try:
            return function(*given)
        finally:
            self.stop()

    def _stand_in(self, argument: Tensor) -> Tensor:
        tensor = view_of(argument, argument._layout)
        tensor._owner = Borrowed(argument._owner, argument._owner.writable)
        self.arguments.append(self._add(tensor, Origin.ARGUMENT))
        self.arguments[-1].varies = True
        return tensor

    def refuse(self, reason: str) -> None:
        stack = []
        for frame, line in traceback.walk_stack(sys._getframe()):
            if frame.f_code is Trace.run.__code__:
                break
            stack.append((frame.f_code.co_filename, line))
        else:
            stack = []  # the function has returned
        self.obstacles[Obstacle(reason, tuple(reversed(stack)))] = None

    def _add(self, tensor: Any, origin: Origin) -> Region:
        start, nbytes = (0, 0) if origin is Origin.OUTSIDE else (tensor._address, tensor._layout.extent)
        region = self._regions[id(tensor._owner)] = Region(origin, weakref.ref(tensor._owner), start, nbytes)
        return region

    def region_of(self, tensor: Any) -> Region:
        region = self._regions.get(id(tensor._owner))
        if region is None or region.owner() is not tensor._owner:
            region = self._add(tensor, Origin.OUTSIDE)
            region.varies = tensor._owner.writable
        return region

    def _freeze(self, tensor: Tensor, region: Region) -> Region:
        """No launch can make it again, so from here on the recording keeps it."""
        frozen = self._regions[id(tensor._owner)] = Region(
            Origin.CONSTANT, region.owner, region.start, region.nbytes
        )
        return frozen

    def _place(self, tensor: Any, is_read: bool) -> Place:
        region = self.region_of(tensor)
        if is_read and region.origin is Origin.LAUNCHES and region.first < 0:
            region = self._freeze(tensor, region)
        if region.first < 0:
            region.first = len(self.launches)
            if region.origin is Origin.CONSTANT or not region.varies and region.origin is Origin.OUTSIDE:
                self._keep(region, tensor._owner)
        region.last = len(self.launches)
        self.bytes_touched += tensor.nbytes
        return region, tensor._address - region.start

    def _keep(self, region: Region, owner: object) -> None:
        if not self.obstacles:
            self.kept[region] = owner
        self._constant_bytes += region.nbytes
        if self._constant_bytes > _MAX_CONSTANT_BYTES:
            self._constant_bytes = 0
            self.refuse("it makes large constants")

    def allocated(self, tensor: Tensor) -> None:
        self._add(tensor, Origin.LAUNCHES)

    def borrowed(self, tensor: Tensor) -> None:
        self._add(tensor, Origin.CONSTANT)

    def drew(self) -> None:
        self.refuse("it draws random numbers")

    def exposed(self, tensor: Tensor) -> None:
        region = self.region_of(tensor)
        if region.varies:
            self.refuse("it computes outside the native kernels")
        elif region.origin is Origin.LAUNCHES:
            self._freeze(tensor, region)

    def read(self, tensor: Tensor) -> None:
        if not self.region_of(tensor).varies:
            return
        if not self._expects or tensor.nbytes > _MAX_EXPECTED_BYTES:
            return self.refuse("its path depends on data")
        expected = copy_of(tensor)
        self.borrowed(expected)
        self.bytes_before_last_check = self.bytes_touched
        self.launching(Plan("expect", (tensor.nbytes,), tensor._layout, results=0), (tensor, expected))

    def launching(self, plan: Plan, operands: Sequence[Any]) -> None:
        places = [None if x is None else self._place(x, i >= plan.results) for i, x in enumerate(operands)]
        varies = any(place[0].varies for place in places[plan.results :] if place)
        for region, _ in filter(None, places[: plan.results]):
            region.varies |= varies
            if region.origin is not Origin.LAUNCHES:
                self.refuse("it writes to a tensor that it did not compute")
        if len(self.launches) == _MAX_LAUNCHES:
            self.refuse("it is too long")
        self.launches.append((plan, [] if self.obstacles else places))

    def result_place(self, tensor: Tensor) -> Place:
        """Each repeat gives its caller a fresh copy of a constant that the run made."""
        region = self.region_of(tensor)
        is_constant = region.origin is Origin.CONSTANT or (
            region.origin is Origin.LAUNCHES and region.first < 0
        )
        if is_constant and tensor._owner.writable:
            span = dense_layout(uint8, (tensor._layout.extent,))
            kept = unwatched(copy_of, view_of(tensor, span))  # the caller may change the one that it gets
            self.borrowed(kept)
            self.start()
            try:
                tensor = copy_unchecked(allocate(span), kept)
            finally:
                self.stop()
            return self.region_of(tensor), 0
        if region.origin in (Origin.CONSTANT, Origin.OUTSIDE):
            self.kept[region] = tensor._owner
        return region, tensor._address - region.start

    def finish(self, results: Sequence[Region]) -> None:
        """What the function stored or dropped is state, which a repeat would leave as it is."""
        returned = set(results)
        for region in self._regions.values():
            owner = region.owner()
            if region.origin is Origin.LAUNCHES and region.varies and owner and region not in returned:
                self.refuse("it stores a tensor that it computed")
            elif region.origin is Origin.OUTSIDE and region.first >= 0 and region not in self.kept:
                self.kept[region] = owner
                if owner is None:
                    self.refuse("it replaces a tensor that it reads")
