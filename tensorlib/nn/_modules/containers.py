"""Modules that hold other modules or parameters."""

from __future__ import annotations

import operator
from collections.abc import ItemsView, Iterable, Iterator, KeysView, Mapping, ValuesView
from typing import Any, Self

from tensorlib._core.tensor import Tensor
from tensorlib.nn._modules.module import Module
from tensorlib.nn._modules.parameter import Parameter

__all__ = ["DataParallel", "ModuleDict", "ModuleList", "ParameterDict", "ParameterList", "Sequential"]


class _OfModules(Module):
    def _members(self) -> dict[str, Any]:
        return self._modules

    def _store(self, name: str, item: Any) -> None:
        self.add_module(name, item)

    def __len__(self) -> int:
        return len(self._members())


class _OfParameters(_OfModules):
    def _members(self) -> dict[str, Any]:
        return self._parameters

    def _store(self, name: str, item: Any) -> None:
        self.register_parameter(
            name, item if item is None or isinstance(item, Parameter) else Parameter(item)
        )


class _Listed(_OfModules):
    """A list whose items are members, named by their positions unless they came with names."""

    def _key(self, index: int) -> str:
        if not -len(self) <= operator.index(index) < len(self):
            raise IndexError(f"index {index} is out of range for a {type(self).__name__} of {len(self)}")
        return list(self._members())[index]

    def _renumber(self, keys: list[str]) -> None:
        items = [self._members()[key] for key in keys]
        for name in list(self._members()):
            delattr(self, name)
        self.extend(items)

    def _slice(self, members: list[tuple[str, Any]]) -> Any:
        raise NotImplementedError

    def __iter__(self) -> Iterator[Any]:
        return iter(self._members().values())

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return self._slice(list(self._members().items())[index])
        return self._members()[self._key(index)]

    def __setitem__(self, index: int, item: Any) -> None:
        self._store(self._key(index), item)

    def __delitem__(self, index: int | slice) -> None:
        keys = list(self._members())
        del keys[index]
        self._renumber(keys)

    def append(self, item: Any) -> Self:
        """Add an item at the end."""
        number = len(self)
        while str(number) in self._members():
            number += 1
        self._store(str(number), item)
        return self

    def extend(self, items: Iterable[Any]) -> Self:
        """Add items at the end."""
        for item in list(items):
            self.append(item)
        return self

    __iadd__ = extend

    def pop(self, key: int | slice) -> Any:
        """Remove and return what is at this position."""
        item = self[key]
        del self[key]
        return item

    def insert(self, index: int, item: Any) -> Self:
        """Add an item before this position."""
        keys = list(self.append(item)._members())
        keys.insert(index, keys.pop())
        self._renumber(keys)
        return self


class Sequential(_Listed):
    """Modules that run one after another. A single dict gives them names."""

    def __init__(self, *modules: Module | Mapping[str, Module]) -> None:
        super().__init__()
        if len(modules) == 1 and isinstance(modules[0], Mapping):
            for name, module in modules[0].items():
                self.add_module(name, module)
        else:
            for number, item in enumerate(modules):
                self._store(str(number), item)

    def _slice(self, members: list[tuple[str, Any]]) -> Sequential:
        """A subclass keeps its `forward`, if its constructor is this one."""
        return (type(self) if type(self).__init__ is Sequential.__init__ else Sequential)(dict(members))

    def __add__(self, other: Sequential) -> Sequential:
        return Sequential(*self, *other)

    def forward(self, input: Any) -> Any:
        for module in self:
            input = module(input)
        return input


class ModuleList(_Listed):
    """A list of modules."""

    def __init__(self, modules: Iterable[Module] | None = None) -> None:
        super().__init__()
        self.extend(modules or ())

    def __add__(self, other: Iterable[Module]) -> ModuleList:
        return ModuleList([*self, *other])

    def _slice(self, members: list[tuple[str, Any]]) -> ModuleList:
        return ModuleList(module for _, module in members)


class ParameterList(_OfParameters, _Listed):
    """A list of parameters."""

    def __init__(self, values: Iterable[Tensor] | None = None) -> None:
        super().__init__()
        self.extend(values or ())

    def _slice(self, members: list[tuple[str, Any]]) -> ParameterList:
        return ParameterList(parameter for _, parameter in members)


_Named = Mapping[str, Any] | Iterable[tuple[str, Any]]


class _Keyed(_OfModules):
    def __getitem__(self, key: str) -> Any:
        return self._members()[key]

    def __setitem__(self, key: str, item: Any) -> None:
        if key not in self._members() and hasattr(self, key):
            raise KeyError(f"{key!r} is already an attribute of {type(self).__name__}")
        self._store(key, item)

    def __delitem__(self, key: str) -> None:
        del self._members()[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._members())

    def keys(self) -> KeysView[str]:
        """The names."""
        return self._members().keys()

    def values(self) -> ValuesView[Any]:
        """The items."""
        return self._members().values()

    def items(self) -> ItemsView[str, Any]:
        """The names with their items."""
        return self._members().items()

    def pop(self, key: str) -> Any:
        """Remove and return the item of this name."""
        return self._members().pop(key)

    def clear(self) -> None:
        """Remove all items."""
        self._members().clear()

    def update(self, modules: _Named) -> None:
        """Add or replace items."""
        for key, item in dict(modules).items():
            self[key] = item


class ModuleDict(_Keyed):
    """Modules by name."""

    def __init__(self, modules: _Named | None = None) -> None:
        super().__init__()
        self.update(modules or {})


class ParameterDict(_OfParameters, _Keyed):
    """Parameters by name."""

    def __init__(self, parameters: _Named | None = None) -> None:
        super().__init__()
        self.update(parameters or {})

    def get(self, key: str, default: Any = None) -> Any:
        """The parameter of this name, or else `default`."""
        return self._parameters.get(key, default)


class DataParallel(Module):
    """Calls `module`, as PyTorch's does with no GPU. The keys of its state begin with "module."."""

    def __init__(
        self, module: Module, device_ids: Any = None, output_device: Any = None, dim: int = 0
    ) -> None:
        super().__init__()
        self.module = module

    def forward(self, *arguments: Any, **options: Any) -> Any:
        return self.module(*arguments, **options)
