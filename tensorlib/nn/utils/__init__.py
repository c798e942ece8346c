"""Weights that are computed from others, sequences of unequal lengths, and layers without starting values."""

from tensorlib._core.publishing import publish as _publish
from tensorlib.nn.utils import parametrizations as parametrizations
from tensorlib.nn.utils import parametrize as parametrize
from tensorlib.nn.utils import rnn as rnn
from tensorlib.nn.utils._building import *
from tensorlib.nn.utils._recomputing import *

_publish(__name__)
