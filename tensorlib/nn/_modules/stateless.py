"""Layers with no weights: each keeps a function's settings."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from tensorlib._core.tensor import Tensor
from tensorlib.nn import functional as F
from tensorlib.nn._modules.module import Module
from tensorlib.ops import views

__all__ = [
    "Dropout", "Dropout1d", "Dropout2d", "Dropout3d", "Flatten", "Fold", "Identity", "LocalResponseNorm",
    "PixelShuffle", "PixelUnshuffle", "Unflatten", "Unfold", "Upsample", "UpsamplingBilinear2d",
    "UpsamplingNearest2d",
]  # fmt: skip


class Stateless(Module):
    """Calls `_function`. The constructor takes the arguments that the function takes after its input."""

    _function: ClassVar[Callable[..., Any]]
    _inputs: ClassVar[int] = 1  # how many arguments `forward` gives it
    _defaults: ClassVar[dict[str, Any]] = {}  # where the layer's differ from the function's
    _order: ClassVar[tuple[str, ...]] = ()  # likewise, the leading arguments

    @classmethod
    @functools.cache
    def _signature(cls) -> inspect.Signature:
        known = dict(list(inspect.signature(cls._function).parameters.items())[cls._inputs :])
        ordered = [known[name] for name in dict.fromkeys([*cls._order, *known]) if name != "out"]
        return inspect.Signature(
            [each.replace(default=cls._defaults.get(each.name, each.default)) for each in ordered]
        )

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__()
        try:
            bound = self._signature().bind(*arguments, **options)
        except TypeError as error:
            raise TypeError(f"{type(self).__name__}: {error}") from None
        bound.apply_defaults()
        self._configure(**bound.arguments)

    def forward(self, input: Tensor) -> Any:
        return type(self)._function(input, **{name: getattr(self, name) for name in self._shown})


class Identity(Module):
    """Returns its input. It accepts and ignores any settings."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__()

    def forward(self, input: Any) -> Any:
        return input


class Dropout(Module):
    """Returns its input after `eval()`, and refuses to drop anything before."""

    def __init__(self, p: float = 0.5, inplace: bool = False) -> None:
        super().__init__()
        if not 0 <= p <= 1:
            raise ValueError(f"{type(self).__name__}: the probability must be between 0 and 1, not {p}")
        self._configure(p=p, inplace=inplace)

    def forward(self, input: Tensor) -> Tensor:
        return F.dropout(input, self.p, self.training)


Dropout1d = Dropout2d = Dropout3d = Dropout


class Flatten(Stateless):
    """Merges dimensions, by default all but the first."""

    _function, _defaults = views.flatten, {"start_dim": 1}


class Unflatten(Module):
    """Splits one dimension into several."""

    def __init__(self, dim: int, unflattened_size: Sequence[int]) -> None:
        super().__init__()
        self._configure(dim=dim, unflattened_size=unflattened_size)

    def forward(self, input: Tensor) -> Tensor:
        return input.unflatten(self.dim, self.unflattened_size)


class Upsample(Stateless):
    """`functional.interpolate` as a layer."""

    _function = F.interpolate


class UpsamplingNearest2d(Upsample):
    """`Upsample` under an older name."""


class UpsamplingBilinear2d(Upsample):
    """Bilinear `Upsample` with aligned corners."""

    _defaults = {"mode": "bilinear", "align_corners": True}


class PixelShuffle(Stateless):
    """`functional.pixel_shuffle` as a layer."""

    _function = F.pixel_shuffle


class PixelUnshuffle(Stateless):
    """`functional.pixel_unshuffle` as a layer."""

    _function = F.pixel_unshuffle


class Unfold(Stateless):
    """`functional.unfold` as a layer."""

    _function = F.unfold


class Fold(Stateless):
    """`functional.fold` as a layer."""

    _function = F.fold


class LocalResponseNorm(Stateless):
    """`functional.local_response_norm` as a layer."""

    _function = F.local_response_norm
