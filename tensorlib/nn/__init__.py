"""Layers under PyTorch's names. `nn.functional` has the same operations as functions."""

from tensorlib.nn import functional as functional
from tensorlib.nn import init as init
from tensorlib.nn._modules.activations import *
from tensorlib.nn._modules.attention import *
from tensorlib.nn._modules.containers import *
from tensorlib.nn._modules.linear import *
from tensorlib.nn._modules.module import *
from tensorlib.nn._modules.normalization import *
from tensorlib.nn._modules.padding import *
from tensorlib.nn._modules.parameter import *
from tensorlib.nn._modules.pooling import *
from tensorlib.nn._modules.recurrent import *
from tensorlib.nn._modules.stateless import *

# Pickles name a class's public place, so the private files may move.
for _layer in list(vars().values()):
    if isinstance(_layer, type):
        _layer.__module__ = __name__
