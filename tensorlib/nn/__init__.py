"""Layers under PyTorch's names. `nn.functional` has the same operations as functions."""

from tensorlib._core.publishing import publish as _publish
from tensorlib.nn import attention as attention
from tensorlib.nn import common_types as common_types
from tensorlib.nn import functional as functional
from tensorlib.nn import init as init
from tensorlib.nn import modules as modules
from tensorlib.nn import parameter as parameter
from tensorlib.nn import utils as utils
from tensorlib.nn._modules.activations import *
from tensorlib.nn._modules.attention import *
from tensorlib.nn._modules.containers import *
from tensorlib.nn._modules.linear import *
from tensorlib.nn._modules.losses import *
from tensorlib.nn._modules.module import *
from tensorlib.nn._modules.normalization import *
from tensorlib.nn._modules.packing import *
from tensorlib.nn._modules.padding import *
from tensorlib.nn._modules.parameter import *
from tensorlib.nn._modules.pooling import *
from tensorlib.nn._modules.recurrent import *
from tensorlib.nn._modules.stateless import *
from tensorlib.nn._modules.transformer import *

_publish(__name__)
