"""Activation layers."""

from tensorlib._core import dtypes
from tensorlib._core.tensor import Tensor
from tensorlib.nn import functional as F
from tensorlib.nn._modules.module import Module
from tensorlib.nn._modules.parameter import blank
from tensorlib.nn._modules.stateless import Stateless
from tensorlib.ops.placement import Device

__all__ = [
    "CELU", "ELU", "GELU", "GLU", "Hardshrink", "Hardsigmoid", "Hardswish", "Hardtanh", "LeakyReLU",
    "LogSigmoid", "LogSoftmax", "Mish", "PReLU", "ReLU", "ReLU6", "SELU", "SiLU", "Sigmoid", "Softmax",
    "Softmin", "Softplus", "Softshrink", "Softsign", "Tanh", "Tanhshrink", "Threshold",
]  # fmt: skip


class ReLU(Stateless):
    """`functional.relu` as a layer."""

    _function = F.relu


class ReLU6(Stateless):
    """`functional.relu6` as a layer."""

    _function = F.relu6


class LeakyReLU(Stateless):
    """`functional.leaky_relu` as a layer."""

    _function = F.leaky_relu


class ELU(Stateless):
    """`functional.elu` as a layer."""

    _function = F.elu


class SELU(Stateless):
    """`functional.selu` as a layer."""

    _function = F.selu


class CELU(Stateless):
    """`functional.celu` as a layer."""

    _function = F.celu


class GELU(Stateless):
    """`functional.gelu` as a layer."""

    _function = F.gelu


class SiLU(Stateless):
    """`functional.silu` as a layer."""

    _function = F.silu


class Mish(Stateless):
    """`functional.mish` as a layer."""

    _function = F.mish


class Sigmoid(Stateless):
    """`functional.sigmoid` as a layer."""

    _function = F.sigmoid


class Tanh(Stateless):
    """`functional.tanh` as a layer."""

    _function = F.tanh


class Hardsigmoid(Stateless):
    """`functional.hardsigmoid` as a layer."""

    _function = F.hardsigmoid


class Hardswish(Stateless):
    """`functional.hardswish` as a layer."""

    _function = F.hardswish


class Hardtanh(Stateless):
    """`functional.hardtanh` as a layer."""

    _function = F.hardtanh


class Hardshrink(Stateless):
    """`functional.hardshrink` as a layer."""

    _function = F.hardshrink


class Softshrink(Stateless):
    """`functional.softshrink` as a layer."""

    _function = F.softshrink


class Softplus(Stateless):
    """`functional.softplus` as a layer."""

    _function = F.softplus


class Softsign(Stateless):
    """`functional.softsign` as a layer."""

    _function = F.softsign


class Tanhshrink(Stateless):
    """`functional.tanhshrink` as a layer."""

    _function = F.tanhshrink


class LogSigmoid(Stateless):
    """`functional.logsigmoid` as a layer."""

    _function = F.logsigmoid


class Threshold(Stateless):
    """`functional.threshold` as a layer."""

    _function = F.threshold


class GLU(Stateless):
    """`functional.glu` as a layer."""

    _function = F.glu


class Softmin(Stateless):
    """`functional.softmin` as a layer."""

    _function = F.softmin


class Softmax(Stateless):
    """`functional.softmax` as a layer."""

    _function = F.softmax


class LogSoftmax(Stateless):
    """`functional.log_softmax` as a layer."""

    _function = F.log_softmax


class PReLU(Module):
    """`functional.prelu` with its slopes as a parameter."""

    def __init__(
        self,
        num_parameters: int = 1,
        init: float = 0.25,
        device: Device = None,
        dtype: dtypes.dtype | None = None,
    ) -> None:
        super().__init__()
        self._configure(num_parameters=num_parameters)
        self.init, self.weight = init, blank((num_parameters,), device, dtype)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Restore the starting slope."""
        self.weight.fill_(self.init)

    def forward(self, input: Tensor) -> Tensor:
        return F.prelu(input, self.weight)
