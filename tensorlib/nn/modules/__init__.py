"""The places from which PyTorch code imports helpers and base classes."""

import sys as _sys
from typing import Any as _Any

from tensorlib.nn._modules.module import Module as Module
from tensorlib.nn.modules import batchnorm as batchnorm
from tensorlib.nn.modules import conv as conv
from tensorlib.nn.modules import module as module
from tensorlib.nn.modules import utils as utils


def __getattr__(name: str) -> _Any:
    """Every layer is here as well."""
    if not isinstance(layer := vars(_sys.modules["tensorlib.nn"]).get(name), type):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return layer
