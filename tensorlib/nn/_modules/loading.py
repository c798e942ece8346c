"""Loads a state dict into a tree of modules: all of it, or nothing."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tensorlib._core.arrays import wrap_array
from tensorlib._core.copying import check_writable, copy_of
from tensorlib._core.tensor import Tensor
from tensorlib.nn._modules.parameter import Parameter
from tensorlib.ops.exchange import from_dlpack

if TYPE_CHECKING:
    from tensorlib.nn._modules.module import Module

EXTRA_STATE = "_extra_state"
_ASSIGN, _ONLY_CHECK = "assign_to_params_buffers", "only_check"


class IncompatibleKeys(NamedTuple):
    """What `load_state_dict` could not match."""

    missing_keys: list[str]
    unexpected_keys: list[str]


def _shared(value: Any) -> Any:
    """Another library's array as a Tensor. Anything else stays as it is."""
    if isinstance(value, np.ndarray):
        return wrap_array(value)
    if isinstance(value, Tensor) or not hasattr(value, "__dlpack__"):
        return value
    return from_dlpack(value.detach() if getattr(value, "requires_grad", False) else value)


def _load_tensor(module: Module, name: str, key: str, value: Any, metadata: Mapping[str, Any]) -> str | None:
    """Returns what is wrong, if anything is."""
    target = module._own_state()[name]
    try:
        source = _shared(value)
    except (BufferError, TypeError) as error:
        return f"{key}: {error}"
    if not isinstance(source, Tensor):
        return f"{key} is a {type(source).__name__}, not a Tensor"
    if (source.shape, target.shape) == ((1,), ()):  # how PyTorch once saved a scalar
        source = source[0]
    if source.shape != target.shape:
        return f"size mismatch for {key}: {source._layout} does not fit {target._layout}"
    if not metadata.get(_ASSIGN):
        if target.is_meta or source.is_meta:
            return f"{key} is on the meta device: pass assign=True, or call to_empty() first"
        if source.dtype.is_complex and not target.dtype.is_complex:
            return f"{key}: {source._layout} cannot be stored in {target.dtype}"
        check_writable(f"load_state_dict: {key}", target)
    if metadata.get(_ONLY_CHECK):
        return None
    if not metadata.get(_ASSIGN):
        target.copy_(source)
    elif isinstance(target, Parameter):
        target.data = source
    else:
        setattr(module, name, source.detach())
    return None


def load_own(
    module: Module, state: Mapping[str, Any], prefix: str, metadata: Mapping[str, Any], faults: list[str]
) -> IncompatibleKeys:
    """Load the module's own tensors, and none of its children's."""
    missing, known = [], set(module._own_state())
    for name in module._own_state():
        if prefix + name in state:
            faults += filter(
                None, [_load_tensor(module, name, prefix + name, state[prefix + name], metadata)]
            )
        elif name != "num_batches_tracked":  # it means nothing to inference, and older checkpoints lack it
            missing.append(prefix + name)
    if module._overrides("set_extra_state"):
        known.add(EXTRA_STATE)
        if prefix + EXTRA_STATE in state:
            module.set_extra_state(state[prefix + EXTRA_STATE])
        else:
            missing.append(prefix + EXTRA_STATE)

    def is_expected(key: str) -> bool:
        name, dot, _ = key.removeprefix(prefix).partition(".")
        return module._modules.get(name) is not None if dot else name in known

    return IncompatibleKeys(
        missing, [key for key in state if key.startswith(prefix) and not is_expected(key)]
    )


def _load_tree(
    root: Module, state: dict[str, Any], strict: bool, saved: Mapping[str, Any], options: dict[str, bool]
) -> IncompatibleKeys:
    unmatched, faults = IncompatibleKeys([], []), list[str]()

    def visit(module: Module, part: dict[str, Any], prefix: str, above: tuple[int, ...]) -> None:
        metadata = {**saved.get(prefix[:-1], {}), **options}
        module._load_from_state_dict(part, prefix, metadata, True, *unmatched, faults)
        by_child: dict[str, dict[str, Any]] = {}
        for key in filter(lambda key: key.startswith(prefix), part):
            by_child.setdefault(key.removeprefix(prefix).partition(".")[0], {})[key] = part[key]
        for name, child in module._modules.items():
            if child is not None and id(child) not in above:
                visit(child, by_child.get(name, {}), f"{prefix}{name}.", (*above, id(child)))
        for hook in module._load_state_dict_post_hooks.values():
            hook(module, unmatched)

    visit(root, state, "", (id(root),))
    faults[:0] = [
        f"{kind} key(s) in state_dict: {', '.join(map(repr, keys))}"
        for kind, keys in zip(("Missing", "Unexpected"), unmatched, strict=True)
        if strict and keys
    ]
    if faults:
        raise RuntimeError(
            "\n\t".join([f"Error(s) in loading state_dict for {type(root).__name__}:", *faults])
        )
    return unmatched


@contextlib.contextmanager
def _undone_on_error(root: Module) -> Iterator[None]:
    tables: list[tuple[Any, Any]] = [
        (each, dict(each)) for owner in root.modules() for each in (owner._parameters, owner._buffers)
    ]
    tensors = [(each, each.data, each.to(copy=True)) for each in (*root.parameters(), *root.buffers())]
    try:
        yield
    except BaseException:
        for table, members in tables:
            table.clear()
            table.update(members)
        for tensor, memory, values in tensors:
            tensor.data = memory
            with contextlib.suppress(RuntimeError):  # what cannot be written has not changed
                memory.copy_(values)
        raise


def load_state(root: Module, given: Mapping[str, Any], strict: bool, assign: bool) -> IncompatibleKeys:
    if not isinstance(given, Mapping):
        raise TypeError(f"load_state_dict: expected a mapping, got {type(given).__name__}")
    state, owners = {}, {id(each._owner) for each in (*root.parameters(), *root.buffers())}
    for key, value in given.items():
        with contextlib.suppress(BufferError, TypeError):  # it is a fault only if the key is used
            value = _shared(value)
        # A source that is the module's own memory has to be read before anything is written.
        is_own = isinstance(value, Tensor) and id(value._owner) in owners and not (assign or value.is_meta)
        state[str(key)] = copy_of(value) if is_own else value
    load = functools.partial(_load_tree, root, state, strict, getattr(given, "_metadata", None) or {})
    if any(module._customises_loading() for module in root.modules()):
        with _undone_on_error(root):  # other code cannot be tried out first, and may read what it has loaded
            return load({_ASSIGN: assign, _ONLY_CHECK: False})
    load({_ASSIGN: assign, _ONLY_CHECK: True})
    return load({_ASSIGN: assign, _ONLY_CHECK: False})
