"""How a run learns that another thread has asked it to stop."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Protocol

from onnx_frontend._graph.runtime_errors import Fail


class Switch(Protocol):
    terminate: bool


_switch: ContextVar[Switch | None] = ContextVar("run options", default=None)


def stop_if_asked() -> None:
    if (switch := _switch.get()) is not None and switch.terminate:
        raise Fail("the run was stopped, because its RunOptions have terminate set")


@contextlib.contextmanager
def stopping_on(switch: Switch | None) -> Iterator[None]:
    token = _switch.set(switch)
    try:
        stop_if_asked()
        yield
    finally:
        _switch.reset(token)
