// Products of two half operands, by an instruction that multiplies halves and adds in float32.
// The sums are those of the float32 micro-kernel, bit for bit.
#include "kernels/register_tile.h"

namespace tl::TL_TARGET {

void multiply_halves(int rows, int64_t columns, int64_t depth, StripOf<Half> a, Panels b, float *c,
                     int64_t c_stride, bool accumulate, Prefetch prefetch) {
    strip<kTileRows, Half, Half>(rows, columns, depth, a, b, c, c_stride, accumulate, prefetch);
}

} // namespace tl::TL_TARGET
