"""Neural-network operations as functions, under PyTorch's names."""

from tensorlib._core.publishing import publish as _publish
from tensorlib.nn.functional._activations import *
from tensorlib.nn.functional._adaptive_pooling import *
from tensorlib.nn.functional._distributions import *
from tensorlib.nn.functional._embedding import *
from tensorlib.nn.functional._grids import *
from tensorlib.nn.functional._interpolation import *
from tensorlib.nn.functional._losses import *
from tensorlib.nn.functional._multi_head import *
from tensorlib.nn.functional._normalization import *
from tensorlib.nn.functional._padding import *
from tensorlib.nn.functional._patches import *
from tensorlib.nn.functional._pooling import *
from tensorlib.nn.functional._regions import *
from tensorlib.nn.functional._resampling import *
from tensorlib.ops.attention import rotary_embedding as rotary_embedding
from tensorlib.ops.attention import scaled_dot_product_attention as scaled_dot_product_attention
from tensorlib.ops.conv_transpose import conv_transpose1d as conv_transpose1d
from tensorlib.ops.conv_transpose import conv_transpose2d as conv_transpose2d
from tensorlib.ops.conv_transpose import conv_transpose3d as conv_transpose3d
from tensorlib.ops.convolution import conv1d as conv1d
from tensorlib.ops.convolution import conv2d as conv2d
from tensorlib.ops.convolution import conv3d as conv3d
from tensorlib.ops.matmul import linear as linear
from tensorlib.ops.recurrence import recurrent_scan as recurrent_scan
from tensorlib.ops.unary import gelu as gelu
from tensorlib.ops.unary import sigmoid as sigmoid
from tensorlib.ops.unary import tanh as tanh

_publish(__name__)
