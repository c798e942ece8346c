"""Weight norm and spectral norm in their older form: a hook computes the weight before each call."""

from __future__ import annotations

from typing import Any, ClassVar, TypeVar

from tensorlib._core.dtypes import wide_dtype
from tensorlib._core.layout import wrap_dim
from tensorlib._core.tensor import Tensor
from tensorlib.linalg import vector_norm
from tensorlib.nn._modules.module import Module
from tensorlib.nn._modules.parameter import Parameter
from tensorlib.nn.functional import normalize
from tensorlib.nn.functional._checks import refuse_training

__all__ = ["remove_spectral_norm", "remove_weight_norm", "spectral_norm", "weight_norm"]

_Layer = TypeVar("_Layer", bound=Module)


def slice_norms(weight: Tensor, dim: int | None) -> Tensor:
    """The norm of each slice along `dim`, in float32. As in PyTorch, -1 means the whole, like None."""
    wide = weight.to(wide_dtype(weight.dtype))
    if dim is None or dim == -1:
        return vector_norm(wide)
    others = [each for each in range(weight.ndim) if each != wrap_dim("weight_norm", dim, weight.ndim)]
    return vector_norm(wide, 2, others, keepdim=True) if others else wide.abs()


def with_norms(norms: Tensor, direction: Tensor, dim: int | None) -> Tensor:
    found = slice_norms(direction, dim)
    return (direction.to(found.dtype) * (norms.to(found.dtype) / found)).to(direction.dtype)


def as_matrix(weight: Tensor, dim: int) -> Tensor:
    return weight.to(wide_dtype(weight.dtype)).movedim(dim, 0).reshape(weight.shape[dim], -1)


def with_unit_gain(weight: Tensor, left: Tensor, right: Tensor, dim: int) -> Tensor:
    """Divided by the singular value that has these vectors."""
    matrix = as_matrix(weight, dim)
    gain = left.to(matrix.dtype) @ matrix @ right.to(matrix.dtype)
    return (weight.to(gain.dtype) / gain).to(weight.dtype)


def starting_vectors(weight: Tensor, dim: int, eps: float) -> list[Tensor]:
    """The singular vectors, as near as PyTorch's 15 steps of power iteration come."""
    matrix = as_matrix(weight, dim)
    left, right = map(matrix.new_empty, matrix.shape)
    if not weight.is_meta:
        right.normal_()
        for _ in range(15):
            left = normalize(matrix @ right, dim=0, eps=eps)
            right = normalize(left @ matrix, dim=0, eps=eps)
    return [left.to(weight.dtype), right.to(weight.dtype)]


class _Recompute:
    suffixes: ClassVar[tuple[str, ...]]  # of the members that the weight is computed from

    def __init__(self, name: str, dim: Any) -> None:
        self.name, self.dim = name, dim

    def weight(self, *members: Tensor) -> Tensor:
        raise NotImplementedError

    def current(self, module: Module) -> Tensor:
        return self.weight(*(getattr(module, self.name + suffix) for suffix in self.suffixes))

    def __call__(self, module: Module, arguments: Any) -> None:
        setattr(module, self.name, self.current(module))

    def install(self, module: _Layer, *members: Tensor) -> _Layer:
        weight = getattr(module, self.name).detach()
        delattr(module, self.name)
        for suffix, member in zip(self.suffixes, members, strict=True):
            register = module.register_parameter if isinstance(member, Parameter) else module.register_buffer
            register(self.name + suffix, member)  # type: ignore[arg-type]
        setattr(module, self.name, weight if weight.is_meta else self.current(module))
        module.register_forward_pre_hook(self)
        return module


class WeightNorm(_Recompute):
    suffixes = ("_g", "_v")

    def weight(self, *members: Tensor) -> Tensor:
        return with_norms(members[0], members[1], self.dim)


class SpectralNorm(_Recompute):
    suffixes = ("_orig", "_u", "_v")

    def weight(self, *members: Tensor) -> Tensor:
        return with_unit_gain(members[0], members[1], members[2], self.dim)

    def __call__(self, module: Module, arguments: Any) -> None:
        if module.training:  # it would go on with the power iteration
            raise refuse_training("spectral_norm")
        super().__call__(module, arguments)


def computed_weights(module: Module) -> dict[str, object]:
    """The names of the weights that hooks compute, each with its hook's key."""
    hooks = module._forward_pre_hooks
    return {hook.name: key for key, hook in hooks.items() if isinstance(hook, _Recompute)}


def _remove(operation: str, module: _Layer, name: str) -> _Layer:
    if (key := computed_weights(module).get(name)) is None:
        raise ValueError(f"{operation}: {name!r} of {type(module).__name__} has no such norm")
    hook: Any = module._forward_pre_hooks[key]
    module.register_parameter(name, Parameter(hook.current(module)))
    del module._forward_pre_hooks[key]
    for suffix in hook.suffixes:
        delattr(module, name + suffix)
    return module


def weight_norm(module: _Layer, name: str = "weight", dim: int | None = 0) -> _Layer:
    """Split a weight into norms, `weight_g`, and directions, `weight_v`. Remove it once they are loaded."""
    weight = module.get_parameter(name)
    return WeightNorm(name, dim).install(module, Parameter(starting_norms(weight, dim)), Parameter(weight))


def starting_norms(weight: Tensor, dim: int | None) -> Tensor:
    return slice_norms(weight, dim).to(weight.dtype)


def remove_weight_norm(module: _Layer, name: str = "weight") -> _Layer:
    """Make the weight a parameter again, so that calls no longer compute it."""
    return _remove("remove_weight_norm", module, name)


def spectral_norm(
    module: _Layer,
    name: str = "weight",
    n_power_iterations: int = 1,
    eps: float = 1e-12,
    dim: int | None = None,
) -> _Layer:
    """Divide `weight_orig` by its largest singular value, as the loaded `weight_u` and `weight_v` give it."""
    weight = module.get_parameter(name)
    dim = int(getattr(module, "transposed", False)) if dim is None else dim
    return SpectralNorm(name, dim).install(module, weight, *starting_vectors(weight, dim, eps))


def remove_spectral_norm(module: _Layer, name: str = "weight") -> _Layer:
    """Make the weight a parameter again, so that calls no longer compute it."""
    return _remove("remove_spectral_norm", module, name)
