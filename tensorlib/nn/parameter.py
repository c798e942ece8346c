"""Another place from which PyTorch code imports `Parameter` and `Buffer`."""

from tensorlib.nn._modules.parameter import Buffer, Parameter

__all__ = ["Buffer", "Parameter"]
