"""PyTorch-style eager tensors whose half dtype is fast and trustworthy on a CPU."""

from math import e as e
from math import inf as inf
from math import nan as nan
from math import pi as pi

from tensorlib import _dynamo as _dynamo
from tensorlib import _einops as _einops
from tensorlib import amp as amp
from tensorlib import autograd as autograd
from tensorlib import backends as backends
from tensorlib import compiler as compiler
from tensorlib import cuda as cuda
from tensorlib import distributed as distributed
from tensorlib import fft as fft
from tensorlib import fx as fx
from tensorlib import jit as jit
from tensorlib import linalg as linalg
from tensorlib import nn as nn
from tensorlib import safetensors as safetensors
from tensorlib import special as special
from tensorlib import utils as utils
from tensorlib._core.arrays import from_numpy as from_numpy
from tensorlib._core.dispatch import has_kernel as has_kernel
from tensorlib._core.dispatch import is_native as is_native
from tensorlib._core.dispatch import kernel_table as kernel_table
from tensorlib._core.dtypes import bfloat16 as bfloat16
from tensorlib._core.dtypes import bool_ as _bool
from tensorlib._core.dtypes import complex64 as complex64
from tensorlib._core.dtypes import complex128 as complex128
from tensorlib._core.dtypes import dtype as dtype
from tensorlib._core.dtypes import float16 as float16
from tensorlib._core.dtypes import float32 as float32
from tensorlib._core.dtypes import float64 as float64
from tensorlib._core.dtypes import int8 as int8
from tensorlib._core.dtypes import int16 as int16
from tensorlib._core.dtypes import int32 as int32
from tensorlib._core.dtypes import int64 as int64
from tensorlib._core.dtypes import promote_types as promote_types
from tensorlib._core.dtypes import uint8 as uint8
from tensorlib._core.dtypes import uint16 as uint16
from tensorlib._core.dtypes import uint32 as uint32
from tensorlib._core.dtypes import uint64 as uint64
from tensorlib._core.layout import Size as Size
from tensorlib._core.multipliers import has_fast_int16 as has_fast_int16
from tensorlib._core.publishing import publish as _publish
from tensorlib._core.results import MinAndMax as MinAndMax
from tensorlib._core.results import ValuesAndIndices as ValuesAndIndices
from tensorlib._core.runtime import cpu_target as cpu_target
from tensorlib._core.runtime import cpu_targets as cpu_targets
from tensorlib._core.runtime import empty_cache as empty_cache
from tensorlib._core.runtime import get_half_accumulation as get_half_accumulation
from tensorlib._core.runtime import get_num_threads as get_num_threads
from tensorlib._core.runtime import has_half_accumulation as has_half_accumulation
from tensorlib._core.runtime import num_threads as num_threads
from tensorlib._core.runtime import set_half_accumulation as set_half_accumulation
from tensorlib._core.runtime import set_num_threads as set_num_threads
from tensorlib._core.tensor import Tensor as Tensor
from tensorlib._recording.recorded import *
from tensorlib.amp import autocast as autocast
from tensorlib.amp import get_autocast_dtype as get_autocast_dtype
from tensorlib.amp import is_autocast_enabled as is_autocast_enabled
from tensorlib.backends import set_float32_matmul_precision as set_float32_matmul_precision
from tensorlib.compiler import compile as compile
from tensorlib.ops.attention import *
from tensorlib.ops.binary import *
from tensorlib.ops.comparison import *
from tensorlib.ops.complex_numbers import *
from tensorlib.ops.conv_transpose import *
from tensorlib.ops.conversion import *
from tensorlib.ops.convolution import *
from tensorlib.ops.creation import *
from tensorlib.ops.detection import *
from tensorlib.ops.diagonals import *
from tensorlib.ops.einsum import *
from tensorlib.ops.exchange import *
from tensorlib.ops.exchange import _rebuild_tensor as _rebuild_tensor
from tensorlib.ops.formula import *
from tensorlib.ops.fourier import *
from tensorlib.ops.frequencies import *
from tensorlib.ops.gguf import *
from tensorlib.ops.gradients import *
from tensorlib.ops.indexing import *
from tensorlib.ops.joining import *
from tensorlib.ops.legacy_types import *
from tensorlib.ops.matmul import *
from tensorlib.ops.memory_formats import *
from tensorlib.ops.operators import *
from tensorlib.ops.overflow import *
from tensorlib.ops.ownership import *
from tensorlib.ops.packing import *
from tensorlib.ops.placement import *
from tensorlib.ops.printing import *
from tensorlib.ops.products import *
from tensorlib.ops.python_values import *
from tensorlib.ops.python_values import _assert as _assert
from tensorlib.ops.quantization import *
from tensorlib.ops.quantized_layers import *
from tensorlib.ops.random import *
from tensorlib.ops.rearranging import *
from tensorlib.ops.reductions import *
from tensorlib.ops.scans import *
from tensorlib.ops.scattering import *
from tensorlib.ops.searching import *
from tensorlib.ops.selection import *
from tensorlib.ops.softmax import *
from tensorlib.ops.sorting import *
from tensorlib.ops.special_functions import *
from tensorlib.ops.spectra import *
from tensorlib.ops.spectrograms import *
from tensorlib.ops.splitting import *
from tensorlib.ops.statistics import *
from tensorlib.ops.trees import *
from tensorlib.ops.type_info import *
from tensorlib.ops.unary import *
from tensorlib.ops.view_chains import *
from tensorlib.ops.views import *

__version__ = "0.1.0"

bool = _bool
half = float16
float = float32
double = float64
short = int16
int = int32
long = int64
cfloat = complex64
cdouble = complex128
newaxis = None

_publish(__name__)

# PyTorch has these in both places. They come last, so that their address stays the other one.
adaptive_avg_pool1d = nn.functional.adaptive_avg_pool1d
avg_pool1d = nn.functional.avg_pool1d
celu = nn.functional.celu
cosine_similarity = nn.functional.cosine_similarity
group_norm = nn.functional.group_norm
layer_norm = nn.functional.layer_norm
max_pool1d = nn.functional.max_pool1d
max_pool2d = nn.functional.max_pool2d
max_pool3d = nn.functional.max_pool3d
pixel_shuffle = nn.functional.pixel_shuffle
pixel_unshuffle = nn.functional.pixel_unshuffle
prelu = nn.functional.prelu
rms_norm = nn.functional.rms_norm
selu = nn.functional.selu
det = linalg.det
inverse = linalg.inv
slogdet = linalg.slogdet
