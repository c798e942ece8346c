"""Module: a tree of layers with named weights."""

from __future__ import annotations

import builtins
import contextlib
import contextvars
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, Self

from tensorlib._core import dtypes
from tensorlib._core.multipliers import Products
from tensorlib._core.tensor import Tensor
from tensorlib.nn._modules.hooks import (
    Hook,
    Hooks,
    RemovableHandle,
    asks,
    call_with_hooks,
    global_hooks,
    global_pre_hooks,
)
from tensorlib.nn._modules.loading import EXTRA_STATE, IncompatibleKeys, load_own, load_state
from tensorlib.nn._modules.members import REGISTRIES, Members
from tensorlib.nn._modules.parameter import Buffer, Parameter
from tensorlib.ops.creation import empty, empty_like
from tensorlib.ops.memory_formats import CHANNELS_LAST_RANKS, memory_format, preserve_format
from tensorlib.ops.placement import Device

__all__ = ["Module"]


_above = contextvars.ContextVar("modules_above", default=frozenset[int]())


@contextlib.contextmanager
def _entered(module: Module) -> Iterator[frozenset[int]]:
    """The ids on the way down: a child may refer back to one, and overrides pass nothing on."""
    token = _above.set(_above.get() | {id(module)})
    try:
        yield _above.get()
    finally:
        _above.reset(token)


def _joined(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if prefix else name


class Module:
    """The base of all layers: assign parameters and modules to attributes, and define `forward`."""

    # Hidden, as `typing.get_type_hints` of a subclass would look for these types in `tensorlib.nn`.
    if TYPE_CHECKING:
        training: bool
        _parameters: dict[str, Parameter | None]
        _buffers: dict[str, Tensor | None]
        _modules: dict[str, Module | None]
        _non_persistent_buffers_set: set[str]
        _forward_pre_hooks: Hooks
        _forward_hooks: Hooks
        _state_dict_pre_hooks: Hooks
        _state_dict_hooks: Hooks
        _load_state_dict_pre_hooks: Hooks
        _load_state_dict_post_hooks: Hooks

    _shown: tuple[str, ...] = ()  # the settings that repr lists
    _has_packed_weights = False
    _version = 1  # state dicts carry it to `_load_from_state_dict`

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if cls._call_impl is not Module._call_impl and cls.__call__ is Module.__call__:
            cls.__call__ = lambda self, *given, **named: self._call_impl(*given, **named)  # type: ignore[method-assign]

    def __init__(self) -> None:
        vars(self).update(
            training=True,
            _parameters=Members(self),
            _buffers=Members(self),
            _modules=Members(self),
            _non_persistent_buffers_set=set(),
            _forward_pre_hooks={},
            _forward_hooks={},
            _state_dict_pre_hooks={},
            _state_dict_hooks={},
            _load_state_dict_pre_hooks={},
            _load_state_dict_post_hooks={},
        )

    def __setstate__(self, state: dict[str, Any]) -> None:
        Module.__init__(self)  # the pickles of version 0.1 lack the hooks, and have another name for one set
        attributes = vars(self)
        attributes.update(state, **{name: Members(self, state[name]) for name in REGISTRIES})
        attributes["_non_persistent_buffers_set"] |= attributes.pop("_transient_buffers", set())

    if TYPE_CHECKING:
        forward: Callable[..., Any]

        def __getattr__(self, name: str) -> Any: ...

    else:

        def forward(self, *arguments: Any, **options: Any) -> Any:
            """The computation. Subclasses define it."""
            raise NotImplementedError(f"{type(self).__name__} does not define forward")

    def __call__(self, /, *arguments: Any, **options: Any) -> Any:
        if self._forward_pre_hooks or self._forward_hooks or global_pre_hooks or global_hooks:
            return call_with_hooks(self, arguments, options)
        return self.forward(*arguments, **options)

    _call_impl = __call__

    def register_forward_pre_hook(
        self, hook: Hook, *, prepend: bool = False, with_kwargs: bool = False
    ) -> RemovableHandle:
        """Call `hook(module, args[, kwargs])` before `forward`. What it returns replaces the arguments."""
        return RemovableHandle(self._forward_pre_hooks, hook, prepend, with_kwargs=with_kwargs)

    def register_forward_hook(
        self,
        hook: Hook,
        *,
        prepend: bool = False,
        with_kwargs: bool = False,
        always_call: bool = False,
    ) -> RemovableHandle:
        """Call `hook(module, args[, kwargs], output)` after `forward`. Its result replaces the output."""
        return RemovableHandle(
            self._forward_hooks, hook, prepend, with_kwargs=with_kwargs, always_call=always_call
        )

    def _overrides(self, name: str) -> bool:
        return getattr(type(self), name) is not getattr(Module, name)

    def _register(self, registry: str, name: str, value: object, kind: builtins.type) -> None:
        if registry not in vars(self):
            raise AttributeError(f"cannot assign {name!r} before Module.__init__() is called")
        if not isinstance(name, str) or not name or "." in name:
            raise KeyError(f"a member's name must be a non-empty string with no dot, not {name!r}")
        if value is not None and not isinstance(value, kind):
            raise TypeError(f"{name!r} must be a {kind.__name__} or None, not {type(value).__name__}")
        if name in REGISTRIES or callable(getattr(Module, name, None)):
            raise KeyError(f"{name!r} is already an attribute of Module")
        for other in REGISTRIES:
            if other != registry and name in vars(self)[other]:
                del vars(self)[other][name]
        vars(self)[registry][name] = value

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        """Add a parameter. None reserves the name."""
        self._register("_parameters", name, param, Parameter)

    def register_buffer(self, name: str, tensor: Tensor | None, persistent: bool = True) -> None:
        """Add a tensor that converts with the module and, if `persistent`, is part of its state."""
        self._register("_buffers", name, tensor, Tensor)
        transient = self._non_persistent_buffers_set
        (transient.discard if persistent else transient.add)(name)

    def add_module(self, name: str, module: Module | None) -> None:
        """Add a child."""
        self._register("_modules", name, module, Module)

    register_module = add_module

    def __setattr__(self, name: str, value: Any) -> None:
        if isinstance(value, Parameter) or name in vars(self).get("_parameters", ()):
            self.register_parameter(name, value)
        elif isinstance(value, Module) or name in vars(self).get("_modules", ()):
            self.add_module(name, value)
        elif isinstance(value, Buffer):
            self.register_buffer(name, value, value.persistent)
        elif name in vars(self).get("_buffers", ()):
            self._register("_buffers", name, value, Tensor)
        elif name in REGISTRIES and name in vars(self):
            members = dict(value)
            vars(self)[name].clear()
            vars(self)[name].update(members)
        else:
            super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        super().__delattr__(name)
        for registry in REGISTRIES:
            vars(self)[registry].pop(name, None)

    def named_children(self) -> Iterator[tuple[str, Module]]:
        """The direct children, each once."""
        return _distinct(iter(self._modules.items()))

    def named_modules(
        self, memo: set[Module] | None = None, prefix: str = "", remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Module]]:
        """This module and all below it, with their dotted names. Those in `memo` are left out."""
        seen = set(map(id, memo or ()))

        def walk(name: str, module: Module | None, above: tuple[int, ...]) -> Iterator[tuple[str, Module]]:
            if module is not None and id(module) not in (seen if remove_duplicate else above):
                seen.add(id(module))
                yield name, module
                for key, child in module._modules.items():
                    yield from walk(_joined(name, key), child, (*above, id(module)))

        return walk(prefix, self, tuple(seen))

    def _named(self, registry: str, prefix: str, recurse: bool, distinct: bool) -> Iterator[tuple[str, Any]]:
        owners = self.named_modules(prefix=prefix, remove_duplicate=distinct) if recurse else [(prefix, self)]
        members = (
            (_joined(path, name), member)
            for path, owner in owners
            for name, member in vars(owner)[registry].items()
            if member is not None
        )
        return _distinct(members) if distinct else members

    def named_parameters(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Parameter]]:
        """The parameters, with their dotted names."""
        return self._named("_parameters", prefix, recurse, remove_duplicate)

    def named_buffers(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Tensor]]:
        """The buffers, with their dotted names."""
        return self._named("_buffers", prefix, recurse, remove_duplicate)

    def children(self) -> Iterator[Module]:
        """The direct children, each once."""
        return (child for _, child in self.named_children())

    def modules(self) -> Iterator[Module]:
        """This module and all below it, each once."""
        return (module for _, module in self.named_modules())

    def parameters(self, recurse: bool = True) -> Iterator[Parameter]:
        """The parameters, each once."""
        return (parameter for _, parameter in self.named_parameters(recurse=recurse))

    def buffers(self, recurse: bool = True) -> Iterator[Tensor]:
        """The buffers, each once."""
        return (buffer for _, buffer in self.named_buffers(recurse=recurse))

    def get_submodule(self, target: str) -> Module:
        """The module with this dotted name."""
        module = self
        for name in target.split(".") if target else ():
            if (child := module._modules.get(name)) is None:
                raise AttributeError(f"{type(module).__name__} has no child {name!r}")
            module = child
        return module

    def set_submodule(self, target: str, module: Module, strict: bool = False) -> None:
        """Put a module under this dotted name. With `strict`, it has to replace one."""
        if strict:
            self.get_submodule(target)
        path, _, name = target.rpartition(".")
        self.get_submodule(path).add_module(name, module)

    def _member(self, registry: str, target: str) -> Any:
        path, _, name = target.rpartition(".")
        if (member := vars(self.get_submodule(path))[registry].get(name)) is None:
            raise AttributeError(f"{target!r} is not among the {registry[1:]} of {type(self).__name__}")
        return member

    def get_parameter(self, target: str) -> Parameter:
        """The parameter with this dotted name."""
        return self._member("_parameters", target)

    def get_buffer(self, target: str) -> Tensor:
        """The buffer with this dotted name."""
        return self._member("_buffers", target)

    def _packed_attributes(self, products: Products) -> dict[str, Any]:
        """The attributes that `pack_weights` gives this layer."""
        return {}

    def _refuse_if_packed(self, action: str) -> None:
        for name, module in self.named_modules():
            if module._has_packed_weights:
                raise RuntimeError(
                    f"cannot {action} a packed module, and {name or type(module).__name__!r} is packed: "
                    "do it before nn.pack_weights, or pack a copy"
                )

    def _own_state(self) -> dict[str, Tensor]:
        buffers = {
            name: x for name, x in self._buffers.items() if name not in self._non_persistent_buffers_set
        }
        return {name: x for name, x in {**self._parameters, **buffers}.items() if x is not None}

    def get_extra_state(self) -> Any:
        """Define it, and `set_extra_state`, to keep something else than tensors in the state dict."""
        raise NotImplementedError(f"{type(self).__name__} does not define get_extra_state")

    def set_extra_state(self, state: Any) -> None:
        """Define it to take what `get_extra_state` gave."""
        raise NotImplementedError(f"{type(self).__name__} does not define set_extra_state")

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        for name, tensor in self._own_state().items():
            destination[prefix + name] = tensor if keep_vars else tensor.detach()
        if self._overrides("get_extra_state"):
            destination[prefix + EXTRA_STATE] = self.get_extra_state()

    def state_dict(
        self, destination: dict[str, Any] | None = None, prefix: str = "", keep_vars: bool = False
    ) -> dict[str, Tensor]:
        """The parameters and persistent buffers by dotted name. They share the module's memory."""
        if destination is None or self._has_packed_weights:
            self._refuse_if_packed("save or load")
        if destination is None:
            destination = OrderedDict()
            vars(destination)["_metadata"] = {}
        metadata = getattr(destination, "_metadata", {})[prefix[:-1]] = {"version": self._version}
        for hook in self._state_dict_pre_hooks.values():
            hook(self, prefix, keep_vars)
        self._save_to_state_dict(destination, prefix, keep_vars)
        with _entered(self) as above:
            for name, child in self._modules.items():
                if child is not None and id(child) not in above:
                    child.state_dict(destination=destination, prefix=f"{prefix}{name}.", keep_vars=keep_vars)
        for hook in self._state_dict_hooks.values():
            changed = hook(self, destination, prefix, metadata)
            destination = destination if changed is None else changed
        return destination

    def register_state_dict_pre_hook(self, hook: Hook) -> RemovableHandle:
        """Call `hook(module, prefix, keep_vars)` before `state_dict` adds this module."""
        return RemovableHandle(self._state_dict_pre_hooks, hook)

    def register_state_dict_post_hook(self, hook: Hook) -> RemovableHandle:
        """Call `hook(module, state_dict, prefix, local_metadata)` when `state_dict` has added this module."""
        return RemovableHandle(self._state_dict_hooks, hook)

    _register_state_dict_hook = register_state_dict_post_hook

    def _register_load_state_dict_pre_hook(self, hook: Hook, with_module: bool = False) -> RemovableHandle:
        return RemovableHandle(self._load_state_dict_pre_hooks, hook, with_module=with_module)

    def register_load_state_dict_pre_hook(self, hook: Hook) -> RemovableHandle:
        """Before this module is loaded, call `hook` with it and the arguments of `_load_from_state_dict`."""
        return self._register_load_state_dict_pre_hook(hook, with_module=True)

    def register_load_state_dict_post_hook(self, hook: Hook) -> RemovableHandle:
        """Call `hook(module, incompatible_keys)` once this module and its children are loaded."""
        return RemovableHandle(self._load_state_dict_post_hooks, hook)

    def _customises_loading(self) -> bool:
        has_hooks = bool(self._load_state_dict_pre_hooks or self._load_state_dict_post_hooks)
        return has_hooks or self._overrides("_load_from_state_dict") or self._overrides("set_extra_state")

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: dict[str, Any],
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        arguments = state_dict, prefix, local_metadata, strict, missing_keys, unexpected_keys, error_msgs
        for key, hook in self._load_state_dict_pre_hooks.items():
            hook(*[self] * asks(key, "with_module"), *arguments)
        unmatched = load_own(self, state_dict, prefix, local_metadata, error_msgs)
        if strict:
            missing_keys += unmatched.missing_keys
            unexpected_keys += unmatched.unexpected_keys

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False
    ) -> IncompatibleKeys:
        """Copy values in, or with `assign` take the tensors themselves. An error changes no tensor.

        The values may be any library's arrays that support DLPack.
        """
        self._refuse_if_packed("save or load")
        return load_state(self, state_dict, strict, assign)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        with _entered(self) as above:
            for child in self.children() if recurse else ():
                if id(child) not in above:
                    child._apply(fn)
        for parameter in self._parameters.values():
            if parameter is not None:
                parameter.data = fn(parameter)  # in place, so tied weights stay tied
        self._buffers.update({name: fn(each) for name, each in self._buffers.items() if each is not None})
        return self

    def _convert(self, convert: Callable[[Tensor], Tensor]) -> Self:
        self._refuse_if_packed("convert")
        self._apply(convert)
        return self

    def to(self, *targets: Any, memory_format: memory_format | None = None, **options: Any) -> Self:
        """Convert the floating-point parameters and buffers. The arguments are those of `Tensor.to`."""
        first, second = (
            empty(0, dtype=x, device="cpu").to(*targets, **options) for x in dtypes.KERNEL_FLOATS
        )
        if not (first.dtype.is_floating_point or first.dtype.is_complex):
            raise TypeError(f"Module.to: expected a floating-point dtype, not {first.dtype}")
        element = first.dtype if first.dtype is second.dtype else None  # else no dtype was given
        has_device = options.get("device") or any(isinstance(each, Device | Tensor) for each in targets)
        ranks = [rank for each, rank in CHANNELS_LAST_RANKS.items() if each is memory_format] or [4, 5]

        def convert(x: Tensor) -> Tensor:
            # A complex table, as of rotary angles, would lose its imaginary parts.
            is_converted = x.dtype.is_floating_point or (x.dtype.is_complex and first.dtype.is_complex)
            return x.to(
                device=first.device if has_device else None,
                dtype=element if is_converted else None,
                memory_format=memory_format if memory_format and x.ndim in ranks else preserve_format,
            )

        if element or memory_format or first.is_meta:
            return self._convert(convert)
        self._apply(convert)  # nothing changes, so a packed module may be asked too
        return self

    def to_empty(self, *, device: Device, recurse: bool = True) -> Self:
        """Give the parameters and buffers new memory on this device, with no values in it."""
        self._refuse_if_packed("convert")
        return self._apply(lambda tensor: empty_like(tensor, device=device), recurse=recurse)

    def half(self) -> Self:
        """Convert the floating-point parameters and buffers to float16."""
        return self.to(dtypes.float16)

    def bfloat16(self) -> Self:
        """Convert the floating-point parameters and buffers to bfloat16."""
        return self.to(dtypes.bfloat16)

    def float(self) -> Self:
        """Convert the floating-point parameters and buffers to float32."""
        return self.to(dtypes.float32)

    def double(self) -> Self:
        """Convert the floating-point parameters and buffers to float64."""
        return self.to(dtypes.float64)

    def type(self, dst_type: Any) -> Self:
        """Convert all parameters and buffers, whatever their dtypes, with `Tensor.type`."""
        return self._convert(lambda tensor: tensor.type(dst_type))

    def cpu(self) -> Self:
        """The module itself."""
        return self._apply(lambda tensor: tensor.cpu())

    def compile(self, *arguments: Any, **options: Any) -> None:
        """Nothing to do, as in `tensorlib.compile`."""

    def cuda(self, device: object = None) -> Self:
        """Refuse: the CPU is the only device."""
        return self.to("cuda")

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """The module itself: as in `Parameter`, the request has no effect."""
        return self

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Nothing to do: there are no gradients."""

    def train(self, mode: bool = True) -> Self:
        """Set `training` throughout. While it is set, dropout and batch norm refuse to run."""
        self.training = bool(mode)
        for child in self.children():
            child.train(mode)
        return self

    def eval(self) -> Self:
        """Switch to inference."""
        return self.train(False)

    def apply(self, fn: Callable[[Module], object]) -> Self:
        """Call `fn` on every module, children first."""
        for child in self.children():
            child.apply(fn)
        fn(self)
        return self

    def _configure(self, **settings: Any) -> None:
        """Keep a layer's settings as attributes, and show them in its repr."""
        vars(self).update(settings, _shown=(*self._shown, *settings))

    def extra_repr(self) -> str:
        """The settings that the repr shows."""
        return ", ".join(f"{name}={getattr(self, name)!r}" for name in self._shown)

    def _get_name(self) -> str:
        return type(self).__name__

    def __repr__(self) -> str:
        extra, name = self.extra_repr(), self._get_name()
        if not self._modules:
            return f"{name}({extra})"
        lines = [*filter(None, [extra]), *(f"({key}): {child!r}" for key, child in self._modules.items())]
        return "\n".join([f"{name}(", *lines]).replace("\n", "\n  ") + "\n)"


def _distinct(members: Iterator[tuple[str, Any]]) -> Iterator[tuple[str, Any]]:
    seen = {id(None)}
    for name, member in members:
        if id(member) not in seen:
            seen.add(id(member))
            yield name, member
