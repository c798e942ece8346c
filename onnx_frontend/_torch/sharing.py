"""Memory as both a NumPy array and a PyTorch tensor. A call finds caches cold, so it runs little code."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils.dlpack import to_dlpack

import tensorlib as tl


class _Offer:
    """`Tensor.numpy` would forbid its owner to resize the tensor ever after."""

    def __init__(self, tensor: torch.Tensor) -> None:
        self._tensor = tensor

    def __dlpack__(self, **options: Any) -> Any:
        return to_dlpack(self._tensor)


def array_of(argument: Any) -> NDArray[Any]:
    if not isinstance(argument, torch.Tensor):
        return np.array(argument)
    tensor = argument.detach().resolve_neg()  # so that the array keeps no parameter alive
    if tensor.dtype is torch.bfloat16:
        return tl.from_dlpack(tensor).numpy()
    return np.from_dlpack(_Offer(tensor))


def tensor_of(array: NDArray[Any]) -> torch.Tensor:
    is_numpys_own = array.dtype.isbuiltin == 1  # bfloat16 is not
    return torch.from_numpy(array) if is_numpys_own else torch.from_dlpack(tl.from_numpy(array))
