"""Hooks for all modules, and another place from which PyTorch code imports `Module`."""

from tensorlib._core.publishing import publish as _publish
from tensorlib.nn._modules.hooks import register_module_forward_hook, register_module_forward_pre_hook
from tensorlib.nn._modules.module import Module

__all__ = ["Module", "register_module_forward_hook", "register_module_forward_pre_hook"]

_publish(__name__)
