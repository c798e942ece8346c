// Products of two half operands that sum in half, for twice the lanes. Only on the user's request.
#include "kernels/gemm/micro_kernel.h"

namespace tl::TL_TARGET {
namespace {

// Half sums of this many terms are added up in float32.
constexpr int64_t kRun = 64;

// A vector of sums holds kLanes columns from each of two panels, or twice as many from one.
static_assert(kTileVectors == 3);

template <int Rows>
__attribute__((noinline)) void half_tile(int64_t depth, const Half *a, int64_t a_stride, const Half *left,
                                         const Half *right, HalfSums (*out)[kTileVectors]) {
    HalfSums sums[Rows][kTileVectors];
#pragma GCC unroll 32
    for (int i = 0; i < Rows * kTileVectors; i++) sums[i / kTileVectors][i % kTileVectors] = HalfSums{};
    const auto step = [&](int k) TL_LAMBDA {
        const Half *first = left + k * kPanel, *second = right + k * kPanel;
        const HalfSums w[] = {load_bits<HalfSums>(first), load_pair(first + 2 * kLanes, second),
                              load_bits<HalfSums>(second + kLanes)};
#pragma GCC unroll 16
        for (int r = 0; r < Rows; r++) {
            const auto x = load_factor(a + r * a_stride + k);
#pragma GCC unroll 4
            for (int v = 0; v < kTileVectors; v++) sums[r][v] = fma(x, w[v], sums[r][v]);
        }
    };
    for (; depth >= 4; depth -= 4, a += 4, left += 4 * kPanel, right += 4 * kPanel) {
#pragma GCC unroll 4
        for (int k = 0; k < 4; k++) step(k);
    }
    for (; depth > 0; depth--, a++, left += kPanel, right += kPanel) step(0);
#pragma GCC unroll 32
    for (int i = 0; i < Rows * kTileVectors; i++)
        out[i / kTileVectors][i % kTileVectors] = sums[i / kTileVectors][i % kTileVectors];
}

template <int Rows> constexpr auto half_tile_for(int64_t rows) {
    if constexpr (Rows > 1)
        if (rows < Rows) return half_tile_for<Rows - 1>(rows);
    return &half_tile<Rows>;
}

TL_INLINE void flush_panel(float *c, const Half *sums, bool accumulate) {
#pragma GCC unroll 4
    for (int i = 0; i < kPanel; i += kLanes)
        store(c + i, accumulate ? load(c + i) + load(sums + i) : load(sums + i));
}

} // namespace

void multiply_halves(const StripProduct<Half> &product) {
    const auto [rows, columns, depth, a, b, c, c_stride, accumulate, prefetch] = product;
    const auto tile = half_tile_for<kTileRows>(rows);
    for (int64_t n = 0; n < columns; n += 2 * kPanel) {
        // A last, single panel stands in for its missing neighbour too.
        const bool is_pair = n + kPanel < columns;
        const tl_address panel = b.data + n / kPanel * b.stride;
        const Half *left = at<Half>(panel), *right = at<Half>(is_pair ? panel + b.stride : panel);
        for (int64_t k = 0; k == 0 || k < depth; k += kRun) {
            HalfSums sums[kTileRows][kTileVectors];
            tile(smaller(kRun, depth - k), a.data + k, a.stride, left + k * kPanel, right + k * kPanel, sums);
            for (int r = 0; r < rows; r++) {
                const Half *row = at<Half>(address_of(sums[r]));
                flush_panel(c + r * c_stride + n, row, accumulate || k > 0);
                if (is_pair) flush_panel(c + r * c_stride + n + kPanel, row + kPanel, accumulate || k > 0);
            }
        }
    }
}

} // namespace tl::TL_TARGET
