"""Another place from which PyTorch code imports `Module`."""

from tensorlib.nn._modules.module import Module

__all__ = ["Module"]
