// Gives each of up to kLanes rows a lane, so that work along the rows needs no shuffles.
#pragma once

#include "kernels/common.h"

namespace tl::TL_TARGET {

// A vector for each of `count` columns. Spare lanes repeat the last row, and `to` has room for whole blocks.
template <class T>
TL_INLINE void read_lanes(Floats *to, const T *from, int64_t stride, int64_t rows, int64_t count) {
    for_each_vector(count, [=](int64_t first, int64_t columns) TL_LAMBDA {
        Floats block[kLanes];
#pragma GCC unroll 16
        for (int i = 0; i < kLanes; i++)
            block[i] = load_some(from + smaller(i, rows - 1) * stride + first, columns);
        transpose(block);
#pragma GCC unroll 16
        for (int i = 0; i < kLanes; i++) to[first + i] = block[i];
    });
}

// Up to this length, merging a vector's lanes would cost more than a row itself.
constexpr int64_t kShortRow = 32;

// `read_lanes` for the next of some short rows that follow each other.
template <class T>
TL_INLINE void read_short_rows(Floats (&to)[kShortRow], const T *from, int64_t rows, int64_t length) {
    // Reading on into the next rows spares slow partial loads.
    if ((rows - kLanes + 1) * length >= whole_vectors(length))
        read_lanes(to, from, length, kLanes, whole_vectors(length));
    else read_lanes(to, from, length, smaller(kLanes, rows), length);
}

template <class T>
TL_INLINE void write_lanes(T *to, int64_t stride, int64_t rows, const Floats *from, int64_t count) {
    for_each_vector(count, [=](int64_t first, int64_t columns) TL_LAMBDA {
        Floats block[kLanes];
#pragma GCC unroll 16
        for (int i = 0; i < kLanes; i++) block[i] = i < columns ? from[first + i] : Floats{};
        transpose(block);
#pragma GCC unroll 16
        for (int i = 0; i < kLanes; i++)
            if (i < rows) store_some(to + i * stride + first, block[i], columns);
    });
}

} // namespace tl::TL_TARGET
