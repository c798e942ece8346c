"""Makes a module's tensor the result of other modules, computed whenever it is read."""

from __future__ import annotations

import functools
from typing import Any, TypeVar

from tensorlib._core.tensor import Tensor
from tensorlib.nn._modules.containers import ModuleDict, ModuleList
from tensorlib.nn._modules.module import Module
from tensorlib.nn._modules.parameter import Buffer, Parameter

__all__ = ["ParametrizationList", "is_parametrized", "register_parametrization", "remove_parametrizations"]

_Layer = TypeVar("_Layer", bound=Module)


class ParametrizationList(ModuleList):
    """The modules that compute one tensor, and their input: `original`, or `original0` and so on."""

    def __init__(self, first: Module, original: Tensor) -> None:
        super().__init__([first])
        self._kind = Parameter if isinstance(original, Parameter) else Buffer
        sources = first.right_inverse(original) if hasattr(first, "right_inverse") else original
        if isinstance(sources, Tensor):
            original.data = sources  # so that it stays tied to its other uses
            self._sources, sources = ["original"], [original if self._kind is Parameter else Buffer(original)]
        else:
            self._sources, sources = [f"original{i}" for i in range(len(sources))], map(self._kind, sources)
        for name, source in zip(self._sources, sources, strict=True):
            setattr(self, name, source)

    def forward(self) -> Tensor:
        first, *others = self
        start = first(*(getattr(self, name) for name in self._sources))
        return functools.reduce(lambda x, module: module(x), others, start)


def is_parametrized(module: Module, tensor_name: str | None = None) -> bool:
    """Whether the module has a parametrization: any, or of this tensor."""
    known = module._modules.get("parametrizations")
    return isinstance(known, ModuleDict) and (tensor_name is None or tensor_name in known)


@functools.cache
def _class_with(plain: type[Module], names: tuple[str, ...]) -> type[Module]:
    """Only a class can have properties, so the module gets another one."""

    def assign(self: Module, name: str, value: Any) -> None:
        if name in names:
            raise AttributeError(f"{name!r} is computed: remove its parametrization first")
        plain.__setattr__(self, name, value)

    members: dict[str, Any] = {name: property(functools.partial(_computed, name)) for name in names}
    members["__reduce_ex__"] = lambda self, protocol: (_blank, (plain, names), vars(self))
    members.update(_plain_class=plain, __setattr__=assign, __module__=plain.__module__)
    return type(f"Parametrized{plain.__name__}", (plain,), members) if names else plain


def _computed(name: str, module: Module) -> Tensor:
    return module.parametrizations[name]()


def _blank(plain: Any, names: tuple[str, ...]) -> Module:
    return object.__new__(_class_with(plain, names))


def _retype(module: Module) -> None:
    names = tuple(module.parametrizations) if is_parametrized(module) else ()
    module.__class__ = _class_with(vars(type(module)).get("_plain_class", type(module)), names)


def register_parametrization(
    module: _Layer, tensor_name: str, parametrization: Module, *, unsafe: bool = False
) -> _Layer:
    """Make `module.<tensor_name>` the result of `parametrization` on what it was."""
    parametrization.train(module.training)
    if is_parametrized(module, tensor_name):
        module.parametrizations[tensor_name].append(parametrization)
        return module
    if (original := {**module._parameters, **module._buffers}.get(tensor_name)) is None:
        raise ValueError(f"{type(module).__name__} has no parameter or buffer {tensor_name!r}")
    steps = ParametrizationList(parametrization, original)
    delattr(module, tensor_name)
    if not is_parametrized(module):
        module.add_module("parametrizations", ModuleDict())
    module.parametrizations[tensor_name] = steps
    _retype(module)
    return module


def remove_parametrizations(module: _Layer, tensor_name: str, leave_parametrized: bool = True) -> _Layer:
    """Make the tensor a plain one again: with its computed value, or else with the original."""
    if not is_parametrized(module, tensor_name):
        raise ValueError(f"{tensor_name!r} of {type(module).__name__} has no parametrization")
    steps = module.parametrizations[tensor_name]
    if not leave_parametrized and steps._sources != ["original"]:
        raise ValueError(f"{tensor_name!r} is made of several tensors, so it has no original to go back to")
    value = steps() if leave_parametrized else steps.original
    del module.parametrizations[tensor_name]
    if not module.parametrizations:
        del module.parametrizations
    _retype(module)
    setattr(module, tensor_name, steps._kind(value))
    return module


def __dir__() -> list[str]:
    return __all__
