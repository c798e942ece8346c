// The innermost 8-bit product and its operands' layouts. An extension compiles this file again.
// A panel of weights is [depth / kDotDepth][kPanel][kDotDepth].
#include "kernels/micro_kernel.h"

namespace tl::TL_TARGET {
namespace {

constexpr int kDotStep = kPanel * kDotDepth; // bytes of a panel that one step consumes

void pack_panel(int8_t *panel, void *column_sums, tl_address b, int64_t row_stride, int64_t column_stride,
                int64_t k, int64_t columns, uint8_t flip) {
    uint32_t sums[kPanel] = {};
    for (int64_t row = 0; row < round_up(k, 4); row++) {
        int8_t *to = panel + row / kDotDepth * kDotStep + row % kDotDepth;
        const tl_address from = b + row * row_stride;
        const int64_t present = row < k ? columns : 0;
        for (int i = 0; i < kPanel; i++) {
            const auto value =
                static_cast<int8_t>(i < present ? *at<uint8_t>(from + i * column_stride) ^ flip : 0);
            to[i * kDotDepth] = value;
            sums[i] += value;
        }
    }
    __builtin_memcpy(column_sums, sums, sizeof sums);
}

uint32_t read_row(void *row, const uint8_t *__restrict from, int64_t k, uint8_t flip, bool wants_sum) {
    auto *to = static_cast<DotActivation *>(row);
    for (int64_t i = 0; i < k; i++) to[i] = static_cast<DotActivation>((from[i] ^ flip) + kDotOffset);
    for (int64_t i = k; i < round_up(k, 4); i++) to[i] = 0;
    uint32_t sum = 0;
    if (wants_sum)
        for (int64_t i = 0; i < k; i++) sum += to[i];
    return sum;
}

template <int Rows>
__attribute__((noinline)) void integer_tile(int64_t depth, const DotActivation *a, int64_t a_stride,
                                            const int8_t *b, int32_t *c, int64_t c_stride, tl_address ahead,
                                            int64_t ahead_step) {
    Ints sums[Rows][kTileVectors];
#pragma GCC unroll 32
    for (int i = 0; i < Rows * kTileVectors; i++) sums[i / kTileVectors][i % kTileVectors] = Ints{};
    RowCursor<Rows, DotActivation> left(a, a_stride);
    for (; depth > 0; depth -= 4, left.advance(4), ahead += ahead_step) {
        __builtin_prefetch(at<char>(ahead), 0, 2);
#pragma GCC unroll 4
        for (int step = 0; step < 4 / kDotDepth; step++, b += kDotStep) {
            decltype(load_dot_weights(b)) w[kTileVectors];
#pragma GCC unroll 4
            for (int v = 0; v < kTileVectors; v++) w[v] = load_dot_weights(b + v * kLanes * kDotDepth);
#pragma GCC unroll 16
            for (int r = 0; r < Rows; r++) {
                const auto x = load_dot_activations(left(r, step * kDotDepth));
#pragma GCC unroll 4
                for (int v = 0; v < kTileVectors; v++) sums[r][v] = dot(sums[r][v], x, w[v]);
            }
        }
    }
#pragma GCC unroll 32
    for (int i = 0; i < Rows * kTileVectors; i++)
        store(c + i / kTileVectors * c_stride + i % kTileVectors * kLanes,
              sums[i / kTileVectors][i % kTileVectors]);
}

template <int Rows> constexpr auto tile_for(int rows) {
    if constexpr (Rows > 1)
        if (rows < Rows) return tile_for<Rows - 1>(rows);
    return &integer_tile<Rows>;
}

void multiply(int rows, int64_t depth, const void *a, int64_t a_stride, const int8_t *b, int32_t *c,
              int64_t c_stride, tl_address ahead, int64_t ahead_step) {
    tile_for<kTileRows>(rows)(depth, static_cast<const DotActivation *>(a), a_stride, b, c, c_stride, ahead,
                              ahead_step);
}

} // namespace

extern const IntegerKernel integer_kernel = {sizeof(DotActivation), kDotOffset, pack_panel, read_row,
                                             multiply};

} // namespace tl::TL_TARGET
