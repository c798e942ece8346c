"""PyTorch-style eager tensors whose half dtype is fast and trustworthy on a CPU."""

from math import e as e
from math import inf as inf
from math import nan as nan
from math import pi as pi

from tensorlib import cuda as cuda
from tensorlib import linalg as linalg
from tensorlib import nn as nn
from tensorlib import safetensors as safetensors
from tensorlib._core.arrays import from_numpy as from_numpy
from tensorlib._core.dispatch import has_kernel as has_kernel
from tensorlib._core.dispatch import is_native as is_native
from tensorlib._core.dispatch import kernel_table as kernel_table
from tensorlib._core.dtypes import bfloat16 as bfloat16
from tensorlib._core.dtypes import bool_ as _bool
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
from tensorlib.ops.attention import *
from tensorlib.ops.binary import *
from tensorlib.ops.comparison import *
from tensorlib.ops.conv_transpose import *
from tensorlib.ops.conversion import *
from tensorlib.ops.convolution import *
from tensorlib.ops.creation import *
from tensorlib.ops.detection import *
from tensorlib.ops.einsum import *
from tensorlib.ops.exchange import *
from tensorlib.ops.exchange import _rebuild_tensor as _rebuild_tensor
from tensorlib.ops.formula import *
from tensorlib.ops.fourier import *
from tensorlib.ops.gguf import *
from tensorlib.ops.gradients import *
from tensorlib.ops.indexing import *
from tensorlib.ops.joining import *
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
newaxis = None

_publish(__name__)
