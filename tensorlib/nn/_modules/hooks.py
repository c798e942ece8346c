"""Functions that a module calls around its work."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

Hook = Callable[..., Any]
Hooks = dict[object, Hook]  # as in PyTorch, for model code reads and writes these tables

global_pre_hooks: Hooks = {}
global_hooks: Hooks = {}


@dataclass(eq=False)
class _Key:
    """It says how its hook is called. Unlike a count, it stays unique after pickling."""

    with_kwargs: bool = False
    always_call: bool = False
    with_module: bool = False


def asks(key: object, option: str) -> bool:
    return bool(getattr(key, option, False))


class RemovableHandle:
    """Takes a hook off its module again: through `remove`, or at the end of `with`."""

    def __init__(self, hooks: Hooks, hook: Hook, prepend: bool = False, **options: bool) -> None:
        if not callable(hook):
            raise TypeError(f"a hook must be callable, not {type(hook).__name__}")
        self._hooks, self.id = hooks, _Key(**options)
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


def register_module_forward_pre_hook(hook: Hook) -> RemovableHandle:
    """As `Module.register_forward_pre_hook`, for every module. It runs before their own."""
    return RemovableHandle(global_pre_hooks, hook)


def register_module_forward_hook(
    hook: Hook, *, with_kwargs: bool = False, always_call: bool = False
) -> RemovableHandle:
    """As `Module.register_forward_hook`, for every module. It runs before their own."""
    return RemovableHandle(global_hooks, hook, with_kwargs=with_kwargs, always_call=always_call)


def call_with_hooks(module: Any, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
    output, pending = None, None

    def call(key: object, hook: Hook, *last: Any) -> Any:
        return hook(module, arguments, *[options] * asks(key, "with_kwargs"), *last)

    try:
        for key, hook in (global_pre_hooks | module._forward_pre_hooks).items():
            if (changed := call(key, hook)) is None:
                continue
            if not asks(key, "with_kwargs"):
                arguments = changed if isinstance(changed, tuple) else (changed,)
            elif isinstance(changed, tuple) and len(changed) == 2:
                arguments, options = changed
            else:
                raise RuntimeError("a forward pre-hook with kwargs must return None or (args, kwargs)")
        output = module.forward(*arguments, **options)
        pending = iter((global_hooks | module._forward_hooks).items())
        for key, hook in pending:
            changed = call(key, hook, output)
            output = output if changed is None else changed
        return output
    except Exception:
        for key, hook in pending or (global_hooks | module._forward_hooks).items():
            if asks(key, "always_call"):
                with contextlib.suppress(Exception):  # the first error is the one to report
                    call(key, hook, output)
        raise
