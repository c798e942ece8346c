"""Ready-made parametrizations."""

from __future__ import annotations

import functools
from typing import Any, TypeVar

from tensorlib._core.tensor import Tensor
from tensorlib.nn._modules.module import Module
from tensorlib.nn.utils._recomputing import starting_norms, starting_vectors, with_norms, with_unit_gain
from tensorlib.nn.utils.parametrize import is_parametrized, register_parametrization

__all__ = ["spectral_norm", "weight_norm"]

_Layer = TypeVar("_Layer", bound=Module)


class _WeightNorm(Module):
    def __init__(self, dim: int | None) -> None:
        super().__init__()
        self.dim = dim

    def forward(self, weight_g: Tensor, weight_v: Tensor) -> Tensor:
        return with_norms(weight_g, weight_v, self.dim)

    def right_inverse(self, weight: Tensor) -> tuple[Tensor, Tensor]:
        return starting_norms(weight, self.dim), weight


def _rename_older_keys(name: str, module: Module, state: dict[str, Any], prefix: str, *others: Any) -> None:
    for number, suffix in enumerate("gv"):
        if is_parametrized(module, name) and (key := f"{prefix}{name}_{suffix}") in state:
            state[f"{prefix}parametrizations.{name}.original{number}"] = state.pop(key)


def weight_norm(module: _Layer, name: str = "weight", dim: int | None = 0) -> _Layer:
    """Split a weight into norms and directions. It also loads the keys of `nn.utils.weight_norm`."""
    register_parametrization(module, name, _WeightNorm(dim))
    module.register_load_state_dict_pre_hook(functools.partial(_rename_older_keys, name))
    return module


class _SpectralNorm(Module):
    def __init__(self, weight: Tensor, dim: int, eps: float) -> None:
        super().__init__()
        self.dim = dim
        for name, vector in zip(("_u", "_v"), starting_vectors(weight, dim, eps), strict=True):
            self.register_buffer(name, vector)

    def forward(self, weight: Tensor) -> Tensor:
        return with_unit_gain(weight, self._u, self._v, self.dim)


def spectral_norm(
    module: _Layer,
    name: str = "weight",
    n_power_iterations: int = 1,
    eps: float = 1e-12,
    dim: int | None = None,
) -> _Layer:
    """Divide a weight by its largest singular value, as the loaded `_u` and `_v` give it."""
    dim = int(getattr(module, "transposed", False)) if dim is None else dim
    return register_parametrization(module, name, _SpectralNorm(getattr(module, name), dim, eps))


def __dir__() -> list[str]:
    return __all__
