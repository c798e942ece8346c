// Weights for the 16-bit integer multipliers: weight[k][n] = integer[k][n] * factor[channel of k] * unit[n].
// The factors equalise the input channels, so that a massive input which the weights damp does not drown its
// neighbours. Both operands are cut into runs, each with a Euclidean norm of at most kRunNorm: by
// Cauchy-Schwarz, no partial sum of a run can then leave int32.
#pragma once

#include "kernels/gemm/operands.h"

namespace tl::TL_TARGET {

constexpr int64_t kLongestRun = 256;
// Rounding moves each integer by at most 1, and so a run's norm by at most 16.
constexpr float kRunNorm = 46300, kLargestShort = 32766;
static_assert((kRunNorm + 16) * (kRunNorm + 16) < 0x1p31f);

// A convolution's terms are [taps][channels]. Each tap has runs of its own, so that a pixel is scaled once
// for all the windows that hold it, unless there are too few channels to repay a run's overhead.
struct ShortLayout {
    int64_t n, taps, channels;
    int64_t run_length, runs; // of one tap, whose channels are padded with zeros to fill them

    ShortLayout(int64_t k, int64_t columns, int64_t window_taps)
        : n(columns), taps(k >= 32 * window_taps ? window_taps : 1), channels(k / taps),
          run_length(even_depth_step(channels, kLongestRun, 8)), runs(divide_up(channels, run_length)) {}

    int64_t tap_depth() const { return runs * run_length; }
    int64_t depth() const { return taps * tap_depth(); }
    Span channels_of(int64_t run) const {
        return {run * run_length, smaller(run_length, channels - run * run_length)};
    }

    // The scales come first. Panels of [depth / 2][kPanel][2] integers follow, unless they are made as
    // needed.
    int64_t factor_count() const { return round_up(tap_depth(), 16) + 16; }
    int64_t scale_bytes() const { return round_up(4 * (2 * factor_count() + whole_panels(n)), 64); }
    int64_t panel_bytes() const { return panel_stride(depth(), 2); }
    int64_t bytes() const { return scale_bytes() + divide_up(n, kPanel) * panel_bytes(); }
};

struct ShortScales {
    float *factors, *inverse_factors, *units;

    ShortScales(const ShortLayout &layout, tl_address start)
        : factors(at<float>(start)), inverse_factors(factors + layout.factor_count()),
          units(inverse_factors + layout.factor_count()) {}
};

// Its blocks are panels of integers, and their depth is in whole runs.
struct ShortWeights : RightOperand {
    ShortLayout layout;
    tl_address data;
    int64_t batch_stride;

    ShortWeights(const ShortLayout &of, tl_address start, int64_t stride = 0)
        : RightOperand(TL_INT16, true), layout(of), data(start), batch_stride(stride) {}

    ShortScales scales(int64_t batch) const { return {layout, data + batch * batch_stride}; }

    Panels block(int64_t batch, Span depth, Span columns, void *) const override {
        return {data + batch * batch_stride + layout.scale_bytes() +
                    columns.start / kPanel * layout.panel_bytes() + 2 * depth.start * kPanel,
                layout.panel_bytes(), TL_INT16};
    }
};

struct Survey {
    tl_verdict verdict;
    // The largest relative error that rounding causes in one column, and in one channel.
    float column_error, channel_error;
};

// Writes the scales of a matrix. Any verdict but TL_OUT_OF_RANGE leaves them valid.
Survey choose_scales(const ShortLayout &layout, const RightOperand &matrix, tl_address scales);

// Writes one panel's `channels` of one tap as integers, and zeros from there up to `depth`.
void narrow_panel(tl_address to, const ShortScales &scales, const Panels &from, int64_t first_column,
                  Span channels, int64_t depth);

// Writes all the panels, after the scales at `packed`.
void narrow_matrix(const ShortLayout &layout, const PackedMatrices &matrix, tl_address packed);

} // namespace tl::TL_TARGET
