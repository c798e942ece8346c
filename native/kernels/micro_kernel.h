// The innermost product, shared by GEMM, convolution and attention.
#pragma once

#include "kernels/common.h"

namespace tl::TL_TARGET {

// The right operand is cut into panels of this many columns, each stored as [depth][kPanel].
constexpr int kPanel = kTileVectors * kLanes;

TL_INLINE int64_t whole_panels(int64_t columns) { return round_up(columns, kPanel); }

// Up to kTileRows rows of float32.
struct Strip {
    const float *data;
    int64_t stride; // in floats
};

struct Panels {
    tl_address data;
    int64_t stride; // from one panel to the next, in bytes
    int dtype;      // float16 or float32
};

// Memory to pull into the cache meanwhile: `bytes` from each of a run of panels.
struct Prefetch {
    tl_address data = 0;
    int64_t stride = 0, bytes = 0;
};

// c (+)= a b. Writes whole panels, so rows of c are padded.
void multiply_strip(int rows, int64_t columns, int64_t depth, Strip a, Panels b, float *c, int64_t c_stride,
                    bool accumulate, Prefetch prefetch = {});

// The height of the next strip. The last two share their rows, since a thin strip is slow.
TL_INLINE int strip_height(int64_t rows_left) {
    if (rows_left <= kTileRows) return static_cast<int>(rows_left);
    return rows_left < 2 * kTileRows ? static_cast<int>(rows_left + 1) / 2 : kTileRows;
}

// Packs a strided [depth, columns] matrix into `to`, keeping its dtype and padding with zeros.
Panels pack_panels(void *to, int dtype, tl_address from, int64_t row_stride, int64_t column_stride,
                   int64_t depth, int64_t columns);

} // namespace tl::TL_TARGET
