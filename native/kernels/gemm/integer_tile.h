// The loops of the 8-bit micro-kernels. `Dot` says how a kernel loads and multiplies its operands.
#pragma once

#include "kernels/gemm/micro_kernel.h"

namespace tl::TL_TARGET {
namespace {

// A panel is [depth / Depth][kPanel][Depth] of Weight, which is int8_t or uint8_t.
template <int Depth, class Weight>
void pack_panel(int8_t *panel, void *column_sums, tl_address b, int64_t row_stride, int64_t column_stride,
                int64_t k, int64_t columns, uint8_t flip) {
    uint32_t sums[kPanel] = {};
    for (int64_t row = 0; row < round_up(k, 4); row++) {
        Weight *to = at<Weight>(address_of(panel)) + row / Depth * Depth * kPanel + row % Depth;
        const tl_address from = b + row * row_stride;
        const int64_t present = row < k ? columns : 0;
        for (int i = 0; i < kPanel; i++) {
            const auto value =
                static_cast<Weight>(i < present ? *at<uint8_t>(from + i * column_stride) ^ flip : 0);
            to[i * Depth] = value;
            sums[i] += value;
        }
    }
    __builtin_memcpy(column_sums, sums, sizeof sums);
}

// Four terms take Dot::kSteps instructions.
template <int Rows, class Dot>
__attribute__((noinline)) void integer_tile(const IntegerStrip &strip, const int8_t *b, int32_t *c,
                                            tl_address ahead, int64_t ahead_step) {
    Ints sums[Rows][kTileVectors];
#pragma GCC unroll 32
    for (int i = 0; i < Rows * kTileVectors; i++) sums[i / kTileVectors][i % kTileVectors] = Ints{};
    RowCursor<Rows, typename Dot::Activation> left(at<typename Dot::Activation>(strip.storage), strip.stride);
    for (int64_t k = 0; k < strip.k; k += 4, left.advance(4), b += 4 * kPanel, ahead += ahead_step) {
        __builtin_prefetch(at<char>(ahead), 0, 2);
#pragma GCC unroll 4
        for (int step = 0; step < Dot::kSteps; step++) {
            decltype(Dot::weights(b, 0, 0)) w[kTileVectors];
#pragma GCC unroll 4
            for (int v = 0; v < kTileVectors; v++) w[v] = Dot::weights(b, step, v);
#pragma GCC unroll 16
            for (int r = 0; r < Rows; r++) {
                const auto x = load_dot_activations(left(r, step * 4 / Dot::kSteps));
#pragma GCC unroll 4
                for (int v = 0; v < kTileVectors; v++) sums[r][v] = Dot::add(sums[r][v], x, w[v]);
            }
        }
    }
#pragma GCC unroll 32
    for (int i = 0; i < Rows * kTileVectors; i++)
        store(c + i * kLanes, sums[i / kTileVectors][i % kTileVectors]);
}

template <class Dot, int Rows = kTileRows>
void multiply_panel(const IntegerStrip &strip, const int8_t *b, int32_t *c, tl_address ahead,
                    int64_t ahead_step) {
    if constexpr (Rows > 1)
        if (strip.rows < Rows) return multiply_panel<Dot, Rows - 1>(strip, b, c, ahead, ahead_step);
    integer_tile<Rows, Dot>(strip, b, c, ahead, ahead_step);
}

} // namespace

} // namespace tl::TL_TARGET
