// The loops of the floating-point micro-kernel, for a left operand of A and weights of B.
#pragma once

#include "kernels/gemm/micro_kernel.h"

namespace tl::TL_TARGET {
namespace {

constexpr int kUnroll = 4;
// How far ahead a thin strip, which is bound by memory, asks for its weights.
constexpr int64_t kStreamAhead = 384;

template <class A, class B> TL_INLINE auto load_weights(const B *panel, int k, int column) {
    if constexpr (sizeof(A) == sizeof(Half)) return load_halves(panel + k * kPanel + column);
    else return load(panel + k * kPanel + column);
}

// Integers are stored in pairs of terms, so their depth has to be a multiple of kUnroll.
template <class A> TL_INLINE Floats load_weights(const int16_t *panel, int k, int column) {
    const Words pairs = load_bits<Words>(panel + k / 2 * 2 * kPanel + 2 * column);
    return to_floats(bit_cast<Ints>(k % 2 ? pairs : pairs << 16) >> 16);
}

// Rows x Vectors of sums, in registers: part of a panel, a whole one, or several. For a float32 left operand,
// half weights are widened as they are loaded, and kept in `widened` if that is given.
template <int Rows, int Vectors, class A, class B, class... Widened>
TL_INLINE void sum_tile(Floats (&sums)[Rows][Vectors], int64_t depth, StripOf<A> a, const B *b,
                        int64_t next_panel, tl_address ahead, int64_t ahead_step, Widened *...widened) {
    constexpr int panels = Vectors / kTileVectors;
    for_each_sum(sums, [](Floats &sum, int, int) TL_LAMBDA { sum = Floats{}; });
    RowCursor<Rows, A> left(a.data, a.stride);
    const auto weights = [&](int k, int v) TL_LAMBDA {
        return load_weights<A>(b + v / kTileVectors * next_panel, k, v % kTileVectors * kLanes);
    };
    const auto step = [&](int k) TL_LAMBDA {
        if constexpr (panels <= 1) {
            decltype(weights(0, 0)) w[Vectors];
#pragma GCC unroll 16
            for (int v = 0; v < Vectors; v++) w[v] = weights(k, v), (store(widened + v * kLanes, w[v]), ...);
            ((widened += kPanel), ...);
#pragma GCC unroll 16
            for (int r = 0; r < Rows; r++) {
                const auto x = load_factor(left(r, k));
#pragma GCC unroll 16
                for (int v = 0; v < Vectors; v++) sums[r][v] = fma(x, w[v], sums[r][v]);
            }
        } else {
            decltype(load_factor(a.data)) x[Rows];
#pragma GCC unroll 16
            for (int r = 0; r < Rows; r++) x[r] = load_factor(left(r, k));
#pragma GCC unroll 16
            for (int v = 0; v < Vectors; v++) {
                const auto w = weights(k, v);
#pragma GCC unroll 16
                for (int r = 0; r < Rows; r++) sums[r][v] = fma(x[r], w, sums[r][v]);
            }
        }
    };
    for (; depth >= kUnroll; depth -= kUnroll, left.advance(kUnroll), b += kUnroll * kPanel) {
        if constexpr (panels <= 1) {
            __builtin_prefetch(at<char>(ahead), 0, 2);
            ahead += ahead_step;
            if constexpr (sizeof(B) == 4) fetch_into_level1(b, kUnroll * kPanel);
        } else {
#pragma GCC unroll 4
            for (int p = 0; p < panels; p++)
#pragma GCC unroll 8
                for (size_t line = 0; line < kUnroll * kPanel * sizeof(B); line += 64)
                    __builtin_prefetch(at<char>(address_of(b + p * next_panel) + kStreamAhead + line));
        }
#pragma GCC unroll 4
        for (int k = 0; k < kUnroll; k++) step(k);
    }
    for (; depth > 0; depth--, left.advance(1), b += kPanel) step(0);
}

// The tiles from panel `first` up to `end`. They go to the Destination if there is one, or else to c.
template <int Rows, int Vectors, class A, class B, class... Optional>
__attribute__((noinline)) void tiles(const StripProduct<A> &product, int64_t first, int64_t end,
                                     const Optional &...destination) {
    const Panels &b = product.b;
    const Prefetch &prefetch = product.prefetch;
    const tl_address ahead = prefetch.data ? prefetch.data : b.data;
    for (int64_t p = first; p < end; p += (Vectors + kTileVectors - 1) / kTileVectors) {
        (destination.epilogue.template prefetch_tile<Rows, kTileVectors>(destination.row,
                                                                         destination.column + p * kPanel),
         ...);
        if (Vectors == kTileVectors && product.accumulate)
            fetch_sums<Rows>(product.c + p * kPanel, product.c_stride);
        Floats sums[Rows][Vectors];
        sum_tile(sums, product.depth, product.a, at<B>(b.data + p * b.stride), b.stride / sizeof(B),
                 ahead + p * prefetch.stride, prefetch.step);
        float *c = product.c + p * kPanel;
        if (product.accumulate)
            walk_tile(sums, c, product.c_stride,
                      [](Floats &sum, float *from) TL_LAMBDA { sum += load(from); });
        if constexpr (sizeof...(Optional) == 0) store_tile(sums, c, product.c_stride);
        (destination.epilogue.finish_tile(destination.row, destination.column + p * kPanel, sums), ...);
    }
}

// A thin strip takes several panels at once, to keep enough sums in flight.
constexpr int tile_width(int rows) { return kTileRows / rows < 4 ? kTileRows / rows : 4; }

// Multiplies into c, from the given panel on. The first argument only names the weights' type.
template <int Rows, class A, class B>
void store_tiles(B *type, const StripProduct<A> &product, int64_t panel) {
    if constexpr (Rows > 1)
        if (product.rows < Rows) return store_tiles<Rows - 1>(type, product, panel);
    constexpr int widest = tile_width(Rows);
    const int64_t rest = product.columns % kPanel;
    const bool ends_narrow = widest == 1 && rest > 0 && rest <= kLanes;
    const int64_t panels = divide_up(product.columns, kPanel) - ends_narrow;
    const auto run = [&](void (*kernel)(const StripProduct<A> &, int64_t, int64_t), int width) TL_LAMBDA {
        const int64_t first = panel;
        panel += (panels - first) / width * width;
        if (panel > first) kernel(product, first, panel);
    };
    if constexpr (widest > 2) run(&tiles<Rows, widest * kTileVectors, A, B>, widest);
    if constexpr (widest > 1) run(&tiles<Rows, 2 * kTileVectors, A, B>, 2);
    run(&tiles<Rows, kTileVectors, A, B>, 1);
    if constexpr (widest == 1)
        if (ends_narrow) tiles<Rows, 1, A, B>(product, panels, panels + 1);
}

} // namespace

} // namespace tl::TL_TARGET
