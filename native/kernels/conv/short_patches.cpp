// Convolution on the 16-bit multipliers. Each pixel is scaled once, and a patch is a list of its pixels'
// runs.
#include "kernels/conv/conv.h"

namespace tl::TL_TARGET {
namespace {

struct ShortPatches final : ShortLeftOperand {
    const tl_window &window;
    const ScaledRows &pixels;
    int64_t tap_runs;

    ShortPatches(const tl_window &of, const ScaledRows &scaled, int64_t runs)
        : window(of), pixels(scaled), tap_runs(runs) {}

    void list_runs(ShortStrip &strip, int64_t group, int64_t row, int64_t first_run,
                   const ShortRun &room) const override {
        const StripWindows windows(window, row, strip.rows);
        TapCursor tap(window, first_run / tap_runs);
        for (int64_t i = 0, run = first_run % tap_runs; i < strip.run_count; i++) {
            const auto source = [&](int64_t r) TL_LAMBDA {
                return run_after(pixels.from(group, windows.corners[r] + tap.offset(), window.stride[2]), run,
                                 strip.run_length);
            };
            if (windows.is_even && windows.has_pixel(0, tap)) {
                strip.runs[i] = source(0);
            } else {
                const ShortRun to = strip.runs[i] = run_after(room, i, strip.run_length);
                for (int64_t r = 0; r < strip.rows; r++)
                    if (!windows.is_even && windows.has_pixel(r, tap))
                        copy_row(to, r, source(r), strip.run_length);
                    else clear_row(to, r, strip.run_length);
            }
            if (++run == tap_runs) run = 0, tap.advance(1);
        }
    }

    TL_INLINE void copy_row(const ShortRun &to, int64_t r, const ShortRun &from, int64_t length) {
        __builtin_memcpy(to.data + r * to.stride, from.data, 2 * length);
        to.units[r * to.unit_stride] = *from.units;
    }

    TL_INLINE void clear_row(const ShortRun &to, int64_t r, int64_t length) {
        __builtin_memset(to.data + r * to.stride, 0, 2 * length);
        to.units[r * to.unit_stride] = 0;
    }
};

} // namespace

void convolve_shorts(const tl_conv_plan &plan, const ProductShape &shape, tl_address in,
                     const LeftOperand &patches, const ShortWeights &weights, const Epilogue &epilogue) {
    if (weights.layout.taps == 1 || widens_shorts(shape))
        return multiply_shorts(shape, patches, weights, epilogue);
    const tl_window &window = plan.window;
    const int64_t size = size_of(plan.in_dtype), group_strides[] = {0, weights.layout.channels * size};
    const tl_loop groups{1, 2, &plan.groups, group_strides, {}};
    const ScaledRows pixels(StridedRows(in, plan.in_dtype, window.channels * size, size, &groups), weights,
                            plan.groups, window.images * volume(window.input));
    const ShortPatches scaled(window, pixels, weights.layout.runs);
    multiply_shorts(shape, patches, weights, epilogue, &scaled);
}

} // namespace tl::TL_TARGET
