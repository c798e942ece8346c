"""Other ways to get a layer than its constructor."""

from __future__ import annotations

import copy
from typing import Any, TypeVar

from tensorlib._core.dtypes import wide_dtype
from tensorlib.nn._modules.module import Module
from tensorlib.nn._modules.parameter import Parameter

__all__ = ["fuse_conv_bn_eval", "skip_init"]

_Layer = TypeVar("_Layer", bound=Module)


def skip_init(module_cls: type[_Layer], *args: Any, **kwargs: Any) -> _Layer:
    """A layer whose tensors are not initialised. Its constructor has to take `device`."""
    return module_cls(*args, **kwargs | {"device": "meta"}).to_empty(device=kwargs.get("device") or "cpu")


def fuse_conv_bn_eval(conv: _Layer, bn: Module, transpose: bool = False) -> _Layer:
    """A copy of the convolution that also does the work of the batch norm after it."""
    if conv.training or bn.training or bn.running_mean is None:
        raise ValueError(
            "fuse_conv_bn_eval: both layers must be in eval(), and the norm must have statistics"
        )
    element, fused = conv.weight.dtype, copy.deepcopy(conv)
    gain = (bn.running_var.to(wide_dtype(element)) + bn.eps).rsqrt() * (1 if bn.weight is None else bn.weight)
    shift = (0 if conv.bias is None else conv.bias) - bn.running_mean.to(gain.dtype)
    fused.weight = Parameter(
        (conv.weight * gain.view(-1, *[1] * (conv.weight.ndim - 1 - transpose))).to(element)
    )
    fused.bias = Parameter((shift * gain + (0 if bn.bias is None else bn.bias)).to(element))
    return fused
