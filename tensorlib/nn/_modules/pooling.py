"""Pooling layers."""

from typing import Any

from tensorlib.nn import functional as F
from tensorlib.nn._modules.stateless import Stateless

__all__ = [
    "AdaptiveAvgPool1d", "AdaptiveAvgPool2d", "AdaptiveAvgPool3d", "AdaptiveMaxPool1d", "AdaptiveMaxPool2d",
    "AdaptiveMaxPool3d", "AvgPool1d", "AvgPool2d", "AvgPool3d", "LPPool1d", "LPPool2d", "LPPool3d",
    "MaxPool1d", "MaxPool2d", "MaxPool3d",
]  # fmt: skip

_MAX_POOL_ORDER = ("kernel_size", "stride", "padding", "dilation", "return_indices", "ceil_mode")


class _Windows(Stateless):
    def _configure(self, **settings: Any) -> None:
        if settings["stride"] is None:  # subclasses compute their padding from it
            settings["stride"] = settings["kernel_size"]
        super()._configure(**settings)


class MaxPool1d(_Windows):
    """`functional.max_pool1d` as a layer."""

    _function = F.max_pool1d
    _order = _MAX_POOL_ORDER


class MaxPool2d(_Windows):
    """`functional.max_pool2d` as a layer."""

    _function = F.max_pool2d
    _order = _MAX_POOL_ORDER


class MaxPool3d(_Windows):
    """`functional.max_pool3d` as a layer."""

    _function = F.max_pool3d
    _order = _MAX_POOL_ORDER


class AvgPool1d(_Windows):
    """`functional.avg_pool1d` as a layer."""

    _function = F.avg_pool1d


class AvgPool2d(_Windows):
    """`functional.avg_pool2d` as a layer."""

    _function = F.avg_pool2d


class AvgPool3d(_Windows):
    """`functional.avg_pool3d` as a layer."""

    _function = F.avg_pool3d


class LPPool1d(Stateless):
    """`functional.lp_pool1d` as a layer."""

    _function = F.lp_pool1d


class LPPool2d(Stateless):
    """`functional.lp_pool2d` as a layer."""

    _function = F.lp_pool2d


class LPPool3d(Stateless):
    """`functional.lp_pool3d` as a layer."""

    _function = F.lp_pool3d


class AdaptiveAvgPool1d(Stateless):
    """`functional.adaptive_avg_pool1d` as a layer."""

    _function = F.adaptive_avg_pool1d


class AdaptiveAvgPool2d(Stateless):
    """`functional.adaptive_avg_pool2d` as a layer."""

    _function = F.adaptive_avg_pool2d


class AdaptiveAvgPool3d(Stateless):
    """`functional.adaptive_avg_pool3d` as a layer."""

    _function = F.adaptive_avg_pool3d


class AdaptiveMaxPool1d(Stateless):
    """`functional.adaptive_max_pool1d` as a layer."""

    _function = F.adaptive_max_pool1d


class AdaptiveMaxPool2d(Stateless):
    """`functional.adaptive_max_pool2d` as a layer."""

    _function = F.adaptive_max_pool2d


class AdaptiveMaxPool3d(Stateless):
    """`functional.adaptive_max_pool3d` as a layer."""

    _function = F.adaptive_max_pool3d
