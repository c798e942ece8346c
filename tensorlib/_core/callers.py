"""Finds, on the stack, the operation that the user called, and the user's line."""

from __future__ import annotations

import inspect
import sys
import traceback
from types import FrameType
from typing import Any

from tensorlib._core.dtypes import dtype
from tensorlib._core.elementwise import Elementwise

# These only pass calls on, so the calls that they make are the operations.
_TRANSPARENT = (
    "tensorlib.nn._modules", "tensorlib.nn.init", "tensorlib.ops.operators", "tensorlib._core.methods",
    "tensorlib._core.spelling", "tensorlib._recording",
)  # fmt: skip
_NOT_THE_USERS = ("tensorlib", "onnx_frontend")
_OVERWRITES = ("copy_", "fill_", "zero_", "__setitem__", "normal_", "uniform_")


def _module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__", "onnx_frontend"))  # a replay has no name


class Call:
    """An operation in progress."""

    def __init__(self, frame: FrameType) -> None:
        self.frame, self._variables = frame, dict(frame.f_locals)
        self.name = self._name()
        while frame.f_back and _module_of(frame).split(".")[0] in _NOT_THE_USERS:
            frame = frame.f_back
        self.users_line = frame.f_code.co_filename, frame.f_lineno

    def _name(self) -> str:
        """Functions that are made by a factory, and callable objects, are named by what they hold."""
        code = self.frame.f_code
        if type(self._variables.get("self")).__name__ == "Formula":
            return repr(self._variables["self"])
        for name in ("self", *code.co_freevars):
            held: Any = self._variables.get(name)
            if isinstance(held, Elementwise):
                return held.name
            if isinstance(held, dtype):  # half(), float() and so on
                return "to"
            if name == "name":
                return str(held)
        return code.co_name

    def arguments(self) -> list[Any]:
        """Those that it reads."""
        found = inspect.getargs(self.frame.f_code)
        names = [name for name in (*found.args, found.varargs) if name and name != "out"]
        options = self._variables.get(found.varkw or "", {})
        return [*map(self._variables.get, names[self.name in _OVERWRITES :]), *options.values()]


def current_call(last: Call | None) -> Call | None:
    """The outermost operation on this thread's stack: `last` itself, if that is still running."""
    found = None
    for frame, _ in traceback.walk_stack(sys._getframe(1)):
        module = _module_of(frame)
        is_operation = module.startswith("tensorlib.") and not module.startswith(_TRANSPARENT)
        if is_operation and not frame.f_code.co_name.startswith("<"):
            found = frame
    return last if last and last.frame is found else found and Call(found)
