// The one driver of matrix products. It owns the loops over tasks, passes and strips, their buffers, and
// prefetching. An arithmetic is a descriptor with these members:
//
//   KernelFormat format;
//   Panels stored(batch, Span depth, Span columns);                    to prefetch; null if not packed
//   Panels pack_right(batch, Span depth, Span columns, void *buffer);  in `buffer`, or where they lie
//   AnyStrip pack_left(const Step &, void *buffer);                    likewise
//   void multiply(const AnyStrip &, const Step &);
#pragma once

#include "kernels/gemm/blocking.h"

namespace tl::TL_TARGET {

struct KernelFormat {
    Tile tile;
    int64_t depth, depth_step; // in terms, as packed
    BlockLimits limits;
    int64_t row_bytes;    // the room that pack_left needs for each row
    int64_t column_bytes; // and pack_right for each column
};

// One pass of one strip, across a block's columns.
struct Step {
    int64_t batch;
    Span rows, columns, depth;
    Panels panels;
    Prefetch prefetch;
    int64_t block_rows;
    bool is_first_strip;
    void *right_buffer;
    float *sums; // of the earlier passes, with rows padded to whole panels
    int64_t sums_stride;
    const Destination *to; // null until the last pass
};

// For a micro-kernel that leaves its last sums in memory.
TL_INLINE void finish_rows(const Step &step) {
    if (const Destination *to = step.to)
        to->epilogue.finish(to->row, to->column, step.rows.count, step.columns.count, step.sums,
                            step.sums_stride);
}

// For a micro-kernel that always fetches something. An only strip is bound by memory, and fetches its own
// panels a little ahead.
TL_INLINE Prefetch prefetch_for(const Step &step, int64_t bytes_of_four_terms) {
    if (step.rows.count == step.block_rows)
        return {step.panels.data + 2048, step.panels.stride, bytes_of_four_terms};
    return step.prefetch.data ? step.prefetch : Prefetch{step.panels.data, 0, 0};
}

// Keeps the rows of a buffer from falling into the same cache sets.
constexpr int64_t kRowPadding = 16;

template <class Kernel> struct Driver {
    const ProductShape &shape;
    const Kernel &kernel;
    const Epilogue &epilogue;
    const Blocking &blocking;
    const KernelFormat &format = kernel.format;

    Span depth_from(int64_t start) const { return {start, smaller(format.depth_step, format.depth - start)}; }
    bool is_last(Span depth) const { return depth.start + depth.count >= format.depth; }

    // The weights that this thread is likely to need after the given block. Each strip fetches a share.
    Prefetch upcoming(int64_t task, Block block, Span depth, int64_t &share) const {
        share = 0;
        if (is_last(depth) && task + 1 == blocking.count()) return {};
        const int64_t strips = divide_up(block.rows, format.tile.rows);
        if (is_last(depth)) block = blocking[task + 1];
        const Span next = depth_from(is_last(depth) ? 0 : depth.start + depth.count);
        const Panels panels = kernel.stored(block.batch, next, {block.column, block.columns});
        if (!panels.data) return {};
        share = divide_up(next.count * format.tile.columns * size_of(panels.dtype), strips);
        return {panels.data, panels.stride, prefetch_step(share, depth.count)};
    }

    void operator()(int64_t task) const {
        const Block block = blocking[task];
        const Tile tile = format.tile;
        const bool one_pass = format.depth <= format.depth_step;
        const int64_t width = round_up(block.columns, tile.columns), tallest = smaller(block.rows, tile.rows);
        Step step{};
        step.batch = block.batch, step.columns = {block.column, block.columns}, step.block_rows = block.rows;
        step.sums_stride = width + kRowPadding;
        Scratch<char> left(tallest * format.row_bytes);
        Scratch<float> sums((one_pass ? tallest : block.rows) * step.sums_stride);
        Scratch<char> right(width * format.column_bytes);
        step.right_buffer = right;
        const int64_t first_row = shape.side_by_side ? 0 : block.batch * shape.m;
        const int64_t out_column = block.column + (shape.side_by_side ? block.batch * shape.n : 0);
        for (int64_t start = 0, share; start == 0 || start < format.depth; start += format.depth_step) {
            step.depth = depth_from(start);
            step.panels = kernel.pack_right(block.batch, step.depth, step.columns, right);
            step.prefetch = upcoming(task, block, step.depth, share);
            for (int64_t row = 0; row < block.rows; row += step.rows.count, step.prefetch.data += share) {
                step.rows = {block.row + row, strip_height(block.rows - row, tile.rows)};
                step.is_first_strip = row == 0;
                step.sums = sums + (one_pass ? 0 : row * step.sums_stride);
                const Destination to{epilogue, first_row + step.rows.start, out_column};
                step.to = is_last(step.depth) ? &to : nullptr;
                kernel.multiply(kernel.pack_left(step, left), step);
            }
        }
    }
};

TL_INLINE Blocking blocking_for(const ProductShape &shape, const KernelFormat &format) {
    BlockLimits limits = format.limits;
    limits.packs_weights = format.column_bytes > 0;
    return Blocking(shape, format.tile, limits);
}

// The output must not be empty.
template <class Kernel>
void run_product(const ProductShape &shape, const Kernel &kernel, const Epilogue &epilogue) {
    const Blocking blocking = blocking_for(shape, kernel.format);
    blocking.run(Driver<Kernel>{shape, kernel, epilogue, blocking});
}

} // namespace tl::TL_TARGET
