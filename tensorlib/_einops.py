"""Teaches einops about tensors, whenever it is imported. tensorlib itself never imports it."""

from __future__ import annotations

import importlib.util
import sys
from collections.abc import Sequence
from types import ModuleType
from typing import Any

from tensorlib._core.tensor import Tensor
from tensorlib.ops.einsum import einsum
from tensorlib.ops.joining import cat, stack

_BACKENDS = "einops._backends"
_kept: list[type] = []  # einops finds its backends among subclasses, which are held weakly


def _define_backend(backends: ModuleType) -> None:
    base: Any = backends.AbstractBackend

    class Backend(base):
        framework_name = "tensorlib"

        def is_appropriate_type(self, tensor: object) -> bool:
            return isinstance(tensor, Tensor)

        def is_float_type(self, x: Tensor) -> bool:
            return x.is_floating_point()

        def to_numpy(self, x: Tensor) -> Any:
            return x.numpy()

        def shape(self, x: Tensor) -> tuple[int, ...]:
            return x._layout.shape

        def transpose(self, x: Tensor, axes: Sequence[int]) -> Tensor:
            return x.permute(axes)

        def reduce(self, x: Tensor, operation: str, axes: Sequence[int]) -> Tensor:
            return getattr(x, {"min": "amin", "max": "amax"}.get(operation, operation))(axes)

        def add_axis(self, x: Tensor, new_position: int) -> Tensor:
            return x.unsqueeze(new_position)

        def add_axes(self, x: Tensor, n_axes: int, pos2len: dict[int, int]) -> Tensor:
            for position in sorted(pos2len):
                x = x.unsqueeze(position)
            return x.expand([pos2len.get(position, -1) for position in range(n_axes)])

        def tile(self, x: Tensor, repeats: Sequence[int]) -> Tensor:
            return x.repeat(repeats)

        def stack_on_zeroth_dimension(self, tensors: list[Tensor]) -> Tensor:
            return stack(tensors)

        def concat(self, tensors: list[Tensor], axis: int) -> Tensor:
            return cat(tensors, axis)

        def einsum(self, pattern: str, *operands: Tensor) -> Tensor:
            return einsum(pattern, *operands)

    _kept.append(Backend)


class _AfterImport:
    """einops has no registry of plugins, so this finder waits for its module, and then leaves."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> Any:
        if name != _BACKENDS:
            return None
        # A new list, as another thread's import may be walking the old one.
        sys.meta_path = [each for each in sys.meta_path if each is not self]
        spec: Any = importlib.util.find_spec(name)
        execute = spec.loader.exec_module

        def exec_module(module: ModuleType) -> None:
            execute(module)
            if module.__name__ == _BACKENDS:  # some loaders serve many modules
                _define_backend(module)

        spec.loader.exec_module = exec_module
        return spec


if _BACKENDS in sys.modules:
    _define_backend(sys.modules[_BACKENDS])
else:
    sys.meta_path.insert(0, _AfterImport())
