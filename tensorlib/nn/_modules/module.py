"""Module: a tree of layers with named weights."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from tensorlib._core import dtypes
from tensorlib._core.copying import cast, check_writable, copy_of, write
from tensorlib._core.multipliers import Products
from tensorlib._core.tensor import Tensor, view_of
from tensorlib.nn._modules.parameter import Parameter
from tensorlib.ops.creation import empty
from tensorlib.ops.memory_formats import CHANNELS_LAST_RANKS, memory_format
from tensorlib.ops.placement import check_options

__all__ = ["Module"]

_REGISTRIES = ("_parameters", "_buffers", "_modules")


class IncompatibleKeys(NamedTuple):
    """What `load_state_dict` could not match."""

    missing_keys: list[str]
    unexpected_keys: list[str]


def _joined(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if prefix else name


class Module:
    """The base of all layers: assign parameters and modules to attributes, and define `forward`."""

    training: bool
    _parameters: dict[str, Parameter | None]
    _buffers: dict[str, Tensor | None]
    _modules: dict[str, Module | None]
    _transient_buffers: set[str]
    _shown: tuple[str, ...] = ()  # the settings that repr lists
    _has_packed_weights = False

    def __init__(self) -> None:
        vars(self).update(training=True, _parameters={}, _buffers={}, _modules={}, _transient_buffers=set())

    if TYPE_CHECKING:
        forward: Callable[..., Any]

        def __getattr__(self, name: str) -> Any: ...

    else:

        def forward(self, *arguments: Any, **options: Any) -> Any:
            """The computation. Subclasses define it."""
            raise NotImplementedError(f"{type(self).__name__} does not define forward")

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        return self.forward(*arguments, **options)

    def _register(self, registry: str, name: str, value: object, kind: type) -> None:
        """Members are ordinary attributes too, so reading one costs nothing extra."""
        if registry not in vars(self):
            raise AttributeError(f"cannot assign {name!r} before Module.__init__() is called")
        if not isinstance(name, str) or not name or "." in name:
            raise KeyError(f"a member's name must be a non-empty string with no dot, not {name!r}")
        if value is not None and not isinstance(value, kind):
            raise TypeError(f"{name!r} must be a {kind.__name__} or None, not {type(value).__name__}")
        if name in _REGISTRIES or callable(getattr(Module, name, None)):
            raise KeyError(f"{name!r} is already an attribute of Module")
        for other in _REGISTRIES:
            if other != registry:
                vars(self)[other].pop(name, None)
        vars(self)[registry][name] = vars(self)[name] = value

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        """Add a parameter. None reserves the name."""
        self._register("_parameters", name, param, Parameter)

    def register_buffer(self, name: str, tensor: Tensor | None, persistent: bool = True) -> None:
        """Add a tensor that converts with the module and, if `persistent`, is part of its state."""
        self._register("_buffers", name, tensor, Tensor)
        (self._transient_buffers.discard if persistent else self._transient_buffers.add)(name)

    def add_module(self, name: str, module: Module | None) -> None:
        """Add a child."""
        self._register("_modules", name, module, Module)

    register_module = add_module

    def __setattr__(self, name: str, value: Any) -> None:
        if isinstance(value, Parameter) or name in vars(self).get("_parameters", ()):
            self.register_parameter(name, value)
        elif isinstance(value, Module) or name in vars(self).get("_modules", ()):
            self.add_module(name, value)
        elif name in vars(self).get("_buffers", ()):
            self._register("_buffers", name, value, Tensor)
        else:
            super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        super().__delattr__(name)
        for registry in _REGISTRIES:
            vars(self)[registry].pop(name, None)

    def named_children(self) -> Iterator[tuple[str, Module]]:
        """The direct children, each once."""
        return _distinct(iter(self._modules.items()))

    def named_modules(
        self, *, prefix: str = "", remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Module]]:
        """This module and all below it, with their dotted names."""
        seen: set[int] = set()

        def walk(name: str, module: Module | None, above: tuple[int, ...]) -> Iterator[tuple[str, Module]]:
            if module is not None and id(module) not in (seen if remove_duplicate else above):
                seen.add(id(module))
                yield name, module
                for key, child in module._modules.items():
                    yield from walk(_joined(name, key), child, (*above, id(module)))

        return walk(prefix, self, ())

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

    def _state(self) -> dict[str, tuple[Module, str, Tensor]]:
        self._refuse_if_packed("save or load")
        return {
            _joined(path, name): (owner, name, tensor)
            for path, owner in self.named_modules(remove_duplicate=False)
            for name, tensor in (*owner._parameters.items(), *owner._buffers.items())
            if tensor is not None and not (name in owner._buffers and name in owner._transient_buffers)
        }

    def state_dict(self, *, prefix: str = "", keep_vars: bool = False) -> dict[str, Tensor]:
        """The parameters and persistent buffers by dotted name. They share the module's memory."""
        return {
            prefix + key: tensor if keep_vars else view_of(tensor, tensor._layout)
            for key, (_, _, tensor) in self._state().items()
        }

    def load_state_dict(
        self, state_dict: Mapping[str, Tensor], strict: bool = True, assign: bool = False
    ) -> IncompatibleKeys:
        """Copy values in, or with `assign` take the tensors themselves. An error changes nothing."""
        if not isinstance(state_dict, Mapping):
            raise TypeError(f"load_state_dict: expected a mapping, got {type(state_dict).__name__}")
        state = self._state()
        # A count of training steps means nothing to inference, and older checkpoints lack it.
        missing = [key for key in state if key not in state_dict and state[key][1] != "num_batches_tracked"]
        unmatched = IncompatibleKeys(missing, [key for key in state_dict if key not in state])
        faults = [
            f"{kind} key(s) in state_dict: {', '.join(map(repr, keys))}"
            for kind, keys in zip(("Missing", "Unexpected"), unmatched, strict=True)
            if strict and keys
        ]
        sources = {key: state_dict[key] for key in state if key in state_dict}
        for key, source in sources.items():
            target = state[key][2]
            if not isinstance(source, Tensor):
                faults.append(f"{key} is a {type(source).__name__}, not a Tensor")
            elif source.shape != target.shape:
                faults.append(f"size mismatch for {key}: {source._layout} does not fit {target._layout}")
            elif not assign:
                check_writable(f"load_state_dict: {key}", target)
        if faults:
            raise RuntimeError(
                "\n\t".join([f"Error(s) in loading state_dict for {type(self).__name__}:", *faults])
            )
        if not assign:  # a source that is this module's own memory has to be read before anything is written
            owners = {id(tensor._owner) for _, _, tensor in state.values()}
            sources = {
                key: copy_of(source) if id(source._owner) in owners else source
                for key, source in sources.items()
            }
        for key, source in sources.items():
            owner, name, target = state[key]
            if not assign:
                write("load_state_dict", target, source)
            elif isinstance(target, Parameter):
                target.data = source
            else:
                setattr(owner, name, view_of(source, source._layout))
        return unmatched

    def _convert(self, convert: Callable[[Tensor], Tensor]) -> Self:
        self._refuse_if_packed("convert")
        for module in self.modules():
            for parameter in module.parameters(recurse=False):
                parameter.data = convert(parameter)  # in place, so tied weights stay tied
            for name, buffer in list(module.named_buffers(recurse=False, remove_duplicate=False)):
                setattr(module, name, convert(buffer))
        return self

    def to(self, *targets: Any, memory_format: memory_format | None = None, **options: Any) -> Self:
        """Convert the floating-point parameters and buffers. The arguments are those of `Tensor.to`."""
        first, second = (empty(0, dtype=each).to(*targets, **options).dtype for each in dtypes.KERNEL_FLOATS)
        if not first.is_floating_point:
            raise TypeError(f"Module.to: expected a floating-point dtype, not {first}")
        if first is second:  # else no dtype was given
            self._convert(lambda tensor: cast(tensor, first) if tensor.dtype.is_floating_point else tensor)
        if memory_format is not None:
            ranks = [rank for each, rank in CHANNELS_LAST_RANKS.items() if each is memory_format] or [4, 5]
            self._convert(lambda x: x.to(memory_format=memory_format) if x.ndim in ranks else x)
        return self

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

    def cpu(self) -> Self:
        """The module itself."""
        return self

    def cuda(self, device: object = None) -> Self:
        """Refuse: the CPU is the only device."""
        return self.to("cuda")

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Accept False, and refuse True."""
        check_options("requires_grad_", None, requires_grad)
        return self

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

    def __repr__(self) -> str:
        extra, name = self.extra_repr(), type(self).__name__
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
