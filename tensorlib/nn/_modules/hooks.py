"""Functions that a module calls around its work."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any, NamedTuple, Self


class Hook(NamedTuple):
    function: Callable[..., Any]
    with_kwargs: bool = False
    always_call: bool = False
    with_module: bool = False

    def __call__(self, *arguments: Any) -> Any:
        return self.function(*arguments)


Hooks = dict[object, Hook]


class RemovableHandle:
    """Takes a hook off its module again: through `remove`, or at the end of `with`."""

    def __init__(self, hooks: Hooks, hook: Hook, prepend: bool = False) -> None:
        if not callable(hook.function):
            raise TypeError(f"a hook must be callable, not {type(hook.function).__name__}")
        self._hooks, self.id = hooks, object()  # unlike a count, it stays unique after pickling
        earlier = list(hooks) if prepend else []
        hooks[self.id] = hook
        for key in earlier:
            hooks[key] = hooks.pop(key)

    def remove(self) -> None:
        """Take the hook off, if it is still on."""
        self._hooks.pop(self.id, None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()


def call_with_hooks(module: Any, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
    output, pending = None, None

    def after(hook: Hook) -> Any:
        return hook(module, arguments, *[options] * hook.with_kwargs, output)

    try:
        for hook in list(module._forward_pre_hooks.values()):
            changed = hook(module, arguments, *[options] * hook.with_kwargs)
            if changed is None:
                continue
            if not hook.with_kwargs:
                arguments = changed if isinstance(changed, tuple) else (changed,)
            elif isinstance(changed, tuple) and len(changed) == 2:
                arguments, options = changed
            else:
                raise RuntimeError("a forward pre-hook with kwargs must return None or (args, kwargs)")
        output = module.forward(*arguments, **options)
        pending = list(module._forward_hooks.values())
        while pending:
            changed = after(pending.pop(0))
            output = output if changed is None else changed
        return output
    except Exception:
        for hook in list(module._forward_hooks.values()) if pending is None else pending:
            if hook.always_call:
                with contextlib.suppress(Exception):  # the first error is the one to report
                    after(hook)
        raise
