// Loops over a tile of sums that unroll fully, so that it stays in registers.
#pragma once

#include "kernels/common.h"

namespace tl::TL_TARGET {

// Hides where an address came from. Left to itself, GCC derives one for each row and step ahead of a loop,
// and runs out of registers.
TL_INLINE tl_address opaque(tl_address value) {
    asm("" : "+r"(value));
    return value;
}

// Calls step(sum, row, first column) for each vector of a tile.
template <int Rows, int Vectors, class Step>
TL_INLINE void for_each_sum(Floats (&sums)[Rows][Vectors], const Step &step) {
#pragma GCC unroll 32
    for (int i = 0; i < Rows * Vectors; i++)
        step(sums[i / Vectors][i % Vectors], i / Vectors, i % Vectors * kLanes);
}

// Calls step(sum, its place in a matrix).
template <int Rows, int Vectors, class T, class Step>
TL_INLINE void walk_tile(Floats (&sums)[Rows][Vectors], T *corner, int64_t stride, const Step &step) {
    for_each_sum(sums, [&](Floats &sum, int row, int i) TL_LAMBDA {
        if (row > 0 && i == 0) corner = at<T>(opaque(address_of(corner + stride)));
        step(sum, corner + i);
    });
}

template <int Rows, int Vectors, class T>
TL_INLINE void store_tile(Floats (&sums)[Rows][Vectors], T *corner, int64_t stride) {
    walk_tile(sums, corner, stride, [](Floats &sum, T *to) TL_LAMBDA { store(to, sum); });
}

} // namespace tl::TL_TARGET
