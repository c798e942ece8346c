"""Functions under the names that `torch.special` gives them."""

from tensorlib.ops.binary import xlogy
from tensorlib.ops.softmax import log_softmax, softmax
from tensorlib.ops.special_functions import erfinv, i0, sinc
from tensorlib.ops.special_functions import lgamma as gammaln
from tensorlib.ops.statistics import logsumexp
from tensorlib.ops.unary import erf, erfc, exp2, expm1, log1p, logit, round
from tensorlib.ops.unary import sigmoid as expit

__all__ = [
    "erf", "erfc", "erfinv", "exp2", "expit", "expm1", "gammaln", "i0", "log1p", "log_softmax", "logit",
    "logsumexp", "round", "sinc", "softmax", "xlogy",
]  # fmt: skip
