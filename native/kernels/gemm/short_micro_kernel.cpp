// The 16-bit micro-kernel. An extension compiles this file again.
#include "kernels/gemm/micro_kernel.h"

namespace tl::TL_TARGET {
namespace {

// One run. With a loop or a branch around the sums, g++ 12 keeps half of them on the stack.
template <int Rows, int Vectors, bool Adds>
__attribute__((noinline)) void short_tile(const ShortRun &run, const int16_t *b, const int16_t *end,
                                          tl_address ahead, const ShortPanel &panel) {
    Ints dots[Rows][Vectors];
#pragma GCC unroll 32
    for (int i = 0; i < Rows * Vectors; i++) dots[i / Vectors][i % Vectors] = Ints{};
    RowCursor<Rows, int16_t> left(run.data, run.stride);
    const int64_t ahead_step = panel.ahead_step;
    do {
#pragma GCC unroll 4
        for (int k = 0; k < 8; k += 2) {
            if (k % 4 == 0) __builtin_prefetch(at<char>(ahead + k / 4 * ahead_step), 0, 2);
            fetch_into_level1(b + k * kPanel, 2 * kPanel);
            Ints w[Vectors];
#pragma GCC unroll 4
            for (int v = 0; v < Vectors; v++) w[v] = load_bits<Ints>(b + k * kPanel + 2 * v * kLanes);
#pragma GCC unroll 16
            for (int r = 0; r < Rows; r++) add_short_row(dots[r], Ints{} + load_bits<int32_t>(left(r, k)), w);
        }
        left.advance(8), b += 8 * kPanel, ahead += 2 * ahead_step;
    } while (b != end);
    tl_address to = address_of(panel.sums), unit = address_of(run.units);
    const int64_t stride = 4 * panel.sums_stride, unit_stride = 4 * run.unit_stride;
    Floats column_units[Vectors];
#pragma GCC unroll 4
    for (int v = 0; v < Vectors; v++) column_units[v] = load(panel.units + v * kLanes);
#pragma GCC unroll 16
    for (int r = 0; r < Rows; r++, to = opaque(to + stride), unit = opaque(unit + unit_stride)) {
        const Floats row_unit = splat(*at<float>(unit));
#pragma GCC unroll 4
        for (int v = 0; v < Vectors; v++) {
            float *sum = at<float>(to) + v * kLanes;
            const Floats x = to_floats(dots[r][v]) * column_units[v];
            store(sum, Adds ? fma(x, row_unit, load(sum)) : x * row_unit);
        }
    }
}

template <int Rows, int Vectors>
TL_INLINE void multiply_runs(const ShortStrip &strip, const ShortPanel &panel) {
    const int64_t weights = strip.run_length * kPanel, ahead = strip.run_length / 4 * panel.ahead_step;
    for (int i = 0; i < strip.run_count; i++) {
        const auto tile =
            i > 0 || panel.accumulate ? short_tile<Rows, Vectors, true> : short_tile<Rows, Vectors, false>;
        tile(strip.runs[i], panel.data + i * weights, panel.data + (i + 1) * weights, panel.ahead + i * ahead,
             panel);
    }
}

template <int Rows> TL_INLINE void multiply_rows(const ShortStrip &strip, const ShortPanel &panel) {
    if constexpr (Rows > 1)
        if (strip.rows < Rows) return multiply_rows<Rows - 1>(strip, panel);
    if constexpr (Rows == kTileRows)
        if (panel.columns <= kLanes) return multiply_runs<Rows, 1>(strip, panel);
    multiply_runs<Rows, kTileVectors>(strip, panel);
}

} // namespace

void multiply_short_panel(const ShortStrip &strip, const ShortPanel &panel) {
    multiply_rows<kTileRows>(strip, panel);
}

} // namespace tl::TL_TARGET
