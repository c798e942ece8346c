// The micro-kernel for operands that are too briefly used to be worth packing.
#pragma once

#include "kernels/common.h"

namespace tl::TL_TARGET {

// Dot products of Rows rows with Columns contiguous columns. `ahead` is read in step with them.
template <int Rows, int Columns, class B>
__attribute__((noinline)) static void dot_tile(int64_t depth, const float *a, int64_t a_stride,
                                               const B *const (&columns)[Columns], float *c, int64_t c_stride,
                                               int64_t ahead) {
    Floats sums[Rows][Columns];
#pragma GCC unroll 32
    for (int i = 0; i < Rows * Columns; i++) sums[i / Columns][i % Columns] = Floats{};
    const auto step = [&](int64_t k, int64_t lanes) TL_LAMBDA {
        Floats w[Columns];
#pragma GCC unroll 8
        for (int j = 0; j < Columns; j++) w[j] = load_some(columns[j] + k, lanes);
#pragma GCC unroll 8
        for (int r = 0; r < Rows; r++) {
            const Floats x = in_register(load(a + r * a_stride + k));
#pragma GCC unroll 8
            for (int j = 0; j < Columns; j++) sums[r][j] = fma(x, w[j], sums[r][j]);
        }
    };
    constexpr int line = 64 / sizeof(B);
    int64_t k = 0;
    for (; k + line <= depth; k += line) {
#pragma GCC unroll 8
        for (int j = 0; j < Columns; j++) __builtin_prefetch(at<char>(address_of(columns[j] + k) + ahead));
#pragma GCC unroll 8
        for (int i = 0; i < line; i += kLanes) step(k + i, kLanes);
    }
    for (; k < depth; k += kLanes) step(k, depth - k);
#pragma GCC unroll 32
    for (int i = 0; i < Rows * Columns; i++)
        c[i / Columns * c_stride + i % Columns] = sum_lanes(sums[i / Columns][i % Columns]);
}

template <int Rows, class... Arguments> static void dot_rows(int64_t rows, const Arguments &...arguments) {
    if constexpr (Rows > 1)
        if (rows < Rows) return dot_rows<Rows - 1>(rows, arguments...);
    dot_tile<Rows>(arguments...);
}

} // namespace tl::TL_TARGET
