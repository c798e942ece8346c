"""Packs the weights of a whole module."""

from __future__ import annotations

from typing import TypeVar

from tensorlib._core.multipliers import Products, reason_for_float32
from tensorlib.nn._modules.module import Module
from tensorlib.nn.utils._recomputing import computed_weights
from tensorlib.nn.utils.parametrize import is_parametrized

__all__ = ["pack_weights"]

_Root = TypeVar("_Root", bound=Module)


def _may_compute_with_weights(layer: Module) -> bool:
    """A subclass's methods may, and a reparametrization does. A PackedWeight does not allow that."""
    ours = next(each for each in type(layer).__mro__ if each.__module__.startswith("tensorlib.nn"))
    is_overridden = any(
        getattr(getattr(layer, name), "__func__", None) is not getattr(ours, name)
        for name in ("forward", "_conv_forward")
        if hasattr(ours, name)
    )
    return is_overridden or is_parametrized(layer) or bool(computed_weights(layer))


def pack_weights(module: _Root, *, products: Products = "auto") -> _Root:
    """Replace the weights of every linear, convolution, recurrent and attention layer by packed ones.

    It works in place, and returns the module. Load and convert it first: a packed module can only be run.
    Its convolutions leave their results channels-last in memory. `products` is as in `pack_linear_weight`.
    """
    if not isinstance(module, Module):
        raise TypeError(f"pack_weights: expected a Module, got {type(module).__name__}")
    reason_for_float32("pack_weights", products)
    layers = [
        each
        for each in module.modules()
        if not each._has_packed_weights and not _may_compute_with_weights(each)
    ]
    # All are packed before any is replaced, so that an error changes nothing.
    for layer, replacements in [(each, each._packed_attributes(products)) for each in layers]:
        if replacements:
            for name in replacements:
                layer._parameters.pop(name, None)
            vars(layer).update(replacements, _has_packed_weights=True)
    return module
