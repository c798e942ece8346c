"""The places from which PyTorch code imports helpers and base classes."""

from tensorlib.nn._modules.module import Module as Module
from tensorlib.nn.modules import batchnorm as batchnorm
from tensorlib.nn.modules import module as module
from tensorlib.nn.modules import utils as utils
