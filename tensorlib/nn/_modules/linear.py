"""Layers with a weight matrix or kernel."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from tensorlib._core import dtypes
from tensorlib._core.multipliers import Products
from tensorlib._core.tensor import Tensor
from tensorlib._core.windows import Sizes, sizes_for
from tensorlib.amp import autocast_input
from tensorlib.nn import functional as F
from tensorlib.nn._drawing import draw
from tensorlib.nn._modules.module import Module
from tensorlib.nn._modules.parameter import Parameter, blank
from tensorlib.ops.conv_transpose import pack_conv_transpose_weight
from tensorlib.ops.conv_weights import pack_conv_weight
from tensorlib.ops.packing import pack_linear_weight
from tensorlib.ops.placement import Device

__all__ = [
    "Conv1d", "Conv2d", "Conv3d", "ConvTranspose1d", "ConvTranspose2d", "ConvTranspose3d", "Embedding",
    "Linear",
]  # fmt: skip


def packed_matrices(products: Products, **weights: Tensor) -> dict[str, Any]:
    """Those that have a packed form."""
    return {
        name: pack_linear_weight(weight, products=products)
        for name, weight in weights.items()
        if weight.dtype in dtypes.KERNEL_FLOATS
    }


class Linear(Module):
    """`input @ weight.T + bias`."""

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: Device = None,
        dtype: dtypes.dtype | None = None,
    ) -> None:
        super().__init__()
        self._configure(in_features=in_features, out_features=out_features)
        self.weight = blank((out_features, in_features), device, dtype)
        self.register_parameter("bias", blank((out_features,), device, dtype) if bias else None)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw new starting values."""
        draw(self.weight.shape[1], self.weight, self.bias)

    def forward(self, input: Tensor) -> Tensor:
        return F.linear(autocast_input(input, self.weight), self.weight, self.bias)

    def _packed_attributes(self, products: Products) -> dict[str, Any]:
        return packed_matrices(products, weight=self.weight)

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, bias={self.bias is not None}"


class Embedding(Module):
    """A table with a vector for each index."""

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        sparse: bool = False,
        _weight: Tensor | None = None,
        _freeze: bool = False,
        device: Device = None,
        dtype: dtypes.dtype | None = None,
    ) -> None:
        super().__init__()
        self._configure(num_embeddings=num_embeddings, embedding_dim=embedding_dim, padding_idx=padding_idx)
        self.max_norm, self.norm_type = max_norm, norm_type
        self.scale_grad_by_freq, self.sparse = scale_grad_by_freq, sparse
        shape = num_embeddings, embedding_dim
        if padding_idx is not None:
            if not -num_embeddings <= padding_idx < num_embeddings:
                raise IndexError(f"Embedding: padding_idx {padding_idx} is outside {num_embeddings} rows")
            self.padding_idx = padding_idx % num_embeddings
        self.weight = blank(shape, device, dtype) if _weight is None else Parameter(_weight)
        if self.weight.shape != shape:
            raise ValueError(
                f"Embedding: the weight is {self.weight._layout}, and not of shape {list(shape)}"
            )
        if _weight is None:
            self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw new starting values."""
        self.weight.normal_()
        if self.padding_idx is not None:
            self.weight[self.padding_idx].zero_()

    @classmethod
    def from_pretrained(
        cls, embeddings: Tensor, freeze: bool = True, padding_idx: int | None = None, **options: Any
    ) -> Embedding:
        """A table that shares this matrix's memory."""
        rows, width = embeddings.shape
        return cls(rows, width, padding_idx, _weight=embeddings, **options)

    def forward(self, input: Tensor) -> Tensor:
        return F.embedding(input, self.weight, self.padding_idx, self.max_norm, self.norm_type)


class _ConvNd(Module):
    _rank: ClassVar[int]
    _convolve: ClassVar[Callable[..., Tensor]]
    padding_mode, transposed = "zeros", False

    def __init__(self, in_channels: int, out_channels: int, groups: int, **geometry: Sizes | str) -> None:
        super().__init__()
        name = type(self).__name__
        if groups < 1 or in_channels % groups or out_channels % groups:
            raise ValueError(f"{name}: {in_channels} and {out_channels} channels do not make {groups} groups")
        sizes = {
            key: value if isinstance(value, str) else sizes_for(name, key, value, self._rank)
            for key, value in geometry.items()
        }
        self._configure(in_channels=in_channels, out_channels=out_channels, **sizes, groups=groups)

    def _add_weights(
        self, rows: int, columns: int, bias: bool, device: Device, dtype: dtypes.dtype | None
    ) -> None:
        shape = (rows, columns // self.groups, *self.kernel_size)
        self.weight = blank(shape, device, dtype)
        self.register_parameter("bias", blank((self.out_channels,), device, dtype) if bias else None)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw new starting values."""
        draw(math.prod(self.weight.shape[1:]), self.weight, self.bias)


class _Conv(_ConvNd):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes | str = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: Device = None,
        dtype: dtypes.dtype | None = None,
    ) -> None:
        super().__init__(
            in_channels,
            out_channels,
            groups,
            kernel_size=kernel_size,
            stride=stride,
            padding=padding,
            dilation=dilation,
        )
        if padding_mode not in ("zeros", "reflect", "replicate", "circular"):
            raise ValueError(f"{type(self).__name__}: unknown padding_mode {padding_mode!r}")
        if isinstance(padding, str) and padding != "valid" and (padding != "same" or max(self.stride) > 1):
            raise ValueError(
                f"{type(self).__name__}: padding {padding!r} is neither 'valid' nor 'same' at stride 1"
            )
        self.padding_mode, self.output_padding = padding_mode, (0,) * self._rank
        self._add_weights(out_channels, in_channels, bias, device, dtype)

    def forward(self, input: Tensor) -> Tensor:
        return self._conv_forward(input, self.weight, self.bias)

    @property
    def _reversed_padding_repeated_twice(self) -> list[int]:
        """The padding as `F.pad` takes it. Overrides of `_conv_forward` read it."""
        if isinstance(self.padding, str):
            steps = self.dilation if self.padding == "same" else (0,) * self._rank
            totals = [step * (size - 1) for step, size in zip(steps, self.kernel_size, strict=True)]
        else:
            totals = [2 * each for each in self.padding]
        return [side for total in reversed(totals) for side in (total // 2, total - total // 2)]

    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        input, padding = autocast_input(input, weight), self.padding
        if self.padding_mode != "zeros" and padding != "valid":
            input, padding = F.pad(input, self._reversed_padding_repeated_twice, self.padding_mode), 0
        return type(self)._convolve(input, weight, bias, self.stride, padding, self.dilation, self.groups)

    def _packed_attributes(self, products: Products) -> dict[str, Any]:
        if self.weight.dtype not in dtypes.KERNEL_FLOATS:
            return {}
        return {"weight": pack_conv_weight(self.weight, self.groups, products=products)}


class _ConvTranspose(_ConvNd):
    transposed = True

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes = 0,
        output_padding: Sizes = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Sizes = 1,
        padding_mode: str = "zeros",
        device: Device = None,
        dtype: dtypes.dtype | None = None,
    ) -> None:
        super().__init__(
            in_channels,
            out_channels,
            groups,
            kernel_size=kernel_size,
            stride=stride,
            padding=padding,
            output_padding=output_padding,
            dilation=dilation,
        )
        if padding_mode != "zeros":
            raise ValueError(f"{type(self).__name__}: padding_mode must be 'zeros', not {padding_mode!r}")
        self._add_weights(in_channels, out_channels, bias, device, dtype)

    def _output_padding(
        self,
        input: Tensor,
        output_size: Sequence[int] | None,
        stride: Sequence[int],
        padding: Sequence[int],
        kernel_size: Sequence[int],
        num_spatial_dims: int,
        dilation: Sequence[int] | None = None,
    ) -> Sequence[int]:
        """Overrides of `forward` call it, so it has PyTorch's arguments."""
        if output_size is None:
            return self.output_padding
        sizes = input.shape[-num_spatial_dims:], output_size[-num_spatial_dims:]
        extra = tuple(
            new - ((old - 1) * step - 2 * pad + spread * (kernel - 1) + 1)
            for old, new, step, pad, kernel, spread in zip(
                *sizes, stride, padding, kernel_size, dilation or (1,) * num_spatial_dims, strict=True
            )
        )
        if not all(0 <= each < step for each, step in zip(extra, stride, strict=True)):
            raise ValueError(f"{type(self).__name__}: {input._layout} cannot give a size of {output_size}")
        return extra

    def forward(self, input: Tensor, output_size: Sequence[int] | None = None) -> Tensor:
        input, geometry = autocast_input(input, self.weight), (self.stride, self.padding)
        extra = self._output_padding(
            input, output_size, *geometry, self.kernel_size, self._rank, self.dilation
        )
        return type(self)._convolve(
            input, self.weight, self.bias, *geometry, extra, self.groups, self.dilation
        )

    def _packed_attributes(self, products: Products) -> dict[str, Any]:
        if self.weight.dtype not in dtypes.KERNEL_FLOATS:
            return {}
        geometry = self.stride, self.dilation, self.groups
        return {"weight": pack_conv_transpose_weight(self.weight, *geometry, products=products)}


class Conv1d(_Conv):
    """A convolution over one dimension."""

    _rank, _convolve = 1, F.conv1d


class Conv2d(_Conv):
    """A convolution over two dimensions."""

    _rank, _convolve = 2, F.conv2d


class Conv3d(_Conv):
    """A convolution over three dimensions."""

    _rank, _convolve = 3, F.conv3d


class ConvTranspose1d(_ConvTranspose):
    """A transposed convolution over one dimension."""

    _rank, _convolve = 1, F.conv_transpose1d


class ConvTranspose2d(_ConvTranspose):
    """A transposed convolution over two dimensions."""

    _rank, _convolve = 2, F.conv_transpose2d


class ConvTranspose3d(_ConvTranspose):
    """A transposed convolution over three dimensions."""

    _rank, _convolve = 3, F.conv_transpose3d
