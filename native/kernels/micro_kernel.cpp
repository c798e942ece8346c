#include "kernels/register_tile.h"

namespace tl::TL_TARGET {

void multiply_strip(int rows, int64_t columns, int64_t depth, Strip a, Panels b, float *c, int64_t c_stride,
                    bool accumulate, Prefetch prefetch) {
    const auto run = b.dtype == TL_FLOAT16 ? strip<kTileRows, float, Half> : strip<kTileRows, float, float>;
    run(rows, columns, depth, a, b, c, c_stride, accumulate, prefetch);
}

} // namespace tl::TL_TARGET
