"""Normalization layers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar

from tensorlib._core import dtypes
from tensorlib._core.layout import int_tuple
from tensorlib._core.tensor import Tensor, layout_in
from tensorlib.nn import functional as F
from tensorlib.nn._modules.module import Module
from tensorlib.nn._modules.parameter import blank
from tensorlib.ops.creation import empty
from tensorlib.ops.placement import Device

__all__ = [
    "BatchNorm1d", "BatchNorm2d", "BatchNorm3d", "GroupNorm", "InstanceNorm1d", "InstanceNorm2d",
    "InstanceNorm3d", "LayerNorm", "RMSNorm", "SyncBatchNorm",
]  # fmt: skip


def _fill(*pairs: tuple[Tensor | None, float]) -> None:
    for tensor, value in pairs:
        if tensor is not None:
            tensor.fill_(value)


class _Affine(Module):
    def __init__(
        self, shape: tuple[int, ...], weight: bool, bias: bool, device: Device, dtype: dtypes.dtype | None
    ) -> None:
        super().__init__()
        self.register_parameter("weight", blank(shape, device, dtype) if weight else None)
        self.register_parameter("bias", blank(shape, device, dtype) if weight and bias else None)

    def reset_parameters(self) -> None:
        """Set the weight to 1 and the bias to 0."""
        _fill((self.weight, 1), (self.bias, 0))


class LayerNorm(_Affine):
    """`functional.layer_norm` with its weight and bias."""

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        device: Device = None,
        dtype: dtypes.dtype | None = None,
    ) -> None:
        shape = int_tuple([normalized_shape])
        super().__init__(shape, elementwise_affine, bias, device, dtype)
        self._configure(normalized_shape=shape, eps=eps, elementwise_affine=elementwise_affine)
        self.reset_parameters()

    def forward(self, input: Tensor) -> Tensor:
        return F.layer_norm(input, self.normalized_shape, self.weight, self.bias, self.eps)


class RMSNorm(_Affine):
    """`functional.rms_norm` with its weight."""

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float | None = None,
        elementwise_affine: bool = True,
        device: Device = None,
        dtype: dtypes.dtype | None = None,
    ) -> None:
        shape = int_tuple([normalized_shape])
        super().__init__(shape, elementwise_affine, False, device, dtype)
        self._configure(normalized_shape=shape, eps=eps, elementwise_affine=elementwise_affine)
        self.reset_parameters()

    def forward(self, input: Tensor) -> Tensor:
        return F.rms_norm(input, self.normalized_shape, self.weight, self.eps)


class GroupNorm(_Affine):
    """`functional.group_norm` with its weight and bias."""

    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        eps: float = 1e-5,
        affine: bool = True,
        device: Device = None,
        dtype: dtypes.dtype | None = None,
        *,
        bias: bool = True,
    ) -> None:
        if num_groups < 1 or num_channels % num_groups:
            raise ValueError(f"GroupNorm: {num_channels} channels do not make {num_groups} groups")
        super().__init__((num_channels,), affine, bias, device, dtype)
        self._configure(num_groups=num_groups, num_channels=num_channels, eps=eps, affine=affine)
        self.reset_parameters()

    def forward(self, input: Tensor) -> Tensor:
        return F.group_norm(input, self.num_groups, self.weight, self.bias, self.eps)


class _NormBase(_Affine):
    _ranks: ClassVar[tuple[int, ...]]
    _version = 2  # since PyTorch counts batches

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        device: Device = None,
        dtype: dtypes.dtype | None = None,
        *,
        bias: bool = True,
    ) -> None:
        shape = (num_features,)
        super().__init__(shape, affine, bias, device, dtype)
        self._configure(
            num_features=num_features,
            eps=eps,
            momentum=momentum,
            affine=affine,
            track_running_stats=track_running_stats,
        )
        for name, size, element in (
            ("running_mean", shape, dtype),
            ("running_var", shape, dtype),
            ("num_batches_tracked", (), dtypes.int64),
        ):
            self.register_buffer(
                name, empty(size, dtype=element, device=device) if track_running_stats else None
            )
        self.reset_parameters()

    def reset_running_stats(self) -> None:
        """Set the mean to 0 and the variance to 1."""
        _fill((self.running_mean, 0), (self.running_var, 1), (self.num_batches_tracked, 0))

    def reset_parameters(self) -> None:
        """Restore the starting statistics, weight and bias."""
        self.reset_running_stats()
        super().reset_parameters()

    def _check_input_dim(self, input: Tensor) -> None:
        name = type(self).__name__
        if len(layout_in(name, input).shape) not in self._ranks:
            raise ValueError(
                f"{name}: expected {' or '.join(map(str, self._ranks))} dimensions: {input._layout}"
            )

    def _operands(self, input: Tensor) -> tuple[Tensor, ...]:
        self._check_input_dim(input)
        return self.running_mean, self.running_var, self.weight, self.bias


class _BatchNorm(_NormBase):
    def forward(self, input: Tensor) -> Tensor:
        mean, variance, weight, bias = self._operands(input)
        return F.batch_norm(input, mean, variance, weight, bias, self.training or mean is None, eps=self.eps)


class _InstanceNorm(_NormBase):
    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = False,
        track_running_stats: bool = False,
        device: Device = None,
        dtype: dtypes.dtype | None = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__(num_features, eps, momentum, affine, track_running_stats, device, dtype, bias=bias)

    def forward(self, input: Tensor) -> Tensor:
        mean, variance, weight, bias = self._operands(input)
        x = input if input.ndim == self._ranks[-1] else input.unsqueeze(0)
        result = F.instance_norm(x, mean, variance, weight, bias, self.training or mean is None, eps=self.eps)
        return result.reshape(input.shape)


class BatchNorm1d(_BatchNorm):
    """`functional.batch_norm` over one dimension, with its statistics. It runs after `eval()`."""

    _ranks = (2, 3)


class BatchNorm2d(_BatchNorm):
    """`functional.batch_norm` over two dimensions, with its statistics. It runs after `eval()`."""

    _ranks = (4,)


class BatchNorm3d(_BatchNorm):
    """`functional.batch_norm` over three dimensions, with its statistics. It runs after `eval()`."""

    _ranks = (5,)


class SyncBatchNorm(_BatchNorm):
    """A batch norm over up to three dimensions: only training would share statistics between processes."""

    _ranks = (2, 3, 4, 5)

    def __init__(self, *arguments: Any, process_group: object = None, **options: Any) -> None:
        super().__init__(*arguments[:5], *arguments[6:], **options)


class InstanceNorm1d(_InstanceNorm):
    """`functional.instance_norm` over one dimension."""

    _ranks = (2, 3)


class InstanceNorm2d(_InstanceNorm):
    """`functional.instance_norm` over two dimensions."""

    _ranks = (3, 4)


class InstanceNorm3d(_InstanceNorm):
    """`functional.instance_norm` over three dimensions."""

    _ranks = (4, 5)
