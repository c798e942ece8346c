// Stable sorting, as far as it is needed.
#pragma once

#include "kernels/common.h"

namespace tl::TL_TARGET {

// Integers that ascend in the order wanted. The zeros are equal, and so are all NaNs, which are the largest.
TL_INLINE Ints sort_keys(Floats x, bool descending) {
    const Ints magnitude = bit_cast<Ints>(abs(x));
    const Ints keys = x != x ? 0x7FC00000 + Ints{} : x < 0 ? -magnitude : magnitude;
    return descending ? -keys : keys;
}

// The positions of the `count` least keys, in order. The keys are above INT32_MIN and below INT32_MAX, and
// have room for whole vectors.
void first_in_order(int32_t *positions, int64_t count, int32_t *keys, int64_t length);

} // namespace tl::TL_TARGET
