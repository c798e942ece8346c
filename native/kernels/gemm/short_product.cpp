#include "kernels/gemm/short_product.h"

#include "kernels/gemm/register_tile.h"
#include "kernels/rows/row_math.h"

namespace tl::TL_TARGET {
namespace {

constexpr int kWidenedRows = 3;

// Float32 strips by the same integers, in one pass.
struct WideningKernel : PanelSource<ShortWeights> {
    const LeftOperand &left;
    int64_t depth = weights.layout.depth(), stride = whole_vectors(depth) + kRowPadding;
    KernelFormat format{
        {kWidenedRows, kPanel},           depth, depth, {kWidenedRows, 2 * kMaxBlockColumns}, 4 * stride,
        weights.is_packed ? 0 : 2 * depth};

    struct Rows {
        Strip strip;
        float units[kWidenedRows];
    };

    Rows pack_left(const Step &step, void *buffer) const {
        const ShortLayout &layout = weights.layout;
        const float *factors = weights.scales(step.batch).factors;
        Rows rows{{static_cast<float *>(buffer), stride}, {}};
        for (int64_t r = 0; r < step.rows.count; r++) {
            float *row = static_cast<float *>(buffer) + r * stride;
            for (int64_t tap = 0; tap < layout.taps; tap++) {
                float *to = row + tap * layout.tap_depth();
                const Span terms{tap * layout.channels, layout.channels};
                const float *from = left.strip(step.batch, {step.rows.start + r, 1}, terms, to, stride).data;
                if (from != to) convert(to, from, terms.count);
                fill(to + terms.count, 0, layout.tap_depth() - terms.count);
            }
            pad_row(row, depth, 0);
            // The integers are far larger than the weights, so extreme rows move towards 1 first.
            const float peak =
                max_lane(maxima_of(depth, [=](int64_t i) TL_LAMBDA { return abs(load(row + i)); }));
            const float unit = rows.units[r] = peak > 0x1p60f && peak < kInfinity ? 0x1p64f
                                               : peak < 0x1p-60f                  ? 0x1p-64f
                                                                                  : 1;
            for (float *to = row; to < row + depth; to += layout.tap_depth())
                for_each_vector(layout.tap_depth(), [=, step = 1 / unit](int64_t i, int64_t lanes) TL_LAMBDA {
                    store_some(to + i, load(to + i) * step * load(factors + i), lanes);
                });
        }
        return rows;
    }

    void multiply(const Rows &rows, const Step &step) const {
        store_tiles<kWidenedRows, float, int16_t>(nullptr,
                                                  {step.rows.count, step.columns.count, depth, rows.strip,
                                                   step.panels, step.sums, step.sums_stride, false},
                                                  0);
        const float *units = weights.scales(step.batch).units + step.columns.start;
        for (int64_t r = 0; r < step.rows.count; r++) {
            float *sums = step.sums + r * step.sums_stride;
            for (int64_t i = 0; i < step.columns.count; i += kLanes)
                store(sums + i, load(sums + i) * load(units + i) * rows.units[r]);
        }
        finish_rows(step);
    }
};

TL_INLINE void list_neighbours(ShortStrip &strip, const ShortRun &first) {
    for (int i = 0; i < strip.run_count; i++) strip.runs[i] = run_after(first, i, strip.run_length);
}

struct SharedRows final : ShortLeftOperand {
    ScaledRows rows;

    SharedRows(const LeftOperand &left, const ShortWeights &weights, const ProductShape &shape)
        : rows(left, weights, shape.batches, shape.m) {}

    void list_runs(ShortStrip &strip, int64_t batch, int64_t row, int64_t first_run,
                   const ShortRun &) const override {
        list_neighbours(strip, run_after(rows.from(batch, row), first_run, strip.run_length));
    }
};

int64_t short_depth_step(const ShortLayout &layout) {
    return even_depth_step(layout.depth(), smaller(depth_in_level1(2), kMaxStripRuns * layout.run_length),
                           layout.run_length);
}

struct ShortStripKernel : PanelSource<ShortWeights> {
    const LeftOperand &left;
    const ShortLeftOperand *scaled; // if null, each task scales its own strips
    const ShortLayout &layout = weights.layout;
    ShortKernel *micro_kernel = active_short_kernel();
    int64_t depth_step = short_depth_step(layout);
    ShortStripRoom room{layout, depth_step / layout.run_length};
    KernelFormat format{{},
                        layout.depth(),
                        depth_step,
                        {block_rows(layout.depth(), depth_step), block_columns(2 * depth_step)},
                        room.row_bytes,
                        weights.is_packed ? 0 : 2 * depth_step};

    ShortStrip pack_left(const Step &step, void *buffer) const {
        const Span runs{step.depth.start / layout.run_length, step.depth.count / layout.run_length};
        ShortStrip strip;
        strip.rows = static_cast<int>(step.rows.count), strip.run_count = static_cast<int>(runs.count);
        strip.run_length = layout.run_length;
        const ShortRun first = room.first_run(buffer, step.rows.count);
        if (scaled) scaled->list_runs(strip, step.batch, step.rows.start, runs.start, first);
        else scale_strip(first, left, weights, step.batch, step.rows, runs), list_neighbours(strip, first);
        return strip;
    }

    void multiply(const ShortStrip &strip, const Step &step) const {
        const Prefetch ahead = prefetch_for(step, 8 * kPanel);
        const Destination *to = step.to;
        const float *units = weights.scales(step.batch).units + step.columns.start;
        const int64_t in_tiles = to && strip.rows == kTileRows ? step.columns.count / kPanel * kPanel : 0;
        unsigned unfit_rows = 0;
        for (int64_t p = 0, n = 0; n < step.columns.count; p++, n += kPanel) {
            // A tile of one pass is finished at once, so all use the same few lines.
            float *sums = step.sums + (n < in_tiles && step.depth.start == 0 ? 0 : n);
            if (n < in_tiles) to->epilogue.prefetch_tile<kTileRows, kTileVectors>(to->row, to->column + n);
            micro_kernel(strip, {at<int16_t>(step.panels.data + p * step.panels.stride), units + n,
                                 step.columns.count - n, sums, step.sums_stride, step.depth.start > 0,
                                 ahead.data + p * ahead.stride, ahead.step});
            for (int r = 0; to && n == 0 && r < strip.rows; r++)
                unfit_rows |= unsigned{__builtin_isnan(sums[r * step.sums_stride]) != 0} << r;
            if (n < in_tiles) finish_tile(*to, n, sums, step.sums_stride);
        }
        if (to && in_tiles < step.columns.count)
            to->epilogue.finish(to->row, to->column + in_tiles, strip.rows, step.columns.count - in_tiles,
                                step.sums + in_tiles, step.sums_stride);
        for (; unfit_rows; unfit_rows &= unfit_rows - 1) redo_in_float32(step, __builtin_ctz(unfit_rows));
    }

    static void finish_tile(const Destination &to, int64_t column, float *sums, int64_t stride) {
        Floats tile[kTileRows][kTileVectors];
        walk_tile(tile, sums, stride, [](Floats &sum, float *from) TL_LAMBDA { sum = load(from); });
        to.epilogue.finish_tile(to.row, to.column + column, tile);
    }

    // For a row that had a run which integers cannot hold.
    __attribute__((noinline)) void redo_in_float32(Step step, int row) const {
        const WideningKernel kernel{{weights}, left};
        Scratch<char> wide_row(kernel.format.row_bytes),
            panels(whole_panels(step.columns.count) * kernel.format.column_bytes);
        const Destination to{step.to->epilogue, step.to->row + row, step.to->column};
        step.rows = {step.rows.start + row, 1}, step.to = &to;
        step.panels = kernel.pack_right(step.batch, {0, kernel.depth}, step.columns, panels);
        kernel.multiply(kernel.pack_left(step, wide_row), step);
    }
};

} // namespace

void multiply_shorts(const ProductShape &shape, const LeftOperand &left, const ShortWeights &weights,
                     const Epilogue &epilogue, const ShortLeftOperand *scaled) {
    if (widens_shorts(shape)) return run_product(shape, WideningKernel{{weights}, left}, epilogue);
    const ShortStripKernel kernel{{weights}, left, scaled};
    if (scaled || !blocking_for(shape, kernel.format).shares_rows())
        return run_product(shape, kernel, epilogue);
    const SharedRows shared(left, weights, shape);
    run_product(shape, ShortStripKernel{{weights}, left, &shared}, epilogue);
}

} // namespace tl::TL_TARGET
