"""A module's tables of parameters, buffers and children."""

from __future__ import annotations

import weakref
from typing import Any

REGISTRIES = ("_parameters", "_buffers", "_modules")


class Members(dict[str, Any]):
    """Keeps each member as an ordinary attribute too, so that reading one costs nothing extra.

    Model code also writes here directly, as in `model._modules["head"] = layer`.
    """

    __slots__ = ("_module",)

    def __init__(self, module: object, members: Any = ()) -> None:
        super().__init__(members)
        self._module = weakref.ref(module)  # a cycle would keep the weights until the next collection

    def _attributes(self) -> dict[str, Any]:
        return getattr(self._module(), "__dict__", {})

    def __setitem__(self, name: str, member: Any) -> None:
        super().__setitem__(name, member)
        self._attributes()[name] = member

    def __delitem__(self, name: str) -> None:
        super().__delitem__(name)
        self._attributes().pop(name, None)

    def pop(self, name: str, *default: Any) -> Any:
        if name in self:
            self._attributes().pop(name, None)
        return super().pop(name, *default)

    def update(self, *others: Any, **named: Any) -> None:
        for name, member in dict(*others, **named).items():
            self[name] = member

    def clear(self) -> None:
        for name in list(self):
            del self[name]

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (), None, None, iter(self.items())  # the module makes it its own again
