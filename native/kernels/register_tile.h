// The loops of the floating-point micro-kernel, for a left operand of A and weights of B.
#pragma once

#include "kernels/micro_kernel.h"

namespace tl::TL_TARGET {
namespace {

constexpr int kUnroll = 4;
// How far ahead a thin strip, which is bound by memory, asks for its weights.
constexpr int64_t kStreamAhead = 384;

// Rows x (Width panels) of sums, in registers. For a float32 left operand, half weights are widened as they
// are loaded.
template <int Rows, int Width, class A, class B>
__attribute__((noinline)) void tile(int64_t depth, const A *a, int64_t a_stride, const B *b,
                                    int64_t panel_stride, float *c, int64_t c_stride, bool accumulate,
                                    tl_address ahead, int64_t ahead_step) {
    constexpr int vectors = Width * kTileVectors;
    Floats sums[Rows][vectors];
#pragma GCC unroll 32
    for (int i = 0; i < Rows * vectors; i++) sums[i / vectors][i % vectors] = Floats{};
    RowCursor<Rows, A> left(a, a_stride);
    const auto weights = [&](int k, int v) TL_LAMBDA {
        const B *from = b + v / kTileVectors * panel_stride + k * kPanel + v % kTileVectors * kLanes;
        if constexpr (sizeof(A) == sizeof(Half)) return load_halves(from);
        else return load(from);
    };
    const auto step = [&](int k) TL_LAMBDA {
        if constexpr (Width == 1) {
            decltype(weights(0, 0)) w[vectors];
#pragma GCC unroll 16
            for (int v = 0; v < vectors; v++) w[v] = weights(k, v);
#pragma GCC unroll 16
            for (int r = 0; r < Rows; r++) {
                const auto x = load_factor(left(r, k));
#pragma GCC unroll 16
                for (int v = 0; v < vectors; v++) sums[r][v] = fma(x, w[v], sums[r][v]);
            }
        } else {
            decltype(load_factor(a)) x[Rows];
#pragma GCC unroll 16
            for (int r = 0; r < Rows; r++) x[r] = load_factor(left(r, k));
#pragma GCC unroll 16
            for (int v = 0; v < vectors; v++) {
                const auto w = weights(k, v);
#pragma GCC unroll 16
                for (int r = 0; r < Rows; r++) sums[r][v] = fma(x[r], w, sums[r][v]);
            }
        }
    };
    for (; depth >= kUnroll; depth -= kUnroll, left.advance(kUnroll), b += kUnroll * kPanel) {
        if constexpr (Width == 1) {
            __builtin_prefetch(at<char>(ahead), 0, 2);
            ahead += ahead_step;
        } else {
#pragma GCC unroll 4
            for (int p = 0; p < Width; p++)
#pragma GCC unroll 8
                for (size_t line = 0; line < kUnroll * kPanel * sizeof(B); line += 64)
                    __builtin_prefetch(at<char>(address_of(b + p * panel_stride) + kStreamAhead + line));
        }
#pragma GCC unroll 4
        for (int k = 0; k < kUnroll; k++) step(k);
    }
    for (; depth > 0; depth--, left.advance(1), b += kPanel) step(0);
#pragma GCC unroll 32
    for (int i = 0; i < Rows * vectors; i++) {
        float *to = c + i / vectors * c_stride + i % vectors * kLanes;
        const Floats sum = sums[i / vectors][i % vectors];
        store(to, accumulate ? sum + load(to) : sum);
    }
}

template <int Rows, class A, class B>
void strip(int rows, int64_t columns, int64_t depth, StripOf<A> a, Panels b, float *c, int64_t c_stride,
           bool accumulate, Prefetch prefetch) {
    if constexpr (Rows > 1)
        if (rows < Rows)
            return strip<Rows - 1, A, B>(rows, columns, depth, a, b, c, c_stride, accumulate, prefetch);
    // A thin strip takes several panels at once, to keep enough sums in flight.
    constexpr int width = kTileRows / Rows < 4 ? kTileRows / Rows : 4;
    const int64_t panels = divide_up(columns, kPanel);
    if (!prefetch.data) prefetch = {b.data, 0, 0};
    const int64_t step = prefetch.bytes ? divide_up(prefetch.bytes, larger(depth / kUnroll, 1)) : 0;
    const auto run = [&](auto kernel, int64_t p) TL_LAMBDA {
        kernel(depth, a.data, a.stride, at<B>(b.data + p * b.stride), b.stride / sizeof(B), c + p * kPanel,
               c_stride, accumulate, prefetch.data + p * prefetch.stride, step);
    };
    int64_t p = 0;
    for (; p + width <= panels; p += width) run(tile<Rows, width, A, B>, p);
    if constexpr (width > 2)
        if (p + 2 <= panels) run(tile<Rows, 2, A, B>, p), p += 2;
    for (; p < panels; p++) run(tile<Rows, 1, A, B>, p);
}

} // namespace

} // namespace tl::TL_TARGET
