#pragma once

#include "tensorlib.h"

namespace tl {

// Converts `count` strided elements, one at a time. Targets vectorize the pairs that are hot.
void cast_elements(int to, tl_address out, int64_t out_stride, int from, tl_address in, int64_t in_stride,
                   int64_t count);

} // namespace tl
