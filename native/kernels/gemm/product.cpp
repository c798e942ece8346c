#include "kernels/gemm/product.h"

namespace tl::TL_TARGET {
namespace {

// A thin strip reads each weight once, several panels at a time, so it streams them and needs no blocks.
constexpr int64_t kStreamingDepth = 8192;
// Keeps the rows of a buffer from falling into the same cache sets.
constexpr int64_t kRowPadding = 16;
// Neighbouring rows up to this length are widened as one run.
constexpr int64_t kShortRow = 192;
// Where widening is not cheap, a block of half weights that serves this many strips is widened once.
constexpr int64_t kStripsToWiden = 4;

Panels widen_panels(float *to, Panels panels, int64_t depth, int64_t columns) {
    for (int64_t n = 0; n < columns; n += kPanel)
        convert(to + n * depth, at<Half>(panels.data + n / kPanel * panels.stride), depth * kPanel);
    return {address_of(to), depth * kPanel * 4, TL_FLOAT32};
}

struct Job {
    const ProductShape &shape;
    const LeftOperand &left;
    const RightOperand &right;
    const Epilogue &epilogue;
    const Blocking &blocking;
    int64_t depth_step;
    HalfKernel *half_kernel; // null unless both operands stay half
    bool widens_weights;

    int64_t strip_stride() const { return whole_vectors(depth_step) + kRowPadding; }
    Span depth_from(int64_t start) const { return {start, smaller(depth_step, shape.k - start)}; }

    // The weights that this thread is likely to need after the given block. Each strip fetches a share.
    Prefetch upcoming(int64_t task, Block block, Span depth, int64_t &share) const {
        const bool last_depth = depth.start + depth.count >= shape.k;
        share = 0;
        if (!right.is_packed || (last_depth && task + 1 == blocking.count())) return {};
        const int64_t strips = divide_up(block.rows, kTileRows);
        if (last_depth) block = blocking[task + 1];
        const Span next = depth_from(last_depth ? 0 : depth.start + depth.count);
        const Panels panels = right.block(block.batch, next, {block.column, block.columns}, nullptr);
        share = divide_up(next.count * kPanel * size_of(panels.dtype), strips);
        return {panels.data, panels.stride, prefetch_step(share, depth.count)};
    }

    void multiply_rows(StripProduct<float> &product, int64_t batch, int64_t row, Span depth, float *buffer,
                       const Destination *to) const {
        const Span rows{row, product.rows};
        const int64_t stride = strip_stride();
        if (!half_kernel) {
            product.a = left.strip(batch, rows, depth, buffer, stride);
            // Nothing is fetched ahead for unpacked weights, so each panel fetches a row of the next strip.
            if (!right.is_packed && product.a.data != buffer) {
                const int64_t row_bytes = product.a.stride * 4;
                product.prefetch = {address_of(product.a.data) + product.rows * row_bytes, row_bytes, 4 * 4};
            }
            return to ? finish_strip(product, *to) : multiply_strip(product);
        }
        const StripOf<Half> a = left.half_strip(batch, rows, depth, at<Half>(address_of(buffer)), stride);
        half_kernel({product.rows, product.columns, product.depth, a, product.b, product.c, product.c_stride,
                     product.accumulate, product.prefetch});
        if (to)
            epilogue.finish(to->row, to->column, product.rows, product.columns, product.c, product.c_stride);
    }

    void operator()(int64_t task) const {
        const Block block = blocking[task];
        const bool one_pass = shape.k <= depth_step;
        const int64_t width = whole_panels(block.columns), sums_stride = width + kRowPadding;
        Scratch<float> widened(smaller(block.rows, kTileRows) * strip_stride());
        Scratch<float> sums((one_pass ? kTileRows : block.rows) * sums_stride);
        Scratch<char> packed(right.is_packed ? 0 : depth_step * width * size_of(right.dtype));
        Scratch<float> wide_weights(widens_weights ? depth_step * width : 0);
        const int64_t out_row = block.row + (shape.side_by_side ? 0 : block.batch * shape.m);
        const int64_t out_column = block.column + (shape.side_by_side ? block.batch * shape.n : 0);
        for (int64_t start = 0, share; start == 0 || start < shape.k; start += depth_step) {
            const Span depth = depth_from(start);
            Panels panels = right.block(block.batch, depth, {block.column, block.columns}, packed);
            if (widens_weights) panels = widen_panels(wide_weights, panels, depth.count, block.columns);
            StripProduct<float> product{0,           block.columns, depth.count,
                                        {},          panels,        sums,
                                        sums_stride, start > 0,     upcoming(task, block, depth, share)};
            for (int64_t row = 0; row < block.rows; row += product.rows, product.prefetch.data += share) {
                product.rows = strip_height(block.rows - row);
                if (!one_pass) product.c = sums + row * sums_stride;
                const Destination to{epilogue, out_row + row, out_column};
                multiply_rows(product, block.batch, block.row + row, depth, widened,
                              start + depth_step >= shape.k ? &to : nullptr);
            }
        }
    }
};

} // namespace

inline TL_LAMBDA tl_address StridedRows::corner_of(int64_t batch, Span rows, Span depth) const {
    return data + batch_offset(batches, 1, batch) + rows.start * row_stride + depth.start * column_stride;
}

StripOf<Half> StridedRows::half_strip(int64_t batch, Span rows, Span depth, Half *buffer,
                                      int64_t stride) const {
    const tl_address corner = corner_of(batch, rows, depth);
    if (column_stride == 2) return {at<Half>(corner), row_stride / 2};
    for (int64_t k = 0; k < depth.count; k++)
        for (int64_t row = 0; row < rows.count; row++)
            buffer[row * stride + k] = *at<Half>(corner + row * row_stride + k * column_stride);
    return {buffer, stride};
}

Strip StridedRows::strip(int64_t batch, Span rows, Span depth, float *buffer, int64_t stride) const {
    const tl_address corner = corner_of(batch, rows, depth);
    if (dtype == TL_FLOAT32 && column_stride == 4) return {at<float>(corner), row_stride / 4};
    if (dtype != TL_FLOAT16 || column_stride != 2) {
        for (int64_t row = 0; row < rows.count; row++)
            read_floats(buffer + row * stride, dtype, corner + row * row_stride, column_stride, depth.count);
        return {buffer, stride};
    }
    const auto widen_run = [next_strip = rows.count * row_stride](float *to, tl_address from, int64_t count)
                               TL_LAMBDA {
                                   convert(to, at<Half>(from), count);
                                   for (int64_t line = 0; line < 2 * count; line += 64)
                                       __builtin_prefetch(at<char>(from + next_strip + line), 0, 2);
                               };
    if (row_stride == 2 * depth.count && depth.count <= kShortRow)
        return widen_run(buffer, corner, rows.count * depth.count), Strip{buffer, depth.count};
    for (int64_t row = 0; row < rows.count; row++)
        widen_run(buffer + row * stride, corner + row * row_stride, depth.count);
    return {buffer, stride};
}

void multiply(const ProductShape &shape, const LeftOperand &left, const RightOperand &right,
              const Epilogue &epilogue) {
    if (shape.batches == 0 || shape.m == 0 || shape.n == 0) return;
    const bool streaming = right.is_packed && 2 * shape.m <= kTileRows;
    const bool half_weights = right.dtype == TL_FLOAT16;
    HalfKernel *half_kernel = half_weights && left.holds_halves() ? active_half_kernel() : nullptr;
    const bool widens_weights =
        !kWidensCheaply && half_weights && !half_kernel && shape.m >= kStripsToWiden * kTileRows;
    const BlockSizes sizes = block_sizes();
    const int64_t k = larger(shape.k, 1);
    const int64_t passes = divide_up(k, streaming ? kStreamingDepth : sizes.depth);
    const int64_t depth_step = round_up(divide_up(k, passes), 16);
    // Float32 panels get more of L2, or blocks grow too narrow. Narrow ones do no harm where the left operand
    // is read in place, and leave room for the taller blocks that spread the cost of packing.
    const int64_t float_share = right.is_packed || left.holds_halves() ? 150 : 80; // in percent
    const int64_t fitting = half_weights && !widens_weights
                                ? sizes.right_bytes / (2 * depth_step)
                                : sizes.right_bytes * float_share / 100 / (4 * depth_step);
    const int64_t max_rows = sizes.rows * (passes == 1 ? 4 : right.is_packed ? 1 : 2);
    const Blocking blocking(shape.batches, shape.m, shape.n, k, max_rows,
                            streaming ? 2 * sizes.columns : smaller(fitting, sizes.columns));
    blocking.run(Job{shape, left, right, epilogue, blocking, depth_step, half_kernel, widens_weights});
}

} // namespace tl::TL_TARGET
