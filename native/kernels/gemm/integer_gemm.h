// Packed 8-bit weights: panels in the layout and the dtype of the target's IntegerKernel, and then each
// column's sum as int32.
#pragma once

#include "kernels/common.h"

namespace tl::TL_TARGET {

int64_t packed_integer_bytes(int64_t k, int64_t n);
void pack_integers(int dtype, int64_t k, int64_t n, int64_t row_stride, int64_t column_stride, tl_address out,
                   tl_address b);

} // namespace tl::TL_TARGET
