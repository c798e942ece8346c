"""Sees each outermost call into tensorlib on one thread, through Python's profiling hook.

No operation has to test a flag, so this costs nothing while nobody watches.
"""

from __future__ import annotations

import inspect
import sys
import threading
from collections.abc import Callable
from types import CellType, FrameType, FunctionType
from typing import Any

from tensorlib._core.dtypes import dtype
from tensorlib._core.elementwise import Elementwise
from tensorlib._core.tensor import Tensor

# These only pass calls on, so the calls that they make are the operations.
_TRANSPARENT = (
    "tensorlib.nn._modules", "tensorlib.nn.init", "tensorlib.ops.operators", "tensorlib._core.methods",
    "tensorlib._core.spelling",
)  # fmt: skip
_NOT_THE_USERS = ("tensorlib", "onnx_frontend")


class Call:
    """A call that has begun, with copies of the operands that it may write over."""

    def __init__(self, frame: FrameType) -> None:
        self.frame, self.module = frame, frame.f_globals["__name__"]
        self._variables = variables = dict(frame.f_locals)
        found = inspect.getargs(frame.f_code)
        count = frame.f_code.co_argcount
        positional, keyword_only = found.args[:count], found.args[count:]
        self.arguments = [variables[name] for name in positional]
        self.arguments += variables[found.varargs] if found.varargs else ()
        self.options = {name: variables[name] for name in keyword_only}
        self.options |= variables[found.varkw] if found.varkw else {}
        if "out" in positional:
            self.arguments[found.args.index("out")] = None
        self.options.pop("out", None)
        self.name = self._name()
        self.target = self.arguments[0] if self.name == "__setitem__" else None
        is_in_place = (
            self.name.endswith("_") and not self.name.endswith("__") or variables.get("inplace") is True
        )
        if is_in_place or self.target is not None or variables.get("out") is not None:
            self.arguments = [each.clone() if isinstance(each, Tensor) else each for each in self.arguments]

    def _name(self) -> str:
        """Functions that are made by a factory, and callable objects, are named by what they hold."""
        code = self.frame.f_code
        if code.co_name == "__call__" and type(self.arguments[0]).__name__ == "Formula":
            return repr(self.arguments[0])
        for name in ("self", *code.co_freevars):
            held: Any = self._variables.get(name)
            if isinstance(held, Elementwise):
                return held.name
            if isinstance(held, dtype):  # half(), float() and so on
                return "to"
            if name == "name":
                return str(held)
        return code.co_name

    def function(self) -> Callable[..., Any]:
        code = self.frame.f_code
        cells = tuple(CellType(self._variables.get(name)) for name in code.co_freevars)
        function = FunctionType(code, self.frame.f_globals, closure=cells)
        function.__kwdefaults__ = {"out": None}
        return function

    def users_line(self) -> tuple[str, int]:
        frame = self.frame
        while frame.f_back and frame.f_globals.get("__name__", "tensorlib").split(".")[0] in _NOT_THE_USERS:
            frame = frame.f_back
        return frame.f_code.co_filename, frame.f_lineno


Listener = Callable[[Call, Any], None]


class _Watch(threading.local):
    def __init__(self) -> None:
        self.listeners: list[Listener] = []
        self.call: Call | None = None
        self.earlier_hook: Any = None


_watch = _Watch()


class _Rearm:
    """Python removes a hook that raises. Held by the error, this puts it back once that is handled."""

    def __del__(self) -> None:
        if _watch.listeners and sys.getprofile() is None:
            _watch.call = None
            sys.setprofile(_hook)


def _is_operation(frame: FrameType) -> bool:
    module, code = frame.f_globals.get("__name__"), frame.f_code
    return (
        isinstance(module, str)
        and module.startswith("tensorlib.")
        and not module.startswith((*_TRANSPARENT, __name__))
        and not code.co_flags & inspect.CO_GENERATOR
        and not code.co_name.startswith("<")
    )


def _hook(frame: FrameType, event: str, result: Any) -> None:
    if event == "call":
        if _watch.call is None and _is_operation(frame):
            _watch.call = Call(frame)
    elif event == "return" and (call := _watch.call) and call.frame is frame:
        _watch.call = None
        try:
            for listener in _watch.listeners:
                listener(call, result if call.target is None else call.target)
        except FloatingPointError as error:
            vars(error)["_rearm"] = _Rearm()
            raise


def start_watching(listener: Listener) -> None:
    """Call `listener` with each finished call of this thread and its result."""
    if not _watch.listeners:
        _watch.earlier_hook = sys.getprofile()
    _watch.listeners.append(listener)
    _watch.call = None
    sys.setprofile(_hook)


def stop_watching(listener: Listener) -> None:
    _watch.listeners.remove(listener)
    _watch.call, earlier = None, _watch.earlier_hook
    if _watch.listeners:
        sys.setprofile(_hook)
    elif earlier is None or callable(earlier):
        sys.setprofile(earlier)
    else:  # cProfile's hook is no function
        earlier.enable()
