"""Lets one thread see its launches, and each way in which data enters or leaves tensors beside them."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tensorlib._core.launching import Plan
    from tensorlib._core.tensor import Tensor

# Those of all threads. While it is empty, operations test nothing else.
watchers: list[Watcher] = []


class _Own(threading.local):
    def __init__(self) -> None:
        self.watchers: list[Watcher] = []


own = _Own()


class Watcher:
    """Watches the thread that calls `start`. Its own operations are not watched."""

    def start(self) -> None:
        watchers.append(self)
        own.watchers.append(self)

    def stop(self) -> None:
        own.watchers.remove(self)
        watchers.remove(self)

    def allocated(self, tensor: Tensor) -> None:
        """The tensor has fresh memory."""

    def borrowed(self, tensor: Tensor) -> None:
        """The tensor was made over another object's memory."""

    def read(self, tensor: Tensor) -> None:
        """Its elements are about to become Python numbers."""

    def exposed(self, tensor: Tensor) -> None:
        """Its memory is handed to other code, which may read or write it."""

    def drew(self) -> None:
        """Random numbers are about to be drawn."""

    def launching(self, plan: Plan, operands: Sequence[Any]) -> Callable[[], None] | None:
        """The operands begin with the results. What it returns is called once they are written."""
        return None


def unwatched(function: Callable[..., Any], *arguments: Any) -> Any:
    paused, own.watchers = own.watchers, []
    try:
        return function(*arguments)
    finally:
        own.watchers = paused


def tell(event: str, *arguments: Any) -> list[Any]:
    """Call this method of each of this thread's watchers."""
    return [unwatched(getattr(each, event), *arguments) for each in own.watchers]
